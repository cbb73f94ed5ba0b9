"""Converts a form's schema to the field types that `elicitation/create` allows."""

from mcp_pagination.exceptions import InvalidDefinition
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.fields import join_sentences

_SUPPORTED_FORMATS = ("date", "date-time", "email", "uri")
_FORMAT_DESCRIPTIONS = {
    "uuid": "A UUID",
    "decimal": "A number, as in 1234.50",
    "duration": "A duration, as in PT1H30M",
    "time": "A time, as in 14:30:00",
}


def build_elicitation_field(name: str, schema: Schema) -> Schema:
    """Return a field's elicitation schema. Raises InvalidDefinition for an unsupported type."""
    field = {keyword: value for keyword, value in schema.items() if keyword != "nullable"}
    if field.get("format", "date") not in _SUPPORTED_FORMATS and (
        hint := _FORMAT_DESCRIPTIONS.get(field.pop("format"))
    ):
        field["description"] = join_sentences(field.get("description"), hint)
    if "enum" in field:
        field |= {"type": "string", "enum": list(map(str, field["enum"]))}
        field |= {"default": str(field["default"])} if "default" in field else {}
    items = field.get("items", {})
    if field.get("type") == "array" and (
        "enum" in items or all("const" in option for option in items.get("anyOf", [{}]))
    ):
        field["items"] = build_elicitation_field(name, items) if "enum" in items else items
        field |= {"default": list(map(str, field["default"]))} if "default" in field else {}
    elif field.get("type") not in ("string", "integer", "number", "boolean"):
        raise InvalidDefinition(
            f"A form cannot ask for {name!r}. A field must be a string, a number, a boolean, "
            "a date, a choice or a list of choices. Unions and other lists are not supported."
        )
    return field
