"""Keyset pagination, for immutable sort keys. A position is the last row's sort values."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

from mcp_pagination.pagination.errors import PaginationConfigError
from mcp_pagination.pagination.orm.direct import DirectQuery
from mcp_pagination.pagination.orm.keyset import KeysetQueryBuilder
from mcp_pagination.pagination.paginators.base import BasePaginator, Row, RowBatch, Values
from mcp_pagination.pagination.store import ChunkStore


class KeysetPaginator(BasePaginator):
    kind = "keyset"

    def __init__(self, plan: DirectQuery) -> None:
        self.plan, self.query_builder = (
            plan,
            KeysetQueryBuilder(plan.selection.queryset, plan.ordering),
        )
        self.definition = plan.ordering.get_definition()
        self._key_indexes = plan.selection.select_keys(plan.ordering.keys)

    def count(self) -> int:
        return self.plan.count()

    def get_position(self, row: Row) -> Values:
        return tuple(row[index] for index in self._key_indexes)

    def fetch(self, after: Values | None, limit: int) -> list[Row]:
        """Return the next rows. Fewer than `limit` means that there are no more."""
        rows: list[Row] = []
        for queryset in self.query_builder.iter_querysets(after):
            rows += self.plan.selection.fetch_first(queryset, limit - len(rows))
            if len(rows) == limit:
                break
        return rows

    def iter_batches(
        self, after: Values | None, get_batch_size: Callable[[], int], store: ChunkStore
    ) -> Iterator[RowBatch]:
        identity_indexes = self.plan.ordering.identity
        get_identity = itemgetter(*(self._key_indexes[index] for index in identity_indexes))
        seen = set() if after is None else {itemgetter(*identity_indexes)(after)}
        while True:
            rows, limit = self.fetch_within_memory_limit(
                get_batch_size(), partial(self.fetch, after)
            )
            new_rows, identities = rows, set(map(get_identity, rows))
            # A join has duplicated a row.
            if len(identities) < len(rows) or not identities.isdisjoint(seen):
                if any(self.get_position(row) == after for row in rows):
                    raise PaginationConfigError(
                        f"Keyset pagination ordered by {self.definition} does not advance."
                    )
                rows_by_identity: dict[Any, Row] = {}
                for row in rows:
                    rows_by_identity.setdefault(get_identity(row), row)
                new_rows = [row for key, row in rows_by_identity.items() if key not in seen]
            new_rows = self.plan.selection.exclude_dropped_rows(new_rows)
            yield RowBatch(new_rows, partial(self._get_position_at, new_rows))
            if len(rows) < limit:
                return
            seen |= identities
            after = self.get_position(rows[-1])

    def _get_position_at(self, rows: list[Row], index: int) -> Values:
        return self.get_position(rows[index])
