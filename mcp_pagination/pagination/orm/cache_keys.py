"""Cache keys for query plans: everything that determines a plan, and no caller's values.

A key contains only names. A plan that is built from the key alone can therefore serve every caller,
each with the conditions of their own queryset.
"""

from functools import cache
from typing import Any, NamedTuple

from django.db import connections
from django.db.models import F, Model, OrderBy, QuerySet
from django.db.models.expressions import Col
from django.db.models.sql import Query
from django.db.models.sql.datastructures import BaseTable, Join

_OPTION_ATTRIBUTES = ("order_by", "default_ordering", "standard_ordering", "distinct")
_KEY_ATTRIBUTES = {*_OPTION_ATTRIBUTES, "model", "alias_map", "alias_refcount", "table_map"}
# values_list() drops the first two, and the others matter only while filters are being added.
_IGNORED_ATTRIBUTES = {
    "select_related",
    "deferred_loading",
    "where",
    "used_aliases",
    "_lookup_joins",
}
_IGNORED_ATTRIBUTES |= {
    "subq_aliases",
    "base_table",
    "_annotation_select_cache",
    "_extra_select_cache",
}
_KNOWN_ATTRIBUTES = _KEY_ATTRIBUTES | _IGNORED_ATTRIBUTES
_DEFAULT_QUERY = Query(None)
_SELECT_AND_CLONE_METHODS = (
    "values_list",
    "_values",
    "all",
    "using",
    "order_by",
    "_chain",
    "_clone",
)


class Table(NamedTuple):
    alias: str
    join: Any
    join_type: str | None
    """Django's `Join.__eq__()` ignores this."""
    is_used: bool


class QueryCacheKey(NamedTuple):
    model: type[Model]
    database: str
    backend: type
    options: tuple[Any, ...]
    tables: tuple[Table, ...]

    def build_unfiltered_queryset(self) -> QuerySet[Any]:
        """Return a queryset that has this cache key and no conditions."""
        query = Query(self.model)
        vars(query).update(zip(_OPTION_ATTRIBUTES, self.options, strict=True))
        for alias, join, _, is_used in self.tables:
            query.alias_map[alias], query.alias_refcount[alias] = join, int(is_used)
            query.table_map.setdefault(join.table_name, []).append(alias)
        return QuerySet(self.model, query, self.database)


def get_cache_key(queryset: QuerySet[Any]) -> QueryCacheKey | None:
    """Return the cache key of a queryset that is only filtered and ordered by names, or None."""
    query, queryset_class = queryset.query, type(queryset)
    if type(query) is not Query or not uses_default_methods(queryset_class):
        return None
    attributes = vars(query)
    if any(
        attributes[name] != getattr(_DEFAULT_QUERY, name, _DEFAULT_QUERY)
        for name in attributes.keys() - _KNOWN_ATTRIBUTES
    ):
        return None
    if (
        query.where.contains_over_clause
        or query.where.contains_aggregate
        or not {str}.issuperset(map(type, query.order_by))
        or not {BaseTable, Join}.issuperset(map(type, query.alias_map.values()))
    ):
        return None
    database, refcounts = queryset.db, query.alias_refcount
    return QueryCacheKey(
        queryset.model,
        database,
        type(connections[database]),
        (tuple(query.order_by), query.default_ordering, query.standard_ordering, query.distinct),
        tuple(
            [
                Table(alias, join, join.join_type, refcounts[alias] > 0)
                for alias, join in query.alias_map.items()
            ]
        ),
    )


def is_caller_independent(query: Any, columns: list[object]) -> bool:
    """Return whether `columns` are table columns whose SQL no model can vary by caller."""
    joined_models = (
        join.join_field.related_model for join in query.alias_map.values() if join.join_type
    )
    models = (query.model, *joined_models)
    return all(type(column) is Col for column in columns) and all(map(_has_static_sql, models))


def _has_static_sql(model: Any) -> bool:
    terms = (term.expression if type(term) is OrderBy else term for term in model._meta.ordering)
    return {str, F}.issuperset(map(type, terms)) and all(
        method.__module__.startswith("django.db.")
        for field in model._meta.fields
        for method in (field.get_col, field.select_format)
    )


@cache
def uses_default_methods(queryset_class: type[QuerySet[Any]]) -> bool:
    """Return whether `queryset_class` inherits Django's methods for selecting and cloning."""
    return all(
        getattr(queryset_class, name) is getattr(QuerySet, name)
        for name in _SELECT_AND_CLONE_METHODS
    )
