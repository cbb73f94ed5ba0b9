"""Compares a snapshot walk of a million rows, through the endpoint, with a keyset walk."""

import statistics
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from django.db import connection

from benchmarks import harness
from benchmarks.depth import iter_pages, iter_verified_pages
from benchmarks.harness import Site, format_ratio, print_row, set_policy
from benchmarks.site.data import ROWS, get_token
from mcp_pagination.models import StoredChunk

KINDS = ("snapshot", "signed")  # The second declares all columns stable, so it uses a keyset.


def set_ordering(ordering: str, page_size: int) -> None:
    for server in KINDS:
        set_policy(server, page_size=page_size, sources={"rows": {"ordering": ordering}})


def measure_walk(site: Site, server: str, pages: int | None) -> float:
    """Return the time of a new walk's first pages, or of all of them."""
    StoredChunk.objects.all().delete()
    site.path = f"/{server}"
    timed_pages = islice(iter_pages(site), pages) if pages else iter_verified_pages(site, ROWS)
    return sum(page[1] for page in timed_pages)


def run_rounds(count: int, *operations: Callable[[], float]) -> list[Any]:
    return list(
        zip(*([operation() for operation in operations] for _ in range(count)), strict=True)
    )


def print_unindexed(site: Site) -> None:
    set_ordering("no index, three keys", 50)
    walks = [("snapshot", 20), ("snapshot", 1), ("signed", 20)]
    twenty, first, keyset = run_rounds(
        3, *(partial(measure_walk, site, *arguments) for arguments in walks)
    )
    print_row("no index: 20 pages of 50, over the first", format_ratio(twenty, first))
    print_row("no index: 20 pages of 50 by keyset, over by snapshot", format_ratio(keyset, twenty))


def print_indexed(site: Site) -> None:
    for page_size in (50, 1_000):
        set_ordering("mixed", page_size)
        firsts = run_rounds(101, *(partial(measure_walk, site, server, 1) for server in KINDS))
        snapshot_ms, keyset = (statistics.median(times) * 1000 for times in firsts)
        print_row(
            f"index: a first page of {page_size:,}",
            f"{snapshot_ms - keyset:+.1f} ms on {keyset:.1f}",
        )
    before = site.get_peak_megabytes()
    walks = run_rounds(3, *(partial(measure_walk, site, server, None) for server in KINDS))
    summary = f"{format_ratio(*walks)} of {statistics.median(walks[1]):.1f} s"
    print_row("index: the whole walk at 1,000 a page, over by keyset", summary)
    print_row(
        "the worker's peak memory in those walks", f"{site.get_peak_megabytes() - before:+.0f} MB"
    )


def print_large_row_memory() -> None:
    for server, title in (("growing", "text"), ("growing-described", "`describe()`")):
        with harness.run_gunicorn(f"/{server}", "--timeout", "300") as site:
            set_policy(server, page_size=10)
            cursor = site.request("resources/list", get_token())["nextCursor"]
            set_policy(server, page_size=1_000)
            before = site.get_peak_megabytes()
            site.request("resources/list", get_token(), cursor=cursor)
            growth = site.get_peak_megabytes() - before
            print_row(f"peak memory for a page over 1 MB rows: {title}", f"{growth:+.0f} MB")


def main() -> None:
    print_row("a million rows", connection.vendor, is_header=True)
    with harness.run_gunicorn("", "--timeout", "300") as site:
        print_unindexed(site)
        print_indexed(site)
    print_large_row_memory()
