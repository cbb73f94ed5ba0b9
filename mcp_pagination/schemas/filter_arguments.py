"""The tool arguments for one django-filter filter, with their schemas."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from django import forms
from django.core.exceptions import FieldError
from django_filters import OrderingFilter
from django_filters.fields import BaseCSVField, LookupChoiceField, RangeField
from django_filters.widgets import SuffixedMultiWidget

from mcp_pagination.pagination.orm.querysets import Column, resolve_column
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.fields import (
    build_choices_schema,
    build_field_schema,
    describe_choices,
    describe_key,
    get_model_choices,
    get_related_key,
    join_sentences,
)
from mcp_pagination.schemas.filtersets import get_declared_choices

LIST_FIELD_CLASSES = (BaseCSVField, forms.MultipleChoiceField, forms.ModelMultipleChoiceField)

_MAX_LIST_ITEMS = 500


class FilterArgument(NamedTuple):
    filter_name: str
    schema: Schema
    lookup: str
    """Empty if another argument selects the lookup."""
    column: Any
    """The model field that the argument is compared with, if known."""


def iter_filter_arguments(
    filterset: Any, name: str, is_private: bool
) -> Iterator[tuple[str, FilterArgument]]:
    """Yield a filter's arguments by name. A private filter's choices are not listed."""
    filter_, field = filterset.filters[name], filterset.form.fields[name]
    column = _resolve_filter_column(filterset, filter_)
    value_field = column and column.value_field
    description_parts = _describe_filter(name, filter_, field, column)
    if isinstance(field, forms.MultiValueField):
        for argument_name, subfield, lookup in _iter_subfields(name, field):
            choices: Any = subfield.choices if isinstance(subfield, forms.ChoiceField) else ()
            schema = _build_argument_schema(
                subfield, [pair for pair in choices if pair[0] != ""], description_parts
            )
            yield (
                argument_name,
                FilterArgument(name, schema, lookup, None if choices else value_field),
            )
        return
    choices = [] if is_private else get_declared_choices(filter_)
    if column and filter_.lookup_expr == "in" and not isinstance(field, forms.ChoiceField):
        choices = get_model_choices(column.field)
    if getattr(field, "null_label", None) is not None:
        null_choice = (field.null_value, field.null_label)
        description_parts += [] if choices else [f'"{null_choice[0]}" = {null_choice[1]}']
        choices += [null_choice] if choices else []
    schema = _build_argument_schema(field, choices, description_parts)
    if isinstance(field, LIST_FIELD_CLASSES):
        # django-filter treats an empty list as no filter.
        array_keywords = {
            "minItems": 1,
            "maxItems": _MAX_LIST_ITEMS,
            "description": schema.pop("description"),
        }
        schema = {"type": "array", "items": schema, **array_keywords}
    yield name, FilterArgument(name, schema, str(filter_.lookup_expr), value_field)


def _iter_subfields(name: str, field: Any) -> Iterator[tuple[str, Any, str]]:
    """Yield the argument name, form field and lookup for each subfield of a MultiValueField."""
    for index, subfield in enumerate(field.fields):
        argument_name, lookup = f"{name}_{index}", "exact"
        if isinstance(field.widget, SuffixedMultiWidget):
            argument_name = field.widget.suffixed(name, field.widget.suffixes[index])
        if isinstance(field, RangeField):
            lookup = ("gte", "lte")[index]
        yield argument_name, subfield, "" if isinstance(field, LookupChoiceField) else lookup


def _build_argument_schema(
    field: forms.Field, choices: list[Any], description_parts: list[Any]
) -> Schema:
    is_key = (
        isinstance(field, forms.ModelChoiceField) and getattr(field, "null_label", None) is None
    )
    schema = (
        build_choices_schema(choices)
        if choices
        else build_field_schema(get_related_key(field) if is_key else field)
    )
    return schema | {
        "description": join_sentences(*description_parts, describe_choices(choices, has_enum=True))
    }


def _resolve_filter_column(filterset: Any, filter_: Any) -> Column | None:
    if not (filter_.method or isinstance(filter_, OrderingFilter)):
        with suppress(FieldError):
            return resolve_column(filterset.queryset, filter_.field_name)
    return None


def _describe_filter(
    name: str, filter_: Any, field: forms.Field, column: Column | None
) -> list[Any]:
    label = name if not field.label or "[invalid name]" in str(field.label) else field.label
    # django-filter's default help text for a CSV field is about commas, and does not apply.
    description_parts = [label, None if isinstance(field, BaseCSVField) else field.help_text]
    model_field = column and column.field
    if isinstance(field, forms.ModelChoiceField):
        description_parts.append(
            describe_key(get_related_key(field).model, get_related_key(field).name)
        )
    elif model_field and model_field.is_relation and filter_.lookup_expr != "isnull":
        description_parts.append(describe_key(model_field.related_model, column.value_field.name))  # type: ignore[union-attr]
    return [*description_parts, getattr(model_field, "help_text", None)]
