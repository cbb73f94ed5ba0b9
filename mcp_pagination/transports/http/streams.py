"""Streams a tool's progress as server-sent events, under WSGI and ASGI.

A response streams after the middleware has returned and cleared its state. So the tool runs in a
thread, in a second pass through the middleware that starts from the request snapshot.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from threading import Event, Lock, Thread, local
from typing import Any
from weakref import WeakSet

from asgiref.sync import sync_to_async
from django.core.signals import request_finished
from django.dispatch import receiver
from django.http import StreamingHttpResponse

from mcp_pagination.conf import get_setting
from mcp_pagination.db.connections import release_connections
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.dispatch import RpcResponse
from mcp_pagination.subrequests.snapshot import RequestSnapshot

_KEEP_ALIVE_SECONDS = 1.0  # A WSGI server notices a disconnect only when it writes.
KEEP_ALIVE_COMMENT = b":\n\n"
_MAX_QUEUED_NOTIFICATIONS = 16
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",
    "Content-Encoding": "identity",  # GZipMiddleware would buffer the events.
}

# Weak, because an exception may leave a stream that never starts.
_open_streams: WeakSet[Stream] = WeakSet()
_open_streams_lock = Lock()
_thread_state = local()  # Django sends request_finished in the view's thread, also under ASGI.


class Stream:
    """Passes one call's notifications and result from the tool's thread to the HTTP response."""

    def __init__(
        self, snapshot: RequestSnapshot, call_tool: Callable[[Stream], RpcResponse]
    ) -> None:
        self._closed_event = Event()
        self._is_disconnected: Callable[[], bool] = lambda: False
        self._snapshot, self._call_tool = snapshot, call_tool
        self._notifications: deque[tuple[str, dict[str, Any]]] = deque(
            maxlen=_MAX_QUEUED_NOTIFICATIONS
        )
        self._response: RpcResponse | None = None
        self._ready_event = Event()
        self._wake_event_loop: Callable[[], object] = lambda: None

    def queue_notification(self, method: str, params: dict[str, Any]) -> None:
        """Queue a notification. If the client is not reading, the newest replace the oldest."""
        self._notifications.append((method, params))
        self._notify_consumer()

    def _notify_consumer(self) -> None:
        if not self._ready_event.is_set():
            self._ready_event.set()
            with suppress(RuntimeError):  # The event loop has shut down.
                self._wake_event_loop()

    def is_abandoned(self) -> bool:
        return self._closed_event.is_set() or self._is_disconnected()

    def start(self, is_disconnected: Callable[[], bool]) -> RpcResponse | None:
        """Start the call, and return its response if that precedes any progress or keep-alive."""
        # Django holds this request's connections until the stream ends, and the tool needs its own.
        release_connections()
        self._is_disconnected = is_disconnected
        self._thread = Thread(target=self._run_tool, name="mcp-progress")
        self._thread.start()
        self._ready_event.wait(_KEEP_ALIVE_SECONDS)
        return None if self._notifications else self._response

    def build_response(self) -> StreamingHttpResponse:
        # Django buffers a whole sync iterator under ASGI, and an async one under WSGI.
        events = self.iter_events_async() if self._snapshot.is_asgi else self.iter_events()
        _thread_state.close_stream = self._closed_event.set
        return build_event_response(events)

    def _run_tool(self) -> None:
        response = RpcResponse(b"")
        try:
            response = self._call_tool(self)
        finally:
            with _open_streams_lock:
                _open_streams.discard(self)
            self._response = response
            self._notify_consumer()

    def _drain_events(self) -> tuple[bytes, bool]:
        """Return the events that are ready, and whether they are the last."""
        self._ready_event.clear()
        response = self._response  # Read first, so that no earlier notification is missed.
        notifications = [
            messages.encode_notification(*self._notifications.popleft())
            for _ in range(len(self._notifications))
        ]
        events = encode_events([*notifications, response.body] if response else notifications)
        return events or KEEP_ALIVE_COMMENT, response is not None

    def iter_events(self) -> Iterator[bytes]:
        is_finished = False
        try:
            while not is_finished:
                self._ready_event.wait(_KEEP_ALIVE_SECONDS)
                events, is_finished = self._drain_events()
                yield events
        finally:
            self._closed_event.set()
            self._thread.join()  # The worker is busy until the tool ends, as for any other call.

    async def iter_events_async(self) -> AsyncIterator[bytes]:
        ready_event, loop, is_finished = asyncio.Event(), asyncio.get_running_loop(), False
        self._wake_event_loop = lambda: loop.call_soon_threadsafe(ready_event.set)
        try:
            await sync_to_async(release_connections)()
            ready_event.set()  # For events that were queued before `_wake_event_loop` was set.
            while not is_finished:
                await wait_for_event(ready_event, _KEEP_ALIVE_SECONDS)
                events, is_finished = self._drain_events()
                yield events
        finally:
            self._closed_event.set()


@receiver(request_finished)
def _close_stream(**kwargs: object) -> None:
    """On a disconnect, Django may discard an unfinished event iterator without closing it."""
    if close_stream := vars(_thread_state).pop("close_stream", None):
        close_stream()


def open_stream(
    snapshot: RequestSnapshot, call_tool: Callable[[Stream], RpcResponse]
) -> Stream | None:
    """Return a stream for the call, or None at MAX_STREAMS or if streaming is unsafe."""
    # A WSGI wrapper may keep the tenant in a thread-local, which the stream's thread lacks.
    if not (snapshot.is_asgi or get_setting("STREAM_UNDER_WSGI")):
        return None
    with _open_streams_lock:
        if len(_open_streams) >= get_setting("MAX_STREAMS"):
            return None
        _open_streams.add(stream := Stream(snapshot, call_tool))
    return stream


async def wait_for_event(event: asyncio.Event, timeout_seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await event.wait()
    event.clear()


def encode_events(encoded_messages: Iterable[bytes]) -> bytes:
    return b"".join(
        b"event: message\ndata: %b\n\n" % message for message in encoded_messages if message
    )


def build_event_response(events: Iterator[bytes] | AsyncIterator[bytes]) -> StreamingHttpResponse:
    return StreamingHttpResponse(
        events, content_type="text/event-stream", headers=_RESPONSE_HEADERS
    )
