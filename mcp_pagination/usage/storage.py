"""Adds buffered counts to the hourly and daily rows, and deletes expired rows."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from hashlib import blake2b
from itertools import product
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from mcp_pagination.db.connections import upsert
from mcp_pagination.models import AccessToken, Outcome, Usage

type Counts = dict[Any, int]
"""Counts by name. A numeric name is a latency bucket."""
type BufferedCounts = dict[tuple[int, tuple[str, str | None], Any, str, str], Counts]
"""Counts by hour, item and model, user's primary key, client and access token."""

LAST_USED = "last_used"
"""The one name in `Counts` whose value is not a sum, but the latest timestamp."""

RETENTION_BY_SPAN = {"hour": 48, "day": 30}
_WRITE_BATCH_SIZE = 400
_KEY_FIELDS = ("span", "start", "item", "by", "who")


def get_day_ordinal(hour: int) -> int:
    return datetime.fromtimestamp(hour * 3_600, timezone.get_default_timezone()).toordinal()


def add_counts(total: Counts, counts: Mapping[Any, int]) -> None:
    for name, count in counts.items():
        old_count = total.get(name, 0)
        total[name] = max(old_count, count) if name == LAST_USED else old_count + count


def write_token_times(times_by_id: Mapping[int, datetime], alias: str) -> None:
    for token_id, used_at in times_by_id.items():
        tokens = AccessToken.objects.using(alias).filter(pk=token_id)
        tokens.exclude(last_used_at__gte=used_at).update(last_used_at=used_at)


def write_counts(buffered_counts: BufferedCounts, alias: str) -> None:
    """Add the counts to pre-aggregated rows, so that no report sums a month of per-user rows."""
    totals: dict[tuple[Any, ...], Counts] = defaultdict(dict)
    for (hour, items, user_id, client, token), counts in buffered_counts.items():
        json_counts = {str(name): count for name, count in counts.items()}
        spans = [("hour", hour), ("day", get_day_ordinal(hour))]
        callers = [
            ("", ""),
            ("user", "" if user_id is None else str(user_id)[:64]),
            ("client", client),
            *([("token", token)] if token else []),
        ]
        item_keys = ["", *(item[:255] for item in items if item)]
        for period, item_key, caller in product(spans, item_keys, callers):
            add_counts(totals[*period, item_key, *caller], json_counts)
    keys_by_id = {blake2b(repr(key).encode(), digest_size=16).hexdigest(): key for key in totals}
    ids = sorted(keys_by_id)  # All workers lock the rows in the same order, to avoid deadlocks.
    batches = [
        ids[start : start + _WRITE_BATCH_SIZE] for start in range(0, len(ids), _WRITE_BATCH_SIZE)
    ]
    queryset, latest_hour = Usage.objects.using(alias), max(key[0] for key in buffered_counts)
    for batch in batches:
        missing_ids = sorted(
            set(batch).difference(queryset.filter(pk__in=batch).values_list("pk", flat=True))
        )
        rows = [
            Usage(pk=pk, **dict(zip(_KEY_FIELDS, keys_by_id[pk], strict=True)))
            for pk in missing_ids
        ]
        queryset.bulk_create(rows, ignore_conflicts=True)
    with transaction.atomic(alias):
        # Write first, as SQLite waits for a lock only if the transaction has not yet read.
        queryset.filter(pk=ids[0]).update(calls=F("calls"))
        for batch in batches:
            stored_rows = list(queryset.filter(pk__in=batch).order_by("pk").select_for_update())
            for row in stored_rows:
                add_counts(row.counts, totals[keys_by_id[row.pk]])
                row.calls = sum(row.counts.get(outcome, 0) for outcome in Outcome.values)
            upsert(queryset, stored_rows, ["calls", "counts"])
        for span, latest_start in (("hour", latest_hour), ("day", get_day_ordinal(latest_hour))):
            queryset.filter(span=span, start__lte=latest_start - RETENTION_BY_SPAN[span]).only(
                "pk"
            ).delete()
