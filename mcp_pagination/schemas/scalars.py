"""Parses arguments into values that no locale or input format can reinterpret."""

import re
from collections.abc import Callable
from datetime import time, timedelta
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import dateparse

from mcp_pagination.exceptions import truncate_repr
from mcp_pagination.schemas.coercion import normalize_value
from mcp_pagination.schemas.fields import build_field_schema
from mcp_pagination.schemas.ranges import get_range_error

BINARY_SCHEMA = {"type": "string", "description": "The bytes, in base64"}
RANGE_SCHEMA = {
    "type": "string",
    "description": 'A range, as in [1,5). "[" and "]" include a bound. A bound may be left out.',
}
_RANGE = re.compile(r"([\[(])([^,]*),([^,]*)([\])])")


def parse_scalar(field: object, value: Any) -> Any:
    """Return a normalized argument as the field's Python type, or unchanged if that fails.

    Raises ValidationError if the field would store something other than the value.
    """
    parse = _PARSERS.get(build_field_schema(field).get("format", ""))
    try:
        parsed = parse(value) if parse and isinstance(value, str) else None
    except ValueError, ArithmeticError:
        return value  # The field has its own message.
    return value if parsed is None else parsed


def format_without_separators(value: object) -> str:
    """Return a number in exponent notation, which a localized field cannot misread."""
    sign, digits, exponent = Decimal(str(value)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}E{exponent}" if exponent else str(value)


def parse_range(range_type: Any, bound_field: object, text: str) -> Any:
    """Return the PostgreSQL range in `text`, whose bounds are values of `bound_field`."""
    if text == "empty":
        return range_type(empty=True)
    if not (match := _RANGE.fullmatch(text.strip())):
        raise ValidationError(f"{truncate_repr(text)} is not a range, such as [1,5).")
    schema = build_field_schema(bound_field)
    lower, upper = (
        bound_field.clean(normalize_value(bound, schema, "bound"))  # type: ignore[attr-defined]
        if (bound := part.strip(' "'))
        else None
        for part in match.group(2, 3)
    )
    if lower is not None and upper is not None and lower > upper:
        raise ValidationError("The lower bound must not exceed the upper bound.")
    return range_type(lower, upper, match[1] + match[4])


def _parse_time(text: str) -> time | None:
    if re.search(r"[+-](?!00:?00$)\d\d(:?\d\d)?$", text):
        raise ValidationError("A time has no UTC offset. Send it as HH:MM:SS.")
    return dateparse.parse_time(text)


def _parse_duration(text: str) -> timedelta | None:
    if error := get_range_error(duration := dateparse.parse_duration(text)):
        raise ValidationError(f"The value {error}.")
    return duration


_PARSERS: dict[str, Callable[[str], Any]] = {
    "date": dateparse.parse_date,
    "date-time": dateparse.parse_datetime,
    "decimal": Decimal,
    "duration": _parse_duration,
    "time": _parse_time,
}
