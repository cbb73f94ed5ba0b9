"""Pages of a walk that tracks changes.

The stored state is what the client holds. A delta walks the list again, serves the items whose
digest is not in that state, and then the keys that it did not meet. What it met is the next state.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from mcp_pagination.pagination import delta_states
from mcp_pagination.pagination.delta_states import DIGEST_BYTES, Entries, Part
from mcp_pagination.pagination.errors import CursorError, PaginationError
from mcp_pagination.pagination.packing import compute_digest, pack, unpack
from mcp_pagination.pagination.pages import EndedBy, Page, fill_page
from mcp_pagination.pagination.segments import PageBudget, Position, Segment, hash_name
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.policies import Policy
from mcp_pagination.utils.json import encode, join_lines

_MAX_SCANNED_ROWS = 100_000
_MAX_SCAN_SHARE = 0.2
"""The share of the time limit after which a call starts no further batch."""
_MAX_BATCH_ROWS = 10_000
_MAX_BATCH_BYTES = 8_000_000


@dataclass
class Tracking:
    get_key: Callable[[Any], Any]
    """Takes a decoded item, and returns what identifies it."""
    get_columns: Callable[[], object] = lambda: None
    """Returns what gives the items just formatted their meaning. It is part of their digests."""


class _Progress(msgspec.Struct, array_like=True):
    """A cursor's position. It is stored as an array, so the order of the fields must not change."""

    old_parts: list[Part] | None = None
    """None in the first walk, which serves every item."""
    matched_count: int = 0
    """While `new_parts` is empty, the new state is this many of the old one's first entries."""
    new_parts: list[Part] = []
    scan_position: tuple[bytes, bytes, Any, bytes, bytes] | None = None
    removal_offset: int | None = None
    """Set once the scan has ended. It is the index of the next old entry to check."""


class DeltaPageBuilder:
    def __init__(
        self,
        segment: Segment,
        start: Position | None,
        policy: Policy,
        store: ChunkStore,
        tracking: Tracking,
    ) -> None:
        if start and start.kind != "delta":
            raise CursorError("stale")
        self._segment, self._policy, self._store, self._tracking = segment, policy, store, tracking
        self._progress = (
            msgspec.msgpack.decode(start.values[0], type=_Progress) if start else _Progress()
        )
        self._old_chunks = delta_states.read_chunks(store, self._progress.old_parts or ())
        self._old_digests = b"".join(chunk.digests for chunk in self._old_chunks)
        self._new_chunks: list[Entries] = []
        self._items: list[bytes] = []
        self._removed_keys: list[bytes] = []
        self._budget = PageBudget(policy.page_size, policy.max_page_bytes - 1)

    def build_page(self) -> Page:
        progress = self._progress
        if progress.removal_offset is None:
            self._scan_rows()
        progress.new_parts = (
            delta_states.append_part(self._store, progress.new_parts, self._new_chunks)
            if self._new_chunks
            else progress.new_parts
        )
        is_last = progress.removal_offset is not None and self._collect_removed_keys()
        if is_last:
            progress = _Progress(self._get_final_parts())
        self._store.retain_chunks(
            part.name for part in (*(progress.old_parts or ()), *progress.new_parts)
        )
        position = Position(
            hash_name("delta"), hash_name(), "delta", (msgspec.msgpack.encode(progress),), bytes(8)
        )
        is_over_budget = self._budget.byte_count < 0 < self._budget.item_count
        ended_by: EndedBy = (
            "end" if is_last else "max_page_bytes" if is_over_budget else "page_size"
        )
        return Page(
            b"[%b]" % b",".join(self._items),
            len(self._items),
            None if is_last else position,
            ended_by,
            removed=b"[%b]" % b",".join(self._removed_keys) if self._removed_keys else None,
            delta=position if is_last else None,
        )

    def _scan_rows(self) -> None:
        """Walk the list in growing batches, until the page is full or the call has done enough."""
        deadline = time.monotonic() + self._policy.time_limit.total_seconds() * _MAX_SCAN_SHARE
        row_count, scanned_count, can_grow = self._policy.page_size, 0, True
        is_first_walk, salt = self._progress.old_parts is None, b""
        while True:
            page = self._fetch_rows(
                row_count, self._policy.max_page_bytes if is_first_walk else _MAX_BATCH_BYTES
            )
            items = [bytes(item) for item in msgspec.json.decode(page.json, type=list[msgspec.Raw])]
            previous_salt, salt = salt, encode(self._tracking.get_columns())
            if self._items and salt != previous_salt:
                raise PaginationError("`track_changes` needs items that all have the same fields.")
            digests = b"".join(compute_digest(salt + item, DIGEST_BYTES) for item in items)
            changed_indexes = self._find_changed_indexes(digests)
            budget = replace(self._budget)
            excess_index = next(
                (
                    index
                    for index in changed_indexes
                    if not self._charge_budget(budget, items[index])
                ),
                None,
            )
            if excess_index is not None and page.count == len(items):
                # A position exists only for the end of a batch, so fetch the rows that fit again.
                if not excess_index:
                    self._budget.byte_count = -1
                    return
                row_count, can_grow = excess_index, False
                continue
            self._budget = budget
            self._items += [items[index] for index in changed_indexes]
            self._record_rows(page, digests)
            scanned_count += len(items)
            is_done = scanned_count >= _MAX_SCANNED_ROWS or time.monotonic() > deadline
            if (
                is_done
                or is_first_walk
                or not (page.next and can_grow and min(budget.item_count, budget.byte_count) > 0)
            ):
                return
            if page.count == len(items):  # Otherwise a view's batch cannot be cut to fit.
                row_count = min(4 * row_count, _MAX_BATCH_ROWS)

    def _fetch_rows(self, row_count: int, byte_count: int) -> Page:
        start = None
        if self._progress.scan_position:
            segment, definition, kind, values, adjacent_hashes = self._progress.scan_position
            start = Position(segment, definition, kind, tuple(unpack(values)), adjacent_hashes)
        policy = replace(self._policy, page_size=row_count, max_page_bytes=byte_count)
        page = fill_page([self._segment], start, policy, self._store)
        if page.next and page.next.kind not in ("keyset", "snapshot"):
            raise PaginationError("`track_changes` needs rows that come from a queryset.")
        return page

    def _find_changed_indexes(self, digests: bytes) -> list[int]:
        if self._continues_old_state(digests):
            return []
        values = memoryview(digests).cast("Q")
        unknown_values = set(values).difference(memoryview(self._old_digests).cast("Q"))
        return [index for index, value in enumerate(values) if value in unknown_values]

    def _continues_old_state(self, digests: bytes) -> bool:
        has_diverged = self._progress.new_parts or self._new_chunks
        offset = self._progress.matched_count * DIGEST_BYTES
        return not has_diverged and self._old_digests.startswith(digests, offset)

    def _charge_budget(self, budget: PageBudget, data: bytes) -> bool:
        """Charge `data` to `budget`, and return whether it fits. A page's first item does."""
        is_first = budget.item_count == self._policy.page_size
        budget.item_count -= 1
        budget.byte_count -= len(data) + 1
        return is_first or min(budget.item_count, budget.byte_count) >= 0

    def _record_rows(self, page: Page, digests: bytes) -> None:
        progress = self._progress
        if self._continues_old_state(digests):
            progress.matched_count += len(digests) // DIGEST_BYTES
        else:
            self._new_chunks += delta_states.take_entries(self._old_chunks, progress.matched_count)
            keys = map(self._tracking.get_key, msgspec.json.decode(page.json))
            self._new_chunks.append(Entries(digests, join_lines(list(map(encode, keys)))))
            progress.matched_count = 0
        if position := page.next:
            progress.scan_position = (
                *position[:3],
                pack(position.values),
                position.adjacent_hashes,
            )
        else:
            progress.scan_position, progress.removal_offset = None, 0

    def _get_new_chunks(self) -> Sequence[Entries]:
        if parts := self._progress.new_parts:
            return delta_states.read_chunks(self._store, parts)
        return list(delta_states.take_entries(self._old_chunks, self._progress.matched_count))

    @property
    def _is_unchanged(self) -> bool:
        progress = self._progress
        return not progress.new_parts and progress.matched_count * DIGEST_BYTES == len(
            self._old_digests
        )

    def _collect_removed_keys(self) -> bool:
        """Add as many as fit the page, and return whether that was all of them."""
        if self._is_unchanged or not self._old_chunks:
            return True
        offset = self._progress.removal_offset or 0
        for index, key in delta_states.iter_removed_keys(
            self._old_chunks, self._get_new_chunks(), offset
        ):
            if not self._charge_budget(self._budget, key):
                self._progress.removal_offset = index
                return False
            self._removed_keys.append(key)
        return True

    def _get_final_parts(self) -> list[Part]:
        if self._is_unchanged:
            return self._progress.old_parts or []
        if len(self._progress.new_parts) == 1:
            return self._progress.new_parts
        # One part keeps the next delta's cursors short enough to need no stored chunk.
        return delta_states.append_part(self._store, [], self._get_new_chunks())
