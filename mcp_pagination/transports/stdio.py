"""Serves a catalog over a pair of byte streams, one message per line."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Queue
from threading import Event, Lock, Thread
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

from django.db import connections, reset_queries
from django.http import HttpRequest

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.registry import Catalog
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.batches import handle_message
from mcp_pagination.protocol.context import RpcContext, Transport
from mcp_pagination.protocol.errors import ErrorCode, RpcError, report_internal_error
from mcp_pagination.protocol.subscriptions import AuthenticatedRunner, Subscription
from mcp_pagination.subrequests.dispatch import EndpointUnreachable

_END_OF_INPUT = object()
_SHUTDOWN_TIMEOUT_SECONDS = 1.0


class StdioSession(Transport):
    """Responds in order on the calling thread. A reader thread handles pings and cancellations."""

    can_notify = can_listen = True

    def __init__(
        self,
        catalog: Catalog,
        run_as_caller: AuthenticatedRunner,
        input_stream: BinaryIO,
        output_stream: BinaryIO,
        exit_process: Callable[[], object] | None = None,
    ) -> None:
        """`exit_process` is called if a tool is still running after the end of the input."""
        self._catalog, self._run_as_caller, self._exit_process = (
            catalog,
            run_as_caller,
            exit_process,
        )
        self._input_stream, self._output_stream, self._write_lock = (
            input_stream,
            output_stream,
            Lock(),
        )
        self._message_queue: Queue[tuple[Any, Event]] = Queue(maxsize=64)
        self._cancel_events: dict[messages.RpcId, Event] = {}
        self._subscriptions: WeakValueDictionary[messages.RpcId, Subscription] = (
            WeakValueDictionary()
        )
        self._current_cancel_event: Event | None = None
        """Cancels the message that is being handled."""
        self._last_request_version: str | None = None

    def run(self) -> None:
        Thread(target=self._read_input, daemon=True).start()
        while (entry := self._message_queue.get())[0] is not _END_OF_INPUT:
            message, cancel_event = entry
            self._current_cancel_event = cancel_event
            # A notification needs no Django request, and an access error could not be sent for it.
            is_notification = (
                isinstance(message, dict) and "method" in message and "id" not in message
            )
            response = (
                None if cancel_event.is_set() or is_notification else self._build_response(message)
            )
            self._current_cancel_event = None
            if response and not cancel_event.is_set():
                self._write_message(response)
            self._cancel_events.pop(messages.get_request_id(message), None)  # type: ignore[arg-type]
        self._close_subscriptions()

    def _read_input(self) -> None:
        try:
            for line in self._iter_lines():
                self._accept_line(line)
        finally:
            self._message_queue.put((_END_OF_INPUT, Event()))
        # The input has ended. Fast requests still get responses, which piped input relies on.
        while self._exit_process:
            cancel_event = self._current_cancel_event
            time.sleep(_SHUTDOWN_TIMEOUT_SECONDS)
            if cancel_event and cancel_event is self._current_cancel_event:
                cancel_event.set()
                time.sleep(_SHUTDOWN_TIMEOUT_SECONDS / 4)
                self._close_subscriptions()
                self._exit_process()

    def _close_subscriptions(self) -> None:
        for subscription in list(self._subscriptions.values()):
            with suppress(OSError):
                subscription.close()

    def _iter_lines(self) -> Iterator[bytes]:
        max_line_bytes = messages.MAX_MESSAGE_BYTES + 1
        while line := self._input_stream.readline(max_line_bytes):
            chunk = line
            while len(chunk) == max_line_bytes and not chunk.endswith(b"\n"):
                # Discard the rest of an oversized line.
                chunk = self._input_stream.readline(max_line_bytes)
            if line.strip():
                yield line

    def _accept_line(self, line: bytes) -> None:
        try:
            message = messages.decode(line)
        except RpcError as error:
            message = error
        if (cancelled_id := messages.get_cancelled_request_id(message)) is not None:
            self._cancel_events.get(cancelled_id, Event()).set()
            if subscription := self._subscriptions.get(cancelled_id):
                subscription.cancel()
            return
        if self._current_cancel_event and self._is_ping(message):
            self._write_message(messages.encode_result(message["id"], {}))
            return
        cancel_event = Event()
        if (request_id := messages.get_request_id(message)) is not None:
            self._cancel_events[request_id] = cancel_event
        self._message_queue.put((message, cancel_event))

    def _is_ping(self, message: object) -> bool:
        with suppress(RpcError):
            rpc_request = messages.parse_request(message, None)
            return bool(
                rpc_request
                and rpc_request.method == "ping"
                and rpc_request.protocol_version in messages.LEGACY_PROTOCOL_VERSIONS
            )
        return False

    def _build_response(self, message: object) -> bytes:
        try:
            if isinstance(message, RpcError):
                raise message
            _close_unusable_connections()
            body: bytes = self._run_as_caller(
                lambda request: handle_message(self._catalog, request, message, self).body
            )
            return body
        except EndpointUnreachable as unreachable_error:
            error = RpcError(ErrorCode.INVALID_REQUEST, str(unreachable_error))
        except RpcError as rpc_error:
            error = rpc_error
        except Exception as unexpected_error:
            error = report_internal_error(unexpected_error, HttpRequest())
        return messages.encode_error(
            messages.get_request_id(message), error, self._last_request_version
        )

    def parse_message(self, message: object) -> messages.RpcRequest | None:
        rpc_request = messages.parse_request(message, None)
        if rpc_request and rpc_request.method == "initialize":
            self.protocol_version = messages.resolve_protocol_version(
                rpc_request.params.get("protocolVersion")
            )
            self.client_info = rpc_request.params.get("clientInfo")
        elif rpc_request and self.protocol_version and messages.VERSION_KEY not in rpc_request.meta:
            rpc_request.protocol_version = self.protocol_version
        if rpc_request:
            self._last_request_version = (
                self.protocol_version
                if rpc_request.method == "initialize"
                else rpc_request.protocol_version
            )
        return rpc_request

    def is_cancelled(self, context: RpcContext, is_final_check: bool) -> bool:
        return bool(self._current_cancel_event and self._current_cancel_event.is_set())

    def start_subscription(self, subscription: Subscription) -> None:
        if previous := self._subscriptions.get(subscription.id):
            previous.cancel()  # Once its id is reused, nothing could close or cancel it.
        self._subscriptions[subscription.id] = subscription
        subscription.start(
            lambda message, is_last: self._write_message(message), self._run_in_poller_thread
        )
        if self._current_cancel_event and self._current_cancel_event.is_set():
            subscription.cancel()

    def _run_in_poller_thread(self, callback: Callable[[McpRequest], Any]) -> Any:
        try:
            return self._run_as_caller(callback)
        finally:
            connections.close_all()

    def send_notification(self, method: str, params: dict[str, Any]) -> None:
        self._write_message(messages.encode_notification(method, params))

    def _write_message(self, message: bytes) -> None:
        with self._write_lock:
            self._output_stream.write(message + b"\n")
            self._output_stream.flush()


def _close_unusable_connections() -> None:
    reset_queries()
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None and not connection.is_usable():
            connection.close()
