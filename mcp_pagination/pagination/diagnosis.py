"""Pagination diagnostics for operators. Serving a page does not use this module."""

import time
from typing import NamedTuple

from mcp_pagination.pagination.orm.direct import DirectQuery
from mcp_pagination.pagination.orm.indexes import suggest_index
from mcp_pagination.pagination.orm.query_plan import QueryPlan
from mcp_pagination.pagination.orm.querysets import is_empty
from mcp_pagination.pagination.paginators.base import BasePaginator, Values
from mcp_pagination.pagination.paginators.keyset import KeysetPaginator
from mcp_pagination.pagination.paginators.snapshot import SnapshotPaginator
from mcp_pagination.pagination.quota import Owner
from mcp_pagination.pagination.store import ChunkStore


class Timings(NamedTuple):
    first_ms: float
    last_ms: float | None
    """Measured only for keyset pagination, which can start at any position."""
    plan: str


def get_query_plan(paginator: BasePaginator) -> QueryPlan | None:
    return paginator.plan if isinstance(paginator, KeysetPaginator | SnapshotPaginator) else None


def get_index_suggestion(plan: QueryPlan | None) -> str | None:
    """Return an index suggestion if no declared index covers the ordering of `plan`."""
    return suggest_index(plan.ordering) if isinstance(plan, DirectQuery) else None


def measure_first_and_last_page(paginator: BasePaginator, page_size: int) -> Timings:
    def measure_page_ms(after: Values | None) -> float:
        start_time = time.perf_counter()
        next(paginator.iter_batches(after, lambda: page_size, ChunkStore(Owner(b""), b"")), None)
        return (time.perf_counter() - start_time) * 1000

    plan, last_ms = get_query_plan(paginator), None
    querysets = [plan.get_ordered_queryset()] if isinstance(plan, DirectQuery) else []
    if isinstance(paginator, KeysetPaginator):
        rows = paginator.plan.selection.fetch_first(
            paginator.query_builder.get_queryset_before_last(page_size), 1
        )
        last_page_start = paginator.get_position(rows[0]) if rows else None
        querysets, last_ms = (
            list(paginator.query_builder.iter_querysets(last_page_start)),
            measure_page_ms(last_page_start),
        )
    explain_output = "\n\n".join(
        queryset[:page_size].explain() for queryset in querysets if not is_empty(queryset)
    )
    return Timings(measure_page_ms(None), last_ms, explain_output)
