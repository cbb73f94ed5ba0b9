import pytest
from django.core.cache import cache
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.decorators import method_decorator
from django.views.decorators.cache import cache_page
from jsonschema_rs import validate
from rest_framework import permissions, serializers, throttling, versioning
from rest_framework.pagination import CursorPagination
from rest_framework.response import Response
from rest_framework.test import APIClient

from mcp_pagination.checks import check_servers
from mcp_pagination.testing import Client
from tests.adapters.shop import OrderSerializer, OrderViewSet, join_code_initials
from tests.helpers import get_error_text, get_structured_content, get_text, get_tool, set_policy
from tests.library.models import Order


def test_permissions_are_checked_per_http_method(register_orders_view, staff):
    register_orders_view()
    assert check_servers() == []

    def get_write_tool_names(*codenames, **attributes):
        tools = staff(*codenames, **attributes)[1].list_all("tools/list")
        return {tool["name"].removesuffix("_order") for tool in tools} - {"search", "read", "codes"}

    assert get_write_tool_names(is_staff=False) == set()
    assert get_write_tool_names("change_order", is_staff=False) == {"update"}
    assert get_write_tool_names("add_order") == {"create", "cancel", "touch"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "abcde"),
        ({"status": "p"}, "be"),
        ({"status__in": ["n", "s"], "ordering": "total"}, "dca"),
        ({"search": "c1"}, "c"),
        ({"prefix": "d"}, "d"),
        ({"customer": 987_654}, ""),
    ],
)
def test_view_query_parameters_filter_and_order_results(
    register_orders_view, mcp_client, orders, arguments, expected
):
    register_orders_view()
    assert (
        join_code_initials(mcp_client.list_all("tool:search_order", limit=2, **arguments))
        == expected
    )
    assert get_structured_content(
        mcp_client.call_tool("search_order", {"count": True, **arguments})
    )["total"] == len(expected)


@pytest.mark.parametrize(
    "arguments", [{"ordering": "secret"}, {"status": "x"}, {"page": 2}, {"fields": ["secret"]}]
)
def test_invalid_query_parameter_is_rejected(register_orders_view, mcp_client, orders, arguments):
    register_orders_view()
    assert next(iter(arguments)) in get_error_text(mcp_client.call_tool("search_order", arguments))


def test_read_tools_return_serializer_data(register_orders_view, mcp_client, orders):
    register_orders_view()
    expected = dict(OrderSerializer(Order.objects.get(code="a1")).data)
    for tool, arguments in (("read_order", {"id": orders[0].pk}), ("search_order", {"limit": 1})):
        result = get_structured_content(mcp_client.call_tool(tool, arguments))
        validate(get_tool(mcp_client, tool)["outputSchema"], result)
        assert result.get("items", [result]) == [expected]
    assert join_code_initials(mcp_client.list_all("tool:codes_order", limit=2)) == "abcde"
    other_user_pk = Order.objects.get(code="foreign").pk
    for tool in ("read_order", "update_order", "delete_order"):
        error_messages = {
            get_error_text(mcp_client.call_tool(tool, {"id": pk}))
            for pk in (other_user_pk, 987_654)
        }
        assert error_messages == {"No Order matches the given query."}


def test_write_tools_apply_view_validation_and_permissions(
    register_orders_view, user_and_client, mcp_client, orders
):
    register_orders_view()
    created = get_structured_content(
        mcp_client.call_tool("create_order", {"code": "new", "total": 1.5})
    )
    assert Order.objects.get(pk=created["id"]).owner == user_and_client[0]
    updated = get_structured_content(
        mcp_client.call_tool("update_order", {"id": created["id"], "code": "new", "total": None})
    )
    assert (updated["code"], updated["total"]) == ("new", None)
    assert get_error_text(
        mcp_client.call_tool("update_order", {"id": created["id"], "code": "a1"})
    ).startswith("code: ")
    assert "status" in get_error_text(
        mcp_client.call_tool("update_order", {"id": created["id"], "status": "p"})
    )
    assert "permission" in get_error_text(
        mcp_client.call_tool("delete_order", {"id": orders[2].pk})
    )
    assert get_text(mcp_client.call_tool("delete_order", {"id": created["id"]})) == "Done."
    assert not Order.objects.filter(code="new").exists()


def test_action_uses_its_serializer_and_4xx_rolls_back(
    register_orders_view, mcp_client, orders, staff
):
    register_orders_view()
    cancel_tool = get_tool(mcp_client, "cancel_order")
    assert (cancel_tool["description"], cancel_tool["inputSchema"]["required"]) == (
        "Cancel an order.",
        ["id", "reason"],
    )
    assert list(get_tool(staff()[1], "touch_order")["inputSchema"]["properties"]) == [
        "id",
        "idempotency_key",
    ]
    assert get_structured_content(
        mcp_client.call_tool("cancel_order", {"id": orders[0].pk, "reason": "x"})
    ) == {"cancelled": "a1"}
    assert get_error_text(mcp_client.call_tool("cancel_order", {"id": orders[0].pk})).startswith(
        "reason: "
    )
    error_text = get_error_text(
        mcp_client.call_tool("cancel_order", {"id": orders[1].pk, "reason": "x"})
    )
    assert error_text == "status: A paid order stays."
    assert Order.objects.get(secret="x") == orders[0]


@pytest.mark.parametrize(
    ("modify_items", "expected"),
    [
        (lambda items: [item.pop("total") for item in items], "abcde"),
        (lambda items: items.reverse(), "abcde"),
        (lambda items: [items.remove(item) for item in list(items) if item["code"] < "d"], "de"),
    ],
    ids=["redacts", "reorders", "drops"],
)
def test_overridden_list_runs_without_skipping_rows(
    register_orders_view, mcp_client, orders, modify_items, expected
):
    def list_with_envelope(self, request):
        response = OrderViewSet.list(self, request)
        modify_items(response.data["results"])
        response.data = {"ok": True, "data": response.data}
        return response

    register_orders_view(list=list_with_envelope)
    set_policy("tool:search_order", page_size=3, max_page_bytes=250)
    assert "".join(sorted(join_code_initials(mcp_client.list_all("tool:search_order")))) == expected


def test_cursor_error_bypasses_view_exception_handler(register_orders_view, mcp_client, orders):
    register_orders_view(handle_exception=lambda self, error: pytest.fail("It was handled."))
    cursor = get_structured_content(mcp_client.call_tool("search_order", {"limit": 1}))[
        "nextCursor"
    ]
    OrderViewSet.queryset, original_queryset = (
        OrderViewSet.queryset.order_by("-id"),
        OrderViewSet.queryset,
    )
    try:
        assert "stale" in get_error_text(mcp_client.call_tool("search_order", {"cursor": cursor}))
    finally:
        OrderViewSet.queryset = original_queryset


def test_tool_bypasses_cached_api_response(
    register_orders_view, user_and_client, mcp_client, orders
):
    cache.clear()
    register_orders_view(list=method_decorator(cache_page(60))(OrderViewSet.list))
    api_client = APIClient()
    api_client.force_authenticate(user_and_client[0])
    api_client.get("/api/orders/", secure=True, headers={"Accept": "application/json, */*"})
    assert join_code_initials(mcp_client.list_all("tool:search_order", limit=2)) == "abcde"


@pytest.mark.parametrize("is_endpoint_throttled", [False, True])
def test_throttle_counts_each_call_once(
    register_orders_view, make_server, user_and_client, orders, is_endpoint_throttled
):
    cache.clear()
    throttle_classes = [
        type("TwoPerMinuteThrottle", (throttling.UserRateThrottle,), {"rate": "2/min"})
    ]
    server = make_server(throttle_classes=throttle_classes if is_endpoint_throttled else [])
    register_orders_view(target_server=server, throttle_classes=throttle_classes)
    mcp_client = Client(user_and_client[0], server=server)
    assert all(get_structured_content(mcp_client.call_tool("search_order")) for _ in range(2))
    if not is_endpoint_throttled:
        assert "throttled" in get_error_text(mcp_client.call_tool("search_order"))


def test_permission_receives_caller_authenticator(register_orders_view, mcp_client, orders):
    observations = []

    class RecordingPermission(permissions.BasePermission):
        def has_permission(self, request, view):
            mcp_context = request._request.mcp
            observations.append(
                (type(request.successful_authenticator).__name__, bool(mcp_context))
            )
            return True

    register_orders_view(permission_classes=[RecordingPermission])
    mcp_client.call_tool("search_order")
    assert set(observations) == {("ForcedAuthentication", True)}


def test_hyperlinks_include_default_url_version(register_orders_view, mcp_client, orders):
    class HyperlinkedOrderSerializer(serializers.HyperlinkedModelSerializer):
        class Meta:
            model = Order
            fields = ["url", "code"]

    versioning_class = type("Scheme", (versioning.URLPathVersioning,), {"default_version": "v2"})
    register_orders_view(
        "api/<version>/",
        serializer_class=HyperlinkedOrderSerializer,
        versioning_class=versioning_class,
    )
    url = f"https://testserver/api/v2/orders/{orders[0].pk}/"
    assert (
        get_structured_content(mcp_client.call_tool("search_order", {"limit": 1}))["items"][0][
            "url"
        ]
        == url
    )


def test_page_runs_no_more_queries_than_api(
    register_orders_view, user_and_client, mcp_client, orders
):
    register_orders_view()
    api_client = APIClient()
    api_client.force_authenticate(user_and_client[0])
    mcp_client.call_tool("search_order")
    with CaptureQueriesContext(connection) as api_queries:
        assert api_client.get("/api/orders/?status=n").status_code == 200
    api_query_count = len(api_queries)
    with CaptureQueriesContext(connection) as mcp_queries:
        get_structured_content(mcp_client.call_tool("search_order", {"status": "n", "limit": 1}))
    assert (
        len([query for query in mcp_queries if "mcp_pagination_" not in query["sql"]])
        <= api_query_count
    )


class OutOfStock(Exception):
    pass


def test_readable_exceptions_setting_exposes_error_message(
    register_orders_view, mcp_client, settings
):
    def perform_create(self, serializer):
        serializer.save()
        raise OutOfStock("None left.")

    register_orders_view(perform_create=perform_create)
    with pytest.raises(OutOfStock):
        mcp_client.call_tool("create_order")
    settings.MCP_PAGINATION = {"READABLE_EXCEPTIONS": [f"{__name__}.OutOfStock"]}
    assert get_error_text(mcp_client.call_tool("create_order")) == "None left."
    assert not Order.objects.exists()
    settings.MCP_PAGINATION = {"READABLE_EXCEPTIONS": ["no.Such"]}
    assert "READABLE_EXCEPTIONS" in check_servers()[0].msg


def test_function_tool_updates_through_serializer(server, mcp_client, orders):
    @server.tool(input_serializer=OrderSerializer, updates=lambda request: request.user.order_set)
    def update_order(request, serializer):
        return serializer.save().code

    assert get_tool(mcp_client, "update_order")["inputSchema"]["required"] == ["id"]
    assert (
        get_text(
            mcp_client.call_tool("update_order", {"id": orders[0].pk, "code": "a1", "total": 1})
        )
        == "a1"
    )
    assert Order.objects.get(code="a1").total == 1
    assert "already exists" in get_error_text(
        mcp_client.call_tool("update_order", {"id": orders[0].pk, "code": "b1"})
    )
    assert (
        get_error_text(
            mcp_client.call_tool("update_order", {"id": Order.objects.get(code="foreign").pk})
        )
        == "Not found."
    )
    assert "id" in get_error_text(mcp_client.call_tool("update_order"))


def test_view_changes_to_instances_are_serialized(register_orders_view, mcp_client, orders):
    def get_queryset(self):
        queryset = OrderViewSet.get_queryset(self)
        for order in queryset:
            order.code = f"{order.code[0]}*"
        return queryset

    register_orders_view(get_queryset=get_queryset, filter_backends=[])
    items = mcp_client.list_all("tool:search_order", limit=2)
    assert [item["code"] for item in items] == [f"{letter}*" for letter in "abcde"]


def test_cursor_pagination_ordering_is_preserved(register_orders_view, mcp_client, orders):
    register_orders_view(
        pagination_class=type("NewestFirstPagination", (CursorPagination,), {"ordering": "-id"})
    )
    assert join_code_initials(mcp_client.list_all("tool:search_order", limit=2)) == "edcba"


def test_unapplied_filter_is_rejected_or_omitted(register_orders_view, mcp_client, orders):
    register_orders_view(list=lambda self, request: Response([{"code": "a"}]))
    assert "does not apply" in get_error_text(mcp_client.call_tool("search_order", {"status": "p"}))
    assert "status" not in get_tool(mcp_client, "codes_order")["inputSchema"]["properties"]
    assert "does not apply" in get_error_text(mcp_client.call_tool("codes_order", {"status": "p"}))
