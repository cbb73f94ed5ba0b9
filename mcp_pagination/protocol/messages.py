"""Parses JSON-RPC messages and encodes responses and notifications."""

from dataclasses import dataclass
from typing import Any

import msgspec

from mcp_pagination.exceptions import truncate_repr
from mcp_pagination.protocol.errors import ErrorCode, RpcError
from mcp_pagination.utils.json import MAX_DEPTH, drop_none_values, encode, is_too_deep, parse_float

LATEST_PROTOCOL_VERSION = "2026-07-28"
OLDEST_PROTOCOL_VERSION = "2025-03-26"
LEGACY_PROTOCOL_VERSIONS = ("2025-11-25", "2025-06-18", OLDEST_PROTOCOL_VERSION)
SUPPORTED_PROTOCOL_VERSIONS = (LATEST_PROTOCOL_VERSION, *LEGACY_PROTOCOL_VERSIONS)

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"

MAX_MESSAGE_BYTES = 8 * 1024 * 1024

_decoder = msgspec.json.Decoder(float_hook=parse_float)

type RpcId = str | int


@dataclass(slots=True)
class RpcRequest:
    id: RpcId
    method: str
    params: dict[str, Any]
    meta: dict[str, Any]
    protocol_version: str

    @property
    def progress_token(self) -> RpcId | None:
        return _parse_id(self.meta.get("progressToken"))


def decode(body: bytes) -> Any:
    if len(body) > MAX_MESSAGE_BYTES:
        raise RpcError(
            ErrorCode.INVALID_REQUEST, f"The message is over {MAX_MESSAGE_BYTES:,} bytes."
        )
    depth_error_message = f"The JSON is nested more than {MAX_DEPTH} deep."
    try:
        message = _decoder.decode(body)
    except RecursionError:
        raise RpcError(ErrorCode.INVALID_REQUEST, depth_error_message) from None
    except ValueError as error:
        raise RpcError(ErrorCode.PARSE_ERROR, f"The message is not valid JSON: {error}") from None
    if body.count(b"[") + body.count(b"{") > MAX_DEPTH and is_too_deep(message):
        raise RpcError(ErrorCode.INVALID_REQUEST, depth_error_message)
    return message


def get_request_id(message: object) -> RpcId | None:
    return _parse_id(message.get("id")) if isinstance(message, dict) else None


def get_cancelled_request_id(message: Any) -> RpcId | None:
    """Return the id of the request that a message cancels, if it is such a notification."""
    match message:
        case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
            return None if "id" in message else _parse_id(request_id)
    return None


def _parse_id(value: Any) -> RpcId | None:
    return value if type(value) in (str, int) else None


def parse_request(message: object, declared_version: str | None) -> RpcRequest | None:
    """Return the request, or None for a message that expects no response.

    `declared_version` is the protocol version that the transport received, if any.
    """
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise RpcError(
            ErrorCode.INVALID_REQUEST, 'A message must be an object with "jsonrpc": "2.0".'
        )
    method, params = message.get("method"), message.get("params")
    if method is None and ("result" in message or "error" in message):
        return None
    if not isinstance(method, str):
        raise RpcError(
            ErrorCode.INVALID_REQUEST, f"method must be a string, not {truncate_repr(method)}."
        )
    if "id" not in message:
        _require_supported_version(declared_version or OLDEST_PROTOCOL_VERSION)
        return None
    if (request_id := get_request_id(message)) is None:
        raise RpcError(
            ErrorCode.INVALID_REQUEST,
            f"id must be a string or an integer, not {truncate_repr(message['id'])}.",
        )
    params = {} if params is None else params
    if not isinstance(params, dict) or not isinstance(meta := params.get("_meta") or {}, dict):
        raise RpcError(ErrorCode.INVALID_PARAMS, "params and params._meta must be objects.")
    return RpcRequest(
        request_id, method, params, meta, _get_protocol_version(method, meta, declared_version)
    )


def _get_protocol_version(method: str, meta: dict[str, Any], declared_version: str | None) -> str:
    meta_version = meta.get(VERSION_KEY)
    if meta_version is None and method == "initialize":
        return LEGACY_PROTOCOL_VERSIONS[0]  # The handshake negotiates the version.
    if (
        meta_version is not None
        and declared_version is not None
        and meta_version != declared_version
    ):
        raise RpcError(
            ErrorCode.HEADER_MISMATCH,
            f"The protocol version in _meta is {truncate_repr(meta_version)}, "
            f"but the header has {truncate_repr(declared_version)}.",
        )
    protocol_version = next(
        version
        for version in (meta_version, declared_version, OLDEST_PROTOCOL_VERSION)
        if version is not None
    )
    _require_supported_version(protocol_version)
    if protocol_version == LATEST_PROTOCOL_VERSION and not (
        meta_version and isinstance(meta.get(CAPABILITIES_KEY), dict)
    ):
        raise RpcError(
            ErrorCode.INVALID_PARAMS, f"_meta must contain {VERSION_KEY} and {CAPABILITIES_KEY}."
        )
    return str(protocol_version)


def _require_supported_version(protocol_version: object) -> None:
    if protocol_version not in SUPPORTED_PROTOCOL_VERSIONS:
        data = {"supported": SUPPORTED_PROTOCOL_VERSIONS, "requested": str(protocol_version)[:100]}
        raise RpcError(ErrorCode.UNSUPPORTED_VERSION, "Unsupported protocol version.", data)


def resolve_protocol_version(requested_version: object) -> str:
    """Return the protocol version for the response to `initialize`."""
    return (
        str(requested_version)
        if requested_version in LEGACY_PROTOCOL_VERSIONS
        else LEGACY_PROTOCOL_VERSIONS[0]
    )


def encode_result(request_id: RpcId, result: dict[str, Any]) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def encode_error(
    request_id: RpcId | None,
    error: RpcError,
    protocol_version: str | None = LATEST_PROTOCOL_VERSION,
) -> bytes:
    """If `request_id` is None, `id` is null in the two oldest versions, and omitted in others."""
    body = drop_none_values(code=error.code, message=str(error), data=error.data)
    response = {"jsonrpc": "2.0", "id": request_id, "error": body}
    return encode(
        response
        if protocol_version in (None, *LEGACY_PROTOCOL_VERSIONS[1:])
        else drop_none_values(**response)
    )


def encode_notification(method: str, params: dict[str, Any]) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method, "params": params})
