"""Converts a field's value to JSON data."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any
from uuid import UUID

from mcp_pagination.utils.json import defines_str, encode, to_current_timezone

SCALAR_TYPES = frozenset({str, int, float, bool, NoneType, Decimal, UUID, date, time, timedelta})
"""The types that the JSON encoder accepts unchanged."""


def to_json_value(value: Any, convert_special: Callable[[Any], Any] | None = None) -> Any:
    """Return `value` for the JSON encoder, with a datetime in the current time zone.

    `convert_special` converts any value that is not a scalar, range, list or dict. By default, such
    a value is converted with `str()` if the encoder does not support it.
    """
    match value:
        case _ if type(value) in SCALAR_TYPES:
            return value
        case datetime():
            return to_current_timezone(value)
        case Enum():
            return to_json_value(value.value, convert_special)
        case list() | tuple():
            return [to_json_value(item, convert_special) for item in value]
        case dict():
            return {str(key): to_json_value(item, convert_special) for key, item in value.items()}
        case _ if hasattr(value, "lower_inc"):
            return _format_range(value)
    return (convert_special or _stringify_if_unsupported)(value)


def _format_range(value: Any) -> str:
    """Return a PostgreSQL range in PostgreSQL's notation."""
    bounds = ",".join(
        "" if bound is None else str(to_json_value(bound)) for bound in (value.lower, value.upper)
    )
    return "empty" if value.isempty else f"{'(['[value.lower_inc]}{bounds}{')]'[value.upper_inc]}"


def _stringify_if_unsupported(value: object) -> object:
    try:
        encode(value)
    except TypeError:
        return str(value) if defines_str(value) else value
    return value
