"""A long text as a segment, of which each page holds one part."""

from collections.abc import Iterator
from dataclasses import dataclass

from mcp_pagination.pagination.errors import CursorError
from mcp_pagination.pagination.packing import compute_digest
from mcp_pagination.pagination.segments import Batch, PageBudget, Position, hash_name
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.utils.json import encode, join_lines


@dataclass
class TextSegment:
    text: str
    name: str = "text"

    def contains_position(self, position: Position) -> bool:
        return position.segment == hash_name(self.name)

    def iter_batches(
        self, start: Position | None, budget: PageBudget, store: ChunkStore
    ) -> Iterator[Batch]:
        offset, version = start.values if start else (0, None)
        if version not in (None, self._compute_version() if start else None):
            raise CursorError("stale")
        length = min(len(self.text) - offset, budget.byte_count)
        while (
            len(encoded_part := encode(self.text[offset : offset + length])) > budget.byte_count - 1
        ):
            length = min(length * (budget.byte_count - 1) // len(encoded_part), length - 1)
        end = offset + length
        yield Batch(
            join_lines([encoded_part]),
            1,
            lambda index: Position(
                hash_name(self.name), hash_name(), "offset", (end, self._compute_version())
            ),
            is_page_end=end < len(self.text),
            is_limited_by_bytes=True,
        )

    def _compute_version(self) -> bytes:
        return compute_digest(self.text.encode())
