"""Signals and log records for monitoring. None carries a cursor, credential or argument."""

import logging
from typing import Any

from django.core.signals import got_request_exception
from django.dispatch import Signal
from django.http import HttpRequest

logger = logging.getLogger("mcp_pagination")

page_served = Signal()
"""Sent for each page of a list or a paged tool.

Receivers get `server`, `user`, `list_name`, `items`, `bytes`, `ended_by`, `duration`, `cursor_age`
and `cursor_expired`. Times are in seconds.
"""

cursor_refused = Signal()
"""Sent for each cursor that is invalid, expired or stale.

Receivers get `server`, `user`, `list_name`, `reason` and `cursor_age`.
"""

tool_called = Signal()
"""Sent when a tool's call has ended and its transaction is over.

Receivers get `server`, `user`, `tool`, `duration` and `outcome`, which is "ok", "refused",
"failed" or "interrupted".
"""

resource_read = Signal()
"""Sent when a `resources/read` has ended. As for `tool_called`, with `resource` in place of `tool`.

`resource` is the URI or template of a function, or the key of a source.
"""

prompt_requested = Signal()
"""Sent when a `prompts/get` has ended. As for `tool_called`, with `prompt` in place of `tool`."""

_EVENT_NAMES = {
    page_served: "page_served",
    cursor_refused: "cursor_refused",
    tool_called: "tool_called",
    resource_read: "resource_read",
    prompt_requested: "prompt_requested",
}


def report_exception(error: Exception, request: HttpRequest) -> None:
    """Send an unexpected exception to the project's error reporting, as Django does for a view."""
    got_request_exception.send(sender=None, request=request)
    extra = {"status_code": 500, "request": request}
    logging.getLogger("django.request").error("MCP request failed", exc_info=error, extra=extra)


def log_and_send(
    signal: Signal, server: str, user: object, *, is_warning: bool = False, **fields: Any
) -> None:
    level = logging.WARNING if is_warning else logging.INFO
    if logger.isEnabledFor(level):
        record = {"server": server, "user": getattr(user, "pk", None), **fields}
        event = _EVENT_NAMES[signal]
        logger.log(level, "%s %r", event, record, extra={"mcp": {"event": event, **record}})
    if signal.receivers:
        signal.send_robust(sender=None, server=server, user=user, **fields)
