"""DRF views and sources through the record tools."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.urls import include, path
from rest_framework import mixins, serializers, viewsets
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from mcp_pagination.models import ChangeSet
from tests.adapters.shop import OrderViewSet
from tests.library.models import Author, Order
from tests.records.helpers import get_check_messages


class NumberViewSet(viewsets.ViewSet):
    def list(self, request, group):
        return Response([{"group": group}, {"number": 2}])

    def retrieve(self, request, group, pk):
        return Response({"title": f"{group}-{pk}"})


class WriteOnlyViewSet(mixins.CreateModelMixin, viewsets.GenericViewSet):
    pass


@pytest.fixture
def router(server, set_urlpatterns):
    router = SimpleRouter()
    router.register("orders", OrderViewSet, basename="order")
    router.register("groups/(?P<group>[a-z]+)/numbers", NumberViewSet, basename="number")
    router.register("inbox", WriteOnlyViewSet, basename="inbox")
    set_urlpatterns(path("mcp", server.urls), path("api/", include(router.urls)))
    return router


@pytest.fixture
def orders(user):
    Order.objects.create(code="foreign")
    customer = Author.objects.create(name="ada")
    return [
        Order.objects.create(owner=user, code="a1", total=5, status="p", customer=customer),
        Order.objects.create(owner=user, code="a2", total=7),
    ]


def test_router_serves_each_viewset_with_its_own_filters(server, router, mcp_client, orders):
    server.register_router(router)
    assert mcp_client.get_model_names() == ["number", "order"]
    assert "summarize_records" not in mcp_client.get_tool_names()
    assert "inbox (search, read) cannot be served" in str(get_check_messages())

    def search_codes(**arguments):
        return [
            row["code"] for row in mcp_client.search("order", fields=["code"], limit=1, **arguments)
        ]

    assert search_codes(ordering="-total") == ["a2", "a1"]
    assert search_codes(filters={"status__in": ["p"]}) == search_codes(query="1") == ["a1"]
    for arguments in (
        {"filters": {"total__gt": 5}},
        {"filters": {"or": [{"status": "p"}]}},
        {"fields": ["secret"]},
    ):
        assert "Unknown" in mcp_client.get_error("search_records", "order", **arguments)
    item = mcp_client.read("library.order", orders[0].pk)
    assert (item["url"], item["values"]["code"]) == (
        f"https://testserver/api/orders/{orders[0].pk}/",
        "a1",
    )
    assert mcp_client.call("search", query="a2")["results"][0]["id"] == f"order:{orders[1].pk}"
    assert "status__in" in mcp_client.call("describe_model", "order")["filters"]


def test_nested_view_takes_url_arguments_as_filters(server, router, mcp_client):
    server.register_router(router)
    page = mcp_client.call("search_records", "number", filters={"group": "odd"})
    assert page == {"columns": ["group", "number"], "items": [["odd", None], [None, 2]]}
    description = mcp_client.call("describe_model", "number")
    assert (description["requiredFilters"], description["id"]) == (["group"], "group/id")
    assert mcp_client.call("fetch", id="number:odd/3")["title"] == "odd-3"
    assert "group/id" in mcp_client.read("number", 3)["error"]


@pytest.mark.parametrize("writes", [{"ordre": ["update"]}, {"order": ["cnacel"]}])
def test_unknown_name_in_router_writes_raises(server, router, writes):
    with pytest.raises(ImproperlyConfigured, match="writes"):
        server.register_router(router, writes=writes)


def test_excluded_key_of_a_view_is_neither_returned_nor_taken(server, router, mcp_client, orders):
    server.register_router(router)
    server.register_view(
        OrderViewSet, key="mine", exclude=["total", "status", "code"], writes=["update"]
    )
    assert mcp_client.get_model_names() == ["mine", "number"]
    results = [
        mcp_client.search("order"),
        mcp_client.read("order", orders[0].pk),
        mcp_client.call("update_mine", id=orders[0].pk, customer=None),
        mcp_client.call("describe_model", "order"),
        [
            tool["inputSchema"]
            for tool in mcp_client.list_all("tools/list")
            if "mine" in tool["name"]
        ],
    ]
    assert not any(name in str(results) for name in ("'total'", "status", "'code'"))
    assert "Invalid term" in mcp_client.get_error("search_records", "order", ordering="total")
    assert "Unknown" in mcp_client.get_error("search_records", "order", filters={"status": "p"})
    assert "takes no `query`" in mcp_client.get_error("search_records", "order", query="a1")
    assert "unknown field" in mcp_client.get_error("update_mine", id=orders[0].pk, total="5.00")


def test_source_is_queried_by_its_declared_fields(
    server, site, register_orders, mcp_client, orders
):
    register_orders()
    server.register_site(site)
    rows = mcp_client.search(
        "orders",
        filters={"not": {"customer__name__istartswith": "B"}},
        ordering="-total",
        fields=["total"],
        limit=1,
    )
    uris = [f"shop://orders/{order.pk}" for order in orders]
    assert rows == [{"uri": uris[1], "total": "7.00"}, {"uri": uris[0], "total": "5.00"}]
    assert mcp_client.search("orders", filters={"lines__price__gte": 1}) == []
    assert mcp_client.summarize("orders", filters={"total__gt": 5}, group_by=["status"]) == [
        ["n", 1]
    ]
    for name in ("code", "customer__rank", "owner__username"):
        assert "Unknown field" in mcp_client.get_error(
            "search_records", "orders", filters={name: 1}
        )
    assert mcp_client.read("orders", uris[0])["values"] == {"text": "a1"}
    (result,) = mcp_client.call("search", query="a1")["results"]
    assert mcp_client.call("fetch", id=result["id"])["text"] == "a1"


VIEW_WRITES = {"order": ["create", "update", "delete", "cancel"]}


def get_totals():
    return [
        str(total)
        for total in Order.objects.exclude(code="foreign")
        .order_by("pk")
        .values_list("total", flat=True)
    ]


def test_view_batch_is_previewed_applied_and_undone(server, router, mcp_client, orders):
    server.register_router(router, writes=VIEW_WRITES)
    values_by_id = {order.pk: {"total": 9, "code": order.code} for order in orders}
    preview = mcp_client.update("order", values_by_id, dry_run=True)
    assert preview["changes"][0] == {"id": orders[0].pk, "fields": {"total": ["5.00", "9.00"]}}
    assert mcp_client.call("delete_records", "order", ids=[orders[0].pk], dry_run=True)["changes"][
        0
    ]["deletes"] == ["lines"]
    foreign_pk = Order.objects.get(code="foreign").pk
    error = mcp_client.get_update_error("order", values_by_id | {foreign_pk: {}, 0: {"total": "x"}})
    assert ("2 of 4 failed" in error, get_totals()) == (True, ["5.00", "7.00"])
    result = mcp_client.update("order", values_by_id)
    assert get_totals() == ["9.00"] * 2
    mcp_client.undo(result)
    result = mcp_client.create("order", {"code": "a3", "total": 1, "secret": "new-secret"})
    assert get_totals() == ["5.00", "7.00", "1.00"]
    mcp_client.undo(result)
    assert get_totals() == ["5.00", "7.00"]
    assert "changeId" not in mcp_client.update("order", {orders[0].pk: {"secret": "new-secret"}})
    assert "new-secret" not in str(list(ChangeSet.objects.values()))


def test_view_action_runs_for_each_id_or_for_none(server, router, mcp_client, orders):
    server.register_router(router, writes=VIEW_WRITES)
    arguments = {"action": "cancel", "arguments": {"reason": "late"}, "idempotency_key": "k"}
    error = mcp_client.get_error(
        "run_action", "order", ids=[orders[1].pk, orders[0].pk], **arguments
    )
    assert f"ids[1] (id {orders[0].pk}): status: A paid order stays." in error
    assert not Order.objects.filter(secret="late").exists()
    result = mcp_client.call("run_action", "order", ids=[orders[1].pk], **arguments)
    assert result == {"ids": [orders[1].pk], "results": [{"cancelled": "a2"}]}


def test_view_with_its_own_put_handler_has_no_dry_run(server, mcp_client, orders):
    class PutViewSet(OrderViewSet):
        http_method_names = ["get", "put"]

        def update(self, *args, **kwargs):
            return super().update(*args, **kwargs)

    class RequiringSerializer(OrderViewSet.serializer_class):
        code = serializers.CharField()

    PutViewSet.serializer_class = RequiringSerializer
    server.register_view(PutViewSet, key="order", writes=["update"], listed=False)
    assert "update() is the view's own handler" in mcp_client.get_update_error(
        "order", {orders[0].pk: {}}, dry_run=True
    )
    result = mcp_client.update("order", {orders[0].pk: {"total": 9}})
    Order.objects.filter(code="a1").update(code="b1")
    mcp_client.undo(result)
    assert Order.objects.get(code="b1").total == 5


def test_undo_through_a_view_does_not_trim_text(server, router, mcp_client, orders):
    server.register_router(router, writes=VIEW_WRITES)
    Order.objects.filter(code="a1").update(code=" a1 ")
    mcp_client.undo(mcp_client.update("order", {orders[0].pk: {"code": "b"}}))
    assert Order.objects.get(pk=orders[0].pk).code == " a1 "
