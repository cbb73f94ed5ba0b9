// Usage: node changes.mjs MAJOR_VERSION legacy|auto URL TOKEN [OTHER_URL]
// Aborts a slow call. With OTHER_URL, subscribes at URL instead and makes a change at OTHER_URL.
import { setTimeout as sleep } from "node:timers/promises";

const [version, mode, url, token, otherUrl] = process.argv.slice(2);
const modules =
  version === "1"
    ? ["@modelcontextprotocol/sdk/client/index.js", "@modelcontextprotocol/sdk/client/streamableHttp.js"]
    : ["@modelcontextprotocol/client"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

async function connect(endpointUrl) {
  const client = new sdk.Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  await client.connect(new sdk.StreamableHTTPClientTransport(new URL(endpointUrl), { requestInit }));
  return client;
}

const client = await connect(url);
if (otherUrl) {
  let notificationCount = 0;
  client.setNotificationHandler("notifications/tools/list_changed", () => notificationCount++);
  await client.listen({ toolsListChanged: true });
  const writer = await connect(otherUrl);
  const searchResult = await writer.callTool({ name: "search_searches", arguments: {} });
  await writer.callTool({ name: "update_searches", arguments: { id: searchResult.structuredContent.items[0].id } });
  await sleep(2000);
  process.exitCode = notificationCount === 1 ? 0 : 1;
  await writer.close();
} else {
  await client.listTools();
  const [call, options] = [{ name: "write_slowly", arguments: { name: "partial" } }, { signal: AbortSignal.timeout(1000) }];
  await (version === "1" ? client.callTool(call, undefined, options) : client.callTool(call, options)).catch(() => {});
  await sleep(500);
}
await client.close();
