"""The arguments `fields`, `limit` and `count`, and chunked reads of long text."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.core.files.base import ContentFile
from django.db import connection
from django.db.models import Count
from django.test.utils import CaptureQueriesContext
from jsonschema_rs import validate
from rest_framework import serializers

from mcp_pagination import Upstream
from mcp_pagination.checks import check_servers
from tests.factories import ArticleFactory, AuthorFactory, UserFactory
from tests.helpers import (
    get_error_text,
    get_structured_content,
    get_text,
    get_tool,
    read_text,
    set_policy,
)
from tests.library.models import Line, Order


class OrderSerializer(serializers.ModelSerializer):
    class Meta:
        model = Order
        fields = ["id", "code", "total", "customer"]


@pytest.fixture
def orders(user):
    customer = AuthorFactory(name="Ada")
    Order.objects.create(owner=UserFactory(), code="other-user", total=1000)
    orders = [
        Order.objects.create(owner=user, code=f"c{n}", total=f"{n}.10", customer=customer)
        for n in range(7)
    ]
    Line.objects.bulk_create(
        Line(order=order, item="pen", price=price) for order in orders for price in (10, 90)
    )
    return orders


def test_search_supports_fields_limit_and_count(mcp_client, register_orders, orders):
    register_orders()
    default_page = get_structured_content(mcp_client.call_tool("search_orders"))
    assert default_page.keys() == {"items"}
    assert default_page["items"][0] == {
        "uri": f"shop://orders/{orders[0].pk}",
        "name": "c0",
        "id": orders[0].pk,
        "status": "n",
        "total": "0.10",
        "quantity": 1,
        "placed": None,
        "customer__name": "Ada",
    }
    validate(get_tool(mcp_client, "search_orders")["outputSchema"], default_page)
    arguments = {"query": "pen", "fields": ["total"], "limit": 2, "count": True}
    page = get_structured_content(mcp_client.call_tool("search_orders", arguments))
    assert [list(item) for item in page["items"]] == [["uri", "name", "total"]] * 2
    assert page["total"] == 7


@pytest.mark.parametrize("ordering", ["id", "-total"])
@pytest.mark.parametrize("tool", ["search_orders", "by_fields", "by_serializer", "from_list"])
def test_fields_limit_and_count_can_change_between_pages(
    server, mcp_client, register_orders, orders, tool, ordering
):
    register_orders(orderings={"only": [ordering]})

    def get_orders(request):
        return Order.objects.filter(owner=request.user).order_by(ordering)

    server.paged_tool(name="by_fields", fields=["id", "total"])(get_orders)
    server.paged_tool(name="by_serializer", serializer=OrderSerializer)(get_orders)
    server.paged_tool(name="from_list", fields=["total", "id"])(
        lambda request: list(get_orders(request))
    )
    first = get_structured_content(mcp_client.call_tool(tool, {"limit": 2, "fields": "id"}))
    arguments = {"cursor": first["nextCursor"], "limit": "3", "count": True, "fields": "total, id"}
    second = get_structured_content(mcp_client.call_tool(tool, arguments))
    third = get_structured_content(mcp_client.call_tool(tool, {"cursor": second["nextCursor"]}))
    assert "total" not in first["items"][0]
    assert (second["total"], len(second["items"])) == (7, 3)
    expected = sorted((order.pk for order in orders), reverse=ordering != "id")
    assert [item["id"] for page in (first, second, third) for item in page["items"]] == expected


def test_limit_only_lowers_page_size_and_count_is_opt_in(mcp_client, register_orders, orders):
    register_orders()
    set_policy("tool:search_orders", page_size=3)
    with CaptureQueriesContext(connection) as queries:
        page = get_structured_content(mcp_client.call_tool("search_orders", {"limit": 100}))
    assert len(page["items"]) == 3
    assert not any("COUNT(" in query["sql"] for query in queries)
    assert "limit" in get_error_text(mcp_client.call_tool("search_orders", {"limit": 0}))


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("search_orders", {"fields": ["secret"]}),
        ("summarize_orders", {"group_by": ["secret"]}),
        ("summarize_orders", {"metrics": ["max:secret"]}),
        ("summarize_orders", {"ordering": "secret"}),
        ("summarize_orders", {"fields": ["secret"]}),
        ("list_orders", {"fields": ["secret"]}),
    ],
)
def test_undeclared_field_is_rejected(server, mcp_client, register_orders, orders, tool, arguments):
    register_orders()
    server.paged_tool(name="list_orders", fields=["id"])(lambda request: Order.objects.all())
    assert "secret'" in get_error_text(mcp_client.call_tool(tool, arguments))


def test_function_parameter_named_limit_takes_precedence(server, mcp_client, orders):
    @server.paged_tool(fields=["code"])
    def list_newest(request, limit: int = 3):
        return Order.objects.order_by("-id")[:limit]

    page = get_structured_content(mcp_client.call_tool("list_newest", {"limit": 2, "count": True}))
    assert page == {"items": [{"code": "c6"}, {"code": "c5"}], "total": 2}


@pytest.mark.parametrize(
    ("build_queryset", "fields", "expected_total"),
    [
        (lambda queryset: queryset.filter(lines__item="pen"), ["id", "code"], 7),
        (lambda queryset: queryset.values("status", "total").distinct(), ["status", "total"], 8),
        (lambda queryset: queryset.values("owner").annotate(n=Count("id")), ["n", "owner"], 2),
        (lambda queryset: queryset.annotate(n=Count("lines")).filter(n=2), ["n", "id"], 7),
        (lambda queryset: queryset.union(queryset, all=True), ["status", "id"], 8),
        (lambda queryset: queryset.order_by("id")[2:5], ["status", "id"], 3),
    ],
)
def test_count_equals_item_count_for_any_field_selection(
    server, mcp_client, orders, build_queryset, fields, expected_total
):
    server.paged_tool(name="rows", fields=fields)(
        lambda request: build_queryset(Order.objects.all())
    )
    assert (
        get_structured_content(mcp_client.call_tool("rows", {"count": True, "limit": 1}))["total"]
        == expected_total
    )
    assert len(mcp_client.list_all("tool:rows", limit=2, fields=fields[:1])) == expected_total


@pytest.mark.parametrize("total", [None, 40])
def test_upstream_count_is_returned_only_if_service_reports_total(server, mcp_client, total):
    @server.paged_tool(fields=["n"])
    def list_upstream(request, upstream: Upstream):
        return upstream.page([{"n": 1}], total=total)

    page = get_structured_content(mcp_client.call_tool("list_upstream", {"count": True}))
    assert (page.get("total"), "notice" in page) == (total, total is None)


def test_search_across_to_many_relations_takes_one_query(mcp_client, register_orders, orders):
    register_orders()
    Line.objects.bulk_create(Line(order=order, item="pen") for order in orders for _ in range(200))
    mcp_client.call_tool("search_orders")
    with CaptureQueriesContext(connection) as queries:
        page = get_structured_content(
            mcp_client.call_tool("search_orders", {"query": "pen", "limit": 5})
        )
    assert len(page["items"]) == 5
    assert sum("library_order" in query["sql"] for query in queries) == 1


def test_read_of_sliced_source_takes_one_query(mcp_client, register_orders, orders):
    register_orders(get_queryset=lambda self, request: Order.objects.order_by("-id")[:5])
    with CaptureQueriesContext(connection) as queries:
        assert read_text(mcp_client, f"shop://orders/{orders[-1].pk}") == "c6"
    assert sum("library_order" in query["sql"] for query in queries) == 1


def test_generated_filters_on_one_relation_match_same_related_row(
    mcp_client, register_orders, orders
):
    register_orders()
    Line.objects.create(order=orders[3], price=Decimal("50.50"))
    arguments = {"lines__price__gte": 50, "lines__price__lte": "51.00"}
    assert [item["name"] for item in mcp_client.list_all("tool:search_orders", **arguments)] == [
        "c3"
    ]
    assert mcp_client.list_all("tool:summarize_orders", **arguments) == [{"count": 1}]


def test_invalid_choice_error_lists_valid_choices(mcp_client, register_orders, orders):
    register_orders()
    assert "n, p, s" in get_error_text(
        mcp_client.call_tool("search_orders", {"status__in": ["n", "payed"]})
    )


def test_datetimes_use_current_time_zone_except_in_uris(
    mcp_client, register_orders, user, settings
):
    Order.objects.create(owner=user, code="c", placed=datetime(2026, 7, 31, 23, 11, tzinfo=UTC))
    template = "{placed:%Y-%m-%d %H:%M}"
    register_orders(uri="shop://orders/{id}/{placed}", name=template, text=template)
    settings.TIME_ZONE = "Europe/London"
    (item,) = mcp_client.list_all("tool:search_orders")
    assert item["name"] == read_text(mcp_client, item["uri"]) == "2026-08-01 00:11"
    assert item["placed"] == "2026-08-01T00:11:00+01:00"
    settings.TIME_ZONE = "Asia/Tokyo"
    assert mcp_client.list_all("resources/list")[0]["uri"] == item["uri"]


def test_serializer_provides_structured_content_of_read(mcp_client, register_orders, orders):
    register_orders(serializer=OrderSerializer, text=None)
    uri, expected = f"shop://orders/{orders[1].pk}", dict(OrderSerializer(orders[1]).data)
    content = get_structured_content(mcp_client.call_tool("read_orders", {"uri": uri}))
    assert content == json.loads(read_text(mcp_client, uri)) == expected
    validate(get_tool(mcp_client, "read_orders")["outputSchema"], content)
    other_user_uri = f"shop://orders/{Order.objects.get(code='other-user').pk}"
    assert "Not found" in get_error_text(
        mcp_client.call_tool("read_orders", {"uri": other_user_uri})
    )


@pytest.mark.parametrize("text", ["word " * 30_000, '"\\\n😀é' * 20_000], ids=["plain", "escaped"])
def test_long_text_is_split_into_parts_that_concatenate_to_original(
    mcp_client, register_source, user, text
):
    register_source(search_fields=["title"])
    uri = f"news://articles/{ArticleFactory(owner=user, body=text).pk}"
    parts = list(mcp_client.pages("tool:read_articles", uri=uri))
    assert "".join(part["text"] for part in parts) == text
    sizes = [len(json.dumps(part["text"], ensure_ascii=False).encode()) for part in parts]
    assert 35_000 < max(sizes) <= 40_000
    assert "nextCursor" not in parts[-1]


def test_read_cursor_is_stale_after_text_changes(mcp_client, register_source, user):
    register_source(search_fields=["title"])
    article = ArticleFactory(owner=user, body="a" * 3_000)
    arguments = {"uri": f"news://articles/{article.pk}"}
    assert get_text(mcp_client.call_tool("read_articles", arguments)) == article.body
    set_policy("tool:read_articles", max_page_bytes=2_000)
    first = mcp_client.call_tool("read_articles", arguments)
    assert json.loads(get_text(first)) == get_structured_content(first)
    article.body = "b" + article.body[1:]
    article.save()
    arguments["cursor"] = get_structured_content(first)["nextCursor"]
    assert "stale" in get_error_text(mcp_client.call_tool("read_articles", arguments))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_csv_file_is_decoded_to_text(
    mcp_client, register_source, user, settings, tmp_path, encoding
):
    settings.MEDIA_ROOT = tmp_path
    text = "name;city;price\r\nRenée Müller;Besançon;12,50 €\r\nHélène Côté;Sète;7,00 €\r\n"
    article = ArticleFactory(owner=user, attachment=ContentFile(text.encode(encoding), "a.csv"))
    register_source(search_fields=["title"], text=None, file="attachment")
    assert (
        get_text(mcp_client.call_tool("read_articles", {"uri": f"news://articles/{article.pk}"}))
        == text
    )


@pytest.mark.parametrize("fields", [["nope"], ["lines__price"], "total"])
def test_invalid_fields_option_fails_checks(register_orders, fields):
    register_orders(fields=fields)
    assert "mcp_pagination.E005" in [message.id for message in check_servers()]
