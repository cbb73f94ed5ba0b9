"""Filters any queryset to a subset of its paginated rows, without changing their values."""

import sys
from collections.abc import Callable
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models import Case, Exists, Max, OuterRef, QuerySet, When, Window
from django.db.models.expressions import RawSQL

from mcp_pagination.pagination.errors import PaginationConfigError
from mcp_pagination.pagination.orm.joins import has_to_many_join, iter_columns
from mcp_pagination.pagination.orm.ordering import get_group_columns, has_windows, is_random
from mcp_pagination.pagination.orm.planning import create_plan

type Filter = Callable[[QuerySet[Any]], QuerySet[Any]]


def filter_queryset(queryset: QuerySet[Any], apply_filter: Filter) -> QuerySet[Any]:
    """Return `apply_filter(queryset)`, applied after any slice, window or DISTINCT ON."""
    query = queryset.query
    if query.is_sliced:
        unsliced = queryset.all()
        unsliced.query.clear_limits()
        if is_random(query):
            return filter_queryset(unsliced, apply_filter)[query.low_mark : query.high_mark]
        keys = get_primary_keys(queryset)
        return filter_queryset(unsliced, lambda part: apply_filter(part.filter(pk__in=keys)))
    if query.combinator:
        combined = queryset.all()
        combined.query.combined_queries = tuple(
            filter_queryset(QuerySet(part.model, part, using=queryset.db), apply_filter).query
            for part in query.combined_queries
        )
        return combined
    if query.distinct_fields:
        return apply_filter(queryset.filter(pk__in=get_primary_keys(queryset)))
    if has_windows(query):
        # Django applies a condition after the window functions only if it refers to one.
        match_condition = Exists(apply_filter(_clear_filters(queryset)).filter(pk=OuterRef("pk")))
        pk_names = [field.attname for field in queryset.model._meta.pk_fields]
        match_flag = Window(
            Max(Case(When(match_condition, then=1), default=0)), partition_by=pk_names
        )
        filtered: QuerySet[Any] = queryset.alias(_mcp_kept=match_flag).filter(_mcp_kept=1)
        return filtered
    return (
        _move_joins_to_subquery(queryset, apply_filter(queryset))
        if query.group_by is None
        else _filter_groups(queryset, apply_filter)
    )


def get_primary_keys(queryset: QuerySet[Any]) -> Any:
    """Return the paginated rows' primary keys. At a tie, the queryset may select other rows."""
    pk_names = [field.attname for field in queryset.model._meta.pk_fields]
    plan: Any = create_plan(queryset, pk_names)
    if len(pk_names) > 1 or plan.key_width > 1:
        rows = plan.fetch_first(sys.maxsize)
        return [row[: len(pk_names)] if len(pk_names) > 1 else row[0] for row in rows]
    try:
        return RawSQL(*plan.build_keys_sql())
    except EmptyResultSet:
        return []


def _move_joins_to_subquery(queryset: QuerySet[Any], filtered: QuerySet[Any]) -> QuerySet[Any]:
    """Move a filter's to-many joins into a subquery, so that no row is fetched many times."""
    has_new_join = len(filtered.query.alias_map) > len(queryset.query.alias_map)
    is_only_filtered = filtered.query.annotations.keys() == queryset.query.annotations.keys()
    if not (has_new_join and is_only_filtered and has_to_many_join(filtered.query)):
        return filtered
    if get_group_columns(filtered.query) or filtered.query.combinator or filtered.query.is_sliced:
        return filtered
    deduplicated = queryset.filter(pk__in=filtered.order_by().values("pk"))
    deduplicated.query.order_by = filtered.query.order_by
    return deduplicated


def _filter_groups(queryset: QuerySet[Any], apply_filter: Filter) -> QuerySet[Any]:
    """Filter a grouped queryset without changing the rows that its aggregates read."""
    filtered = apply_filter(queryset)
    if group_columns := get_group_columns(queryset.query):
        for condition in filtered.query.where.children[len(queryset.query.where.children) :]:
            for column in iter_columns(condition, include_aggregated=False):
                if not any(column in iter_columns(group) for group in group_columns):
                    raise PaginationConfigError(
                        f"Filtering by {column.target.name!r} would change the groups."
                    )
    elif len(filtered.query.alias_map) > len(queryset.query.alias_map):
        # The filter's join would duplicate rows.
        return queryset.filter(pk__in=apply_filter(_clear_filters(queryset)).values("pk"))
    return filtered


def _clear_filters(queryset: QuerySet[Any]) -> QuerySet[Any]:
    queryset = queryset.all()
    queryset.query.clear_where()
    return queryset
