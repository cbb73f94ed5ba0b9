"""Converts a queryset's ordering into sort keys that define a total order."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db.models import F, OrderBy, QuerySet
from django.db.models.expressions import Col, ColPairs, RawSQL, Ref
from django.db.models.functions import Random
from django.db.models.sql import Query

from mcp_pagination.db.dialects import Dialect
from mcp_pagination.pagination.orm.joins import has_many_values, is_nullable, iter_joins
from mcp_pagination.pagination.orm.keys import SortKey

# Django raises these instead of compiling a constant expression, such as `pk__in=[]`.
_CONSTANT_RESULT_ERRORS = (EmptyResultSet, FullResultSet)


@dataclass(slots=True)
class Ordering:
    keys: list[SortKey]
    identity: list[int]
    """The indexes of the `keys` that identify a row."""
    dialect: Dialect
    query: Query

    def get_terms(self) -> tuple[OrderBy, ...]:
        return tuple(key.build_order_by() for key in self.keys)

    def get_definition(self) -> str:
        """Return a string that changes whenever the same sort values mean another position."""
        return "; ".join(map(self._describe_key, self.keys))

    def _describe_key(self, key: SortKey) -> str:
        # Two relations to one table compile to the same SQL, so the joins are named as well.
        joins = [str(join.join_cols) for join in iter_joins(key.expression, self.query)]
        return f"{key.sql} {joins} {key.descending} {key.nulls_first}"


def get_group_columns(query: Query) -> list[Any] | None:
    """Return the identifying columns of a grouped or distinct `values()`, or None for objects."""
    if not query.has_select_fields or query.distinct_fields:
        return None
    selected = [*query.select, *query.annotation_select.values()]
    if query.distinct:
        columns = selected + [RawSQL(*extra) for extra in query.extra_select.values()]
    elif isinstance(query.group_by, tuple):
        grouped = [_unwrap_ref(column) for column in query.group_by]
        columns = grouped + [column for column in selected if not column.contains_aggregate]
    else:
        return None
    has_primary_key = all(column in columns for column in _resolve_primary_key(query.clone()))
    is_object = has_primary_key and not any(has_many_values(column, query) for column in columns)
    return None if is_object else columns


def build_total_ordering(
    query: Query, dialect: Dialect, group_columns: Sequence[Any] | None
) -> Ordering:
    """Resolve the ordering as Django would, and add tie-breakers.

    This modifies `query`: it adds the ordering's joins, and clears the ordering.
    """
    compiler = query.get_compiler(connection=dialect.connection)
    keys: list[SortKey] = []

    def add_key(expression: Any, order: OrderBy | None = None) -> int | None:
        try:
            sql, params = compiler.compile(expression)
        except _CONSTANT_RESULT_ERRORS:
            return None
        if sql.strip("()") in ("%s", "NULL"):
            return None  # A constant has no effect, and ORDER BY would read it as a column number.
        sql = sql if isinstance(expression, Col) else f"({sql})"
        for index, key in enumerate(keys):
            if (key.sql, key.params) == (sql, tuple(params)):
                return index
        order = order or OrderBy(expression, descending=bool(keys) and keys[-1].descending)
        keys.append(_build_sort_key(order, expression, sql, tuple(params), query, dialect))
        return len(keys) - 1

    for order in _get_declared_ordering(query, compiler):
        for expression in _expand_composite(_unwrap_ref(order.expression)):
            add_key(expression, order)
    for name in query.distinct_fields:
        add_key(F(name).resolve_expression(query))
    columns = list(group_columns or _resolve_primary_key(query))
    if group_columns and not query.distinct:  # Django also groups by the ordering's columns.
        other_expressions = [key.expression for key in keys if key.expression not in group_columns]
        columns += [
            column for expression in other_expressions for column in expression.get_group_by_cols()
        ]
    indexes = [index for column in columns if (index := add_key(column)) is not None]
    identity = list(dict.fromkeys(indexes))
    if group_columns is None and not query.distinct_fields:
        del keys[max(identity) + 1 :]
    query.clear_ordering(force=True)
    query.standard_ordering = True  # The keys already include the effect of reverse().
    return Ordering(keys, identity, dialect, query)


def has_custom_compiler(queryset: QuerySet[Any]) -> bool:
    """Return whether another package compiles `queryset`, and may add an ordering to it."""
    return type(queryset.query).get_compiler is not Query.get_compiler


def make_ordering_explicit(queryset: QuerySet[Any]) -> QuerySet[Any]:
    """Return `queryset` with any ordering that only its compiler would add, as for a tree."""
    if (
        queryset.query.order_by
        or queryset.query.extra_order_by
        or not has_custom_compiler(queryset)
    ):
        return queryset
    compiler, queryset = queryset.query.chain().get_compiler(queryset.db), queryset.all()
    with suppress(EmptyResultSet):
        compiler.as_sql()
    queryset.query.order_by = compiler.query.order_by
    queryset.query.extra_order_by = compiler.query.extra_order_by
    return queryset


def is_random(query: Query) -> bool:
    for term in query.order_by:
        key: Any = query.annotations.get(term.lstrip("-"), term) if isinstance(term, str) else term
        parts = key.flatten() if hasattr(key, "flatten") else [key]
        if any(part == "?" or isinstance(part, Random) for part in parts):
            return True
    return False


def _get_declared_ordering(query: Query, compiler: Any) -> list[OrderBy]:
    if query.group_by is not None and not (query.order_by or query.extra_order_by):
        return []  # Django ignores Meta.ordering in a grouped query.
    if query.annotations:
        query.order_by = tuple(_to_annotation_reference(term, query) for term in query.order_by)
    try:
        return [order for order, _ in compiler.get_order_by()]
    except _CONSTANT_RESULT_ERRORS:
        orders, terms = [], query.order_by
        for term in terms:
            query.order_by = (term,)
            with suppress(*_CONSTANT_RESULT_ERRORS):
                orders += [order for order, _ in compiler.get_order_by()]
        query.order_by = terms
        return orders


def _to_annotation_reference(term: object, query: Query) -> Any:
    """Django would resolve a named annotation again, and a subquery then differs from itself."""
    if isinstance(term, str) and term.removeprefix("-") in query.annotations:
        return OrderBy(F(term.removeprefix("-")), descending=term.startswith("-"))
    return term


def _resolve_primary_key(query: Query) -> list[Any]:
    return list(_expand_composite(F("pk").resolve_expression(query)))


def _unwrap_ref(expression: object) -> Any:
    return expression.get_source_expressions()[0] if isinstance(expression, Ref) else expression


def _expand_composite(expression: object) -> Iterator[Any]:
    yield from expression.get_cols() if isinstance(expression, ColPairs) else [expression]


def _build_sort_key(
    order: OrderBy,
    expression: Any,
    sql: str,
    params: tuple[Any, ...],
    query: Query,
    dialect: Dialect,
) -> SortKey:
    nullable = is_nullable(expression, query)
    is_first_by_default = order.descending == dialect.connection.features.nulls_order_largest
    nulls_first = bool(order.nulls_first or (is_first_by_default and not order.nulls_last))
    # If indexes support NULL ordering, only the ordering as declared matches the index.
    is_nulls_order_relevant = nullable or dialect.indexes_null_placement
    return SortKey(
        expression=expression,
        sql=sql,
        params=params,
        descending=order.descending,
        nullable=nullable,
        nulls_first=nulls_first,
        has_nulls_modifier=is_nulls_order_relevant and nulls_first != is_first_by_default,
    )


def has_windows(query: Query) -> bool:
    parts: tuple[Any, ...] = (query.where, *query.annotations.values(), *query.order_by)
    return any(getattr(part, "contains_over_clause", False) for part in parts)
