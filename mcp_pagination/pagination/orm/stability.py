"""Decides whether an ordering supports keyset pagination. Only known-safe cases are allowed."""

from collections.abc import Sequence
from typing import Any, Literal

from django.db.models.expressions import Col
from django.db.models.sql import Query

from mcp_pagination.pagination.orm.joins import has_many_values, iter_joins
from mcp_pagination.pagination.orm.ordering import Ordering

type StableFields = Sequence[str] | Literal["__all__"]


def get_unstable_ordering_reason(
    query: Query, ordering: Ordering, stable_fields: StableFields
) -> str | None:
    """Return why an edit could move a row across a cursor, or None if none could."""
    columns = [key.expression for key in ordering.keys]
    if not all(
        isinstance(column, Col) and not has_many_values(column, query) for column in columns
    ):
        return "a sort key is computed, or has several values for one row"
    if names := get_editable_keys(query, ordering, stable_fields):
        return f"{names} can be edited. If they never change, declare them in stable_fields"
    return None


def get_unseekable_reason(ordering: Ordering) -> str | None:
    """Return why the database cannot seek exactly on the columns of `ordering`, or None."""
    for key in ordering.keys:
        if not ordering.dialect.can_seek(key.expression):
            return f"the type of {key.expression.target.name!r} is not known to compare as it sorts"
    return None


def get_editable_keys(query: Query, ordering: Ordering, stable_fields: StableFields) -> list[str]:
    """Return the ORM paths of the columns in `ordering` that are not known to be immutable."""
    if stable_fields == "__all__":
        return []
    names = []
    for key in ordering.keys:
        if isinstance(key.expression, Col):
            field: Any = key.expression.target
            relations = _get_relation_names(key.expression, query)
            is_primary_key = field.primary_key or field in field.model._meta.pk_fields
            paths = ["__".join([*relations, name]) for name in (field.name, field.attname)]
            if (relations or not is_primary_key) and set(paths).isdisjoint(stable_fields):
                names.append(paths[0])
    return names


def _get_relation_names(column: Col, query: Query) -> list[str]:
    fields: list[Any] = [join.join_field for join in iter_joins(column, query)]
    parent_link_flags = [getattr(field.remote_field, "parent_link", False) for field in fields]
    return [
        field.name for field, is_link in zip(fields, parent_link_flags, strict=True) if not is_link
    ][::-1]
