"""The HTTP implementation of `Transport`: headers, progress notifications and cancellation."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.registry import Catalog
from mcp_pagination.changes import cancellations
from mcp_pagination.identity import encode_canonical_json
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.context import RpcContext, Transport
from mcp_pagination.protocol.subscriptions import Subscription
from mcp_pagination.transports.http import disconnects, headers
from mcp_pagination.transports.http.streams import Stream

SESSION_HEADER = "Mcp-Session-Id"
_CANCELLATION_CHECK_MIN_SECONDS = 0.05
_CANCELLATION_POLL_INTERVAL = 0.25
_EARLY_CANCELLATION_WINDOW_SECONDS = 30.0


class HttpTransport(Transport):
    def __init__(self, request: HttpRequest, stream: Stream | None = None) -> None:
        self._request, self._stream = request, stream
        self.protocol_version = headers.get_header(request, headers.VERSION_HEADER)
        self.user_agent = headers.get_header(request, "User-Agent") or ""
        self.can_notify = stream is not None
        self.must_respond = stream is None  # HTTP allows an empty 202 only for a notification.
        self.can_listen = isinstance(request, ASGIRequest)
        self.subscription: Subscription | None = None
        self.response_headers: dict[str, str] = {}
        self._started_at = self._last_polled_at = time.monotonic()
        # Start watching now: under ASGI, a disconnect before `watch_disconnect()` is not detected.
        self.is_disconnected = (
            stream.is_abandoned if stream else disconnects.watch_disconnect(request)
        )
        self._should_cancel_on_disconnect = False

    def parse_message(self, message: object) -> messages.RpcRequest | None:
        if rpc_request := super().parse_message(message):
            headers.check_standard_headers(self._request, rpc_request)
            if rpc_request.method == "initialize":
                # No state is stored for the session id. It distinguishes two clients' request ids.
                self.response_headers[SESSION_HEADER] = secrets.token_urlsafe(16)
        return rpc_request

    def check_mirrored_headers(
        self, rpc_request: messages.RpcRequest, mirrored_headers: Mapping[str, tuple[str, ...]]
    ) -> None:
        headers.check_mirrored_headers(self._request, rpc_request, mirrored_headers)

    def send_notification(self, method: str, params: dict[str, Any]) -> None:
        if self._stream:
            self._stream.queue_notification(method, params)

    def start_subscription(self, subscription: Subscription) -> None:
        self.subscription = subscription

    def begin_tool_call(self, rpc_request: messages.RpcRequest) -> None:
        self._should_cancel_on_disconnect = (
            rpc_request.protocol_version == messages.LATEST_PROTOCOL_VERSION
        )

    def cancel_request(
        self, catalog: Catalog, request: McpRequest, request_id: messages.RpcId
    ) -> None:
        cancellations.record_cancellation(
            self._build_call_key(catalog, request, request_id), request.mcp_database.alias
        )

    def is_cancelled(self, context: RpcContext, is_final_check: bool) -> bool:
        now, request = time.monotonic(), context.request
        if self._should_cancel_on_disconnect and self.is_disconnected():
            return True
        is_due = (
            now - self._started_at > _CANCELLATION_CHECK_MIN_SECONDS
            if is_final_check
            else now - self._last_polled_at > _CANCELLATION_POLL_INTERVAL
        )
        if not is_due or _is_in_event_loop():
            return False
        self._last_polled_at = now
        # A request id is unique within a session, so an earlier cancellation also applies.
        has_session = headers.get_header(self._request, SESSION_HEADER)
        since = self._started_at - (_EARLY_CANCELLATION_WINDOW_SECONDS if has_session else 0)
        call_key = self._build_call_key(context.catalog, request, context.rpc_request.id)
        return cancellations.is_cancelled(call_key, since, request.mcp_database.alias)

    def _build_call_key(
        self, catalog: Catalog, request: McpRequest, request_id: messages.RpcId
    ) -> bytes:
        client_headers = [
            headers.get_header(self._request, name) for name in (SESSION_HEADER, "User-Agent")
        ]
        return (
            encode_canonical_json([catalog.name, request_id, client_headers])
            + request.mcp_caller_key
        )


def _is_in_event_loop() -> bool:
    """An async tool reports its progress from the event loop, where no query may run."""
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
