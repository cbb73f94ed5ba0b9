"""An item can be read by exactly its listed URI, and by no other string."""

from contextlib import nullcontext
from datetime import UTC, datetime

import pytest
from django.db import connection
from django.db.models import Count, Window
from django.db.models.functions import Length, Lower, RowNumber

from tests.factories import ArticleFactory
from tests.helpers import assert_rpc_error, read_text, set_policy
from tests.library.models import Article, Pair, Sample, UuidKeyed

LIST_METHOD = "resources/list"


SPECIAL_KEYS = [
    "a/b",
    "100%",
    "%2F",
    "a b",
    "é😀",
    "",
    "a?b#c",
    "{id}",
    "a-b-c",
    "'; --",
    "a\nb",
    "ABC",
]


@pytest.mark.parametrize(
    "uri", ["news://a/{slug}", "news://{slug}-{title}.md", "x:{title}/{slug}/{id}"]
)
def test_every_listed_uri_is_readable(mcp_client, register_source, user, uri):
    register_source(uri=uri)
    articles = [
        ArticleFactory(owner=user, slug=key, title=f"t-{n}") for n, key in enumerate(SPECIAL_KEYS)
    ]
    assert [read_text(mcp_client, item["uri"]) for item in mcp_client.list_all(LIST_METHOD)] == [
        article.body for article in articles
    ]


def test_values_that_contain_separator_are_matched(mcp_client, register_source, user):
    register_source(uri="news://{slug}-{title}-{summary}-{status}")
    article = ArticleFactory(owner=user, slug="a-" * 12, title="b-" * 8, summary="c-" * 5)
    assert read_text(mcp_client, mcp_client.list_all(LIST_METHOD)[0]["uri"]) == article.body


def test_only_canonical_uri_matches_row(mcp_client, register_source, user):
    register_source()
    register_source(class_name="BySlug", uri="news://slugs/{slug}")
    register_source(class_name="ByAuthor", uri="news://authors/{author}")
    ArticleFactory(pk=10, owner=user, slug="abc")
    noncanonical_keys = [
        "1_0",
        "010",
        "+10",
        "%2010",
        "10.0",
        "10/",
        "%D9%A1%D9%A0",
        "9" * 30,
        "9" * 5_000,
        "",
    ]
    for uri in [
        *(
            f"news://{table}/{key}"
            for key in noncanonical_keys
            for table in ("articles", "authors")
        ),
        *(f"news://slugs/{key}" for key in ("ABC", "abc%20", "%61bc", "abc%00", "%ED%A0%80", "%")),
    ]:
        with assert_rpc_error(uri=uri):
            mcp_client.read_resource(uri)


def test_non_text_key_types_round_trip(mcp_client, register_source):
    timestamp = datetime(2026, 10, 25, 0, 30, 0, 1, UTC)
    Sample.objects.create(
        moment=timestamp, date=timestamp.date(), decimal="1.5", boolean=False, real=0.1
    )
    UuidKeyed.objects.create()
    Pair.objects.create(left=1, right="a/b")
    for model, uri in [
        (Sample, "x://{moment}/{date}/{decimal}/{boolean}/{real}"),
        (UuidKeyed, "u://{key}"),
        (Pair, "p://{left}/{right}"),
    ]:
        queryset = model.objects.all()
        register_source(
            class_name=model.__name__,
            model=model,
            uri=uri,
            name=None,
            text="found",
            get_queryset=lambda *_, queryset=queryset: queryset,
        )
    assert [read_text(mcp_client, item["uri"]) for item in mcp_client.list_all(LIST_METHOD)] == [
        "found"
    ] * 3
    for invalid_timestamp in (
        "2026-02-30",
        "0001-01-01%2000%3A00%3A00%2B14%3A00",
        "2026-01-01%2000%3A00%3A00",
    ):
        with assert_rpc_error():
            mcp_client.read_resource(f"x://{invalid_timestamp}/2026-01-01/NaN/False/nan")


def test_ambiguous_uri_is_error_but_row_duplicated_by_join_is_not(
    mcp_client, register_source, user
):
    register_source(
        uri="news://{slug}", get_queryset=lambda *_: Article.objects.filter(tags__name="red")
    )
    article = ArticleFactory(slug="same")
    for _ in range(30):
        article.tags.create(name="red")
    assert read_text(mcp_client, "news://same") == article.body
    ArticleFactory(slug="same").tags.create(name="red")
    with assert_rpc_error(match="More than one resource"):
        mcp_client.read_resource("news://same")


RESTRICTED_QUERYSETS = {
    "slice": lambda queryset: queryset.order_by("id")[:2],
    "slice through a tie": lambda queryset: queryset.annotate(n=Length("slug") * 0).order_by("n")[
        :2
    ],
    "union all": lambda queryset: queryset.filter(status=0).union(
        queryset.filter(status__lt=2), all=True
    ),
    "window over groups": lambda queryset: queryset.annotate(
        n=Count("tags"), row_rank=Window(RowNumber(), order_by=["n", "id"])
    ).filter(row_rank__lte=2),
    "union": lambda queryset: queryset.filter(status=0).union(queryset.filter(status=1)),
    "window": lambda queryset: queryset.annotate(n=Window(RowNumber(), order_by="id")).filter(
        n__lte=2
    ),
    "grouped": lambda queryset: queryset.annotate(n=Count("tags")).filter(status__lt=2),
}
if connection.vendor == "postgresql":
    RESTRICTED_QUERYSETS["distinct"] = lambda queryset: queryset.order_by(
        "featured", "id"
    ).distinct("featured")


@pytest.mark.parametrize("describe", [{}, {"describe": lambda self, obj: {"size": len(obj.body)}}])
@pytest.mark.parametrize("name", RESTRICTED_QUERYSETS)
def test_rows_outside_restricted_queryset_are_inaccessible(
    mcp_client, register_source, name, describe
):
    articles = [ArticleFactory(status=n, featured=n % 2) for n in range(4)]
    register_source(
        get_queryset=lambda *_: RESTRICTED_QUERYSETS[name](Article.objects),
        search_fields=["title"],
        **describe,
    )
    set_policy(page_size=1)
    items = mcp_client.list_all(LIST_METHOD)
    assert [read_text(mcp_client, item["uri"]) for item in items] == [
        article.body for article in articles[:2]
    ]
    assert mcp_client.list_all("tool:search_articles", query="title") == items
    assert mcp_client.list_all("tool:search_articles", query=f'"{articles[3].title}"') == []
    with assert_rpc_error():
        mcp_client.read_resource(f"news://articles/{articles[3].pk}")
    reference = {"type": "ref/resource", "uri": "news://articles/{id}"}
    result = mcp_client.request(
        "completion/complete", ref=reference, argument={"name": "id", "value": ""}
    )
    assert result["completion"]["values"] == [str(article.pk) for article in articles[:2]]


@pytest.mark.parametrize(
    "restriction", ["slice", "distinct"][: 1 + (connection.vendor == "postgresql")]
)
def test_reads_match_list_when_tie_determines_selected_rows(
    mcp_client, register_source, restriction
):
    articles = [ArticleFactory(featured=n % 2) for n in range(6)]
    queryset = Article.objects.order_by("featured", "-status")
    register_source(
        get_queryset=lambda *_: (
            queryset[:2] if restriction == "slice" else queryset.distinct("featured")
        )
    )
    listed_uris = [item["uri"] for item in mcp_client.list_all(LIST_METHOD)]
    assert len(listed_uris) == 2
    for article in articles:
        uri = f"news://articles/{article.pk}"
        with nullcontext() if uri in listed_uris else assert_rpc_error():
            assert read_text(mcp_client, uri) == article.body


def test_reserved_expansion_preserves_slashes(mcp_client, register_source, user):
    register_source(uri="pages://site{+slug}")
    article = ArticleFactory(owner=user, slug="/a b/é/100%/?")
    (item,) = mcp_client.list_all(LIST_METHOD)
    assert item["uri"] == "pages://site/a%20b/%C3%A9/100%25/%3F"
    assert read_text(mcp_client, item["uri"]) == article.body


def test_value_that_django_cannot_convert_to_sql_matches_no_row(mcp_client, register_source):
    register_source(uri="year://{published__year}/{id}")
    samples = Sample.objects.all()
    register_source(
        class_name="Hosts",
        model=Sample,
        uri="ip://{address}",
        name=None,
        text="{id}",
        get_queryset=lambda *_: samples,
    )
    for uri in ("year://0/1", "year://1/1", "year://99999/1", "ip://abc"):
        with assert_rpc_error(uri=uri):
            mcp_client.read_resource(uri)


def test_templates_can_reference_annotations(mcp_client, register_source):
    article = ArticleFactory(slug="MiXed")
    queryset = Article.objects.annotate(lower=Lower("slug"), n=Count("tags"))
    register_source(uri="news://{lower}", name="{n} tags", get_queryset=lambda *_: queryset)
    assert mcp_client.list_all(LIST_METHOD) == [{"uri": "news://mixed", "name": "0 tags"}]
    assert read_text(mcp_client, "news://mixed") == article.body
