"""An admin's and a view's code runs in the tenant that a request for its own URL would have."""

import json
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from threading import local
from types import SimpleNamespace

import asgiref.local
import pytest
from django.contrib import admin
from django.db import transaction
from django.http import HttpResponseForbidden
from django.urls import include, path
from rest_framework import routers, serializers, viewsets

from mcp_pagination.models import Call
from mcp_pagination.testing import Client
from tests.admin.pages import get_page_text, get_policy_url
from tests.factories import UserFactory
from tests.helpers import (
    build_legacy_request,
    get_error_text,
    get_structured_content,
    get_text,
    post,
)
from tests.library.models import Order

thread_local, asgiref_local = local(), asgiref.local.Local()
context_variable = ContextVar("tenant", default=None)
state = SimpleNamespace(storage=None, paths=(), commit_tenants=[])


@contextmanager
def activate_tenant(request):
    if state.storage == "context variable":
        with context_variable.set("acme"):
            yield
        return
    holders = {"thread-local": thread_local, "asgiref": asgiref_local, "request": request}
    holders[state.storage].tenant = "acme"
    try:
        yield
    finally:
        del holders[state.storage].tenant


def get_tenant(request):
    tenants = (getattr(holder, "tenant", None) for holder in (thread_local, asgiref_local, request))
    return next(filter(None, tenants), context_variable.get())


def get_orders(request):
    """Like many tenant managers, it filters only if a tenant is set."""
    tenant = get_tenant(request)
    return Order.objects.filter(code__startswith=tenant or "").order_by("pk")


def tenant_middleware(get_response):
    def middleware(request):
        if not request.path.startswith(state.paths):
            return get_response(request)
        with activate_tenant(request):
            return get_response(request)

    return middleware


class CodeFilter(admin.SimpleListFilter):
    title = parameter_name = "which"

    def lookups(self, request, model_admin):
        return [(order.code, order.code) for order in get_orders(request)]

    def queryset(self, request, queryset):
        return None


class OrderAdmin(admin.ModelAdmin):
    fields = list_display = ["code", "quantity"]
    list_filter = [CodeFilter]
    actions = ["reset"]

    def get_queryset(self, request):
        return get_orders(request)

    def reset(self, request, queryset):
        queryset.update(quantity=0)
        transaction.on_commit(lambda: state.commit_tenants.append(get_tenant(request)))


class OrderSerializer(serializers.ModelSerializer):
    class Meta:
        model = Order
        fields = ["id", "code", "quantity"]

    def get_fields(self):
        codes = [order.code for order in get_orders(self.context["request"])]
        return super().get_fields() | {"code": serializers.ChoiceField(codes)}


class OrderViewSet(viewsets.ModelViewSet):
    serializer_class = OrderSerializer

    def get_queryset(self):
        return get_orders(self.request)


@pytest.fixture
def configure_site(server, site, set_urlpatterns, settings):
    """Returns a function that sets up the site, and returns a client and two tenants' orders."""

    def configure(storage, paths, *middleware):
        state.storage, state.paths, state.commit_tenants = storage, paths, []
        names = [f"{__name__}.{factory.__name__}" for factory in (tenant_middleware, *middleware)]
        settings.MIDDLEWARE = [*settings.MIDDLEWARE, *names]
        site.register(Order, OrderAdmin)
        router = routers.SimpleRouter()
        router.register("orders", OrderViewSet, basename="order")
        set_urlpatterns(
            path("mcp", server.urls), path("shop/", site.urls), path("api/", include(router.urls))
        )
        server.register_admin(Order, key="admin", site=site, writes=["update", "delete", "reset"])
        server.register_view(OrderViewSet, key="view", writes=["update", "delete"])
        state.user = UserFactory(is_staff=True, is_superuser=True)
        orders = [Order.objects.create(code=code) for code in ("acme 1", "globex 1")]
        return Client(state.user, server=server), *orders

    return configure


ADAPTER_PATHS = ("/shop/", "/api/")


@pytest.mark.parametrize("storage", ["thread-local", "context variable", "asgiref", "request"])
@pytest.mark.parametrize("paths", [ADAPTER_PATHS, ("/mcp",), ("/",)], ids=str)
def test_tools_cannot_access_other_tenants_rows(configure_site, storage, paths):
    mcp_client, order, other_tenant_order = configure_site(storage, paths)
    for key in ("admin", "view"):
        page = get_structured_content(mcp_client.call_tool(f"search_{key}", {"count": True}))
        assert ([item["id"] for item in page["items"]], page["total"]) == ([order.pk], 1)
        get_structured_content(
            mcp_client.call_tool(f"update_{key}", {"id": order.pk, "quantity": 2})
        )
        for verb, extra_arguments in (("read", {}), ("update", {"quantity": 2}), ("delete", {})):
            get_error_text(
                mcp_client.call_tool(
                    f"{verb}_{key}", {"id": other_tenant_order.pk, **extra_arguments}
                )
            )
    get_error_text(mcp_client.call_tool("reset_admin", {"ids": [other_tenant_order.pk]}))
    assert mcp_client.list_all("tool:summarize_admin", metrics=["max:code"]) == [
        {"max:code": "acme 1"}
    ]
    tools = json.dumps(mcp_client.list_all("tools/list"))
    assert ("acme 1" in tools, "globex" in tools) == (True, False)
    assert list(Order.objects.order_by("pk").values_list("quantity", flat=True)) == [2, 1]


@pytest.mark.parametrize("storage", ["thread-local", "context variable", "asgiref"])
def test_tenant_set_outside_django_is_preserved(configure_site, storage):
    mcp_client, order, _ = configure_site(storage, ())
    with activate_tenant(None):  # As a WSGI wrapper would.
        assert [item["id"] for item in mcp_client.list_all("tool:search_admin")] == [order.pk]


def test_later_batch_requests_keep_endpoint_tenant(configure_site, server):
    configure_site("thread-local", ("/",))
    server.tool(name="tenant")(lambda request: get_tenant(request))
    batch = [build_legacy_request("tools/call", name=name) for name in ("search_admin", "tenant")]
    search_result, tenant = (reply["result"] for reply in post(batch, state.user).json())
    assert (len(get_structured_content(search_result)["items"]), get_text(tenant)) == (1, "acme")


def test_preview_and_catalog_show_only_tenant_rows(configure_site, admin_client):
    configure_site("thread-local", ADAPTER_PATHS)
    preview = get_page_text(
        admin_client.post(get_policy_url("tool:search_admin"), {"_preview": "1"})
    )
    catalog = admin_client.get("/admin/mcp_pagination/switch/").text
    assert [("acme 1" in page, "globex" in page) for page in (preview, catalog)] == [
        (True, False)
    ] * 2


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("storage", ["thread-local", "context variable"])
@pytest.mark.parametrize("has_outer_transaction", [False, True])
def test_on_commit_callback_runs_in_tenant(configure_site, storage, has_outer_transaction):
    mcp_client, order, _ = configure_site(storage, ADAPTER_PATHS)
    with transaction.atomic() if has_outer_transaction else nullcontext():
        get_structured_content(mcp_client.call_tool("reset_admin", {"ids": [order.pk]}))
    assert state.commit_tenants == ["acme"]


def deny_after_view(get_response):
    def middleware(request):
        response = get_response(request)
        return HttpResponseForbidden() if request.method == "PATCH" else response

    return middleware


def rollback_after_view(get_response):
    def middleware(request):
        with transaction.atomic():
            response = deny_after_view(get_response)(request)
            transaction.set_rollback(response.status_code == 403)
        return response

    return middleware


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("middleware", "text", "quantity", "outcome"),
    [
        (deny_after_view, "Done, and committed.", 2, "ok"),
        (rollback_after_view, "The site's middleware denied", 1, "refused"),
    ],
)
def test_denial_after_view_reports_whether_write_committed(
    configure_site, middleware, text, quantity, outcome
):
    mcp_client, order, _ = configure_site("thread-local", ADAPTER_PATHS, middleware)
    assert get_text(
        mcp_client.call_tool("update_view", {"id": order.pk, "quantity": 2})
    ).startswith(text)
    order.refresh_from_db()
    assert (order.quantity, Call.objects.get().outcome) == (quantity, outcome)
