"""Each operation has the same effect through MCP as through the admin or the API, for each user."""

from functools import partial
from html.parser import HTMLParser

import pytest
from django.contrib.admin.models import LogEntry
from django.db import transaction
from django.urls import include, path
from rest_framework import routers
from rest_framework.test import APIClient

from mcp_pagination.testing import McpError
from tests.adapters.shop import OrderAdmin, OrderViewSet
from tests.factories import AuthorFactory, UserFactory
from tests.library.models import Line, Order, Tag

EDITOR_PERMISSIONS = ["add_order", "change_order", "change_line"]
USERS = {
    "superuser": ([], {"is_superuser": True}),
    "owner of all": ([*EDITOR_PERMISSIONS, "delete_order", "delete_line"], {}),
    "editor": ([*EDITOR_PERMISSIONS, "delete_order"], {}),
    "viewer": (["view_order"], {}),
    "not staff": (EDITOR_PERMISSIONS, {"is_staff": False}),
}
OPERATIONS = [
    ("create", None, {"code": "fresh", "total": "1.50", "secret": "s"}),
    ("create", None, {"code": "foreign", "secret": "s"}),
    ("update", "new", {"total": "7.25", "secret": "s"}),
    ("update", "new", {"customer": 902, "secret": "s"}),
    ("update", "new", {"tags": [901], "code": "renamed", "secret": "s"}),
    ("update", "new", {"total": "x"}),
    ("update", "sent", {"code": "late", "secret": "s"}),
    ("update", "foreign", {"code": "taken", "secret": "s"}),
    ("delete", "new", {}),
    ("delete", "sent", {}),
    ("delete", "foreign", {}),
    ("read", "new", {}),
    ("read", "foreign", {}),
]


class FormDataParser(HTMLParser):
    """Collects what a browser would submit from a page's form."""

    def __init__(self, html):
        super().__init__()
        self.data, self._select = {}, None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag == "select":
            self._select = attrs["name"]
        elif tag == "option" and "selected" in attrs:
            self.data.setdefault(self._select, []).append(attrs["value"])
        elif tag == "input" and (attrs["type"] not in ("submit", "checkbox") or "checked" in attrs):
            self.data[attrs.get("name", "")] = attrs.get("value", "")


@pytest.fixture(params=USERS)
def caller(request, staff):
    codenames, attributes = USERS[request.param]
    user, mcp_client = staff(*codenames, **attributes)
    AuthorFactory(pk=902, name="barred")
    tags = [Tag.objects.create(pk=pk, name="open") for pk in (900, 901)]
    for code, owner, status in [
        ("new", user, "n"),
        ("sent", user, "s"),
        ("foreign", UserFactory(), "n"),
    ]:
        order = Order.objects.create(
            code=code, owner=owner, status=status, placed="2026-05-01T10:00Z"
        )
        order.tags.set(tags[:1])
        Line.objects.create(order=order, item="pen")
    return user, mcp_client


def run_and_roll_back(operation):
    """Runs `operation`, rolls it back, and returns its success flag and the database state."""
    with transaction.atomic():
        is_successful = operation()
        columns = [
            field.attname for field in Order._meta.fields if field.name not in ("id", "updated")
        ]
        state = [
            list(Order.objects.order_by("code", "tags").values_list(*columns, "tags")),
            list(Line.objects.order_by("id").values("order", "item", "price")),
            list(
                LogEntry.objects.values_list("user", "object_repr", "action_flag", "change_message")
            ),
        ]
        transaction.set_rollback(True)
    return is_successful, state


def call_mcp(mcp_client, verb, pk, values):
    id_arguments = {"ids": [pk]} if verb == "pay" else {"id": pk} if pk else {}
    return call_tool(mcp_client, f"{verb}_order", id_arguments | values)


def call_tool(mcp_client, name, arguments):
    try:
        return not mcp_client.call_tool(name, arguments).get("isError")
    except McpError:
        return False


def call_admin(client, verb, pk, values):
    base_url = "/shop/library/order/"
    if verb == "pay":
        client.post(base_url, {"action": "pay", "index": 0, "_selected_action": pk})
        return Order.objects.get(pk=pk).status == "p"
    url = base_url + {"create": "add/", "delete": f"{pk}/delete/"}.get(verb, f"{pk}/change/")
    response = client.get(url)
    if response.status_code != 200 or verb == "read":
        return response.status_code == 200
    return (
        client.post(url, FormDataParser(response.text).data | values | {"post": "yes"}).status_code
        == 302
    )


def call_api(api_client, verb, pk, values):
    method = {"create": "post", "update": "patch", "delete": "delete", "read": "get"}.get(
        verb, "post"
    )
    url = "/api/orders/" + (f"{pk}/" if pk else "") + ("cancel/" if verb == "cancel" else "")
    return getattr(api_client, method)(url, values, format="json").status_code < 300


def assert_same_outcomes(operations, mcp_client, call_directly):
    for verb, code, values in operations:
        args = (verb, code and Order.objects.get(code=code).pk, values)
        mcp_outcome = run_and_roll_back(lambda args=args: call_mcp(mcp_client, *args))
        assert mcp_outcome == run_and_roll_back(lambda args=args: call_directly(*args)), (
            verb,
            code,
            values,
        )


def test_admin_tools_match_admin_pages(server, site, caller, client):
    site.register(Order, OrderAdmin)
    site.register(Line)
    site.mount()
    server.register_admin(Order, site=site, writes=["create", "update", "delete", "pay"])
    client.force_login(caller[0])
    operations = [*OPERATIONS, ("pay", "new", {}), ("pay", "foreign", {})]
    assert_same_outcomes(operations, caller[1], lambda *args: call_admin(client, *args))


def test_viewset_tools_match_api(server, set_urlpatterns, caller):
    router, api_client = routers.SimpleRouter(), APIClient()
    router.register("orders", OrderViewSet)
    set_urlpatterns(path("mcp", server.urls), path("api/", include(router.urls)))
    server.register_view(OrderViewSet, writes=["create", "update", "delete", "cancel"])
    api_client.force_authenticate(caller[0])
    cancels = [("cancel", code, {"reason": "r"}) for code in ("new", "sent", "foreign")]
    assert_same_outcomes(
        [*OPERATIONS, *cancels], caller[1], lambda *args: call_api(api_client, *args)
    )


BATCHES = [
    {"new": {"total": "7.25"}, "second": {"code": "renamed"}},
    {"new": {"total": "7.25"}, "sent": {"code": "late"}},
    {"new": {"total": "7.25"}, "foreign": {"code": "taken"}},
    {"new": {"code": "same"}, "second": {"code": "same"}},
]


def assert_same_batch_outcomes(user, mcp_client, update_directly):
    Order.objects.create(code="second", owner=user)
    for batch in BATCHES:
        records = [
            {"id": Order.objects.get(code=code).pk, "values": values | {"secret": "s"}}
            for code, values in batch.items()
        ]
        arguments = {"model": "order", "records": records}

        def update_all_or_none(records=records):
            with transaction.atomic():
                is_successful = all(
                    update_directly(record["id"], record["values"]) for record in records
                )
                transaction.set_rollback(not is_successful)
            return is_successful

        mcp_outcome = run_and_roll_back(partial(call_tool, mcp_client, "update_records", arguments))
        assert mcp_outcome == run_and_roll_back(update_all_or_none), batch


def test_batches_match_admin_pages(server, site, caller, client):
    site.register(Order, OrderAdmin)
    site.mount()
    server.register_site(site, writes={"library.Order": ["update"]})
    client.force_login(caller[0])
    assert_same_batch_outcomes(*caller, partial(call_admin, client, "update"))


def test_batches_match_api(server, set_urlpatterns, caller):
    router, api_client = routers.SimpleRouter(), APIClient()
    router.register("orders", OrderViewSet)
    set_urlpatterns(path("mcp", server.urls), path("api/", include(router.urls)))
    server.register_router(router, writes={"order": ["update"]})
    api_client.force_authenticate(caller[0])
    assert_same_batch_outcomes(*caller, partial(call_api, api_client, "update"))


def test_inlines_match_admin_pages(server, site, caller, client):
    site.register(Order, OrderAdmin)
    site.mount()
    server.register_admin(Order, site=site, writes=["update"])
    client.force_login(caller[0])
    for code in ("new", "sent", "foreign"):
        order = Order.objects.get(code=code)
        line_id = order.lines.get().pk
        for row, post_data in [
            ({"id": line_id, "item": "ink"}, {"lines-0-item": "ink"}),
            ({"id": line_id, "item": ""}, {"lines-0-item": ""}),
            ({"id": line_id, "delete": True}, {"lines-0-DELETE": "on"}),
            ({"item": "ink", "price": "2"}, {"lines-1-item": "ink", "lines-1-price": "2"}),
        ]:
            arguments = {"lines": [row]}
            _, mcp_state = run_and_roll_back(
                partial(call_mcp, caller[1], "update", order.pk, arguments)
            )
            _, state = run_and_roll_back(
                partial(
                    call_admin, client, "update", order.pk, post_data | {"secret": order.secret}
                )
            )
            # The page ignores an edit that the caller may not make, and saves the rest.
            assert mcp_state[:2] == state[:2], (code, row)
