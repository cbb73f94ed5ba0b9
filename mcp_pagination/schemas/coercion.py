"""Coerces raw argument values to their schema's types, before validation."""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import chain, repeat
from types import NoneType
from typing import Any

import msgspec
from django.conf import settings
from django.utils import dateparse, timezone

from mcp_pagination.exceptions import ToolError, truncate_repr
from mcp_pagination.schemas.base import JSON_FORMAT
from mcp_pagination.schemas.ranges import get_range_error
from mcp_pagination.utils.json import MAX_DEPTH, MAX_SAFE_INTEGER, RoundedFloat, is_too_deep
from mcp_pagination.utils.parsing import normalize_date, normalize_unicode, parse_integer

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?")
_GROUPED_FRACTION = re.compile(r"[+-]?\d{1,3}(,\d{3})+\.\d+")  # "1,234" is ambiguous.
_JSON_TEXT = re.compile(r'\s*[\[{]\s*["\[{]')
_JSON_TYPES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    NoneType: {"null"},
}
_MAX_CHOICES_IN_ERROR = 100
_NO_SCHEMA: Mapping[str, Any] = {}


def normalize_value(value: Any, schema: object, path: str = "") -> Any:
    """Return `value` coerced to `schema`, such as "5" to 5, with unset arguments omitted."""
    if isinstance(value, float):
        # With over 15 digits, the client's own JSON parser may have rounded it.
        is_rounded = isinstance(value, RoundedFloat) or float(f"{value:.15g}") != value
        if is_rounded and isinstance(schema, Mapping) and schema.get("format") == "decimal":
            raise _build_rounding_error(path)
        value = float(value)
    schema = _select_union_option(value, schema) if isinstance(schema, Mapping) else _NO_SCHEMA
    json_types = _get_json_types(schema)
    json_types = tuple(name for name in json_types if name != "null") or json_types
    if isinstance(value, str) and schema.get("format") == JSON_FORMAT:
        value = _parse_json_text(value, path)
    elif isinstance(value, str):
        value = _coerce_string(value, schema, json_types)
    elif isinstance(value, float) and value.is_integer() and "integer" in json_types:
        if abs(value) > MAX_SAFE_INTEGER and "number" not in json_types:
            raise _build_rounding_error(path)
        value = int(value)
    elif type(value) is int and json_types == ("string",) and "format" not in schema:
        value = str(value)  # A model that searches for 2024 means the string.
    elif (
        type(value) in (int, float)
        and json_types == ("string",)
        and schema.get("format") == "decimal"
    ):
        value = str(value)
    if isinstance(value, str | int) and value not in schema.get("enum", [value]):
        choices = ", ".join(map(str, schema["enum"][:_MAX_CHOICES_IN_ERROR]))
        suffix = ", and more in the schema" if schema["enum"][_MAX_CHOICES_IN_ERROR:] else ""
        raise ToolError(
            f"Argument {truncate_repr(path)} cannot be {truncate_repr(value)}. "
            f"Valid choices: {choices}{suffix}."
        )

    if isinstance(value, dict):
        return _normalize_object(value, schema, path)
    if isinstance(value, list):
        schemas = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
        return [
            normalize_value(item, next(schemas), f"{path}[{index}]")
            for index, item in enumerate(value)
        ]
    if error := get_range_error(value) or (
        schema.get("format") == "decimal" and _get_decimal_error(value)
    ):
        raise ToolError(f"Argument {truncate_repr(path)} {error}.")
    return value


def _build_rounding_error(path: str) -> ToolError:
    return ToolError(f"Argument {truncate_repr(path)} may have been rounded. Send it as text.")


def _parse_json_text(text: str, path: str) -> Any:
    """Models often send a JSON field's object or list as text."""
    if text.lstrip()[:1] not in ("[", "{"):
        return text
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        if not _JSON_TEXT.match(text):
            return text
        raise ToolError(f"Argument {truncate_repr(path)} is not valid JSON: {error}.") from None
    if is_too_deep(value):
        raise ToolError(f"Argument {truncate_repr(path)} is nested more than {MAX_DEPTH} deep.")
    return value


def _select_union_option(value: object, schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the union's option that matches the type of `value`, or else a schema of all types."""
    options = [
        option
        for option in schema.get("anyOf") or schema.get("oneOf", ())
        if isinstance(option, Mapping)
    ]
    if "type" in schema or not options:
        return schema
    if isinstance(value, dict):
        options = [option for option in options if _matches_union_tags(value, option)] or options
    if not all(map(_get_json_types, options)):
        return schema
    matching_options = [
        option
        for option in options
        if _JSON_TYPES[type(value)].intersection(_get_json_types(option))
    ]
    return (
        matching_options[0]
        if len(matching_options) == 1
        else {"type": [json_type for option in options for json_type in _get_json_types(option)]}
    )


def _matches_union_tags(value: dict[str, Any], option: Mapping[str, Any]) -> bool:
    """Return whether `value` has every `const` property that tags `option` in a tagged union."""
    properties = option.get("properties", {}).items()
    return all(
        value.get(name) == subschema["const"]
        for name, subschema in properties
        if isinstance(subschema, Mapping) and "const" in subschema
    )


def _get_json_types(schema: Mapping[str, Any]) -> tuple[str, ...]:
    json_type = schema.get("type", ())
    return (json_type,) if isinstance(json_type, str) else tuple(json_type)


def _normalize_object(
    raw_object: dict[str, Any], schema: Mapping[str, Any], path: str
) -> dict[str, Any]:
    properties = schema.get("properties", _NO_SCHEMA)
    additional_properties = (
        None if "patternProperties" in schema else schema.get("additionalProperties")
    )
    normalized_object = {}
    for name, value in raw_object.items():
        property_path = f"{path}.{name}" if path else name
        if "\0" in name or (additional_properties is False and name not in properties):
            raise ToolError(
                f"Unknown argument {truncate_repr(property_path)}. "
                f"Known: {', '.join(properties) or 'none'}."
            )
        is_optional = name in properties and name not in schema.get("required", ())
        if not (is_optional and _is_unset(value, properties[name])):
            normalized_object[name] = normalize_value(
                value, properties.get(name, additional_properties), property_path
            )
    return normalized_object


def _is_unset(value: object, schema: object) -> bool:
    if value is not None and value != "":
        return False
    schema = schema if isinstance(schema, Mapping) else _NO_SCHEMA
    if value is None and schema.get("nullable"):
        return False
    if "enum" in schema:
        return value not in schema["enum"]
    if value is None:
        return "null" not in _get_json_types(_select_union_option(value, schema))
    has_format = schema.get("format", "email") != "email"  # "" clears an address, like any text.
    return has_format or ("type" in schema and "string" not in _get_json_types(schema))


def _coerce_string(text: str, schema: Mapping[str, Any], json_types: tuple[str, ...]) -> Any:
    if "enum" in schema and text not in schema["enum"]:
        matches = [
            option
            for option in schema["enum"]
            if str(option).casefold() == normalize_unicode(text).casefold()
        ]
        return matches[0] if len(matches) == 1 else text
    if "format" in schema and "string" in json_types:
        return _normalize_formatted_string(text, schema["format"])
    if "string" in json_types or not json_types:
        return text
    normalized_text = normalize_unicode(text)
    if "integer" in json_types and (integer := parse_integer(normalized_text)) is not None:
        return integer
    if "number" in json_types and (
        _NUMBER.fullmatch(normalized_text) or _GROUPED_FRACTION.fullmatch(normalized_text)
    ):
        return (Decimal if schema.get("format") == "decimal" else float)(
            normalized_text.replace(",", "")
        )
    if "boolean" in json_types:
        return _BOOLEANS.get(normalized_text.lower(), text)
    if (
        normalized_text[:1] + normalized_text[-1:] in ("[]", "{}")
        and normalized_text.count("[") + normalized_text.count("{") < 64
    ):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(normalized_text)
    if (
        json_types == ("array",)
        and isinstance(items := schema.get("items"), Mapping)
        and "enum" in items
    ):
        return [text] if text in items["enum"] else text.split(",")
    return text


def _normalize_formatted_string(text: str, format_name: str) -> str:
    if format_name not in ("date-time", "date", "time", "uuid", "decimal"):
        return text
    text = normalize_date(text) if format_name.startswith("date") else normalize_unicode(text)
    with suppress(ValueError, OverflowError):
        if format_name == "date-time" and (parsed_datetime := dateparse.parse_datetime(text)):
            # A naive datetime is in the current time zone, as in a Django form.
            parsed_datetime = (
                parsed_datetime if parsed_datetime.tzinfo else timezone.make_aware(parsed_datetime)
            )
            if get_range_error(parsed_datetime):
                return ""
            return (
                parsed_datetime if settings.USE_TZ else timezone.make_naive(parsed_datetime)
            ).isoformat()
        if format_name == "date" and (parsed_date := dateparse.parse_date(text)):
            return parsed_date.isoformat()
        if format_name == "time" and re.fullmatch(r"\d\d?:\d\d", text):
            return f"{text:0>5}:00"
    return text


def _get_decimal_error(value: object) -> str | None:
    try:
        return get_range_error(Decimal(value)) if isinstance(value, str) else None
    except ArithmeticError:
        return "must be a decimal number, such as 1234.5"
