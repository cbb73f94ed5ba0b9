"""Dispatches a request to its method, and encodes the response for its protocol version."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from mcp_pagination.catalog.content import Message, ResourceLink, Text
from mcp_pagination.catalog.context import Cancelled, Progress, RequestContext
from mcp_pagination.catalog.tools.results import Result
from mcp_pagination.db.timeouts import TimeLimitExceeded
from mcp_pagination.exceptions import (
    AmbiguousIdentifier,
    UnknownItem,
    get_error_message,
    is_client_error,
    truncate_repr,
)
from mcp_pagination.pagination.errors import CursorError, PaginationError
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.context import RpcContext
from mcp_pagination.protocol.errors import ErrorCode, RpcError, report_internal_error
from mcp_pagination.protocol.methods import METHODS, Method, get_server_info
from mcp_pagination.protocol.request_state import run_with_request_state
from mcp_pagination.usage import log


class RpcResponse(NamedTuple):
    body: bytes
    status_error: ErrorCode | None = None
    """The error code, if the protocol version lets a transport map it to a status."""


def dispatch_request(
    context: RpcContext, transaction: AbstractContextManager[Any] | None = None
) -> RpcResponse:
    """Return the response, whose body may be empty if the request was cancelled."""
    request, body = context.request, b""
    try:
        body, _ = response = _build_response(context, transaction)
        return response
    except Cancelled:
        error = RpcError(ErrorCode.CANCELLED, "The request was cancelled.")
        must_respond = context.transport.must_respond
        return RpcResponse(
            messages.encode_error(context.rpc_request.id, error) if must_respond else b""
        )
    finally:
        usage_event, request.mcp_call.usage_event = request.mcp_call.usage_event, None
        if usage_event:
            log.record_usage(
                usage_event,
                request.user,
                request.mcp_call.client_name,
                len(body),
                request.mcp_database,
            )


def _build_response(
    context: RpcContext, transaction: AbstractContextManager[Any] | None
) -> RpcResponse:
    rpc_request = context.rpc_request
    try:
        with transaction or nullcontext():
            if (result := _run_method(context)) is None:
                return RpcResponse(b"")
            return RpcResponse(
                messages.encode_result(rpc_request.id, _adapt_to_version(context, result))
            )
    except RpcError as rpc_error:
        error = rpc_error
    except Exception as unexpected_error:
        error = report_internal_error(unexpected_error, context.request._request)
    # In the 2025 protocol versions, status 404 means that the session has ended.
    code = error.code if rpc_request.protocol_version == messages.LATEST_PROTOCOL_VERSION else None
    return RpcResponse(messages.encode_error(rpc_request.id, error), code)


def _get_client_name(context: RpcContext) -> str:
    client_info = (
        context.rpc_request.meta.get(messages.CLIENT_INFO_KEY) or context.transport.client_info
    )
    name = client_info.get("name") if isinstance(client_info, dict) else None
    if not (name and isinstance(name, str)):
        name = context.transport.user_agent
    return log.normalize_client_name(name[:200])


def _run_method(context: RpcContext) -> Any:
    rpc_request, request = context.rpc_request, context.request
    method = METHODS.get(rpc_request.method)
    if method is None or rpc_request.protocol_version not in method.protocol_versions:
        raise RpcError(
            ErrorCode.METHOD_NOT_FOUND, f"Method not found: {truncate_repr(rpc_request.method)}."
        )
    is_latest_version = rpc_request.protocol_version == messages.LATEST_PROTOCOL_VERSION
    capabilities = rpc_request.meta[messages.CAPABILITIES_KEY] if is_latest_version else None
    request.start_message(
        RequestContext(capabilities, _create_progress(context)), _get_client_name(context)
    )
    try:
        if method.may_request_input and is_latest_version:
            return run_with_request_state(context, partial(method.handler, context))
        return method.handler(context)
    except CursorError as error:
        raise RpcError(ErrorCode.INVALID_PARAMS, str(error), {"reason": error.reason}) from None
    except (PaginationError, TimeLimitExceeded) as error:
        raise RpcError(ErrorCode.INTERNAL_ERROR, str(error)) from None
    except UnknownItem as error:
        raise _build_unknown_item_error(method, str(error), is_latest_version) from None
    except AmbiguousIdentifier as error:
        message = f"More than one {method.item_kind} matches {truncate_repr(str(error))}."
        raise RpcError(ErrorCode.INVALID_PARAMS, message) from None
    except Exception as error:
        if isinstance(error, RpcError) or not is_client_error(error):
            raise
        raise RpcError(ErrorCode.INVALID_PARAMS, get_error_message(error)) from None


def _build_unknown_item_error(method: Method, identifier: str, is_latest_version: bool) -> RpcError:
    message = f"Unknown {method.item_kind}: {truncate_repr(identifier)}."
    if method.identifier_param != "uri":
        return RpcError(ErrorCode.INVALID_PARAMS, message)
    code = ErrorCode.INVALID_PARAMS if is_latest_version else ErrorCode.RESOURCE_NOT_FOUND_2025
    return RpcError(code, message, {"uri": identifier})


def _create_progress(context: RpcContext) -> Progress:
    transport, token = context.transport, context.rpc_request.progress_token
    is_cancelled = partial(transport.is_cancelled, context)
    if token is None or not transport.can_notify:
        return Progress(None, is_cancelled)

    def send_progress(update: dict[str, Any]) -> None:
        transport.send_notification("notifications/progress", {"progressToken": token, **update})

    return Progress(send_progress, is_cancelled)


def _adapt_to_version(context: RpcContext, result: Result) -> Result:
    protocol_version = context.rpc_request.protocol_version
    if protocol_version == messages.LATEST_PROTOCOL_VERSION:
        meta = {
            **result.get("_meta", {}),
            messages.SERVER_INFO_KEY: get_server_info(context.catalog),
        }
        return {"resultType": "complete", **result, "_meta": meta}
    result = {key: value for key, value in result.items() if key not in ("ttlMs", "cacheScope")}
    if protocol_version == messages.OLDEST_PROTOCOL_VERSION:
        for key in result.keys() & {"content", "messages"}:
            result[key] = [_replace_resource_links(part) for part in result[key]]
    return result


def _replace_resource_links(part: object) -> Any:
    """The oldest protocol version has no resource links."""
    if isinstance(part, Message):
        return Message(part.role, _replace_resource_links(part.content))
    return Text(f"{part.name}: {part.uri}") if isinstance(part, ResourceLink) else part
