"""Counting, the usage pages and the call log."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from django.db import OperationalError, connection, connections
from django.test.utils import CaptureQueriesContext

from mcp_pagination import ToolError, ToolSource, signals
from mcp_pagination.db.timeouts import TimeLimitExceeded
from mcp_pagination.identity import get_app_database
from mcp_pagination.models import Call, Usage
from mcp_pagination.testing import Client
from mcp_pagination.usage import buffer, reports, storage
from mcp_pagination.usage.buffer import usage_buffer
from mcp_pagination.usage.events import UsageEvent
from mcp_pagination.usage.reports import PERIODS, Report
from tests.admin.pages import CALLS, USAGE, get_page_text, get_policy_url
from tests.factories import ArticleFactory, UserFactory
from tests.helpers import assert_rpc_error, build_current_request, post, set_policy, shift_clock
from tests.library.models import Tag


@pytest.fixture
def create_tag_tool(server):
    @server.tool(log_arguments=["mode"])
    def create_tag(request, mode: str = "succeed", password: str = "", ids: list[int] = ()):
        tag = Tag.objects.create(pk=41 + Tag.objects.count())
        if mode == "reject":
            raise ToolError("No.")
        return {"id": tag.pk} if mode == "succeed" else 1 / 0


def create_client(server, user, name):
    return Client(user, server=server, headers={"User-Agent": name}, raise_request_exception=False)


def get_metrics(period="day"):
    return Report(PERIODS[period]).get_metrics_by_item()


def test_usage_is_counted_by_item_user_and_client(
    server, register_source, user, create_tag_tool, admin_client
):
    register_source(search_fields=["title"])
    server.prompt(name="brief")(lambda request: "Hello.")
    uri = f"news://articles/{ArticleFactory(owner=user).pk}"
    received_signals = []

    def record_signal(signal, sender, duration, **kwargs):
        received_signals.append(kwargs)

    signals.resource_read.connect(record_signal)
    signals.prompt_requested.connect(record_signal)
    mcp_client = create_client(server, user, "python-httpx/0.28 (extra)")
    mcp_client.call_tool("create_tag")
    mcp_client.call_tool("create_tag", {"mode": "reject"})
    with assert_rpc_error(-32603):
        mcp_client.call_tool("create_tag", {"mode": "crash"})
    mcp_client.read_resource(uri)
    mcp_client.call_tool("read_articles", {"uri": uri})
    mcp_client.get_prompt("brief")
    body, headers = build_current_request("tools/call", name="create_tag")
    body["params"]["_meta"]["io.modelcontextprotocol/clientInfo"] = {
        "name": "<i>Claude",
        "version": "1",
    }
    size = len(post(body, other_user := UserFactory(), headers=headers).content)

    for period in PERIODS:
        metrics = get_metrics(period)
        assert {key: item_metrics.calls for key, item_metrics in metrics.items()} == {
            "": 7,
            "site/tool/create_tag": 4,
            "site/tool/read_articles": 1,
            "site/resource-source/articles": 2,
            "site/prompt/brief": 1,
        }
    assert [metrics["site/tool/create_tag"][name] for name in ("ok", "refused", "failed")] == [
        2,
        0,
        2,
    ]
    response = admin_client.get(USAGE, {"item": "site/tool/create_tag"})
    users = [(row.label, row.metrics.calls) for row in response.context["user_rows"]]
    assert users == [(user.username, 3), (other_user.username, 1)]
    assert [row.label for row in response.context["client_rows"]] == ["python-httpx", "<i>Claude"]
    assert response.context["client_rows"][1].metrics["bytes"] == size
    assert "&lt;i&gt;Claude" in get_page_text(response)
    text = get_page_text(admin_client.get(USAGE))
    assert "7 calls Refused: 0. Failed: 2." in text
    assert "timeouts: 0. Errors that a tool reported: 1." in text
    expected = {"server": "site", "user": user, "outcome": "ok"}
    assert received_signals == [expected | {"resource": "articles"}, expected | {"prompt": "brief"}]


def record_calls(milliseconds=1, user=1, call_count=1):
    for _ in range(call_count):
        usage_buffer.count(
            get_app_database(), UsageEvent("s/tool/t", "ok", milliseconds / 1000), user, "c", 0
        )


def test_percentiles_are_accurate_to_ten_percent(db):
    for milliseconds in range(1, 201):
        record_calls(milliseconds)
    metrics = get_metrics()[""]
    assert (metrics.get_percentile_ms(0.5), metrics.get_percentile_ms(0.95)) == pytest.approx(
        (100, 190), rel=0.1
    )


def test_counts_are_reported_by_period_and_pruned(db, monkeypatch):
    now = buffer.time.time()
    for days in (31, 20, 3, 0):
        clock = SimpleNamespace(time=lambda days=days: now - days * 86_400)
        monkeypatch.setattr(buffer, "time", clock)
        record_calls()
        usage_buffer.flush(get_app_database())
    monkeypatch.setattr(reports, "time", clock)
    assert [get_metrics(period)[""].calls for period in PERIODS] == [1, 1, 2, 3]
    assert Usage.objects.filter(span="day").values("start").distinct().count() == 3
    assert Usage.objects.filter(span="hour").values("start").distinct().count() == 1


@pytest.mark.django_db(transaction=True)
def test_concurrent_writers_lose_no_counts():
    hour = int(buffer.time.time() // 3_600)

    def write_counts(worker):
        try:
            for _ in range(5):
                storage.write_counts(
                    {(hour, ("s/tool/t", None), user, "c", ""): {"ok": 1} for user in range(20)},
                    "default",
                )
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_counts, range(4)))
    assert get_metrics()[""].calls == 400


def test_arbitrary_tool_and_client_names_add_bounded_rows(server, user, create_tag_tool):
    for number in range(40):
        mcp_client = create_client(server, user, f"client {number}")
        with assert_rpc_error():
            mcp_client.call_tool(f"tool{number}")
        mcp_client.list_all("tools/list")
    assert set(get_metrics()) == {"", "site/list/tools/list"}
    assert Usage.objects.filter(by="client").values("who").distinct().count() == 6
    assert not Call.objects.exists()


def test_counting_runs_no_query_and_can_be_disabled(server, mcp_client, settings):
    server.tool(name="look", annotations={"readOnlyHint": True})(lambda request: "ok")
    with CaptureQueriesContext(connection) as queries:
        mcp_client.call_tool("look")
    assert not any(table in query["sql"] for query in queries for table in ("_usage", "_call"))
    settings.MCP_PAGINATION = {"COUNT_USAGE": False}
    mcp_client.call_tool("look")
    assert get_metrics()[""].calls == 1


@pytest.mark.django_db(transaction=True)
def test_read_only_database_fails_no_call_and_loses_no_count(server, mcp_client, caplog):
    def reject_writes(execute, sql, *args):
        if sql.startswith(("INSERT", "UPDATE", "DELETE")):
            raise OperationalError("read-only")
        return execute(sql, *args)

    server.tool(name="add")(lambda request: "ok")
    with connection.execute_wrapper(reject_writes):
        for _ in range(2):
            assert not mcp_client.call_tool("add").get("isError")
            usage_buffer.flush(get_app_database())
    assert [record.levelno for record in caplog.records].count(logging.WARNING) == 1
    assert get_metrics()[""].calls == 2


def test_policy_form_shows_pagination_report_and_advice(
    server, register_source, user, admin_client, monkeypatch
):
    register_source()
    ArticleFactory.create_batch(10, owner=user)
    set_policy(page_size=4)
    all_pages_client, first_page_client = (
        create_client(server, user, name) for name in ("all-pages", "first-page")
    )
    all_pages_client.list_all("resources/list")
    assert "suit these clients" in get_page_text(admin_client.get(get_policy_url()))
    cursor = first_page_client.request("resources/list")["nextCursor"]
    shift_clock(monkeypatch, hours=2)
    for rejected_cursor in (cursor, "x"):
        with assert_rpc_error():
            all_pages_client.request("resources/list", cursor=rejected_cursor)
    response = admin_client.get(get_policy_url())
    assert response.context["report"].clients == [
        ("all-pages", 1, 1, False),
        ("first-page", 1, 0, True),
    ]
    for expected in (
        "first-page never requested page two, and so missed items. Set “Page size” to at least 12.",
        "too late: 1. Set “Cursor lifetime” to 6h",
        "ended by the page size: 3. By the byte budget: 0. By the end of the list: 1.",
        "rejected as expired: 1. As stale: 0. As invalid: 1.",
    ):
        assert expected in get_page_text(response)


def test_call_log_records_each_call_that_may_write(
    server, register_source, user, create_tag_tool, admin_client
):
    server.tool(name="denied", has_permission=lambda request: False)(lambda request: None)
    server.tool(name="look", annotations={"readOnlyHint": True})(lambda request: None)
    register_source(ToolSource, search_fields=[])
    ArticleFactory(owner=user, slug="a")
    mcp_client = create_client(server, user, "cli")
    mcp_client.call_tool("look")
    mcp_client.call_tool("create_tag", {"password": "hunter2", "ids": [7, 8]})
    mcp_client.call_tool("create_tag", {"mode": "reject"})
    mcp_client.call_tool("create_tag", {"a\0\n" * 99: 1})
    mcp_client.call_tool("run_a")
    for name, arguments in (("create_tag", {"mode": "<b>"}), ("denied", {"id": 3})):
        with assert_rpc_error(-32603 if name == "create_tag" else -32602):
            mcp_client.call_tool(name, arguments)
    logged = Call.objects.order_by("id").values_list(
        "tool", "outcome", "arguments", "row_ids", "values"
    )
    assert list(logged) == [
        ("create_tag", "ok", ["password", "ids"], ["7", "8", "41"], {}),
        ("create_tag", "refused", ["mode"], [], {"mode": "reject"}),
        ("create_tag", "refused", [("a  " * 22)[:64]], [], {}),
        ("run_a", "ok", [], [], {}),
        ("create_tag", "failed", ["mode"], [], {"mode": "<b>"}),
        ("denied", "refused", ["id"], ["3"], {}),
    ]
    assert set(Call.objects.values_list("username", "client")) == {(user.username, "cli")}
    assert Tag.objects.count() == 1
    assert "6 call log entries" in get_page_text(admin_client.get(CALLS))
    failed_call = Call.objects.get(outcome="failed")
    assert "mode = &lt;b&gt;" in get_page_text(admin_client.get(f"{CALLS}{failed_call.pk}/change/"))
    assert admin_client.get(CALLS, {"q": "41"}).context["cl"].result_count == 1
    assert "search term is too long" in get_page_text(admin_client.get(CALLS, {"q": "a " * 1_100}))
    assert admin_client.get(CALLS, {"at__gte": "0001-01-01 00:00+01:00"}).status_code in (200, 302)
    assert admin_client.post(f"{CALLS}{Call.objects.first().pk}/change/").status_code == 403


def test_today_starts_at_local_midnight(db, settings, monkeypatch, admin_client):
    settings.TIME_ZONE = "Europe/Berlin"
    midnight = datetime(2026, 10, 25, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    # That day has 25 hours.
    for seconds, call_count in ((-1, 1), (0, 2), (25 * 3_600 - 1, 4)):
        clock = SimpleNamespace(time=lambda seconds=seconds: midnight + seconds)
        monkeypatch.setattr(buffer, "time", clock)
        record_calls(call_count=call_count)
    monkeypatch.setattr(reports, "time", clock)
    assert [get_metrics(period)[""].calls for period in ("today", "day", "week")] == [6, 4, 7]
    (row,) = admin_client.get(USAGE, {"period": "today"}).context["item_rows"]
    assert row.last_used_at.timestamp() == clock.time()


def test_usage_tells_failures_from_invalid_calls_and_sorts_and_links(
    admin_client, server, mcp_client
):
    @server.paged_tool(fields=["id"])
    def find(request, size: int = 0):
        raise TimeLimitExceeded(1, is_total=True)

    server.tool(name="greet")(lambda request: "hello")
    for arguments in ({}, {"size": "large"}, {"cursor": "x"}):
        mcp_client.call_tool("find", arguments)
    for _ in range(4):
        mcp_client.call_tool("greet")
    metrics = get_metrics()["site/tool/find"]
    assert (metrics.failed, metrics.refused, metrics["error:timeout"]) == (1, 2, 1)
    for column, expected in (("", ["greet", "find"]), ("failed", ["find", "greet"])):
        response = admin_client.get(USAGE, {"o": column})
        assert [row.label for row in response.context["item_rows"]] == expected
    (url,) = re.findall(r'href="([^"]+)">1 rejected cursor', response.text)
    assert "As invalid: 1." in get_page_text(admin_client.get(url))
