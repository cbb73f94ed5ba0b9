"""The peers that are ASGI applications, over the same ORM. Each is a factory for uvicorn."""

import os
from typing import Any

import django
from asgiref.sync import sync_to_async
from mcp import types
from mcp.server import MCPServer, Server

django.setup()

from rest_framework.authentication import TokenAuthentication  # noqa: E402

from benchmarks.site.mcp import SHORT_LIST, TOOLS  # noqa: E402
from benchmarks.site.models import Row  # noqa: E402

PAGE_SIZE = int(os.environ.get("PAGE_SIZE", 1_000))
STATELESS: dict[str, Any] = {"json_response": True, "stateless_http": True}


def create_sdk_resource_app() -> Any:
    @sync_to_async  # One trip to the ORM's thread, for the token and the rows together.
    def fetch(authorization: str | None, after: int) -> list[Any]:
        if authorization:
            TokenAuthentication().authenticate_credentials(authorization.split()[1])
        rows = Row.objects.filter(id__gt=after).order_by("id")
        return list(rows.values_list("id", "title", "summary")[: PAGE_SIZE + 1])

    async def list_resources(context: Any, params: Any) -> types.ListResourcesResult:
        after = int(params.cursor or 0) if params else 0
        rows = await fetch(context.request.headers.get("authorization"), after)
        page = rows[:PAGE_SIZE]
        return types.ListResourcesResult(
            resources=[
                types.Resource(uri=f"bench://rows/{pk}", name=title, description=summary)
                for pk, title, summary in page
            ],
            next_cursor=str(page[-1][0]) if len(rows) > PAGE_SIZE else None,
        )

    return Server("peer", on_list_resources=list_resources).streamable_http_app(**STATELESS)


def create_sdk_tool_app() -> Any:
    async def add(a: int, b: int) -> int:
        """Add two integers."""
        return a + b

    def add_in_a_thread(a: int, b: int) -> int:
        """As any tool that uses the ORM must run."""
        return a + b

    server = MCPServer("peer", log_level="ERROR")
    extra = TOOLS if os.environ.get("TOOLBOX") else 0
    for name in ["add", *(f"tool_{number:04}" for number in range(extra))]:
        server.tool(name=name)(add_in_a_thread if os.environ.get("SYNC") else add)
    return server.streamable_http_app(**STATELESS)


def create_fastmcp_app() -> Any:
    from fastmcp import FastMCP
    from fastmcp.resources import TextResource
    from fastmcp.server.providers import Provider

    resource: Any = TextResource  # It takes a string for its URI, though its type says otherwise.

    class Rows(Provider):
        async def _list_resources(self) -> list[Any]:
            rows = Row.objects.filter(id__lte=SHORT_LIST).order_by("id")
            return [
                resource(uri=f"bench://rows/{pk}", name=title, description=summary, text="")
                async for pk, title, summary in rows.values_list("id", "title", "summary")
            ]

    return FastMCP("peer", providers=[Rows()], list_page_size=PAGE_SIZE).http_app(**STATELESS)
