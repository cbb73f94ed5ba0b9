"""`list_models` and `describe_model`, which tell a client what it can query."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import Operation, QuerySetOperation, WriteOperation
from mcp_pagination.adapters.search_terms import MAX_QUERY_LENGTH
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.pagination import PageResult
from mcp_pagination.catalog.tools import paged
from mcp_pagination.catalog.tools.read import ChunkedReadTool, Document
from mcp_pagination.catalog.tools.results import OutputSchema, Result
from mcp_pagination.pagination.segments import Batch, FixedSegment, PageBudget, Position, hash_name
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.records.base import MODEL_SCHEMA, ModelRecordTool, RecordTool
from mcp_pagination.records.descriptions import describe_search, describe_write
from mcp_pagination.records.queries import RecordQuery
from mcp_pagination.records.registry import ModelRegistry
from mcp_pagination.records.visibility import get_permitted_operations
from mcp_pagination.schemas.arguments import ArgumentParser
from mcp_pagination.utils.json import drop_none_values, encode
from mcp_pagination.utils.parsing import normalize_unicode


def get_operation_names(request: McpRequest, adapter: ModelAdapter) -> list[str]:
    """Return what the caller may do with the model through the record tools."""
    names = []
    for operation in get_permitted_operations(request, adapter):
        if not operation.is_read_only or operation in (adapter.search, adapter.read):
            names.append(operation.verb)
        if isinstance(operation, QuerySetOperation):
            names.append("summarize")
    return names


def summarize_model(request: McpRequest, adapter: ModelAdapter) -> dict[str, Any] | None:
    """Return the model's item in `list_models`, or None if the caller cannot use it."""
    if not (operations := get_operation_names(request, adapter)):
        return None
    return drop_none_values(
        model=adapter.name,
        title=adapter.title,
        description=adapter.description,
        operations=operations,
    )


@dataclass
class _ModelSegment:
    """Checks a model's permissions only when the page reaches it."""

    request: McpRequest
    adapters: Sequence[ModelAdapter]
    name: str = "models"

    def contains_position(self, position: Position) -> bool:
        return position.segment == hash_name(self.name)

    def iter_batches(
        self, start: Position | None, budget: PageBudget, store: ChunkStore
    ) -> Iterator[Batch]:
        for adapter in self.adapters:
            key = (adapter.name.casefold(),)
            if (not start or key > start.values) and (
                item := summarize_model(self.request, adapter)
            ):
                yield from FixedSegment(self.name, [key], [encode(item)]).iter_batches(
                    None, budget, store
                )


class ListModelsTool(RecordTool):
    name = "list_models"
    description = "List the kinds of record that you can use, and what you may do with each."
    properties = {
        "query": {
            "type": "string",
            "maxLength": MAX_QUERY_LENGTH,
            "default": "",
            "description": "List only the models whose name or description has any of these words.",
        }
    }

    def __init__(self, registry: ModelRegistry) -> None:
        super().__init__(registry)
        self.pagination = paged.build_pagination_config(
            registry.server, self.name, {"page_size": 200}
        )

    def get_pagination_parameters(self, parser: ArgumentParser) -> list[str]:
        return []

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        return paged.build_page_schema({"type": "object"})

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> paged.SegmentFactory:
        words = re.findall(r"[\w.]+", normalize_unicode(arguments.get("query", "")).casefold())

        def matches_query(adapter: ModelAdapter) -> bool:
            text = f"{adapter.name} {adapter.title} {adapter.description or ''}".casefold()
            return not words or any(word in text for word in words)

        return lambda fields: _ModelSegment(
            request, list(filter(matches_query, self.registry.adapters))
        )

    def build_page_result(self, page_result: PageResult, options: Mapping[str, Any]) -> Result:
        is_empty = page_result.is_first and page_result.items == b"[]"
        notice = "No model matches. Leave out `query` to list them all." if is_empty else None
        return paged.build_page_result(page_result, is_counted=False, notice=notice)


class DescribeModelTool(ModelRecordTool, ChunkedReadTool):
    name = "describe_model"
    description = "Describe one model: its fields, relations, filters and writes."
    properties = {"model": MODEL_SCHEMA}
    required = ["model"]

    def __init__(self, registry: ModelRegistry) -> None:
        ModelRecordTool.__init__(self, registry)
        ChunkedReadTool.__init__(self, registry.server, self.name)

    def bind(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> Self:
        tool = super().bind(request, raw_arguments)
        tool.pagination = self.pagination  # A model's policy is for its rows.
        return tool

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> paged.SegmentFactory:
        adapter = self.adapter
        description = summarize_model(request, adapter) or {}
        for operation in get_permitted_operations(request, adapter):
            describe = partial(self._describe_operation, request, operation)
            for key, value in operation.run_in_context(request, None, describe).items():
                description[key] = description.get(key, {}) | value if key == "writes" else value
        document = Document.from_data({key: value for key, value in description.items() if value})
        return lambda selected_fields: document

    def _describe_operation(self, request: McpRequest, operation: Operation) -> dict[str, Any]:
        if operation is self.adapter.search:
            return describe_search(request, RecordQuery(request, self.registry, self.adapter))
        if operation is self.adapter.read:
            schema = operation.get_argument_parser(request).client_schema
            names = schema.get("required", [])
            id_schema = schema["properties"][names[0]] if len(names) == 1 else "/".join(names)
            return {"id": id_schema, "inlines": self.adapter.describe_inlines(request)}
        if isinstance(operation, WriteOperation):
            return {"writes": {operation.verb: describe_write(request, operation)}}
        return {}
