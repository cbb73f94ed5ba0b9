"""Rejects an update of a row that has changed since the caller read it."""

from typing import Any

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import Record
from mcp_pagination.catalog.access import is_item_allowed
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.exceptions import AccessDenied, ToolError
from mcp_pagination.utils.json import encode_js_safe

ETAG_SCHEMA = {
    "type": "string",
    "description": "From read_records. If the row has changed since, the update is rejected.",
}
_MAX_VALUES_BYTES = 20_000


def read_current_record(request: McpRequest, adapter: ModelAdapter, record_id: Any) -> Record:
    """Read a row that the call has locked, under the caller's permission to read it."""
    if not (adapter.read and is_item_allowed(request, adapter.read)):
        raise AccessDenied(
            "You may not read this row, so it cannot be compared with its earlier state."
        )
    return adapter.read.read_by_id(request, record_id)


def check_etag(request: McpRequest, adapter: ModelAdapter, record_id: Any, etag: str) -> None:
    record = read_current_record(request, adapter, record_id)
    if record.etag != etag.strip().strip('"'):
        values = encode_js_safe(record.json_values)
        text = values.decode() if len(values) <= _MAX_VALUES_BYTES else "too long to show here"
        raise ToolError(
            f"The record has changed since it was read. Its etag is now {record.etag}, and its "
            f"values are {text}"
        )
