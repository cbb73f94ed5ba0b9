"""Exact query counts. Durations are measured only in the benchmarks."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from mcp_pagination import PromptSource, ToolSource, policies
from tests.helpers import set_policy, skip_unless_vendor
from tests.library.models import Article

LIST_METHOD = "resources/list"
READ_ONLY = {"readOnlyHint": True}


@pytest.fixture
def capture_selects(mcp_client, user, monkeypatch):
    """Return a function that calls `function` twice and returns the second call's SELECTs."""
    monkeypatch.setattr(policies, "_CACHE_TTL_SECONDS", 3_600)
    Article.objects.bulk_create(
        Article(pk=n + 1, owner=user, slug=f"s{n}", status=n % 2, body="x" * 2_000)
        for n in range(300)
    )

    def capture_selects(function, *args, **kwargs):
        function(*args, **kwargs)
        with CaptureQueriesContext(connection) as queries:
            function(*args, **kwargs)
        return [query["sql"] for query in queries if "SELECT" in query["sql"]]

    return capture_selects


def test_page_ordered_by_primary_key_takes_one_query_at_any_depth(
    mcp_client, register_source, capture_selects
):
    register_source()
    set_policy(page_size=100)
    for cursor in [None, *(page.get("nextCursor") for page in mcp_client.pages(LIST_METHOD))]:
        (sql,) = capture_selects(mcp_client.request, LIST_METHOD, cursor=cursor)
        assert "LIMIT 101" in sql
        assert "OFFSET" not in sql


@pytest.mark.parametrize(
    ("ordering", "expected_query_counts", "has_or"),
    [(["status"], [1, 2, 2], False), (["featured", "published"], [1, 1, 1], True)],
    ids=["ranges with an index", "one scan without an index"],
)
def test_keyset_range_queries_stop_when_page_is_full(
    mcp_client, register_source, capture_selects, ordering, expected_query_counts, has_or
):
    register_source(orderings={"by": ordering}, stable_fields=ordering)
    set_policy(page_size=100)
    cursors = [None, *(queries.get("nextCursor") for queries in mcp_client.pages(LIST_METHOD))][:3]
    queries_by_page = [
        capture_selects(mcp_client.request, LIST_METHOD, cursor=cursor) for cursor in cursors
    ]
    assert [len(queries) for queries in queries_by_page] == expected_query_counts
    assert any(" OR " in sql for queries in queries_by_page for sql in queries) == has_or


@skip_unless_vendor("postgresql", "mysql")
def test_filter_on_leading_index_column_becomes_range_except_on_mysql(
    mcp_client, register_source, capture_selects
):
    queryset = Article.objects.filter(status=1)
    register_source(
        orderings={"by": ["score"]}, stable_fields=["score"], get_queryset=lambda *_: queryset
    )
    (sql,) = capture_selects(mcp_client.request, LIST_METHOD)
    range_match = re.search(r"status. >= 1 AND .*status. <= 1.* ORDER BY \S*status. DESC", sql)
    assert bool(range_match) == getattr(connection, "mysql_is_mariadb", True)


def test_byte_budget_limits_fetched_row_count(mcp_client, register_source, capture_selects):
    register_source(description="{body}")
    set_policy(page_size=10_000, max_page_bytes=11_000)
    (sql,) = capture_selects(mcp_client.request, LIST_METHOD)
    assert int(re.search(r"LIMIT (\d+)", sql)[1]) < 10


def test_single_row_lookup_takes_one_query(mcp_client, register_source, capture_selects):
    register_source()
    register_source(PromptSource)
    register_source(ToolSource)
    for n in range(20):
        register_source(class_name=f"Other{n}", uri=f"other{n}://{{id}}")
    assert len(capture_selects(mcp_client.read_resource, "news://articles/7")) == 1
    assert len(capture_selects(mcp_client.get_prompt, "s7")) == 1
    register_source(
        ToolSource, "Reads", name="get_{slug}", describe=lambda *_: {"annotations": READ_ONLY}
    )
    assert len(capture_selects(mcp_client.call_tool, "get_s7")) == 1


def test_registered_functions_need_no_query(mcp_client, server, capture_selects):
    server.tool(name="t")(lambda request: None)
    assert (
        capture_selects(mcp_client.request, "tools/list")
        == capture_selects(mcp_client.call_tool, "t")
        == []
    )
