"""An MCP client for a project's own tests. It goes through the project's URLs and middleware."""

from collections.abc import Iterator
from typing import Any

from django.urls import reverse
from rest_framework.test import APIClient

from mcp_pagination.catalog.tools.results import Result
from mcp_pagination.policies import clear_policy_cache
from mcp_pagination.protocol.client import McpError, build_request, get_result, iter_pages
from mcp_pagination.protocol.errors import ErrorCode
from mcp_pagination.protocol.messages import LATEST_PROTOCOL_VERSION
from mcp_pagination.schemas.validation import get_mirrored_headers
from mcp_pagination.servers import Server, server as default_server
from mcp_pagination.transports.http import headers
from mcp_pagination.transports.http.rate_limit import rate_limiter
from mcp_pagination.utils.json import drop_none_values, encode

__all__ = ["Client", "McpError"]


class Client:
    """Sends MCP requests to the project's endpoint, through its URLs and middleware.

    Args:
        user: The user to force-authenticate in DRF, with any required scopes. None is anonymous.
        server: The server to call, if not the default one.
        path: The endpoint's path, if its URL has arguments.
        capabilities: What the client claims to support, such as `{"elicitation": {}}`.

    Other keyword arguments, such as `headers`, go to Django's test client. Every method raises
    `McpError` for a JSON-RPC error. An unexpected exception in the project's code propagates.
    """

    def __init__(
        self,
        user: Any = None,
        *,
        server: Server = default_server,
        path: str | None = None,
        capabilities: dict[str, Any] | None = None,
        **defaults: Any,
    ) -> None:
        self._server, self._capabilities = server, capabilities
        self._path = path or reverse(f"mcp-{server.name}:endpoint")
        self._http = APIClient(**defaults)
        if user is not None:
            scopes = server.access_policy.required_scopes
            token: Any = {"scope": " ".join(scopes)} if scopes else None
            self._http.force_authenticate(user, token)
        clear_policy_cache()  # An earlier test's policy may have been rolled back.
        rate_limiter.reset()

    def request(self, method: str, **params: Any) -> Result:
        """Send any request, and return its result."""
        return self._send(method, params, {})

    def pages(self, method: str, /, **arguments: Any) -> Iterator[Result]:
        """Yield each page of a list such as "resources/list", or of "tool:NAME" with arguments."""
        tool_name = method.removeprefix("tool:")
        if tool_name == method:
            return iter_pages(lambda cursor: self.request(method, **cursor))
        return iter_pages(
            lambda cursor: _get_structured_content(self.call_tool(tool_name, arguments | cursor))
        )

    def list_all(self, method: str, /, **arguments: Any) -> list[Any]:
        """Return the items of all the pages that `pages` yields."""
        collection = self._server.lists.by_method.get(method)
        items_key = collection.pagination.items_key if collection else "items"
        return [item for page in self.pages(method, **arguments) for item in page[items_key]]

    def call_tool(self, name: str, arguments: Result | None = None, **params: Any) -> Result:
        """Call a tool and return its result, which has `isError` if the tool rejected the call."""
        params |= {"name": name, "arguments": arguments or {}}
        try:
            return self._send("tools/call", params, {})
        except McpError as error:
            if error.code != ErrorCode.HEADER_MISMATCH:
                raise
        # As the specification requires: read the tool's schema, and retry with its headers.
        (tool,) = (tool for tool in self.list_all("tools/list") if tool["name"] == name)
        mirrored_headers = {
            f"Mcp-Param-{suffix}": headers.get_argument(arguments, path)
            for suffix, path in get_mirrored_headers(tool["inputSchema"]).items()
        }
        return self._send("tools/call", params, mirrored_headers)

    def read_resource(self, uri: str, **params: Any) -> Result:
        """Read a resource and return the result, which has `contents`."""
        return self.request("resources/read", uri=uri, **params)

    def get_prompt(self, name: str, arguments: Result | None = None, **params: Any) -> Result:
        """Get a prompt and return the result, which has `messages`."""
        return self.request("prompts/get", name=name, arguments=arguments or {}, **params)

    def _send(self, method: str, params: Result, mirrored_headers: Result) -> Result:
        name_or_uri = params.get("name", params.get("uri", params.get("taskId")))
        header_values = {
            headers.VERSION_HEADER: LATEST_PROTOCOL_VERSION,
            "Mcp-Method": method,
            "Mcp-Name": name_or_uri,
            **mirrored_headers,
        }
        response = self._http.post(
            self._path,
            encode(build_request(method, params, self._capabilities)),
            content_type="application/json",
            headers={
                name: headers.encode_header_value(value)
                for name, value in drop_none_values(**header_values).items()
            },
            secure=True,  # SECURE_SSL_REDIRECT would otherwise redirect the request.
        )
        return get_result(response.json())


def _get_structured_content(result: Result) -> Result:
    if result.get("isError"):
        raise McpError(ErrorCode.INVALID_PARAMS, result["content"][0]["text"])
    page: Result = result["structuredContent"]
    return page
