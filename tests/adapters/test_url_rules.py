"""Middleware and decorators on the URL of an admin or a view also apply to its tools."""

from contextlib import closing
from threading import local

import pytest
from django.contrib import admin
from django.contrib.auth.decorators import permission_required
from django.db import connection, connections
from django.http import HttpResponseForbidden, HttpResponseRedirect
from django.urls import include, path
from django.utils.deprecation import MiddlewareMixin
from rest_framework import routers
from rest_framework.test import APIClient

from mcp_pagination.checks import check_servers
from mcp_pagination.testing import Client
from mcp_pagination.transports.internal import InternalCaller
from tests.adapters.shop import OrderAdmin, OrderViewSet
from tests.factories import UserFactory
from tests.helpers import assert_rpc_error, get_error_text, get_structured_content
from tests.library.models import Order, Tag

OFFICE_IP = "10.1.1.1"
thread_local = local()


def restrict_by_path(get_response):
    def middleware(request):
        if (
            request.path.startswith(("/shop/", "/api/"))
            and request.META["REMOTE_ADDR"] != OFFICE_IP
        ):
            return HttpResponseForbidden()
        return get_response(request)

    return middleware


class RestrictByViewMiddleware(MiddlewareMixin):
    def process_view(self, request, view, args, kwargs):
        is_protected = request.resolver_match.app_name == "admin" or hasattr(view, "actions")
        if is_protected and not (
            request.user.is_staff and request.META["REMOTE_ADDR"] == OFFICE_IP
        ):
            return HttpResponseRedirect("/second-factor/")
        return None


class RestrictResponseMiddleware(MiddlewareMixin):
    def process_response(self, request, response):
        is_allowed = request.path == "/mcp" or request.META["REMOTE_ADDR"] == OFFICE_IP
        return response if is_allowed else HttpResponseForbidden()


def deny_writes(get_response):
    def middleware(request):
        if request.method != "GET" and request.path != "/mcp":
            return HttpResponseForbidden()
        return get_response(request)

    return middleware


def extract_tenant_from_path(get_response):
    def middleware(request):
        _, thread_local.tenant, remaining_path = request.path_info.split("/", 2)
        request.path_info = f"/{remaining_path}"
        Tag.objects.create(name=request.path_info[:20])
        try:
            return get_response(request)
        finally:
            del thread_local.tenant
            if request.path_info != "/mcp":
                connection.close()

    return middleware


@pytest.fixture
def order(db):
    return Order.objects.create(owner=UserFactory(is_staff=True, is_superuser=True), code="a1")


@pytest.fixture
def configure_site(server, site, set_urlpatterns, settings):
    def configure(*middleware, admin_class=OrderAdmin, **options):
        settings.MIDDLEWARE = [
            *settings.MIDDLEWARE,
            *(
                entry if isinstance(entry, str) else f"{__name__}.{entry.__name__}"
                for entry in middleware
            ),
        ]
        site.register(Order, admin_class)
        router = routers.DefaultRouter()
        router.register("orders", OrderViewSet)
        set_urlpatterns(
            path("mcp", server.urls), path("shop/", site.urls), path("api/", include(router.urls))
        )
        server.register_admin(Order, key="admin", site=site, writes=["update"], **options)
        server.register_view(OrderViewSet, key="view", writes=["update"], **options)

    return configure


def assert_all_tools_succeed(mcp_client, order):
    for key in ("admin", "view"):
        assert [item["id"] for item in mcp_client.list_all(f"tool:search_{key}")] == [order.pk]
        get_structured_content(mcp_client.call_tool(f"update_{key}", {"id": order.pk, "code": key}))
        assert (
            get_structured_content(mcp_client.call_tool(f"read_{key}", {"id": order.pk}))["code"]
            == key
        )


@pytest.mark.parametrize(
    "middleware", [restrict_by_path, RestrictByViewMiddleware, RestrictResponseMiddleware]
)
def test_caller_denied_by_middleware_cannot_use_tools(
    configure_site, server, order, middleware, caplog
):
    configure_site("django.contrib.auth.middleware.LoginRequiredMiddleware", middleware)
    assert_all_tools_succeed(Client(order.owner, server=server, REMOTE_ADDR=OFFICE_IP), order)
    mcp_client = Client(order.owner, server=server)
    assert {tool["name"] for tool in mcp_client.list_all("tools/list")} == {
        "read_view",
        "update_view",
    }
    assert "'/shop/library/order/' is left out" in caplog.text
    for name in ("search_admin", "read_admin", "search_view"):
        with assert_rpc_error(match="Unknown tool"):
            mcp_client.call_tool(name)
    assert "middleware denied" in get_error_text(
        mcp_client.call_tool("read_view", {"id": order.pk})
    )


def test_middleware_sees_tool_http_method(configure_site, server, order):
    configure_site(deny_writes)
    mcp_client = Client(order.owner, server=server)
    for key in ("admin", "view"):
        change = {"id": order.pk, "code": "x"}
        assert "middleware denied" in get_error_text(mcp_client.call_tool(f"update_{key}", change))
        assert (
            get_structured_content(mcp_client.call_tool(f"read_{key}", {"id": order.pk}))["code"]
            == "a1"
        )


def test_url_rules_false_skips_middleware(configure_site, server, order):
    configure_site(restrict_by_path, url_rules=False)
    assert_all_tools_succeed(Client(order.owner, server=server), order)


@pytest.mark.parametrize("remote_address", [OFFICE_IP, "127.0.0.1"])
def test_middleware_applies_to_internal_caller(configure_site, server, order, remote_address):
    configure_site(restrict_by_path)
    caller = InternalCaller(
        server, order.owner.username, "unlisted", meta={"REMOTE_ADDR": remote_address}
    )
    (tool,) = server.tools.get_providers("search_admin")
    assert caller.run(tool.permission_spec.has_permission) == (remote_address == OFFICE_IP)


@pytest.mark.django_db(transaction=True)
def test_subrequest_preserves_tenant_and_connection(configure_site, server, order):
    class Admin(OrderAdmin):
        def get_queryset(self, request):
            assert thread_local.tenant == "acme"
            return super().get_queryset(request)

    configure_site(extract_tenant_from_path, admin_class=Admin)
    assert_all_tools_succeed(Client(order.owner, server=server, path="/acme/mcp"), order)
    Tag.objects.all().delete()
    Client(order.owner, server=server, path="/acme/mcp").list_all("tools/list")
    assert list(Tag.objects.values_list("name", flat=True)) == ["/mcp"]


def test_subrequest_bypasses_page_cache(configure_site, server, order, settings):
    settings.CACHE_MIDDLEWARE_KEY_PREFIX = __name__
    settings.MIDDLEWARE = ["django.middleware.cache.UpdateCacheMiddleware", *settings.MIDDLEWARE]
    configure_site(restrict_by_path, "django.middleware.cache.FetchFromCacheMiddleware")
    mcp_client, api_client = (
        Client(order.owner, server=server, REMOTE_ADDR=OFFICE_IP),
        APIClient(REMOTE_ADDR=OFFICE_IP),
    )
    api_client.force_authenticate(order.owner)
    for _ in range(2):
        assert len(mcp_client.list_all("tool:search_view")) == 1
        assert api_client.get("/api/orders/", secure=True).json()["count"] == 1


def decorate_without_wraps(view):
    return lambda request, **arguments: view(request, **arguments)


@pytest.mark.parametrize(
    "decorator", [permission_required("library.audit"), decorate_without_wraps]
)
@pytest.mark.parametrize("url_rules", [True, False])
def test_decorated_admin_url_requires_url_rules_false(server, site, order, decorator, url_rules):
    class Admin(admin.ModelAdmin):
        def get_urls(self):
            urls = super().get_urls()
            for pattern in urls:
                if (pattern.name or "").endswith("_change"):
                    pattern.callback = decorator(pattern.callback)
            return urls

    site.register(Order, Admin)
    site.mount()
    server.register_admin(Order, site=site, url_rules=url_rules)
    assert any("URLconf decorates" in message.msg for message in check_servers()) == url_rules
    assert len(Client(order.owner, server=server).list_all("tools/list")) == (0 if url_rules else 3)


def test_site_requiring_second_factor_hides_tools_and_logs_reason(
    configure_site, server, site, order, caplog
):
    site.has_permission = lambda request: request.user.is_verified()
    configure_site()
    with assert_rpc_error(match="Unknown tool"):
        Client(order.owner, server=server).call_tool("search_admin")
    assert "`user.is_verified`" in caplog.text


def test_subrequest_does_not_query_unused_database(configure_site, server, order):
    other_database = connections["other"]  # It is open, and this test may not query it.
    with closing(
        other_database.get_new_connection(other_database.get_connection_params())
    ) as idle_connection:
        other_database.connection, original_connection = idle_connection, other_database.connection
        try:
            configure_site(restrict_by_path)
            assert_all_tools_succeed(
                Client(order.owner, server=server, REMOTE_ADDR=OFFICE_IP), order
            )
        finally:
            other_database.connection = original_connection
