"""Queries the stored usage counts for the last day, week or month."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from itertools import accumulate
from typing import Any, NamedTuple

from django.db.models import QuerySet, Sum

from mcp_pagination.identity import get_app_database
from mcp_pagination.models import Outcome, Usage
from mcp_pagination.usage.buffer import usage_buffer
from mcp_pagination.usage.events import get_bucket_milliseconds
from mcp_pagination.usage.storage import Counts, add_counts, get_day_ordinal


class Period(NamedTuple):
    span: str
    length: int | None
    """None for the hours since midnight."""

    @property
    def starts(self) -> range:
        hour = int(time.time() // 3_600)
        if self.length is None:
            hours = range(hour - 25, hour + 1)
            return range(
                min(h for h in hours if get_day_ordinal(h) == get_day_ordinal(hour)), hour + 1
            )
        now = hour if self.span == "hour" else get_day_ordinal(hour)
        return range(now - self.length + 1, now + 1)

    def to_date(self, start: int) -> date:
        is_hour = self.span == "hour"
        return datetime.fromtimestamp(start * 3_600, UTC) if is_hour else date.fromordinal(start)


PERIODS = {
    "today": Period("hour", None),
    "day": Period("hour", 24),
    "week": Period("day", 7),
    "month": Period("day", 30),
}


@dataclass
class UsageMetrics:
    counts: Counts = field(default_factory=dict)

    def __getitem__(self, name: str) -> int:
        # Templates try item lookup before attribute lookup, so a property must work as a key.
        is_property = name in ("calls", "refused", "failed", "rejected_cursors")
        return int(getattr(self, name)) if is_property else self.counts.get(name, 0)

    def get_counts_by_prefix(self, prefix: str) -> dict[str, int]:
        """Return the counts that are named "<prefix>:<suffix>", by suffix."""
        parts = ((name.partition(":"), count) for name, count in self.counts.items())
        return {
            suffix: count
            for (name_prefix, _, suffix), count in parts
            if name_prefix == prefix and suffix
        }

    @property
    def calls(self) -> int:
        return sum(self.counts.get(outcome, 0) for outcome in Outcome.values)

    @property
    def failed(self) -> int:
        """The calls that ended in an exception, a timeout or an error of the tool's own."""
        return self.counts.get("failed", 0) + sum(self.get_counts_by_prefix("error").values())

    @property
    def refused(self) -> int:
        """The calls that were invalid or denied."""
        return self.counts.get("refused", 0) - sum(self.get_counts_by_prefix("error").values())

    @property
    def rejected_cursors(self) -> int:
        return sum(self.get_counts_by_prefix("refused").values())

    def get_percentile_ms(self, fraction: float) -> float | None:
        """Return the latency percentile for `fraction`, such as 0.95, accurate to within 10%."""
        buckets = sorted(
            (int(name), count) for name, count in self.counts.items() if name.isdigit()
        )
        cumulative_counts = list(accumulate(count for _, count in buckets))
        matching_buckets = (
            bucket
            for (bucket, _), cumulative_count in zip(buckets, cumulative_counts, strict=True)
            if cumulative_count >= fraction * cumulative_counts[-1]
        )
        return next(map(get_bucket_milliseconds, matching_buckets), None)


class Report:
    def __init__(self, period: Period) -> None:
        database = get_app_database()
        usage_buffer.flush(database)  # Include this worker's buffered counts.
        self.period, self.starts = period, period.starts
        self._queryset = Usage.objects.using(database.alias).filter(
            span=period.span, start__gte=self.starts[0]
        )

    def get_metrics_by_item(self) -> dict[str, UsageMetrics]:
        """Return each item's metrics. The key "" has the total of all items."""
        return _aggregate_metrics(self._queryset.filter(by=""), "item")

    def get_total(self, item: str) -> UsageMetrics:
        return _aggregate_metrics(self._queryset.filter(by="", item=item), "by")[""]

    def get_history(self, item: str) -> dict[int, UsageMetrics]:
        metrics = _aggregate_metrics(self._queryset.filter(by="", item=item), "start")
        return {start: metrics[start] for start in self.starts}

    def get_metrics_by_caller(
        self, item: str, by: str, offset: int, limit: int
    ) -> dict[str, UsageMetrics]:
        """Return a slice of the metrics per user or per client, by descending call count."""
        queryset = self._queryset.filter(by=by, item=item)
        ranked_callers = queryset.values("who").annotate(all=Sum("calls")).order_by("-all", "who")
        names = [row["who"] for row in ranked_callers[offset : offset + limit]]
        # MySQL treats names that differ only in case as equal.
        metrics = _aggregate_metrics(queryset.filter(who__in=names), "who")
        return dict(sorted(metrics.items(), key=lambda pair: (-pair[1].calls, pair[0])))


def _aggregate_metrics(queryset: QuerySet[Usage], group_field: str) -> dict[Any, UsageMetrics]:
    totals: dict[Any, UsageMetrics] = defaultdict(UsageMetrics)
    for key, counts in queryset.values_list(group_field, "counts"):
        add_counts(totals[key].counts, counts)
    return totals
