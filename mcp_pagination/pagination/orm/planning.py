"""Chooses whether to query a queryset directly or as a derived table."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from django.db.models import QuerySet
from django.db.models.sql import Query

from mcp_pagination.db.dialects import Dialect
from mcp_pagination.pagination.orm.cache_keys import (
    QueryCacheKey,
    get_cache_key,
    is_caller_independent,
)
from mcp_pagination.pagination.orm.combined import build_combined_plan
from mcp_pagination.pagination.orm.derived_table import DerivedTableQuery
from mcp_pagination.pagination.orm.direct import DirectQuery
from mcp_pagination.pagination.orm.execution import compile_once
from mcp_pagination.pagination.orm.keys import CompiledSQL, GroupKey, SortKey
from mcp_pagination.pagination.orm.ordering import (
    build_total_ordering,
    has_windows,
    is_random,
    make_ordering_explicit,
)
from mcp_pagination.pagination.orm.query_plan import QueryPlan
from mcp_pagination.pagination.orm.selection import ALIAS_PREFIX, Selection, create_selection


def create_plan(
    queryset: QuerySet[Any], paths: Sequence[str], with_objects: bool = False
) -> QueryPlan:
    """Return the plan that selects `paths`. Raises if a path or the ordering is invalid."""
    cache_key = None if with_objects else get_cache_key(queryset)
    if cache_key and (cached_plan := _get_cached_plan(cache_key, tuple(paths))):
        return cached_plan.copy_with_conditions(queryset)
    return _build_plan(queryset, paths, with_objects)


@lru_cache(maxsize=1_024)
def _get_cached_plan(cache_key: QueryCacheKey, paths: tuple[str, ...]) -> DirectQuery | None:
    plan = _build_plan(cache_key.build_unfiltered_queryset(), paths, with_objects=False)
    if not isinstance(plan, DirectQuery):
        return None
    query, keys = plan.selection.queryset.query, [key.expression for key in plan.ordering.keys]
    columns = [*query.select, *query.annotations.values(), *keys]
    plan.selection.prepare = partial(compile_once, {})
    return plan if is_caller_independent(query, columns) else None


def _build_plan(queryset: QuerySet[Any], paths: Sequence[str], with_objects: bool) -> QueryPlan:
    if queryset.query.combinator:
        return build_combined_plan(queryset, paths, with_objects)
    queryset, max_row_count = make_ordering_explicit(queryset), None
    if queryset.query.is_sliced and is_random(queryset.query):
        # Each statement would select another sample, so limit the walk's row count instead.
        queryset, low, high = queryset.all(), queryset.query.low_mark, queryset.query.high_mark
        queryset.query.clear_limits()
        max_row_count = None if high is None else high - low
    selection, group_columns = create_selection(queryset, paths, with_objects)
    reason = _get_derived_table_reason(selection.queryset.query, group_columns)
    plan = (
        _build_derived_table_plan(selection, group_columns, reason)
        if reason
        else DirectQuery(queryset, selection)
    )
    plan.max_row_count = max_row_count
    return plan


def _get_derived_table_reason(query: Query, group_columns: list[Any] | None) -> str | None:
    if group_columns:
        return "its rows are groups or distinct values"
    if query.is_sliced:
        return "the queryset is sliced"
    if query.distinct_fields:
        return "the queryset keeps one row for each distinct value"
    return "it has a window function" if has_windows(query) else None


def _build_derived_table_plan(
    selection: Selection, group_columns: list[Any] | None, reason: str
) -> DerivedTableQuery:
    query = selection.queryset.query
    ordering = build_total_ordering(query, selection.dialect, group_columns)
    aliases = [f"{ALIAS_PREFIX}key_{index}" for index in range(len(ordering.keys))]
    for alias, key in zip(aliases, ordering.keys, strict=True):
        is_group = query.group_by is not None and key.expression in (group_columns or ())
        expression_class = (
            GroupKey if is_group and not key.expression.contains_over_clause else CompiledSQL
        )
        query.add_annotation(expression_class(key.sql, key.params, (key.expression,)), alias)
        term = key.build_order_by(_build_order_reference(query, alias, key, selection.dialect))
        query.order_by = (*query.order_by, term)
    identity = {aliases[index]: ordering.keys[index].expression for index in ordering.identity}
    order = list(zip(aliases, ordering.get_terms(), strict=True))
    return DerivedTableQuery(selection, identity, order, reason, has_object_rows=not group_columns)


def _build_order_reference(
    query: Any, alias: str, key: SortKey, dialect: Dialect
) -> CompiledSQL | None:
    """Return the ORDER BY reference to a selected key, or None if the key's SQL can be repeated.

    With GROUP BY or DISTINCT, the database must recognize the selected and the sorted expression as
    the same value, and often cannot.
    """
    if (
        has_windows(query)
        or query.distinct_fields
        or (query.group_by is None and not query.distinct)
    ):
        return None
    column: CompiledSQL = query.annotations[alias]
    if key.has_nulls_modifier and not dialect.connection.features.supports_order_by_nulls_modifier:
        # The term then becomes an expression, in which a column number would be a literal.
        name = CompiledSQL(dialect.connection.ops.quote_name(alias), (), ())
        return name if isinstance(column, GroupKey) else None
    return None if query.model._meta.is_composite_pk else column  # Django numbers the column.
