"""Finds equality filters, such as a tenant's, that form an index prefix before the ordering.

A query planner treats such a filter like a tied sort key, and misplans it in the same way, so its
condition is written like that of a tied key.
"""

from contextlib import suppress
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models.expressions import Col
from django.db.models.sql import Query

from mcp_pagination.pagination.orm.indexes import get_equality_filters, get_index_prefix
from mcp_pagination.pagination.orm.keys import SortKey
from mcp_pagination.pagination.orm.ordering import Ordering

type EqualityFilter = tuple[SortKey, Any]
"""A sort key, and its constant value in a query."""


def get_leading_equalities(
    query: Query, ordering: Ordering
) -> tuple[list[EqualityFilter], list[Any]]:
    """Return the equality filters in the index prefix, and the remaining conditions of `query`."""
    first_key, conditions = ordering.keys[0], list(query.where.children)
    is_column_ordering = (
        query.group_by is None and not query.distinct and isinstance(first_key.expression, Col)
    )
    lookups_by_field = (
        get_equality_filters(query)
        if is_column_ordering and ordering.dialect.ties_as_ranges
        else {}
    )
    if not lookups_by_field:
        return [], conditions
    compiler = query.get_compiler(connection=ordering.dialect.connection)
    equalities, has_trailing_pk = [], ordering.dialect.ends_indexes_with_key
    for field, is_reversed in get_index_prefix(
        frozenset(lookups_by_field), first_key.expression.target, has_trailing_pk
    ):
        lookup = lookups_by_field[field]
        with suppress(EmptyResultSet):
            sql, params = compiler.compile(lookup)
            column = sql.removesuffix(" = %s")
            if column != sql:
                key = SortKey(lookup.lhs, column, (), is_reversed != first_key.descending)
                equalities.append((key, params[0]))
                conditions = [condition for condition in conditions if condition is not lookup]
    return equalities, conditions
