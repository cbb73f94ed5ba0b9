"""Handles one JSON-RPC message or batch, for every transport."""

from typing import Any

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.registry import Catalog
from mcp_pagination.db.transactions import Transaction, get_atomic_aliases
from mcp_pagination.exceptions import truncate_repr
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.context import RpcContext, Transport
from mcp_pagination.protocol.dispatch import RpcResponse, dispatch_request
from mcp_pagination.protocol.errors import ErrorCode, RpcError

MAX_BATCH_SIZE = 20


def handle_message(
    catalog: Catalog, request: McpRequest, message: object, transport: Transport
) -> RpcResponse:
    """Return the response to a decoded message. Its body is empty if the message expects none.

    Raises RpcError for a message that is malformed as a whole.
    """
    if not isinstance(message, list):
        rpc_request = _accept_message(catalog, request, message, transport)
        return (
            dispatch_request(RpcContext(catalog, request, rpc_request, transport))
            if rpc_request
            else RpcResponse(b"")
        )
    check_batch(message, transport)
    # A subrequest's middleware may reset the connection's state, such as PostgreSQL's search path.
    execution_order = sorted(
        range(len(message)), key=lambda index: _uses_subrequest(catalog, message[index])
    )
    bodies = {
        index: _handle_batch_entry(catalog, request, message[index], transport)
        for index in execution_order
    }
    joined_bodies = b",".join(filter(None, (bodies[index] for index in sorted(bodies))))
    return RpcResponse(b"[%b]" % joined_bodies if joined_bodies else b"")


def check_batch(batch: list[Any], transport: Transport) -> None:
    if transport.protocol_version not in (None, messages.OLDEST_PROTOCOL_VERSION):
        raise RpcError(
            ErrorCode.INVALID_REQUEST,
            f"Batches require protocol version {messages.OLDEST_PROTOCOL_VERSION}, "
            f"not {truncate_repr(transport.protocol_version)}.",
        )
    if not 0 < len(batch) <= MAX_BATCH_SIZE:
        raise RpcError(
            ErrorCode.INVALID_REQUEST,
            f"A batch must contain 1 to {MAX_BATCH_SIZE} messages, not {len(batch)}.",
        )


def _uses_subrequest(catalog: Catalog, message: object) -> bool:
    match message:
        case {"method": "tools/call", "params": {"name": str(name)}}:
            return bool((tool := catalog.tools.functions.get(name)) and tool.uses_subrequest)
    return False


def _accept_message(
    catalog: Catalog, request: McpRequest, message: object, transport: Transport
) -> messages.RpcRequest | None:
    rpc_request = transport.parse_message(message)
    if (
        rpc_request is None
        and (cancelled_id := messages.get_cancelled_request_id(message)) is not None
    ):
        transport.cancel_request(catalog, request, cancelled_id)
    return rpc_request


def _handle_batch_entry(
    catalog: Catalog, request: McpRequest, message: object, transport: Transport
) -> bytes | None:
    try:
        rpc_request = _accept_message(catalog, request, message, transport)
    except RpcError as error:
        return messages.encode_error(
            messages.get_request_id(message), error, transport.protocol_version
        )
    if rpc_request is None:
        return None
    # Under ATOMIC_REQUESTS, a failed query would roll back the batch's earlier calls too.
    savepoints = Transaction(get_atomic_aliases())
    return dispatch_request(RpcContext(catalog, request, rpc_request, transport), savepoints).body
