"""No request waits behind a lock, or runs a query, for longer than its timeout."""

import time
from contextlib import closing, contextmanager
from functools import partial

import pytest
from django.contrib import admin
from django.db import connection, connections, transaction
from django.urls import path

from mcp_pagination import PromptSource, ToolSource
from mcp_pagination.testing import McpError
from tests.adapters.shop import OrderAdmin, OrderViewSet
from tests.factories import ArticleFactory, UserFactory
from tests.helpers import get_text, skip_unless_vendor
from tests.library.models import Article, Order, Tag

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def user(db):
    return UserFactory(is_staff=True, is_superuser=True)


@pytest.fixture(autouse=True)
def short_timeouts(settings):
    policies = {"resources/list": {"time_limit": 0.2}}
    settings.MCP_PAGINATION = {"QUERY_TIMEOUT": 0.2, "POLICIES": policies}


@contextmanager
def hold_lock(statements):
    """Holds the lock on a second connection, which is closed at the end."""
    with (
        closing(connections.create_connection("default")) as other_connection,
        other_connection.cursor() as cursor,
    ):
        for sql in statements[connection.vendor]:
            cursor.execute(sql)
        yield


TABLE_LOCK = {
    "postgresql": ["BEGIN", "LOCK TABLE library_article"],
    "mysql": ["LOCK TABLES library_article WRITE"],
    "sqlite": ["BEGIN EXCLUSIVE"],
}
ROW_LOCK = dict.fromkeys(TABLE_LOCK, ("BEGIN", "UPDATE library_order SET quantity = 5"))


def get_failure_message(send):
    try:
        result = send()
    except McpError as error:
        return error.message
    assert result.get("isError")
    return get_text(result)


READ_REQUESTS = {
    "list": ("resources/list", {}),
    "read": ("resources/read", {"uri": "news://articles/1"}),
    "row prompt": ("prompts/get", {"name": "a"}),
    "row tool": ("tools/call", {"name": "run_a"}),
    "function resource": ("resources/read", {"uri": "count://articles"}),
    "has_permission": ("tools/call", {"name": "restricted"}),
    "completion": (
        "completion/complete",
        {
            "ref": {"type": "ref/resource", "uri": "news://articles/{id}"},
            "argument": {"name": "id", "value": ""},
        },
    ),
}


@pytest.mark.parametrize("name", READ_REQUESTS)
def test_a_read_does_not_wait_for_a_table_lock(server, mcp_client, register_source, user, name):
    for options in ({}, {"kind": PromptSource}, {"kind": ToolSource}):
        register_source(**options)
    server.resource("count://articles", name="count")(lambda request: Article.objects.count())
    server.tool(
        name="restricted",
        has_permission=lambda request: Article.objects.exists(),
        annotations={"readOnlyHint": True},
    )(lambda request: None)
    ArticleFactory(pk=1, owner=user, slug="a")
    send = partial(mcp_client.request, READ_REQUESTS[name][0], **READ_REQUESTS[name][1])
    with hold_lock(TABLE_LOCK):
        assert "time limit of 0.2 s" in get_failure_message(send)
    assert not send().get("isError")


@pytest.mark.parametrize("tool", ["update_admin", "pay_admin", "delete_view", "increment"])
def test_a_write_does_not_wait_for_a_row_lock(server, mcp_client, set_urlpatterns, user, tool):
    site = admin.AdminSite(name="shop")
    site.register(Order, OrderAdmin)
    set_urlpatterns(path("mcp", server.urls), path("shop/", site.urls))
    server.register_admin(Order, key="admin", site=site, writes=["update", "pay"])
    server.register_view(OrderViewSet, key="view", writes=["delete"])
    server.tool(name="increment")(lambda request, id: Order.objects.update(quantity=2))
    pk = Order.objects.create(owner=user).pk
    send = partial(mcp_client.call_tool, tool, {"ids": [pk]} if tool == "pay_admin" else {"id": pk})
    with hold_lock(ROW_LOCK):
        assert "time limit of 0.2 s" in get_failure_message(send)
    assert not send().get("isError")


@pytest.mark.parametrize("options", [{}, {"query_timeout": 0.1}], ids=str)
def test_timeout_applies_per_query_not_per_call(server, mcp_client, options):
    Tag.objects.bulk_create(Tag() for _ in range(3))

    @server.tool(**options)
    def count_slowly(request):
        for _ in Tag.objects.iterator(1):
            time.sleep(0.15)
        return Tag.objects.count()

    assert get_text(mcp_client.call_tool("count_slowly")) == "3"


def get_statement_timeout():
    with connection.cursor() as cursor:
        cursor.execute("SHOW statement_timeout")
        return cursor.fetchone()[0]


@skip_unless_vendor("postgresql")
@pytest.mark.parametrize(("options", "expected"), [({}, "200ms"), ({"query_timeout": 90}, "90s")])
def test_timeout_survives_savepoint_rollback_in_tool(server, mcp_client, options, expected):
    def read_timeout(request):
        with transaction.atomic():
            Tag.objects.exists()
            transaction.set_rollback(True)
        return get_statement_timeout()

    server.tool(read_timeout, **options)
    server.paged_tool(name="paged", fields=["timeout"], time_limit=90)(
        lambda request: [{"timeout": read_timeout(request)}]
    )
    assert get_text(mcp_client.call_tool("read_timeout")) == expected
    assert mcp_client.list_all("tool:paged") != [{"timeout": "0"}]
    assert (get_statement_timeout(), connection.in_atomic_block) == ("0", False)


def record_timeout_middleware(get_response):
    def middleware(request):
        with transaction.atomic():
            response = get_response(request)
            record_timeout_middleware.value = get_statement_timeout()
        return response

    return middleware


@skip_unless_vendor("postgresql")
@pytest.mark.parametrize("method", ["resources/list", "tool:search_articles"])
def test_the_timeout_does_not_stay_set_in_the_requests_transaction(
    mcp_client, register_source, settings, method
):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.record_timeout_middleware"]
    register_source(search_fields=["title"])
    mcp_client.list_all(method)
    assert record_timeout_middleware.value == "0"


@skip_unless_vendor("postgresql")
def test_composed_sql_is_accepted(server, mcp_client):
    sql = pytest.importorskip("psycopg.sql")

    def select_one(request):
        with connection.cursor() as cursor:
            cursor.execute(sql.SQL("SELECT {}").format(sql.Literal(1)))
            return [{"one": cursor.fetchone()[0]}]

    server.paged_tool(name="paged", fields=["one"])(select_one)
    server.tool(select_one)
    assert mcp_client.list_all("tool:paged") == [{"one": 1}]
    assert get_text(mcp_client.call_tool("select_one")) == '[{"one":1}]'


@skip_unless_vendor("postgresql")
def test_a_timeout_is_reported_even_if_a_profiler_queries_after_it(server, mcp_client):
    @server.tool
    def update_and_explain(request):
        try:
            Order.objects.update(quantity=2)
        finally:
            Order.objects.explain()

    Order.objects.create()
    with hold_lock(ROW_LOCK):
        assert "time limit" in get_failure_message(
            partial(mcp_client.call_tool, "update_and_explain")
        )
