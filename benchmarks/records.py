"""Compares the record tools with other packages that serve an admin, on a site of 200 admins."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from benchmarks import harness
from benchmarks.admins.data import ROWS, TOKEN
from benchmarks.admins.models import Item
from benchmarks.harness import Site, format_milliseconds, format_ratio, print_row

ROUNDS, SECONDS = 5, 0.5
PAGE_COUNT, PAGE_SIZE = 20, 50
UPDATED_IDS = range(1_001, 1_201)
MODEL = "admins.Item"
_quantities = count(1_000)


class Client:
    """This app's client. A subclass does the same work through a peer's tools."""

    def __init__(self, site: Site, token: str) -> None:
        self.site, self._token = site, token

    def send(self, method: str, **params: Any) -> bytes:
        return self.site.send(self.site.build_message(method, self._token, **params))

    def call(self, tool: str, **arguments: Any) -> Any:
        result = self.site.request("tools/call", self._token, name=tool, arguments=arguments)
        if result.get("isError"):
            raise SystemExit(result)
        self.text = result["content"][0]["text"]
        return msgspec.json.decode(self.text)

    def fetch_ids(self, page_count: int = PAGE_COUNT) -> list[int]:
        ids, cursor = [], None
        for _ in range(page_count):
            page = self.call("search_records", model=MODEL, cursor=cursor)
            ids += [row[0] for row in page["items"]]
            cursor = page["nextCursor"]
        return ids

    def read(self, pk: int) -> Any:
        return self.call("read_records", model=MODEL, ids=[pk])

    def update(self, ids: range, quantity: int) -> None:
        records = [{"id": pk, "values": {"quantity": quantity}} for pk in ids]
        self.call("update_records", model=MODEL, records=records)


class AdminMcpClient(Client):
    def fetch_ids(self, page_count: int = PAGE_COUNT) -> list[int]:
        offsets = range(0, page_count * PAGE_SIZE, PAGE_SIZE)
        pages = (self.call("list_item", offset=offset, limit=PAGE_SIZE) for offset in offsets)
        return [row["id"] for page in pages for row in page["results"]]

    def read(self, pk: int) -> Any:
        return self.call("get_item", id=pk)

    def update(self, ids: range, quantity: int) -> None:
        items = [{"id": pk, "data": {"quantity": quantity}} for pk in ids]
        if len(items) == 1:
            self.call("update_item", **items[0])
        else:
            self.call("bulk_item", operation="update", items=items)


class AdminFastMcpClient(Client):
    def fetch_ids(self, page_count: int = PAGE_COUNT) -> list[int]:
        search = partial(self.call, "admin_search_objects", model=MODEL, page_size=PAGE_SIZE)
        pages = (search(page=number + 1) for number in range(page_count))
        return [int(row["pk"]) for page in pages for row in page["rows"]]

    def read(self, pk: int) -> Any:
        return self.call("admin_get_object", model=MODEL, pk=str(pk))

    def update(self, ids: range, quantity: int) -> None:
        for pk in ids:  # It has no batch.
            self.call("admin_update_object", model=MODEL, pk=str(pk), data={"quantity": quantity})


WORKLOADS: dict[str, Callable[[Client], Any]] = {
    "`tools/list`": lambda client: client.send("tools/list"),
    f"{PAGE_COUNT} pages of {PAGE_SIZE}": lambda client: client.fetch_ids(),
    "read one record": lambda client: client.read(7),
    "update one record": lambda client: client.update(UPDATED_IDS[:1], next(_quantities)),
    f"update {len(UPDATED_IDS)} records": lambda client: client.update(
        UPDATED_IDS, next(_quantities)
    ),
}


def start_clients(stack: ExitStack) -> dict[str, Client]:
    token_file = Path(stack.enter_context(TemporaryDirectory()), "token")
    clients = {"this app": Client(stack.enter_context(harness.run_gunicorn("/mcp")), TOKEN)}
    site = stack.enter_context(
        harness.run_gunicorn("/mcp", PEER="admin-mcp", TOKEN_FILE=token_file)
    )
    with suppress(ConnectionError):
        site.request("ping")  # The peer makes its token on its first request.
    clients["django-admin-mcp"] = AdminMcpClient(site, token_file.read_text())
    site = stack.enter_context(
        harness.run_uvicorn(
            "benchmarks.admins.fastmcp_peer:create_app",
            PYTHON=os.environ["FASTMCP_PYTHON"],
            PEER="admin-fastmcp",
            TOKEN_FILE=token_file,
        )
    )
    site.protocol_version = "2025-11-25"
    return clients | {"django-admin-fastmcp": AdminFastMcpClient(site, token_file.read_text())}


def check_results(name: str, client: Client) -> None:
    client.update(UPDATED_IDS, quantity := next(_quantities))
    is_correct = (
        client.fetch_ids() == list(range(ROWS, ROWS - PAGE_COUNT * PAGE_SIZE, -1))
        and Item.objects.get(pk=7).sku in str(client.read(7))
        and Item.objects.filter(pk__in=UPDATED_IDS, quantity=quantity).count() == len(UPDATED_IDS)
    )
    if not is_correct:
        raise SystemExit(f"{name} does not do the same work.")


def print_peers(clients: dict[str, Client]) -> None:
    print_row("work", "our ms", *(f"against {name}" for name in list(clients)[1:]), is_header=True)
    for title, workload in WORKLOADS.items():
        operations = [partial(workload, client) for client in clients.values()]
        app_times, *peer_times = harness.measure_interleaved(operations, ROUNDS, SECONDS)
        print_row(
            title,
            format_milliseconds(app_times),
            *(format_ratio(times, app_times) for times in peer_times),
        )
    print()
    print_row("bytes", *clients, is_header=True)
    for client in clients.values():
        client.fetch_ids(1)
    print_row(
        f"the text of {PAGE_SIZE} rows", *(f"{len(client.text):,}" for client in clients.values())
    )
    print_row(
        "`tools/list`", *(f"{len(client.send('tools/list')):,}" for client in clients.values())
    )


def print_variants(stack: ExitStack, client: Client) -> None:
    environments: list[dict[str, Any]] = [{"ADMIN_COUNT": 20}, {"MIDDLEWARE": True}]
    clients = [
        Client(stack.enter_context(harness.run_gunicorn("/mcp", **variables)), TOKEN)
        for variables in environments
    ]
    workloads = WORKLOADS | {
        "`list_models`": lambda client: client.call("list_models"),
        "`describe_model`": lambda client: client.call("describe_model", model=MODEL),
        "`summarize_records`": lambda client: client.call(
            "summarize_records", model=MODEL, group_by=["status"]
        ),
        "`search`": lambda client: client.call("search", query="article 199999"),
    }
    print_row(
        "work",
        "ms with 200 admins",
        "time with 20",
        "time with a project's middleware",
        is_header=True,
    )
    for title, workload in workloads.items():
        operations = [partial(workload, variant) for variant in (client, *clients)]
        times, *variant_times = harness.measure_interleaved(operations, ROUNDS, SECONDS / 2)
        print_row(
            title,
            format_milliseconds(times),
            *(format_ratio(other, times) for other in variant_times),
        )


def main() -> None:
    with ExitStack() as stack:
        clients = start_clients(stack)
        for name, client in clients.items():
            check_results(name, client)
        print_peers(clients)
        print()
        print_variants(stack, clients["this app"])
