"""Decides whether a call's progress is streamed, and starts its stream."""

from collections.abc import Callable
from functools import partial

from django.http import HttpRequest, HttpResponseBase
from django.template.response import SimpleTemplateResponse

from mcp_pagination.protocol import messages
from mcp_pagination.protocol.batches import handle_message
from mcp_pagination.protocol.dispatch import RpcResponse
from mcp_pagination.protocol.errors import ErrorCode, RpcError, report_internal_error
from mcp_pagination.protocol.methods import can_report_progress
from mcp_pagination.subrequests.snapshot import get_request_snapshot
from mcp_pagination.transports.http.base import AuthenticatingView
from mcp_pagination.transports.http.disconnects import watch_disconnect
from mcp_pagination.transports.http.replay import build_replay_runner
from mcp_pagination.transports.http.responses import ERROR_STATUSES, build_json_response
from mcp_pagination.transports.http.streams import Stream, open_stream
from mcp_pagination.transports.http.transport import HttpTransport

_STREAM_ERROR_MESSAGE = (
    "Internal error. The streamed call failed; retry it without a progressToken."
)


class _DeferredResponse(SimpleTemplateResponse):
    """Django renders this after the view's transaction, and sends the response that results."""

    def __init__(self, build_response: Callable[[], HttpResponseBase]) -> None:
        super().__init__("", {})
        self._build_response = build_response

    def render(self) -> HttpResponseBase:  # type: ignore[override]
        return self._build_response()


def stream_progress(
    view: AuthenticatingView, message: object, transport: HttpTransport
) -> HttpResponseBase | None:
    """Return a response that streams the call's progress, or None to respond with JSON."""
    request, accept = view.request._request, view.request.META.get("HTTP_ACCEPT", "")
    match message:
        case {"params": {"_meta": {"progressToken": _}}} if "text/event-stream" in accept:
            rpc_request, snapshot = transport.parse_message(message), get_request_snapshot(request)
        case _:
            return None
    if not (
        rpc_request and snapshot and can_report_progress(view.server, view.request, rpc_request)
    ):
        return None
    run_in_replay = build_replay_runner(view)

    def call_tool(stream: Stream) -> RpcResponse:
        try:
            response: RpcResponse = run_in_replay(
                lambda replayed_request: handle_message(
                    view.server,
                    replayed_request,
                    message,
                    HttpTransport(replayed_request._request, stream),
                )
            )
        except Exception as error:
            report_internal_error(error, request)
            rpc_error = RpcError(ErrorCode.INTERNAL_ERROR, _STREAM_ERROR_MESSAGE)
            return RpcResponse(messages.encode_error(rpc_request.id, rpc_error))
        return response

    stream = open_stream(snapshot, call_tool)
    return _DeferredResponse(partial(_start_stream, stream, request, transport)) if stream else None


def _start_stream(
    stream: Stream, request: HttpRequest, transport: HttpTransport
) -> HttpResponseBase:
    """Some errors have their own status, so the headers wait for the call's first message."""
    is_disconnected = watch_disconnect(request)  # Under ASGI, rendering is a new thread call.
    response = stream.start(lambda: transport.is_disconnected() or is_disconnected())
    if response and response.status_error in ERROR_STATUSES:
        return build_json_response(response.body, ERROR_STATUSES[response.status_error])
    return stream.build_response()
