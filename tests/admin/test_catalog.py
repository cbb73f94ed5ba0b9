"""The catalog page and its switches."""

import re

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission
from django.utils.html import strip_tags

from mcp_pagination import PromptSource, ToolSource
from mcp_pagination.models import Switch
from mcp_pagination.testing import McpError
from tests.admin.pages import CATALOG, get_page_text, get_policy_url
from tests.factories import ArticleFactory, UserFactory
from tests.library.models import Article

LIST_METHODS = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]
CALLS_BY_NAME = {
    "look": lambda mcp_client: mcp_client.call_tool("look"),
    "change": lambda mcp_client: mcp_client.call_tool("change"),
    "run_a": lambda mcp_client: mcp_client.call_tool("run_a"),
    "peek_a": lambda mcp_client: mcp_client.call_tool("peek_a"),
    "peek_b": lambda mcp_client: mcp_client.call_tool("peek_b"),
    "search_articles": lambda mcp_client: mcp_client.call_tool("search_articles"),
    "read_articles": lambda mcp_client: mcp_client.call_tool("read_articles", {"uri": "news://a"}),
    "brief": lambda mcp_client: mcp_client.get_prompt("brief"),
    "a": lambda mcp_client: mcp_client.get_prompt("a"),
    "about": lambda mcp_client: mcp_client.read_resource("site://about"),
    "year": lambda mcp_client: mcp_client.read_resource("site://years/1"),
    "articles": lambda mcp_client: mcp_client.read_resource("news://a"),
}


@pytest.fixture(autouse=True)
def registered_items(server, register_source, user):
    ArticleFactory(owner=user, slug="a")
    ArticleFactory(slug="b")
    read_only = {"annotations": {"readOnlyHint": True}}
    server.tool(name="look", description="Has a <b>look</b>.", **read_only)(lambda request: "ok")
    server.tool(name="change")(lambda request: "ok")
    server.prompt(name="brief")(lambda request: "ok")
    server.resource("site://about", name="about")(lambda request: "ok")
    server.resource("site://years/{year}", name="year")(lambda request, year: "ok")
    register_source(uri="news://{slug}", name="articles", search_fields=["title"])
    register_source(PromptSource)
    register_source(ToolSource)
    register_source(
        ToolSource,
        "Peeks",
        name="peek_{slug}",
        get_queryset=lambda self, request: Article.objects.all(),
        describe=lambda self, article: read_only if article.slug == "a" else {},
    )


def get_available_names(mcp_client):
    """Returns the listed names, after asserting that exactly those items are callable."""
    listed = {item["name"] for method in LIST_METHODS for item in mcp_client.list_all(method)}
    for name, call in CALLS_BY_NAME.items():
        if name in listed:
            assert not call(mcp_client).get("isError")
        else:
            with pytest.raises(McpError, match="Unknown"):
                call(mcp_client)
    return listed


@pytest.mark.parametrize(
    ("key", "disabled_names"),
    [
        ("tool/look", {"look"}),
        ("tool/search_articles", {"search_articles"}),
        ("tool-source/articles", {"run_a"}),
        ("prompt/brief", {"brief"}),
        ("prompt-source/articles", {"a"}),
        ("resource/site://about", {"about"}),
        ("resource/site://years/{year}", {"year"}),
        ("resource-source/articles", {"articles", "search_articles", "read_articles"}),
        ("server/writes", {"change", "run_a", "peek_b"}),
    ],
)
def test_disabled_item_is_neither_listed_nor_callable(
    admin_client, mcp_client, key, disabled_names
):
    assert get_available_names(mcp_client) == set(CALLS_BY_NAME)
    assert f'name="off" value="site/{key}"' in admin_client.get(CATALOG).text
    for _ in range(2):
        url, _, anchor = admin_client.post(f"{CATALOG}?q=x", {"off": f"site/{key}"}).url.partition(
            "#"
        )
        assert url == f"{CATALOG}?q=x"
    assert (f'id="{anchor}"' in admin_client.get(CATALOG).text) is (key != "server/writes")
    assert get_available_names(mcp_client) == set(CALLS_BY_NAME) - disabled_names
    admin_client.post(CATALOG, {"on": f"site/{key}"})
    assert get_available_names(mcp_client) == set(CALLS_BY_NAME)
    assert [entry.change_message[:12] for entry in LogEntry.objects.order_by("id")] == [
        "Switched off",
        "Switched on ",
    ]


def test_catalog_shows_definitions_and_reasons_for_omission(admin_client, server, mcp_client):
    server.tool(name="broken")(lambda request, *rest: None)
    server.tool(name="hidden", description="Secret.", has_permission=lambda request: False)(
        lambda request: None
    )
    Switch.objects.bulk_create(
        Switch(key=f"site/{key}") for key in ("server/writes", "resource-source/articles")
    )
    mcp_client.call_tool("look")
    text = get_page_text(admin_client.get(CATALOG))
    for expected in (
        "Has a &lt;b&gt;look&lt;/b&gt;.",
        "1 call",
        "A developer must fix it: InvalidDefinition",
        "You may not use it",
        "The server is read-only.",
        "Its source or model is switched off.",
        "It is switched off.",
    ):
        assert expected in text
    assert "Secret." not in text
    entries = admin_client.get(CATALOG, {"q": "LOOK tool"}).context["entries"]
    assert [entry.name for entry in entries] == ["look"]


def test_view_permission_grants_access_to_its_page_only(client):
    staff = UserFactory(is_staff=True)
    client.force_login(staff)
    pages = ("switch", "usage", "call", "listpolicy")
    for granted in pages:
        staff.user_permissions.set(Permission.objects.filter(codename=f"view_{granted}"))
        statuses = {
            page: client.get(f"/admin/mcp_pagination/{page}/").status_code for page in pages
        }
        assert statuses == {page: 200 if page == granted else 403 for page in pages}
    assert "How clients paginate it" not in get_page_text(client.get(get_policy_url()))
    staff.user_permissions.set(Permission.objects.filter(codename="view_switch"))
    text = get_page_text(client.get(CATALOG))
    assert ("Switch off" in text, "Last week" in text) == (False, False)
    assert client.post(CATALOG, {"off": "site/tool/look"}).status_code == 403


def test_unknown_switch_key_is_not_stored(admin_client):
    assert "no longer in the code" in get_page_text(
        admin_client.post(CATALOG, {"off": "site/tool/x"}, follow=True)
    )
    assert not Switch.objects.exists()


def test_catalog_shows_who_switched_and_what_read_only_disables(admin_client, client):
    for key in ("site/server/writes", "site/tool-source/articles"):
        admin_client.post(CATALOG, {"off": key})
    assert get_page_text(admin_client.get(CATALOG)).count("By admin, on ") == 2
    admin_client.post(CATALOG, {"on": key})
    viewer = UserFactory(is_staff=True)
    viewer.user_permissions.add(Permission.objects.get(codename="view_switch"))
    client.force_login(viewer)
    rows = re.findall(r'<tr id="item-.*?</tr>', client.get(CATALOG).text, re.DOTALL)
    words_by_row = [strip_tags(row).split() for row in rows if "may write" in row]
    # Some of the rows of `peeks` are read-only.
    expected = {"change": "Off", "articles": "Off", "peeks": "On"}
    assert {
        words[0].removesuffix("Tool").removesuffix("Source"): words[-1] for words in words_by_row
    } == expected
    entries = client.get(CATALOG, {"q": "run_anything"}).context["entries"]
    assert [entry.key for entry in entries] == [key]
