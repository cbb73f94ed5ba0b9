"""Starts servers on loopback, sends them requests, and times operations in interleaved rounds."""

import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import psutil

from mcp_pagination.models import ListPolicy
from mcp_pagination.protocol.client import build_request, get_result
from mcp_pagination.protocol.messages import LATEST_PROTOCOL_VERSION

WSGI = "django.core.wsgi:get_wsgi_application()"


class Site:
    """A minimal HTTP client that reuses connections, so that it does not distort a ratio."""

    def __init__(self, port: int, process: psutil.Process, path: str) -> None:
        self.port, self.process, self.path = port, process, path
        self.protocol_version = LATEST_PROTOCOL_VERSION
        self._idle: list[socket.socket] = []

    def build_message(self, method: str, token: str = "", **params: Any) -> bytes:
        message = build_request(method, params)
        if self.protocol_version != LATEST_PROTOCOL_VERSION:
            del message["params"]["_meta"]
        body = msgspec.json.encode(message)
        lines = [
            f"POST {self.path} HTTP/1.1",
            f"Host: 127.0.0.1:{self.port}",
            "Content-Type: application/json",
            "Accept: application/json, text/event-stream",
            f"Content-Length: {len(body)}",
            f"MCP-Protocol-Version: {self.protocol_version}",
            f"Mcp-Method: {method}",
            *(f"Mcp-Name: {params[key]}" for key in ("name", "uri") if key in params),
        ]
        if token:
            lines.append(f"Authorization: Bearer {token}")
        return "\r\n".join([*lines, "", ""]).encode() + body

    def send(self, message: bytes) -> bytes:
        try:
            client_socket = self._idle.pop()
        except IndexError:
            client_socket = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        try:
            client_socket.sendall(message)
            head, _, start = client_socket.recv(65_536).partition(b"\r\n\r\n")
            head, body = head.lower(), bytearray(start)
            if not head.startswith(b"http/1.1 200"):
                raise ConnectionError(head + start)
            length = int(head.partition(b"content-length:")[2].split()[0])
            while len(body) < length:
                if not (chunk := client_socket.recv(1 << 20)):
                    raise ConnectionError("The response is shorter than its Content-Length.")
                body += chunk
        except OSError:
            client_socket.close()
            raise
        client_socket.close() if b"connection: close" in head else self._idle.append(client_socket)
        return bytes(body)

    def request(self, method: str, token: str = "", **params: Any) -> dict[str, Any]:
        return get_result(
            msgspec.json.decode(self.send(self.build_message(method, token, **params)))
        )

    def get_peak_megabytes(self) -> float:
        """Return the workers' peak resident memory, as Linux records it."""
        statuses = (
            Path(f"/proc/{child.pid}/status").read_text() for child in self.process.children()
        )
        return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1000

    def get_worker_megabytes(self) -> float:
        return float(max(child.memory_info().rss for child in self.process.children()) / 1e6)


@contextmanager
def _run_server(command: Sequence[str], path: str, environment: dict[str, Any]) -> Iterator[Site]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    python = environment.get("PYTHON", sys.executable)
    arguments = [python, "-m", *(part.format(port=port) for part in command)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with subprocess.Popen(arguments, env=variables) as process:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield Site(port, psutil.Process(process.pid), path)
        finally:
            process.terminate()


def run_gunicorn(path: str, *options: str, **environment: Any) -> Any:
    command = ["gunicorn", WSGI, "--bind", "127.0.0.1:{port}", "--log-level", "critical", *options]
    return _run_server(command, path, environment)


def run_uvicorn(factory: str, path: str = "/mcp", **environment: Any) -> Any:
    options = "--port {port} --log-level error --no-access-log --timeout-keep-alive 600"
    return _run_server(["uvicorn", "--factory", factory, *options.split()], path, environment)


def set_policy(server: str, list_name: str = "resources/list", **fields: Any) -> None:
    ListPolicy.objects.update_or_create(server=server, list_name=list_name, defaults=fields)
    time.sleep(1)


def measure_seconds(operation: Callable[[], Any], duration: float, clients: int = 1) -> float:
    def run_until_deadline(_: int) -> int:
        count = 0
        while not count or time.perf_counter() - started_at < duration:
            operation()
            count += 1
        return count

    started_at = time.perf_counter()
    if clients == 1:
        total = run_until_deadline(0)
    else:
        with ThreadPoolExecutor(clients) as pool:
            total = sum(pool.map(run_until_deadline, range(clients)))
    return (time.perf_counter() - started_at) / total


def measure_interleaved(
    operations: Sequence[Callable[[], Any]], rounds: int, duration: float, clients: int = 1
) -> list[list[float]]:
    """Return each operation's seconds in each round, without the warm-up round."""
    table = [
        [measure_seconds(operation, duration, clients) for operation in operations]
        for _ in range(rounds + 1)
    ]
    return [list(column) for column in zip(*table[1:], strict=True)]


def format_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    """Return the median of the rounds' ratios, and their range."""
    ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
    digits = 2 if statistics.median(ratios) < 10 else 0
    median, low, high = (
        f"{aggregate(ratios):.{digits}f}" for aggregate in (statistics.median, min, max)
    )
    return f"{median}x ({low}-{high})"


def format_milliseconds(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds) * 1000:.2f}"


def print_row(*cells: Any, is_header: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if is_header:
        print_row(*["---"] * len(cells))
