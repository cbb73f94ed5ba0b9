"""Suggests values for a template's variable or a prompt's argument."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from django.db.models import ExpressionWrapper, F, QuerySet

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.functions import FunctionItem
from mcp_pagination.catalog.options import Completions
from mcp_pagination.pagination.orm import querysets
from mcp_pagination.pagination.orm.filtering import filter_queryset
from mcp_pagination.pagination.paginators import create_paginator
from mcp_pagination.schemas.ranges import get_range_error

_MAX_VALUES = 100  # The protocol's limit.
_MAX_PREFIX_LENGTH = 8_192


@dataclass(kw_only=True, eq=False)
class CompletableFunction(FunctionItem):
    """A prompt or a resource template, whose arguments a client may complete."""

    completions: Completions = field(default_factory=dict)

    def complete(
        self, request: McpRequest, name: str, prefix: str, context_arguments: Mapping[str, str]
    ) -> Iterable[Any]:
        """Return the values that start with `prefix`, from `completions` or the argument's enum."""
        schema = self.hint_arguments.schema["properties"].get(name, {})
        options = self.completions.get(name, schema.get("enum", ()))
        options = options(request) if callable(options) else options
        if isinstance(options, QuerySet):
            (path,) = querysets.get_selected_names(options) or ["pk"]
            return complete_from_queryset(options, path, prefix)
        return (
            option for option in options if str(option).casefold().startswith(prefix.casefold())
        )


def complete_from_queryset(queryset: QuerySet[Any], path: str, prefix: str) -> Iterable[Any]:
    """Return the values of the ORM path `path` in `queryset` that start with `prefix`."""
    if get_range_error(prefix) or len(prefix) > _MAX_PREFIX_LENGTH:
        return ()
    # Use the value's field type, because a foreign key has no text lookups.
    value_field: Any = querysets.resolve_field(queryset, path)
    value = ExpressionWrapper(F(path), value_field)
    lookups = {"_mcp_value__istartswith": prefix} if prefix else {"_mcp_value__isnull": False}
    filtered_queryset = filter_queryset(
        queryset, lambda part: part.alias(_mcp_value=value).filter(**lookups)
    )
    if querysets.supports_distinct(filtered_queryset):
        return (
            filtered_queryset.order_by(path)
            .values_list(path, flat=True)
            .distinct()[: _MAX_VALUES + 1]
        )
    return (
        row[0]
        for row in create_paginator(filtered_queryset.order_by(), [path]).iter_rows(_MAX_VALUES + 1)
    )


def build_completion_result(values: Iterable[object]) -> dict[str, Any]:
    formatted_values = [format(value) for value in islice(values, _MAX_VALUES + 1)]
    unique_values = list(dict.fromkeys(formatted_values[:_MAX_VALUES]))
    return {"completion": {"values": unique_values, "hasMore": len(formatted_values) > _MAX_VALUES}}
