"""The preview's pages equal a client's, for each kind of list and tool."""

import json
import re

import pytest
from django.contrib import admin
from django.urls import path
from hypothesis import given, settings, strategies as st
from rest_framework import generics, serializers

from mcp_pagination import PromptSource, ToolSource, Upstream
from mcp_pagination.admin import preview
from mcp_pagination.models import ListPolicy, StoredChunk
from mcp_pagination.signals import page_served
from mcp_pagination.testing import Client
from tests.admin.pages import get_page_text, get_policy_url
from tests.helpers import set_policy
from tests.library.models import Article

pytestmark = pytest.mark.django_db(transaction=True)

ARGUMENTS_BY_LIST = {
    "resources/list": {},
    "resources/templates/list": {},
    "prompts/list": {},
    "tools/list": {},
    "tool:by_keyset": {},
    "tool:by_snapshot": {"count": True},
    "tool:by_offset": {"limit": 3},
    "tool:by_upstream": {},
    "tool:search_articles": {"query": "t", "fields": ["name"]},
    "tool:read_articles": {"uri": "news://articles/1"},
    "tool:search_admin": {"count": True},
    "tool:summarize_admin": {"group_by": ["title"]},
    "tool:read_admin": {"id": 1},
    "tool:search_view": {},
    "tool:list_models": {},
    "tool:search_records": {"model": "admin", "fields": ["title"], "ordering": "title"},
    "tool:read_records": {"model": "admin", "ids": [1, 2, 3]},
}


class ArticleSerializer(serializers.ModelSerializer):
    class Meta:
        model = Article
        fields = ["id", "title"]


class ArticleList(generics.ListAPIView):
    queryset = Article.objects.order_by("title")
    serializer_class = ArticleSerializer


@pytest.fixture
def mcp_client(server, register_source, set_urlpatterns, admin_user, monkeypatch):
    def list_upstream(request, upstream: Upstream):
        start = int(upstream.token or 0)
        end = min(start + upstream.size, 7)
        return upstream.page([{"n": n} for n in range(start, end)], end if end < 7 else None)

    monkeypatch.setattr(preview, "_WALK_TIMEOUT_SECONDS", 60)
    site = admin.AdminSite("parity")
    site.register(Article, list_display=["title"], fields=["title", "body"], ordering=["title"])
    set_urlpatterns(
        path("mcp", server.urls), path("site/", site.urls), path("a/", ArticleList.as_view())
    )
    register_source(search_fields=["title"], orderings={"title": ["title"]})
    register_source(PromptSource, description="{title}")
    register_source(ToolSource, description="{title}")
    server.register_site(site)
    server.register_admin(Article, key="admin", site=site)
    server.register_view(ArticleList, key="view")
    server.paged_tool(name="by_upstream", fields=["n"])(list_upstream)
    for name, get_rows in {
        "by_keyset": lambda request: Article.objects.order_by("pk"),
        "by_snapshot": lambda request: Article.objects.order_by("-title"),
        "by_offset": lambda request: list(Article.objects.order_by("pk")),
    }.items():
        server.paged_tool(name=name, fields=["id", "title"])(get_rows)
    return Client(admin_user, server=server)


def create_articles(owner, title_lengths):
    Article.objects.all().delete()
    Article.objects.bulk_create(
        Article(pk=pk, owner=owner, slug=f"s{pk}", title="t" * length, body="é" * 400)
        for pk, length in enumerate(title_lengths, 1)
    )


def normalize_page(page):
    page = {key: value for key, value in page.items() if key not in ("_meta", "resultType")}
    return re.sub(r"mcp2[\w.-]+|https?://", "", json.dumps(page, sort_keys=True))


def fetch_client_pages(mcp_client, list_name, arguments):
    if list_name.startswith("tool:read_a"):  # A short text has no structured content.
        result = mcp_client.call_tool(list_name.removeprefix("tool:"), arguments)
        if "structuredContent" not in result:
            return [result]
    return list(mcp_client.pages(list_name, **arguments))


@pytest.mark.parametrize("list_name", ARGUMENTS_BY_LIST)
@settings(max_examples=3)
@given(
    title_lengths=st.lists(st.sampled_from([1, 2, 20, 50]), min_size=6, max_size=12),
    page_size=st.integers(3, 20),
    max_page_bytes=st.sampled_from([250, 600, 20_000]),
)
def test_preview_pages_equal_a_clients(
    mcp_client, admin_client, admin_user, list_name, title_lengths, page_size, max_page_bytes
):
    create_articles(admin_user, title_lengths)
    ListPolicy.objects.all().delete()
    if list_name == "tools/list":
        max_page_bytes *= 20
    arguments, limits = (
        ARGUMENTS_BY_LIST[list_name],
        {"page_size": page_size, "max_page_bytes": max_page_bytes},
    )
    data, previews = limits | {"preview-arguments": json.dumps(arguments), "_preview": "1"}, []
    while data["_preview"]:
        previews.append(admin_client.post(get_policy_url(list_name), data).context["preview"])
        assert previews[-1].error is None
        data["_preview"] = previews[-1].next_page
    set_policy(list_name, **limits)
    expected_pages = fetch_client_pages(mcp_client, list_name, arguments)
    assert [normalize_page(json.loads(each.json)) for each in previews] == list(
        map(normalize_page, expected_pages)
    )
    assert [page[:3] for page in previews[0].pages] == [each.selected_page[:3] for each in previews]


@pytest.mark.parametrize("list_name", ["tool:search_admin", "tool:search_view"])
def test_preview_counts_and_diagnoses_an_admin_or_a_view(
    mcp_client, admin_client, admin_user, monkeypatch, list_name
):
    def record_signal(**kwargs):
        received_signals.append(kwargs)

    monkeypatch.setattr(preview, "_MAX_PAGES", 3)
    create_articles(admin_user, [50] * 200)
    received_signals = []
    page_served.connect(record_signal)
    response = admin_client.post(
        get_policy_url(list_name), {"_preview": "1", "max_page_bytes": 1_000}
    )
    page_served.disconnect(record_signal)
    assert re.search(r"About \d+ pages, 200 items .* Snapshot\.", get_page_text(response))
    assert {page.ended_by for page in response.context["preview"].pages} == {"max_page_bytes"}
    assert (received_signals, StoredChunk.objects.count()) == ([], 1)


def test_next_page_continues_after_the_page_size_changes(mcp_client, admin_client, admin_user):
    create_articles(admin_user, range(1, 11))
    data, ids = {"_preview": "1"}, []
    for page_size in (2, 5, 1, 9):
        result = admin_client.post(
            get_policy_url("tool:by_snapshot"), data | {"page_size": page_size}
        ).context["preview"]
        ids += [item["id"] for item in json.loads(result.json)["items"]]
        data["_preview"] = result.next_page
    assert (ids, result.next_page) == (list(range(10, 0, -1)), None)
