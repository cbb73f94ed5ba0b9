"""Detects, from inside the view, that the client has closed its connection."""

import asyncio
import select
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from django.http import HttpRequest
from django.urls import URLPattern

_request_task: ContextVar[asyncio.Task[Any] | None] = ContextVar("mcp_request_task", default=None)


class EndpointPattern(URLPattern):
    """Records the ASGI request's task. The app's code runs in it only during URL resolution."""

    def resolve(self, path: str) -> Any:
        with suppress(RuntimeError):  # There is no event loop.
            _request_task.set(asyncio.current_task())
        return super().resolve(path)


def watch_disconnect(request: HttpRequest) -> Callable[[], bool]:
    """Return a predicate that is true after a disconnect, if the web server exposes that."""
    if hasattr(request, "scope") and (task := _request_task.get()):
        # On a disconnect Django cancels the task, and with it the future of this thread's result.
        awaited_futures: list[Any] = []
        task.get_loop().call_soon_threadsafe(
            lambda: awaited_futures.append(getattr(task, "_fut_waiter", None))
        )
        return lambda: any(future and future.cancelled() for future in awaited_futures)
    if (client_socket := request.META.get("gunicorn.socket")) and hasattr(select, "POLLRDHUP"):
        poll = select.poll()
        poll.register(client_socket, select.POLLRDHUP)
        return lambda: bool(poll.poll(0))
    return lambda: False
