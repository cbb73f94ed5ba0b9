"""The client's side of the protocol, for tests and commands."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mcp_pagination.protocol.messages import CAPABILITIES_KEY, LATEST_PROTOCOL_VERSION, VERSION_KEY


class McpError(Exception):
    """A JSON-RPC error response from the server, with its `code`, `message` and `data`."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data


def build_request(
    method: str, params: dict[str, Any], capabilities: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    meta = {VERSION_KEY: LATEST_PROTOCOL_VERSION, CAPABILITIES_KEY: capabilities or {}}
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}


def get_result(response: dict[str, Any]) -> dict[str, Any]:
    if "error" in response:
        raise McpError(**response["error"])
    result: dict[str, Any] = response["result"]
    return result


def iter_pages(fetch_page: Callable[[dict[str, Any]], dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield each page: start without a cursor, then send `nextCursor` until it is absent."""
    page = fetch_page({})
    yield page
    while "nextCursor" in page:
        page = fetch_page({"cursor": page["nextCursor"]})
        yield page
