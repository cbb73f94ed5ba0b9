"""Request validation in each protocol version."""

import base64
from typing import Annotated

import msgspec
import pytest

from mcp_pagination import ResourceLink, __version__
from mcp_pagination.checks import check_servers
from mcp_pagination.protocol.messages import (
    CAPABILITIES_KEY,
    LEGACY_PROTOCOL_VERSIONS,
    SUPPORTED_PROTOCOL_VERSIONS,
    VERSION_KEY,
)
from tests.helpers import (
    build_current_request,
    build_legacy_request,
    format_test_id,
    get_text,
    post,
)


@pytest.fixture
def send_message(server, user):
    @server.tool
    def route_request(
        request,
        region: Annotated[str, msgspec.Meta(extra_json_schema={"x-mcp-header": "Region"})] = "",
        count: Annotated[int, msgspec.Meta(extra_json_schema={"x-mcp-header": "Count"})] = 0,
    ):
        return [region, ResourceLink("x:y", "y")]

    return lambda body, headers=None, **extra: post(body, user, headers=headers, **extra)


def get_error_codes(response):
    assert response["Content-Type"] == "application/json"
    return response.status_code, response.json()["error"]["code"]


def test_discover_returns_versions_capabilities_and_server_info(make_server, user):
    make_server(title="News", instructions="Be brief.")
    body, headers = build_current_request("server/discover")
    assert post(body, user, headers=headers).json()["result"] == {
        "resultType": "complete",
        "supportedVersions": list(SUPPORTED_PROTOCOL_VERSIONS),
        "capabilities": {"tools": {}, "resources": {}, "prompts": {}, "completions": {}},
        "instructions": "Be brief.",
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": {
            "io.modelcontextprotocol/serverInfo": {
                "name": "site",
                "title": "News",
                "version": __version__,
            }
        },
    }


@pytest.mark.parametrize(
    ("requested_version", "expected_version"),
    [
        *zip(LEGACY_PROTOCOL_VERSIONS, LEGACY_PROTOCOL_VERSIONS, strict=True),
        ("1.0", LEGACY_PROTOCOL_VERSIONS[0]),
    ],
)
def test_initialize_negotiates_version_and_returns_optional_session_id(
    send_message, requested_version, expected_version
):
    response = send_message(
        build_legacy_request("initialize", protocolVersion=requested_version, capabilities={})
    )
    assert response.json()["result"]["protocolVersion"] == expected_version
    assert len(response["Mcp-Session-Id"]) > 20
    assert send_message(build_legacy_request("ping")).status_code == 200
    assert not response.cookies


@pytest.mark.parametrize("protocol_version", [None, *LEGACY_PROTOCOL_VERSIONS])
def test_legacy_versions_use_legacy_results_and_error_codes(send_message, protocol_version):
    headers = {"MCP-Protocol-Version": protocol_version} if protocol_version else {}
    assert send_message(build_legacy_request("ping"), headers).json() == {
        "jsonrpc": "2.0",
        "id": 1,
        "result": {},
    }
    assert send_message(build_legacy_request("prompts/list"), headers).json()["result"] == {
        "prompts": []
    }
    assert get_error_codes(
        send_message(build_legacy_request("resources/read", uri="x:y"), headers)
    ) == (
        200,
        -32002,
    )
    assert get_error_codes(send_message(build_legacy_request("server/discover"), headers)) == (
        200,
        -32601,
    )
    link = send_message(build_legacy_request("tools/call", name="route_request"), headers).json()[
        "result"
    ]["content"][1]
    assert link["type"] == ("text" if protocol_version in (None, "2025-03-26") else "resource_link")


@pytest.mark.parametrize(
    "method",
    ["initialize", "ping", "logging/setLevel", "subscriptions/listen", "tasks/list", "nope"],
)
def test_unavailable_method_returns_404_in_latest_version(send_message, method):
    assert get_error_codes(send_message(*build_current_request(method))) == (404, -32601)


@pytest.mark.parametrize("key", [VERSION_KEY, CAPABILITIES_KEY])
def test_missing_meta_key_is_rejected(send_message, key):
    body, headers = build_current_request("tools/list")
    del body["params"]["_meta"][key]
    assert get_error_codes(send_message(body, headers)) == (400, -32602)


def test_unsupported_version_error_lists_supported_versions(send_message):
    body, headers = build_current_request("tools/list")
    body["params"]["_meta"][VERSION_KEY] = headers["MCP-Protocol-Version"] = "2099-01-01"
    response = send_message(body, headers)
    assert get_error_codes(response) == (400, -32022)
    assert response.json()["error"]["data"] == {
        "supported": list(SUPPORTED_PROTOCOL_VERSIONS),
        "requested": "2099-01-01",
    }


def test_notification_with_unsupported_version_is_rejected(send_message):
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert get_error_codes(send_message(notification, {"MCP-Protocol-Version": "1999-01-01"})) == (
        400,
        -32022,
    )


def encode_base64_header(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


@pytest.mark.parametrize(
    ("header_overrides", "is_accepted"),
    [
        ({}, True),
        ({"Mcp-Name": " route_request ", "Mcp-Param-Count": "7.0"}, True),
        (
            {
                "Mcp-Name": encode_base64_header("route_request"),
                "Mcp-Param-Region": encode_base64_header("eu"),
            },
            True,
        ),
        ({"MCP-Protocol-Version": None}, False),
        ({"MCP-Protocol-Version": "2025-11-25"}, False),
        ({"Mcp-Method": None}, False),
        ({"Mcp-Method": "TOOLS/CALL"}, False),
        ({"Mcp-Name": None}, False),
        ({"Mcp-Name": "other"}, False),
        ({"Mcp-Param-Region": None}, False),
        ({"Mcp-Param-Region": "us"}, False),
        ({"Mcp-Param-Region": "=?base64?ZXU?="}, False),
        ({"Mcp-Param-Count": "70"}, False),
    ],
    ids=format_test_id,
)
def test_headers_must_match_body(send_message, header_overrides, is_accepted):
    body, headers = build_current_request(
        "tools/call", name="route_request", arguments={"region": "eu", "count": 7}
    )
    headers |= {"Mcp-Param-Region": "eu", "Mcp-Param-Count": "7", **header_overrides}
    response = send_message(body, {name: value for name, value in headers.items() if value})
    if is_accepted:
        assert get_text(response.json()["result"]) == "eu"
    else:
        assert get_error_codes(response) == (400, -32020)


def test_testing_client_mirrors_arguments_in_headers(send_message, mcp_client):
    assert get_text(mcp_client.call_tool("route_request", {"region": " é\n", "count": 2})) == " é\n"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b"{", -32700),
        (b'"\xff"', -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\\ud800"}', -32700),
        (b'{"jsonrpc":"2.0","id":NaN,"method":"ping"}', -32700),
        (b"5", -32600),
        (b"[]", -32600),
        ({"id": 1, "method": "ping"}, -32600),
        *[
            ({**build_legacy_request("ping"), "id": invalid_id}, -32600)
            for invalid_id in (None, True, 1.5, [])
        ],
        ({**build_legacy_request("ping"), "method": 5}, -32600),
        ({**build_legacy_request("ping"), "params": [1]}, -32602),
        (build_legacy_request("ping", _meta=5), -32602),
    ],
    ids=format_test_id,
)
def test_malformed_message_is_rejected(send_message, body, code):
    assert get_error_codes(send_message(body)) == (400, code)


@pytest.mark.parametrize(
    "message", [{"method": "notifications/initialized"}, {"id": 1, "result": {}}]
)
def test_notification_or_response_returns_202(send_message, message):
    response = send_message({"jsonrpc": "2.0", **message})
    assert (response.status_code, response.content) == (202, b"")


def test_only_oldest_version_supports_batches(send_message):
    batch = [
        build_legacy_request("ping"),
        {"jsonrpc": "2.0", "method": "n"},
        5,
        {**build_legacy_request("nope"), "id": "b"},
    ]
    responses = send_message(batch).json()
    assert [
        (response.get("id"), response.get("error", {}).get("code")) for response in responses
    ] == [
        (1, None),
        (None, -32600),
        ("b", -32601),
    ]
    assert send_message(batch[1:2]).status_code == 202
    assert get_error_codes(send_message(batch * 50)) == (400, -32600)
    assert get_error_codes(send_message(batch, {"MCP-Protocol-Version": "2025-06-18"})) == (
        400,
        -32600,
    )


@pytest.mark.parametrize("accept", ["", "text/html", "text/event-stream", "*/*"])
@pytest.mark.parametrize("path", ["/mcp", "/mcp/"])
def test_response_is_json_for_any_accept_header_and_trailing_slash(send_message, accept, path):
    assert (
        send_message(build_legacy_request("ping"), {"Accept": accept}, path=path).json()["result"]
        == {}
    )


@pytest.mark.parametrize("method", ["get", "delete", "put", "options"])
def test_non_post_method_is_rejected_before_authentication(server, client, method):
    response = getattr(client, method)("/mcp")
    assert (*get_error_codes(response), response["Allow"]) == (405, -32600, "POST")


def test_disallowed_host_is_rejected_without_middleware(send_message, settings):
    settings.MIDDLEWARE = []
    assert get_error_codes(
        send_message(build_legacy_request("tools/list"), {"Host": "elsewhere.invalid"})
    ) == (
        400,
        -32600,
    )


def test_non_json_content_type_is_rejected(send_message):
    assert get_error_codes(
        send_message(build_legacy_request("ping"), content_type="text/plain")
    ) == (415, -32600)
    assert (
        send_message(
            build_legacy_request("ping"), content_type="Application/JSON; charset=utf-8"
        ).status_code
        == 200
    )


@pytest.mark.parametrize(
    ("origin", "allowed_hosts", "expected_status"),
    [
        ("https://a.example.com", [".example.com"], 200),
        ("http://a.example.com", [".example.com"], 200),
        ("https://app.example.org", [".example.com"], 200),
        ("https://b.example.com", [".example.com"], 403),
        ("https://a.example.com:8443", [".example.com"], 403),
        ("null", [".example.com"], 403),
        ("", [".example.com"], 403),
        ("http://a.example.com", ["*"], 403),
    ],
)
def test_origin_must_match_host_or_allowed_origins(
    send_message, settings, origin, allowed_hosts, expected_status
):
    settings.ALLOWED_HOSTS = allowed_hosts
    settings.MCP_PAGINATION = {"ALLOWED_ORIGINS": ["https://App.example.org/"]}
    assert (
        send_message(
            build_legacy_request("ping"), {"Origin": origin, "Host": "a.example.com"}
        ).status_code
        == expected_status
    )


@pytest.mark.parametrize(
    ("protocol_version", "has_id"),
    [
        (None, True),
        ("2025-03-26", True),
        ("2025-06-18", True),
        ("2025-11-25", False),
        ("2026-07-28", False),
    ],
)
def test_parse_error_has_null_id_only_in_versions_that_require_it(
    server, user, protocol_version, has_id
):
    response = post(
        b"{", user, headers={"MCP-Protocol-Version": protocol_version} if protocol_version else {}
    ).json()
    assert (response["error"]["code"], "id" in response, response.get("id")) == (
        -32700,
        has_id,
        None,
    )


def test_system_check_reports_mirrored_header_with_underscore(server):
    schema = {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "A_b"}}}
    server.tool(name="t", input_schema=schema)(lambda request, **kwargs: None)
    assert "underscore" in check_servers()[0].msg
