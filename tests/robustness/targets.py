"""Fuzz targets: the invariants that each parser must satisfy for any input."""

from contextlib import suppress
from urllib.parse import quote

from django.http import HttpRequest

from mcp_pagination.catalog.sources.name_templates import UriTemplate
from mcp_pagination.pagination import cursors
from mcp_pagination.pagination.errors import CursorError
from mcp_pagination.pagination.quota import Owner
from mcp_pagination.pagination.segments import Position
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.policies import Policy
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.errors import RpcError
from mcp_pagination.transports.http import headers

TEMPLATE = UriTemplate("x://{a}-{b}/{c}.{d}")
POSITION = Position(b"abcd", b"efgh", "keyset", (7,), b"ijklmnop")
STORE = ChunkStore(Owner(b"owner"), b"scope")


def check_message(data: bytes):
    """`data` parses as a request, or raises an RpcError that can be encoded."""
    decoded = None
    try:
        decoded = messages.decode(data)
        rpc_request = messages.parse_request(decoded, None)
    except RpcError as error:
        response = messages.encode_error(messages.get_request_id(decoded), error)
        assert -32700 <= messages.decode(response)["error"]["code"] <= -32022
    else:
        assert (
            rpc_request is None
            or rpc_request.protocol_version in messages.SUPPORTED_PROTOCOL_VERSIONS
        )


def check_header(data: bytes):
    """Any name round-trips through Mcp-Name, and no unrelated header value matches a name."""
    request, name = HttpRequest(), data.decode(errors="replace")
    rpc_request = messages.RpcRequest(
        1, "tools/call", {"name": name}, {}, messages.LATEST_PROTOCOL_VERSION
    )
    request.META = {
        "HTTP_MCP_PROTOCOL_VERSION": rpc_request.protocol_version,
        "HTTP_MCP_METHOD": rpc_request.method,
    }
    request.META["HTTP_MCP_NAME"] = headers.encode_header_value(name)
    headers.check_standard_headers(request, rpc_request)
    rpc_request.params["name"] = "another name"
    for value in (data.decode("latin-1"), f"=?base64?{data.decode('latin-1')}?="):
        request.META["HTTP_MCP_NAME"] = value
        with suppress(RpcError):
            headers.check_standard_headers(request, rpc_request)
            assert "another name" in value or "YW5vdGhlciBuYW1l" in value


def check_cursor(data: bytes):
    """The genuine cursor decodes to POSITION. A modified cursor raises CursorError."""
    genuine_cursor = cursors.encode_cursor(POSITION, b"scope", Policy(), STORE)
    assert cursors.decode_cursor(genuine_cursor, b"scope", STORE).position == POSITION
    text = data.decode(errors="surrogateescape")
    index = data[0] % len(genuine_cursor) if data else 0
    for token in (text, genuine_cursor[:index] + text[1:] + genuine_cursor[index + 1 :]):
        try:
            cursor = cursors.decode_cursor(token, b"scope", STORE)
        except CursorError:
            assert token != genuine_cursor
        else:
            assert cursor.position == POSITION
            assert token == genuine_cursor  # The mutation replaced a character with itself.


def check_uri(data: bytes):
    """Each match renders as the matched URI, and a rendered URI matches with its values."""
    text = data.decode(errors="replace")
    for uri in (f"x://{text}", f"x://{quote(text, safe='/%')}"):
        assert all(TEMPLATE.render_one(match) == uri for match in TEMPLATE.iter_matches(uri))
    values = {name: text[index:60:4] for index, name in enumerate("abcd")}
    assert values in TEMPLATE.iter_matches(TEMPLATE.render_one(values))


TARGETS = [check_message, check_header, check_cursor, check_uri]
