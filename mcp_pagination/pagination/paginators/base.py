"""The interface of a paginator, which yields the rows that follow a position."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, NamedTuple

from mcp_pagination.pagination.errors import RowsTooLarge
from mcp_pagination.pagination.quota import Owner
from mcp_pagination.pagination.store import ChunkStore

# Cursors store the index of their kind, so the order is fixed. `get_args()` reads this alias.
Kind = Literal["keyset", "snapshot", "offset", "upstream", "delta"]
type Row = tuple[Any, ...]
"""The requested columns, then the object if it was requested, then internal values."""
type Values = tuple[Any, ...]
"""A position in a walk, as it is encoded in a cursor."""


class RowBatch(NamedTuple):
    """The rows of one fetch. `Batch` has the same fields for encoded items."""

    rows: list[Row]
    get_values_after: Callable[[int], Values]
    get_values_before: Callable[[], Values] | None = None
    is_page_end: bool = False


class BasePaginator(ABC):
    kind: ClassVar[Kind]
    definition: str
    """Hashed into cursors. Changes whenever the same values would mean another position."""
    reason: str | None = None
    """Why keyset pagination is not used. Displayed to operators."""
    _max_fetch_rows = 1 << 30

    @abstractmethod
    def iter_batches(
        self, after: Values | None, get_batch_size: Callable[[], int], store: ChunkStore
    ) -> Iterator[RowBatch]:
        """Yield each row that follows `after` once, in batches of about `get_batch_size()`."""

    def count(self) -> int | None:
        """Return the row count, or None if it is unknown. Pages count only on request."""
        return None

    def iter_rows(self, batch_size: int) -> Iterator[Row]:
        """Yield all rows within one request, without storing any chunks."""
        for batch in self.iter_batches(None, lambda: batch_size, ChunkStore(Owner(b""), b"")):
            yield from batch.rows

    def fetch_within_memory_limit[T](
        self, row_count: int, fetch: Callable[[int], T]
    ) -> tuple[T, int]:
        """Fetch up to `row_count` rows within the memory limit. Also return the limit used."""
        limit = min(row_count, self._max_fetch_rows)
        while True:
            try:
                result = fetch(limit)
            except RowsTooLarge as error:
                limit = self._max_fetch_rows = min(error.max_row_count, limit - 1) or 1
            else:
                self._max_fetch_rows *= 2
                return result, limit
