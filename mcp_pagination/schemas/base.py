"""Helpers shared by all generated JSON Schemas."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

JSON_FORMAT = "x-json"
"""The internal `format` of a JSON field's argument, which may also be sent as JSON text."""
NO_ARGUMENTS: Schema = {"type": "object", "properties": {}, "additionalProperties": False}
SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
DATA_KEYWORDS = ("default", "enum", "const", "examples")


def build_object_schema(properties: Schema, required: list[str]) -> Schema:
    schema = {**NO_ARGUMENTS, "properties": properties}
    return {**schema, "required": required} if required else schema


def add_required_properties(schema: Schema, properties: Schema) -> Schema:
    """Return the object schema with `properties` added as its first, required properties."""
    other_properties = {
        name: subschema
        for name, subschema in schema["properties"].items()
        if name not in properties
    }
    required = list(dict.fromkeys([*properties, *schema.get("required", ())]))
    return (
        schema
        | {"properties": properties | other_properties}
        | ({"required": required} if required else {})
    )


def allow_null(schema: Schema) -> Schema:
    """Return a copy of `schema` under which null is valid too."""
    null_options = {
        "enum": None,
        "anyOf": {"type": "null"},
        "oneOf": {"type": "null"},
        "type": "null",
    }
    return schema | {
        keyword: [*(value if isinstance(value, list) else [value]), null_option]
        for keyword, null_option in null_options.items()
        if (value := schema.get(keyword))
    }


def get_enum_type(options: list[Any]) -> Schema:
    """Return the `type` that the options share. Some clients reject an `enum` that has none."""
    type_names = {frozenset([str]): "string", frozenset([int]): "integer"}
    type_name = type_names.get(frozenset(map(type, options)))
    return {"type": type_name} if type_name else {}


def rewrite_subschemas(schema: Schema, rewrite: Callable[[Schema], Schema]) -> Schema:
    """Return a copy of the schema with `rewrite` applied to each schema directly inside it."""

    def rewrite_value(keyword: str, value: object) -> Any:
        if (
            keyword in DATA_KEYWORDS
            or keyword.startswith("x-")
            or not isinstance(value, dict | list)
        ):
            return value
        if isinstance(value, list):
            return [rewrite(item) if isinstance(item, dict) else item for item in value]
        if keyword in SCHEMA_MAP_KEYWORDS:
            return {
                name: rewrite(subschema) if isinstance(subschema, dict) else subschema
                for name, subschema in value.items()
            }
        return rewrite(value)

    return {keyword: rewrite_value(keyword, value) for keyword, value in schema.items()}
