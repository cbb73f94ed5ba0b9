"""One converter for each kind of form field. It defines the schema, the read and the write."""

import json
from base64 import b64decode
from collections.abc import Callable
from itertools import islice
from types import SimpleNamespace
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import models
from django.utils.choices import flatten_choices
lazy from taggit.utils import edit_string_for_tags

from mcp_pagination.exceptions import truncate_repr
from mcp_pagination.schemas.base import Schema, allow_null
from mcp_pagination.schemas.fields import (
    build_choices_schema,
    build_field_schema,
    build_writable_schema,
    describe_choices,
    describe_key,
    get_related_key,
)
from mcp_pagination.schemas.scalars import BINARY_SCHEMA, RANGE_SCHEMA, parse_range, parse_scalar
from mcp_pagination.schemas.uploads import build_upload_schema, to_uploaded_file
from mcp_pagination.utils.json import to_current_timezone

_MAX_ENUM_CHOICES = 100


class CompressedParts(list[Any]):
    """The parts for a `MultiValueField` to validate, and the value that they must compress to."""

    def __init__(self, parts: list[Any], value: object) -> None:
        super().__init__(parts)
        self.value = value


class Converter:
    """Converts a scalar. For an unknown field class, it passes any JSON through."""

    def __init__(self, field: Any) -> None:
        self.field = field

    def build_schema(self) -> Schema:
        return build_writable_schema(self.field)

    def to_json(self, value: Any, serialize: Callable[[Any], Any]) -> Any:
        """Return a stored value as a read returns it. `serialize` converts any other object."""
        return serialize(value)

    def canonicalize(self, raw_value: Any) -> Any:
        """Return an alternative representation of an argument in the form that the schema has."""
        return raw_value

    def to_form_value(self, value: Any) -> Any:
        """Return what the field's `clean()` takes, for a valid argument that is not null."""
        return parse_scalar(self.field, value)

    def get_empty_value(self) -> Any:
        """Return what the field's `clean()` takes for null."""
        return None


class _ChoiceConverter(Converter):
    def build_schema(self) -> Schema:
        flat_choices: Any = flatten_choices(iter(self.field.choices))
        pairs = (pair for pair in flat_choices if pair[0] not in ("", None))
        choices = list(islice(pairs, _MAX_ENUM_CHOICES + 1))
        is_listed = 0 < len(choices) <= _MAX_ENUM_CHOICES
        schema = build_choices_schema(choices) if is_listed else {"type": "string"}
        if isinstance(self.field, forms.MultipleChoiceField):
            schema = {"type": "array", "items": schema}
        description = describe_choices(choices, has_enum=True) if is_listed else ""
        return schema | {"description": description} if description else schema

    def canonicalize(self, raw_value: Any) -> Any:
        # The schema has the choices of a float field as text.
        return str(raw_value) if isinstance(raw_value, float) else raw_value


class _RelationConverter(Converter):
    """A related row is identified by its primary key, whatever the field's `to_field_name` is."""

    def build_schema(self) -> Schema:
        model = self.field.queryset.model
        schema = build_field_schema(model._meta.pk)
        if isinstance(self.field, forms.ModelMultipleChoiceField):
            schema = {"type": "array", "items": schema}
        return schema | {"description": describe_key(model)}

    def canonicalize(self, raw_value: Any) -> Any:
        if isinstance(raw_value, list):
            return list(map(self.canonicalize, raw_value))
        return raw_value.get("id", raw_value) if isinstance(raw_value, dict) else raw_value

    def to_form_value(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.to_form_value, value))
        key_field = get_related_key(self.field)
        if key_field.primary_key or value == "":
            return value
        if (obj := self.field.queryset.filter(pk=value).first()) is None:
            raise ValidationError(f"{truncate_repr(value)} is not one of the available choices.")
        return getattr(obj, key_field.attname)


class _FileConverter(Converter):
    def build_schema(self) -> Schema:
        return build_upload_schema()

    def to_form_value(self, value: Any) -> Any:
        return to_uploaded_file(value)

    def get_empty_value(self) -> bool:
        return False  # As from the "Clear" checkbox.


class _JsonConverter(Converter):
    def to_form_value(self, value: Any) -> str:
        return json.dumps(value)


class _BinaryConverter(Converter):
    def build_schema(self) -> Schema:
        return BINARY_SCHEMA

    def to_form_value(self, value: str) -> str:
        try:
            b64decode(value, validate=True)
        except ValueError:
            raise ValidationError("Must be base64.") from None
        return value


class _HStoreConverter(Converter):
    def build_schema(self) -> Schema:
        return {"type": "object", "additionalProperties": {"type": ["string", "null"]}}


class _ArrayConverter(Converter):
    def build_schema(self) -> Schema:
        size = getattr(self.field, "size", None)  # A SplitArrayField has exactly so many items.
        schema = {"type": "array", "items": get_converter(self.field.base_field).build_schema()}
        return schema | {"minItems": size, "maxItems": size} if size else schema

    def to_form_value(self, value: list[Any]) -> list[Any]:
        return list(map(get_converter(self.field.base_field).to_form_value, value))


class _TagsConverter(Converter):
    """django-taggit's field, which parses one string."""

    def build_schema(self) -> Schema:
        return {"type": "array", "items": {"type": "string"}}

    def to_json(self, value: Any, serialize: Callable[[Any], Any]) -> Any:
        return sorted(getattr(tag, "name", tag) for tag in value or ())

    def canonicalize(self, raw_value: Any) -> Any:
        is_tag_string = isinstance(raw_value, str) and raw_value.strip()[:1] not in ("", "[")
        return self.field.clean(raw_value) if is_tag_string else raw_value

    def to_form_value(self, value: list[str]) -> str:
        text: str = edit_string_for_tags([SimpleNamespace(name=name) for name in value])
        if value and set(self.field.clean(text)) != set(value):
            raise ValidationError(f"The admin's tag syntax cannot express {truncate_repr(value)}.")
        return text


class _MultiValueConverter(Converter):
    """A list with one item for each subfield."""

    def build_schema(self) -> Schema:
        schemas = [get_converter(subfield).build_schema() for subfield in self.field.fields]
        if not self.field.require_all_fields:
            schemas = list(map(allow_null, schemas))
        return {
            "type": "array",
            "prefixItems": schemas,
            "minItems": len(schemas),
            "maxItems": len(schemas),
        }

    def to_json(self, value: Any, serialize: Callable[[Any], Any]) -> Any:
        if value is None or not isinstance(self.field.widget, forms.MultiWidget):
            return serialize(value)
        return serialize(value if isinstance(value, list) else self.field.widget.decompress(value))

    def to_form_value(self, value: Any) -> Any:
        return [
            None if part is None else get_converter(subfield).to_form_value(part)
            for subfield, part in zip(self.field.fields, value, strict=True)
        ]

    def get_empty_value(self) -> list[None]:
        return [None] * len(self.field.fields)


class _SplitDateTimeConverter(_MultiValueConverter):
    def build_schema(self) -> Schema:
        return build_field_schema(forms.DateTimeField())

    to_json = Converter.to_json

    def to_form_value(self, value: str) -> Any:
        if isinstance(parsed := parse_scalar(forms.DateTimeField(), value), str):
            raise ValidationError(f"{truncate_repr(value)} is not an ISO 8601 date and time.")
        # The parts alone are ambiguous in the hour that daylight saving time repeats.
        local = to_current_timezone(parsed)
        return CompressedParts([local.date(), local.time()], local)


class _RangeConverter(_MultiValueConverter):
    def build_schema(self) -> Schema:
        return RANGE_SCHEMA

    to_json = Converter.to_json

    def canonicalize(self, raw_value: Any) -> Any:
        if not (isinstance(raw_value, list) and len(raw_value) == 2):
            return raw_value
        opening, closing = self.field.range_kwargs.get("bounds", "[)")
        return (
            opening + ",".join("" if bound is None else str(bound) for bound in raw_value) + closing
        )

    def to_form_value(self, value: str) -> Any:
        if not value:
            return self.get_empty_value()
        bounds = parse_range(self.field.range_type, self.field.fields[0], value)
        return CompressedParts([bounds.lower, bounds.upper], bounds)


class MoneyConverter(_MultiValueConverter):
    """django-money's field. Its amount and its currency are two arguments, as in its DRF field."""


_CONVERTERS_BY_CLASS_PATH: dict[str, type[Converter]] = {
    "django.contrib.postgres.forms.array.SimpleArrayField": _ArrayConverter,
    "django.contrib.postgres.forms.array.SplitArrayField": _ArrayConverter,
    "django.contrib.postgres.forms.hstore.HStoreField": _HStoreConverter,
    "django.contrib.postgres.forms.ranges.BaseRangeField": _RangeConverter,
    "djmoney.forms.fields.MoneyField": MoneyConverter,
    "taggit.forms.TagField": _TagsConverter,
    "django.forms.fields.SplitDateTimeField": _SplitDateTimeConverter,
    "django.forms.fields.MultiValueField": _MultiValueConverter,
    "django.forms.fields.FileField": _FileConverter,
    "django.forms.fields.JSONField": _JsonConverter,
    "django.forms.models.ModelChoiceField": _RelationConverter,
    "django.forms.fields.ChoiceField": _ChoiceConverter,
}


def get_converter(field: forms.Field, model_field: object = None) -> Converter:
    """Return the converter of the field's nearest base class that has one."""
    if isinstance(model_field, models.BinaryField) and type(field) is forms.CharField:
        return _BinaryConverter(field)
    for cls in type(field).__mro__:
        if converter_class := _CONVERTERS_BY_CLASS_PATH.get(f"{cls.__module__}.{cls.__name__}"):
            return converter_class(field)
    return Converter(field)
