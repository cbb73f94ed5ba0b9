"""Records a served page or a rejected cursor in the usage counts, the signals and the log."""

import time
from typing import Any

from django.dispatch import Signal

from mcp_pagination import signals
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.pagination.cursors import Cursor
from mcp_pagination.pagination.errors import CursorError
from mcp_pagination.pagination.pages import Page
from mcp_pagination.usage.events import get_age_bucket


class PageMetricsRecorder:
    """Times one page from its creation. The counters' names are stored in `Usage.counts`."""

    def __init__(self, request: McpRequest, server: str, list_name: str) -> None:
        self._started_at, self._list_name = time.perf_counter(), list_name
        self._counts = event.counts if (event := request.mcp_call.usage_event) else {}
        self._server, self._request = server, request

    def _send_signal(self, signal: Signal, **kwargs: Any) -> None:
        if not self._request.mcp_preview:
            user = self._request.user
            signals.log_and_send(signal, self._server, user, list_name=self._list_name, **kwargs)

    def record_cursor_error(self, error: CursorError, cursor: Cursor | None) -> None:
        self._counts[f"refused:{error.reason}"] = 1
        if cursor and error.reason == "expired":
            self._counts[f"late:{get_age_bucket(cursor.age)}"] = 1
        self._send_signal(
            signals.cursor_refused, reason=error.reason, cursor_age=cursor and cursor.age
        )

    def record_page(
        self, page: Page, cursor: Cursor | None, *, is_first: bool, is_expired: bool
    ) -> None:
        self._counts |= {"items": page.count, f"ended:{page.ended_by}": 1}
        if cursor:
            self._counts[f"{'late' if is_expired else 'age'}:{get_age_bucket(cursor.age)}"] = 1
        if is_first:
            self._counts["begun:long" if page.next else "begun:short"] = 1
        if page.notice:
            signals.logger.warning("%s: %s", self._list_name, page.notice)
        self._send_signal(
            signals.page_served,
            is_warning=is_expired,
            items=page.count,
            bytes=len(page.json),
            ended_by=page.ended_by,
            duration=time.perf_counter() - self._started_at,
            cursor_age=cursor and cursor.age,
            cursor_expired=is_expired,
        )
