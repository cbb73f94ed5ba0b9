import pytest
from django.contrib.auth.decorators import login_required
from django.core.exceptions import ImproperlyConfigured
from django.urls import path
from rest_framework import generics, permissions, serializers
from rest_framework.decorators import action
from rest_framework.response import Response
from rest_framework.views import APIView

from mcp_pagination.checks import check_servers
from mcp_pagination.testing import Client
from tests.adapters.shop import OrderSerializer, OrderViewSet, ReasonSerializer, join_code_initials
from tests.helpers import get_error_text, get_structured_content, get_text, get_tool
from tests.library.models import Line, Order


class IsOrderOwner(permissions.BasePermission):
    def has_permission(self, request, view):
        return Order.objects.filter(pk=view.kwargs.get("order_id"), owner=request.user).exists()


class LinesMixin:
    serializer_class = type(
        "LineSerializer",
        (serializers.ModelSerializer,),
        {"Meta": type("Meta", (), {"model": Line, "fields": ["id", "item"]})},
    )

    def get_queryset(self):
        return Line.objects.filter(order=self.kwargs["order_id"])

    def perform_create(self, serializer):
        serializer.save(order_id=self.kwargs["order_id"])


class LineList(LinesMixin, generics.ListCreateAPIView):
    pass


class LineDetail(LinesMixin, generics.RetrieveUpdateAPIView):
    pass


def test_nested_generic_views_use_urlconf_options(server, set_urlpatterns, mcp_client, orders):
    options = {"permission_classes": [IsOrderOwner]}
    set_urlpatterns(
        path("mcp", server.urls),
        path("orders/<int:order_id>/lines/", LineList.as_view(**options)),
        path("orders/<int:order_id>/lines/<int:pk>/", LineDetail.as_view(**options)),
    )
    server.register_view(LineList, LineDetail, writes=["create", "update"])
    assert get_tool(mcp_client, "update_line")["inputSchema"]["required"] == ["order_id", "id"]
    order_arguments = {"order_id": orders[0].pk}
    line_arguments = order_arguments | {
        "id": get_structured_content(
            mcp_client.call_tool("create_line", order_arguments | {"item": "pen"})
        )["id"]
    }
    get_structured_content(mcp_client.call_tool("update_line", line_arguments | {"item": "ink"}))
    assert mcp_client.list_all("tool:search_line", **order_arguments) == [
        get_structured_content(mcp_client.call_tool("read_line", line_arguments))
    ]
    assert Line.objects.get().item == "ink"
    other_user_order = Order.objects.get(code="foreign")
    assert "permission" in get_error_text(
        mcp_client.call_tool("search_line", {"order_id": other_user_order.pk})
    )


def test_view_without_route_is_served(server, mcp_client, orders):
    server.register_view(OrderViewSet, key="orders", writes=["update"])
    assert join_code_initials(mcp_client.list_all("tool:search_orders")) == "abcde"
    assert (
        get_structured_content(
            mcp_client.call_tool("update_orders", {"id": orders[0].pk, "code": "z"})
        )["code"]
        == "z"
    )


def test_decorated_view_and_unknown_action_are_reported(server, set_urlpatterns, mcp_client):
    set_urlpatterns(
        path("mcp", server.urls), path("<order_id>/", login_required(LineList.as_view()))
    )
    server.register_view(LineList)
    assert "decorates LineList" in check_servers()[0].msg
    assert mcp_client.list_all("tools/list") == []
    with pytest.raises(ImproperlyConfigured, match="'delete'"):
        server.register_view(LineList, key="other", writes=["delete"])


def test_caller_cannot_override_endpoint_url_kwarg(server, set_urlpatterns, user_and_client):
    class TenantsView(generics.ListAPIView):
        serializer_class = OrderSerializer

        def get_queryset(self):
            return Order.objects.filter(code=self.kwargs["tenant"])

    set_urlpatterns(
        path("<tenant>/mcp", server.urls), path("<tenant>/orders/", TenantsView.as_view())
    )
    server.register_view(TenantsView)
    Order.objects.bulk_create([Order(code="acme"), Order(code="globex")])
    mcp_client = Client(user_and_client[0], server=server, path="/acme/mcp")
    assert join_code_initials(mcp_client.list_all("tool:search_tenants")) == "a"
    assert "Unknown" in get_error_text(mcp_client.call_tool("search_tenants", {"tenant": "globex"}))


class StarViewSet(OrderViewSet):
    @action(["delete", "post"], detail=True)
    def star(self, request, pk=None):
        return Response({"by": request.method})

    def destroy(self, request, pk=None):
        ReasonSerializer(self.get_object(), data=request.data).is_valid(raise_exception=True)
        return Response(status=204)

    def get_serializer_context(self):
        return {"expand": self.request.query_params.get("expand")}


class CheckoutView(APIView):
    def post(self, request):
        return Response({"received": request.data})


def test_view_receives_method_body_and_declared_query_parameters(server, mcp_client, orders):
    options = {"writes": ["star", "star:delete", "delete"], "query_parameters": ["expand"]}
    server.register_view(StarViewSet, key="order", **options)
    server.register_view(CheckoutView, writes=["post"])
    order_arguments = {"id": orders[0].pk}
    assert get_structured_content(mcp_client.call_tool("star_order", order_arguments)) == {
        "by": "POST"
    }
    assert get_structured_content(mcp_client.call_tool("star_delete_order", order_arguments)) == {
        "by": "DELETE"
    }
    assert (
        get_text(mcp_client.call_tool("delete_order", order_arguments | {"reason": "x"})) == "Done."
    )
    assert (
        get_structured_content(
            mcp_client.call_tool("read_order", order_arguments | {"expand": "tags"})
        )["code"]
        == "a1"
    )
    assert get_structured_content(mcp_client.call_tool("post_checkout", {"a": 1})) == {
        "received": {"a": 1}
    }


def test_parent_pk_is_not_renamed_and_nested_serializer_keeps_id(
    server, set_urlpatterns, mcp_client
):
    class NestedOrderSerializer(OrderSerializer):
        lines = LinesMixin.serializer_class(many=True)

        class Meta(OrderSerializer.Meta):
            fields = ["id", "lines"]

    class BulkView(generics.UpdateAPIView, generics.ListAPIView):
        serializer_class = NestedOrderSerializer

    class DetailView(generics.RetrieveUpdateAPIView):
        serializer_class = NestedOrderSerializer

    set_urlpatterns(
        path("mcp", server.urls),
        path("shops/<pk>/", BulkView.as_view()),
        path("<pk>/", DetailView.as_view()),
    )
    server.register_view(BulkView, DetailView, key="order", writes=["update"])
    parent_schema = get_tool(mcp_client, "search_order")["inputSchema"]["properties"]["pk"]
    assert parent_schema["description"] == "The pk in /shops/<pk>/"
    arguments = get_tool(mcp_client, "update_order")["inputSchema"]["properties"]
    assert list(arguments) == ["id", "lines", "idempotency_key"]
    assert list(arguments["lines"]["items"]["properties"]) == ["id", "item"]
