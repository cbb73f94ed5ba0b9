"""The endpoint's view: checks the HTTP request, and passes its message to the protocol layer."""

from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.db import connections
from django.http import HttpRequest, HttpResponseBase
from rest_framework import exceptions

from mcp_pagination.db.transactions import disable_atomic_requests
from mcp_pagination.exceptions import truncate_repr
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.batches import check_batch, handle_message
from mcp_pagination.protocol.errors import RpcError
from mcp_pagination.subrequests.dispatch import get_internal_dispatch
from mcp_pagination.transports.http.base import AuthenticatingView
from mcp_pagination.transports.http.origins import is_allowed_origin
from mcp_pagination.transports.http.progress import stream_progress
from mcp_pagination.transports.http.rate_limit import rate_limiter
from mcp_pagination.transports.http.replay import build_replay_runner
from mcp_pagination.transports.http.responses import (
    ERROR_STATUSES,
    build_error_response,
    build_json_response,
)
from mcp_pagination.transports.http.subscriptions import stream_subscription
from mcp_pagination.transports.http.transport import HttpTransport
lazy from mcp_pagination.records.exports import QUERY_PARAMETER
lazy from mcp_pagination.transports.http.exports import serve_export


class _RequestTooLarge(exceptions.APIException):
    status_code = 413


class McpView(AuthenticatingView):
    """The Streamable HTTP endpoint of one server."""

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        view: Any = super().as_view(**initkwargs)
        view.mcp_server = initkwargs["server"]
        # SQLite cannot wait for its write lock in a transaction that has read. Each call that may
        # write has its own transaction.
        sqlite_aliases = [alias for alias in connections if connections[alias].vendor == "sqlite"]
        return disable_atomic_requests(view, sqlite_aliases)

    def dispatch(self, request: HttpRequest, *args: object, **kwargs: object) -> HttpResponseBase:
        body, self.request = b"", self.initialize_request(request)
        try:
            if internal_dispatch := get_internal_dispatch(request):
                return internal_dispatch.run_in_view(self)
            if request.method == "GET" and QUERY_PARAMETER in request.GET:
                return serve_export(self.server, request)
            if request.method == "GET" and (metadata := self._get_resource_metadata(request)):
                return metadata
            if not is_allowed_origin(request):
                raise exceptions.PermissionDenied(
                    f"The Origin {truncate_repr(request.META['HTTP_ORIGIN'])} is not allowed."
                )
            if request.method != "POST":
                raise exceptions.MethodNotAllowed(str(request.method))
            body, transport = _read_body(request), HttpTransport(request)
            self.authenticate_caller()
            self.check_throttles(self.request)
            if request.content_type != "application/json":
                raise exceptions.UnsupportedMediaType(
                    "",
                    "Content-Type must be application/json, "
                    f"not {truncate_repr(request.content_type)}.",
                )
            return self._handle_message(messages.decode(body), transport)
        except Exception as error:
            request_id = None
            with suppress(RpcError):
                request_id = messages.get_request_id(messages.decode(body))
            return build_error_response(self.request, self.server.access_policy, error, request_id)

    def _get_resource_metadata(self, request: HttpRequest) -> HttpResponseBase | None:
        authenticators = self.request.authenticators or ()
        views = (getattr(instance, "resource_metadata", None) for instance in authenticators)
        return next((view(request) for view in views if view), None)

    def _handle_message(self, message: object, transport: HttpTransport) -> HttpResponseBase:
        rate_limiter.count_calls(self.request, message)
        if isinstance(message, list):
            check_batch(message, transport)
            for _ in message[1:]:
                self.check_throttles(self.request)
        elif (stream := stream_progress(self, message, transport)) is not None:
            return stream
        response = handle_message(self.server, self.request, message, transport)
        if transport.subscription:
            return stream_subscription(transport.subscription, build_replay_runner(self))
        status = ERROR_STATUSES.get(response.status_error, 200)
        return build_json_response(response.body, status, transport.response_headers)


def _read_body(request: HttpRequest) -> bytes:
    max_bytes = messages.MAX_MESSAGE_BYTES
    max_bytes = min(max_bytes, settings.DATA_UPLOAD_MAX_MEMORY_SIZE or max_bytes)
    content_length = str(request.META.get("CONTENT_LENGTH") or 0)
    if not (content_length.isascii() and content_length.isdigit()):
        raise exceptions.ParseError(
            f"Content-Length must be a number, not {truncate_repr(content_length)}."
        )
    with suppress(RequestDataTooBig):
        if (
            len(content_length) < 20
            and int(content_length) <= max_bytes
            and len(request.body) <= max_bytes
        ):
            return request.body
    raise _RequestTooLarge(f"The request body is over {max_bytes:,} bytes.")
