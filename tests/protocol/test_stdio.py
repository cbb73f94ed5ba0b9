import json
import os
import subprocess
import sys
import time
from subprocess import PIPE

import pytest
from django.db import connection

from mcp_pagination.models import Switch
from tests.helpers import build_current_request, build_legacy_request, get_text, skip_unless_vendor
from tests.library.models import Tag

pytestmark = pytest.mark.django_db(transaction=True)


class StdioClient:
    def __init__(self, process):
        self.process = process

    def send_message(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def receive_message(self):
        return json.loads(self.process.stdout.readline())

    def send_request(self, message):
        self.send_message(message)
        return self.receive_message()

    def call_tool(self, name):
        return get_text(
            self.send_request(build_current_request("tools/call", name=name)[0])["result"]
        )


@pytest.fixture
def stdio_client(user):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    environment["DJANGO_SETTINGS_MODULE"] = "tests.sites.stdio.settings"
    environment["TEST_DATABASE_NAME"] = connection.settings_dict["NAME"]
    command = [sys.executable, "-m", "django", "mcp_stdio", "--user", user.username]
    with subprocess.Popen(
        command, env=environment, stdin=PIPE, stdout=PIPE, stderr=PIPE
    ) as process:
        yield StdioClient(process)
        assert process.communicate(timeout=20)[0] == b""
        assert process.returncode == 0


def test_stray_output_and_invalid_lines_do_not_corrupt_stream(stdio_client, user):
    assert stdio_client.call_tool("noisy") == user.username
    stdio_client.send_message(b"")
    assert stdio_client.send_request(b"{")["error"]["code"] == -32700
    assert (
        "over 8,388,608 bytes" in stdio_client.send_request(b" 1" * 42_000_000)["error"]["message"]
    )
    assert stdio_client.send_request([build_legacy_request("ping")]) == [
        {"jsonrpc": "2.0", "id": 1, "result": {}}
    ]
    stdio_client.send_request(build_legacy_request("initialize", protocolVersion="2025-11-25"))
    assert stdio_client.send_request([build_legacy_request("ping")])["error"]["code"] == -32600
    user.is_active = False
    user.save()
    assert "inactive" in stdio_client.send_request(build_legacy_request("ping"))["error"]["message"]


def test_cancelled_call_rolls_back_and_gets_no_response(stdio_client):
    notification = stdio_client.send_request(
        build_legacy_request("tools/call", name="endless", _meta={"progressToken": 7})
    )
    assert notification["params"] == {"progressToken": 7, "progress": 0}
    stdio_client.send_message(
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    )
    message = stdio_client.send_request({**build_legacy_request("ping"), "id": 2})
    while "id" not in message:
        message = stdio_client.receive_message()
    assert message["id"] == 2
    assert not Tag.objects.exists()


@skip_unless_vendor("postgresql", "mysql")
def test_dropped_database_connection_is_reopened(stdio_client):
    connection_id = int(stdio_client.call_tool("connection_id"))
    with connection.cursor() as cursor:
        is_mysql = connection.vendor == "mysql"
        cursor.execute(
            "KILL %s" if is_mysql else "SELECT pg_terminate_backend(%s, 5000)", [connection_id]
        )
    assert int(stdio_client.call_tool("connection_id")) != connection_id


def test_ping_and_end_of_input_do_not_wait_for_running_tool(stdio_client):
    stdio_client.send_request(build_legacy_request("initialize", protocolVersion="2025-06-18"))
    assert stdio_client.send_request(b"{")["id"] is None
    stdio_client.send_message(build_legacy_request("tools/call", name="stuck"))
    time.sleep(0.5)  # The tool's start is not observable: it sends no output and never commits.
    assert stdio_client.send_request({**build_legacy_request("ping"), "id": 2}) == {
        "jsonrpc": "2.0",
        "id": 2,
        "result": {},
    }


def test_subscription_lasts_until_cancellation_or_end_of_input(stdio_client):
    for request_id in (1, 2):
        listen_request = build_current_request(
            "subscriptions/listen", notifications={"toolsListChanged": True}
        )[0]
        assert stdio_client.send_request(listen_request | {"id": request_id})["method"].endswith(
            "acknowledged"
        )
    stdio_client.send_message(
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    )
    stdio_client.call_tool("noisy")
    Switch.objects.create(key="default/tool/noisy")
    notification = stdio_client.receive_message()
    assert (notification["method"], *notification["params"]["_meta"].values()) == (
        "notifications/tools/list_changed",
        2,
    )
    stdio_client.process.stdin.close()
    stdio_client.process.stdin = None
    assert stdio_client.receive_message()["id"] == 2
