"""Callers share a cached query plan, but never its parameter values or rows."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from datetime import UTC, datetime

import pytest
from django.db import connections, models
from django.db.models import FilteredRelation, Q, Value
from django.db.models.lookups import Exact
from django.test.utils import isolate_apps
from django.utils import timezone

from mcp_pagination.pagination.orm.planning import create_plan
from tests.library.models import Article, Author
from tests.pagination.helpers import collect_items, get_unpaged_items

pytestmark = pytest.mark.django_db
current_caller = ContextVar("caller")


def is_plan_shared(first, second, paths=("pk",)):
    return create_plan(first, paths).ordering.keys is create_plan(second, paths).ordering.keys


@pytest.fixture
def authors():
    authors = [Author.objects.create(name=name, rank=n) for n, name in enumerate("ab")]
    for n, author in enumerate([*authors, None] * 4):
        Article.objects.create(author=author, editor=authors[n % 2], status=n % 2, title=f"t{n}")
    return authors


@pytest.mark.parametrize(
    "build_queryset",
    [
        lambda author: Article.objects.filter(author=author),
        lambda author: author.article_set.order_by("-status"),
        lambda author: Article.objects.filter(author__name=author.name).order_by("editor__name"),
        lambda author: Article.objects.exclude(author__edited__editor=author).distinct(),
        lambda author: Article.objects.filter(status=author.rank).order_by("-score"),
        lambda author: Article.objects.filter(editor__in=Author.objects.filter(pk=author.pk)),
        lambda author: Article.objects.extra(where=["status = %s"], params=[author.rank]),
        lambda author: Article.objects.filter(author=author).select_related("editor").defer("body"),
    ],
)
@pytest.mark.parametrize("stable_fields", [(), "__all__"])
def test_callers_that_share_plan_get_only_their_rows(authors, build_queryset, stable_fields):
    first, second = map(build_queryset, authors)
    paths = ("pk", "body", "author__name")
    assert is_plan_shared(first, second, paths)
    item_sets = [
        set(collect_items(queryset, 3, paths, stable_fields=stable_fields))
        for queryset in (first, second)
    ]
    assert item_sets == [
        set(get_unpaged_items(first, paths)),
        set(get_unpaged_items(second, paths)),
    ]
    assert item_sets[0] != item_sets[1]


def test_inner_and_outer_joins_do_not_share_plan(authors):
    inner = Article.objects.filter(author__name="a").order_by("author__name")
    outer = Article.objects.filter(Q(author__name="a") | Q(status=0)).order_by("author__name")
    for queryset in (inner, outer, inner):
        assert sorted(collect_items(queryset, 2, stable_fields="__all__")) == sorted(
            get_unpaged_items(queryset)
        )


@pytest.mark.parametrize(
    "build_queryset",
    [
        lambda name: Article.objects.annotate(caller_value=Value(name)),
        lambda name: Article.objects.extra(select={"caller_value": "%s"}, select_params=[name]),
        lambda name: Article.objects.annotate(
            matching_author=FilteredRelation("author", condition=Q(author__name=name)),
            caller_value=models.F("matching_author__name"),
        ),
    ],
)
def test_caller_value_outside_where_clause_is_not_shared(authors, build_queryset):
    for name in "ab":
        queryset = build_queryset(name).order_by("pk")
        assert collect_items(queryset, 5, ("pk", "caller_value")) == get_unpaged_items(
            queryset, ("pk", "caller_value")
        )


def test_time_zone_dependent_ordering_is_not_shared(authors):
    for pk, hour in zip(Article.objects.values_list("pk", flat=True), range(11, 23), strict=True):
        Article.objects.filter(pk=pk).update(published=datetime(2027, 1, 1, hour + 1, tzinfo=UTC))
    queryset, results = Article.objects.order_by("published__hour"), []
    for zone in ("UTC", "Europe/Berlin"):
        with timezone.override(zone):
            results.append(collect_items(queryset, 5))
            assert results[-1] == get_unpaged_items(queryset)
    assert results[0] != results[1]


class MaskedColumn(models.CharField):
    def get_col(self, alias, output_field=None):
        return super().get_col(alias, output_field) if current_caller.get() == "a" else Value("***")


class MaskedSelect(models.CharField):
    def select_format(self, compiler, sql, params):
        return (sql, params) if current_caller.get() == "a" else ("%s", ("***",))


class TenantKey(models.ForeignKey):
    """Adds the tenant to the join condition, like django-multitenant's foreign key."""

    def get_extra_restriction(self, alias, related_alias):
        return Exact(Author._meta.get_field("name").get_col(alias), current_caller.get())


class CallerDependentColumn(models.F):
    def resolve_expression(self, *args, **kwargs):
        return models.F(current_caller.get()).resolve_expression(*args, **kwargs)


def create_article_view_model(ordering=(), **fields):
    table = Article._meta.db_table
    meta = type("Meta", (), {"app_label": "library", "db_table": table, "ordering": ordering})
    with isolate_apps("tests.library"):
        return type("View", (models.Model,), {**fields, "Meta": meta, "__module__": __name__})


@pytest.mark.parametrize("field", [MaskedColumn, MaskedSelect])
def test_field_that_masks_value_per_caller_is_not_shared(authors, field):
    queryset = create_article_view_model(title=field(max_length=50)).objects.all()
    for name, expected_prefix in (("a", "t0"), ("b", "***"), ("a", "t0")):
        current_caller.set(name)
        assert collect_items(queryset, 5, ("title", "pk"))[0].startswith(expected_prefix)


def test_caller_dependent_default_ordering_is_not_shared(authors):
    model = create_article_view_model(
        [CallerDependentColumn("x").asc(), "id"], status=models.IntegerField()
    )
    for column in ("status", "id"):
        current_caller.set(column)
        assert collect_items(model.objects.all(), 5) == get_unpaged_items(
            model.objects.order_by(column, "id")
        )


def test_tenant_restriction_in_join_is_not_shared(authors):
    foreign_key = TenantKey(Author, models.DO_NOTHING, null=True, related_name="+")
    queryset = create_article_view_model(author=foreign_key).objects.all()
    for name in "ab":
        current_caller.set(name)
        author_names = {
            item.partition("|")[0] for item in collect_items(queryset, 5, ("author__name", "pk"))
        }
        assert author_names == {name, "None"}


def test_shared_plan_uses_connection_of_calling_thread():
    def uses_thread_connection():
        plan = create_plan(Article.objects.all(), ["pk"])
        thread_connection = connections["default"]
        return (
            plan.selection.dialect.connection
            is plan.ordering.dialect.connection
            is thread_connection
        )

    assert uses_thread_connection()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(uses_thread_connection).result()
