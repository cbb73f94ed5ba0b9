"""Checks a JSON Schema before it is sent to a client, and validates values against it."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec
lazy import jsonschema_rs

from mcp_pagination.exceptions import InvalidDefinition, truncate_message
from mcp_pagination.schemas.base import DATA_KEYWORDS, SCHEMA_MAP_KEYWORDS, Schema
from mcp_pagination.utils.json import encode_lines

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_HEADER_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def check_tool(definition: Mapping[str, Any]) -> None:
    """Raise InvalidDefinition if clients would reject a tool's name or one of its schemas."""
    if not _TOOL_NAME.fullmatch(definition["name"] or ""):
        raise InvalidDefinition(f"a tool's name must match {_TOOL_NAME.pattern}")
    get_validator(definition.get("inputSchema"))
    if "outputSchema" in definition:
        get_validator(definition["outputSchema"])


def get_validator(schema: Any) -> jsonschema_rs.Validator:
    """Return the schema's validator. Raises InvalidDefinition if clients would reject it."""
    validator_or_error = _compile_schema(encode_lines([schema or {}]))
    if isinstance(validator_or_error, str):
        raise InvalidDefinition(validator_or_error)
    return validator_or_error


@lru_cache(maxsize=2048)
def _compile_schema(schema_json: bytes) -> jsonschema_rs.Validator | str:
    try:
        schema = msgspec.json.decode(schema_json)
        if not isinstance(schema, dict) or schema.get("type") != "object":
            return 'its schema must be an object with "type": "object"'
        validator = jsonschema_rs.validator_for(schema, offline=True)  # Never fetches a $ref.
        if not all(isinstance(item, dict) for item in schema.get("properties", {}).values()):
            return "each of its schema's properties must be an object"
        get_mirrored_headers(schema)
    except (ValueError, RecursionError, InvalidDefinition) as error:
        return f"its schema is invalid: {str(error).splitlines()[0][:200]}"
    return validator


def get_mirrored_headers(schema: Schema) -> dict[str, tuple[str, ...]]:
    """Return the arguments that clients mirror in HTTP headers, as {header name: argument path}."""
    headers = list(_iter_header_annotations(schema, ()))
    for name, path, json_type in headers:
        if not (isinstance(name, str) and _HEADER_TOKEN.fullmatch(name)):
            raise InvalidDefinition(f"x-mcp-header {name!r} is not a valid header name")
        if "_" in name:
            raise InvalidDefinition(f"x-mcp-header {name!r} has an underscore, so servers drop it")
        if not path or json_type not in ("string", "integer", "boolean"):
            raise InvalidDefinition(
                f"x-mcp-header {name!r} must be on a string, integer or boolean property"
            )
    if len({name.lower() for name, _, _ in headers}) < len(headers):
        raise InvalidDefinition("two properties have the same x-mcp-header")
    return {name: path for name, path, _ in headers if path}


def _iter_header_annotations(
    schema: object, path: tuple[str, ...] | None
) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each `x-mcp-header` as (name, path, type). Only nested `properties` have a path."""
    if isinstance(schema, list):
        for item in schema:
            yield from _iter_header_annotations(item, None)
    elif isinstance(schema, Mapping):
        for keyword, value in schema.items():
            if keyword == "x-mcp-header":
                yield value, path, schema.get("type")
            elif keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, Mapping):
                for name, item in value.items():
                    is_direct = keyword == "properties" and path is not None
                    yield from _iter_header_annotations(
                        item, (*(path or ()), name) if is_direct else None
                    )
            elif keyword not in DATA_KEYWORDS:
                yield from _iter_header_annotations(value, None)


def get_first_error(validator: jsonschema_rs.Validator, value: Any) -> str | None:
    for error in validator.iter_errors(value):
        path = ".".join(map(str, error.instance_path))
        message = truncate_message(error.message)
        return f"{path[:100]}: {message}" if path else message
    return None
