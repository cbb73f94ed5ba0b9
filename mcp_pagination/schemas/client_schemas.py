"""Adapts schemas for clients. The server validates values against the original schemas."""

from mcp_pagination.schemas.base import JSON_FORMAT, Schema, allow_null, rewrite_subschemas
from mcp_pagination.schemas.fields import join_sentences
from mcp_pagination.utils.json import MAX_SAFE_INTEGER

_NON_ARRAY_TYPES = ["string", "number", "boolean", "object", "null"]
# OpenAI requires `items` for an array, so a list directly in a list cannot be described.
_ANY_JSON = {"type": [*_NON_ARRAY_TYPES, "array"], "items": {"type": _NON_ARRAY_TYPES}}


def adapt_for_llm_sdks(schema: Schema) -> Schema:
    """Return a generated input schema, reduced to what every model vendor's converter accepts.

    google-genai fails on `additionalProperties: false`, and OpenAI's strict mode on any other
    value. Anthropic's converter requires a type in every subschema. None supports tuples.
    """
    schema = rewrite_subschemas(schema, adapt_for_llm_sdks)
    is_nullable = schema.pop("nullable", False)
    notes = ["Null clears it"] if is_nullable else []
    if schema.get("format") == JSON_FORMAT:
        del schema["format"]
    if (
        isinstance(value_schema := schema.pop("additionalProperties", None), dict)
        and "type" in value_schema
    ):
        notes.append(f"Each value is of type {value_schema['type']}")
    if prefix_items := schema.pop("prefixItems", None):
        notes.append(
            f"In order: {', '.join(str(item.get('type', 'any')) for item in prefix_items)}"
        )
        item_schemas = [
            item for index, item in enumerate(prefix_items) if item not in prefix_items[:index]
        ]
        schema["items"] = item_schemas[0] if len(item_schemas) == 1 else {"anyOf": item_schemas}
    if schema.get("type") == "array" and not isinstance(schema.get("items"), dict):
        schema["items"] = adapt_for_llm_sdks({})
    if not schema.keys() & {"type", "anyOf", "oneOf", "enum", "const"}:
        notes.append("Any JSON value")
        schema |= _ANY_JSON
    elif is_nullable:
        schema = allow_null(schema)
    return (
        schema | {"description": join_sentences(schema.get("description"), *notes)}
        if notes
        else schema
    )


def allow_large_integer_strings(schema: Schema) -> Schema:
    """Return an output schema that also allows a string wherever an integer may exceed 2^53."""
    schema = rewrite_subschemas(schema, allow_large_integer_strings)
    json_types = schema.get("type", [])
    json_types = [json_types] if isinstance(json_types, str) else json_types
    bounds = schema.get("enum") or [schema.get("minimum"), schema.get("maximum")]
    is_in_safe_range = all(
        type(bound) is int and abs(bound) <= MAX_SAFE_INTEGER for bound in bounds
    )
    if (
        isinstance(json_types, list)
        and "integer" in json_types
        and "string" not in json_types
        and not is_in_safe_range
    ):
        schema["type"] = [*json_types, "string"]
    return schema
