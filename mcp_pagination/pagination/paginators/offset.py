"""Offset pagination of a sequence. After a shift, it relocates the offset or rejects the cursor."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from django.db.models import Model

from mcp_pagination.pagination.errors import CursorError, PaginationConfigError
from mcp_pagination.pagination.packing import compute_digest
from mcp_pagination.pagination.paginators.base import BasePaginator, Row, RowBatch, Values
from mcp_pagination.pagination.paths import read_path
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.utils.json import defines_str

_MAX_COMPARED_ITEMS = 20_000
_SEARCH_WINDOW = 500


class OffsetPaginator(BasePaginator):
    """Compares a list in full, and a very long or lazy sequence only around the cursor."""

    kind = "offset"
    reason = "the rows are a sequence, not a queryset"
    definition = "a sequence"  # Hashed into cursors.

    def __init__(self, items: Any, paths: Sequence[str], with_objects: bool) -> None:
        self._items, self._paths, self._with_objects = items, paths, with_objects

    def count(self) -> int | None:
        if hasattr(self._items, "__len__"):
            return len(self._items)
        count = getattr(self._items, "count", None)  # Django's Paginator also calls this.
        return count() if callable(count) else count

    def iter_batches(
        self, after: Values | None, get_batch_size: Callable[[], int], store: ChunkStore
    ) -> Iterator[RowBatch]:
        items = self._items
        is_fully_compared = isinstance(items, list | tuple) and len(items) <= _MAX_COMPARED_ITEMS
        if after and len(after) != (4 if is_fully_compared else 3):
            raise CursorError("stale")
        yield from (
            self._iter_list_batches(after, get_batch_size)
            if is_fully_compared
            else self._iter_sliced_batches(after, get_batch_size)
        )

    def _iter_list_batches(
        self, after: Values | None, get_batch_size: Callable[[], int]
    ) -> Iterator[RowBatch]:
        identities = self._get_item_identities(self._items)

        def get_position(offset: int) -> Values:
            return (
                offset,
                _hash_identities(identities[:offset]),
                len(identities) - offset,
                _hash_identities(identities[offset:]),
            )

        offset = 0
        if after:
            # If either the served or the remaining items are unchanged, none has crossed over.
            offset, served_digest, remaining_count, remaining_digest = after
            if _hash_identities(identities[:offset]) != served_digest:
                offset = max(len(identities) - remaining_count, 0)
                if _hash_identities(identities[offset:]) != remaining_digest:
                    raise CursorError("stale")
        while window := self._items[offset : offset + get_batch_size()]:
            yield RowBatch(
                list(map(self._build_row, window)),
                partial(_get_position_after, get_position, offset),
            )
            offset += len(window)

    def _iter_sliced_batches(
        self, after: Values | None, get_batch_size: Callable[[], int]
    ) -> Iterator[RowBatch]:
        while True:
            offset, limit = after[0] if after else 0, get_batch_size()
            start = max(offset - 1, 0)
            window = list(self._items[start : offset + limit + 1])[: offset + limit + 1 - start]
            if after and _hash_identities(map(self._get_item_identity, window[:1])) != after[1]:
                offset = self._relocate_offset(after, window)
                start, window = offset, list(self._items[offset : offset + limit + 1])
            window = window[offset - start :]
            get_position = partial(self._build_sliced_position, window, offset)
            yield RowBatch(list(map(self._build_row, window[:limit])), get_position)
            if len(window) <= limit:
                return
            after = get_position(limit - 1)

    def _build_sliced_position(self, window: list[Any], offset: int, index: int) -> Values:
        """Return the offset after `window[index]`, and identity digests of it and the next item."""
        identities = (
            map(self._get_item_identity, window[start : start + 1]) for start in (index, index + 1)
        )
        return (offset + index + 1, *map(_hash_identities, identities))

    def _relocate_offset(self, after: Values, window: list[Any]) -> int:
        offset, last_digest, next_digest = after
        first_items = list(self._items[: len(window)])[: len(window)]
        if (
            offset > 1
            and window
            and self._get_item_identities(first_items) == self._get_item_identities(window)
        ):
            type_name = type(self._items).__name__
            raise PaginationConfigError(
                f"{type_name}.__getitem__() returns the first items, whatever slice is asked for."
            )
        start = max(offset - _SEARCH_WINDOW, 0)
        nearby_digests = [
            _hash_identities([self._get_item_identity(item)])
            for item in self._items[start : offset + _SEARCH_WINDOW]
        ]
        # Prefer the next item, because an edit may have moved the last served one.
        for digest, distance in ((next_digest, 0), (last_digest, 1)):
            if nearby_digests.count(digest) == 1:
                return start + nearby_digests.index(digest) + distance
        raise CursorError("stale")

    def _build_row(self, item: object) -> Row:
        columns = tuple(read_path(item, path) for path in self._paths)
        return (*columns, item) if self._with_objects else columns

    def _get_item_identity(self, item: object) -> Any:
        """Return a value that identifies `item`, preferably one that an edit does not change."""
        for name in ("pk", "id"):
            key = item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)
            if key is not None:
                return key
        return self._build_row(item)

    def _get_item_identities(self, items: Sequence[Any]) -> list[Any]:
        identities = list(map(self._get_item_identity, items))
        if self._paths and all(type(identity) is tuple for identity in identities):
            first_columns = [_encode(identity[0]) for identity in identities]
            return first_columns if len(set(first_columns)) == len(first_columns) else identities
        return identities


def _get_position_after(get_position: Callable[[int], Values], offset: int, index: int) -> Values:
    return get_position(offset + index + 1)


def _to_encodable(value: object) -> object:
    if isinstance(value, Model):
        return value.pk
    if defines_str(value):
        return str.__str__(str(value))
    # Its repr would contain a memory address, and its private attributes may hold anything.
    attributes = getattr(value, "__dict__", {}).items()
    return {
        name: attribute
        for name, attribute in attributes
        if isinstance(attribute, str | int | float) and name[0] != "_"
    }


_encode = msgspec.msgpack.Encoder(enc_hook=_to_encodable).encode


def _hash_identities(identities: Iterable[object]) -> bytes:
    return compute_digest(_encode(list(identities)))
