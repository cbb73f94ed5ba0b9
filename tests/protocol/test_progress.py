"""Progress over real sockets, under WSGI and ASGI."""

import gzip
import http.client
import json
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import Annotated

import pytest
import uvicorn
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.asgi import get_asgi_application
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.test import Client as DjangoClient
from django.urls import reverse
from django.utils import timezone, translation
from msgspec import Meta
from rest_framework.authtoken.models import Token

from mcp_pagination import Elicit, Progress, ToolError, ToolSource, signals
from tests.factories import ArticleFactory
from tests.helpers import build_current_request, get_text, skip_unless_vendor
from tests.library.models import Article, Tag

pytestmark = pytest.mark.django_db(transaction=True)
tenant = threading.local()


def tenant_middleware(get_response):
    tenant_middleware.build_count += 1

    def middleware(request):
        tenant.name = request.META.pop("HTTP_X_TENANT")
        if request.path_info.startswith("/t/"):
            _, _, tenant.name, remaining_path = request.path_info.split("/", 3)
            request.path = request.path_info = request.META["PATH_INFO"] = f"/{remaining_path}"
        try:
            with translation.override("de"), timezone.override("Asia/Tokyo"):
                return get_response(request)
        finally:
            del tenant.name

    return middleware


tenant_middleware.build_count = 0


@pytest.fixture
def server(make_server):
    return make_server(permission_classes=[])


@pytest.fixture
def other_middleware(settings):
    """The middleware that precedes `tenant_middleware`."""
    return ["django.middleware.gzip.GZipMiddleware", *settings.MIDDLEWARE]


@contextmanager
def serve_wsgi(application):
    with ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler) as web_server:
        web_server.set_app(application)
        threading.Thread(target=web_server.serve_forever, args=[0.01]).start()
        try:
            yield web_server.server_port
        finally:
            web_server.shutdown()


@pytest.fixture(params=["wsgi", "asgi"])
def port(request, server, settings, other_middleware):
    settings.MIDDLEWARE = [*other_middleware, f"{__name__}.tenant_middleware"]
    if request.param == "wsgi":
        with serve_wsgi(get_wsgi_application()) as port:
            yield port
    else:
        web_server = uvicorn.Server(
            uvicorn.Config(get_asgi_application(), lifespan="off", log_config=None, ws="none")
        )
        with socket.create_server(("127.0.0.1", 0)) as server_socket:
            thread = threading.Thread(target=web_server.run, args=[[server_socket]])
            thread.start()
            yield server_socket.getsockname()[1]
            web_server.should_exit = True
            thread.join()


def send_tool_call(
    http_connection,
    name,
    progress_token="t",
    accept="application/json, text/event-stream",
    path="/mcp",
    **extra_headers,
):
    body, headers = build_current_request("tools/call", name=name)
    body["params"]["_meta"]["progressToken"] = progress_token
    headers |= {"Content-Type": "application/json", "Accept": accept, "Accept-Encoding": "gzip"}
    http_connection.request(
        "POST", path, json.dumps(body), {**headers, "X-Tenant": "acme", **extra_headers}
    )
    return http_connection.getresponse()


def open_connection(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20))


@pytest.fixture
def call_tool(port):
    with open_connection(port) as http_connection:
        call_tool = partial(send_tool_call, http_connection)
        call_tool.http_connection = http_connection
        yield call_tool


def iter_events(response):
    assert response.headers["Content-Type"] == "text/event-stream"
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


@pytest.mark.parametrize("atomic_requests", [False, True])
def test_progress_is_streamed_while_tool_runs_inside_middleware(
    server, call_tool, monkeypatch, atomic_requests
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    progress_received = threading.Event()

    @server.tool
    def report_progress(request, progress: Progress):
        progress(1, 2, "one\n\ndata: two")
        progress(1)
        Tag.objects.create(name="kept")
        locale = f"{translation.get_language()} {timezone.get_current_timezone()}"
        return f"{progress_received.wait(10)} {tenant.name} {locale}"

    stream = iter_events(call_tool("report_progress"))
    assert next(stream)["params"] == {
        "progressToken": "t",
        "progress": 1,
        "total": 2,
        "message": "one\n\ndata: two",
    }
    progress_received.set()
    (message,) = stream
    assert get_text(message["result"]) == "True acme de Asia/Tokyo"
    assert Tag.objects.exists()


def test_response_is_json_unless_client_and_tool_support_progress(server, call_tool):
    @server.tool
    def report_progress(request, progress: Progress):
        progress(1)

    server.tool(name="omit_progress")(lambda request: None)
    server.tool(name="require_permission", permission_required="library.view_tag")(report_progress)
    for call_args in (
        ["report_progress", None],
        ["report_progress", "t", "application/json"],
        ["omit_progress"],
        ["require_permission"],
    ):
        response = call_tool(*call_args)
        assert (response.headers["Content-Type"], bool(response.read())) == (
            "application/json",
            True,
        )


def test_row_tool_that_fails_after_progress_rolls_back(server, register_source, call_tool):
    def run_tool(self, request, obj, arguments, progress: Progress):
        Tag.objects.create(name="partial")
        progress(1)
        raise ToolError("No.")

    register_source(ToolSource, call=run_tool, get_queryset=lambda *_: Article.objects.all())
    ArticleFactory(slug="a")
    notification, message = iter_events(call_tool("run_a"))
    assert (notification["params"]["progress"], message["result"]["isError"]) == (1, True)
    assert not Tag.objects.exists()


def test_disconnect_stops_tool_and_rolls_back(server, call_tool):
    outcomes, call_finished = [], threading.Event()

    def record_outcome(outcome, **kwargs):
        outcomes.append(outcome)
        call_finished.set()

    @server.tool
    async def report_progress(request, progress: Progress):
        await Tag.objects.acreate(name="partial")
        for step in range(1_000):
            progress(step)
            time.sleep(0.01)

    signals.tool_called.connect(record_outcome)
    response = call_tool("report_progress")
    next(iter_events(response))
    response.close()
    call_tool.http_connection.close()
    assert call_finished.wait(20)
    for thread in threading.enumerate():
        if thread.name == "mcp-progress":
            thread.join()
    assert outcomes == ["interrupted"]
    assert not Tag.objects.exists()


@pytest.mark.parametrize("other_middleware", [["django.middleware.csrf.CsrfViewMiddleware"]])
def test_replay_starts_from_request_snapshot(server, call_tool, user, settings):
    settings.FORCE_SCRIPT_NAME = "/app"

    @server.tool
    def get_identity(request, progress: Progress):
        return f"{request.user} in {tenant.name} at {reverse('admin:index')}"

    auth_headers = {"Authorization": f"Bearer {Token.objects.create(user=user).key}"}
    build_count = tenant_middleware.build_count
    for _ in range(3):
        (message,) = iter_events(call_tool("get_identity", path="/t/globex/mcp", **auth_headers))
        assert get_text(message["result"]) == f"{user} in globex at /app/admin/"
    assert tenant_middleware.build_count == build_count + 1


SINGLE_USE_TENANTS = []


def single_use_tenant_middleware(get_response):
    """Resolves the tenant from a value that the first middleware pass consumes."""

    def middleware(request):
        request.tenant = SINGLE_USE_TENANTS.pop() if SINGLE_USE_TENANTS else "root"
        return get_response(request)

    return middleware


@pytest.mark.parametrize("other_middleware", [[f"{__name__}.single_use_tenant_middleware"]])
def test_tool_does_not_run_if_replay_has_different_tenant(server, call_tool):
    @server.tool
    def report_progress(request, progress: Progress):
        Tag.objects.create(name=request.tenant)

    SINGLE_USE_TENANTS[:] = ["acme"]
    (message,) = iter_events(call_tool("report_progress"))
    assert "without a progressToken" in message["error"]["message"]
    assert not Tag.objects.exists()


def test_wsgi_does_not_stream_by_default_and_keeps_thread_local_tenant(server, settings):
    settings.MCP_PAGINATION = {}
    application = StaticFilesHandler(get_wsgi_application())

    def set_tenant(environ, start_response):
        tenant.name = environ["HTTP_X_TENANT"]
        return application(environ, start_response)

    @server.tool
    def get_tenant(request, progress: Progress):
        progress(1)
        return tenant.name

    with serve_wsgi(set_tenant) as port, open_connection(port) as http_connection:
        assert (
            get_text(json.load(send_tool_call(http_connection, "get_tenant"))["result"]) == "acme"
        )


def test_call_beyond_max_streams_gets_json_response(server, port, settings):
    settings.MCP_PAGINATION = {"MAX_STREAMS": 1, "STREAM_UNDER_WSGI": True}
    release_event = threading.Event()

    @server.tool
    def wait_for_release(request, progress: Progress):
        progress(1)
        release_event.wait(10)

    @server.tool
    def return_immediately(request, progress: Progress):
        return "done"

    with (
        open_connection(port) as first,
        open_connection(port) as second,
        open_connection(port) as third,
    ):
        stream = iter_events(send_tool_call(first, "wait_for_release"))
        next(stream)
        assert get_text(json.load(send_tool_call(second, "return_immediately"))["result"]) == "done"
        release_event.set()
        assert "result" in list(stream)[-1]
        assert [
            get_text(message["result"])
            for message in iter_events(send_tool_call(third, "return_immediately"))
        ] == ["done"]


@pytest.fixture
def two_connection_pool(monkeypatch):
    pytest.importorskip("psycopg_pool")
    connection.close()
    options = {"pool": {"min_size": 2, "timeout": 10}}
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", options)
    yield
    connection.close()
    connection.close_pool()


@skip_unless_vendor("postgresql")
def test_concurrent_streams_do_not_deadlock_connection_pool(
    server, user, two_connection_pool, port
):
    @server.tool
    def report_progress(request, progress: Progress):
        progress(Tag.objects.count())
        time.sleep(0.05)
        return "done"

    auth_headers = {"Authorization": f"Bearer {Token.objects.create(user=user).key}"}
    connection.close()

    def read_response(_):
        with open_connection(port) as http_connection:
            return send_tool_call(
                http_connection, "report_progress", accept="text/event-stream", **auth_headers
            ).read()

    with ThreadPoolExecutor(12) as executor:
        bodies = list(executor.map(read_response, range(12)))
    assert all(
        b"done" in (gzip.decompress(body) if body[:1] == b"\x1f" else body) for body in bodies
    )


def open_stream(name):
    body, headers = build_current_request("tools/call", name=name)
    body["params"]["_meta"]["progressToken"] = "t"
    headers["Accept"] = "text/event-stream"
    return DjangoClient().post("/mcp", body, "application/json", headers=headers)


def test_unread_progress_uses_bounded_memory(server):
    is_reading, has_reported = threading.Event(), threading.Event()

    @server.tool
    def report_many_steps(request, progress: Progress):
        progress(0)
        is_reading.wait(10)
        tracemalloc.start()
        for step in range(1, 50_001):
            progress(step, message="x" * step.bit_length())
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        has_reported.set()
        return peak_bytes

    content = open_stream("report_many_steps").streaming_content
    next(content)
    is_reading.set()
    assert has_reported.wait(60)
    lines = b"".join(content).splitlines()
    *notifications, message = (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))
    assert (len(notifications), notifications[-1]["params"]["progress"]) == (16, 50_000)
    assert int(get_text(message["result"])) < 1_000_000


def test_closing_wsgi_stream_waits_for_tool_to_finish(server):
    created_tags = []

    @server.tool
    def ignore_cancellation(request, progress: Progress):
        progress(1)
        time.sleep(0.2)
        created_tags.append(Tag.objects.create(name="partial"))

    response = open_stream("ignore_cancellation")
    next(response.streaming_content)
    response.close()
    assert len(created_tags) == 1
    assert not any(thread.name == "mcp-progress" for thread in threading.enumerate())
    assert not Tag.objects.exists()


def test_error_keeps_http_status_when_progress_is_requested(server, call_tool):
    @server.tool
    def request_input(request, progress: Progress):
        request.mcp.ask("sure", Elicit("Sure?"))

    @server.tool
    def mirror_region(
        request,
        progress: Progress,
        region: Annotated[str, Meta(extra_json_schema={"x-mcp-header": "Region"})] = "",
    ):
        pass

    for send_request, code in (
        (lambda: call_tool("request_input"), -32021),
        (lambda: call_tool("mirror_region", **{"Mcp-Param-Region": "eu"}), -32020),
    ):
        response = send_request()
        assert (response.status, json.load(response)["error"]["code"]) == (400, code)
