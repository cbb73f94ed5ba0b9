"""Exposes a django-filter filter set as tool arguments, and applies them to a queryset."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import QueryDict
from django.utils.dateparse import parse_date
from django_filters import OrderingFilter
from django_filters.fields import BaseCSVField
from rest_framework.request import Request

from mcp_pagination.pagination.orm.querysets import build_if_compilable
from mcp_pagination.schemas import filtersets
from mcp_pagination.schemas.filter_arguments import LIST_FIELD_CLASSES, iter_filter_arguments
from mcp_pagination.schemas.ranges import get_range_error, is_invalid_ip_address
from mcp_pagination.schemas.scalars import format_without_separators
from mcp_pagination.utils.parsing import normalize_date

_COMPARISON_LOOKUPS = ("exact", "in", "range", "gt", "gte", "lt", "lte")


class Filters:
    """The filters that one caller has. A filter set may add or remove some for each request."""

    def __init__(
        self, filterset_class: Any, queryset: QuerySet[Any], request: Request, orders: bool = True
    ) -> None:
        """If `orders` is False, the filter set's `OrderingFilter`s are omitted."""
        self._filterset_class, self._request = filterset_class, request
        self._empty_filterset = filtersets.build_filterset(
            filterset_class, QueryDict(), queryset, request
        )
        self._private_filter_names = {
            name
            for name in _get_enabled_filter_names(self._empty_filterset)
            if filtersets.has_private_choices(self._empty_filterset, name)
        }
        self._arguments = {
            name: argument
            for filter_name in _get_enabled_filter_names(self._empty_filterset)
            if orders or not isinstance(self._empty_filterset.filters[filter_name], OrderingFilter)
            for name, argument in iter_filter_arguments(
                self._empty_filterset, filter_name, filter_name in self._private_filter_names
            )
        }
        self.properties = {name: argument.schema for name, argument in self._arguments.items()}

    def get_argument_names(self, matches_path: Callable[[str], bool]) -> set[str]:
        """Return the arguments that filter or order by an ORM path which `matches_path`."""
        filters = self._empty_filterset.filters
        return {
            name
            for name, argument in self._arguments.items()
            for filter_ in [filters[argument.filter_name]]
            if any(
                map(matches_path, [filter_.field_name, *getattr(filter_, "param_map", {}).values()])
            )
        }

    def expand_date_bounds(self, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Move each upper bound that is a date without a time to the end of that day."""
        expanded_arguments = dict(raw_arguments)
        for name in raw_arguments.keys() & self._arguments:
            _, schema, lookup, _ = self._arguments[name]
            value = raw_arguments[name]
            if schema.get("items", schema).get("format") == "date-time":
                if lookup in ("lte", "gt"):
                    expanded_arguments[name] = _to_end_of_day(value)
                elif lookup == "range" and isinstance(value, list):
                    expanded_arguments[name] = [*value[:1], *map(_to_end_of_day, value[1:])]
        return expanded_arguments

    def apply(self, queryset: QuerySet[Any], arguments: Mapping[str, Any]) -> QuerySet[Any]:
        """Return `queryset` filtered by the normalized `arguments`, or raise ValidationError."""
        filterset, is_empty = self.bind_known_values(queryset, arguments)
        provided_names = sorted(arguments.keys() & self._arguments)
        if not filterset.is_valid():
            raise ValidationError(filterset.errors.as_data())
        if provided_names and build_if_compilable(lambda: filterset.qs) is None:
            raise ValidationError(
                f"One of these arguments is out of range: {', '.join(provided_names)}."
            )
        filtered_queryset: QuerySet[Any] = filterset.qs
        return filtered_queryset.none() if is_empty else filtered_queryset

    def bind_known_values(
        self, queryset: QuerySet[Any], arguments: Mapping[str, Any]
    ) -> tuple[Any, bool]:
        """Bind the filter set without unknown private values. Return (filterset, is_empty)."""
        provided_names = sorted(arguments.keys() & self._arguments)
        values = {name: self._build_form_values(name, arguments) for name in provided_names}
        filterset = self._bind_filterset(queryset, values)
        is_empty = False
        for name in self._private_filter_names.intersection(provided_names):
            values[name], matches_nothing = self._filter_known_values(filterset, name, values[name])
            is_empty |= matches_nothing
        if self._private_filter_names.intersection(provided_names):
            filterset = self._bind_filterset(queryset, values)
        return filterset, is_empty

    def _build_form_values(self, name: str, arguments: Mapping[str, Any]) -> list[str]:
        _, _, lookup, column = self._arguments[name]
        lookup = lookup or arguments.get(f"{name}_lookup", "")
        items = arguments[name] if isinstance(arguments[name], list) else [arguments[name]]
        for item in items:
            if error := _get_value_error(item, lookup, column):
                raise ValidationError({name: error})
        field = self._empty_filterset.form.fields[self._arguments[name].filter_name]
        return [
            format_without_separators(item)
            if field.localize and isinstance(item, float | Decimal)
            else str(item)
            for item in items
        ]

    def _bind_filterset(self, queryset: QuerySet[Any], values: Mapping[str, list[str]]) -> Any:
        data, form = QueryDict(mutable=True), self._empty_filterset.form
        for name, strings in values.items():
            is_csv = isinstance(form.fields[self._arguments[name].filter_name], BaseCSVField)
            # As one value, a list keeps the commas inside its items.
            data.setlist(form.add_prefix(name), [strings] if is_csv and strings else strings)  # type: ignore[list-item]
        filterset = filtersets.build_filterset(self._filterset_class, data, queryset, self._request)
        for name, strings in values.items():
            if (filter_name := self._arguments[name].filter_name) not in _get_enabled_filter_names(
                filterset
            ):
                raise ValidationError({name: "Cannot be used together with these arguments."})
            filterset.form.fields[filter_name].required &= bool(strings)
        return filterset

    def _filter_known_values(
        self, filterset: Any, name: str, values: list[str]
    ) -> tuple[list[str], bool]:
        """Return the `values` that are among the private choices, and whether no row can match."""
        filter_, field, queryset = (
            filterset.filters[name],
            filterset.form.fields[name],
            filterset.queryset,
        )
        if values == [""]:
            return values, False
        try:
            known_values = filtersets.get_known_values(field, values)
        except ValidationError as error:
            raise ValidationError({name: error}) from None
        has_missing_values = (
            len(known_values) < len(values)
            if getattr(filter_, "conjoined", False)
            else not known_values
        )
        if filtersets.has_choice_list(filter_, field) and not filter_.exclude:
            # An invalid choice is an error. Another tenant's choice must get the same error.
            value = known_values if isinstance(field, LIST_FIELD_CLASSES) else "".join(known_values)
            if has_missing_values or not filter_.filter(queryset, field.clean(value)).exists():
                raise ValidationError({name: "None of the rows that you can see has that value."})
        return known_values, has_missing_values and not filtersets.is_excluding_filter(
            filter_, field, queryset
        )


def _get_enabled_filter_names(filterset: Any) -> list[str]:
    """Return the filters with an enabled form field. Any other would silently match every row."""
    fields = filterset.form.fields
    return [name for name in filterset.filters if name in fields and not fields[name].disabled]


def _to_end_of_day(value: object) -> object:
    with suppress(ValueError):
        if isinstance(value, str) and (parsed_date := parse_date(normalize_date(value))):
            return datetime.combine(parsed_date, time.max).isoformat()
    return value


def _get_value_error(value: object, lookup: str, column: object) -> str | None:
    # A float may be compared with an integer column.
    if isinstance(value, float) and (error := get_range_error(int(value))):
        return f"The value {error}."
    if isinstance(value, str) and value.isspace():
        return "Must not be only whitespace."  # django-filter would skip the filter.
    if lookup in _COMPARISON_LOOKUPS and is_invalid_ip_address(column, value):
        return "Must be an IP address."
    if lookup.endswith("regex"):
        try:
            re.compile(str(value))
        except re.error, OverflowError, RecursionError:
            return "Must be a regular expression."
    return None
