"""A segment for a project's view, which requests a page of objects and serializes them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from sys import maxsize
from typing import Any, NamedTuple

from django.db.models import Model

from mcp_pagination.pagination.errors import PaginationConfigError
from mcp_pagination.pagination.orm.querysets import get_loaded_objects
from mcp_pagination.pagination.orm.stability import StableFields
from mcp_pagination.pagination.paginators import create_paginator
from mcp_pagination.pagination.paginators.base import Row
from mcp_pagination.pagination.segments import (
    Batch,
    ItemSizeEstimator,
    PageBudget,
    Position,
    RowSegment,
    hash_name,
)
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.utils.json import encode_js_safe_lines

type Paginate = Callable[[Any], list[Any]]
"""Takes a queryset or a sequence, and returns the objects of the page."""

_ABSENT = object()


class ViewPage(NamedTuple):
    items: list[Any]
    is_aligned: bool
    """Whether there is one item for each object, in the same order."""


@dataclass
class ViewSegment:
    """The view runs once for a page, or again if its rows were smaller than estimated."""

    name: str
    run: Callable[[Paginate], ViewPage]
    size_estimator: ItemSizeEstimator
    stable_fields: StableFields = ()
    rows: RowSegment | None = None
    """The rows that the view paginated in its most recent run."""

    def count(self) -> int | None:
        return self.rows.count() if self.rows else None

    def contains_position(self, position: Position) -> bool:
        return position.segment == hash_name(self.name, None)

    def iter_batches(
        self, start: Position | None, budget: PageBudget, store: ChunkStore
    ) -> Iterator[Batch]:
        page_size = max(self.size_estimator.estimate_row_count(budget) - 1, 1)
        while True:
            batch, is_aligned = self._run_view(start, page_size, store)
            batch.is_limited_by_bytes = page_size < budget.item_count
            has_room = batch.is_limited_by_bytes and len(batch.lines) < budget.byte_count
            if not (is_aligned and batch.is_page_end and has_room):
                break
            # The estimate was too low. A page must not depend on what this worker served before.
            estimated_size = self.size_estimator.estimate_row_count(budget) - 1
            page_size = min(max(2 * page_size, estimated_size), budget.item_count)
        yield batch

    def _run_view(
        self, start: Position | None, page_size: int, store: ChunkStore
    ) -> tuple[Batch, bool]:
        """Return the view's items, and whether there is one for each object."""
        positions: list[Callable[[], Position]] = []
        self.rows = None
        errors: list[Exception] = []

        def paginate(source: object) -> list[Any]:
            try:
                return self._fetch_objects(source, start, page_size, store, positions)[:page_size]
            except Exception as error:
                errors.append(error)  # Raised below, where the view cannot catch it.
                return []

        try:
            items, is_aligned = self.run(paginate)
        finally:
            if errors:
                raise errors[0]
        lines, has_more = encode_js_safe_lines(items), len(positions) > page_size
        self.size_estimator.record(lines, len(items))
        if is_aligned:
            return Batch(lines, len(items), lambda index: positions[index](), None, has_more), True
        # Items cannot be mapped to objects, so the page cannot end between two items.
        return Batch(
            lines.replace(b"\n", b",", len(items) - 1),
            min(len(items), 1),
            lambda index: positions[page_size - 1](),
            positions[page_size - 1] if has_more else None,
            has_more,
        ), False

    def _fetch_objects(
        self,
        source: object,
        start: Position | None,
        page_size: int,
        store: ChunkStore,
        positions: list[Callable[[], Position]],
    ) -> list[Any]:
        """Return over `page_size` objects if that many exist, and add their `positions`."""
        if self.rows:
            raise PaginationConfigError(
                f"The view of {self.name} paginates more than once per request."
            )
        objects: list[Any] = []

        # A view may have modified its evaluated queryset, as to mask a value. Use those objects.
        objects_by_pk = None
        if (loaded_objects := get_loaded_objects(source)) is not None:
            if all(isinstance(obj, Model) for obj in loaded_objects):
                objects_by_pk = {obj.pk: obj for obj in loaded_objects}
            else:
                source = loaded_objects

        def collect_objects(rows: list[Row]) -> list[Any]:
            row_objects = [
                row[0] if objects_by_pk is None else objects_by_pk.get(row[0].pk, _ABSENT)
                for row in rows
            ]
            objects.extend(obj for obj in row_objects if obj is not _ABSENT)
            return [None if obj is _ABSENT else True for obj in row_objects]

        paginator = create_paginator(
            source, [], with_objects=True, stable_fields=self.stable_fields
        )
        self.rows = RowSegment(
            self.name, [None], lambda ordering: paginator, collect_objects, ItemSizeEstimator()
        )
        budget = PageBudget(page_size, maxsize)
        for batch in self.rows.iter_batches(start, budget, store):
            if positions and batch.get_position_before:
                positions[-1] = batch.get_position_before
            positions += [partial(batch.get_position_after, index) for index in range(batch.count)]
            budget.item_count -= batch.count
            if budget.item_count < 0:
                break
        return objects
