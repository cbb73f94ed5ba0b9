"""Inspects the columns that a resolved expression reads, and the joins that lead to them."""

from collections.abc import Iterator

from django.db.models import (
    Aggregate,
    ForeignKey,
    ForeignObjectRel,
    OneToOneRel,
)
from django.db.models.expressions import Col
from django.db.models.sql import Query
from django.db.models.sql.constants import LOUTER
from django.db.models.sql.datastructures import Join


def iter_columns(expression: object, *, include_aggregated: bool = True) -> Iterator[Col]:
    """Yield the columns that `expression` reads, optionally including those inside aggregates."""
    if isinstance(expression, Col):
        yield expression
    elif hasattr(expression, "get_external_cols"):
        yield from expression.get_external_cols()
    elif include_aggregated or not isinstance(expression, Aggregate):
        for source in getattr(expression, "get_source_expressions", list)():
            yield from iter_columns(source, include_aggregated=include_aggregated)


def iter_joins(column: Col, query: Query) -> Iterator[Join]:
    """Yield the joins from the table of `column` back to the base table of `query`."""
    table = query.alias_map.get(column.alias)
    while isinstance(table, Join):
        yield table
        table = query.alias_map[table.parent_alias]


def has_many_values(expression: object, query: Query) -> bool:
    """Return whether one object can have several values of `expression`."""
    return any(
        _is_to_many(join)
        for column in iter_columns(expression, include_aggregated=False)
        for join in iter_joins(column, query)
    )


def has_to_many_join(query: Query) -> bool:
    """Return whether `query` can return one object in several rows."""
    joins = list(query.alias_map.values())[1:]  # Other packages add their own join classes.
    return bool(query.extra_tables) or not all(map(_is_to_one, joins))


def _is_to_many(join: Join) -> bool:
    return isinstance(join.join_field, ForeignObjectRel) and not join.join_field.field.unique


def _is_to_one(join: object) -> bool:
    return isinstance(getattr(join, "join_field", None), ForeignKey | OneToOneRel)


def is_nullable(expression: object, query: Query) -> bool:
    if not isinstance(expression, Col):
        return True
    field = expression.target
    # Django enforces `null=False` on neither a generated column nor an unmanaged table.
    is_enforced = field.primary_key or (field.model._meta.managed and not field.generated)
    return (
        field.null
        or not is_enforced
        or any(join.join_type == LOUTER for join in iter_joins(expression, query))
    )
