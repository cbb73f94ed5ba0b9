"""`read_records`, which pages through the rows with the given ids."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import Operation
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.pagination import ListPaginator
from mcp_pagination.catalog.tools import paged
from mcp_pagination.catalog.tools.results import OutputSchema
from mcp_pagination.exceptions import get_error_message, is_client_error
from mcp_pagination.pagination.segments import Batch, PageBudget, Position, Segment, hash_name
from mcp_pagination.pagination.shortening import MIN_ITEM_BYTES
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.pagination.text_segment import TextSegment
from mcp_pagination.records.base import MODEL_SCHEMA, ModelRecordTool, split_names
from mcp_pagination.records.registry import ModelRegistry
from mcp_pagination.schemas.arguments import ArgumentParser
from mcp_pagination.utils.json import encode_js_safe, join_lines

MAX_IDS = 500
ID_SCHEMA = {"anyOf": [{"type": "integer"}, {"type": "string"}]}
IDS_SCHEMA = {"type": "array", "items": ID_SCHEMA, "minItems": 1, "maxItems": MAX_IDS}


def normalize_ids(raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Accept one id, or comma-separated integers, in place of a list."""
    match ids := raw_arguments.get("ids"):
        case str() if re.fullmatch(r"[\d, ]+", ids):
            ids = split_names(ids)
        case int() | str() if not str(ids).lstrip().startswith("["):
            ids = [ids]
    return {**raw_arguments, "ids": ids} if "ids" in raw_arguments else dict(raw_arguments)


@dataclass
class _RecordSegment:
    """One record: one item, or several parts of its JSON if it is too long for a page."""

    name: str
    load_item: Callable[[], dict[str, Any]]

    def contains_position(self, position: Position) -> bool:
        return position.segment == hash_name(self.name)

    def iter_batches(
        self, start: Position | None, budget: PageBudget, store: ChunkStore
    ) -> Iterator[Batch]:
        end = Position(hash_name(self.name), hash_name(), "keyset", (True,))
        if start and start.kind == end.kind:
            return
        item = self.load_item()
        if not start and len(line := encode_js_safe(item)) < max(budget.byte_count, MIN_ITEM_BYTES):
            yield Batch(join_lines([line]), 1, lambda index: end)
            return
        text = TextSegment(encode_js_safe(item.pop("values", None)).decode(), self.name)
        for batch in text.iter_batches(start, PageBudget(1, MIN_ITEM_BYTES * 3 // 4), store):
            line = encode_js_safe(item | {"part": msgspec.Raw(batch.lines.rstrip())})
            get_position = batch.get_position_after if batch.is_page_end else lambda index: end
            yield Batch(join_lines([line]), 1, get_position, is_page_end=batch.is_page_end)


class ReadRecordsTool(ModelRecordTool):
    name = "read_records"
    description = (
        "Read rows of one model in full. A row that is too long for one page comes as several "
        "items, each with a `part` of the JSON of its values."
    )
    properties = {"model": MODEL_SCHEMA, "ids": IDS_SCHEMA}
    required = ["model", "ids"]

    def __init__(self, registry: ModelRegistry) -> None:
        super().__init__(registry)
        limits = {"max_page_bytes": MIN_ITEM_BYTES}
        self.pagination = paged.build_pagination_config(registry.server, self.name, limits)

    def get_operations(self, adapter: ModelAdapter) -> Iterable[Operation | None]:
        return [adapter.read]

    def get_pagination_parameters(self, parser: ArgumentParser) -> list[str]:
        return []

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        description = "id, url, etag and values; or id and error."
        return paged.build_page_schema({"type": "object", "description": description})

    def build_paginator(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> tuple[ListPaginator, dict[str, Any]]:
        return super().build_paginator(request, parser, normalize_ids(raw_arguments))

    def call(self, request: McpRequest, record_id: Any) -> dict[str, Any]:
        operation = self.adapter.read
        assert operation
        try:
            record = operation.read_by_id(request, record_id)
        except Exception as error:
            if not is_client_error(error):
                raise
            return {"id": record_id, "error": get_error_message(error)}
        return {
            "id": record_id,
            "url": operation.get_url(request, record_id),
            "etag": record.etag,
            "values": record.json_values,
        }

    def create_segments(
        self, request: McpRequest, arguments: dict[str, Any], selected_fields: Sequence[str] | None
    ) -> Sequence[Segment]:
        return [
            _RecordSegment(str(index), partial(self.call, request, record_id))
            for index, record_id in enumerate(dict.fromkeys(arguments["ids"]))
        ]
