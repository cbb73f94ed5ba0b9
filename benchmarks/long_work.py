"""Exports 1,000,000 rows, and compares a delta over them with a walk."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any
from urllib.request import ProxyHandler, build_opener

import psutil
from django.db.models import F

from benchmarks import harness
from benchmarks.harness import Site, print_row
from benchmarks.site.data import ROWS, get_token
from benchmarks.site.models import Row
from mcp_pagination.models import StoredChunk

ARGUMENTS = {"model": Row._meta.label, "fields": ["title", "status", "shelf", "updated"]}
CHANGED_EVERY = 1_000


def call_tool(site: Site, name: str, **arguments: Any) -> Any:
    result = site.request("tools/call", get_token(), name=name, arguments=ARGUMENTS | arguments)
    if result.get("isError"):
        raise SystemExit(result)
    return result["structuredContent"]


def measure_seconds[T](operation: Callable[[], T]) -> tuple[T, float]:
    started_at = time.perf_counter()
    return operation(), time.perf_counter() - started_at


def count_exported_lines(site: Site, **arguments: Any) -> int:
    url = call_tool(site, "export_records", **arguments)["url"]
    with build_opener(ProxyHandler({})).open(url) as response:
        return sum(1 for _ in response)


def print_export(title: str, site: Site) -> None:
    count_exported_lines(site, filters={"id__lte": 10})
    worker = next(iter(site.process.children()), site.process)
    samples = [get_memory_mb(worker)]
    with ThreadPoolExecutor(1) as pool:
        download = pool.submit(measure_seconds, partial(count_exported_lines, site))
        while not wait([download], 0.05).done:
            samples.append(get_memory_mb(worker))
    line_count, seconds = download.result()
    if line_count != ROWS + 1:
        raise SystemExit(f"The export has {line_count:,} lines.")
    print_row(title, f"{seconds:.0f} s", f"+{max(samples) - samples[0]:.0f} MB")


def get_memory_mb(process: psutil.Process) -> float:
    return float(process.memory_info().rss / 1e6)


def walk(site: Site, cursor: str | None = None, **arguments: Any) -> tuple[int, int, str | None]:
    """Return the number of calls, the number of items, and any delta cursor."""
    call_count = item_count = 0
    while True:
        page = call_tool(site, "search_records", cursor=cursor, limit=500, **arguments)
        call_count, item_count = call_count + 1, item_count + len(page["items"])
        if not (cursor := page.get("nextCursor")):
            return call_count, item_count, page.get("deltaCursor")


def print_deltas(site: Site) -> None:
    def print_walk(title: str, expected_count: int, cursor: str | None) -> str | None:
        chunk_count = StoredChunk.objects.count()
        result, seconds = measure_seconds(partial(walk, site, cursor, track_changes=True))
        if result[1] != expected_count:
            raise SystemExit(f"{title} has {result[1]:,} items, not {expected_count:,}.")
        new_count = StoredChunk.objects.count() - chunk_count
        print_row(title, f"{result[0]:,}", f"{seconds / walk_seconds:.2f}x", f"{new_count:,}")
        return result[2]

    (call_count, _, _), walk_seconds = measure_seconds(partial(walk, site))
    print_row("work", "calls", "time", "rows stored", is_header=True)
    print_row("a plain walk", f"{call_count:,}", f"{walk_seconds:.0f} s", "0")
    cursor = print_walk("the first walk with `track_changes`", ROWS, None)
    cursor = print_walk("a delta with no change", 0, cursor)
    changed_rows = Row.objects.filter(id__in=range(1, ROWS, CHANGED_EVERY))
    changed_rows.update(shelf=F("shelf") + 1)
    try:
        print_walk(f"a delta with {changed_rows.count():,} changes", changed_rows.count(), cursor)
    finally:
        changed_rows.update(shelf=F("shelf") - 1)


def main() -> None:
    print_row("export", "time", "the worker's growth", is_header=True)
    with harness.run_uvicorn(
        "django.core.asgi:get_asgi_application", "/records", SERVER="records"
    ) as site:
        print_export("ASGI", site)
    with harness.run_gunicorn("/records", "--timeout", "600", SERVER="records") as site:
        print_export("WSGI", site)
        print()
        print_deltas(site)
