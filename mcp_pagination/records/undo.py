"""`undo_changes`, which reverses a create or an update through the model's own code."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.changes import (
    RecordChange,
    WriteResult,
    is_history_enabled,
    is_undoing,
    to_client_json,
)
from mcp_pagination.adapters.history import (
    count_created_dependents,
    decode_changes,
    get_change_sets,
    hash_created_rows,
)
from mcp_pagination.adapters.operations import Operation, WriteOperation
from mcp_pagination.adapters.preconditions import read_current_record
from mcp_pagination.adapters.secrets import redact_json_secrets
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.exceptions import AccessDenied, ToolError, truncate_repr
from mcp_pagination.identity import get_tenant_name
from mcp_pagination.models import ChangeSet
from mcp_pagination.records.batches import BatchItem
from mcp_pagination.records.visibility import is_permitted, is_visible
from mcp_pagination.records.writes import BatchTool
from mcp_pagination.usage.history import hash_identity
from mcp_pagination.utils.json import encode, is_same_json

_REVERSE_VERBS = {"create": "delete", "update": "update"}
_MISSING = object()


class UndoChangesTool(BatchTool):
    name = "undo_changes"
    description = "Undo a create or an update, unless any of its values has changed since."
    properties = {"change_id": {"type": "string", "description": "The changeId of its result."}}
    required = ["change_id"]
    is_operator = False
    """Whether it may undo other callers' changes, as it does from the admin's call log."""

    def get_operations(self, adapter: ModelAdapter) -> Iterable[Operation | None]:
        return [adapter.get_write(verb) for verb in _REVERSE_VERBS] if is_history_enabled() else []

    def can_serve(self, request: McpRequest, adapter: ModelAdapter) -> bool:
        return self.is_operator or super().can_serve(request, adapter)

    def find_adapter(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> ModelAdapter:
        change_set = self._load_change_set(request, raw_arguments.get("change_id"))
        adapters = next(self.registry.get_candidates(change_set.model))
        if not (adapters and is_visible(request, adapters[0])):
            raise AccessDenied("The model of this change is not available to you.")
        return adapters[0]

    def find_operation(self, request: McpRequest) -> WriteOperation:
        self._change_set = self._load_change_set(request, self.arguments["change_id"])
        self._data = decode_changes(self._change_set)
        if not (self._data.is_reversible and (verb := _REVERSE_VERBS.get(self._change_set.verb))):
            raise ToolError("This change cannot be undone.")
        operation = self.adapter.get_write(verb)
        if not (operation and is_permitted(request, operation)):
            raise AccessDenied(
                f"Undoing this would {verb} rows of {self.adapter.name}, which you may not do."
            )
        return operation

    def build_items(self, request: McpRequest) -> list[BatchItem]:
        # In reverse, as a later record may have taken a unique value that an earlier one gave up.
        return [
            BatchItem(
                f"records[{index}]",
                change.id,
                change.undo_values or {},
                partial(self._check_record, request, change),
            )
            for index, change in reversed(list(enumerate(self._data.records)))
        ]

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> Any:
        change_sets = ChangeSet.objects.using(request.mcp_database.alias).filter(
            pk=self._change_set.pk
        )
        if not change_sets.filter(is_undone=False).update(is_undone=True):
            raise ToolError("This change has already been undone.")
        self.operation.lock_rows(request, [item.record_id for item in self.items])
        for name, count in count_created_dependents(self._data.records).items():
            if count > self._data.dependents.get(name, 0):
                raise ToolError(
                    "Nothing was changed. Other rows now refer to a row that this change created."
                )
        with is_undoing.set(True):
            result = super().call(request, arguments)
        return result | {"ids": result["ids"][::-1]}

    def describe_results(self, results: Sequence[WriteResult]) -> dict[str, Any]:
        for item, result in zip(self.items, results, strict=True):
            # A form may ignore or alter a value, as may the model's save().
            change = result.changes[0]
            for name, value in item.values.items():
                new_value = change.fields.get(name, [None, _MISSING])[1]
                if name in change.inline_names:
                    rows = [row for row in value if not row.get("delete")]
                    is_restored = all(
                        _is_same_value(row[key], new_row.get(key))
                        for row, new_row in zip(rows, new_value, strict=False)
                        for key in row
                    )
                else:
                    is_restored = new_value is not _MISSING and _is_same_value(value, new_value)
                if not is_restored:
                    raise ToolError(
                        f"Nothing was changed. {item.name}: the earlier value of {name!r} is "
                        "not accepted any more."
                    )
        return {}

    def _load_change_set(self, request: McpRequest, change_id: object) -> ChangeSet:
        return request.mcp_cache.get_or_compute(
            self._query_change_set, request, str(change_id).strip()
        )

    def _query_change_set(self, request: McpRequest, change_id: str) -> ChangeSet:
        change_sets = get_change_sets(request.mcp_database.alias).filter(
            server=self.registry.server
        )
        if self.is_operator:
            change_sets = change_sets.filter(tenant=get_tenant_name(request))
        else:
            change_sets = change_sets.filter(caller=hash_identity(request.mcp_caller_key))
        if not (
            change_id.isascii()
            and change_id.isalnum()
            and (change_set := change_sets.filter(pk=change_id).first())
        ):
            raise ToolError(
                f"You have no change with the id {truncate_repr(change_id)}. It may have expired."
            )
        return change_set

    def _check_record(self, request: McpRequest, change: RecordChange) -> None:
        values = to_client_json(read_current_record(request, self.adapter, change.id).json_values)
        for name, expected in change.expected.items():
            if name not in values:
                raise ToolError(f"You cannot read {name!r}, so it may have changed since.")
            if name in change.inline_names:
                rows = {str(row.get("id")): row for row in values[name]}
                is_same = all(
                    key in rows.get(str(row["id"]), ())
                    and _is_same_value(value, rows[str(row["id"])][key])
                    for row in expected
                    for key, value in row.items()
                )
            else:
                is_same = _is_same_value(expected, values[name])
            if not is_same:
                raise ToolError(
                    f"{name} has changed since. It is now {encode(values[name]).decode()[:500]}"
                )
        # The add form may have fewer fields than the row.
        if change.created_rows and not request.mcp_cache.get_or_compute(self._has_unedited_rows):
            raise ToolError("A row that this change created has been edited since.")

    def _has_unedited_rows(self) -> bool:
        return hash_created_rows(self._data.records) == self._data.digest


def _is_same_value(expected: Any, current: Any) -> bool:
    return is_same_json(_normalize_value(expected), _normalize_value(redact_json_secrets(current)))


def _normalize_value(value: Any) -> Any:
    """Reduce a related row to its id, and a time to UTC, as another caller may be undoing it."""
    match value:
        case {"id": key, **rest} if rest.keys() <= {"label"}:
            return key
        case [dict(), *_] if all(
            isinstance(item, dict) and item.keys() == {"id", "label"} for item in value
        ):
            return sorted((item["id"] for item in value), key=str)
        case str() if re.fullmatch(r"\d{4}-.*T.*(Z|[+-]\d\d:\d\d)", value):
            with suppress(ValueError, OverflowError):
                return datetime.fromisoformat(value).astimezone(UTC).isoformat()
    return value
