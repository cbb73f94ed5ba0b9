"""Times the overhead of usage counting, and the admin's pages over a month of 1,000 users."""

import random
import statistics
import time
from functools import partial

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client as Browser

from benchmarks import harness
from benchmarks.harness import print_row
from benchmarks.site.data import get_token
from mcp_pagination.models import Usage
from mcp_pagination.usage import storage
from mcp_pagination.usage.events import get_latency_bucket

USERS, DAYS = 1_000, 30
LIST = "million/list/resources/list"
ITEMS = [LIST, *(f"toolbox/tool/tool_{number:04}" for number in range(49))]
ADMIN = "/admin/mcp_pagination/"


def fill_usage() -> None:
    """Each day, every user has one of ten clients and uses one list and four of 49 tools."""
    Usage.objects.all().delete()
    generator, now = random.Random(0), int(time.time() // 3_600)
    for day in reversed(range(DAYS)):
        pending_counts: storage.BufferedCounts = {}
        for user in range(USERS):
            for item in (LIST, *generator.sample(ITEMS[1:], 4)):
                counts: storage.Counts = {"ok": 8, "bytes": 80_000, "ended:end": 1, "age:10": 3}
                for _ in range(8):
                    storage.add_counts(
                        counts, {get_latency_bucket(generator.lognormvariate(-4, 1)): 1}
                    )
                pending_counts[
                    now - 24 * day - generator.randrange(24),
                    (item, None),
                    user,
                    f"client {user % 10}",
                    "",
                ] = counts
        storage.write_counts(pending_counts, "default")
    if connection.vendor == "postgresql":  # As autovacuum would have done.
        connection.cursor().execute(f"VACUUM ANALYZE {Usage._meta.db_table}")


def print_overhead() -> None:
    print_row("request", "with counting, over without (range)", is_header=True)
    for title, server, method, params in (
        (
            "`tools/call` of `add`",
            "calculator",
            "tools/call",
            {"name": "add", "arguments": {"a": 1, "b": 2}},
        ),
        ("1,000 resources, DRF token", "signed", "resources/list", {"token": get_token()}),
    ):
        serve = partial(harness.run_gunicorn, f"/{server}", SERVER=server)
        with serve() as counting, serve(COUNT_USAGE=False) as baseline:
            operations = [
                partial(site.send, site.build_message(method, **params))
                for site in (counting, baseline)
            ]
            print_row(
                title, harness.format_ratio(*harness.measure_interleaved(operations, 101, 0.15))
            )


def print_admin_pages() -> None:
    browser = Browser()
    browser.force_login(User.objects.get(username="0"))
    pages = {
        "usage of all items": f"{ADMIN}usage/?",
        "usage of an item that every user uses": f"{ADMIN}usage/?item={LIST}&",
        "that list's form": f"{ADMIN}listpolicy/million/resources/list/change/?",
        "the catalog, with 1,300 items": f"{ADMIN}switch/?",
    }
    periods = ("day", "week", "month")
    print_row(
        f"ms on {connection.vendor}, {Usage.objects.count():,} rows", *periods, is_header=True
    )
    for title, url in pages.items():
        operations = [partial(browser.get, f"{url}period={period}") for period in periods]
        if any(operation().status_code != 200 for operation in operations):
            raise SystemExit(f"{url} does not open.")
        print_row(
            title,
            *(
                f"{statistics.median(t) * 1000:.0f}"
                for t in harness.measure_interleaved(operations, 5, 0)
            ),
        )


def main() -> None:
    print_overhead()
    print()
    fill_usage()
    print_admin_pages()
    Usage.objects.all().delete()
