"""Clients walk a million rows in order of last edit, through edits and every kind of fault."""

import random
import signal
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any

import psutil
from django.db import connection
from django.db.models import F
from django.db.models.functions import Now

from benchmarks import batch_writers, harness, writers
from benchmarks.harness import Site
from benchmarks.site.data import ROWS, TENANTS, get_token
from benchmarks.site.models import Churn, Receipt, Row
from mcp_pagination.models import ListPolicy, StoredChunk, Switch
from mcp_pagination.protocol.client import McpError

CLIENTS, WORKERS = 32, 4
TIME_LIMIT = 900
APPLICATION = "mcp-pagination-faults"
DELETED_EVERY = 10  # Any row is edited, but only those whose id is a multiple of this are deleted.
SWITCH = "churn/resource-source/rows"


class Run:
    def __init__(self, site: Site, keys: Path) -> None:
        self.site, self.keys = site, keys
        self.deadline = time.monotonic() + TIME_LIMIT
        self.done = Event()
        self.fault_counts: Counter[str] = Counter()
        self.memory: dict[int, list[float]] = defaultdict(list)
        self.undeletable_ids = [self._get_undeletable_ids(tenant) for tenant in range(TENANTS)]
        self._key_numbers = count(1)

    @staticmethod
    def _get_undeletable_ids(tenant: int) -> list[int]:
        ids = Churn.objects.filter(tenant=tenant).order_by("id").values_list("id", flat=True)
        return [pk for pk in ids if pk % DELETED_EVERY]

    def run_walk(self, tenant: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        seen = bytearray(ROWS + 1)
        cursor: dict[str, str] | None = {}
        while cursor is not None:
            if time.monotonic() > self.deadline:
                raise TimeoutError
            try:
                page = self.site.request("resources/list", get_token(tenant), **cursor)
            except (OSError, McpError) as error:
                # While its source is switched off, a cursor is stale and a new list is empty.
                if getattr(error, "data", None) not in (None, {"reason": "stale"}):
                    return counts + Counter({"rejected cursors": 1})
                page = None
            if page is None or not (cursor or page["resources"]):
                counts["retries"] += 1
                time.sleep(0.05)
                continue
            for item in page["resources"]:
                if (pk := int(item["uri"].rpartition("/")[2])) <= ROWS:
                    seen[pk] += 1
            if page["resources"]:
                counts["edits by the clients"] += _update_row(pk)
            counts["items"] += len(page["resources"])
            counts["rows of other tenants"] += sum(
                item["name"] != str(tenant) for item in page["resources"]
            )
            cursor = {"cursor": page["nextCursor"]} if "nextCursor" in page else None
        counts["missed rows"] += sum(not seen[pk] for pk in self.undeletable_ids[tenant])
        counts["repeated rows"] += len(seen) - seen.count(0) - seen.count(1)
        return counts

    def run_periodically(self, name: str, interval: float, action: Callable[[], Any]) -> None:
        while not self.done.wait(interval):
            action()
            self.fault_counts[name] += 1

    def write(self) -> None:
        pk, tenant = random.randrange(2 * ROWS, 2**62), random.randrange(TENANTS)
        Churn.objects.create(id=pk, tenant=tenant, shelf=0, status=0, updated=Now())
        _update_row(random.randrange(ROWS))
        Churn.objects.filter(id=random.randrange(0, ROWS, DELETED_EVERY)).delete()

    def toggle_switch(self) -> None:
        switch = Switch.objects.create(key=SWITCH)
        time.sleep(1.5)
        switch.delete()

    def kill_worker(self) -> None:
        with suppress(psutil.NoSuchProcess, IndexError):
            # The newest, so that the others live long enough to show a leak.
            sorted(self.site.process.children(), key=psutil.Process.create_time)[-1].kill()

    def terminate_connections(self) -> None:
        with connection.cursor() as cursor:
            sql = (
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s"
                " AND datname = current_database()"
            )
            cursor.execute(sql, [APPLICATION])

    def rotate_key(self) -> None:
        """Every worker can decrypt with the new key before any encrypts with it."""
        current, *older = self.keys.read_text().split()
        new = f"key-{next(self._key_numbers)}"
        for keys in ([current, new, *older], [new, current, *older]):
            old_workers = self.site.process.children()
            self.keys.write_text(" ".join(keys))
            self.site.process.send_signal(signal.SIGHUP)
            psutil.wait_procs(old_workers, timeout=60)

    def update_policy(self) -> None:
        limits = {
            "page_size": random.choice([300, 1_000, 2_500]),
            "max_page_bytes": random.choice([50_000, None]),
            "cursor_lifetime": timedelta(minutes=random.choice([5, 60])),
        }
        ListPolicy.objects.update_or_create(
            server="churn", list_name="resources/list", defaults=limits
        )

    def record_memory(self) -> None:
        with suppress(psutil.NoSuchProcess):
            for worker in self.site.process.children():
                if time.time() - worker.create_time() > 10:
                    self.memory[worker.pid].append(worker.memory_info().rss / 1e6)


def _update_row(pk: int) -> int:
    return Churn.objects.filter(id=pk).update(updated=Now())


def _count_expired_chunks(site: Site) -> int:
    """Expire all stored chunks, and count those that remain after a few new walks."""
    StoredChunk.objects.update(expires=F("expires") - 86_400)
    for _ in range(20):
        _update_row(Churn.objects.filter(tenant=0).order_by("updated")[0].pk)
        with suppress(OSError, McpError):  # A worker may still hold a connection that was cut.
            site.request("resources/list", get_token())
    return StoredChunk.objects.filter(expires__lt=time.time()).count()


def main() -> None:
    if connection.vendor != "postgresql":
        raise SystemExit("The fault run needs PostgreSQL.")
    churn, columns = Churn._meta.db_table, ", ".join(str(f.column) for f in Row._meta.fields)
    with connection.cursor() as cursor:
        cursor.execute(f"TRUNCATE {churn}")
        cursor.execute(
            f"INSERT INTO {churn} ({columns}) SELECT {columns} FROM {Row._meta.db_table}"
        )
        cursor.execute(f"ANALYZE {churn}")
    StoredChunk.objects.only("pk").delete()
    writers.reset_ledger()
    Receipt.objects.all().delete()
    Switch.objects.filter(key=SWITCH).delete()

    with tempfile.TemporaryDirectory() as directory:
        keys = Path(directory, "keys")
        keys.write_text("key-0")
        options = ["--workers", str(WORKERS), "--config", "python:benchmarks.site.skewed_clocks"]
        server = harness.run_gunicorn(
            "/churn", *options, SERVER="churn", KEYS_FILE=keys, PGAPPNAME=APPLICATION
        )
        with server as site, ThreadPoolExecutor(CLIENTS + 16) as pool:
            run, started_at = Run(site, keys), time.monotonic()
            faults = [
                pool.submit(run.run_periodically, *fault)
                for fault in [
                    ("rounds of insert, edit and delete", 0.001, run.write),
                    ("workers killed", 4, run.kill_worker),
                    ("times that all connections were cut", 5, run.terminate_connections),
                    ("key rotations", 30, run.rotate_key),
                    ("policy changes", 2, run.update_policy),
                    ("times that the source was switched off", 8, run.toggle_switch),
                    ("memory samples", 1, run.record_memory),
                ]
            ]
            writes = [pool.submit(writers.write_until, site, c, run.done) for c in writers.TOOLS]
            writes += [
                pool.submit(batch_writers.write_until, site, run.done)
                for _ in range(batch_writers.CLIENTS)
            ]
            try:
                counts = sum(
                    pool.map(run.run_walk, [n % TENANTS for n in range(CLIENTS)]), Counter[str]()
                )
            finally:
                run.done.set()
            for fault in faults:
                fault.result()
            counts += sum((future.result() for future in writes), Counter[str]())
            counts += writers.compare_with_call_log() + batch_writers.count_surplus(counts)
            seconds = time.monotonic() - started_at
            counts["chunks stored"] = StoredChunk.objects.count()
            counts["expired chunks left"] = _count_expired_chunks(site)

    failure_names = (
        "missed rows",
        "repeated rows",
        "rows of other tenants",
        "rejected cursors",
        "expired chunks left",
        *writers.FAILURES,
        *batch_writers.FAILURES,
    )
    print(f"{CLIENTS} clients in {seconds:.0f} s")
    for name, number in {
        **run.fault_counts,
        **counts,
        **{name: counts[name] for name in failure_names},
    }.items():
        print(f"{name}: {number:,}")
    growth = max(samples[-1] - samples[0] for samples in run.memory.values())
    print(
        f"peak worker: {max(map(max, run.memory.values())):.0f} MB; most growth: {growth:+.1f} MB"
    )
    if any(counts[name] for name in failure_names):
        raise SystemExit("A guarantee was violated: see the non-zero failure counts above.")
