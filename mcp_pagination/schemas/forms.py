"""Exposes a Django form's fields as arguments, and as the keys of a read's result."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

from django import forms
from django.db.models import Model
from django.utils.duration import duration_string

from mcp_pagination.exceptions import name_errors
from mcp_pagination.schemas.arguments import BaseSchemaParser
from mcp_pagination.schemas.base import Schema, build_object_schema
from mcp_pagination.schemas.fields import get_label_if_informative, join_sentences
from mcp_pagination.schemas.form_converters import Converter, MoneyConverter, get_converter
from mcp_pagination.schemas.scalars import format_without_separators
from mcp_pagination.utils.json import drop_none_values


class FormArgument:
    """One form field, with the model field that it sets, if any."""

    def __init__(self, name: str, field: forms.Field, model: type[Model] | None = None) -> None:
        self.name, self.field = name, field
        model_fields = model._meta.concrete_fields if model else ()
        self.model_field: Any = next((f for f in model_fields if f.name == name), None)
        self.converter = get_converter(field, self.model_field)

    @cached_property
    def converters(self) -> dict[str, Converter]:
        """The converter for each of the field's arguments, by the argument's name."""
        if not isinstance(self.converter, MoneyConverter):
            return {self.name: self.converter}
        amount, currency = map(get_converter, self.converter.field.fields)
        return {self.name: amount, f"{self.name}_currency": currency}

    @property
    def has_database_default(self) -> bool:
        field = self.model_field
        return bool(field and field.has_db_default() and not field.has_default())

    @property
    def is_nullable(self) -> bool:
        """Whether null clears the field. Otherwise it means that the argument is omitted."""
        field, model_field = self.field, self.model_field
        has_two_states = isinstance(field, forms.BooleanField) and not isinstance(
            field, forms.NullBooleanField
        )
        return not (field.required or has_two_states) and (
            not self._rejects_null or model_field.has_default()
        )

    @property
    def _rejects_null(self) -> bool:
        field = self.model_field
        return bool(field and not field.null and not field.empty_strings_allowed)

    def build_type_schemas(self) -> Schema:
        schemas = {name: converter.build_schema() for name, converter in self.converters.items()}
        return (
            schemas | {self.name: schemas[self.name] | {"nullable": True}}
            if self.is_nullable
            else schemas
        )

    def build_schemas(self) -> Schema:
        """Return the schema of each argument, with the field's description and limits."""
        schemas, field = self.build_type_schemas(), self.field
        schema = schemas[self.name]
        description = join_sentences(
            get_label_if_informative(field.label, self.name),
            schema.get("description"),
            field.help_text,
        )
        is_number, is_text = (
            schema.get("type") in ("integer", "number"),
            schema.get("type") == "string",
        )
        return schemas | {
            self.name: schema
            | drop_none_values(
                description=description or None,
                minimum=_get_limit(field, "min_value") if is_number else None,
                maximum=_get_limit(field, "max_value") if is_number else None,
                maxLength=_get_limit(field, "max_length") if is_text else None,
            )
        }

    def serialize(self, value: object, serialize: Callable[[Any], Any]) -> dict[str, Any]:
        """Return the keys of a read's result for the field's stored value."""
        data = self.converter.to_json(value, serialize)
        if len(self.converters) == 1:
            return {self.name: data}
        return dict(zip(self.converters, data or (None, None), strict=True))

    def to_form_value(self, arguments: Mapping[str, Any], initial: Any) -> Any:
        """Return what the field's `clean()` takes. An omitted part is taken from `initial`."""
        value = arguments.get(self.name, ...)
        if value is None:
            if not self._rejects_null:
                return self.converter.get_empty_value()
            default = self.model_field.get_default()
            return (
                self.converter.to_form_value(default)
                if isinstance(self.field, forms.JSONField)
                else default
            )
        if len(self.converters) > 1:
            value = [
                arguments.get(name, part)
                for name, part in zip(self.converters, initial, strict=True)
            ]
        return self.converter.to_form_value(value)


class FormArgumentParser(BaseSchemaParser[dict[str, Any]]):
    """Returns the form's values by field name. The form validates them, with its own messages."""

    def __init__(
        self,
        fields: Mapping[str, forms.Field],
        model: type[Model] | None,
        get_initial: Callable[[str], Any],
    ) -> None:
        self._arguments = [FormArgument(name, field, model) for name, field in fields.items()]
        self._get_initial = get_initial
        schemas = {**argument.build_type_schemas() for argument in self._arguments}
        super().__init__(build_object_schema(schemas, []))

    def normalize_arguments(self, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        arguments = dict(raw_arguments)
        for argument in self._arguments:
            if (value := arguments.get(argument.name)) is None:
                continue
            if isinstance(value, list) and len(argument.converters) == len(value) > 1:
                arguments |= zip(argument.converters, value, strict=True)
            else:
                with name_errors(argument.name):
                    arguments[argument.name] = argument.converter.canonicalize(value)
        return super().normalize_arguments(arguments)

    def validate_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        self.validate_against_schema(drop_none_values(**arguments))
        values = {}
        for argument in self._arguments:
            if arguments.keys() & argument.converters:
                with name_errors(name := argument.name):
                    values[name] = argument.to_form_value(arguments, self._get_initial(name))
        return values


def build_post_values(
    name: str, field: forms.Field, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a field's valid arguments as a browser would post them, for code that reads POST."""
    argument = FormArgument(name, field)
    is_unchecked = arguments.get(name) is False and isinstance(field.widget, forms.CheckboxInput)
    if is_unchecked or not arguments.keys() & argument.converters:
        return {}
    with name_errors(name):
        value = argument.to_form_value(arguments, [None] * len(argument.converters))
    if not isinstance(field, forms.MultiValueField):
        return {name: _format_post_value(field, value)}
    parts = zip(field.widget.widgets_names, field.fields, value, strict=True)
    return {name + suffix: _format_post_value(subfield, part) for suffix, subfield, part in parts}


def _format_post_value(field: Any, value: object) -> object:
    if isinstance(value, date | time) and not isinstance(value, datetime):
        has_fraction = getattr(value, "microsecond", 0)
        return value if has_fraction else value.strftime(next(iter(field.input_formats)))
    if isinstance(value, timedelta):
        return duration_string(value)
    is_localized_number = field.localize and isinstance(value, float | Decimal)
    return format_without_separators(value) if is_localized_number else value


def _get_limit(field: forms.Field, name: str) -> int | float | None:
    value = getattr(field, name, None)
    return value if isinstance(value, int | float) and abs(value) < 2**31 - 1 else None
