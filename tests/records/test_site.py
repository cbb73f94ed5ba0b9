"""Which models a site serves, and the tools that span all of them."""

import json
import time
from copy import deepcopy

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, models
from django.db.models.expressions import RawSQL
from django.test.utils import CaptureQueriesContext, isolate_apps
from django.urls import path
from rest_framework.authtoken.models import TokenProxy

from mcp_pagination.models import Call, Switch
from mcp_pagination.usage.reports import PERIODS, Report
from tests.helpers import assert_rpc_error, set_policy
from tests.library import models as library
from tests.records.helpers import RecordClient, get_check_messages
from tests.records.models import Customer, Product, Region, Sale, Tag
from tests.records.store import WRITES

RECORD_TOOLS = {
    "list_models",
    "describe_model",
    "search_records",
    "summarize_records",
    "read_records",
    "export_records",
    "search",
    "fetch",
}


def test_site_skips_credentials_and_applies_include_and_exclude(register_store, site, mcp_client):
    site.register([User, Session, TokenProxy, Call, library.Tag])
    register_store(
        include=["records", "auth.user", "sessions", "authtoken", "mcp_pagination"],
        exclude=["records.Item"],
    )
    names = mcp_client.get_model_names()
    assert {name.partition(".")[0] for name in names} == {"auth", "records"}
    assert ("records.Item" in names, "records.Sale" in names) == (False, True)
    assert mcp_client.get_tool_names() == RECORD_TOOLS
    assert "password" not in mcp_client.call("describe_model", User)["fields"]
    assert not get_check_messages()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": ["recrods"]}, "Valid: records"),
        ({"exclude": ["records.Sael"]}, "Nearest: records.Sale"),
        ({"exclude": "records"}, "must be a list"),
        ({"writes": ["update"]}, "must be a mapping"),
        ({"fields": ["name"]}, "__all__"),
        ({"site": Sale}, "must be an AdminSite"),
    ],
)
def test_invalid_option_raises(server, options, expected):
    with pytest.raises(ImproperlyConfigured, match=expected):
        server.register_site(**options)


def test_checks_report_names_that_do_nothing(register_store):
    register_store(
        exclude=["records.Customer.taxid"],
        writes={"auth.User": ["update"], "records.Sale": ["pya"]},
    )
    messages = get_check_messages()
    assert [check_id for check_id, _ in messages] == ["E007"] * 3
    for expected in ("Did you mean 'tax_id'?", "auth.User", "no action 'pya'"):
        assert expected in str(messages)


def test_models_of_one_name_do_not_clash(register_store, server, site, mcp_client, set_urlpatterns):
    site.register(library.Tag)
    register_store()
    (other_site := admin.AdminSite(name="other")).register(Tag, list_display=["is_hidden"])
    server.register_site(other_site)
    set_urlpatterns(path("mcp", server.urls), path("a/", site.urls), path("b/", other_site.urls))
    error = mcp_client.get_error("search_records", "tag")
    assert error.endswith("Use one of: library.Tag, records.Tag, records.Tag@other.")
    assert mcp_client.call("search_records", "records.tag@other")["columns"] == ["id", "is_hidden"]


def test_model_registered_by_itself_overrides_the_site(register_store, server, site, mcp_client):
    server.register_admin(Sale, site=site, key="deal", fields=["name"], description="Closed deals.")
    register_store()
    server.register_admin(Tag, site=site, listed=False, description="Keywords.")
    server.register_admin(Sale, site=site, key="full_sale", listed=False)
    assert mcp_client.get_tool_names() - RECORD_TOOLS == {
        "search_deal",
        "summarize_deal",
        "read_deal",
    }
    for name in ("records.Sale", "deal", "sale"):
        assert mcp_client.call("search_records", name)["columns"] == ["id", "name"]
    assert "status" in mcp_client.call("search_records", "full_sale")["columns"]
    assert mcp_client.call("list_models", query="keywords")["items"] == [
        {
            "model": "records.Tag",
            "title": "tags",
            "description": "Keywords.",
            "operations": ["search", "summarize", "read"],
        }
    ]


def test_caller_sees_only_permitted_models(register_store, server, staff):
    register_store()
    client = RecordClient(staff("view_sale")[0], server=server)
    assert client.get_model_names() == ["records.Sale"]
    for name in ("records.Customer", "records.Customre"):
        assert (
            client.get_error("describe_model", name)
            == f"Unknown model {name!r}. Valid: records.Sale."
        )
    assert "'model' is required" in client.get_error("search_records")
    for user, _ in (staff(), staff("view_sale", is_staff=False)):
        client = RecordClient(user, server=server)
        assert client.get_tool_names() == set()
        for tool in RECORD_TOOLS:
            with assert_rpc_error(match="Unknown tool"):
                client.call(tool, Sale)


def test_list_models_pages(register_store, mcp_client):
    register_store()
    names = mcp_client.get_model_names()
    set_policy("tool:list_models", page_size=2)
    assert (mcp_client.get_model_names(), len(names)) == (names, 9)
    assert "No model matches" in mcp_client.call("list_models", query="zebra")["notice"]


def test_broken_admin_is_left_out_with_its_reason(register_store, mcp_client, admin_client):
    register_store(
        {
            Customer: {"has_view_permission": lambda *args: 1 / 0},
            Region: {"change_list_template": "admin/base.html", "search_fields": ["name"]},
            Tag: {"search_fields": ["nmae"]},
        }
    )
    assert "records.Customer" not in mcp_client.get_model_names()
    assert mcp_client.call("search_records", Sale)["items"] == []
    (message,) = (message for message in get_check_messages() if "records.Tag" in message[1])
    assert message[0] == "W010"
    assert "nmae" in message[1]


def test_admin_page_switches_counts_tunes_and_previews_a_model(
    register_store, server, site, mcp_client, admin_client
):
    register_store()
    server.register_admin(Sale, site=site)
    Sale.objects.bulk_create(Sale(name=f"sale-{index}") for index in range(5))
    mcp_client.search(Sale)
    mcp_client.call("search_sale")
    metrics = Report(PERIODS["week"]).get_metrics_by_item()
    assert [
        metrics[key].calls for key in ("site/model/records.Sale", "site/tool/search_records", "")
    ] == [2, 1, 2]

    set_policy("tool:search_records", page_size=4)
    url = "/admin/mcp_pagination/listpolicy/site/model:records.Sale/change/"
    assert 'placeholder="4"' in admin_client.get(url).text
    preview = admin_client.post(url, {"page_size": "2", "_preview": "1"}).context["preview"]
    assert [page.item_count for page in preview.pages] == [2, 2, 1]
    cursor = mcp_client.call("search_records", Sale)["nextCursor"]
    data = {
        "cursor": cursor,
        "list_key": "site/model:records.Sale",
        "user": User.objects.exclude(username="admin").get().username,
    }
    assert (
        admin_client.post("/admin/mcp_pagination/listpolicy/inspect/", data)
        .context["report"]
        .status
        == "valid"
    )

    catalog_url = "/admin/mcp_pagination/switch/"
    assert "shout" in admin_client.get(catalog_url, {"q": "records.Sale"}).text
    admin_client.post(catalog_url, {"off": "site/model/records.Sale"})
    assert Switch.objects.count() == 1
    assert "Unknown model" in mcp_client.get_error("search_records", Sale)
    assert mcp_client.get_tool_names() == RECORD_TOOLS


def test_search_puts_exact_titles_first_and_fetch_reads_them(register_store, mcp_client):
    register_store()
    exact = Product.objects.create(name="Red Pen", sku="exact")
    Product.objects.bulk_create(Product(name=f"pen, red {index}", sku=index) for index in range(60))
    sale = Sale.objects.create(name="a red pen")
    Sale.objects.create(name="red pen", is_hidden=True)
    result = mcp_client.call("search", query="red  pen")
    assert (list(result), len(result["results"])) == (["results"], 20)
    first, second = result["results"][:2]
    assert (first["title"], second["id"]) == ("Red Pen", f"records.Sale:{sale.pk}")
    assert first["url"] == f"https://testserver/shop/records/product/{exact.pk}/change/"
    document = mcp_client.call("fetch", id=first["id"])
    assert {key: document[key] for key in first} == first
    assert json.loads(document["text"])["sku"] == "exact"
    assert "MODEL:ID" in mcp_client.get_error("fetch", id="7")
    assert mcp_client.get_error("fetch", id="records.Sale:0") == "Not found."


def test_search_skips_slow_and_failing_models(register_store, mcp_client, settings):
    def get_slow_queryset(self, request):
        time.sleep(1.3)
        return Customer.objects.all()

    def get_failing_queryset(self, request):
        return Region.objects.alias(
            value=RawSQL("no_such_column", [], models.IntegerField())
        ).filter(value=1)

    settings.MCP_PAGINATION = {"SEARCH_TIMEOUT": 3}
    register_store(
        {
            Customer: {"get_queryset": get_slow_queryset},
            Region: {"get_queryset": get_failing_queryset},
        },
        include=["records.Customer", "records.Region", "records.Sale"],
    )
    Sale.objects.create(name="pen")
    mcp_client._http.raise_request_exception = False
    result = mcp_client.call("search", query="pen")
    assert result["skipped"] == ["records.Customer", "records.Region"]
    assert [item["title"] for item in result["results"]] == ["pen"]


def test_no_call_builds_the_app_list(register_store, site, mcp_client, user, client):
    calls = []
    site.get_app_list = lambda *args: calls.append(args) or []
    register_store(
        {Sale: {"changelist_view": lambda *args: admin.ModelAdmin.changelist_view(*args)}}
    )
    assert mcp_client.read(Sale, Sale.objects.create().pk)["values"]
    assert mcp_client.search(Sale)
    assert calls == []
    client.force_login(user)
    assert client.get("/shop/").status_code == 200
    assert calls


@isolate_apps("tests.records")
def test_tool_list_does_not_grow_with_the_models(server, site, staff, monkeypatch):
    attributes = {"__module__": Sale.__module__}
    many_models = [type(f"Model{index}", (models.Model,), dict(attributes)) for index in range(200)]
    site.register([*many_models, Sale])
    with monkeypatch.context() as patch:
        patch.setattr("django.apps.apps.get_models", lambda: [*many_models, Sale])
        server.register_site(site)
        assert len(server.models.adapters) == 201
    site.mount()
    client = staff("view_sale")[1]
    with CaptureQueriesContext(connection) as queries:
        tools = client.request("tools/list")["tools"]
    assert {tool["name"] for tool in tools} == RECORD_TOOLS
    reading_tools = [tool for tool in tools if tool["name"] != "export_records"]
    assert len(json.dumps(reading_tools, separators=(",", ":"))) < 8_000
    assert len([query for query in queries if " FROM " in query["sql"]]) <= 6


def test_schemas_pass_the_model_vendors_converters(register_store, mcp_client):
    from agents.mcp import MCPServerStdio, MCPUtil
    from anthropic import transform_schema
    from google.genai._mcp_utils import mcp_to_gemini_tool
    from mcp.types import Tool

    register_store(writes=WRITES)
    for definition in mcp_client.list_all("tools/list"):
        names = definition["inputSchema"]["properties"].keys()
        gemini_tool = mcp_to_gemini_tool(Tool.model_validate(deepcopy(definition)))
        assert gemini_tool.function_declarations[0].name == definition["name"]
        assert transform_schema(deepcopy(definition["inputSchema"]))["properties"].keys() == names
        openai_tool = MCPUtil.to_function_tool(
            Tool.model_validate(definition), MCPServerStdio({"command": "none"}), False
        )
        assert openai_tool.params_json_schema["properties"].keys() == names
