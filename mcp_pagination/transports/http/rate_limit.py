"""Limits each caller's tool calls per minute. A worker counts in its own memory."""

import math
import time
from collections import Counter
from collections.abc import Hashable
from threading import Lock

from rest_framework.exceptions import Throttled
from rest_framework.throttling import BaseThrottle

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.conf import get_setting
from mcp_pagination.identity import get_account_key

_WINDOW_SECONDS = 60


class _RateLimiter:
    def __init__(self) -> None:
        self._lock = Lock()
        self.reset()

    def reset(self) -> None:
        self._window_end, self._counts = -math.inf, Counter[Hashable]()

    def count_calls(self, request: McpRequest, message: object) -> None:
        """Count the tool calls in a message or a batch. Raises Throttled over the limit."""
        call_count = sum(
            isinstance(part, dict) and part.get("method") == "tools/call"
            for part in (message if isinstance(message, list) else [message])
        )
        if not (call_count and (limit := get_setting("RATE_LIMIT"))):
            return
        key = request.mcp_database, get_account_key(request) or BaseThrottle().get_ident(request)
        with self._lock:
            if (now := time.monotonic()) >= self._window_end:
                self._window_end, self._counts = now + _WINDOW_SECONDS, Counter()
            if self._counts[key] + call_count > limit:
                message = f"The limit of {limit:,} tool calls a minute is reached."
                raise Throttled(self._window_end - now, message)
            self._counts[key] += call_count


rate_limiter = _RateLimiter()
