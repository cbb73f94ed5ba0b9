"""A thousand listeners on one ASGI worker, and a change made in another process."""

import socket
import statistics
import time
from contextlib import ExitStack

from django.db import connection

from benchmarks import harness
from benchmarks.harness import Site, print_row
from benchmarks.site.data import get_token
from mcp_pagination.servers import SERVERS

LISTENERS = 1_000


def read_until(client_socket: socket.socket, text: bytes) -> None:
    received = b""
    while text not in received:
        if not (more := client_socket.recv(65_536)):
            raise SystemExit(f"A stream ended with {received!r}.")
        received += more


def report(title: str, site: Site) -> None:
    """The worker's state, over five idle seconds."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT COUNT(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
        )
        (connections,) = cursor.fetchone()
    busy, memory = site.process.cpu_percent(5), site.process.memory_info().rss / 1e6
    print_row(title, site.process.num_threads(), connections, f"{memory:.0f}", f"{busy:.1f}%")


def main() -> None:
    asgi = harness.run_uvicorn("django.core.asgi:get_asgi_application", "/signed", SERVER="signed")
    with asgi as site, ExitStack() as stack:
        site.request("tools/list", get_token())
        print_row("listeners", "threads", "database connections", "MB", "idle CPU", is_header=True)
        report("0", site)
        message = site.build_message(
            "subscriptions/listen", get_token(), notifications={"toolsListChanged": True}
        )
        links = []
        for _ in range(LISTENERS):
            links.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", site.port), 30))
            )
            links[-1].sendall(message)
            read_until(links[-1], b"acknowledged")
        report(f"{LISTENERS:,}", site)
        delays = []
        for number in range(10):
            time.sleep(0.5 + number / 27)
            started_at = time.perf_counter()
            SERVERS["signed"].notify("tools")
            for client_socket in links:
                read_until(client_socket, b"list_changed")
            delays.append(time.perf_counter() - started_at)
        usual = statistics.median(delays)
        print(f"\nAll have heard after {usual:.2f} s, at worst {max(delays):.2f} s.")
        started_at = time.perf_counter()
        site.process.terminate()
        for client_socket in links:
            read_until(client_socket, b'"complete"')
        print(
            f"All have ended in good order {time.perf_counter() - started_at:.2f} s after SIGTERM."
        )
