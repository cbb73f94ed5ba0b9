"""Queryset introspection and helpers for which Django has no public API."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet, FieldDoesNotExist
from django.db import router
from django.db.models import Field, QuerySet
from django.db.models.sql import Query
from django.db.models.sql.constants import LOUTER

from mcp_pagination.db.fields import get_value_field
from mcp_pagination.pagination.orm.cache_keys import uses_default_methods
from mcp_pagination.pagination.orm.joins import has_many_values, is_nullable


def resolve_field(queryset: QuerySet[Any], path: str) -> Field[Any, Any] | None:
    """Return the output field of an ORM path or annotation, or raise FieldError."""
    return get_value_field(queryset.query.clone().resolve_ref(path))


class Column(NamedTuple):
    """Metadata of an ORM path or an annotation."""

    path: str
    field: Any
    """The model's field, such as a ForeignKey. None for an annotation or a transform."""
    value_field: Any
    """The field that determines the value type, such as the ForeignKey's target field."""
    labels: list[Any]
    """The verbose name of each step of the path."""
    is_nullable: bool
    has_many_values: bool


def resolve_column(queryset: QuerySet[Any], path: str) -> Column:
    """Return the metadata of `path`, or raise FieldError."""
    query = queryset.query.clone()
    expression = query.resolve_ref(path)
    path_fields = [] if path in query.annotations else _get_path_fields(queryset.model, path)
    return Column(
        path,
        path_fields[-1] if path_fields else None,
        get_value_field(expression),
        [
            getattr(field, "verbose_name", None) or field.name.replace("_", " ")
            for field in path_fields
        ],
        is_nullable(expression, query),
        has_many_values(expression, query),
    )


def _get_path_fields(model: Any, path: str) -> list[Any]:
    fields = []
    try:
        for name in path.split("__"):
            fields.append(model._meta.pk if name == "pk" else model._meta.get_field(name))
            model = fields[-1].related_model
    except FieldDoesNotExist, AttributeError:
        return []  # The path ends in a transform.
    return fields


def with_result_cache(queryset: QuerySet[Any], objects: list[Any]) -> QuerySet[Any]:
    """Return `queryset` restricted to `objects`, with its result cache already populated."""
    is_unfilterable = queryset.query.combinator or queryset.query.is_sliced
    page: Any = (queryset.model._base_manager if is_unfilterable else queryset).filter(
        pk__in=[obj.pk for obj in objects]
    )
    page._result_cache, page._prefetch_done = objects, True
    return page  # type: ignore[no-any-return]


def get_loaded_objects(source: object) -> list[Any] | None:
    """Return the possibly modified objects of an evaluated queryset, or else None."""
    return source._result_cache if isinstance(source, QuerySet) else None


def has_same_conditions(before: QuerySet[Any], after: QuerySet[Any]) -> bool:
    return bool(before.query.where == after.query.where)


def is_routed(queryset: QuerySet[Any]) -> bool:
    """Return whether a router chooses the database, because `using()` was not called."""
    return queryset._db is None and bool(router.routers)  # type: ignore[attr-defined]


def is_combined(queryset: QuerySet[Any]) -> bool:
    return bool(queryset.query.combinator)


def get_selected_names(queryset: QuerySet[Any]) -> Sequence[str]:
    """Return the names that were passed to `values()` or `values_list()`."""
    return queryset._fields or ()  # type: ignore[attr-defined]


def is_empty(queryset: QuerySet[Any]) -> bool:
    """Return whether the queryset is `none()`."""
    return queryset.query.is_empty()


def is_order_dependent(queryset: QuerySet[Any]) -> bool:
    """Return whether another ordering would select other rows, as for a slice or DISTINCT ON."""
    return bool(queryset.query.is_sliced or queryset.query.distinct_fields)


def apply_ordering(queryset: QuerySet[Any], terms: Sequence[Any]) -> QuerySet[Any]:
    """Like `order_by()`, but it also undoes an earlier `reverse()`."""
    queryset = queryset.order_by(*terms)
    queryset.query.standard_ordering = True
    return queryset


def clear_default_ordering(queryset: QuerySet[Any]) -> QuerySet[Any]:
    """Drop `Meta.ordering`, but keep an explicit ordering of `queryset`."""
    query = queryset.query
    has_explicit_ordering = query.order_by or query.extra_order_by or query.is_sliced
    has_no_default_ordering = (
        uses_default_methods(type(queryset)) and not queryset.model._meta.ordering
    )
    return queryset if has_explicit_ordering or has_no_default_ordering else queryset.order_by()


def supports_distinct(queryset: QuerySet[Any]) -> bool:
    """Return whether `values().distinct()` can be added without changing which rows match."""
    return not (queryset.query.combinator or queryset.query.distinct_fields)


def has_only_added_exclusions(before: QuerySet[Any], after: QuerySet[Any]) -> bool:
    """Return whether `after` is `before` with nothing but `exclude()` calls added."""
    added = after.query.where.children[len(before.query.where.children) :]
    return bool(added) and all(getattr(condition, "negated", False) for condition in added)


def build_if_compilable(build: Callable[[], QuerySet[Any]]) -> QuerySet[Any] | None:
    """Return `build()`, or None if it cannot be compiled, as with a filter on the year 0."""
    try:
        queryset = build()
        with suppress(EmptyResultSet):
            queryset.query.clone().get_compiler(queryset.db).as_sql()
    except ValueError, ArithmeticError:
        return None
    return queryset


def has_all_rows(queryset: QuerySet[Any]) -> bool:
    """Return whether the queryset is known to have every row of its model's table."""
    query = queryset.query
    if type(query) is not Query:  # django-safedelete, for example, filters while it compiles.
        return False
    is_limited = query.where or query.is_sliced or query.combinator or query.distinct_fields
    joins = list(query.alias_map.values())[1:]
    return not (is_limited or query.extra_tables) and all(
        join.join_type == LOUTER for join in joins
    )


def use_same_database(queryset: QuerySet[Any], other: QuerySet[Any]) -> QuerySet[Any]:
    """Return `queryset` on the database that `other` names with `using()`, if it names one."""
    return queryset.using(other._db)  # type: ignore[attr-defined]
