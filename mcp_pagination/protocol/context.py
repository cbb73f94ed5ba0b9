"""The context of one JSON-RPC request, and the interface that transports implement."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.registry import Catalog
from mcp_pagination.protocol.errors import ErrorCode, RpcError
from mcp_pagination.protocol.messages import RpcId, RpcRequest, parse_request
from mcp_pagination.protocol.subscriptions import Subscription


class Transport:
    """The protocol layer's interface to a transport. The base class supports only responses."""

    protocol_version: str | None = None
    """The protocol version that the client declared outside the message, if any."""
    client_info: object = None
    """The `clientInfo` that the client sent outside the message, if any."""
    user_agent = ""
    """Identifies the client if it sends no `clientInfo`."""
    must_respond = False
    """Whether a cancelled request needs a response too."""
    can_listen = False
    can_notify = False
    runs_task = False
    """Whether the call is a task's, so that a background tool runs at once."""

    def parse_message(self, message: object) -> RpcRequest | None:
        """Return the request in `message`, or None if it expects no response. Raises RpcError."""
        return parse_request(message, self.protocol_version)

    def check_mirrored_headers(
        self, rpc_request: RpcRequest, mirrored_headers: Mapping[str, tuple[str, ...]]
    ) -> None:
        """Compare a tool's arguments with the headers that mirror them."""

    def begin_tool_call(self, rpc_request: RpcRequest) -> None:
        """Start watching for a client disconnect. Called just before a tool runs."""

    def finish_write(self, result: dict[str, Any]) -> None:
        """Receive the result of a tool that may write, inside its transaction."""

    def is_cancelled(self, context: RpcContext, is_final_check: bool) -> bool:
        """Return whether the client cancelled the call. `is_final_check` is true before commit."""
        return False

    def cancel_request(self, catalog: Catalog, request: McpRequest, request_id: RpcId) -> None:
        """Cancel the caller's request `request_id`, in whichever process it runs."""

    def start_subscription(self, subscription: Subscription) -> None:
        """Start `subscription`, which responds when it ends. Called only if `can_listen`."""

    def send_notification(self, method: str, params: dict[str, Any]) -> None:
        """Send a notification before the response."""


@dataclass(slots=True)
class RpcContext:
    catalog: Catalog
    request: McpRequest
    rpc_request: RpcRequest
    transport: Transport

    def parse_params[P](self, params_type: type[P]) -> P:
        try:
            return msgspec.convert(self.rpc_request.params, params_type)
        except msgspec.ValidationError as error:
            raise RpcError(
                ErrorCode.INVALID_PARAMS, f"Invalid params: {str(error)[:200]}."
            ) from None
