"""Converts a changelist's filters to tool parameters."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from django import forms
from django.contrib import admin
from django.contrib.admin.utils import get_fields_from_path
from django.core.exceptions import ValidationError
from django.db import models
from django.http import HttpRequest

from mcp_pagination.exceptions import truncate_repr
from mcp_pagination.pagination.orm.querysets import has_same_conditions
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.fields import (
    build_choices_schema,
    build_field_schema,
    describe_choices,
    describe_column,
    get_model_choices,
    join_sentences,
    resolve_id_column,
)
from mcp_pagination.schemas.ranges import is_invalid_ip_address

_BUILTIN_FILTER_CLASSES = (
    admin.AllValuesFieldListFilter,
    admin.BooleanFieldListFilter,
    admin.ChoicesFieldListFilter,
    admin.DateFieldListFilter,
    admin.RelatedFieldListFilter,
)
_MAX_LISTED_CHOICES = 100


class FilterParameter(NamedTuple):
    name: str
    """The name of the query parameter in the changelist's URL."""
    schema: Schema
    spec: Any = None
    """The custom filter that reads the parameter, or None for a lookup that ChangeList applies."""
    choices: frozenset[str] = frozenset()
    field: Any = None


def get_lookup_path(entry: object, model: type[models.Model]) -> str | None:
    """Return the field path of a `list_filter` entry that only applies lookups, or else None.

    Such a filter is never instantiated: it would load all its choices, and with fewer than two it
    would not filter at all.
    """
    if callable(entry):
        return None
    path, filter_class = entry if isinstance(entry, list | tuple) else (entry, None)
    if not isinstance(path, str):
        return None
    if filter_class is None:
        field = get_fields_from_path(model, path)[-1]
        filter_class = next(
            cls
            for matches_field, cls in admin.FieldListFilter._field_list_filters  # type: ignore[attr-defined]
            if matches_field(field)
        )
    method_names = ("__init__", "queryset", "expected_parameters")
    is_builtin = any(
        all(getattr(filter_class, name, None) is getattr(cls, name) for name in method_names)
        for cls in _BUILTIN_FILTER_CLASSES
    )
    return path if is_builtin else None


def get_filter_parameters(changelist: Any) -> dict[str, FilterParameter]:
    """Return the changelist's filter parameters, keyed by tool argument name."""
    parameters: dict[str, FilterParameter] = {}
    is_readable = changelist.model_admin.mcp_rules.is_readable
    for path in [*changelist.lookup_paths, *filter(None, [changelist.date_hierarchy])]:
        if is_readable(path):
            parameters |= _iter_lookup_parameters(changelist.root_queryset, path)
    for spec in changelist.filter_specs:
        parameters |= {
            parameter.name: parameter
            for parameter in _iter_custom_parameters(spec)
            if is_readable(getattr(spec, "field_path", parameter.name), is_text=False)
        }
    return parameters


def validate_filter_values(
    parameters: Mapping[str, FilterParameter], arguments: Mapping[str, Any]
) -> None:
    """Reject a value that a filter does not accept, because most filters would ignore it."""
    for name in arguments.keys() & parameters.keys():
        parameter, value = parameters[name], arguments[name]
        if parameter.choices and str(value) not in parameter.choices:
            raise ValidationError(
                {name: f"{truncate_repr(value)} is not one of the filter's choices."}
            )
        if parameter.spec and not str(value).strip():
            raise ValidationError({name: "Must not be empty."})
        if is_invalid_ip_address(parameter.field, value):
            raise ValidationError({name: f"Must be an IP address, not {truncate_repr(value)}."})


def check_filters_applied(
    changelist: Any, request: HttpRequest, parameters: list[FilterParameter]
) -> None:
    """Raise ValidationError if a custom filter ignored one of `parameters`."""
    specs = {name: spec for spec in changelist.filter_specs for name in spec.expected_parameters()}
    for name, _, _, choices, _ in parameters:
        if name not in specs:
            raise ValidationError({name: "Cannot be used together with these arguments."})
        form = getattr(specs[name], "form", None)
        if isinstance(form, forms.BaseForm) and form.errors:
            raise ValidationError(form.errors.as_data())
        queryset = changelist.root_queryset
        filtered_queryset = queryset if choices else specs[name].queryset(request, queryset)
        if not choices and (
            filtered_queryset is None or has_same_conditions(queryset, filtered_queryset)
        ):
            parameter_names = ", ".join(specs[name].expected_parameters())
            raise ValidationError(
                {name: f"The filter ignored this value. Its parameters are: {parameter_names}."}
            )


def _iter_lookup_parameters(
    queryset: models.QuerySet[Any], path: str
) -> Iterator[tuple[str, FilterParameter]]:
    column = resolve_id_column(queryset, path)
    field, metadata = column.value_field, {"description": describe_column(column)}
    choices = get_model_choices(column.field)
    is_listed = 0 < len(choices) <= _MAX_LISTED_CHOICES
    schema = (
        build_choices_schema(choice for choice in choices if choice[0] is not None)
        if is_listed
        else build_field_schema(field)
    )
    if isinstance(field, models.DateField):
        for lookup, bound_description in (("gte", "From this on"), ("lt", "Before this")):
            bound_schema = schema | {
                "description": join_sentences(metadata["description"], bound_description)
            }
            yield f"{path}__{lookup}", FilterParameter(f"{path}__{lookup}", bound_schema)
    else:
        is_relation = column.field and column.field.is_relation
        key_suffix = f"__{column.field.target_field.name}" if is_relation else ""
        allowed_values = frozenset(str(value) for value, _ in choices if not is_listed)
        yield (
            path,
            FilterParameter(
                f"{column.path}{key_suffix}__exact", schema | metadata, None, allowed_values, field
            ),
        )
    if column.is_nullable:
        metadata = {
            "description": f"Whether it has no {column.labels[-1] if column.labels else path}."
        }
        yield f"{path}__isnull", FilterParameter(f"{path}__isnull", {"type": "boolean"} | metadata)


def _iter_custom_parameters(spec: Any) -> Iterator[FilterParameter]:
    form_fields = getattr(getattr(spec, "form", None), "fields", {})
    choices = []
    if isinstance(spec, admin.SimpleListFilter):
        choices = [
            (str(choice[0]), choice[1])
            for choice in spec.lookup_choices
            if len(choice) == 2 and choice[0] not in ("", None)
        ]
        if len(choices) < 2 and spec.template != admin.ListFilter.template:
            choices = []  # It renders a text input, and has a dummy choice only to be displayed.
    elif isinstance(spec, admin.EmptyFieldListFilter):
        choices = [("1", "Empty"), ("0", "Not empty")]
    is_listed = 0 < len(choices) <= _MAX_LISTED_CHOICES
    for name in filter(None, spec.expected_parameters()):
        schema = (
            build_choices_schema(choices)
            if is_listed
            else _infer_parameter_schema(name, spec, form_fields)
        )
        name_label = None if choices else name.replace("__", " ").replace("_", " ").capitalize()
        description = join_sentences(
            str(spec.title).capitalize(), name_label, describe_choices(choices, has_enum=True)
        )
        allowed_values = frozenset(value for value, _ in choices)
        yield FilterParameter(name, schema | {"description": description}, spec, allowed_values)


def _infer_parameter_schema(
    name: str, spec: admin.ListFilter, form_fields: Mapping[str, Any]
) -> Schema:
    """Infer the schema of a parameter without choices from its form field or model field."""
    field = getattr(spec, "field", None)
    if name.endswith("__isnull"):
        return {"type": "boolean"}
    if isinstance(field, models.DateTimeField) and name.endswith(("_0", "_1")):
        return build_field_schema(models.DateField() if name.endswith("_0") else models.TimeField())
    if (
        name.endswith("__exact")
        and 0 < len(choices := get_model_choices(field)) <= _MAX_LISTED_CHOICES
    ):
        return build_choices_schema(choices)
    has_typed_field = (
        isinstance(field, models.DateField | models.IntegerField) and "__in" not in name
    )
    return build_field_schema(form_fields.get(name, field if has_typed_field else None))
