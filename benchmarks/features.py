"""Times each feature through each interface, at ten rows and at a million."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.test import Client as Browser

from benchmarks import harness
from benchmarks.harness import Site, print_row
from benchmarks.site.data import ROWS, get_token
from mcp_pagination.protocol.client import build_request, get_result
from mcp_pagination.servers import SERVERS
from mcp_pagination.testing import Client

Request = tuple[str, dict[str, Any]]
Interface = Callable[[str, str, dict[str, Any]], Callable[[], Any]]

LIST: Request = ("resources/list", {})
ADMIN = "/admin/mcp_pagination/listpolicy/"


def build_tool_call(name: str, **arguments: Any) -> Request:
    return "tools/call", {"name": name, "arguments": arguments}


def build_completion(prefix: str) -> Request:
    reference = {"type": "ref/resource", "uri": "bench://rows/{id}"}
    return "completion/complete", {"ref": reference, "argument": {"name": "id", "value": prefix}}


ONE_ROW: dict[str, Request] = {
    "read": ("resources/read", {"uri": "bench://rows/7"}),
    "get a prompt": ("prompts/get", {"name": "row_7"}),
    "call a row": build_tool_call("row_7"),
    "read by tool": build_tool_call("read_rows", uri="bench://rows/7"),
    "a part of a 1 MB text": build_tool_call("read_long", uri="bench://long/7"),
    "an admin's read": build_tool_call("read_admin", id=7),
    "an admin's update": build_tool_call("update_admin", id=7, title="Article 7"),
    "a view's read": build_tool_call("read_view", id=7),
    "a view's update": build_tool_call("update_view", id=7, title="Article 7"),
    "call a function": build_tool_call("add", a=1, b=2),
}
PAGES: dict[str, Request] = {
    "resources": LIST,
    "prompts": ("prompts/list", {}),
    "tools": ("tools/list", {}),
    "search": build_tool_call("search_rows", query="article", status=1),
    "`count`": build_tool_call("search_rows", status=1, count=True, limit=1),
    "summarize": build_tool_call(
        "summarize_rows", group_by=["status"], metrics=["count", "avg:score"]
    ),
    "an admin's search": build_tool_call("search_admin", status=1),
    "a view's search": build_tool_call("search_view"),
    "`fields=`": build_tool_call("by_fields"),
    "`serializer=`": build_tool_call("by_serializer"),
    "upstream": build_tool_call("fetch_upstream"),
    "completion": build_completion("7"),
}


def create_http_interface(site: Site) -> Interface:
    def prepare(server: str, method: str, params: dict[str, Any]) -> Callable[[], Any]:
        site.path = f"/{server}"
        _require_success(site.request(method, get_token(), **params))
        return partial(site.send, site.build_message(method, get_token(), **params))

    return prepare


@contextmanager
def open_stdio_interface() -> Iterator[Interface]:
    sessions: dict[str, Any] = {}

    def prepare(server: str, method: str, params: dict[str, Any]) -> Callable[[], Any]:
        if server not in sessions:
            command = _build_command("mcp_stdio", "--server", server)
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            sessions[server] = stack.enter_context(subprocess.Popen(command, **pipes))
        line, process = msgspec.json.encode(build_request(method, params)) + b"\n", sessions[server]

        def send_request() -> Any:
            process.stdin.write(line)
            process.stdin.flush()
            return process.stdout.readline()

        _require_success(get_result(msgspec.json.decode(send_request())))
        return send_request

    with ExitStack() as stack:
        yield prepare


def prepare_test_client(server: str, method: str, params: dict[str, Any]) -> Callable[[], Any]:
    client = Client(User.objects.get(username="0"), server=SERVERS[server])
    return partial(client.request, method, **params)


def _build_command(name: str, *options: str) -> list[str]:
    return [sys.executable, "-m", "django", name, *options, "--user", "0", "--skip-checks"]


def _require_success(result: dict[str, Any]) -> None:
    if result.get("isError"):
        raise SystemExit(result)


def _measure_medians(*operations: Callable[[], Any], rounds: int = 5) -> list[float]:
    return [
        statistics.median(times) * 1000
        for times in harness.measure_interleaved(operations, rounds, 0.05)
    ]


def print_interfaces(interfaces: dict[str, Interface]) -> None:
    print_row("ms at 10 rows / at 1,000,000", *interfaces, is_header=True)
    for title, request in (ONE_ROW | PAGES).items():
        pairs = (
            _measure_medians(prepare("few", *request), prepare("million", *request))
            for prepare in interfaces.values()
        )
        print_row(title, *(f"{few:.1f} / {million:.1f}" for few, million in pairs))


def print_row_shapes(prepare: Interface) -> None:
    shapes = {
        "10 KB rows (a page is 1 MiB)": "wide",
        "text that is not ASCII": "foreign",
        "`describe()`": "described",
        "100 sources of 10 rows, out of 200": "many",
    }
    print_row("a full page of resources", "against 1,000 narrow rows", is_header=True)
    for title, server in shapes.items():
        operations = [prepare(server, *LIST), prepare("million", *LIST)]
        print_row(title, harness.format_ratio(*harness.measure_interleaved(operations, 5, 0.2)))


def print_admin_pages() -> None:
    browser = Browser()
    browser.force_login(User.objects.get(username="0"))

    def build_requests(server: str) -> dict[str, Any]:
        form = f"{ADMIN}{server}/resources/list/change/"
        cursor = prepare_test_client(server, *LIST)().get("nextCursor", "none")
        pasted = {"cursor": cursor, "list_key": f"{server}/resources/list", "user": "0"}
        return {
            "overview": partial(browser.get, ADMIN),
            "form": partial(browser.get, form),
            "preview": partial(browser.post, form, {"_preview": "1"}),
            "inspector": partial(browser.post, f"{ADMIN}inspect/", pasted),
        }

    few, million = build_requests("few"), build_requests("million")
    print_row("admin page", "ms at 10 rows", "ms at 1,000,000", is_header=True)
    for title in few:
        print_row(
            title, *(f"{ms:.0f}" for ms in _measure_medians(few[title], million[title], rounds=3))
        )


def print_commands() -> None:
    def measure_list_command(server: str) -> float:
        started_at = time.perf_counter()
        command = _build_command("mcp_list", "resources", "--server", server, "--verbosity", "0")
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started_at

    def start(*apps: str) -> Callable[[], Any]:
        return partial(subprocess.run, [sys.executable, "-c", _START_UP, *apps], check=True)

    print_row("command", "time", is_header=True)
    print_row("`mcp_list`, 10 rows", f"{measure_list_command('few'):.1f} s")
    print_row(f"`mcp_list`, {ROWS:,} rows", f"{measure_list_command('million'):.1f} s")
    baseline_ms, app_ms = _measure_medians(start(), start("mcp_pagination"), rounds=41)
    print_row(
        "start-up of a DRF site, URLs loaded",
        f"{app_ms - baseline_ms:+.0f} ms on {baseline_ms:.0f} ms",
    )


# With no database configured, any query at start-up would fail.
_START_UP = """
import sys, django
from django.conf import settings
core = [f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions")]
settings.configure(INSTALLED_APPS=[*core, "rest_framework", *sys.argv[1:]])
django.setup()
import rest_framework.views
if sys.argv[1:]:
    from mcp_pagination import server
    server.urls
"""


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each start would time the compiler.
    can_pool = os.environ["DATABASE_URL"].startswith("postgres")
    asgi = harness.run_uvicorn("django.core.asgi:get_asgi_application", POOL=can_pool)
    with harness.run_gunicorn("") as wsgi_site, asgi as asgi_site, open_stdio_interface() as stdio:
        wsgi = create_http_interface(wsgi_site)
        interfaces = {"WSGI": wsgi, "ASGI": create_http_interface(asgi_site), "stdio": stdio}
        print_interfaces({**interfaces, "test client": prepare_test_client})
        print()
        print_row_shapes(wsgi)
    for print_table in (print_admin_pages, print_commands):
        print()
        print_table()
