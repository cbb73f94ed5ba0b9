from datetime import UTC, datetime

import pytest

from tests.adapters.admins.helpers import WRITE_PERMISSIONS
from tests.adapters.shop import OrderAdmin
from tests.factories import AuthorFactory, UserFactory
from tests.library.models import Line, Order, Tag

WRITES = ["create", "update", "delete", "pay", "confirm", "wizard", "export"]
# Ambiguous in Europe/Berlin: this hour repeats when daylight saving time ends.
AMBIGUOUS_DATETIME = datetime(2026, 10, 25, 0, 30, 0, 123456, tzinfo=UTC)


@pytest.fixture
def register_admin(server, site):
    def register_admin(model=Order, base=OrderAdmin, writes=WRITES, options=None, **attributes):
        server.register_admin(model, site=site, writes=writes, **options or {})
        site.register(model, type("Admin", (base,), attributes))
        site.mount()

    return register_admin


@pytest.fixture
def staff_login(staff):
    """A staff user with `WRITE_PERMISSIONS`, and that user's MCP client."""
    return staff(*WRITE_PERMISSIONS)


@pytest.fixture
def mcp_client(staff_login):
    return staff_login[1]


@pytest.fixture
def order(staff_login):
    order = Order.objects.create(
        owner=staff_login[0],
        code=" a1 ",
        total="5.50",
        placed=AMBIGUOUS_DATETIME,
        customer=AuthorFactory(),
    )
    order.tags.set([Tag.objects.create(name="internal"), Tag.objects.create(name="open")])
    Line.objects.create(order=order, item="pen", price=2)
    return order


@pytest.fixture
def other_users_order():
    return Order.objects.create(owner=UserFactory(), code="foreign", total=100)
