"""Converts the variables of a name or URI into a filter that any database can run."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import connections
from django.db.models import (
    BinaryField,
    CharField,
    Field,
    IntegerField,
    JSONField,
    Q,
    QuerySet,
    UUIDField,
)

from mcp_pagination.pagination.orm.filtering import filter_queryset
from mcp_pagination.pagination.orm.querysets import build_if_compilable, resolve_field
from mcp_pagination.schemas.ranges import get_range_error, is_invalid_ip_address

_ALWAYS_COMPILABLE_FIELDS = (IntegerField, CharField, UUIDField)


def filter_candidates(
    queryset: QuerySet[Any], matches: list[dict[str, str]]
) -> QuerySet[Any] | None:
    """Filter `queryset` to the rows that `matches` could identify. Return None if no row could."""
    is_nul_allowed = not connections[
        queryset.db
    ].features.prohibits_null_characters_in_text_exception
    condition = Q()
    fields = get_parseable_fields(queryset, matches[0])
    for path, field in fields.items():
        texts = {match[path] for match in matches}
        values = [
            value
            for text in texts
            if (value := _parse_value(field, text, is_nul_allowed)) is not None
        ]
        if not values:
            return None
        condition &= Q((path, values[0]) if len(values) == 1 else (f"{path}__in", values))
    apply_filter = partial(filter_queryset, queryset, lambda part: part.filter(condition))
    if all(
        "__" not in path and isinstance(field, _ALWAYS_COMPILABLE_FIELDS)
        for path, field in fields.items()
    ):
        return apply_filter()
    return build_if_compilable(apply_filter)


def get_parseable_fields(
    queryset: QuerySet[Any], paths: Iterable[str]
) -> Mapping[str, Field[Any, Any]]:
    """Return the field of each path, or raise if its values cannot be parsed from text."""
    fields = {}
    for path in paths:
        field = resolve_field(queryset, path)
        if field is None or isinstance(field, JSONField | BinaryField):
            raise ImproperlyConfigured(f"{path!r} cannot be read back from a name or URI.")
        fields[path] = field
    return fields


def _parse_value(field: Field[Any, Any], text: str, is_nul_allowed: bool) -> Any:
    try:
        value = field.to_python(text)
    except ValidationError, ValueError, ArithmeticError:
        return None
    if is_invalid_ip_address(field, value):
        return None
    if isinstance(value, str):
        return value if is_nul_allowed or not get_range_error(value) else None
    if isinstance(value, datetime) and bool(value.tzinfo) != settings.USE_TZ:
        return None
    # int() accepts "1_0" and "007", but no row's name or URI is rendered that way.
    return value if format(value) == text and not get_range_error(value) else None
