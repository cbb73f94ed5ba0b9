"""What a write reports about the rows that it changed, or would change in a dry run."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

import msgspec

from mcp_pagination.conf import get_setting
from mcp_pagination.db.connections import is_write_statement, wrap_all_connections
from mcp_pagination.exceptions import ToolError
from mcp_pagination.utils.json import encode_js_safe, is_same_json


class RecordChange(msgspec.Struct, omit_defaults=True):
    """One row's change. It is stored as JSON, so its fields' names are part of a stored format."""

    id: Any = None
    label: str | None = None
    fields: dict[str, Any] = {}
    """The old and the new value of each changed field. For an inline, each is a list of rows."""
    expected: dict[str, Any] = {}
    """What a read must still return for the change to be undone."""
    undo_values: dict[str, Any] | None = None
    """The values of the update that reverses it, or None if none can. It is empty for a create."""
    inline_names: list[str] = []
    created_rows: list[tuple[str, Any]] = []
    """The model's label and the primary key of each row that undoing it would delete."""
    cascade: Any = None
    """In a dry run of a delete, what would be deleted with the row."""


class WriteResult(NamedTuple):
    value: Any
    """The result of the per-model tool."""
    changes: list[RecordChange]
    warnings: Sequence[str] = ()


class DryRunComplete(BaseException):
    """Stops a view just before it saves. A project's `except Exception` must not catch it."""


def deny_writes() -> AbstractContextManager[None]:
    """Fail a dry run whose validation writes to a database."""

    def reject_write(execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
        if is_write_statement(sql, context):
            raise ToolError("`dry_run` is not possible: this model's validation writes data.")
        return execute(sql, params, many, context)

    return wrap_all_connections(reject_write)


def is_history_enabled() -> bool:
    return bool(get_setting("HISTORY_DAYS"))


def to_client_json(value: Any) -> Any:
    """Return `value` as a client would decode it."""
    return msgspec.json.decode(encode_js_safe(value))


def build_field_changes(
    old_values: Mapping[str, Any], new_values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the old and the new value of each of `new_values` that differs."""
    pairs = (
        (name, to_client_json([old_values.get(name), value])) for name, value in new_values.items()
    )
    return {name: pair for name, pair in pairs if not is_same_json(*pair)}


is_undoing: ContextVar[bool] = ContextVar("mcp_is_undoing", default=False)
"""While it is set, text is neither trimmed nor converted between null and empty."""
