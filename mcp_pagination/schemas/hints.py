"""JSON Schemas generated from type hints."""

from typing import Any

import msgspec
from msgspec import inspect as types

from mcp_pagination.exceptions import InvalidDefinition
from mcp_pagination.schemas.base import (
    Schema,
    build_object_schema,
    get_enum_type,
    rewrite_subschemas,
)


def build_hint_schema(hint: Any) -> Schema:
    schema = flatten_input_schema(msgspec.json.schema(hint))
    _add_datetime_formats(schema, types.type_info(hint))
    return schema


def flatten_input_schema(schema: Schema) -> Schema:
    """Inline each `$ref` and remove null from unions, because several clients fail on those."""
    try:
        return _normalize_input_schema(_resolve_references(schema, schema.pop("$defs", {}), ()))
    except RecursionError:
        raise InvalidDefinition("a recursive type cannot be inlined; pass `input_schema`") from None


def _add_datetime_formats(schema: Schema, type_info: types.Type) -> None:
    """Add the "date-time" format. msgspec omits it unless a zone is required; coercion adds one."""
    children: list[tuple[Schema, Any]] = []
    match type_info:
        case types.DateTimeType() if type_info.tz is not False:
            schema["format"] = "date-time"
        case types.Metadata():
            children = [(schema, type_info.type)]
        case types.UnionType():
            options = [
                option for option in type_info.types if not isinstance(option, types.NoneType)
            ]
            children = [(schema, options[0])] if len(options) == 1 else []
        case types.CollectionType():
            children = [(schema.get("items", {}), type_info.item_type)]
        case types.TupleType():
            children = list(zip(schema.get("prefixItems", ()), type_info.item_types, strict=False))
        case types.DictType():
            children = [(schema.get("additionalProperties", {}), type_info.value_type)]
        case _ if "properties" in schema:
            fields = getattr(type_info, "fields", ())
            children = [(schema["properties"][field.encode_name], field.type) for field in fields]
    for child in children:
        _add_datetime_formats(*child)


def flatten_output_schema(schema: Schema) -> Schema:
    definitions = schema.pop("$defs", {})
    try:
        return _resolve_references(schema, definitions, ())
    except RecursionError:
        return {**schema, "$defs": definitions}


def _resolve_references(schema: Schema, definitions: Schema, ancestors: tuple[str, ...]) -> Schema:
    schema = {key: value for key, value in schema.items() if key != "discriminator"}
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        if name in ancestors:
            raise RecursionError(name)
        target = {key: value for key, value in definitions[name].items() if key != "title"}
        return {**_resolve_references(target, definitions, (*ancestors, name)), **schema}
    return rewrite_subschemas(
        schema, lambda subschema: _resolve_references(subschema, definitions, ancestors)
    )


def _normalize_input_schema(schema: Schema) -> Schema:
    schema = rewrite_subschemas(schema, _normalize_input_schema)
    is_nullable = {"type": "null"} in schema.get("anyOf", ()) or None in schema.get("enum", ())
    if is_nullable and schema.get("default") is not None:
        schema["nullable"] = True  # With a default of None, null is the same as omission.
    if "anyOf" in schema:
        options = [option for option in schema.pop("anyOf") if option.get("type") != "null"]
        schema = {**options[0], **schema} if len(options) == 1 else {"anyOf": options, **schema}
    if schema.get("default", ...) is None:
        del schema["default"]
    if "enum" in schema:
        schema["enum"] = [option for option in schema["enum"] if option is not None]
        schema = {**get_enum_type(schema["enum"]), **schema}
    if "properties" in schema:
        required = schema.pop("required", [])
        schema = build_object_schema(schema["properties"], required) | schema
    return schema
