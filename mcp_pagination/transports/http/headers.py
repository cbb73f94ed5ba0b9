"""The headers that mirror parts of the body for gateways, and must therefore match it."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from django.http import HttpRequest

from mcp_pagination.protocol.errors import ErrorCode, RpcError
from mcp_pagination.protocol.messages import LATEST_PROTOCOL_VERSION, RpcRequest
from mcp_pagination.protocol.methods import METHODS

VERSION_HEADER = "MCP-Protocol-Version"
_BASE64_VALUE_PATTERN = re.compile(r"=\?base64\?(.*)\?=")
_ASCII_VALUE_PATTERN = re.compile(r"[\t -~]*")


def get_header(request: HttpRequest, name: str) -> str | None:
    # request.headers would copy every header first.
    value: str | None = request.META.get(f"HTTP_{name.upper().replace('-', '_')}")
    return None if value is None else value.strip(" \t")


def encode_header_value(value: object) -> str:
    """Return `value` as a client encodes it in a header."""
    text = _format_value(value)
    if (
        _ASCII_VALUE_PATTERN.fullmatch(text)
        and text == text.strip()
        and not _BASE64_VALUE_PATTERN.fullmatch(text)
    ):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def check_standard_headers(request: HttpRequest, rpc_request: RpcRequest) -> None:
    if rpc_request.protocol_version != LATEST_PROTOCOL_VERSION:
        return
    for name, expected in (
        (VERSION_HEADER, LATEST_PROTOCOL_VERSION),
        ("Mcp-Method", rpc_request.method),
    ):
        if get_header(request, name) != expected:
            raise _build_mismatch_error(name)
    method = METHODS.get(rpc_request.method)
    identifier = (
        rpc_request.params.get(method.identifier_param)
        if method and method.identifier_param
        else None
    )
    if isinstance(identifier, str) and _decode_header(request, "Mcp-Name") != identifier:
        raise _build_mismatch_error("Mcp-Name")


def check_mirrored_headers(
    request: HttpRequest, rpc_request: RpcRequest, mirrored_headers: Mapping[str, tuple[str, ...]]
) -> None:
    if rpc_request.protocol_version != LATEST_PROTOCOL_VERSION:
        return
    for suffix, path in mirrored_headers.items():
        name, value = f"Mcp-Param-{suffix}", get_argument(rpc_request.params.get("arguments"), path)
        header_value = _decode_header(request, name)
        if header_value is not None and type(value) in (int, float):
            header_value = re.sub(r"\.0+$", "", header_value)  # Integers compare as numbers.
        if header_value != (None if value is None else _format_value(value)):
            raise _build_mismatch_error(name)


def get_argument(arguments: object, path: tuple[str, ...]) -> Any:
    for key in path:
        arguments = arguments.get(key) if isinstance(arguments, dict) else None
    return arguments


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _decode_header(request: HttpRequest, name: str) -> str | None:
    value = get_header(request, name)
    if value is None:
        return None
    if not _ASCII_VALUE_PATTERN.fullmatch(value):
        raise _build_mismatch_error(name)
    match = _BASE64_VALUE_PATTERN.fullmatch(value)
    try:
        return base64.b64decode(match[1], validate=True).decode() if match else value
    except ValueError:
        raise _build_mismatch_error(name) from None


def _build_mismatch_error(name: str) -> RpcError:
    message = f"The {name} header is missing, malformed, or differs from the body."
    return RpcError(ErrorCode.HEADER_MISMATCH, message)
