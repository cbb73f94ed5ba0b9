"""Groups and distinct rows over computed values, and querysets that another compiler orders."""

from collections import Counter

import pytest
from django.db import connection
from django.db.models import Case, Count, Exists, F, OuterRef, Subquery, TextField, Value, When
from django.db.models.functions import TruncDate

from tests.helpers import get_tool
from tests.library.models import Article, Tag, Topic
from tests.pagination.helpers import collect_items, format_values, get_unpaged_items

TAGS = Tag.objects.filter(article=OuterRef("pk"))
COMPUTED_EXPRESSIONS = {
    "exists": Exists(TAGS),
    "subquery": Subquery(TAGS.order_by("name").values("name")[:1]),
    "sum": F("score") + 1,
    "date": TruncDate("published"),
    "case": Case(When(status=0, then=Value("draft")), default=Value("out")),
    "text": Case(When(summary=None, then=F("body")), default=F("title"), output_field=TextField()),
}


@pytest.fixture(params=[False, True][: 1 + (connection.vendor == "postgresql")])
def parameter_binding(request, db, monkeypatch):
    """On PostgreSQL with psycopg 3, run the test again with server-side parameter binding."""
    if request.param and connection.Database.__name__ == "psycopg":
        from django.db.backends.postgresql.base import ServerBindingCursor

        monkeypatch.setattr(connection.connection, "cursor_factory", ServerBindingCursor)
        monkeypatch.setattr(connection.features, "uses_server_side_binding", True)


@pytest.mark.parametrize("name", COMPUTED_EXPRESSIONS)
def test_groups_by_computed_value_are_paginated(
    articles, parameter_binding, name, register_source, mcp_client
):
    queryset = articles.annotate(key=COMPUTED_EXPRESSIONS[name])
    groups = queryset.values("key").annotate(n=Count("*"))
    expected = sorted(get_unpaged_items(groups, ["key", "n"]))
    for ordering in ("key", "-n", F("key").asc(nulls_last=True), F("key").desc(nulls_first=True)):
        assert sorted(collect_items(groups.order_by(ordering), 2, ["key", "n"])) == expected
    assert sorted(collect_items(groups, 1, ["n"])) == sorted(str(group["n"]) for group in groups)
    register_source(
        fields=["key"], search_fields=["title"], get_queryset=lambda self, request: queryset
    )
    items = mcp_client.list_all("tool:summarize_articles", group_by=["key"], limit=2)
    assert sorted(format_values(item.values()) for item in items) == expected


@pytest.mark.parametrize("name", COMPUTED_EXPRESSIONS)
def test_distinct_and_sliced_querysets_with_computed_value_are_paginated(
    articles, parameter_binding, name
):
    queryset, paths = articles.annotate(key=COMPUTED_EXPRESSIONS[name]), ["pk", "key"]
    for variant in (queryset, queryset.filter(tags__name="red").distinct()):
        variant = variant.order_by("key", "pk")
        assert collect_items(variant, 4, paths) == get_unpaged_items(variant, paths)
        assert collect_items(variant[:9], 4, paths) == get_unpaged_items(variant[:9], paths)
    values = queryset.values("key").distinct().order_by("key")
    assert len(collect_items(values, 2, ["key"])) == len(values)


def test_summary_groups_by_aggregate_annotation(
    articles, parameter_binding, register_source, mcp_client
):
    queryset = Article.objects.annotate(k=Count("tags"))
    register_source(
        fields=["k"], search_fields=["title"], get_queryset=lambda self, request: queryset
    )
    items = mcp_client.list_all("tool:summarize_articles", group_by=["k"], limit=1)
    assert {item["k"]: item["count"] for item in items} == Counter(row.k for row in queryset)


@pytest.fixture
def topics(db, small_stages):
    nodes = [Topic.objects.create(title=title) for title in "cab"]
    for title in "abcabc":
        nodes.append(
            Topic.objects.create(title=title, parent=nodes[len(nodes) % 3 * 2 % len(nodes)])
        )
    return Topic.objects.with_tree_fields()


def test_tree_queryset_is_paginated_depth_first(topics):
    assert list(topics.all()) != list(Topic.objects.order_by("pk"))
    for queryset in (topics, topics.order_siblings_by("title"), topics[:4]):
        expected = [str(topic.pk) for topic in queryset.all()]
        assert (
            collect_items(queryset, 2) == collect_items(queryset, 2, with_objects=True) == expected
        )


def test_tree_queryset_supports_search_and_summary(topics, register_source, mcp_client):
    register_source(
        model=Topic,
        fields=["title", "tree_depth", "countries"],
        search_fields=["title"],
        get_queryset=lambda self, request: topics,
        describe=lambda self, topic: {},
    )
    assert get_tool(mcp_client, "search_articles")
    items = mcp_client.list_all("tool:search_articles", limit=2)
    assert [item["tree_depth"] for item in items] == [topic.tree_depth for topic in topics.all()]
    for field in ("title", "tree_depth"):
        items = mcp_client.list_all("tool:summarize_articles", group_by=[field], limit=1)
        expected = Counter(getattr(topic, field) for topic in topics.all())
        assert {item[field]: item["count"] for item in items} == expected
