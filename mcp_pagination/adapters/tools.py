"""The per-model tools, such as `search_<key>`. Each exposes one operation of a model adapter."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.history import store_changes
from mcp_pagination.adapters.operations import (
    Operation,
    QuerySetOperation,
    ReadOperation,
    RowSelection,
    SearchOperation,
    WriteOperation,
)
from mcp_pagination.adapters.preconditions import ETAG_SCHEMA, check_etag
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import PermissionSpec
from mcp_pagination.catalog.tools import paged
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.catalog.tools.read import ChunkedReadTool, Document
from mcp_pagination.catalog.tools.results import OutputSchema
from mcp_pagination.catalog.tools.summaries import SUMMARY_ITEM_SCHEMA, Summary
from mcp_pagination.pagination.deltas import Tracking
from mcp_pagination.schemas.arguments import ArgumentParser

_HINT_NAMES = ("readOnlyHint", "destructiveHint", "idempotentHint")
_HINTS_BY_METHOD = {
    "get": (True, False, True),
    "post": (False, True, False),
    "put": (False, True, True),
    "patch": (False, True, True),
    "delete": (False, True, True),
}


def create_model_tools(
    adapter: ModelAdapter, *, has_summary: bool, has_record_tools: Callable[[], bool]
) -> Iterator[Tool]:
    """`has_record_tools` says whether the server has the tools that give etags and undo changes."""
    server = adapter.server
    for operation in adapter.operations.values():
        match operation:
            case SearchOperation():
                yield SearchTool(server, adapter, operation)
                if has_summary and isinstance(operation, QuerySetOperation):
                    yield SummarizeTool(server, adapter, operation)
            case ReadOperation():
                yield ReadTool(server, adapter, operation)
            case WriteOperation():
                yield WriteTool(adapter, operation, has_record_tools)


class ModelTool[O: Operation](Tool):
    def __init__(self, adapter: ModelAdapter, operation: O, verb: str | None = None) -> None:
        self.adapter, self.operation = adapter, operation
        self.name, self.origin = f"{verb or operation.verb}_{adapter.key}", adapter.origin
        self.keys, self.model_key = adapter.keys, adapter.keys[0]
        self.log_arguments, self.model_name = adapter.log_arguments, adapter.name

    @property
    def permission_spec(self) -> PermissionSpec:
        return self.operation

    @property
    def uses_subrequest(self) -> bool:  # type: ignore[override]
        return self.operation.uses_subrequest

    def get_configuration_errors(self) -> Iterable[str]:
        return self.operation.get_configuration_errors()

    def get_warnings(self) -> Iterable[tuple[str, str]]:
        return self.operation.get_warnings()

    def run_in_context[T](
        self, request: McpRequest, arguments: Mapping[str, Any] | None, callback: Callable[[], T]
    ) -> T:
        return self.operation.run_in_context(request, arguments, callback)

    def get_description(self, request: McpRequest) -> str:
        return self.operation.get_description(request)

    def get_metadata(self, request: McpRequest) -> dict[str, Any]:
        hints = dict(zip(_HINT_NAMES, _HINTS_BY_METHOD[self.operation.method], strict=True))
        hints["destructiveHint"] &= self.operation.verb != "create"
        return {
            "name": self.name,
            "description": self.get_description(request),
            "annotations": hints,
        }

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        return self.operation.get_argument_parser(request)


class SearchTool(ModelTool[SearchOperation]):
    def __init__(self, server: str, adapter: ModelAdapter, operation: SearchOperation) -> None:
        super().__init__(adapter, operation)
        self.pagination = paged.build_pagination_config(
            server, self.name, {}, tracks_changes=adapter.tracks_changes
        )
        if adapter.tracks_changes:
            self.tracking = Tracking(partial(paged.get_item_key, [operation.id_column]))

    def get_selectable_fields(self, request: McpRequest) -> Sequence[str]:
        return self.operation.get_columns(request)

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        return paged.build_page_schema(
            self.operation.get_result_schema(request) or {"description": "As the view gives it."}
        )

    def call(self, request: McpRequest, arguments: Any) -> paged.SegmentFactory:
        return lambda fields: self.operation.create_segment(
            request, arguments, RowSelection(fields)
        )


class SummarizeTool(ModelTool[QuerySetOperation]):
    def __init__(self, server: str, adapter: ModelAdapter, operation: QuerySetOperation) -> None:
        super().__init__(adapter, operation, "summarize")
        self.pagination = paged.build_pagination_config(server, self.name, {})

    def get_warnings(self) -> Iterable[tuple[str, str]]:
        return self.operation.get_summary_warnings()

    def get_description(self, request: McpRequest) -> str:
        return (
            f"{self.operation.get_summary_description()} "
            f"The query and the filters choose the rows as for search_{self.adapter.key}."
        )

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        summary = Summary(self.operation.get_summary_columns(request))
        return self.operation.get_filter_parser(request, summary.build_parameter_schemas())

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        return paged.build_page_schema(SUMMARY_ITEM_SCHEMA)

    def call(self, request: McpRequest, arguments: Any) -> paged.SegmentFactory:
        summary = Summary(self.operation.get_summary_columns(request))
        queryset = self.operation.get_queryset(request, arguments)
        return partial(summary.create_segment, queryset, arguments.values)


class ReadTool(ModelTool[ReadOperation], ChunkedReadTool):
    def __init__(self, server: str, adapter: ModelAdapter, operation: ReadOperation) -> None:
        ModelTool.__init__(self, adapter, operation)
        ChunkedReadTool.__init__(self, server, self.name)

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        schema = self.operation.get_result_schema(request)
        if "type" not in schema:
            return OutputSchema(None)
        return self.build_chunked_schema(schema.get("properties", {}))

    def call(self, request: McpRequest, arguments: Any) -> paged.SegmentFactory:
        record = self.operation.read(request, arguments)
        document = (
            Document.from_data(record.values)
            if record.blocks is None
            else Document.from_blocks(record.blocks, record.notices)
        )
        return lambda selected_fields: document


class WriteTool(ModelTool[WriteOperation]):
    needs_transaction = True

    def __init__(
        self, adapter: ModelAdapter, operation: WriteOperation, has_record_tools: Callable[[], bool]
    ) -> None:
        super().__init__(adapter, operation)
        self._has_record_tools = has_record_tools

    def takes_idempotency_key(self, parser: ArgumentParser) -> bool:
        return self._is_option(parser, "idempotency_key")

    def get_definition(self, request: McpRequest) -> dict[str, Any]:
        definition = super().get_definition(request)
        schema = definition["inputSchema"]
        if self.operation.verb == "update" and self._has_record_tools():
            properties = {"etag": ETAG_SCHEMA} | schema["properties"]
            definition["inputSchema"] = schema | {"properties": schema["properties"] | properties}
        return definition

    def parse_and_call(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> Any:
        arguments = dict(raw_arguments)
        takes_etag = self.operation.verb == "update" and self._is_option(parser, "etag")
        if takes_etag and (etag := arguments.pop("etag", None)):
            record_id = self.operation.get_record_id(request, arguments)
            self.operation.lock_rows(request, [record_id])
            check_etag(request, self.adapter, record_id, str(etag))
        return self.call(request, parser.parse(arguments))

    def call(self, request: McpRequest, arguments: Any) -> Any:
        value, changes, _ = self.operation.write(request, arguments)
        change_id = store_changes(request, self.adapter, self.operation.verb, changes)
        # A view's result is its own data, in which no key is free.
        if change_id and self._has_record_tools() and self.operation.has_result_envelope:
            return value | {"changeId": change_id}
        return value

    def _is_option(self, parser: ArgumentParser, name: str) -> bool:
        return not (name in parser.schema["properties"] or self.operation.has_field(name))
