import pytest
from django.urls import include, path
from rest_framework import routers

from tests.adapters.shop import OrderViewSet, ReasonSerializer
from tests.factories import AuthorFactory, UserFactory
from tests.library.models import Order

WRITE_PERMISSIONS = ["add_order", "change_order", "delete_order"]
WRITES = ["create", "update", "delete", "cancel", "touch"]


@pytest.fixture
def register_orders_view(server, set_urlpatterns):
    def register_viewset(prefix="api/", target_server=server, **attributes):
        view, router = type("OrderViewSet", (OrderViewSet,), attributes), routers.DefaultRouter()
        router.register("orders", view)
        set_urlpatterns(path("mcp", target_server.urls), path(prefix, include(router.urls)))
        target_server.register_view(
            view,
            writes=WRITES,
            reads=["codes"],
            query_parameters=["prefix"],
            input_serializers={"cancel": ReasonSerializer, "touch": None},
        )

    return register_viewset


@pytest.fixture
def user_and_client(staff):
    return staff(*WRITE_PERMISSIONS, is_staff=False)


@pytest.fixture
def mcp_client(user_and_client):
    return user_and_client[1]


@pytest.fixture
def orders(user_and_client):
    Order.objects.create(owner=UserFactory(), code="foreign", customer=AuthorFactory())
    return [
        Order.objects.create(
            owner=user_and_client[0], code=f"{letter}1", total=9 - index, status="nps"[index % 3]
        )
        for index, letter in enumerate("abcde")
    ]
