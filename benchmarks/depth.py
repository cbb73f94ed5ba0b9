"""Times a page at each depth of a million rows, through the endpoint."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from django.db import connection
from django.db.models import Q

from benchmarks import harness
from benchmarks.harness import Site, print_row, set_policy
from benchmarks.site.data import ROWS, get_token
from benchmarks.site.mcp import ORDERINGS
from benchmarks.site.models import Row


def iter_pages(site: Site) -> Iterator[tuple[bytes, float, list[int]]]:
    """Yield each page's request, time and row ids."""
    cursor: dict[str, str] | None = {}
    while cursor is not None:
        message = site.build_message("resources/list", get_token(), **cursor)
        started_at = time.perf_counter()
        reply = site.send(message)
        elapsed = time.perf_counter() - started_at
        page = msgspec.json.decode(reply)["result"]
        yield message, elapsed, [int(item["uri"].rpartition("/")[2]) for item in page["resources"]]
        cursor = {"cursor": page["nextCursor"]} if "nextCursor" in page else None


def iter_verified_pages(site: Site, expected: int) -> Iterator[tuple[bytes, float]]:
    """Yield each page's request and time. Exit unless each row was returned exactly once."""
    seen = bytearray(ROWS + 1)
    for message, elapsed, ids in iter_pages(site):
        for pk in ids:
            seen[pk] += 1
        yield message, elapsed
    if (seen.count(1), max(seen)) != (expected, 1):
        raise SystemExit("The walk lost or repeated a row.")


def compare_worst_page(site: Site, expected: int) -> tuple[str, str]:
    pages, memory = [], []
    for message, elapsed in iter_verified_pages(site, expected):
        pages.append((elapsed, message))
        if len(pages) == 20:
            memory.append(site.get_worker_megabytes())
    memory.append(site.get_worker_megabytes())

    # Most slow samples are noise, so the slowest pages are timed repeatedly.
    first = partial(site.send, pages[0][1])
    candidates = [partial(site.send, message) for _, message in sorted(pages)[-200:] + pages[-1:]]
    for keep_count, rounds in ((30, 2), (5, 7)):
        times = map(statistics.median, harness.measure_interleaved(candidates, rounds, 0))
        ranked = sorted(zip(times, candidates, strict=True), key=lambda pair: pair[0])
        candidates = [candidate for _, candidate in ranked[-keep_count:]]
    base, *others = map(statistics.median, harness.measure_interleaved([first, *candidates], 41, 0))
    return f"{max(others) / base:.2f}x of {base * 1000:.1f} ms", f"{memory[1] - memory[0]:+.1f} MB"


def fetch_with_or_query(ordering: list[str], pk: int) -> list[Any]:
    row, ties, after = Row.objects.get(pk=pk), Q(), Q()
    for term in ordering:
        name = term.lstrip("-")
        after |= ties & Q(**{f"{name}__{'lt' if term != name else 'gt'}": getattr(row, name)})
        ties &= Q(**{name: getattr(row, name)})
    rows = Row.objects.filter(after).order_by(*ordering)
    return list(rows.values_list("id", "title", "summary")[:1_001])


def compare_unindexed_page(site: Site, name: str) -> str:
    """Return the worse ratio of an ordinary page and one that crosses a value of the first key."""
    choice = {"rows": {"ordering": name}}
    remaining, starts = Row.objects.filter(shelf=0).count() - 500, []
    cursor: dict[str, str] = {}
    set_policy("signed", page_size=10_000, max_page_bytes=10_000_000, sources=choice)
    while remaining:
        if remaining < 10_000:
            set_policy("signed", page_size=remaining)
        page = site.request("resources/list", get_token(), **cursor)
        remaining -= len(page["resources"])
        cursor = {"cursor": page["nextCursor"]}
        starts.append((cursor, int(page["resources"][-1]["uri"].rpartition("/")[2])))
    set_policy("signed", page_size=1_000)
    ratios = []
    for cursor, pk in (starts[0], starts[-1]):
        message = site.build_message("resources/list", get_token(), **cursor)
        operations: list[Any] = [
            partial(site.send, message),
            partial(fetch_with_or_query, ORDERINGS[name], pk),
        ]
        app_seconds, baseline_seconds = map(
            statistics.median, harness.measure_interleaved(operations, 5, 0)
        )
        ratios.append(app_seconds / baseline_seconds)
    return f"{max(ratios):.2f}x the plain OR query"


def main() -> None:
    indexed = [("signed", name, ROWS) for name in ORDERINGS if not name.startswith("no index")]
    indexed.append(("tenant", "newest", Row.objects.filter(tenant=0).count()))
    print_row(
        connection.vendor, "worst page of 1,000", "worst page of 100", "memory", is_header=True
    )
    with harness.run_gunicorn("", "--timeout", "300") as site:
        for server, name, count in indexed:
            site.path, results = f"/{server}", []
            for size in (1_000, 100):
                set_policy(server, page_size=size, sources={"rows": {"ordering": name}})
                results.append(compare_worst_page(site, count))
            print_row(name if server == "signed" else "tenant filter", results[0][0], *results[1])
        site.path = "/signed"
        for name in ORDERINGS:
            if name.startswith("no index"):
                print_row(name, compare_unindexed_page(site, name), "", "")
