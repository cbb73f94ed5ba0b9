"""Seeded fuzzing of the arguments that each kind of generated tool names in its schema."""

import pytest
from django.contrib import admin
from django.db import transaction
from django.urls import include, path
from hypothesis import given, settings, strategies as st
from rest_framework import routers

from mcp_pagination.testing import Client
from tests.adapters.shop import OrderAdmin, OrderViewSet
from tests.factories import ArticleFactory, AuthorFactory
from tests.library.models import Order
from tests.robustness.strategies import EDGE_VALUES, JSON_VALUES

ORDER_ID = 1_000_000  # Greater than any id that a create call generates.
BOUNDARY_VALUES = st.sampled_from(
    ["0001-01-01", "9999-12-31T23:59:59-14:00", "1e999", "-0", "a " * 100, "published:month", 0]
)


def build_value_strategy(schema):
    """Favours values that `schema` allows, so that most calls pass schema validation."""
    strategies = [EDGE_VALUES, BOUNDARY_VALUES, JSON_VALUES, st.just(ORDER_ID)]
    if "enum" in schema:
        strategies += [st.sampled_from(schema["enum"])] * 8
    if "items" in schema:
        strategies += [st.lists(build_value_strategy(schema["items"]), max_size=3)] * 8
    return st.sampled_from(strategies).flatmap(lambda strategy: strategy)


@pytest.fixture
def mcp_client(server, register_source, set_urlpatterns, admin_user):
    site, router = admin.AdminSite(name="shop"), routers.DefaultRouter()
    site.register(Order, OrderAdmin)
    router.register("orders", OrderViewSet)
    set_urlpatterns(
        path("mcp", server.urls), path("shop/", site.urls), path("api/", include(router.urls))
    )
    server.register_admin(Order, site=site, key="admin", writes=["create", "update", "pay"])
    server.register_view(OrderViewSet, key="view", writes=["create", "update", "cancel"])
    filters = {"status": ["exact", "in"], "published": ["gte", "lte"], "author": ["exact"]}
    register_source(
        search_fields=["title"], filterset_fields=filters, fields=["score", "published"]
    )
    ArticleFactory(owner=admin_user)
    Order.objects.create(pk=ORDER_ID, owner=admin_user, code="a1", customer=AuthorFactory())
    return Client(admin_user, server=server)


@pytest.mark.parametrize("key", ["articles", "admin", "view"])
def test_no_argument_causes_internal_error(mcp_client, key):
    tools = [tool for tool in mcp_client.list_all("tools/list") if tool["name"].endswith(key)]
    outcomes = set()

    @settings(max_examples=400)
    @given(st.data())
    def check_tool_call(data):
        tool = data.draw(st.sampled_from(tools))
        properties = tool["inputSchema"]["properties"]
        names = data.draw(st.lists(st.sampled_from(list(properties)), max_size=2))
        arguments = {"id": ORDER_ID} if "id" in tool["inputSchema"].get("required", ()) else {}
        arguments |= {name: data.draw(build_value_strategy(properties[name])) for name in names}
        if "\\ud800" not in repr(arguments):  # The test client cannot send it.
            with transaction.atomic():
                outcomes.add(not mcp_client.call_tool(tool["name"], arguments).get("isError"))
                transaction.set_rollback(True)

    check_tool_call()
    assert outcomes == {True, False}
