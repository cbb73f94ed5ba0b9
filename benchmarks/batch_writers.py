"""The fault run's batch writers, which retry each batch with its key until it is acknowledged."""

import time
from collections import Counter
from contextlib import suppress
from threading import Event
from typing import Any
from uuid import uuid4

from benchmarks.harness import Site
from benchmarks.site.data import get_token
from benchmarks.site.models import Receipt
from mcp_pagination.models import Call
from mcp_pagination.protocol.client import McpError

CLIENTS, BATCH_SIZE = 4, 10
FAILURES = ("batches not stored exactly once", "batches not logged exactly once", "surplus rows")
_TOOL, _ACKNOWLEDGED = "create_records", "acknowledged batches"
_MAX_ATTEMPTS = 200
_LOST_RESPONSE_INTERVAL = 5
"""A kill rarely falls between a commit and its response, so every fifth response is discarded."""


def write_until(site: Site, done: Event) -> Counter[str]:
    counts: Counter[str] = Counter()
    while not done.is_set():
        key = uuid4().hex
        if counts[_ACKNOWLEDGED] % _LOST_RESPONSE_INTERVAL == 0:
            _send_batch(site, key, counts)
        result = _send_batch(site, key, counts)
        counts[_ACKNOWLEDGED] += 1
        counts["replayed batches"] += result.get("replayed", False)
        rows = Receipt.objects.filter(batch=key).order_by("pk").values_list("pk", "number")
        counts[FAILURES[0]] += list(rows) != list(
            zip(result["ids"], range(BATCH_SIZE), strict=True)
        )
        calls = Call.objects.filter(change_id=result["changeId"], outcome="ok")
        counts[FAILURES[1]] += [call.row_ids for call in calls] != [list(map(str, result["ids"]))]
    return counts


def count_surplus(counts: Counter[str]) -> Counter[str]:
    """Count the receipts and the log rows that belong to no acknowledged batch."""
    call_count = Call.objects.filter(server="churn", tool=_TOOL, outcome="ok").count()
    expected_count = counts[_ACKNOWLEDGED] * (BATCH_SIZE + 1)
    return Counter({FAILURES[2]: abs(Receipt.objects.count() + call_count - expected_count)})


def _send_batch(site: Site, key: str, counts: Counter[str]) -> Any:
    arguments = {
        "model": Receipt._meta.label,
        "records": [{"batch": key, "number": number} for number in range(BATCH_SIZE)],
        "idempotency_key": key,
    }
    result = None
    for _ in range(_MAX_ATTEMPTS):
        with suppress(OSError, McpError):
            result = site.request("tools/call", get_token(), name=_TOOL, arguments=arguments)
            if not result.get("isError"):
                return result["structuredContent"]
        counts["batch retries"] += 1
        time.sleep(0.05)
    raise SystemExit(f"The batch {key} was never acknowledged. The last result: {result}")
