import json
from datetime import UTC, datetime, timedelta

import django_filters
import jsonschema_rs
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Count
from rest_framework import serializers

from tests.factories import ArticleFactory, AuthorFactory, UserFactory
from tests.helpers import format_test_id, get_error_text, get_text, set_policy, shift_clock
from tests.library.models import Article, Author, Tag


@pytest.fixture
def find_articles(server, mcp_client, user):
    @server.paged_tool(fields=["id", "title", "author__name"], page_size=2)
    def find_articles(request, q: str = "", min_status: int = 0):
        """Find articles."""
        return Article.objects.filter(title__icontains=q, status__gte=min_status).order_by("-id")

    ArticleFactory.create_batch(5, owner=user)
    return lambda **arguments: mcp_client.call_tool("find_articles", arguments)


def test_paged_tool_definition_documents_pagination(find_articles, mcp_client):
    set_policy("tool:find_articles", cursor_lifetime=timedelta(minutes=15))
    (tool,) = mcp_client.list_all("tools/list")
    assert tool["description"].startswith("Find articles.\n\n")
    assert tool["description"].endswith("A cursor lasts 15 minutes.")
    assert tool["inputSchema"]["properties"]["cursor"]["type"] == "string"
    assert "required" not in tool["inputSchema"]
    assert tool["annotations"] == {"readOnlyHint": True}
    jsonschema_rs.validate(tool["outputSchema"], find_articles()["structuredContent"])


def test_text_and_structured_content_contain_only_declared_fields(find_articles, mcp_client):
    result = find_articles()
    assert json.loads(get_text(result)) == result["structuredContent"]
    assert set(result["structuredContent"]) == {"items", "nextCursor"}
    expected = Article.objects.order_by("-id").values("id", "title", "author__name")
    assert mcp_client.list_all("tool:find_articles") == list(expected)
    assert "nextCursor" not in list(mcp_client.pages("tool:find_articles"))[-1]


@pytest.mark.parametrize("empty_cursor", [None, ""])
def test_null_or_empty_cursor_returns_first_page(find_articles, empty_cursor):
    assert (
        find_articles(cursor=empty_cursor)["structuredContent"]["items"]
        == find_articles()["structuredContent"]["items"]
    )


def test_cursor_is_bound_to_normalized_arguments(find_articles):
    cursor = find_articles(q="title")["structuredContent"]["nextCursor"]
    for equivalent in ({}, {"min_status": 0}, {"min_status": "0"}, {"min_status": None}):
        assert (
            len(find_articles(q="title", cursor=cursor, **equivalent)["structuredContent"]["items"])
            == 2
        )
    for arguments in ({"cursor": cursor}, {"q": "titl", "cursor": cursor}, {"cursor": "start"}):
        assert get_error_text(find_articles(**arguments)).endswith("Start again without a cursor.")


def test_expired_cursor_is_rejected_or_restarts_according_to_policy(find_articles, monkeypatch):
    first_page = find_articles()["structuredContent"]
    shift_clock(monkeypatch, hours=2)
    assert "expired" in get_error_text(find_articles(cursor=first_page["nextCursor"]))
    set_policy("tool:find_articles", on_expired="restart")
    restarted_page = find_articles(cursor=first_page["nextCursor"])["structuredContent"]
    assert restarted_page["items"] == first_page["items"]
    assert "first page again" in restarted_page["notice"]


def test_multi_item_page_stays_within_byte_budget(server, mcp_client):
    rows = [{"text": "é" * (n * 997 % 12_000)} for n in range(60)]
    server.paged_tool(name="t", fields=["text"])(lambda request: rows)
    pages = [page["items"] for page in mcp_client.pages("tool:t")]
    assert [item for page in pages for item in page] == rows
    sizes = [
        len(json.dumps(page, ensure_ascii=False, separators=",:").encode())
        for page in pages
        if page[1:]
    ]
    assert 15_000 < max(sizes) <= 20_000


def test_paged_tool_follows_meta_ordering(server, mcp_client):
    server.paged_tool(name="t", fields=["rank"], page_size=1)(lambda request: Author.objects.all())
    for rank in (1, 3, 2):
        AuthorFactory(rank=rank)
    assert mcp_client.list_all("tool:t") == [{"rank": 3}, {"rank": 2}, {"rank": 1}]


@pytest.mark.parametrize("options", [{}, {"fields": "id"}, {"fields": ["id"], "serializer": dict}])
def test_exactly_one_of_fields_and_serializer_is_required(server, options):
    with pytest.raises(ImproperlyConfigured, match="either fields"):
        server.paged_tool(**options)(lambda request: [])


class TagSerializer(serializers.ModelSerializer):
    class Meta:
        model = Tag
        fields = ["name"]


class ArticleSerializer(serializers.ModelSerializer):
    tags = TagSerializer(many=True)
    author = serializers.CharField(source="author.name", default=None)
    is_owner = serializers.SerializerMethodField()

    class Meta:
        model = Article
        fields = ["id", "published", "score", "author", "tags", "is_owner"]

    def get_is_owner(self, article):
        return article.owner_id == self.context["request"].user.pk


@pytest.mark.parametrize("page_size", [2, 40])
def test_nested_serializer_takes_two_queries_at_any_page_size(
    server, mcp_client, user, page_size, django_assert_num_queries
):
    queryset = Article.objects.select_related("author").prefetch_related("tags")
    server.paged_tool(name="t", serializer=ArticleSerializer, page_size=page_size)(
        lambda request: queryset
    )
    for article in ArticleFactory.create_batch(45, owner=user):
        article.tags.create(name="red")
    (tool,) = mcp_client.list_all("tools/list")
    with django_assert_num_queries(2 + 2):  # The function's savepoint takes the other two.
        page = mcp_client.call_tool("t")["structuredContent"]
    jsonschema_rs.validate(tool["outputSchema"], page)
    items = mcp_client.list_all("tool:t")
    assert (len(page["items"]), len(items)) == (page_size, 45)
    assert (items[0]["tags"], items[0]["is_owner"]) == ([{"name": "red"}], True)


@pytest.fixture
def articles(user):
    author = AuthorFactory(name="Night Desk")
    start = datetime(2026, 1, 1, tzinfo=UTC)
    for n, title in enumerate(["red fox", "fox, red", "grey fox", "100% red"]):
        article = ArticleFactory(
            owner=user,
            title=title,
            status=n,
            featured=n == 1,
            published=start + timedelta(n),
            author=author if n == 2 else None,
        )
        article.tags.add(*(Tag.objects.create(name=f"{title} tag") for _ in range(2)))
    ArticleFactory(owner=UserFactory(), title="hidden red fox", author=AuthorFactory(pk=999))
    set_policy("tool:search_articles", page_size=1)


@pytest.fixture
def search_names(mcp_client, articles):
    return lambda **arguments: [
        item["name"] for item in mcp_client.list_all("tool:search_articles", **arguments)
    ]


def test_search_follows_django_admin_conventions(register_source, search_names):
    register_source(
        search_fields=["title", "^author__name"], orderings={"old": ["id"], "new": ["-id"]}
    )
    assert search_names(query="RED fox") == ["red fox", "fox, red"]
    assert search_names(query="red fox", ordering="new") == ["fox, red", "red fox"]
    assert search_names(query='"red fox"') == ["red fox"]
    assert search_names(query="night") == ["grey fox"]
    assert search_names(query="desk") == search_names(query="_") == []
    assert search_names(query="%") == ["100% red"]
    assert len(search_names()) == len(search_names(query="")) == 4


def test_search_across_to_many_relation_preserves_aggregates(register_source, search_names, user):
    queryset = Article.objects.filter(owner=user).annotate(n=Count("tags"))
    register_source(search_fields=["tags__name"], name="{n}", get_queryset=lambda *_: queryset)
    assert search_names(query="fox") == ["2"] * 3


def test_filter_join_does_not_inflate_aggregate(register_source, search_names):
    Article.objects.get(title="grey fox").tags.create(name="third")
    queryset = Article.objects.annotate(n=Count("tags")).filter(n__gte=3)
    register_source(
        filterset_fields={"tags": ["in"]}, name="{title} {n}", get_queryset=lambda *_: queryset
    )
    assert search_names(tags__in=list(Tag.objects.values_list("pk", flat=True))) == ["grey fox 3"]


def test_search_that_would_change_groups_is_rejected(register_source, search_names):
    queryset = Article.objects.values("featured").annotate(n=Count("id"))
    source_attributes = {
        "uri": "x://{featured}",
        "name": "{n}",
        "text": "{n}",
        "get_queryset": lambda *_: queryset,
    }
    register_source(search_fields=["title"], filterset_fields=["featured"], **source_attributes)
    assert search_names(featured=False) == ["4"]
    with pytest.raises(ImproperlyConfigured, match="'title' would change the groups"):
        search_names(query="fox")


def test_file_field_is_serialized_as_name_for_lists_and_querysets(server, mcp_client):
    articles = [ArticleFactory(attachment="secret.txt"), ArticleFactory()]
    server.paged_tool(name="t", fields=["attachment"])(lambda request: articles)
    assert mcp_client.list_all("tool:t") == list(
        Article.objects.order_by("pk").values("attachment")
    )


def test_any_sliceable_object_is_paginated(server, mcp_client):
    class SearchResults:
        def __getitem__(self, index):
            return [{"n": n} for n in range(5)[index]]

    server.paged_tool(name="t", fields=["n"], page_size=2)(lambda request: SearchResults())
    assert mcp_client.list_all("tool:t") == SearchResults()[:]


def test_search_result_is_readable_with_read_tool(register_source, mcp_client, articles):
    register_source(search_fields=["title"])
    (item,) = mcp_client.list_all("tool:search_articles", query="grey")
    body = Article.objects.get(title="grey fox").body
    assert get_text(mcp_client.call_tool("read_articles", {"uri": item["uri"]})) == body
    other_user_article = Article.objects.get(title="hidden red fox")
    for uri in (f"news://articles/{other_user_article.pk}", "other://x"):
        assert get_error_text(mcp_client.call_tool("read_articles", {"uri": uri})).startswith(
            "Not found"
        )


def test_read_tool_accepts_uri_template_without_variables(register_source, mcp_client, user):
    register_source(uri="news://latest", search_fields=["title"])
    article = ArticleFactory(owner=user)
    assert get_text(mcp_client.call_tool("read_articles", {"uri": "news://latest"})) == article.body


FILTERS = {
    "status": ["exact", "in", "range"],
    "featured": ["exact"],
    "published": ["gte", "lte", "gt", "range", "year"],
    "title": ["exact", "regex"],
    "author": ["exact", "isnull"],
    "tags": ["exact"],
}


def test_filterset_fields_filter_search_results(register_source, search_names):
    register_source(filterset_fields=FILTERS)
    assert search_names(status="0") == ["red fox"]
    assert search_names(status__in=[0, 3]) == ["red fox", "100% red"]
    assert search_names(status__range=[1, 2], featured=False) == ["grey fox"]
    assert search_names(featured="true") == ["fox, red"]
    assert search_names(published__gte="2026-01-03T12:00") == ["100% red"]
    Article.objects.filter(status=1).update(published=datetime(2026, 1, 2, 22, 59, tzinfo=UTC))
    assert search_names(published__gte="2026-01-02", published__lte="2026-01-02") == ["fox, red"]
    assert search_names(published__gte="2026/01/02", published__lte="2026/01/02") == ["fox, red"]
    assert search_names(published__range=["2026-01-02", "2026-01-02"]) == ["fox, red"]
    assert search_names(published__gt="2026-01-02") == ["grey fox", "100% red"]
    assert search_names(author__isnull=False) == ["grey fox"]
    assert search_names(tags=Tag.objects.filter(name="grey fox tag")[0].pk) == ["grey fox"]
    # Another tenant's author (999) is indistinguishable from a nonexistent one (998).
    assert search_names(author=999) == search_names(author=998) == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"staus": 1},
        {"status": "one"},
        {"status": 1.5},
        {"status": 2**64},
        {"featured": "perhaps"},
        {"status__in": []},
        {"status__range": [1]},
        {"published__gte": "soon"},
        {"published__year": 0},
        {"status__in": [1.5]},
        {"status__in": [1e30]},
        {"title__regex": "("},
        {"title": " "},
        {"ordering": "newest"},
    ],
    ids=format_test_id,
)
def test_invalid_filter_returns_error_instead_of_unfiltered_result(
    register_source, mcp_client, articles, arguments
):
    register_source(filterset_fields=FILTERS)
    assert next(iter(arguments)) in get_error_text(
        mcp_client.call_tool("search_articles", arguments)
    )


def test_filterset_class_filters_search_results(register_source, search_names, mcp_client):
    class Filters(django_filters.FilterSet):
        status = django_filters.RangeFilter()
        kind = django_filters.ChoiceFilter("status", choices=[(0, "Draft"), (3, "Live")])
        title = django_filters.MultipleChoiceFilter(choices=[("red fox", ""), ("grey fox", "")])
        sort = django_filters.OrderingFilter(fields=["status"])

    register_source(filterset_class=Filters)
    assert search_names(status_min=2, sort=["-status"]) == ["100% red", "grey fox"]
    assert search_names(kind=0) == ["red fox"]
    assert search_names(title=["grey fox", "red fox"]) == ["red fox", "grey fox"]
    assert "kind" in get_error_text(mcp_client.call_tool("search_articles", {"kind": 1}))
    assert "sort" in get_error_text(mcp_client.call_tool("search_articles", {"sort": ["body"]}))
