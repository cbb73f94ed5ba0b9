"""Validates one condition's lookup and value against its field."""

import re
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from mcp_pagination.catalog.tools.summaries import check_time_zone_support
from mcp_pagination.exceptions import ToolError, suggest_names, truncate_repr
from mcp_pagination.records.paths import FieldPath
from mcp_pagination.schemas.coercion import normalize_value
from mcp_pagination.schemas.fields import build_field_schema, get_model_choices
from mcp_pagination.schemas.ranges import is_invalid_ip_address
from mcp_pagination.schemas.scalars import parse_scalar
from mcp_pagination.utils.json import to_current_timezone
from mcp_pagination.utils.parsing import normalize_date, normalize_unicode

_EQUALITY = ("exact", "in", "isnull")
_COMPARISON = (*_EQUALITY, "gt", "gte", "lt", "lte", "range")
_TEXT = ("iexact", "contains", "icontains", "startswith", "istartswith", "endswith", "iendswith")
_DATE_PARTS = ("year", "iso_year", "quarter", "month", "week", "day", "week_day", "iso_week_day")
_TIME_PARTS = ("hour", "minute", "second")
TEXT_FIELDS = (models.CharField, models.TextField, models.FileField)
_NUMBER_FIELDS = (models.IntegerField, models.FloatField, models.DecimalField, models.DurationField)
# The first match wins. Any other field has only `isnull`: a JSON lookup could find a secret in it.
_LOOKUPS_BY_FIELD_CLASS: list[tuple[Any, tuple[str, ...]]] = [
    (TEXT_FIELDS, (*_COMPARISON, *_TEXT)),
    ((*_NUMBER_FIELDS, models.DateField, models.TimeField), _COMPARISON),
    ((models.BooleanField, models.UUIDField, models.GenericIPAddressField), _EQUALITY),
]
_DAY = re.compile(r"\d{4}-\d\d?-\d\d?")

type Lookup = tuple[str, Any]
"""The names that follow a field in `filter()`, and the value."""


class UnknownLookup(ToolError):
    pass


def get_lookups(field: object) -> tuple[str, ...]:
    matches = (
        lookups for classes, lookups in _LOOKUPS_BY_FIELD_CLASS if isinstance(field, classes)
    )
    return next(matches, ("isnull",))


def parse_lookups(path: FieldPath, value: Any, connection: Any) -> list[Lookup]:
    """Return the lookups that together express the condition `path: value`."""
    field, names, prefix = path.field.column.value_field, list(path.lookups), ""
    choices = get_model_choices(path.field.column.field)
    while names and (part_field := _get_transforms(field).get(names[0])):
        if isinstance(field, models.DateTimeField):
            check_time_zone_support(connection, repr(path.text))
        field, prefix, choices = part_field, f"{prefix}{names.pop(0)}__", []
    lookup, valid_lookups = "__".join(names) or "exact", get_lookups(field)
    if value is None and lookup in ("exact", "iexact"):
        lookup, value = "isnull", True
    if lookup not in valid_lookups:
        suggestion = suggest_names(lookup, [*valid_lookups, *_get_transforms(field)])
        raise UnknownLookup(
            f"Unknown lookup {truncate_repr(lookup)} in {truncate_repr(path.text)}. {suggestion}"
        )
    if lookup == "isnull":
        return [(lookup, _parse_value(path.text, models.BooleanField(), value))]
    if lookup in _TEXT:
        return [(lookup, _parse_value(path.text, models.TextField(), value))]
    if lookup in ("in", "range"):
        value = _parse_list(path.text, lookup, value)
    if isinstance(field, models.DateTimeField):
        return _parse_datetime_lookups(path.text, field, lookup, value)

    def parse_item(item: Any) -> Any:
        item = item.get("id", item) if path.is_relation and isinstance(item, dict) else item
        if choices and lookup in _EQUALITY:
            return _match_choice(path.text, field, choices, item)
        if prefix.endswith("year__") and not 1 < _parse_value(path.text, field, item) < 9_999:
            raise _build_value_error(path.text, item, "It must be a year")
        return _parse_value(path.text, field, item)

    is_list = lookup in ("in", "range")
    return [(prefix + lookup, list(map(parse_item, value)) if is_list else parse_item(value))]


def _get_transforms(field: object) -> dict[str, Any]:
    number = models.IntegerField()
    if isinstance(field, models.DateTimeField):
        parts = dict.fromkeys([*_DATE_PARTS, *_TIME_PARTS], number)
        return {"date": models.DateField(), "time": models.TimeField(), **parts}
    if isinstance(field, models.DateField | models.TimeField):
        return dict.fromkeys(
            _DATE_PARTS if isinstance(field, models.DateField) else _TIME_PARTS, number
        )
    return {}


def _parse_list(name: str, lookup: str, value: Any) -> list[Any]:
    if not isinstance(value, list) or (lookup == "range" and len(value) != 2):
        expected = "a list" if lookup == "in" else "a list of two bounds"
        raise _build_value_error(name, value, f"It must be {expected}")
    return value


def _parse_datetime_lookups(name: str, field: Any, lookup: str, value: Any) -> list[Lookup]:
    """A date without a time stands for that whole day, in the current time zone."""
    if lookup == "range":
        bounds = zip(("gte", "lte"), value, strict=True)
        return [*_parse_datetime_lookups(name, field, *bound) for bound in bounds]
    items = value if lookup == "in" else [value]
    moments = [_parse_value(name, field, item) for item in items]
    has_day = any(_DAY.fullmatch(normalize_date(item)) for item in items)
    if lookup == "in" and has_day:
        raise _build_value_error(name, value, "For whole days, use `__date__in`")
    if lookup == "in" or not has_day:
        return [(lookup, moments if lookup == "in" else moments[0])]
    day = to_current_timezone(start := moments[0]).date()
    if day == date.max:
        raise _build_value_error(name, value, "It is out of range")
    end = _parse_value(name, field, str(day + timedelta(days=1)))
    bounds_by_lookup: dict[str, list[Lookup]] = {
        "exact": [("gte", start), ("lt", end)],
        "gt": [("gte", end)],
        "lte": [("lt", end)],
    }
    return bounds_by_lookup.get(lookup, [(lookup, start)])


def _match_choice(name: str, field: Any, choices: list[Any], value: Any) -> Any:
    """Accept a choice's value or label, in any letter case. Any other value would match nothing."""
    with suppress(ToolError):
        parsed = _parse_value(name, field, value)
        if parsed == "" or any(parsed == choice for choice, _ in choices):
            return parsed
    text = normalize_unicode(str(value)).casefold()
    for index in (0, 1):
        if (
            len(matches := [pair[0] for pair in choices if str(pair[index]).casefold() == text])
            == 1
        ):
            return matches[0]
    options = (
        str(choice) if str(choice).casefold() == str(label).casefold() else f"{choice} = {label}"
        for choice, label in choices
    )
    raise _build_value_error(name, value, suggest_names(str(value), options))


def _parse_value(name: str, field: Any, raw_value: Any) -> Any:
    schema = build_field_schema(field)
    value = raw_value
    if schema.get("format") == "decimal" and isinstance(value, str):  # As in "1,234.50".
        value = str(normalize_value(value, schema | {"type": "number"}, name))
    value = normalize_value(value, schema, name)
    json_types = {"boolean": (bool,), "integer": (int,), "number": (int, float)}
    if isinstance(field, TEXT_FIELDS) and type(value) is float:
        value = str(value)
    with suppress(ValidationError, ValueError, ArithmeticError):
        is_valid = type(value) in json_types.get(schema["type"], (str,))
        if is_valid and not is_invalid_ip_address(field, value):
            parsed = parse_scalar(field, value)
            return parsed if isinstance(field, TEXT_FIELDS) else field.to_python(parsed)
    if raw_value is None:
        raise _build_value_error(name, raw_value, "For a missing value, use `__isnull`")
    raise _build_value_error(name, raw_value, f"Its type is {schema.get('format', schema['type'])}")


def _build_value_error(name: str, value: object, advice: str) -> ToolError:
    return ToolError(
        f"{truncate_repr(name)} cannot be {truncate_repr(value)}. {advice.removesuffix('.')}."
    )
