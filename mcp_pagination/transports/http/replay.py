"""Replays a request through middleware and authentication, for code that outlives its view."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.signals import request_finished, request_started
from django.db import connections

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.protocol.subscriptions import AuthenticatedRunner
from mcp_pagination.subrequests.builder import build_subrequest
from mcp_pagination.subrequests.dispatch import EndpointUnreachable, InternalDispatch
from mcp_pagination.subrequests.snapshot import get_request_snapshot
from mcp_pagination.transports.http.base import AuthenticatingView


def build_replay_runner(view: AuthenticatingView) -> AuthenticatedRunner:
    """Return a function that runs a callback in a replay of the request. Use it in a new thread."""
    server, body, caller_key = view.server, view.request._request.body, view.request.mcp_caller_key
    snapshot = get_request_snapshot(view.request._request)

    def run_authenticated(
        callback: Callable[[McpRequest], Any], replayed_view: AuthenticatingView
    ) -> Any:
        replayed_view.authenticate_caller()
        if (
            replayed_view.request.mcp_caller_key != caller_key
            or replayed_view.request._request.body != body
        ):
            raise EndpointUnreachable(
                "The replayed request has a different caller, tenant or body."
            )
        return callback(replayed_view.request)

    def replay_request(callback: Callable[[McpRequest], Any]) -> Any:
        assert snapshot
        try:
            request, attribute_name = (
                build_subrequest(snapshot, body=body),
                "scope" if snapshot.is_asgi else "environ",
            )
            request_started.send(
                snapshot.handler_class, **{attribute_name: getattr(request, attribute_name)}
            )
            return InternalDispatch(server, partial(run_authenticated, callback)).run(request)
        finally:
            request_finished.send_robust(snapshot.handler_class)
            connections.close_all()

    return lambda callback: snapshot.context.copy().run(replay_request, callback)  # type: ignore[union-attr]
