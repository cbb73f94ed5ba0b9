"""Columns whose database type differs from the model field, and third-party querysets."""

import json
from contextlib import contextmanager

import pytest
from django.contrib.contenttypes.models import ContentType
from django.core.checks import run_checks
from django.db import connection, models
from django.db.models import Count
from django.db.models.functions import Upper
from django.test.utils import isolate_apps
from rest_framework import serializers

from mcp_pagination.db import dialects
from mcp_pagination.testing import Client
from tests.helpers import get_error_text, read_text, set_policy, skip_unless_vendor
from tests.library.models import Article, Circle, Phrase, Shape
from tests.pagination.helpers import collect_items, create_segment, get_unpaged_items, iter_pages


@contextmanager
def create_legacy_table(column_type, field, values):
    """Create a table, and yield a queryset of an unmanaged model like those from inspectdb."""
    meta = type("Meta", (), {"app_label": "library", "db_table": "legacy", "managed": False})
    with isolate_apps("tests.library"), connection.cursor() as cursor:
        model = type("Legacy", (models.Model,), {"v": field, "Meta": meta, "__module__": __name__})
        cursor.execute(f"CREATE TABLE legacy (id bigint PRIMARY KEY, v {column_type})")
        try:
            cursor.executemany("INSERT INTO legacy VALUES (%s, %s)", list(enumerate(values * 3)))
            yield model.objects.all()
        finally:
            cursor.execute("DROP TABLE legacy")
            dialects._column_types.clear()
            connection.close()


COLLATION_VARIANTS = ["apple", "Apple", "résumé", "resume", "Résumé", "APPLE"]
TEXT_FIELD = models.CharField(max_length=50)
TIMESTAMPS = [f"2026-01-0{day} 12:00:00.00000{day}+00" for day in range(1, 5)]
COLUMNS = {
    "mysql": [
        ("ENUM('low', 'medium', 'high')", TEXT_FIELD, ["high", "low", "medium"]),
        ("ENUM('10', '9', '1')", models.IntegerField(), ["1", "9", "10"]),
        ("SET('b', 'a')", TEXT_FIELD, ["a", "b", "b,a"]),
        ("varchar(50) COLLATE {collation}", TEXT_FIELD, COLLATION_VARIANTS),
        ("varchar(50) COLLATE utf8mb4_unicode_ci", TEXT_FIELD, COLLATION_VARIANTS),
        (
            "varchar(255) COLLATE utf8mb4_unicode_520_ci",
            TEXT_FIELD,
            ["㍿" * 249 + n for n in "bca"],
        ),
        ("float", models.FloatField(), [0.1, 1 / 3, 0.3333333]),
        ("decimal(30, 25)", models.FloatField(), [f"0.1{'0' * 20}{n}" for n in "312"]),
        ("bit(2)", models.TextField(), [1, 0, 3]),
        ("year", models.TextField(), [2001, 1999, 2020]),
    ],
    "postgresql": [
        ("timestamptz", models.DateTimeField(), TIMESTAMPS),
        ("date", models.DateField(), ["2026-01-02", "2026-02-01", "2026-01-13"]),
        ("numeric", models.FloatField(), [f"0.1{'0' * 20}{n}" for n in "312"]),
        ("numeric", models.DecimalField(max_digits=9, decimal_places=2), ["1.0", "1.00", "2", "3"]),
        ("real", models.FloatField(), [0.1, 1 / 3, 0.3333333]),
        ("char(5)", TEXT_FIELD, ["a", "a ", "b", "c"]),
        ("money", models.TextField(), ["1.10", "10", "2"]),
        ("int[]", models.TextField(), ["{1}", "{1,2}", "{}"]),
        ("interval", models.DurationField(), ["1 day", "24 hours", "-1 day +1 hour", "1 mon"]),
    ],
    "sqlite": [
        ("", TEXT_FIELD, [1, "1", 1.5, b"1"]),
        ("text COLLATE NOCASE", TEXT_FIELD, COLLATION_VARIANTS),
        ("decimal", models.DecimalField(max_digits=3, decimal_places=1), [0.11, 0.12, 0.13]),
    ],
}[connection.vendor]


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("small_stages")
@pytest.mark.parametrize(
    ("column_type", "field", "values"), COLUMNS, ids=[column[0] for column in COLUMNS]
)
def test_column_whose_type_differs_from_model_field_is_paginated(column_type, field, values):
    is_mariadb = getattr(connection, "mysql_is_mariadb", False)
    collation = "utf8mb4_uca1400_as_cs" if is_mariadb else "utf8mb4_0900_as_cs"
    with create_legacy_table(
        column_type.replace("{collation}", collation), field.clone(), values
    ) as queryset:
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'")
                cursor.execute("SET extra_float_digits = 0")
        for stable_fields in ((), "__all__"):
            for page_size in (1, 2, 5):
                items = collect_items(
                    queryset.order_by("v"), page_size, stable_fields=stable_fields
                )
                assert sorted(items) == sorted(get_unpaged_items(queryset))
        groups = queryset.values("v").annotate(n=Count("pk"), min_pk=models.Min("pk"))
        for page_size in (1, 2):
            items = collect_items(groups.order_by("-min_pk"), page_size, ["min_pk", "n"])
            assert items == get_unpaged_items(groups.order_by("-min_pk"), ["min_pk", "n"])


@pytest.mark.django_db(transaction=True)
def test_tenant_rows_are_returned_in_descending_order(user, django_user_model):
    """MySQL returns the rows in ascending order if the owner filter is written as a range."""
    owners = [user, *(django_user_model.objects.create(username=str(n)) for n in range(20))]
    Article.objects.bulk_create(Article(owner=owners[n % 21]) for n in range(4_200))
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE {'TABLE' * (connection.vendor == 'mysql')} library_article")
    queryset = Article.objects.filter(owner=user).order_by("-id")
    assert collect_items(queryset, 20) == get_unpaged_items(queryset)


@skip_unless_vendor("mysql")
@pytest.mark.django_db
def test_group_is_matched_after_its_letter_case_changes(small_stages):
    Article.objects.bulk_create(Article(title=title) for title in "abcdeE")
    groups = Article.objects.values("title").annotate(n=Count("pk")).order_by("title")
    seen_titles = []
    for page in iter_pages([create_segment(groups, ["title"])], page_size=1):
        seen_titles += json.loads(page.json)
        Article.objects.update(title=Upper("title"))
    assert seen_titles == list("aBCDE")


@pytest.mark.parametrize("ordering", ["pk", "size"])
@pytest.mark.parametrize("page_size", [50, 51])
def test_django_polymorphic_orphaned_row_is_skipped(server, mcp_client, ordering, page_size):
    class CircleSerializer(serializers.Serializer):
        def to_representation(self, shape):
            return {"id": shape.pk, "radius": shape.radius}

    circle_ids = [Circle.objects.create(size=n).pk for n in range(160)]
    stale_content_type = ContentType.objects.create(app_label="library", model="square")
    Shape.objects.filter(pk=circle_ids.pop(50)).update(polymorphic_ctype=stale_content_type)
    server.paged_tool(name="t", serializer=CircleSerializer, page_size=page_size)(
        lambda request: Shape.objects.order_by(ordering)
    )
    assert mcp_client.list_all("tool:t") == [{"id": pk, "radius": 1} for pk in circle_ids]
    ContentType.objects.clear_cache()


@pytest.mark.parametrize("describe", [{}, {"describe": lambda self, obj: {"title": obj.title}}])
@pytest.mark.parametrize("is_sliced", [False, True])
def test_django_modeltranslation_uses_callers_language(
    server, register_source, user, settings, describe, is_sliced
):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]
    for english, german in [("apple", "zwei"), ("bear", None), ("cat", "eins"), ("dog", "drei")]:
        Phrase.objects.create(title_en=english, title_de=german, title_fr="-")

    def get_queryset(self, request):
        return Phrase.objects.order_by("title")[: 9 if is_sliced else None]

    register_source(
        model=Phrase, text="{title}", get_queryset=get_queryset, search_fields=["title"], **describe
    )
    assert run_checks(tags=["mcp_pagination"]) == []
    set_policy(page_size=2)
    german, english = (
        Client(user, server=server, headers={"Accept-Language": language})
        for language in ("de", "en")
    )
    items = german.list_all("resources/list")
    assert sorted(item["name"] for item in items) == ["bear", "drei", "eins", "zwei"]
    assert all(read_text(german, item["uri"]) == item["name"] for item in items)
    assert [item["name"] for item in german.list_all("tool:search_articles", query="zw")] == [
        "zwei"
    ]

    first_page = english.request("resources/list")
    second_page = german.request("resources/list", cursor=first_page["nextCursor"])
    assert [item["name"] for item in first_page["resources"] + second_page["resources"]] == [
        *("apple", "bear", "drei", "eins")
    ]
    english.request("resources/list")  # The middleware leaves its language active.


class CachingQuerySet(models.QuerySet):
    """Like django-cacheops, reuses fetched results unless `nocache()` is called."""

    cached_results = None

    def nocache(self):
        return models.QuerySet(self.model, self.query.chain())

    def _fetch_all(self):
        self._result_cache = CachingQuerySet.cached_results
        super()._fetch_all()
        CachingQuerySet.cached_results = self._result_cache


class TranslatingQuerySet(models.QuerySet):
    """Like django-modeltrans, lets `values()` select a name that is only an instance attribute."""

    def _values(self, *fields, **expressions):
        queryset = self.annotate(upper_title=Upper("title"))
        return models.QuerySet._values(queryset, *fields, **expressions)


def test_queryset_cache_does_not_pair_instance_with_another_rows_columns(
    mcp_client, register_source
):
    Article.objects.bulk_create(Article(title=title) for title in "abcde")
    register_source(
        get_queryset=lambda self, request: CachingQuerySet(Article),
        describe=lambda self, obj: {"title": obj.title},
    )
    set_policy(page_size=2)
    assert [item["name"] + item["title"] for item in mcp_client.list_all("resources/list")] == [
        letter * 2 for letter in "abcde"
    ]


def test_path_known_only_to_values_is_read_from_instance(db, monkeypatch):
    upper_title = property(lambda self: self.title.upper())
    monkeypatch.setattr(Article, "upper_title", upper_title, raising=False)
    Article.objects.bulk_create(Article(title=title) for title in "abc")
    for with_objects in (False, True):
        assert collect_items(
            TranslatingQuerySet(Article), 2, ["upper_title"], with_objects=with_objects
        ) == list("ABC")


@pytest.mark.parametrize("describe", [{}, {"describe": lambda self, obj: {}}])
def test_column_masked_by_extra_stays_masked(mcp_client, register_source, describe):
    article = Article.objects.create(title="a", body="secret")
    register_source(
        get_queryset=lambda self, request: Article.objects.extra(select={"body": "'***'"}),
        description="{body}",
        search_fields=["title"],
        fields=["body"],
        **describe,
    )
    assert mcp_client.list_all("resources/list")[0]["description"] == "***"
    assert mcp_client.list_all("tool:search_articles")[0]["body"] == "***"
    assert read_text(mcp_client, f"news://articles/{article.pk}") == "***"
    summary = mcp_client.call_tool("summarize_articles", {"group_by": ["body"]})
    assert "cannot be summarized" in get_error_text(summary)
