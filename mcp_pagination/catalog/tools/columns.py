"""A paged tool's declared fields: their schema, and their values as JSON types."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from django.core.exceptions import FieldError
from django.db.models import QuerySet

from mcp_pagination.pagination.orm.querysets import resolve_column
from mcp_pagination.pagination.paginators.base import Row
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.fields import build_column_schema
from mcp_pagination.schemas.values import SCALAR_TYPES, to_json_value

_UNCONVERTED_TYPES = SCALAR_TYPES | {dict, bytes}


def build_field_schemas(queryset: QuerySet[Any] | None, paths: Sequence[str]) -> Schema:
    """Return the schema of each path, as far as it can be derived from `queryset`."""
    properties: Schema = {path: {"description": path.replace("_", " ")} for path in paths}
    for path in paths if queryset is not None else ():
        with suppress(FieldError):
            properties[path] = build_column_schema(resolve_column(queryset, path))  # type: ignore[arg-type]
    return properties


def build_items(rows: list[Row], column_indexes: dict[str, int]) -> list[dict[str, Any]]:
    """Return a dict for each row, which maps each name in `column_indexes` to its value."""
    columns = [
        _convert_column(list(map(itemgetter(index), rows))) for index in column_indexes.values()
    ]
    if not columns:
        return [{} for _ in rows]
    return [dict(zip(column_indexes, values, strict=True)) for values in zip(*columns, strict=True)]


def select_fields(selected_fields: Sequence[str] | None, items: list[Any]) -> list[Any]:
    """Return a serializer's items with only `selected_fields`, or unchanged if that is None."""
    if selected_fields is None or not all(isinstance(item, Mapping) for item in items):
        return items
    return [{name: item[name] for name in selected_fields if name in item} for item in items]


def _convert_column(column: list[Any]) -> list[Any]:
    return (
        column
        if _UNCONVERTED_TYPES.issuperset(map(type, column))
        else list(map(to_json_value, column))
    )
