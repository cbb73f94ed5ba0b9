"""Pagination of an upstream service. A position contains that service's page token."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec

from mcp_pagination.pagination.errors import PaginationConfigError, PaginationError
from mcp_pagination.pagination.packing import compute_digest
from mcp_pagination.pagination.paginators.base import BasePaginator, RowBatch, Values
from mcp_pagination.pagination.paginators.offset import OffsetPaginator
from mcp_pagination.pagination.store import ChunkStore

_MAX_EMPTY_PAGES = 10
_DIGEST_BYTES = 6
_RECENT_DIGEST_COUNT = 3


class UpstreamPage(NamedTuple):
    items: list[Any]
    next: Any
    total: int | None


@dataclass(frozen=True)
class Upstream:
    """Annotate a paged tool's argument with this type to relay another service's pages.

    Request `size` items at `token` from the service, and return `upstream.page(items, next=...)`.
    The function may be called again with the same token if the service's page does not fit in one
    page of the tool.
    """

    token: Any
    """The previous page's `next` value, or None for the first page."""
    size: int
    """The number of items to request. It is constant throughout a walk."""

    def page(
        self, items: Iterable[Any], next: Any = None, total: int | None = None
    ) -> UpstreamPage:
        """Return the service's page.

        `next` is any JSON value, and None or "" on the last page. `total` is returned to a caller
        that requests `count`.
        """
        return UpstreamPage(list(items), None if next == "" else next, total)


class _UpstreamPosition(NamedTuple):
    token: bytes
    size: int
    page_number: int
    token_digests: bytes
    """For cycle detection: digests of the last power-of-two page's token and of recent tokens."""


class UpstreamPaginator(BasePaginator):
    kind = "upstream"
    reason = "the rows come from an upstream service"
    definition = "an upstream service"  # Hashed into cursors.

    def __init__(
        self,
        fetch_page: Callable[[Upstream], Any],
        size: int,
        paths: Sequence[str],
        with_objects: bool,
    ) -> None:
        self._fetch_page, self._size = fetch_page, size
        self._total: int | None = None
        self._create_page_paginator = partial(
            OffsetPaginator, paths=paths, with_objects=with_objects
        )

    def count(self) -> int | None:
        return self._total

    def iter_batches(
        self, after: Values | None, get_batch_size: Callable[[], int], store: ChunkStore
    ) -> Iterator[RowBatch]:
        position = (
            _UpstreamPosition(*after[:4])
            if after
            else _UpstreamPosition(b"null", self._size, 0, b"")
        )
        offset_values = after[4:] if after else None
        for _ in range(_MAX_EMPTY_PAGES):
            page = self._fetch_page(Upstream(msgspec.json.decode(position.token), position.size))
            if not isinstance(page, UpstreamPage):
                raise PaginationConfigError(
                    "A function that takes an Upstream must return upstream.page(), not "
                    f"{type(page).__name__}."
                )
            self._total = page.total
            next_position = None if page.next is None else _get_next_position(position, page.next)
            has_rows = False
            for batch in self._create_page_paginator(page.items).iter_batches(
                offset_values or None, get_batch_size, store
            ):
                has_rows = True
                yield RowBatch(
                    batch.rows, partial(_build_row_position, position, batch.get_values_after)
                )
            if next_position is None:
                return
            position, offset_values = next_position, None
            if has_rows:
                break
        yield RowBatch([], lambda index: position, lambda: tuple(position), is_page_end=True)


def _build_row_position(
    position: _UpstreamPosition, get_values_after: Callable[[int], Values], index: int
) -> Values:
    return (*position, *get_values_after(index))


def _get_next_position(position: _UpstreamPosition, token: object) -> _UpstreamPosition:
    encoded, page_number = msgspec.json.encode(token), position.page_number + 1
    digest = compute_digest(encoded, _DIGEST_BYTES)
    digests = [
        position.token_digests[offset : offset + _DIGEST_BYTES]
        for offset in range(0, len(position.token_digests), _DIGEST_BYTES)
    ]
    if digest in digests:
        raise PaginationError(
            "The upstream service repeated a page token, so pagination would never end."
        )
    checkpoint = digest if page_number.bit_count() == 1 else digests[0]
    recent = [*digests[1:], digest][-_RECENT_DIGEST_COUNT:]
    return _UpstreamPosition(encoded, position.size, page_number, b"".join([checkpoint, *recent]))
