"""Pagination of Python sequences and of upstream services."""

import time
from dataclasses import dataclass

import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured

from mcp_pagination import Upstream
from tests.helpers import assert_rpc_error, get_error_text, set_policy


class LazySequence:
    def __init__(self, items):
        self.items = items

    def __getitem__(self, index):
        return self.items[index]


@dataclass
class SearchResult:
    n: int
    age: float


MUTATIONS = {
    "an insertion at the front": lambda items: items.insert(0, 100 + len(items)),
    "an insertion at the end": lambda items: items.append(100 + len(items)),
    "a deletion at the front": lambda items: items.pop(0),
}


@pytest.mark.parametrize("sequence_class", [list, LazySequence])
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_offset_is_relocated_after_sequence_changes(server, mcp_client, sequence_class, mutation):
    items = list(range(20))
    server.paged_tool(name="t", fields=["n"], page_size=3)(
        lambda request: sequence_class([{"n": n} for n in items])
    )
    seen_values = []
    for page in mcp_client.pages("tool:t"):
        seen_values += [item["n"] for item in page["items"]]
        MUTATIONS[mutation](items)
    assert [n for n in seen_values if n < 100] == list(range(20))


def test_cursor_is_stale_when_item_moves_across_it(server, mcp_client):
    items = [{"n": n} for n in range(9)]
    server.paged_tool(name="t", fields=["n"], page_size=3)(lambda request: items)
    cursor = mcp_client.call_tool("t")["structuredContent"]["nextCursor"]
    items.insert(0, items.pop())
    assert "stale" in get_error_text(mcp_client.call_tool("t", {"cursor": cursor}))


def test_cursor_stays_valid_when_non_identity_values_change(server, mcp_client):
    server.paged_tool(name="t", fields=["n", "age"], page_size=2)(
        lambda request: [SearchResult(n, time.perf_counter()) for n in range(5)]
    )
    assert [item["n"] for item in mcp_client.list_all("tool:t")] == list(range(5))


@pytest.mark.parametrize("page_size", [1, 3])
def test_sliceable_that_ignores_offset_is_rejected(server, mcp_client, page_size):
    class OffsetIgnoringSequence:
        def __getitem__(self, index):
            return [{"n": n} for n in range(index.stop - (index.start or 0))]

    server.paged_tool(name="t", fields=["n"], page_size=page_size)(
        lambda request: OffsetIgnoringSequence()
    )
    with pytest.raises(ImproperlyConfigured, match="whatever slice is asked"):
        mcp_client.list_all("tool:t")


@pytest.fixture
def register_upstream(server):
    """Return a function that registers a tool backed by `get_page(token)`.

    That function returns a list that records the (token, size) of each upstream request.
    """

    def register_upstream(get_page, **options):
        upstream_requests = []

        @server.paged_tool(name="t", fields=["n"], **options)
        def list_stock(request, upstream: Upstream, sku: str = ""):
            upstream_requests.append((upstream.token, upstream.size))
            items, next_token = get_page(upstream.token)
            return upstream.page(({"n": n} for n in items), next=next_token)

        return upstream_requests

    return register_upstream


def collect_page_values(mcp_client):
    return [[item["n"] for item in page["items"]] for page in mcp_client.pages("tool:t")]


def test_each_upstream_page_takes_one_request(register_upstream, mcp_client):
    upstream_requests = register_upstream(
        {None: ([1, 2], 0), 0: ([3, 4], "b"), "b": ([5], "")}.get, page_size=2
    )
    assert collect_page_values(mcp_client) == [[1, 2], [3, 4], [5]]
    assert upstream_requests == [(None, 2), (0, 2), ("b", 2)]
    assert list(mcp_client.list_all("tools/list")[0]["inputSchema"]["properties"]) == [
        "sku",
        "limit",
        "count",
        "fields",
        "cursor",
    ]


def test_upstream_page_larger_than_page_size_is_split(register_upstream, mcp_client):
    upstream_requests = register_upstream(
        {None: (range(7), "a"), "a": (range(7, 9), None)}.get, page_size=3
    )
    seen_values = []
    for page in mcp_client.pages("tool:t"):
        seen_values += [item["n"] for item in page["items"]]
        set_policy("tool:t", page_size=2)
    assert seen_values == list(range(9))
    assert {size for _, size in upstream_requests} == {3}


def test_empty_upstream_pages_do_not_end_pagination(register_upstream, mcp_client):
    register_upstream(
        lambda token: ([token] * (token == 25), None if token == 27 else (token or 0) + 1)
    )
    assert collect_page_values(mcp_client) == [[], [], [25], []]


@pytest.mark.parametrize("token", ["t" * 50_000, {"after": [1, "é"], "shard": None}])
def test_long_or_structured_upstream_token_round_trips(register_upstream, mcp_client, token):
    register_upstream(
        lambda received_token: ([2], None) if received_token == token else ([1], token)
    )
    pages = list(mcp_client.pages("tool:t"))
    assert [page["items"] for page in pages] == [[{"n": 1}], [{"n": 2}]]
    assert len(pages[0]["nextCursor"]) <= 200


@pytest.mark.parametrize("cycle_length", [1, 3, 11])
def test_repeated_upstream_token_is_error(register_upstream, mcp_client, cycle_length):
    upstream_requests = register_upstream(lambda token: ([1], ((token or 0) + 1) % cycle_length))
    with assert_rpc_error(match="repeated a page token"):
        collect_page_values(mcp_client)
    assert len(upstream_requests) <= 3 * cycle_length


def test_upstream_misuse_is_reported(server, mcp_client):
    def get_plain_list(request, upstream: Upstream):
        return []

    server.tool(get_plain_list, name="plain")
    server.paged_tool(name="t", fields=["n"])(get_plain_list)
    (message,) = run_checks(tags=["mcp_pagination"])
    assert "only a paged tool" in message.msg
    with pytest.raises(ImproperlyConfigured, match=r"return upstream.page\(\)"):
        mcp_client.call_tool("t")
