"""The segments that make up a list: fixed items that are defined in code, and rows."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from mcp_pagination.pagination.errors import CursorError
from mcp_pagination.pagination.packing import compute_digest
from mcp_pagination.pagination.paginators.base import BasePaginator, Kind, Row, RowBatch, Values
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.utils.json import encode_js_safe_lines, join_lines

_MAX_OVERFETCH_ROWS = 2_000


class Position(NamedTuple):
    segment: bytes
    """A hash of the segment's name and of the ordering that the walk started with."""
    definition: bytes
    """A hash of the paginator's `definition`, which determines the meaning of `values`."""
    kind: Kind
    values: Values
    adjacent_hashes: bytes = b""
    """Hashes of the segments before and after this one when the cursor was issued."""


@dataclass(slots=True)
class Batch:
    lines: bytes
    """The JSON of each item, with a newline after it."""
    count: int
    get_position_after: Callable[[int], Position]
    """Takes an item's index. It is called at most once per page, because it may store chunks."""
    get_position_before: Callable[[], Position] | None = None
    """Set if resuming at this batch is cheaper than resuming at the end of the previous one."""
    is_page_end: bool = False
    is_limited_by_bytes: bool = False
    """Whether it ends the page because of the byte budget."""


@dataclass(slots=True)
class PageBudget:
    """The remaining capacity of a page."""

    item_count: int
    byte_count: int


class Segment(Protocol):
    @property
    def name(self) -> str: ...

    def contains_position(self, position: Position) -> bool: ...

    def iter_batches(
        self, start: Position | None, budget: PageBudget, store: ChunkStore
    ) -> Iterator[Batch]: ...


@lru_cache(maxsize=4096)
def hash_name(*parts: str | None) -> bytes:
    return compute_digest(repr(parts).encode(), 4)


@dataclass(slots=True)
class FixedSegment:
    """Encoded items, sorted by key so that a deployment can add or remove any of them."""

    name: str
    keys: Sequence[tuple[str, ...]]
    items: Sequence[bytes]

    def contains_position(self, position: Position) -> bool:
        return position.segment == hash_name(self.name)

    def iter_batches(
        self, start: Position | None, budget: PageBudget, store: ChunkStore
    ) -> Iterator[Batch]:
        first_index = bisect_right(self.keys, start.values) if start else 0
        items = self.items[first_index : first_index + budget.item_count + 1]
        yield Batch(
            join_lines(items),
            len(items),
            lambda index: Position(
                hash_name(self.name), hash_name(), "keyset", self.keys[first_index + index]
            ),
        )


@dataclass(slots=True)
class ItemSizeEstimator:
    """Tracks a source's recent item size, to avoid fetching 10,000 rows for a page of five.

    The estimate is only a hint. `orm/execution.py` enforces the memory limit of a fetch.
    """

    item_bytes: float = 1.0

    def record(self, lines: bytes, item_count: int) -> None:
        if item_count:
            self.item_bytes = len(lines) / item_count

    def estimate_row_count(self, budget: PageBudget) -> int:
        return min(
            budget.item_count + 1, max(int(1.1 * budget.byte_count / self.item_bytes) + 2, 1)
        )


@dataclass(slots=True)
class RowSegment:
    name: str
    orderings: Sequence[str | None]
    """The orderings that a walk may use. A new walk uses the first."""
    open_paginator: Callable[[str | None], BasePaginator]
    format_rows: Callable[[list[Row]], list[Any]]
    """Returns an item for each row, or None for a row to omit."""
    size_estimator: ItemSizeEstimator
    encode: Callable[[list[Any]], bytes] = encode_js_safe_lines
    _paginator: BasePaginator | None = None

    def count(self) -> int | None:
        """Return the total row count of the most recent paginator, or None if it is unknown."""
        return self._paginator.count() if self._paginator else None

    def contains_position(self, position: Position) -> bool:
        return any(position.segment == hash_name(self.name, name) for name in self.orderings)

    def iter_batches(
        self, start: Position | None, budget: PageBudget, store: ChunkStore
    ) -> Iterator[Batch]:
        ordering = next(
            name
            for name in self.orderings
            if not start or start.segment == hash_name(self.name, name)
        )
        paginator = self._paginator = self.open_paginator(ordering)
        base_position = Position(
            hash_name(self.name, ordering), hash_name(paginator.definition), paginator.kind, ()
        )
        if start and start[:3] != base_position[:3]:
            raise CursorError("stale")

        overfetch_count = 0

        def get_batch_size() -> int:
            return self.size_estimator.estimate_row_count(budget) + overfetch_count

        for row_batch in paginator.iter_batches(
            start.values if start else None, get_batch_size, store
        ):
            yield self._encode_batch(row_batch, base_position)
            # The page is still not full, possibly because of duplicate or omitted rows.
            overfetch_count = min(2 * overfetch_count + 8, _MAX_OVERFETCH_ROWS)

    def _encode_batch(self, row_batch: RowBatch, base_position: Position) -> Batch:
        rows, get_values_after, get_values_before, is_page_end = row_batch
        items = self.format_rows(rows) if rows else []
        row_indexes: Sequence[int] = range(len(items))
        if not all(items):
            row_indexes = [index for index, item in enumerate(items) if item is not None]
            items = [items[index] for index in row_indexes]
        lines = self.encode(items)
        self.size_estimator.record(lines, len(items))
        return Batch(
            lines,
            len(items),
            lambda index: base_position._replace(values=get_values_after(row_indexes[index])),
            get_values_before and (lambda: base_position._replace(values=get_values_before())),
            is_page_end,
        )
