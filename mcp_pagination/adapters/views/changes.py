"""Finds the old and the new values of a write through a DRF view."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.db.models import Model
from rest_framework.fields import get_attribute
from rest_framework.serializers import BaseSerializer

from mcp_pagination.adapters.changes import RecordChange, build_field_changes, to_client_json
from mcp_pagination.adapters.operations import ReadOperation
from mcp_pagination.adapters.secrets import REDACTED, has_secret_name, redact_json_secrets
from mcp_pagination.catalog.access import is_item_allowed
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.transactions import Transaction, get_atomic_aliases
from mcp_pagination.exceptions import is_client_error
from mcp_pagination.schemas.serializer_arguments import get_writable_values
from mcp_pagination.schemas.serializers import is_upload_field
from mcp_pagination.signals import report_exception


def build_view_change(
    record_id: Any,
    names: Sequence[str],
    old_serializer: Any,
    new_values: Mapping[str, Any],
    record: Mapping[str, Any] | None = None,
) -> RecordChange:
    """Return the change of the fields in `names`.

    `old_serializer` has the row before an update. `record` is a read of it after the write.
    """
    old_values = {} if old_serializer is None else get_writable_values(old_serializer)
    old_values, new_values = remove_secrets(old_values, names), remove_secrets(new_values, names)
    change = RecordChange(record_id, fields=build_field_changes(old_values, new_values))
    change.fields |= {name: [REDACTED, REDACTED] for name in names if name not in new_values}
    if record is not None:
        change.label = next(
            (record[key] for key in ("title", "name", "label") if isinstance(record.get(key), str)),
            None,
        )
        change.expected = remove_secrets(record, change.fields)
        is_known = (
            set(names) <= old_values.keys() and change.fields.keys() <= change.expected.keys()
        )
        if is_known and all(_can_restore(old_serializer, name) for name in names):
            change.undo_values = {name: pair[0] for name, pair in change.fields.items()}
    return change


def remove_secrets(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return the values with these names as JSON data, without any that is named as a secret."""
    selected_values = {
        name: values[name] for name in names if name in values and not has_secret_name(name)
    }
    return redact_json_secrets(to_client_json(selected_values))  # type: ignore[no-any-return]


def read_saved_values(
    request: McpRequest, read: ReadOperation, record_id: Any
) -> Mapping[str, Any] | None:
    """Return a read of the row after a write, or None if the caller cannot read it."""
    try:
        with Transaction(get_atomic_aliases()):  # DRF marks the transaction of an error response.
            is_allowed = is_item_allowed(request, read)
            values = read.read_by_id(request, record_id).values if is_allowed else None
    except Exception as error:
        if not is_client_error(error):
            report_exception(error, request=request._request)
        return None
    return values if isinstance(values, Mapping) else None


def get_validated_values(serializer: Any, names: Iterable[str]) -> dict[str, Any]:
    """Return what the validated serializer would store for each readable field in `names`."""
    fields, values = getattr(serializer, "fields", {}), {}
    for name in names:
        if name in fields and not fields[name].write_only:
            with suppress(KeyError):
                value = get_attribute(serializer.validated_data, fields[name].source_attrs)
                is_plain = value is None or isinstance(fields[name], BaseSerializer)
                if is_upload_field(fields[name]):
                    values[name] = value and value.name
                else:
                    values[name] = (
                        serializer.initial_data[name]
                        if is_plain
                        else fields[name].to_representation(value)
                    )
    return values


def get_cascading_names(model: type[Model]) -> list[str]:
    """Return the kinds of row that a delete cascades to. A view does not reveal their number."""
    return sorted(
        {
            str(relation.related_model._meta.verbose_name_plural)
            for relation in model._meta.related_objects
            if "CASCADE" in repr(relation.on_delete)
        }
    )


def _can_restore(serializer: Any, name: str) -> bool:
    field, value = serializer.fields[name], to_client_json(serializer.data[name])
    is_nested = isinstance(field, BaseSerializer)
    return not (is_nested or is_upload_field(field)) and redact_json_secrets(value) == value
