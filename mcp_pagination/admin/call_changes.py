"""The rows of a logged call, as far as the operator may view them, and the undoing of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db import Error as DatabaseError
from django.http import HttpRequest
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.changes import RecordChange
from mcp_pagination.adapters.operations import ReadOperation
from mcp_pagination.adapters.secrets import REDACTED
from mcp_pagination.admin.impersonation import run_as_user
from mcp_pagination.catalog import access
from mcp_pagination.catalog.collections import ItemCollection
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.db.transactions import Transaction, get_atomic_aliases
from mcp_pagination.exceptions import UnknownItem, get_error_message, is_client_error
from mcp_pagination.identity import get_account_key, get_tenant_name
from mcp_pagination.models import Call, ChangeSet
from mcp_pagination.records.undo import UndoChangesTool
from mcp_pagination.records.visibility import is_permitted
from mcp_pagination.servers import get_servers
from mcp_pagination.usage.history import hash_identity
from mcp_pagination.usage.log import record_usage
from mcp_pagination.utils.json import as_text

ROWS_PER_PAGE = 50
_MAX_VALUE_LENGTH = 1_000


class FieldChange(NamedTuple):
    name: str
    old: str
    new: str


@dataclass
class RowReport:
    id: str
    url: str | None = None
    label: str | None = None
    fields: list[FieldChange] = field(default_factory=list)
    is_visible: bool = False


def find_call_adapter(call: Call) -> ModelAdapter | None:
    server = get_servers().get(call.server)
    return next(iter(next(server.models.get_candidates(call.model))), None) if server else None


def run_as_operator[T](
    request: HttpRequest,
    server_name: str,
    callback: Callable[[McpRequest], T],
    *,
    rollback: bool = True,
) -> T:
    username = request.user.get_username()
    return run_as_user(
        request, get_servers()[server_name], username, None, None, callback, rollback=rollback
    )


def build_row_reports(
    request: HttpRequest,
    adapter: ModelAdapter,
    change_set: ChangeSet | None,
    changes: Sequence[RecordChange],
) -> list[RowReport]:
    """Read each row as the operator. A value is shown only if that read has its field."""

    def build_reports(mcp_request: McpRequest) -> list[RowReport]:
        is_same_tenant = not change_set or change_set.tenant == get_tenant_name(mcp_request)
        read = adapter.read if is_same_tenant and is_permitted(mcp_request, adapter.read) else None
        is_own_call = change_set and change_set.owner == hash_identity(get_account_key(mcp_request))
        # A deleted row's permissions cannot be checked.
        shows_deleted = bool(read and (is_own_call or getattr(request.user, "is_superuser", False)))
        return [_build_report(mcp_request, read, change, shows_deleted) for change in changes]

    def run_dry(mcp_request: McpRequest) -> list[RowReport]:
        lists = get_servers()[adapter.server].lists
        return access.run_item_dry(
            mcp_request,
            lists,
            "tools/list",
            lambda item: build_reports(mcp_request),
            timeout_seconds=20,
        )

    return run_as_operator(request, adapter.server, run_dry)


def undo_change(request: HttpRequest, change_set: ChangeSet) -> str | None:
    """Undo the change as the operator, and log that. Return an error message if it is rejected."""
    server = get_servers()[change_set.server]
    tool, tools = (
        UndoChangesTool(server.models),
        ItemCollection[Tool](server.name, "tools/list", "tools", "tool"),
    )
    tool.is_operator = True
    tools.add_function(tool)
    arguments = {"change_id": change_set.id}

    def run_undo(mcp_request: McpRequest) -> str | None:
        mcp_request.start_message(client_name="Django admin")

        def run_tool(bound_tool: Tool) -> object:
            return bound_tool.run(
                mcp_request, bound_tool.get_argument_parser(mcp_request), arguments
            )

        try:
            access.run_item(mcp_request, tools, tool.name, run_tool, arguments)
        except UnknownItem:
            return _("Writes, or undoing them, are switched off.")
        except Exception as error:
            if not is_client_error(error):
                raise
            return get_error_message(error)
        finally:
            if event := mcp_request.mcp_call.usage_event:
                record_usage(event, mcp_request.user, "Django admin", 0, mcp_request.mcp_database)
        return None

    return run_as_operator(request, server.name, run_undo, rollback=False)


def _build_report(
    request: McpRequest, read: ReadOperation | None, change: RecordChange, shows_deleted: bool
) -> RowReport:
    report = RowReport("" if change.id is None else str(change.id))
    if read is None or change.id is None:
        return report
    try:
        with Transaction(get_atomic_aliases()):
            record = read.read_by_id(request, change.id)
    except DatabaseError:
        raise
    except Exception:
        report.label = change.label if shows_deleted else None
        return report
    values = record.json_values if isinstance(record.json_values, Mapping) else {}
    report.is_visible, report.url = True, read.get_url(request, change.id)
    report.label = record.title or (change.label if shows_deleted else None)
    for name, pair in change.fields.items():
        if name in change.inline_names and name in values:
            pair = [_filter_inline_rows(rows, values[name], shows_deleted) for rows in pair]
        if name in values or pair == [REDACTED, REDACTED]:
            report.fields.append(FieldChange(name, *map(_format_value, pair)))
    return report


def _filter_inline_rows(rows: list[Any], current_rows: list[Any], shows_deleted: bool) -> list[Any]:
    keys_by_id = {str(row.get("id")): row.keys() for row in current_rows}
    filtered_rows = []
    for row in rows:
        deleted_row_keys = next(iter(keys_by_id.values()), row.keys()) if shows_deleted else ["id"]
        keys = keys_by_id.get(str(row.get("id")), deleted_row_keys)
        filtered_rows.append({key: value for key, value in row.items() if key in keys})
    return filtered_rows


def _format_value(value: object) -> str:
    return Truncator("" if value is None else as_text(value)).chars(_MAX_VALUE_LENGTH)
