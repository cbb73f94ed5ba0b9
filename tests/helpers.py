import json
import re
import time
from contextlib import contextmanager
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection
from rest_framework.test import APIClient

from mcp_pagination.models import ListPolicy
from mcp_pagination.pagination import cursors, store
from mcp_pagination.protocol.client import McpError, build_request


def set_policy(list_name="resources/list", server="site", **fields):
    policy, _ = ListPolicy.objects.update_or_create(
        server=server, list_name=list_name, defaults=fields
    )
    return policy


def skip_unless_vendor(*vendors):
    reason = f"applies to {' and '.join(vendors)}"
    return pytest.mark.skipif(connection.vendor not in vendors, reason=reason)


@contextmanager
def assert_rpc_error(code=-32602, match=None, **data):
    with pytest.raises(McpError, match=match) as exc_info:
        yield
    assert exc_info.value.code == code
    assert {key: exc_info.value.data[key] for key in data} == data


def read_text(mcp_client, uri):
    return mcp_client.read_resource(uri)["contents"][0]["text"]


def get_text(result):
    return result["content"][0]["text"]


def get_error_text(result):
    assert result["isError"] is True
    return get_text(result)


def shift_clock(monkeypatch, **delta):
    """Adds `timedelta(**delta)` to the clock that cursors and stored chunks use."""
    get_real_time = cursors.time.time
    shifted_clock = type(
        "Clock", (), {"time": lambda: get_real_time() + timedelta(**delta).total_seconds()}
    )
    monkeypatch.setattr(cursors, "time", shifted_clock)
    monkeypatch.setattr(store, "time", shifted_clock)


def post(body, user=None, *, path="/mcp", client=None, headers=None, **extra):
    client = client or APIClient(enforce_csrf_checks=True)
    if user:
        client.force_authenticate(user)
    data = body if isinstance(body, bytes) else json.dumps(body)
    extra.setdefault("content_type", "application/json")
    return client.post(path, data, headers=headers, **extra)


def build_legacy_request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def build_current_request(method, **params):
    """Returns the body and the headers of a request in the latest protocol version."""
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
    if name_or_uri := params.get("name", params.get("uri")):
        headers["Mcp-Name"] = name_or_uri
    return build_request(method, params), headers


def get_structured_content(result):
    assert not result.get("isError"), get_text(result)
    return result["structuredContent"]


def get_tool(mcp_client, name):
    (tool,) = (tool for tool in mcp_client.list_all("tools/list") if tool["name"] == name)
    return tool


def format_test_id(value):
    """Omits memory addresses, so that a test has the same id in each run."""
    return re.sub(r" at 0x\w+", "", str(value))


def wait_until(condition, timeout=20):
    """Returns the first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition did not hold within {timeout} s."
        time.sleep(0.02)
    return result


def build_token_headers(user, server="site", **options):
    """Creates an access token with the command's `options`."""
    call_command(
        "mcp_create_token", user.username, server=server, stdout=(output := StringIO()), **options
    )
    return {"Authorization": f"Bearer {output.getvalue().splitlines()[-1]}"}
