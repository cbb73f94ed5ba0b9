"""Maps model, form and serializer fields to the JSON Schemas of their values."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from django import forms
from django.conf import settings
from django.db import models
from django.utils.text import capfirst
from rest_framework import fields as drf

from mcp_pagination.pagination.orm.querysets import Column, resolve_column
from mcp_pagination.schemas.base import JSON_FORMAT, Schema, get_enum_type
from mcp_pagination.utils.html import convert_html_to_text

_MAX_DESCRIBED_CHOICES = 50


def _build_string_schema(format_name: str) -> Schema:
    return {"type": "string", "format": format_name}


# The first match wins, so subclasses come before their bases.
_SCHEMAS_BY_FIELD_CLASS: list[tuple[tuple[type, ...], Schema]] = [
    ((models.BooleanField, forms.BooleanField, drf.BooleanField), {"type": "boolean"}),
    ((models.DecimalField, drf.DecimalField), _build_string_schema("decimal")),
    ((forms.DecimalField,), {"type": "number", "format": "decimal"}),
    ((models.FloatField, forms.FloatField, drf.FloatField), {"type": "number"}),
    ((models.IntegerField, forms.IntegerField, drf.IntegerField), {"type": "integer"}),
    (
        (models.DateTimeField, forms.DateTimeField, drf.DateTimeField),
        _build_string_schema("date-time"),
    ),
    ((models.DateField, forms.DateField, drf.DateField), _build_string_schema("date")),
    ((models.TimeField, forms.TimeField, drf.TimeField), _build_string_schema("time")),
    (
        (models.DurationField, forms.DurationField, drf.DurationField),
        _build_string_schema("duration"),
    ),
    ((models.UUIDField, forms.UUIDField, drf.UUIDField), _build_string_schema("uuid")),
    ((forms.EmailField, drf.EmailField), _build_string_schema("email")),
    ((drf.DictField,), {"type": "object"}),
    ((models.JSONField, forms.JSONField, drf.JSONField), {}),
    ((drf.CharField, forms.CharField, forms.ChoiceField), {"type": "string"}),
]
_STRING_FIELD_CLASSES = (
    models.CharField,
    models.TextField,
    models.FileField,
    models.GenericIPAddressField,
)


def is_instance_of(field: object, class_path: str) -> bool:
    """Like `isinstance()`, for a class of an optional package, which this does not import."""
    return any(f"{cls.__module__}.{cls.__name__}" == class_path for cls in type(field).__mro__)


def build_writable_schema(field: object) -> Schema:
    """Return the schema of a value to store in the field. An unknown class takes any JSON."""
    if isinstance(field, models.JSONField | forms.JSONField | drf.JSONField):
        return {"format": JSON_FORMAT}
    if isinstance(field, forms.DecimalField):
        return _build_string_schema("decimal")  # As a read returns it.
    if isinstance(field, models.TimeField | forms.TimeField | drf.TimeField):
        return {"type": "string", "description": "HH:MM:SS"}  # The format "time" needs an offset.
    known_classes = [*classes for classes, _ in _SCHEMAS_BY_FIELD_CLASS]
    is_known = isinstance(field, (*known_classes, *_STRING_FIELD_CLASSES, models.ForeignKey))
    return build_field_schema(field) if is_known else {}


def build_field_schema(field: object) -> Schema:
    """Return the schema of a key's or a filter's value. An unknown class maps to a string."""
    while isinstance(field, models.ForeignKey):
        field = field.target_field
    matches = (
        schema
        for field_classes, schema in _SCHEMAS_BY_FIELD_CLASS
        if isinstance(field, field_classes)
    )
    return next(matches, {"type": "string"})


def build_choices_schema(choices: Iterable[tuple[Any, Any]]) -> Schema:
    """Return an enum schema for `choices`. Values of mixed or other types become strings."""
    values = list(dict.fromkeys(getattr(value, "value", value) for value, _ in choices))
    if set(map(type, values)) == {bool}:
        return {"type": "boolean"}
    values = values if get_enum_type(values) else list(map(str, values))
    return {"type": "string", **get_enum_type(values), "enum": values}


def get_related_key(field: Any) -> Any:
    """Return the model field by which a form's `ModelChoiceField` identifies a row."""
    meta = field.queryset.model._meta
    return meta.pk if field.to_field_name in (None, "pk") else meta.get_field(field.to_field_name)


def build_column_schema(column: Column) -> Schema:
    """Return the schema of a column's values in a result.

    Choices go in the description: a client would reject a whole page for one value outside them.
    """
    field, schema = column.value_field, build_field_schema(column.value_field)
    has_known_schema = any(
        isinstance(field, field_classes) for field_classes, _ in _SCHEMAS_BY_FIELD_CLASS
    )
    # A field with `from_db_value`, or of an unknown class, may return any type.
    if hasattr(field, "from_db_value") or not (
        has_known_schema or isinstance(field, _STRING_FIELD_CLASSES)
    ):
        schema = {}
    if schema.get("format") == "time" or (
        schema.get("format") == "date-time" and not settings.USE_TZ
    ):
        schema = {"type": "string"}  # These formats require a UTC offset.
    if schema and column.is_nullable:
        schema = schema | {"type": [schema["type"], "null"]}
    return schema | {"description": describe_column(column)}


def describe_column(column: Column) -> str:
    """Return a column's label, help text and choices, as sentences."""
    field = column.field
    if field is None:
        return capfirst(column.path.replace("_", " "))
    label = capfirst(" ".join(str(part) for part in column.labels))
    return join_sentences(label, *describe_model_field(field))


def describe_model_field(field: Any) -> list[Any]:
    """Return the parts of a model field's description, excluding its label."""
    key_name = field.target_field.name if has_alternate_key(field) else "pk"
    key_description = describe_key(field.related_model, key_name) if field.is_relation else None
    choices = get_model_choices(field)
    return [key_description, getattr(field, "help_text", None), describe_choices(choices)]


def has_alternate_key(field: object) -> bool:
    """Return whether the field is a foreign key whose `to_field` is not the primary key."""
    return isinstance(field, models.ForeignKey) and not field.target_field.primary_key


def resolve_id_column(queryset: models.QuerySet[Any], path: str) -> Column:
    """Like `resolve_column()`, but a relation's value is always the related row's primary key."""
    column = resolve_column(queryset, path)
    if has_alternate_key(column.field) and not path.endswith(column.field.attname):
        return resolve_column(queryset, f"{path}__{column.field.related_model._meta.pk.name}")
    return column


def get_model_choices(field: object) -> list[Any]:
    """Return a model field's (value, label) pairs. `flatchoices` is None on some fields."""
    return list(getattr(field, "flatchoices", None) or ())


def get_label_if_informative(label: object, name: str) -> object:
    return None if str(label or "").casefold() == name.replace("_", " ") else label


def describe_key(model: Any, name: str = "pk") -> str:
    """Return the description of a relation's value."""
    field = model._meta.pk if name == "pk" else model._meta.get_field(name)
    return f"The {field.name} of the {model._meta.verbose_name}"


def build_id_schema(model: Any, name: str = "pk") -> Schema:
    """Return the schema of the argument that identifies a row by the field `name`."""
    if name == "pk" and model.pk is not models.Model.pk:  # As for DRF's TokenProxy.
        return {"description": f"The id of the {model._meta.verbose_name}."}
    field = model._meta.pk if name == "pk" else model._meta.get_field(name)
    return build_field_schema(field) | {"description": join_sentences(describe_key(model, name))}


def describe_choices(choices: Iterable[tuple[Any, Any]], *, has_enum: bool = False) -> str:
    """Describe each value with its label. With `has_enum`, only if a label adds information."""
    pairs = [
        (getattr(value, "value", value), str(label))
        for value, label in islice(choices, 1_000)
        if value != ""
    ]
    descriptions = [
        str(value) if str(value).casefold() == label.casefold() else f"{value} = {label}"
        for value, label in pairs
    ]
    if not pairs or len(pairs) > _MAX_DESCRIBED_CHOICES:
        return ""
    return (
        ""
        if has_enum and " = " not in "".join(descriptions)
        else f"One of: {', '.join(descriptions)}"
    )


def join_sentences(*parts: object) -> str:
    """Join the distinct, non-empty `parts`, each ending with a full stop."""
    texts = dict.fromkeys(
        text for part in parts if part and (text := convert_html_to_text(part).strip())
    )
    return " ".join(text if text[-1] in ".!?。" else f"{text}." for text in texts)
