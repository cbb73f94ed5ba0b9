"""Pagination matches the unpaged query for every ordering that Django supports."""

from decimal import Decimal

import pytest
from django.db import connection
from django.db.models import (
    Avg,
    BooleanField,
    Case,
    Count,
    DecimalField,
    Exists,
    ExpressionWrapper,
    F,
    Min,
    OuterRef,
    Q,
    Subquery,
    Sum,
    Value,
    When,
    Window,
)
from django.db.models.functions import (
    Cast,
    Coalesce,
    Collate,
    Concat,
    Left,
    Length,
    Lower,
    NullIf,
    Random,
    Rank,
    Sqrt,
    TruncDay,
)

from mcp_pagination.pagination.errors import PaginationConfigError
from mcp_pagination.pagination.paginators import create_paginator
from tests.helpers import format_test_id, skip_unless_vendor
from tests.library.models import Article, Author, Pair, Review, Tag, TextKeyed, UuidKeyed
from tests.pagination.helpers import (
    assert_paginates,
    collect_items,
    format_values,
    get_unpaged_items,
)

COLLATION = {"sqlite": "NOCASE", "postgresql": "C", "mysql": "utf8mb4_bin"}[connection.vendor]
TAGS = Tag.objects.filter(article=OuterRef("pk"))

ORDERINGS = [
    ["status"],
    ["-status", "score"],
    ["score", "-published", "title"],
    ["summary", "-score", "published", "-status"],
    ["title"],
    ["id", "status"],
    [F("score").asc(nulls_first=True), F("published").desc(nulls_last=True)],
    [F("score").desc(nulls_first=True), F("published").asc(nulls_last=True)],
    [F("score").asc(nulls_last=True)],
    [F("score").desc(nulls_last=True), "title"],
    ["author__name"],
    ["-author__rank", "editor__name"],
    ["author"],
    ["-author"],
    ["author_id"],
    ["published__date"],
    ["-published__year", "status"],
    [Lower("title")],
    [Length("title").desc()],
    [F("score") * F("status")],
    [F("score") / 3],
    [F("score") / 3.0],
    [Sqrt(F("status"))],
    [Cast("score", DecimalField(max_digits=20, decimal_places=10)) / Decimal("7.1")],
    [NullIf("status", Value(1))],
    [Coalesce("summary", "title")],
    [Concat("title", Value("%s'"), "summary")],
    [Left("body", 20)],
    [TruncDay("published")],
    [Collate("title", COLLATION)],
    [Case(When(status=1, then=Value("z")), When(score__gt=1, then=F("title")))],
    [ExpressionWrapper(Q(score__gt=1), BooleanField())],
    [Exists(TAGS)],
    [Subquery(TAGS.order_by("name").values("name")[:1])],
    [Value(1), "score"],
]


@pytest.mark.parametrize("ordering", ORDERINGS, ids=format_test_id)
@pytest.mark.parametrize("direction", ["forward", "reversed"])
def test_pagination_matches_unpaged_ordering(articles, ordering, direction):
    queryset = articles.order_by(*ordering, "pk")
    queryset = queryset.reverse() if direction == "reversed" else queryset
    assert_paginates(queryset, get_unpaged_items(queryset))


@pytest.mark.parametrize(
    ("key", "tiebreaker"), [("status", "pk"), ("-status", "-pk"), ("-score", "-pk")]
)
def test_primary_key_breaks_ties_in_direction_of_last_key(articles, key, tiebreaker):
    assert_paginates(articles.order_by(key), get_unpaged_items(articles.order_by(key, tiebreaker)))


@pytest.mark.parametrize(
    "ordering",
    [["-score", "pk"], ["score", "-pk"], [F("score").asc(nulls_last=True), "pk"], ["-pk"]],
    ids=format_test_id,
)
def test_filter_on_leading_index_column_returns_same_rows(articles, ordering):
    author = Author.objects.annotate(n=Count("article")).order_by("-n")[0]
    for queryset in (
        articles.filter(status=1),
        articles.filter(status=1).exclude(title="b"),
        articles.filter(status=1) | articles.filter(title="b"),
        articles.filter(author=author),
    ):
        assert_paginates(
            queryset.order_by(*ordering), get_unpaged_items(queryset.order_by(*ordering))
        )
    assert collect_items(articles.filter(status=2**70).order_by(*ordering), 5) == []


def test_meta_ordering_is_followed(articles):
    assert_paginates(
        Author.objects.all(), get_unpaged_items(Author.objects.order_by("-rank", "name", "pk"))
    )
    assert_paginates(
        Author.objects.reverse(), get_unpaged_items(Author.objects.order_by("rank", "-name", "-pk"))
    )


@pytest.mark.parametrize("method_name", ["annotate", "alias"])
@pytest.mark.parametrize(
    "key",
    [
        Count("tags"),
        Min("tags__name"),
        Avg("tags__id"),
        Sum("tags__id") / 7,
        Lower("title"),
        Value(2),
    ],
    ids=format_test_id,
)
def test_ordering_by_annotation_or_aggregate_is_paginated(articles, method_name, key):
    queryset = getattr(articles, method_name)(key=key).order_by("status", "-key", "score", "pk")
    assert_paginates(queryset, get_unpaged_items(queryset))


@pytest.mark.parametrize(
    "key",
    [
        Count("tags", filter=Q(tags__in=[])),
        ExpressionWrapper(Q(pk__in=[]), BooleanField()),
        ExpressionWrapper(~Q(pk__in=[]), BooleanField()),
        Subquery(Tag.objects.none().values("name")),
    ],
    ids=["count", "never", "always", "subquery"],
)
def test_sort_key_over_empty_set_is_constant(articles, key):
    queryset = articles.annotate(key=key).order_by("-key", "score", "pk")
    assert_paginates(queryset, get_unpaged_items(articles.order_by("score", "pk")))


def test_to_many_filter_returns_each_object_once(articles):
    queryset = articles.filter(tags__name__startswith="gre").order_by("score", "pk")
    assert queryset.count() > len(get_unpaged_items(queryset))
    assert_paginates(queryset, get_unpaged_items(queryset))
    assert_paginates(queryset.distinct(), get_unpaged_items(queryset))
    by_json = queryset.order_by("schema__n", "pk")
    assert_paginates(by_json, get_unpaged_items(by_json), "snapshot")
    assert_paginates(queryset[:9], get_unpaged_items(queryset[:9]), "snapshot")


def test_values_queryset_preserves_duplicate_rows(articles):
    queryset = articles.values("status").order_by("status")
    expected = [str(row["status"]) for row in queryset]
    assert_paginates(queryset, expected, paths=["status"])


@pytest.mark.parametrize(
    "columns", [["status", "score"], ["tags__name", "summary"], ["id", "tags"]]
)
def test_grouped_and_distinct_values_break_ties_by_selected_columns(articles, columns):
    tiebreakers = [F(column) for column in columns]
    grouped = articles.values(*columns).annotate(n=Count("pk"))
    paths = [*columns, "n"]
    assert_paginates(
        grouped.order_by("n"),
        get_unpaged_items(grouped.order_by("n", *tiebreakers), paths),
        paths=paths,
    )
    distinct = articles.values(*columns).distinct()
    assert_paginates(
        distinct, get_unpaged_items(distinct.order_by(*tiebreakers), columns), paths=columns
    )
    assert len(collect_items(distinct, 2, columns[:1])) == distinct.count()


def test_column_outside_group_by_is_rejected(articles):
    with pytest.raises(PaginationConfigError, match="'title' is not among"):
        create_paginator(articles.values("status").annotate(n=Count("pk")), ["title"])


def test_ties_in_slice_or_union_are_broken_by_primary_key(articles):
    assert_paginates(
        articles.order_by("status")[:20],
        get_unpaged_items(articles.order_by("status", "pk")[:20]),
        "snapshot",
    )
    union = articles.filter(status=1).union(articles.filter(status=2)).order_by("-status")
    assert_paginates(
        union, get_unpaged_items(articles.exclude(status=0).order_by("-status", "-pk")), "snapshot"
    )


def test_union_of_values_is_paginated(articles):
    union = articles.values("status", "score").union(Author.objects.order_by().values("id", "rank"))
    expected = [format_values(row.values()) for row in union.order_by("status", "score")]
    assert_paginates(union, expected, "snapshot", ["status", "score"])


def test_selected_window_function_keeps_its_values(articles):
    queryset = articles.annotate(row_rank=Window(Rank(), order_by="pk")).order_by("pk")
    assert_paginates(queryset, [str(n) for n in range(1, 31)], "snapshot", ["row_rank"])


def test_ordering_by_long_text_returns_each_row_once(articles):
    queryset = articles.order_by("body", "pk")
    assert sorted(collect_items(queryset, 4)) == sorted(get_unpaged_items(queryset))
    if connection.vendor != "mysql":  # MySQL's order is undefined for long common prefixes.
        assert_paginates(queryset, get_unpaged_items(queryset), "keyset")


def test_sequence_uses_offset_pagination():
    rows = [{"n": n, "inner": {"m": -n}} for n in range(9)]
    assert_paginates(rows, [f"{n}|{-n}" for n in range(9)], "offset", ["n", "inner__m"])


@skip_unless_vendor("postgresql")
def test_distinct_on_uses_snapshot_pagination(articles):
    queryset = articles.order_by("status").distinct("status", "score")
    expected = articles.order_by("status", "score", "pk").distinct("status", "score")
    assert_paginates(queryset, get_unpaged_items(expected), "snapshot")


@skip_unless_vendor("postgresql")
def test_ordering_by_search_rank_is_paginated(articles):
    from django.contrib.postgres.search import SearchRank, SearchVector

    queryset = articles.annotate(rank=SearchRank(SearchVector("title"), "red")).order_by(
        "-rank", "pk"
    )
    assert_paginates(queryset, get_unpaged_items(queryset))


@pytest.mark.parametrize("key", ["?", Random(), F("score") * Random()], ids=format_test_id)
def test_random_ordering_returns_each_row_once(articles, key):
    queryset = articles.order_by(key)
    assert sorted(collect_items(queryset, 4)) == sorted(get_unpaged_items(articles))
    for page_size in (2, 12, 13):
        sample = collect_items(queryset[:12], page_size)
        assert len(sample) == len(set(sample)) == 12
    groups = articles.values("title").annotate(n=Count("pk")).order_by("?")
    assert len(set(collect_items(groups, 2, ["title"]))) == groups.count()
    assert len(set(collect_items(groups[:5], 2, ["title"]))) == 5


@pytest.mark.parametrize(
    "key", ["tags__name", "-author__edited__title", Lower("tags__name")], ids=format_test_id
)
def test_to_many_ordering_returns_object_at_first_occurrence(articles, key):
    queryset = articles.order_by(key, "pk")
    assert_paginates(queryset, get_unpaged_items(queryset), "snapshot")


@pytest.mark.parametrize("with_objects", [False, True])
def test_to_many_column_is_rejected_with_its_path(db, with_objects):
    with pytest.raises(PaginationConfigError, match="'tags__name' crosses a to-many"):
        create_paginator(Article.objects.all(), ["tags__name"], with_objects=with_objects)


def test_text_uuid_composite_and_inherited_primary_keys_are_paginated(db):
    for n in range(12):
        TextKeyed.objects.create(key=f"{'aé/%'[n % 4]}{n}", group=n % 2)
        UuidKeyed.objects.create(group=n % 2)
        Pair.objects.create(left=n % 3, right=str(n), group=n % 2)
        Review.objects.create(stars=n % 3, status=n % 2)
    for model in (TextKeyed, UuidKeyed, Pair):
        queryset = model.objects.all()
        assert_paginates(queryset, get_unpaged_items(queryset.order_by("pk")))
        assert_paginates(
            queryset.order_by("-group"), get_unpaged_items(queryset.order_by("-group", "-pk"))
        )
    reviews = Review.objects.order_by("status", "-stars")
    assert_paginates(reviews, get_unpaged_items(reviews.order_by("status", "-stars", "-pk")))


@pytest.mark.django_db(databases=["default", "other"])
def test_queryset_on_non_default_database_is_paginated():
    Tag.objects.using("other").bulk_create(Tag(name=str(n % 2)) for n in range(5))
    queryset = Tag.objects.using("other").order_by("name", "pk")
    assert_paginates(queryset, get_unpaged_items(queryset))


def test_empty_queryset_returns_no_items(articles):
    assert collect_items(articles.none(), 5) == collect_items(articles.filter(pk__in=[]), 5) == []


@pytest.mark.parametrize("limit", [1, 5])
def test_sort_key_that_does_not_round_trip_raises_instead_of_looping(articles, limit):
    paginator = create_paginator(articles.order_by("pk"), ["pk"], with_objects=True)
    keys = paginator.plan.ordering.keys
    # The compared value is now greater than the selected value.
    keys[0] = keys[0]._replace(sql=f"({keys[0].sql} + 0.5)")
    (row,) = paginator.fetch(None, 1)
    with pytest.raises(PaginationConfigError, match="does not advance"):
        list(paginator.iter_batches(paginator.get_position(row), lambda: limit, None))
