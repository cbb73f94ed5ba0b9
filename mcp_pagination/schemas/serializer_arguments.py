"""Converts arguments to the data that a DRF serializer takes."""

from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import BinaryField, Manager, QuerySet
from rest_framework import ISO_8601, serializers
from rest_framework.fields import get_attribute
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.settings import api_settings

from mcp_pagination.db.locks import RowLocks
from mcp_pagination.exceptions import name_errors, truncate_repr
from mcp_pagination.schemas.arguments import ArgumentParser
from mcp_pagination.schemas.base import add_required_properties
from mcp_pagination.schemas.fields import build_id_schema, is_instance_of
from mcp_pagination.schemas.scalars import format_without_separators, parse_range, parse_scalar
from mcp_pagination.schemas.serializers import MONEY_FIELD_PATH, build_input_schema, is_upload_field
from mcp_pagination.schemas.uploads import to_uploaded_file
from mcp_pagination.utils.json import get_unchanged_names

_INPUT_FORMAT_SETTINGS = {
    serializers.DateTimeField: "DATETIME_INPUT_FORMATS",
    serializers.DateField: "DATE_INPUT_FORMATS",
    serializers.TimeField: "TIME_INPUT_FORMATS",
}


class SerializerArgumentParser(ArgumentParser):
    """Parses a serializer's writable fields, which may differ by caller and by language."""

    def __init__(self, serializer_class: Any, request: Request) -> None:
        self._create_serializer = partial(serializer_class, context={"request": request})
        self._unbound_serializer = self._create_serializer()
        self.schema = build_input_schema(self._unbound_serializer)

    def validate_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        serializer = self._create_serializer(
            data=to_serializer_data(self._unbound_serializer, arguments)
        )
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)


class UpdateArgumentParser(ArgumentParser[dict[str, Any]]):
    """Parses the `id` of a row in `queryset`, and the serializer's fields for a partial update."""

    def __init__(
        self, serializer_class: Any, request: Request, queryset: QuerySet[Any], locks: RowLocks
    ) -> None:
        self._locks = locks
        self._create_serializer = partial(
            serializer_class, context={"request": request}, partial=True
        )
        self._queryset, self._unbound_serializer = queryset, self._create_serializer()
        self.schema = add_required_properties(
            build_input_schema(self._unbound_serializer), {"id": build_id_schema(queryset.model)}
        )

    def parse(self, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        if "id" not in raw_arguments:
            raise ValidationError({"id": "This argument is required."})
        pk = self.normalize_arguments({"id": raw_arguments["id"]})["id"]
        self._instance = self._locks.get_locked_object(
            partial(get_object_or_404, self._queryset, pk=pk)
        )
        serializer = self._create_serializer(self._instance)
        body = {name: value for name, value in raw_arguments.items() if name != "id"}
        self._update = split_update(body, serializer, get_writable_values(serializer))
        return super().parse(self._update.changed_arguments)

    def validate_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        data = (
            to_serializer_data(self._unbound_serializer, arguments)
            | self._update.unchanged_arguments
        )
        serializer = self._update.apply_to(self._create_serializer(self._instance, data=data))
        serializer.is_valid(raise_exception=True)
        return {"serializer": serializer}


def to_serializer_data(field: Any, value: Any, path: str = "") -> Any:
    """Return normalized arguments in a form that each of the serializer's fields reads exactly."""
    if isinstance(value, Mapping) and isinstance(field, serializers.Serializer):
        return {
            name: to_serializer_data(field.fields[name], item, f"{path}.{name}".lstrip("."))
            if name in field.fields
            else item
            for name, item in value.items()
        }
    if isinstance(value, list) and hasattr(field, "child"):
        return [to_serializer_data(field.child, item, path) for item in value]
    with name_errors(path):
        return value if value is None else _convert_value(field, value)


class Update(NamedTuple):
    """An update's arguments, split by whether they change the row."""

    changed_arguments: dict[str, Any]
    unchanged_arguments: dict[str, Any]
    """These go to the serializer as they were sent, as its `validate()` may need them."""
    stored_values: dict[str, Any]
    """The stored value for each unchanged argument."""

    def apply_to(self, serializer: Any) -> Any:
        """Make the serializer keep the stored values. Cleaning them could trim or round them."""
        for name, value in self.stored_values.items():
            if field := getattr(serializer, "fields", {}).get(name):
                field.run_validation = partial(lambda stored, data: stored, value)
        return serializer


def get_writable_values(serializer: Any) -> dict[str, Any]:
    """Return a row's data without the read-only fields, which may be hidden from the caller."""
    return {
        name: value
        for name, value in serializer.data.items()
        if not getattr(serializer.fields.get(name), "read_only", True)
    }


def split_update(
    raw_arguments: Mapping[str, Any], serializer: Any, record: Mapping[str, Any]
) -> Update:
    """Compare the arguments with `record`, a read of the row that is the serializer's instance."""
    fields, instance = serializer.fields, serializer.instance
    unchanged_names = get_unchanged_names(raw_arguments, record)
    update = Update(dict(raw_arguments), {}, {})
    for name, field in fields.items():
        # django-money ignores a currency without an amount, and resets one that is left out.
        names = (name, f"{name}_currency")
        is_sent = is_instance_of(field, MONEY_FIELD_PATH) and raw_arguments.keys() & names
        if is_sent and (money := field.get_attribute(instance)) is not None:
            stored = dict(zip(names, (str(money.amount), str(money.currency)), strict=True))
            update.changed_arguments.update(stored | update.changed_arguments)
            unchanged_names -= set(names)
    for name in unchanged_names:
        field = fields.get(name)
        is_nested = isinstance(field, serializers.BaseSerializer)
        if (
            field is None
            or field.read_only
            or (serializer.partial and (is_nested or is_upload_field(field)))
        ):
            del update.changed_arguments[name]
        elif field.source_attrs and not is_nested:
            with suppress(AttributeError, KeyError):
                if not isinstance(value := get_attribute(instance, field.source_attrs), Manager):
                    update.unchanged_arguments[name] = update.changed_arguments.pop(name)
                    update.stored_values[name] = value
    return update


def _convert_value(field: Any, value: Any) -> Any:
    if is_upload_field(field):
        return to_uploaded_file(value)
    if isinstance(field, serializers.ModelField):
        return _convert_model_value(field.model_field, value)
    parsed = parse_scalar(field, value)
    if isinstance(parsed, Decimal) and field.localize:
        return format_without_separators(parsed)
    for field_class, setting in _INPUT_FORMAT_SETTINGS.items():
        if isinstance(field, field_class):
            # Text is preferred, as the project's code may read `request.data` too.
            formats = getattr(field, "input_formats", getattr(api_settings, setting))
            return value if ISO_8601 in formats else parsed
    return value


def _convert_model_value(model_field: Any, value: Any) -> Any:
    """DRF passes the value to the model field's `to_python()`, which does not validate it."""
    is_range = hasattr(model_field, "range_type")
    if is_range and not (isinstance(value, str) and value.startswith("{")):
        return parse_range(model_field.range_type, model_field.base_field.formfield(), str(value))
    try:
        if isinstance(model_field, BinaryField):
            b64decode(value, validate=True)
        model_field.to_python(value)
    except TypeError, ValueError:
        raise ValidationError(f"This field does not accept {truncate_repr(value)}.") from None
    return value
