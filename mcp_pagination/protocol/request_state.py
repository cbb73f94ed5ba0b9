"""Multi round-trip requests: the client holds its earlier responses in an encrypted token."""

import time
from collections.abc import Callable
from typing import Any

import msgspec

from mcp_pagination.catalog.context import CapabilityRequired, InputRequired
from mcp_pagination.identity import encode_canonical_json
from mcp_pagination.pagination.crypto import decrypt_token, encrypt_token
from mcp_pagination.protocol.context import RpcContext
from mcp_pagination.protocol.errors import ErrorCode, RpcError

_TOKEN_PREFIX = "mrs1"
_LIFETIME_SECONDS = 3_600


class _RetryParams(msgspec.Struct, rename="camel"):
    input_responses: dict[str, Any] | None = None
    request_state: str | None = None


class _RequestState(msgspec.Struct, array_like=True):
    expires_at: float
    request_digests: dict[str, str]
    responses: dict[str, Any]


def run_with_request_state(
    context: RpcContext, run_handler: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    request_context = context.request.mcp
    params = context.parse_params(_RetryParams)
    request_context.responses = dict(params.input_responses or {})
    if params.request_state is not None:
        state = _decrypt_state(params.request_state, _build_scope(context))
        request_context.request_digests = state.request_digests
        request_context.responses |= state.responses
    try:
        return run_handler()
    except CapabilityRequired as error:
        raise RpcError(
            ErrorCode.MISSING_CAPABILITY,
            f"This request requires a client that supports {' and '.join(error.capabilities)}.",
            {"requiredCapabilities": error.capabilities},
        ) from None
    except InputRequired as input_required:
        responses = {
            key: value
            for key, value in request_context.responses.items()
            if key in request_context.request_digests
        }
        plaintext = msgspec.json.encode(
            _RequestState(
                time.time() + _LIFETIME_SECONDS, request_context.request_digests, responses
            )
        )
        return {
            "resultType": "input_required",
            "inputRequests": input_required.requests,
            "requestState": encrypt_token(_TOKEN_PREFIX, plaintext, _build_scope(context)),
        }


def _build_scope(context: RpcContext) -> bytes:
    rpc_request = context.rpc_request
    identifying_params = [
        rpc_request.params.get(name) or None for name in ("name", "uri", "arguments")
    ]
    return (
        encode_canonical_json([context.catalog.name, rpc_request.method, identifying_params])
        + context.request.mcp_caller_key
    )


def _decrypt_state(token: str, scope: bytes) -> _RequestState:
    plaintext = decrypt_token(_TOKEN_PREFIX, token, scope)
    state = msgspec.json.decode(plaintext, type=_RequestState) if plaintext else None
    if state is None or state.expires_at < time.time():
        raise RpcError(
            ErrorCode.INVALID_PARAMS,
            "The requestState has expired, or belongs to another request. Start again without it.",
        )
    return state
