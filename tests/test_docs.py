"""Runs the examples in the README and the manual."""

import re
import sys
from types import SimpleNamespace

import pytest
from django.contrib import admin
from django.core.checks import run_checks
from django.core.files.base import ContentFile
from django.urls import path

import mcp_pagination
from mcp_pagination import Server
from mcp_pagination.models import Change
from mcp_pagination.servers import SERVERS
from mcp_pagination.testing import Client
from tests.adapters import shop
from tests.docs_helpers import ROOT, read_examples
from tests.factories import ArticleFactory, AuthorFactory
from tests.helpers import (
    build_legacy_request,
    get_error_text,
    get_structured_content,
    get_text,
    post,
)
from tests.library import models

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def fetch_stock(sku, page_token, page_size):
    return {"rows": [{"sku": sku, "qty": page_size}]} if page_token else {"rows": [], "next": "b"}


@pytest.fixture
def run_examples(monkeypatch, set_urlpatterns, settings, db):
    """Runs a page's examples on a new default server, with the library app as `news`."""
    del SERVERS["default"]
    monkeypatch.setattr(mcp_pagination, "server", server := Server("default"))
    monkeypatch.setitem(sys.modules, "news.models", models)
    monkeypatch.setitem(sys.modules, "news.views", shop)
    monkeypatch.setitem(
        admin.site._registry, models.Order, shop.OrderAdmin(models.Order, admin.site)
    )
    monkeypatch.setitem(
        sys.modules, "news", SimpleNamespace(supplier=SimpleNamespace(stock=fetch_stock))
    )

    def run_examples(*page_paths):
        namespace = {"__name__": "example", "INSTALLED_APPS": [], "urlpatterns": [], "path": path}
        for name in page_paths:
            for code in read_examples(ROOT / name):
                exec(code, namespace)
        for name in namespace.keys() & {"MCP_PAGINATION", "OAUTH2_PROVIDER", "LOGIN_URL"}:
            setattr(settings, name, namespace[name])
        set_urlpatterns(path("mcp", server.urls), *namespace["urlpatterns"])
        return namespace

    return run_examples


@pytest.fixture
def article(admin_user):
    fields = {"slug": "tides", "title": "Tides", "summary": "High", "body": "On {{ topic }}."}
    return ArticleFactory(owner=admin_user, author=AuthorFactory(name="Desk"), **fields)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_examples(page)], ids=lambda page: page.name
)
def test_examples_pass_system_checks(run_examples, page):
    run_examples(page)
    # The examples assume unique slugs. Other tests need Article.slug to allow duplicates.
    assert [
        message for message in run_checks(tags=["mcp_pagination"]) if "unique" not in message.msg
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
        if anchor:
            assert (
                f"# {anchor.replace('-', ' ')}\n"
                in (page.parent / (target or page.name)).read_text("utf-8").lower()
            )


def test_source_examples_list_read_and_search_rows(run_examples, article, settings, tmp_path):
    run_examples("docs/sources.md")
    settings.MEDIA_ROOT = tmp_path
    article.attachment.save("a.txt", ContentFile("été".encode()))
    mcp_client = Client(article.owner)
    article_entry, attachment = mcp_client.list_all("resources/list")
    assert (article_entry["description"], attachment["size"]) == ("Desk: High", 5)
    assert mcp_client.read_resource(attachment["uri"])["contents"][0]["text"] == "été"
    assert mcp_client.list_all("tool:search_articles", query="high", status__in=[0]) == [
        article_entry
    ]
    assert (
        mcp_client.get_prompt("tides", {"topic": "x"})["messages"][0]["content"]["text"] == "On x."
    )
    assert mcp_client.call_tool("report_tides")["structuredContent"] == {
        "title": "Tides",
        "arguments": {},
    }


def test_tool_examples_return_documented_results(run_examples, article):
    run_examples("docs/tools.md")
    mcp_client = Client(article.owner, capabilities={"elicitation": {}})
    assert get_text(mcp_client.call_tool("add", {"a": 1, "b": 2})) == "3"
    assert (
        "dry headline"
        in mcp_client.get_prompt("headline", {"topic": "x"})["messages"][0]["content"]["text"]
    )
    assert (
        mcp_client.read_resource("news://editions/2027")["contents"][0]["text"]
        == "The edition of 2027."
    )
    assert mcp_client.list_all("tool:find_articles", q="tid")[0]["author__name"] == "Desk"
    assert mcp_client.list_all("tool:supplier_stock", sku="a") == [{"sku": "a", "qty": 50}]
    assert get_text(mcp_client.call_tool("forecast", {"days": "3"})) == "3 days in celsius."
    assert mcp_client.call_tool("draft", {"title": "New"})["structuredContent"]["id"] > article.pk
    assert get_structured_content(
        mcp_client.call_tool("revise", {"id": article.pk, "summary": None})
    ) == {"id": article.pk}
    assert [block["type"] for block in mcp_client.call_tool("logo")["content"]] == [
        "text",
        "image",
        "resource_link",
    ]
    assert len(mcp_client.get_prompt("interview")["messages"]) == 2
    assert get_text(mcp_client.call_tool("reindex")) == "Done."
    assert mcp_client.call_tool("delete_drafts")["resultType"] == "input_required"
    assert get_error_text(
        mcp_client.call_tool("delete_drafts", inputResponses={"sure": {"action": "decline"}})
    )
    mcp_client.call_tool("delete_drafts", inputResponses={"sure": {"action": "accept"}})
    assert mcp_client.list_all("tool:find_articles") == []


def test_search_examples_count_select_and_summarize(run_examples, admin_user):
    run_examples("docs/search.md")
    customer, placed = AuthorFactory(name="Ada"), "2026-05-17T12:00Z"
    models.Order.objects.create(
        owner=admin_user, customer=customer, status="p", total=5, placed=placed
    )
    calls = re.findall(r"`(\w+_orders)\((.*)\)`", (ROOT / "docs/search.md").read_text("utf-8"))
    mcp_client = Client(admin_user)
    count_result, fields_result, monthly_totals, top_customers = (
        get_structured_content(
            mcp_client.call_tool(name, eval(f"dict({arguments})", {"true": True}))
        )
        for name, arguments in calls
    )
    assert (count_result["total"], fields_result["items"][0]["total"]) == (1, "5.00")
    assert monthly_totals["items"] == [{"placed:month": "2026-05-01", "sum:total": "5.00"}]
    assert top_customers["items"] == [{"customer__name": "Ada", "sum:total": "5.00"}]


def test_admin_and_view_examples_create_update_and_list(run_examples, admin_user):
    run_examples("docs/existing-code.md")
    mcp_client = Client(admin_user)
    pk = get_structured_content(mcp_client.call_tool("create_order", {"code": "a"}))["id"]
    assert (
        get_structured_content(mcp_client.call_tool("update_my_orders", {"id": pk, "code": "b"}))[
            "code"
        ]
        == "b"
    )
    assert mcp_client.list_all("tool:codes_my_orders") == [{"code": "b"}]


def test_change_example_publishes_changes(run_examples, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        run_examples("docs/changes.md")["feature_all"]()
    assert Change.objects.count() == 2


def test_oauth_example_serves_resource_metadata(run_examples, client):
    run_examples("docs/authentication.md")
    challenge = post(build_legacy_request("ping"))["WWW-Authenticate"]
    metadata = client.get(re.search(r'resource_metadata="(.*?)"', challenge)[1]).json()
    assert (metadata["resource"], metadata["scopes_supported"]) == (
        "http://testserver/mcp",
        ["mcp"],
    )


def test_testing_example_passes(run_examples):
    run_examples("README.md", "docs/testing.md")[
        "ArticleTests"
    ]().test_only_the_owner_sees_an_article()
