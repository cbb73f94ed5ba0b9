"""Fills a page from a sequence of segments, up to an item count and a byte budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from mcp_pagination.pagination.errors import CursorError
from mcp_pagination.pagination.segments import Batch, PageBudget, Position, Segment, hash_name
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.policies import Policy

type EndedBy = Literal["page_size", "max_page_bytes", "end"]


@dataclass(slots=True)
class Page:
    json: bytes
    """The page's items as a JSON array."""
    count: int
    next: Position | None
    """Set exactly when another item exists, or when an upstream service reports that one does."""
    ended_by: EndedBy
    notice: str | None = None
    """Names the items that were shortened or omitted because of their size."""
    removed: bytes | None = None
    """In a delta, the JSON array of the keys that are no longer in the list."""
    delta: Position | None = None
    """On the last page of a walk that tracks changes, the position of the next delta."""


def fill_page(
    segments: Sequence[Segment], start: Position | None, policy: Policy, store: ChunkStore
) -> Page:
    """Return the page after `start`. Raises CursorError if `start` matches no current segment."""
    first_index = _find_segment_index(start, segments) if start else 0
    # Each item uses its bytes plus a comma or closing bracket. Subtract the opening bracket here.
    budget = PageBudget(policy.page_size, policy.max_page_bytes - 1)
    parts: list[memoryview] = []
    page_end: tuple[int, Callable[[], Position]]

    def build_page(next_position: Position | None, ended_by: EndedBy) -> Page:
        json_array = b"".join([b"[", *parts[:-1], *(part[:-1] for part in parts[-1:]), b"]"])
        return Page(json_array, policy.page_size - budget.item_count, next_position, ended_by)

    for index in range(first_index, len(segments)):
        for batch in segments[index].iter_batches(start, budget, store):
            item_count, byte_count = _count_fitting_items(batch, budget, is_first=not parts)
            if item_count:
                parts.append(memoryview(batch.lines.replace(b"\n", b","))[:byte_count])
                budget.item_count, budget.byte_count = (
                    budget.item_count - item_count,
                    budget.byte_count - byte_count,
                )
                page_end = index, partial(batch.get_position_after, item_count - 1)
            elif batch.get_position_before:
                page_end = index, batch.get_position_before
            if item_count < batch.count or batch.is_page_end:
                position = page_end[1]()._replace(
                    adjacent_hashes=_hash_adjacent_segments(segments, page_end[0])
                )
                is_full = budget.item_count == 0 or (
                    item_count == batch.count and not batch.is_limited_by_bytes
                )
                return build_page(position, "page_size" if is_full else "max_page_bytes")
        start = None
    return build_page(None, "end")


def _find_segment_index(start: Position, segments: Sequence[Segment]) -> int:
    for index, segment in enumerate(segments):
        if segment.contains_position(start):
            # If either side is unchanged, no segment has moved from one side to the other.
            current_hashes, cursor_hashes = (
                _hash_adjacent_segments(segments, index),
                start.adjacent_hashes,
            )
            if current_hashes[:4] == cursor_hashes[:4] or current_hashes[4:] == cursor_hashes[4:]:
                return index
    raise CursorError("stale")


def _hash_adjacent_segments(segments: Sequence[Segment], index: int) -> bytes:
    """Return a hash of the segments before `index`, followed by a hash of those after it."""
    sides = (segments[:index], segments[index + 1 :])
    return b"".join(hash_name(*sorted(segment.name for segment in side)) for side in sides)


def _count_fitting_items(batch: Batch, budget: PageBudget, *, is_first: bool) -> tuple[int, int]:
    """Return the count and size of the items that fit. A page's first item is always included."""
    lines, count, byte_count, min_count = batch.lines, batch.count, len(batch.lines), int(is_first)
    while count > budget.item_count or (byte_count > budget.byte_count and count > min_count):
        count, byte_count = count - 1, lines.rfind(b"\n", 0, byte_count - 1) + 1
    return count, byte_count
