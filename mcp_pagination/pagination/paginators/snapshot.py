"""Snapshot pagination, for any queryset. It stores row keys, so no row is repeated or skipped.

The first page runs the unmodified query. When the stored keys are exhausted, the queryset's first k
keys are queried again, and the unseen ones become the next stage. A stage whose query returns fewer
than k keys has read the whole queryset in one statement, and is the last.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain, filterfalse, islice
from typing import Any

from mcp_pagination.conf import get_setting
from mcp_pagination.pagination.errors import PaginationError
from mcp_pagination.pagination.orm.query_plan import QueryPlan
from mcp_pagination.pagination.paginators.base import BasePaginator, Row, RowBatch, Values
from mcp_pagination.pagination.paginators.stages import Chunks, Stage
from mcp_pagination.pagination.store import ChunkStore

_STAGE_GROWTH_FACTOR = 4
_MIN_STAGE_ROWS = 256


class SnapshotPaginator(BasePaginator):
    kind = "snapshot"

    def __init__(
        self,
        plan: QueryPlan,
        reason: str | None,
        get_primary_plan: Callable[[], QueryPlan] | None = None,
    ) -> None:
        """`get_primary_plan` returns the write database's plan, if `plan` reads a replica."""
        self.plan, self.reason, self._get_primary_plan = plan, reason, get_primary_plan
        self.definition = plan.get_identity_definition()

    def count(self) -> int:
        return self.plan.count()

    def iter_batches(
        self, after: Values | None, get_batch_size: Callable[[], int], store: ChunkStore
    ) -> Iterator[RowBatch]:
        self._store, self._is_first_page = store, after is None
        if after:
            name, offset = after
            stage = Stage.load(store, name, offset, get_batch_size())
        else:
            stage, offset = yield from self._start_snapshot(get_batch_size())
        while offset < stage.header.count or not stage.header.is_last:
            if offset == stage.header.count:
                stage, offset = self._create_next_stage(stage), 0
                continue
            keys, rows = self.fetch_within_memory_limit(
                get_batch_size(), partial(self._fetch_stage_rows, stage, offset)
            )[0]
            yield self._build_batch(stage, offset, keys, rows)
            offset += len(keys)

    def _start_snapshot(self, row_count: int) -> Generator[RowBatch, None, tuple[Stage, int]]:
        """Yield the first rows of the query, and return the stage and offset to continue from."""
        plan = self.plan
        # If this query returns all rows, no separate query for the keys is needed.
        row_count = row_count if plan.has_canonical_keys else max(row_count, _MIN_STAGE_ROWS)
        rows, limit = self.fetch_within_memory_limit(
            min(row_count, plan.max_row_count or row_count), plan.fetch_first
        )
        is_last = len(rows) < limit
        keys = list(map(plan.get_key, rows))
        if not (is_last or plan.has_canonical_keys):
            return self._create_next_stage(None), 0
        rows_by_key = dict(zip(keys, rows, strict=True))
        keys = keys if plan.has_duplicate_rows else list(rows_by_key)
        is_last |= len(keys) == plan.max_row_count
        stage = Stage.create(self._store, None, Chunks(keys), limit, is_last)
        yield self._build_batch(stage, 0, keys, rows_by_key)
        return stage, len(keys)

    def _fetch_stage_rows(
        self, stage: Stage, offset: int, limit: int
    ) -> tuple[list[Any], dict[Any, Row]]:
        keys = stage.read_keys(offset, min(limit, self.plan.max_key_count))
        rows_by_key = self.plan.map_rows_by_key(keys)
        # A replica may lack a row only because it lags behind the database that returned the key.
        if self._get_primary_plan and (
            missing_keys := [key for key in keys if key not in rows_by_key]
        ):
            rows_by_key |= self._get_primary_plan().map_rows_by_key(missing_keys)
        return keys, rows_by_key

    def _build_batch(
        self, stage: Stage, offset: int, keys: list[Any], rows_by_key: dict[Any, Row]
    ) -> RowBatch:
        """Skip keys that have no row: it was deleted, or the caller may no longer see it."""
        rows = self.plan.selection.exclude_dropped_rows(
            list(filter(None, map(rows_by_key.get, keys)))
        )

        def get_values_after(index: int) -> Values:
            if len(rows) < len(keys):
                row_ids = set(map(id, rows))
                index = [
                    key_index
                    for key_index, key in enumerate(keys)
                    if id(rows_by_key.get(key)) in row_ids
                ][index]
            return self._retain_position(stage, offset + index + 1)

        # Resume in this stage, so that one created only for look-ahead is not created again.
        get_values_before = (
            None if self._is_first_page else partial(self._retain_position, stage, offset)
        )
        return RowBatch(rows, get_values_after, get_values_before)

    def _retain_position(self, stage: Stage, offset: int) -> Values:
        if self._is_first_page and not stage.header.is_last:
            # Store only the served keys, so that the same page always stores the same stage.
            served_chunks = Chunks(islice(stage.iter_all_keys(), stage.header.start + offset))
            stage, offset = (
                Stage.create(self._store, None, served_chunks, 0, False),
                served_chunks.count,
            )
        stage.retain()
        return stage.name, offset

    def _create_next_stage(self, stage: Stage | None) -> Stage:
        plan, max_row_count = self.plan, get_setting("MAX_SNAPSHOT_ROWS")
        known_count = stage.end if stage else 0
        if stage and known_count > max_row_count:
            raise _build_row_limit_error(max_row_count)
        row_limit = max_row_count + 1
        if stage:
            row_limit = min(max(_STAGE_GROWTH_FACTOR * known_count, _MIN_STAGE_ROWS), row_limit)
            # If joins duplicate rows, the limit must exceed the key count to reach new keys.
            if (
                stage.header.row_limit >= row_limit
                or stage.header.count < stage.header.row_limit / _STAGE_GROWTH_FACTOR
            ):
                row_limit = max(row_limit, _STAGE_GROWTH_FACTOR * stage.header.row_limit)
        seen_keys, fetched_count = set(stage.iter_all_keys() if stage else ()), 0

        def iter_unseen_batches() -> Iterator[Any]:
            nonlocal fetched_count
            # Only the write database can confirm that a replica's last stage is complete.
            get_primary_plan = self._get_primary_plan if stage else None
            for keys in plan.iter_keys(row_limit):
                fetched_count += len(keys)
                if get_primary_plan or (plan.can_repeat_keys and not plan.has_duplicate_rows):
                    yield collect_unseen_keys(keys)
                else:
                    yield filterfalse(seen_keys.__contains__, keys)
            if get_primary_plan and fetched_count < row_limit:
                fetched_count = 0
                for keys in get_primary_plan().iter_keys(row_limit):
                    fetched_count += len(keys)
                    yield collect_unseen_keys(keys)

        def collect_unseen_keys(keys: list[Any]) -> Iterable[Any]:
            new_keys = dict.fromkeys(filterfalse(seen_keys.__contains__, keys))
            seen_keys.update(new_keys)
            return new_keys

        remaining_count = plan.max_row_count - known_count if plan.max_row_count else None
        chunks = Chunks(islice(chain.from_iterable(iter_unseen_batches()), remaining_count))
        is_last = fetched_count < row_limit or chunks.count == remaining_count
        if not is_last and (stage is None or known_count + chunks.count > max_row_count):
            raise _build_row_limit_error(max_row_count)
        return Stage.create(self._store, stage, chunks, row_limit, is_last)


def _build_row_limit_error(max_row_count: int) -> PaginationError:
    return PaginationError(
        f"There are more than {max_row_count:,} rows, which is the limit for this ordering. "
        "Narrow the search, or order by the primary key. The server's operator can declare "
        "`stable_fields` or increase MAX_SNAPSHOT_ROWS."
    )
