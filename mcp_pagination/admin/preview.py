"""Requests a list's pages as a client does, under an unsaved policy, and measures them."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import msgspec
from django.utils.translation import gettext as _

from mcp_pagination.admin.chart import Chart, Point, build_chart
from mcp_pagination.admin.clients import ClientLimitWarning, ListSizeEstimate, check_client_limits
from mcp_pagination.catalog import access
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.pagination import PaginationConfig
from mcp_pagination.catalog.state import PreviewState, SkippedItem
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.catalog.tools.results import Result
from mcp_pagination.conf import get_setting
from mcp_pagination.exceptions import UnknownItem, get_error_message, is_client_error
from mcp_pagination.models import ListPolicy
from mcp_pagination.pagination import cursors, diagnosis
from mcp_pagination.pagination.errors import CursorError
from mcp_pagination.pagination.segments import FixedSegment, RowSegment
from mcp_pagination.pagination.view_segment import ViewSegment
from mcp_pagination.protocol.methods import build_list_result
from mcp_pagination.servers import SERVERS
from mcp_pagination.utils.json import encode
from mcp_pagination.utils.parsing import parse_integer

_WALK_TIMEOUT_SECONDS = 1.0
_DIAGNOSIS_TIMEOUT_SECONDS = 3.0
_MAX_PAGE_TIMEOUT_SECONDS = 30.0
_MAX_PAGES = 300
_MAX_ITEMS = 50_000
_MAX_JSON_CHARACTERS = 60_000
_PAGE_COUNT_MARGIN = 1.25


class PageMetrics(NamedTuple):
    number: int
    item_count: int
    byte_count: int
    duration_ms: float
    ended_by: str


class PageSelection(NamedTuple):
    """The page to display: its number, and the cursor that the previous page returned."""

    number: int = 1
    cursor: str = ""

    @classmethod
    def parse(cls, text: str) -> PageSelection:
        number, _separator, cursor = text.partition(":")
        return cls(parse_integer(number) or 1, cursor) if cursor else cls()


@dataclass
class SourceReport:
    name: str
    kind: str = ""
    reason: str | None = None
    index: str | None = None
    timings: diagnosis.Timings | None = None
    row_count: int | None = None
    skipped_items: list[SkippedItem] = field(default_factory=list)
    error: str | None = None

    @property
    def exceeds_snapshot_limit(self) -> bool:
        return self.kind == "snapshot" and (self.row_count or 0) > get_setting("MAX_SNAPSHOT_ROWS")


def run_list_dry[R](
    request: McpRequest,
    pagination: PaginationConfig,
    raw_arguments: Mapping[str, Any],
    callback: Callable[[Any, dict[str, Any]], R],
    timeout_seconds: float | None = None,
) -> R:
    """Call `callback` with the caller's list or tool and its arguments, in a dry run."""
    arguments = {**raw_arguments, **pagination.fixed_arguments}
    return access.run_item_dry(
        request,
        SERVERS[pagination.server].lists,
        pagination.served_name,
        lambda item: callback(item, arguments),
        arguments,
        timeout_seconds=timeout_seconds,
    )


class Preview:
    """Raises UnknownItem if the caller may not use the list. Other errors are stored in `error`."""

    def __init__(
        self,
        pagination: PaginationConfig,
        row: ListPolicy,
        raw_arguments: Mapping[str, Any],
        selection: PageSelection,
        request: McpRequest,
    ) -> None:
        stored = request.mcp_policies
        request.mcp_policies = replace(
            stored, rows={**stored.rows, (row.server, row.list_name): row}
        )
        request.mcp_preview = self._state = PreviewState(b"preview")
        self._pagination, self._policy = pagination, pagination.get_policy(request)
        self._request, self._raw_arguments = request, raw_arguments
        self.user, self.host = str(request.user), request.get_host()
        self._run_dry = partial(run_list_dry, request, pagination)
        self.pages: list[PageMetrics] = []
        self.sources: list[SourceReport] = []
        self.selected_page: PageMetrics | None = None
        self.json = ""
        self.next_page: str | None = None
        """The value of the "Next page" button, or None on the last page."""
        self.error: str | None = None
        self.is_complete = self.is_counted = False
        self.estimate: ListSizeEstimate | None = None
        self.client_warnings: list[ClientLimitWarning] = []
        self.is_restarted = False
        """Whether the selected page's cursor was rejected, so that the first page is displayed."""

        with _capture_errors(self):
            self._measure_pages()
        segments = self._state.segments
        if self.pages:
            with _capture_errors(self):
                self._load_selected_page(selection)
        unwrapped_segments = (
            segment.rows if isinstance(segment, ViewSegment) else segment for segment in segments
        )
        self._measure_sources(
            [segment for segment in unwrapped_segments if isinstance(segment, RowSegment)]
        )
        skipped_items = list(dict.fromkeys(request.mcp_call.skipped_items))
        self.skipped_items = [item for item in skipped_items if not item.source]
        for report in self.sources:
            report.skipped_items = [item for item in skipped_items if item.source == report.name]
        if self.pages and not self.error:
            self._estimate_size(
                sum(len(segment.items) for segment in segments if isinstance(segment, FixedSegment))
            )

    def _fetch_page(self, number: int, cursor: str | None) -> tuple[Result, PageMetrics]:
        """Serve one page with the code that answers a client. Its chunks stay in memory."""
        request, start_time = self._request, time.perf_counter()
        request.mcp_cache.clear()
        request.mcp_call.after_transaction.clear()

        def serve_page(item: Any, arguments: dict[str, Any]) -> Result:
            if isinstance(item, Tool):
                return item.run(request, item.get_argument_parser(request), arguments)
            return build_list_result(request, cursor, item)

        seconds = min(self._policy.time_limit.total_seconds(), _MAX_PAGE_TIMEOUT_SECONDS)
        result = self._run_dry({**self._raw_arguments, "cursor": cursor}, serve_page, seconds)
        elapsed_ms, page = (time.perf_counter() - start_time) * 1000, self._state.page
        assert page
        return result, PageMetrics(number, page.count, len(page.json), elapsed_ms, page.ended_by)

    def _measure_pages(self) -> None:
        deadline, cursor, item_count = time.monotonic() + _WALK_TIMEOUT_SECONDS, None, 0
        for number in range(1, _MAX_PAGES + 1):
            self.pages.append(metrics := self._fetch_page(number, cursor)[1])
            cursor, item_count = self._state.next_cursor, item_count + metrics.item_count
            if cursor is None or item_count >= _MAX_ITEMS or time.monotonic() > deadline:
                break
        self.is_complete = cursor is None

    def _load_selected_page(self, selection: PageSelection) -> None:
        try:
            result, self.selected_page = self._fetch_page(*selection)
        except CursorError:
            (result, self.selected_page), self.is_restarted = self._fetch_page(1, None), True
        self.json = self._format_result(result)
        if cursor := self._state.next_cursor:
            self.next_page = f"{self.selected_page.number + 1}:{cursor}"
            # After the dry run, which would roll these writes back.
            for store_chunks in self._request.mcp_call.after_transaction:
                store_chunks()

    @property
    def charts(self) -> list[Chart]:
        series = [
            (_("Items"), "item_count", ",d"),
            (_("Bytes"), "byte_count", ",d"),
            (_("Milliseconds"), "duration_ms", ",.1f"),
        ]
        return [
            build_chart(
                title,
                [
                    Point(_("Page %d") % page.number, getattr(page, attribute), page.ended_by)
                    for page in self.pages
                ],
                number_format,
            )
            for title, attribute, number_format in series
        ]

    @property
    def developer_actions(self) -> list[str]:
        """The recommended actions that need a change to the code."""
        actions = [_("Fix the functions that are omitted.")] if self.skipped_items else []
        for source in self.sources:
            if source.error:
                actions.append(_("See why %s could not be measured.") % source.name)
            if source.exceeds_snapshot_limit:
                actions.append(
                    _("Change the ordering of %s. No client can reach its last rows.") % source.name
                )
            if source.index:
                actions.append(
                    _("Add the suggested index for %s, if its table is large.") % source.name
                )
            if source.skipped_items:
                actions.append(_("Fix the rows of %s that are omitted.") % source.name)
        return actions

    def _format_result(self, result: Result) -> str:
        text = msgspec.json.format(encode(result.get("structuredContent", result))).decode()
        text = re.sub(rf'((?:next|delta)Cursor": "{cursors.PREFIX})[\w-]+', r"\1...", text)
        if len(text) > _MAX_JSON_CHARACTERS:
            return f"{text[:_MAX_JSON_CHARACTERS]}\n{_('(The rest of the page is truncated.)')}"
        return text

    def _measure_sources(self, segments: list[RowSegment]) -> None:
        deadline = time.monotonic() + _DIAGNOSIS_TIMEOUT_SECONDS

        def measure_segment(segment: RowSegment, report: SourceReport, *args: object) -> None:
            paginator = segment.open_paginator(segment.orderings[0])
            report.kind, report.reason = paginator.kind, paginator.reason
            report.index = diagnosis.get_index_suggestion(diagnosis.get_query_plan(paginator))
            page_size = max((metrics.item_count for metrics in self.pages), default=0)
            report.timings = diagnosis.measure_first_and_last_page(paginator, max(page_size, 1))
            report.row_count = paginator.count()

        for segment in segments:
            report = SourceReport(segment.name)
            self.sources.append(report)
            if time.monotonic() > deadline:
                report.error = _("Not measured: the preview timed out.")
                continue
            with _capture_errors(report):
                self._run_dry(self._raw_arguments, partial(measure_segment, segment, report))

    def _estimate_size(self, fixed_item_count: int) -> None:
        page_count, item_count = len(self.pages), sum(metrics.item_count for metrics in self.pages)
        item_bytes = sum(metrics.byte_count for metrics in self.pages) / max(item_count, 1)
        page_seconds = sum(metrics.duration_ms for metrics in self.pages) / page_count / 1000
        self.is_counted = (
            not self.is_complete
            and bool(self.sources or fixed_item_count)
            and all(source.row_count is not None for source in self.sources)
        )
        if self.is_counted:
            total = max(
                fixed_item_count + sum(source.row_count or 0 for source in self.sources),
                item_count + 1,
            )
            page_count, item_count = math.ceil(total * page_count / item_count), total
        is_approximate = self.is_counted and any(
            metrics.ended_by == "max_page_bytes" for metrics in self.pages
        )
        largest_source = max(self.sources, key=lambda source: source.row_count or 0, default=None)
        self.estimate = ListSizeEstimate(
            page_count,
            item_count,
            item_bytes,
            page_count * page_seconds,
            math.ceil(page_count * _PAGE_COUNT_MARGIN) if is_approximate else page_count,
            largest_source.name
            if largest_source and (largest_source.row_count or 0) > fixed_item_count
            else None,
        )
        if not self._pagination.is_tool:
            self.client_warnings = list(
                check_client_limits(self._pagination.list_name, self.estimate, self._policy)
            )


@contextmanager
def _capture_errors(report: Preview | SourceReport) -> Iterator[None]:
    """Store any exception from the project's code in `report.error`, for the operator to see."""
    try:
        yield
    except UnknownItem:
        raise
    except Exception as error:
        report.error = (
            get_error_message(error)
            if is_client_error(error)
            else f"{type(error).__name__}: {error}"
        )
