"""The fault run's writers, which update one row in parallel and check each acknowledgement."""

from collections import Counter
from itertools import count
from threading import Event

from benchmarks.harness import Site
from benchmarks.site.data import get_token
from benchmarks.site.models import Ledger
from mcp_pagination.models import Call
from mcp_pagination.protocol.client import McpError

TOOLS = {
    "by_admin": "update_admin",
    "by_view": "update_view",
    "by_function": "update_function",
    "by_action": "increment_admin",
}
"""By the column that only that tool's writer changes."""
FAILURES = ("lost writes", "committed actions without a log row", "log rows without an action")


def reset_ledger() -> None:
    Ledger.objects.all().delete()
    Ledger.objects.create(pk=1)
    Call.objects.filter(server="churn").delete()


def write_until(site: Site, column: str, done: Event) -> Counter[str]:
    """Raise the column's value again and again, and count each time that it falls back."""
    counts: Counter[str] = Counter()
    acknowledged = 0
    for value in count(1):
        stored = Ledger.objects.values_list(column, flat=True).get()
        counts["lost writes"] += stored < acknowledged
        if done.is_set():
            break
        is_action = column == "by_action"
        arguments = {"ids": [1]} if is_action else {"id": 1, column: value}
        try:
            result = site.request(
                "tools/call", get_token(), name=TOOLS[column], arguments=arguments
            )
        except OSError, McpError:
            result = {"isError": True}  # It may have been committed all the same.
        if result.get("isError"):
            counts["unacknowledged writes"] += 1
        else:
            counts["acknowledged writes"] += 1
            acknowledged = stored + 1 if is_action else value
    return counts


def compare_with_call_log() -> Counter[str]:
    """Each committed action has added one to its column, and must have one row in the log."""
    logged = Call.objects.filter(server="churn", tool=TOOLS["by_action"], outcome="ok").count()
    missing = Ledger.objects.get().by_action - logged
    return Counter({FAILURES[1]: max(missing, 0), FAILURES[2]: max(-missing, 0)})
