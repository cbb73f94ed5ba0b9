import json
import os
from types import ModuleType

import pytest
from django.contrib import admin
from django.urls import path
from hypothesis import HealthCheck, settings as hypothesis_settings
from mcp_types.methods import validate_server_result

from mcp_pagination import PromptSource, ResourceSource, Server, ToolSource
from mcp_pagination.policies import clear_policy_cache
from mcp_pagination.protocol import batches
from mcp_pagination.servers import SERVERS
from mcp_pagination.testing import Client
from mcp_pagination.transports.http.rate_limit import rate_limiter
from mcp_pagination.usage.buffer import usage_buffer
from tests.factories import UserFactory
from tests.library.models import Article, Order

pytest.register_assert_rewrite("tests.helpers", "tests.admin.pages", "tests.pagination.helpers")
hypothesis_settings.register_profile(
    "seeded",
    derandomize="HYPOTHESIS_RANDOM" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolate_global_state():
    original_servers = dict(SERVERS)
    clear_policy_cache()
    usage_buffer.reset()
    rate_limiter.reset()
    yield
    SERVERS.clear()
    SERVERS.update(original_servers)


@pytest.fixture
def set_urlpatterns(settings):
    """Sets the URLconf to `patterns` and the admin's URLs."""

    def set_urlpatterns(*patterns):
        urls = ModuleType("urls")
        urls.urlpatterns = [*patterns, path("admin/", admin.site.urls)]
        settings.ROOT_URLCONF = urls

    return set_urlpatterns


@pytest.fixture
def make_server(set_urlpatterns, db):
    def make_server(**options):
        SERVERS.pop("site", None)
        server = Server("site", **options)
        set_urlpatterns(path("mcp", server.urls))
        return server

    return make_server


@pytest.fixture
def server(make_server):
    return make_server()


@pytest.fixture
def user(db):
    return UserFactory()


@pytest.fixture
def mcp_client(server, user):
    return Client(user, server=server)


@pytest.fixture
def register_source(server):
    """Registers a source of the caller's articles. Keyword arguments override attributes."""
    defaults = {
        ResourceSource: {"uri": "news://articles/{id}", "name": "{title}", "text": "{body}"},
        PromptSource: {"name": "{slug}", "text": "{body}"},
        ToolSource: {"name": "run_{slug}", "call": lambda self, request, obj, arguments: obj.body},
    }

    def register_source(kind=ResourceSource, class_name="Articles", to=server, **attributes):
        namespace = {
            "model": Article,
            "get_queryset": lambda self, request: Article.objects.filter(owner=request.user),
            **defaults[kind],
            **attributes,
        }
        return to.register(type(class_name, (kind,), namespace))

    return register_source


@pytest.fixture
def register_orders(register_source):
    """Registers a searchable source of the caller's orders. `overrides` replaces attributes."""
    attributes = {
        "model": Order,
        "uri": "shop://orders/{id}",
        "name": "{code}",
        "text": "{code}",
        "search_fields": ["code", "lines__item", "tags__name"],
        "filterset_fields": {"status": ["exact", "in"], "lines__price": ["gte", "lte"]},
        "fields": ["id", "status", "total", "quantity", "placed", "customer__name"],
        "get_queryset": lambda self, request: Order.objects.filter(owner=request.user),
    }
    return lambda **overrides: register_source(class_name="Orders", **attributes | overrides)


@pytest.fixture(autouse=True)
def _validate_results(monkeypatch):
    """Validates each result with the SDK's models for the request's protocol version."""
    dispatch_request, validation_errors = batches.dispatch_request, []

    def dispatch_and_validate(context, *args):
        response, rpc_request = dispatch_request(context, *args), context.rpc_request
        if rpc_request.method.startswith("tasks/"):
            return response  # The SDK has no models for the extension. The conformance suite has.
        if 0 < len(response.body) < 200_000 and "result" in (message := json.loads(response.body)):
            try:
                validate_server_result(
                    rpc_request.method, rpc_request.protocol_version, message["result"]
                )
            except ValueError as error:
                validation_errors.append(error)
        return response

    monkeypatch.setattr(batches, "dispatch_request", dispatch_and_validate)
    yield
    assert validation_errors == []
