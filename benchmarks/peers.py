"""Compares this app with its peers. Each must return the same items before it is timed."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from benchmarks import harness
from benchmarks.harness import Site, print_row, run_gunicorn, set_policy
from benchmarks.site.data import get_token
from mcp_pagination.models import StoredChunk

ROUNDS, SECONDS = 7, 0.7
DEPTH = 100_000
PAGES, PAGE = range(20), 50


class Workload(NamedTuple):
    send: Callable[[], Any]
    items: Any


Prepare = Callable[[Site], Workload]


def run_app(name: str) -> Any:
    return run_gunicorn(f"/{name}", SERVER=name)


def run_django_peer(name: str, **environment: Any) -> Any:
    return run_gunicorn("/mcp", PEER=name, **environment)


def run_asgi_peer(factory: str, **environment: Any) -> Any:
    return harness.run_uvicorn(f"benchmarks.site.asgi_peers:{factory}", **environment)


def _build_workload(
    site: Site, extract_items: Callable[[Any], Any], method: str, **params: Any
) -> Workload:
    return Workload(
        partial(site.send, site.build_message(method, **params)),
        extract_items(site.request(method, **params)),
    )


def _extract_resources(items: list[Any]) -> list[Any]:
    return [(item["uri"], item["name"], item["description"]) for item in items]


def prepare_second_page(site: Site, token: str = "") -> Workload:
    cursor = site.request("resources/list", token)["nextCursor"]
    return _build_workload(
        site,
        lambda r: _extract_resources(r["resources"]),
        "resources/list",
        token=token,
        cursor=cursor,
    )


def prepare_second_drf_page(site: Site) -> Workload:
    def get(query: str) -> bytes:
        return site.send(f"GET /mcp?{query} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())

    send = partial(get, urlsplit(msgspec.json.decode(get(""))["next"]).query)
    return Workload(send, _extract_resources(msgspec.json.decode(send())["results"]))


def prepare_tool_list(site: Site) -> Workload:
    def extract_items(result: Any) -> Any:
        return [(t["name"], list(t["inputSchema"]["properties"])) for t in result["tools"]]

    return _build_workload(site, extract_items, "tools/list")


def prepare_call(
    site: Site, tool: str, extract_items: Callable[[Any], Any], **arguments: Any
) -> Workload:
    return _build_workload(
        site,
        lambda r: extract_items(r["structuredContent"]),
        "tools/call",
        name=tool,
        arguments=arguments,
    )


def prepare_add(site: Site) -> Workload:
    return prepare_call(site, "add", lambda content: content["result"], a=1, b=2)


def prepare_deep_search_by_cursor(site: Site) -> Workload:
    set_policy("search", "tool:find", page_size=10_000, max_page_bytes=10_000_000)
    cursor = None
    for _ in range(DEPTH // 10_000):
        page = site.request("tools/call", name="find", arguments={"q": "article", "cursor": cursor})
        cursor = page["structuredContent"]["nextCursor"]
    set_policy("search", "tool:find", page_size=50, max_page_bytes=None)
    return prepare_call(site, "find", lambda content: content["items"], q="article", cursor=cursor)


def prepare_deep_search_by_number(site: Site) -> Workload:
    page = DEPTH // 50 + 1
    return prepare_call(
        site, "find", lambda content: content["items"], q="article", page=page, limit=50
    )


def _build_walk_workload(fetch_pages: Callable[[], list[Any]]) -> Workload:
    return Workload(fetch_pages, [item["id"] for item in fetch_pages()])


def prepare_walk_by_cursor(site: Site, tool: str, token: str = "", **arguments: Any) -> Workload:
    def fetch_pages() -> list[Any]:
        StoredChunk.objects.all().delete()
        items: list[Any] = []
        cursor = None
        for _ in PAGES:
            tool_arguments = {**arguments, "cursor": cursor}
            page = site.request("tools/call", token, name=tool, arguments=tool_arguments)[
                "structuredContent"
            ]
            items, cursor = items + page["items"], page["nextCursor"]
        return items

    return _build_walk_workload(fetch_pages)


def prepare_walk_by_number(site: Site) -> Workload:
    def fetch_page(number: int) -> Any:
        tool_arguments = {"q": "article", "page": number + 1, "limit": PAGE}
        return site.request("tools/call", name="find", arguments=tool_arguments)[
            "structuredContent"
        ]["items"]

    return _build_walk_workload(lambda: [item for number in PAGES for item in fetch_page(number)])


def prepare_walk_by_offset(site: Site, token_file: Path) -> Workload:
    with suppress(ConnectionError):
        site.request("ping")  # The peer makes its token on its first request.

    def fetch_page(number: int) -> Any:
        tool_arguments = {"offset": number * PAGE, "limit": PAGE}
        result = site.request(
            "tools/call", token_file.read_text(), name="list_row", arguments=tool_arguments
        )
        return msgspec.json.decode(result["content"][0]["text"])["results"]

    return _build_walk_workload(lambda: [item for number in PAGES for item in fetch_page(number)])


def compare(
    title: str, app_server: Any, prepare: Prepare, peers: dict[str, Any], clients: int = 1
) -> None:
    """Each peer is a server, or a server and the function that prepares its workload."""
    with ExitStack() as stack:
        workloads = [prepare(stack.enter_context(app_server))]
        for name, peer in peers.items():
            server, prepare_peer = peer if isinstance(peer, tuple) else (peer, prepare)
            workloads.append(prepare_peer(stack.enter_context(server)))
            if not workloads[0].items or workloads[-1].items != workloads[0].items:
                raise SystemExit(f"{title}: {name} returns different items.")
        app_times, *peer_times = harness.measure_interleaved(
            [workload.send for workload in workloads], ROUNDS, SECONDS, clients
        )
    for name, times in zip(peers, peer_times, strict=True):
        durations = (harness.format_milliseconds(samples) for samples in (app_times, times))
        print_row(title, name, harness.format_ratio(times, app_times), *durations)


def main() -> None:
    set_policy("hundred", page_size=100)
    set_policy("toolbox", "tools/list", page_size=2_000)
    prepare_authenticated = partial(prepare_second_page, token=get_token())
    sdk = "hand-written paging on the SDK"
    print_row("work", "against", "our speed (range)", "our ms", "their ms", is_header=True)
    for server, size in (("signed", 1_000), ("hundred", 100)):
        peers = {
            sdk: run_asgi_peer("create_sdk_resource_app", PAGE_SIZE=size),
            "the floor": run_django_peer("floor", PAGE_SIZE=size),
        }
        compare(f"{size:,} resources, DRF token", run_app(server), prepare_authenticated, peers)
    peers = {
        sdk: run_asgi_peer("create_sdk_resource_app"),
        "DRF `CursorPagination`": (run_django_peer("drf"), prepare_second_drf_page),
        "the floor": run_django_peer("floor"),
    }
    compare(
        "1,000 resources, public, 4 clients", run_app("open"), prepare_second_page, peers, clients=4
    )
    peers = {"a FastMCP provider": run_asgi_peer("create_fastmcp_app")}
    compare("a page of a 20,000-row list", run_app("short"), prepare_second_page, peers)
    peers = {
        "django-mcpz": run_django_peer("mcpz-toolbox"),
        "the SDK": run_asgi_peer("create_sdk_tool_app", TOOLBOX=1),
    }
    compare("`tools/list`, 1,001 functions", run_app("toolbox"), prepare_tool_list, peers)
    peers = {
        "the SDK, `async def`": run_asgi_peer("create_sdk_tool_app"),
        "the SDK, `def`": run_asgi_peer("create_sdk_tool_app", SYNC=1),
        "django-mcpz": run_django_peer("mcpz"),
        "the floor": run_django_peer("floor-of-add"),
    }
    compare("`tools/call` of `add`", run_app("calculator"), prepare_add, peers)
    peers = {
        "djangorestframework-mcp-server": (
            run_django_peer("drf-mcp"),
            prepare_deep_search_by_number,
        )
    }
    compare(
        "a search page at depth 100,000", run_app("search"), prepare_deep_search_by_cursor, peers
    )
    unindexed = run_django_peer("drf-mcp", ORDERING="no index, three keys")
    peers = {"djangorestframework-mcp-server": (unindexed, prepare_walk_by_number)}
    fetch_pages = partial(prepare_walk_by_cursor, tool="find", q="article")
    compare(
        "20 pages of a search in an order with no index", run_app("shelves"), fetch_pages, peers
    )
    with TemporaryDirectory() as directory:
        file = Path(directory, "token")
        peer = run_django_peer("admin-mcp", TOKEN_FILE=file)
        peers = {"django-admin-mcp": (peer, partial(prepare_walk_by_offset, token_file=file))}
        fetch_pages = partial(prepare_walk_by_cursor, tool="search_admin", token=get_token())
        compare("20 pages of a `ModelAdmin`", run_gunicorn("/million"), fetch_pages, peers)
