"""Usage: python python_sdk.py MAJOR_VERSION URL TOKEN. Prints every resource as JSON."""

import asyncio
import json
import sys


async def list_with_sdk_1(url, token):
    import httpx
    from mcp import ClientSession
    from mcp.client.streamable_http import streamable_http_client

    async with (
        httpx.AsyncClient(
            headers={"Authorization": f"Bearer {token}"}, trust_env=False
        ) as http_client,
        streamable_http_client(url, http_client=http_client) as (reader, writer, _),
        ClientSession(reader, writer) as session,
    ):
        await session.initialize()
        pages = [await session.list_resources()]
        while pages[-1].nextCursor:
            pages.append(await session.list_resources(pages[-1].nextCursor))
    return [resource for page in pages for resource in page.resources]


async def list_with_sdk_2(url, token):
    from tests.live.sdk import collect_items, connect

    async with connect(url.removesuffix("/mcp"), token, "auto") as client:
        return await collect_items(client.list_resources, "resources")


if __name__ == "__main__":
    version, url, token = sys.argv[1:]
    resources = asyncio.run((list_with_sdk_1 if version == "1" else list_with_sdk_2)(url, token))
    print(json.dumps({"resources": [{"uri": str(resource.uri)} for resource in resources]}))
