"""Tools whose result is one document, which is sent in parts if it is long."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from mcp_pagination.catalog.content import Content, Text
from mcp_pagination.catalog.pagination import PageResult
from mcp_pagination.catalog.tools import paged
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.catalog.tools.results import OutputSchema, Result, build_structured_result
from mcp_pagination.pagination.text_segment import TextSegment
from mcp_pagination.schemas.arguments import ArgumentParser
from mcp_pagination.schemas.base import Schema
from mcp_pagination.utils.json import drop_none_values, encode, encode_js_safe


@dataclass
class Document(TextSegment):
    """A read's result: complete if it fits the byte budget, and otherwise its text in chunks."""

    full_result: Result = field(default_factory=dict)
    other_blocks: list[Content] = field(default_factory=list)

    @classmethod
    def from_data(cls, data: object) -> Document:
        text = encode_js_safe(data)
        return cls(text.decode(), full_result=OutputSchema(None).build_result(msgspec.Raw(text)))

    @classmethod
    def from_blocks(cls, blocks: list[Content], notices: Sequence[Content] = ()) -> Document:
        text = "\n\n".join(block.text for block in blocks if isinstance(block, Text))
        other_blocks = [block for block in blocks if not isinstance(block, Text)]
        return cls(
            text,
            full_result={"content": [*blocks, *notices]},
            other_blocks=[*other_blocks, *notices],
        )


class ChunkedReadTool(Tool):
    """A tool whose `call` produces a `Document`."""

    def __init__(self, server: str, name: str) -> None:
        self.name = name
        self.pagination = paged.build_pagination_config(
            server, name, {"max_page_bytes": 40_000}, ["page_size"]
        )

    def get_pagination_parameters(self, parser: ArgumentParser) -> list[str]:
        return []

    def build_page_result(self, page_result: PageResult, options: Mapping[str, Any]) -> Result:
        document: Any = page_result.segments[0]
        if page_result.is_first and not page_result.next_cursor:
            return document.full_result  # type: ignore[no-any-return]
        chunk = drop_none_values(
            notice=paged.RESTARTED_NOTICE if page_result.restarted else None,
            text=msgspec.Raw(page_result.items[1:-1]),
            nextCursor=page_result.next_cursor,
        )
        result = build_structured_result(data := encode(chunk), data)
        result["content"] += document.other_blocks if page_result.is_first else []
        return result

    @staticmethod
    def build_chunked_schema(properties: Schema) -> OutputSchema:
        """Return the schema of an object with `properties`, or of a chunk of its JSON."""
        description = "A part of the JSON, if that is too long for one result."
        chunk_properties = {
            "text": {"type": "string", "description": description},
            "nextCursor": paged.NEXT_CURSOR_SCHEMA,
        }
        shared_properties = {
            name: {"description": name} for name in chunk_properties.keys() & properties.keys()
        }
        return OutputSchema(
            {"type": "object", "properties": properties | chunk_properties | shared_properties}
        )
