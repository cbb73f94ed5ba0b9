"""JSON Schemas for the input and output of a DRF serializer."""

from contextlib import suppress
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db.models import BinaryField
from rest_framework import serializers

from mcp_pagination.schemas.base import Schema, build_object_schema
from mcp_pagination.schemas.fields import (
    build_choices_schema,
    build_field_schema,
    build_writable_schema,
    describe_choices,
    describe_key,
    get_label_if_informative,
    is_instance_of,
    join_sentences,
)
from mcp_pagination.schemas.scalars import BINARY_SCHEMA, RANGE_SCHEMA
from mcp_pagination.schemas.uploads import build_upload_schema
from mcp_pagination.utils.json import drop_none_values

# Keyed by method, because a subclass that overrides it may return any type.
_OUTPUT_TYPES: dict[Any, str] = {
    serializers.BooleanField.to_representation: "boolean",
    serializers.IntegerField.to_representation: "integer",
    serializers.FloatField.to_representation: "number",
    serializers.CharField.to_representation: "string",
    serializers.DateField.to_representation: "string",
    serializers.DateTimeField.to_representation: "string",
    serializers.TimeField.to_representation: "string",
    serializers.FileField.to_representation: "string",
    serializers.ListField.to_representation: "array",
    serializers.ManyRelatedField.to_representation: "array",
    serializers.DictField.to_representation: "object",
}
_KEY_INPUT_METHODS = (
    serializers.PrimaryKeyRelatedField.to_internal_value,
    serializers.SlugRelatedField.to_internal_value,
    serializers.HyperlinkedRelatedField.to_internal_value,
)
MONEY_FIELD_PATH = "djmoney.contrib.django_rest_framework.fields.MoneyField"
_RECURSIVE_SCHEMA = {"description": "An object with the same fields as the one that encloses it."}
_UPLOAD_INPUT_METHODS = (
    serializers.FileField.to_internal_value,
    serializers.ImageField.to_internal_value,
)


def is_upload_field(field: Any) -> bool:
    return type(field).to_internal_value in _UPLOAD_INPUT_METHODS


def _is_recursive(field: Any) -> bool:
    """Return whether a serializer is nested in one of its own class, as `get_fields()` allows."""
    parent = field.parent
    while parent is not None and type(parent) is not type(field):
        parent = parent.parent
    return parent is not None and isinstance(field, serializers.Serializer)


def build_input_schema(field: Any) -> Schema:
    """Return the input schema of a serializer or a serializer field."""
    schema = _build_input_type_schema(field)
    is_number, is_text = schema.get("type") in ("integer", "number"), schema.get("type") == "string"
    has_default = isinstance(field.default, str | int | float) and not _is_partial(field)
    return schema | drop_none_values(
        description=join_sentences(_describe_field(field, is_input=True), schema.get("description"))
        or None,
        default=field.default if has_default else None,
        minimum=getattr(field, "min_value", None) if is_number else None,
        maximum=getattr(field, "max_value", None) if is_number else None,
        maxLength=getattr(field, "max_length", None) if is_text else None,
        nullable=field.allow_null or None,
    )


def _is_partial(field: Any) -> bool:
    return bool(getattr(field.root, "partial", False))


def _build_input_type_schema(field: Any) -> Schema:
    if is_upload_field(field):
        return build_upload_schema()
    if _is_recursive(field):
        return {"type": "object", **_RECURSIVE_SCHEMA}
    match field:
        case serializers.Serializer():
            fields = {
                name: subfield
                for name, subfield in field.fields.items()
                if not (subfield.read_only or isinstance(subfield, serializers.HiddenField))
                # Without its key, a writable nested serializer would replace the row.
                or (field.parent and name in ("id", "pk"))
            }
            required = [
                name
                for name, subfield in fields.items()
                if subfield.required and not _is_partial(field)
            ]
            properties = {name: build_input_schema(subfield) for name, subfield in fields.items()}
            currencies = {
                f"{name}_currency": {"type": "string", "description": "An ISO 4217 code."}
                for name, subfield in fields.items()
                if is_instance_of(subfield, MONEY_FIELD_PATH)
            }
            schema = build_object_schema(properties | currencies, required)
            # A serializer that overrides these methods may accept undeclared keys.
            can_have_extra_keys = any(
                getattr(type(field), name) is not getattr(serializers.Serializer, name)
                for name in ("to_internal_value", "run_validation")
            )
            return schema | {"additionalProperties": True} if can_have_extra_keys else schema
        case serializers.BaseSerializer() if not hasattr(field, "child"):
            return {"type": "object", "properties": {}}
        case serializers.ListSerializer() if field.parent:
            description = "It replaces the whole list, so a row that is left out may be deleted"
            return {
                "type": "array",
                "items": build_input_schema(field.child),
                "description": description,
            }
        case serializers.ListSerializer() | serializers.ListField():
            is_typed = type(field.child).__name__ != "_UnvalidatedField"
            return {"type": "array", "items": build_input_schema(field.child) if is_typed else {}}
        case serializers.ManyRelatedField():
            schema = {"type": "array", "items": _build_input_type_schema(field.child_relation)}
            return (
                schema | {"description": "It replaces the whole list"}
                if _is_partial(field)
                else schema
            )
        case serializers.ChoiceField():
            schema = build_choices_schema(field.choices.items())
            if field.allow_blank and schema["type"] == "string" and "" not in schema["enum"]:
                schema["enum"].append("")
            is_multiple = isinstance(field, serializers.MultipleChoiceField)
            return {"type": "array", "items": schema} if is_multiple else schema
    if isinstance(field, serializers.RelatedField):
        is_key = type(field).to_internal_value in _KEY_INPUT_METHODS
        return build_field_schema(_get_related_key(field)) if is_key else {}
    model_field = getattr(field, "model_field", field)
    if hasattr(model_field, "range_type"):
        return RANGE_SCHEMA
    if isinstance(model_field, BinaryField):
        return BINARY_SCHEMA
    return build_writable_schema(model_field)


def build_output_schema(field: Any) -> Schema:
    """Return the output schema of a serializer or a serializer field.

    It is permissive, because a client rejects a result that fails it, and any field may be null.
    """
    schema = drop_none_values(description=_describe_field(field, is_input=False) or None)
    if _is_recursive(field):
        return _RECURSIVE_SCHEMA
    method = type(field).to_representation
    if isinstance(field, serializers.Serializer):
        fields = {
            name: subfield for name, subfield in field.fields.items() if not subfield.write_only
        }
        properties = {name: build_output_schema(subfield) for name, subfield in fields.items()}
        if method is serializers.Serializer.to_representation:
            return {"type": ["object", "null"], "properties": properties, **schema}
        untyped_properties = {
            name: drop_none_values(description=subschema.get("description"))
            for name, subschema in properties.items()
        }
        return {"properties": untyped_properties, **schema}
    if method is serializers.ListSerializer.to_representation:
        return {"type": ["array", "null"], "items": build_output_schema(field.child), **schema}
    json_type = _OUTPUT_TYPES.get(method)
    if method is serializers.PrimaryKeyRelatedField.to_representation and not field.pk_field:
        json_type = (key_field := _get_related_key(field)) and build_field_schema(key_field).get(
            "type"
        )
    return {"type": [json_type, "null"], **schema} if json_type else schema


def _describe_field(field: Any, *, is_input: bool) -> str:
    relation = getattr(field, "child_relation", field)
    key_field = _get_related_key(relation)
    choices = field.choices.items() if isinstance(field, serializers.ChoiceField) else ()
    return join_sentences(
        get_label_if_informative(field.label, field.field_name or ""),
        key_field and describe_key(key_field.model, key_field.name),
        "Its URL" if isinstance(relation, serializers.HyperlinkedRelatedField) else None,
        field.help_text,
        describe_choices(choices, has_enum=is_input),
    )


def _get_related_key(field: Any) -> Any:
    """Return the related model's field that identifies the related row, or None if unknown."""
    is_by_key = isinstance(field, serializers.PrimaryKeyRelatedField) and not field.pk_field
    if not (is_by_key or isinstance(field, serializers.SlugRelatedField)):
        return None
    with suppress(AttributeError, FieldDoesNotExist):
        model = getattr(field.queryset, "model", None)
        meta = (model or field.parent.Meta.model._meta.get_field(field.source).related_model)._meta
        return meta.pk if is_by_key else meta.get_field(field.slug_field)
    return None
