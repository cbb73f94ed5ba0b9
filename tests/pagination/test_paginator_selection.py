"""The choice between keyset and snapshot pagination for a queryset."""

import itertools

import pytest
from django.db.models import (
    Count,
    DateField,
    DurationField,
    ExpressionWrapper,
    F,
    Sum,
    Value,
    Window,
)
from django.db.models.expressions import RawSQL
from django.db.models.functions import (
    Cast,
    Now,
    Rank,
)
from django.utils import timezone

from mcp_pagination.pagination.paginators import create_paginator
from tests.library.models import Article, Note, Pair, Review, Tag, UuidKeyed
from tests.pagination.helpers import assert_paginates, format_values, get_unpaged_items


def build_age_expression(reference_time):
    return ExpressionWrapper(reference_time - F("published"), DurationField())


SNAPSHOT_ONLY_QUERYSETS = {
    "json": lambda queryset: queryset.order_by("schema__n", "pk"),
    "database clock": lambda queryset: queryset.order_by(build_age_expression(Now()), "pk"),
    "python clock": lambda queryset: queryset.order_by(
        build_age_expression(Value(timezone.now())), "pk"
    ),
    "window key": lambda queryset: queryset.annotate(r=Window(Rank(), order_by="score")).order_by(
        "r", "pk"
    ),
    "window filter": lambda queryset: (
        queryset.annotate(r=Window(Rank(), partition_by="status", order_by="pk"))
        .filter(r__lte=4)
        .order_by("score", "pk")
    ),
    "slice": lambda queryset: queryset.order_by("status", "pk")[4:21],
    "raw": lambda queryset: queryset.order_by(RawSQL("status + %s", [1]), "pk"),
    "extra": lambda queryset: queryset.extra(select={"x": "status * 2"}, order_by=["-x", "id"]),
    "union": lambda queryset: (
        queryset.filter(status=1).union(queryset.filter(score=2)).order_by("score", "id")
    ),
    "difference": lambda queryset: queryset.difference(queryset.filter(score=2)).order_by("-id"),
}


@pytest.mark.parametrize("name", SNAPSHOT_ONLY_QUERYSETS)
def test_snapshot_is_used_when_ordering_is_not_seekable(articles, name):
    queryset = SNAPSHOT_ONLY_QUERYSETS[name](articles)
    assert_paginates(queryset, [str(row.pk) for row in queryset], "snapshot", paths=["id"])


@pytest.mark.parametrize(
    ("queryset", "stable_fields", "expected_kind"),
    [
        (Article.objects.order_by("-pk"), (), "keyset"),
        (Article.objects.annotate(n=Count("tags")), (), "keyset"),
        (Review.objects.order_by("id"), (), "keyset"),
        (UuidKeyed.objects.all(), (), "keyset"),
        (Note.objects.order_by("-created"), (), "snapshot"),
        (Note.objects.order_by("-created"), ["created"], "keyset"),
        (Note.objects.all(), (), "snapshot"),
        (Article.objects.order_by("published"), (), "snapshot"),
        (Article.objects.order_by("published"), ["published"], "keyset"),
        (Review.objects.order_by("published", "stars"), ["published", "stars"], "keyset"),
        (Article.objects.order_by("published", "score"), ["published"], "snapshot"),
        (Article.objects.order_by("author_id"), ["author"], "keyset"),
        (Article.objects.order_by("author__rank"), ["author__rank"], "keyset"),
        (Article.objects.order_by("editor__rank"), ["author__rank"], "snapshot"),
        (Article.objects.order_by("review__id"), (), "snapshot"),
        (Article.objects.order_by(F("score") + 1), "__all__", "snapshot"),
    ],
    ids=itertools.count(),
)
def test_keyset_is_used_only_for_stable_sort_keys(db, queryset, stable_fields, expected_kind):
    assert create_paginator(queryset, ["pk"], stable_fields=stable_fields).kind == expected_kind


def group_by_title(queryset):
    return queryset.values("title").annotate(n=Count("pk"))


DERIVED_TABLE_QUERYSETS = {
    "a slice of groups": lambda queryset: group_by_title(queryset).order_by("-n", "title")[1:6],
    "groups that the ordering splits": lambda queryset: group_by_title(queryset).order_by(
        "status", "title"
    ),
    "a window over groups": lambda queryset: (
        group_by_title(queryset).annotate(r=Window(Rank(), order_by="title")).order_by("r")
    ),
    "a filter on groups": lambda queryset: (
        group_by_title(queryset).filter(n__gt=2).order_by("title")
    ),
    "groups by a computed key": lambda queryset: (
        queryset.values(day=Cast("published", DateField()), third=F("status") / 3.0)
        .annotate(n=Sum("score"))
        .order_by("day", "third")
    ),
    "a union of all values": lambda queryset: (
        queryset.values("status").union(queryset.values("status"), all=True).order_by("status")
    ),
    "a union of two models": lambda queryset: (
        queryset.values("id", "title")
        .union(Tag.objects.values("id", "name"))
        .order_by("id", "title")
    ),
    "a union of marked branches": lambda queryset: (
        queryset.values("id", kind=Value("a")).union(queryset.values("id", kind=Value("b")))
    ).order_by("kind", "id"),
    "a slice of a union": lambda queryset: (
        queryset.values("id", "body").union(queryset.values("id", "body")).order_by("-id")[3:20]
    ),
}


@pytest.mark.parametrize("name", DERIVED_TABLE_QUERYSETS)
def test_grouped_and_combined_values_use_snapshot(articles, name):
    for n, row in enumerate(articles.order_by("pk")):  # Titles that differ in every collation.
        articles.filter(pk=row.pk).update(title="cdefghi"[n * n % 11 % 7])
    queryset = DERIVED_TABLE_QUERYSETS[name](articles)
    assert_paginates(
        queryset, [format_values(row.values()) for row in queryset], "snapshot", list(queryset[0])
    )


def test_composite_primary_key_is_paginated_in_slice_and_union(db, small_stages):
    Pair.objects.bulk_create(Pair(left=n % 3, right=str(n), group=n % 2) for n in range(12))
    queryset = Pair.objects.order_by("group", "left", "right")
    assert_paginates(queryset[:9], get_unpaged_items(queryset[:9]), "snapshot")
    union = Pair.objects.filter(group=0).union(Pair.objects.filter(left=1)).order_by("right")
    assert_paginates(union, [row.right for row in union], "snapshot", ["right"])
