"""Rows as tools."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import PermissionSpec, build_read_only_key
from mcp_pagination.catalog.sources.base import ToolSource
from mcp_pagination.catalog.sources.bound import (
    BoundSource,
    ExtraColumns,
    MatchedRow,
    ReservedNamesGetter,
)
from mcp_pagination.catalog.sources.formats import Columns, Format
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.catalog.tools.results import OutputSchema
from mcp_pagination.exceptions import InvalidDefinition, UnknownItem
from mcp_pagination.pagination.orm.filtering import Filter
from mcp_pagination.pagination.segments import FixedSegment
from mcp_pagination.schemas.arguments import ArgumentParser, SchemaArgumentParser
from mcp_pagination.schemas.base import NO_ARGUMENTS
from mcp_pagination.schemas.client_schemas import adapt_for_llm_sdks, allow_large_integer_strings
from mcp_pagination.schemas.validation import check_tool

_DEFAULT_INPUT_SCHEMA = adapt_for_llm_sdks(NO_ARGUMENTS)


class BoundToolSource(BoundSource[ToolSource, Tool]):
    hook_name, hook_argument_count = "call", 3

    def __init__(
        self, server: str, source: ToolSource, get_reserved_names: ReservedNamesGetter
    ) -> None:
        super().__init__(source, get_reserved_names)
        self._read_only_key = build_read_only_key(server)

    def create_segment(
        self,
        request: McpRequest,
        preferred_ordering: str | None,
        row_filter: Filter | None = None,
        extra_columns: ExtraColumns | None = None,
        ordering_terms: Sequence[Any] = (),
    ) -> Any:
        if self._read_only_key not in request.mcp_disabled_keys:
            return super().create_segment(request, preferred_ordering)
        if not self.has_override("describe"):  # Only describe() can mark a row read-only.
            return FixedSegment(self.key, [], [])
        return super().create_segment(
            request, preferred_ordering, row_filter, ExtraColumns([], _filter_read_only)
        )

    @property
    def reports_progress(self) -> bool:
        return self.handler.progress_parameter is not None

    def get_extra_list_paths(self, text: Format | None) -> list[str]:
        return [self.source.input_schema_field] if self.source.input_schema_field else []

    def build_entries(
        self, identifiers: Sequence[str | None], labels: Columns, columns: Columns
    ) -> list[Any]:
        entries = super().build_entries(identifiers, labels, columns)
        schemas = columns.get(self.source.input_schema_field or "", [None] * len(entries))
        for entry, schema in zip(entries, schemas, strict=True):
            entry["inputSchema"] = _DEFAULT_INPUT_SCHEMA if schema in (None, {}) else schema
        return entries

    def iter_invalid_entries(
        self, identifiers: Sequence[str | None], entries: list[Any]
    ) -> Iterator[tuple[int, str]]:
        yield from super().iter_invalid_entries(identifiers, entries)
        for index, entry in enumerate(entries):
            try:
                if entry is not None:
                    check_tool(entry)
                    if "outputSchema" in entry:
                        entry["outputSchema"] = allow_large_integer_strings(entry["outputSchema"])
            except InvalidDefinition as error:
                yield index, str(error)

    def create_item(self, row: MatchedRow) -> Tool:
        return RowTool(self, row)


def _is_read_only(entry: dict[str, Any]) -> bool:
    return bool(entry.get("annotations", {}).get("readOnlyHint"))


def _filter_read_only(entries: list[Any], *args: object) -> list[Any]:
    return [entry if entry and _is_read_only(entry) else None for entry in entries]


class RowTool(Tool):
    needs_transaction = True

    def __init__(self, bound_source: BoundToolSource, row: MatchedRow) -> None:
        self.name, self._bound_source, self._row = row.entry["name"], bound_source, row
        self.log_arguments, schema = bound_source.source.log_arguments, row.entry["inputSchema"]
        self._argument_parser = SchemaArgumentParser(
            NO_ARGUMENTS if schema is _DEFAULT_INPUT_SCHEMA else schema
        )

    @property
    def permission_spec(self) -> PermissionSpec:
        return self._bound_source.permission_spec

    @property
    def is_read_only(self) -> bool:  # type: ignore[override]
        return _is_read_only(self._row.entry)

    def get_metadata(self, request: McpRequest) -> dict[str, Any]:
        return self._row.entry

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        return self._argument_parser

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        return OutputSchema(self._row.entry.get("outputSchema"))

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> Any:
        obj = self._row.obj
        if not self.is_read_only:
            # The row was read before the transaction began, and `call()` may save it.
            obj = request.mcp_call.locks.get_locked_object(partial(self._get_object, request), obj)
        return self._bound_source.handler(request, obj, arguments)

    def _get_object(self, request: McpRequest) -> Any:
        match list(self._bound_source.find(request, self.name)):
            case [RowTool() as tool]:
                return tool._row.obj
        raise UnknownItem(self.name)
