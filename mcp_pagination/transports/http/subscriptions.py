"""A subscription's stream under ASGI. While idle it holds no thread and no database connection."""

import asyncio
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from asgiref.sync import SyncToAsync, sync_to_async
from django.db import connections
from django.http import StreamingHttpResponse

from mcp_pagination.changes.polling import poller
from mcp_pagination.protocol.subscriptions import AuthenticatedRunner, Subscription
from mcp_pagination.transports.http.streams import (
    KEEP_ALIVE_COMMENT,
    build_event_response,
    encode_events,
    wait_for_event,
)

_KEEP_ALIVE_SECONDS = 15
_SHUTDOWN_WINDOW_SECONDS = 60


class _ShutdownSignalHandler:
    """Closes the subscriptions first, or the web server would wait for them indefinitely."""

    received_at = float("-inf")

    def __init__(self, original_handler: Callable[..., Any]) -> None:
        self._original_handler = original_handler

    def __call__(self, *args: object) -> None:
        _ShutdownSignalHandler.received_at = time.monotonic()
        for subscription in poller.listeners.copy():
            subscription.close()
        self._original_handler(*args)


def stream_subscription(
    subscription: Subscription, run_as_caller: AuthenticatedRunner
) -> StreamingHttpResponse:
    return build_event_response(_iter_events(subscription, run_as_caller))


async def _iter_events(
    subscription: Subscription, run_as_caller: AuthenticatedRunner
) -> AsyncIterator[bytes]:
    loop, ready_event = asyncio.get_running_loop(), asyncio.Event()
    # A dict deduplicates the messages for a client that is not reading.
    pending_messages: dict[bytes, bool] = {}

    def queue_message(message: bytes, is_last: bool) -> None:
        pending_messages[message] = is_last
        ready_event.set()

    def send_message(message: bytes, is_last: bool) -> None:
        with suppress(RuntimeError):  # The event loop has shut down.
            loop.call_soon_threadsafe(queue_message, message, is_last)

    await _release_executor_thread()
    _install_shutdown_handlers()
    try:
        subscription.start(send_message, run_as_caller)
        if time.monotonic() - _ShutdownSignalHandler.received_at < _SHUTDOWN_WINDOW_SECONDS:
            subscription.close()
        is_finished = False
        while not is_finished:
            await wait_for_event(ready_event, _KEEP_ALIVE_SECONDS)
            events, is_finished = encode_events(pending_messages), any(pending_messages.values())
            pending_messages.clear()
            yield events or KEEP_ALIVE_COMMENT
    finally:
        subscription.cancel()


async def _release_executor_thread() -> None:
    """Django keeps the view's thread until the response ends. asgiref creates another on demand."""
    await sync_to_async(_close_connections)()
    context = SyncToAsync.thread_sensitive_context.get(None)
    if context and (executor := SyncToAsync.context_to_thread_executor.pop(context, None)):
        executor.shutdown(wait=False)


def _close_connections() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()


def _install_shutdown_handlers() -> None:
    is_main_thread = threading.current_thread() is threading.main_thread()
    for signal_number in (signal.SIGINT, signal.SIGTERM) if is_main_thread else ():
        if callable(original_handler := signal.getsignal(signal_number)) and not isinstance(
            original_handler, _ShutdownSignalHandler
        ):
            signal.signal(signal_number, _ShutdownSignalHandler(original_handler))
