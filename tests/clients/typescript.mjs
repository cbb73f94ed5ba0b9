// Usage: node typescript.mjs MAJOR_VERSION URL TOKEN. Prints every resource as JSON.
const [version, url, token] = process.argv.slice(2);
const modules =
  version === "1"
    ? ["@modelcontextprotocol/sdk/client/index.js", "@modelcontextprotocol/sdk/client/streamableHttp.js"]
    : ["@modelcontextprotocol/client"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

const client = new sdk.Client({ name: "test", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new sdk.StreamableHTTPClientTransport(new URL(url), { requestInit }));
await client.listTools();
const resources = [];
let cursor;
do {
  const page = await client.listResources(cursor ? { cursor } : undefined);
  for (const { uri } of page.resources) resources.push({ uri });
  cursor = page.nextCursor;
} while (cursor);
await client.close();
console.log(JSON.stringify({ resources }));
