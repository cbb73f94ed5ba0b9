"""The official Python SDK, as a client of a live server."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def connect(url, token=None, mode="2026-07-28", trailing_slash="", **http_options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx2.AsyncClient(
            headers=headers, trust_env=False, timeout=60, **http_options
        ) as http_client,
        Client(
            streamable_http_client(f"{url}/mcp{trailing_slash}", http_client=http_client),
            mode=mode,
            cache=None,
        ) as client,
    ):
        yield client


async def collect_pages(list_method, items_attribute):
    pages = [await list_method()]
    while pages[-1].next_cursor:
        pages.append(await list_method(cursor=pages[-1].next_cursor))
    return [getattr(page, items_attribute) for page in pages]


async def collect_items(list_method, items_attribute):
    return [item for page in await collect_pages(list_method, items_attribute) for item in page]
