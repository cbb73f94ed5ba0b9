"""Maps JSON-RPC responses and exceptions to HTTP responses and status codes."""

from collections.abc import Mapping

from django.core.exceptions import PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponse, UnreadablePostError
from rest_framework import exceptions
from rest_framework.request import Request

from mcp_pagination.exceptions import get_error_message
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.errors import ErrorCode, RpcError, report_internal_error
from mcp_pagination.transports.http import headers
from mcp_pagination.transports.http.authentication import AccessPolicy, InsufficientScope

ERROR_STATUSES: dict[ErrorCode | None, int] = {
    ErrorCode.METHOD_NOT_FOUND: 404,
    ErrorCode.HEADER_MISMATCH: 400,
    ErrorCode.MISSING_CAPABILITY: 400,
}
"""The JSON-RPC errors whose status is not 200 in the latest protocol version."""


def build_json_response(
    body: bytes, status: int = 200, extra_headers: Mapping[str, str] | None = None
) -> HttpResponse:
    return HttpResponse(body, "application/json", status if body else 202, headers=extra_headers)


def build_error_response(
    request: Request, policy: AccessPolicy, error: Exception, request_id: messages.RpcId | None
) -> HttpResponse:
    """Return the response for an exception that was raised before a JSON-RPC method ran."""
    status, rpc_error = _convert_exception(request, error)
    version = headers.get_header(request._request, headers.VERSION_HEADER)
    response = build_json_response(messages.encode_error(request_id, rpc_error, version), status)
    if status == 401 or isinstance(error, InsufficientScope):
        response["WWW-Authenticate"] = _build_challenge(request, policy, error)
    if isinstance(error, exceptions.Throttled):
        response["Retry-After"] = str(getattr(error, "wait", None) or 1)
    if status == 405:
        response["Allow"] = "POST"
    return response


def _convert_exception(request: Request, error: Exception) -> tuple[int, RpcError]:
    match error:
        case RpcError():
            return 400, error
        case exceptions.APIException():
            status = error.status_code
        case PermissionDenied() | Http404():
            status = 404 if isinstance(error, Http404) else 403
        case SuspiciousOperation() | UnreadablePostError():
            return 400, RpcError(
                ErrorCode.INVALID_REQUEST, "The request's Host header or body is invalid."
            )
        case _:
            return 500, report_internal_error(error, request._request)
    return status, RpcError(ErrorCode.INVALID_REQUEST, get_error_message(error))


def _build_challenge(request: Request, policy: AccessPolicy, error: Exception) -> str:
    """Return the `WWW-Authenticate` header, from which a client learns how to authenticate.

    DRF calls only the first class, which has no challenge if it is SessionAuthentication.
    """
    challenges = [
        str(authenticator().authenticate_header(request) or "")
        for authenticator in policy.authentication_classes
    ]
    # MCP clients use the Bearer challenge, and need its `resource_metadata` to start OAuth.
    best_challenge = max(
        filter(None, challenges),
        key=lambda challenge: (challenge.startswith("Bearer"), "resource_metadata=" in challenge),
        default="Bearer",
    )
    scheme, _, existing_params = best_challenge.partition(" ")
    if scheme != "Bearer":
        return best_challenge
    params = [existing_params or 'realm="mcp"']
    if "error=" not in existing_params:
        if isinstance(error, InsufficientScope):
            params.append('error="insufficient_scope"')
        elif isinstance(error, exceptions.AuthenticationFailed):
            params.append('error="invalid_token"')
    if policy.required_scopes:
        params.append(f'scope="{" ".join(policy.required_scopes)}"')
    return f"Bearer {', '.join(params)}"
