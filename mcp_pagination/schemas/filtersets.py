"""Builds django-filter filter sets that do not reveal the existence of other callers' rows.

A filter whose choices come from the database would accept another tenant's value and reject a
nonexistent one. Here both produce the same result.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from django import forms
from django.core.exceptions import FieldError, ValidationError
from django.db.models import ForeignKey, IntegerField, Model, Q, QuerySet
from django.http import QueryDict
from django.utils.choices import flatten_choices
from django_filters import (
    AllValuesFilter,
    AllValuesMultipleFilter,
    DateRangeFilter,
    FilterSet,
    NumberFilter,
    OrderingFilter,
)
from django_filters.constants import EMPTY_VALUES
from django_filters.filterset import filterset_factory
from rest_framework.request import Request

from mcp_pagination.exceptions import InvalidDefinition
from mcp_pagination.pagination.orm.querysets import has_only_added_exclusions, resolve_field
from mcp_pagination.schemas.fields import get_model_choices, get_related_key

_ALL_VALUES_FILTER_CLASSES = (AllValuesFilter, AllValuesMultipleFilter)


class _IntegerFilter(NumberFilter):  # type: ignore[misc]
    field_class = forms.IntegerField

    def get_max_validator(self) -> None:
        return None


class _ValueFilterSet(FilterSet):  # type: ignore[misc]
    # A NumberFilter would truncate 1.5 to 1.
    FILTER_DEFAULTS = FilterSet.FILTER_DEFAULTS | {
        model_field_class: {"filter_class": _IntegerFilter}
        for model_field_class in FilterSet.FILTER_DEFAULTS
        if issubclass(model_field_class, IntegerField)
    }

    @classmethod
    def filter_for_lookup(cls, field: Any, lookup_type: str) -> Any:
        # A relation is filtered by its key, which needs no query on the related table.
        while field.is_relation:
            is_key = isinstance(field, ForeignKey)
            field = field.target_field if is_key else field.related_model._meta.pk
        return super().filter_for_lookup(field, lookup_type)

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        # In one filter() call, the conditions on a to-many relation all apply to the same row.
        values_by_filter = {
            self.filters[name]: value for name, value in self.form.cleaned_data.items()
        }
        return queryset.filter(
            *(
                Q((f"{filter_.field_name}__{filter_.lookup_expr}", value))
                for filter_, value in values_by_filter.items()
                if value not in EMPTY_VALUES
            )
        )


def create_filterset_class(model: type[Model], fields: Sequence[str] | Mapping[str, Any]) -> Any:
    """Return the filter set class for a source's `filterset_fields`."""
    try:
        return filterset_factory(
            model, _ValueFilterSet, fields if isinstance(fields, Mapping) else list(fields)
        )
    except TypeError as error:
        raise InvalidDefinition(str(error)) from None


def build_filterset(
    filterset_class: Any, data: QueryDict, queryset: QuerySet[Any], request: Request
) -> Any:
    """Return a filter set whose `AllValuesFilter`s accept any value and run no query."""
    filterset = filterset_class(data, queryset=queryset, request=request)
    all_values_filters = {
        name: filter_
        for name, filter_ in filterset.filters.items()
        if isinstance(filter_, _ALL_VALUES_FILTER_CLASSES)
    }
    for filter_ in all_values_filters.values():
        filter_.label = filter_.label  # Caches the default label, which needs the real model.
        filter_.model = SimpleNamespace(_default_manager=queryset.model._base_manager.none())
    for name in all_values_filters.keys() & filterset.form.fields.keys():
        filterset.form.fields[name].valid_value = lambda value: True
    return filterset


def has_private_choices(filterset: Any, name: str) -> bool:
    """Return whether a filter's choices may come from the database, as no class declares them.

    A list that `__init__` loaded from a cache is indistinguishable from one that it hard-codes.
    """
    filter_, field = filterset.filters[name], filterset.form.fields[name]
    if not has_choice_list(filter_, field):
        return True
    if not isinstance(field, forms.ChoiceField) or isinstance(
        filter_, OrderingFilter | DateRangeFilter
    ):
        return False
    declared_values = ["", getattr(filter_, "null_value", "")]
    if declared_filter := filterset.base_filters.get(name):
        declared_values += [value for value, _ in get_declared_choices(declared_filter)]
    with suppress(FieldError):
        column: Any = resolve_field(filterset.queryset, filter_.field_name or name)
        declared_values += [value for value, _ in get_model_choices(column)]
    return not set(map(str, declared_values)).issuperset(
        str(value) for value, _ in _iter_choice_pairs(field.choices)
    )


def has_choice_list(filter_: object, field: forms.Field) -> bool:
    """Return whether the filter's choices are a list, rather than a table's keys or values."""
    return not (
        isinstance(field, forms.ModelChoiceField) or isinstance(filter_, _ALL_VALUES_FILTER_CLASSES)
    )


def get_declared_choices(filter_: Any) -> list[tuple[Any, Any]]:
    """Return a filter's (value, label) pairs, or [] if its `choices` is a callable."""
    choices = filter_.extra.get("choices")
    pairs = _iter_choice_pairs(choices) if isinstance(choices, list | tuple) else ()
    return [(getattr(value, "value", value), label) for value, label in pairs]


def get_known_values(field: Any, values: list[str]) -> list[str]:
    """Return the values that are among the field's choices. Only a malformed key is an error."""
    if not isinstance(field, forms.ModelChoiceField):
        return [value for value in values if field.valid_value(value)]
    choices: Any = field.queryset
    name, key_field = field.to_field_name or "pk", get_related_key(field)
    null_value = getattr(field, "null_value", None) if getattr(field, "null_label", None) else None
    try:
        keys = {value: key_field.to_python(value) for value in values if value != null_value}
    except ValidationError:
        raise ValidationError(f"Must be a valid {key_field.verbose_name}.") from None
    existing_keys = set(
        choices.filter(**{f"{name}__in": keys.values()}).values_list(name, flat=True)
    )
    return [
        str(keys.get(value, null_value))
        for value in values
        if value == null_value or keys[value] in existing_keys
    ]


def is_excluding_filter(filter_: Any, field: forms.Field, queryset: QuerySet[Any]) -> bool:
    """Return whether the filter excludes the rows that match a value."""
    if not (filter_.method and isinstance(field, forms.ModelChoiceField)):
        return bool(filter_.exclude)
    # Call the filter's method with an unsaved instance. The resulting queryset is never evaluated.
    choices: Any = field.queryset
    placeholder = choices.model(pk=choices.model._meta.pk.to_python(0))
    with suppress(Exception):
        is_multiple = isinstance(field, forms.ModelMultipleChoiceField)
        return has_only_added_exclusions(
            queryset, filter_.filter(queryset, [placeholder] if is_multiple else placeholder)
        )
    return False


def _iter_choice_pairs(choices: Any) -> Iterator[tuple[Any, Any]]:
    return iter(flatten_choices(iter(choices)))  # django-filter's callable choices have no len().
