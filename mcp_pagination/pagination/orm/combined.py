"""Plans for unions, intersections and differences, to which no column can be added."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import QuerySet, Value
from django.db.models.expressions import Col
from django.db.models.sql import Query

from mcp_pagination.pagination.errors import PaginationConfigError
from mcp_pagination.pagination.orm.derived_table import DerivedTableQuery
from mcp_pagination.pagination.orm.joins import has_many_values, iter_joins
from mcp_pagination.pagination.orm.ordering import get_group_columns
from mcp_pagination.pagination.orm.selection import (
    Selection,
    as_object_queryset,
    get_values_names,
    require_selected,
)


def build_combined_plan(
    queryset: QuerySet[Any], paths: Sequence[str], with_objects: bool
) -> DerivedTableQuery:
    ordered = _add_tie_breakers(queryset, paths, with_objects)
    selection = Selection(ordered, paths, with_objects)
    compiler: Any = ordered.query.clone().get_compiler(ordered.db)
    _, terms, _ = compiler.pre_sql_setup(with_col_aliases=True)
    select = compiler.select
    key_indexes = _get_key_indexes(ordered, len(select))
    identity = {select[index][2]: select[index][0] for index in key_indexes or range(len(select))}
    order = [(term.expression.refs, term) for term, _ in terms]
    reason = "the queryset is combined"
    return DerivedTableQuery(selection, identity, order, reason, has_object_rows=bool(key_indexes))


def _add_tie_breakers(
    queryset: QuerySet[Any], paths: Sequence[str], with_objects: bool
) -> QuerySet[Any]:
    """Return a copy of `queryset` that uses its selected columns as tie-breakers."""
    query = queryset.query
    if "?" in query.order_by:
        raise PaginationConfigError("A combined queryset does not support order_by('?').")
    terms = [term for term in query.order_by if isinstance(term, str)]
    if query.has_select_fields:
        require_selected(paths, queryset)
        names = get_values_names(queryset)
    else:
        names = [
            *(field.attname for field in queryset.model._meta.pk_fields),
            *query.annotation_select,
        ]
    if query.has_select_fields or with_objects or len(terms) < len(query.order_by):
        queryset = as_object_queryset(queryset)
    else:
        queryset = queryset.values(
            *dict.fromkeys([*paths, *names, *(term.removeprefix("-") for term in terms)])
        )
    direction = "-" if terms and terms[-1].startswith("-") else ""
    queryset.query.order_by = (*query.order_by, *(direction + name for name in names))
    return queryset


def _get_key_indexes(queryset: QuerySet[Any], column_count: int) -> list[int]:
    """Return the indexes of the columns that identify a row, or [] if all columns are needed.

    They are the primary key, any constant that identifies a branch, and any other column that can
    differ between two rows that share those.
    """
    indexes: set[int] = set()
    selects_by_constants = defaultdict(list)
    for branch in _iter_branches(queryset.query):
        if branch.selected is None and (selected := queryset.query.selected):
            branch.set_values(selected)
        select = branch.get_compiler(queryset.db).get_select()[0]
        columns = [expression for expression, _, _ in select]
        pk_indexes = {
            column.target: index
            for index, column in enumerate(columns)
            if isinstance(column, Col) and not any(iter_joins(column, branch))
            if column.target in branch.model._meta.pk_fields
        }
        if len(pk_indexes) < len(branch.model._meta.pk_fields) or get_group_columns(branch):
            return []
        constants = {
            index: repr(column.value)
            for index, column in enumerate(columns)
            if type(column) is Value
        }
        indexes |= {*pk_indexes.values(), *constants}
        indexes |= {
            index for index, column in enumerate(columns) if has_many_values(column, branch)
        }
        selects_by_constants[tuple(constants.items())].append([sql for _, (sql, _), _ in select])
    for selects in selects_by_constants.values():
        indexes |= {
            index for index in range(column_count) if len({select[index] for select in selects}) > 1
        }
    return sorted(indexes)


def _iter_branches(query: Query) -> Iterator[Any]:
    for subquery in query.combined_queries:
        yield from _iter_branches(subquery) if subquery.combinator else [subquery.clone()]
