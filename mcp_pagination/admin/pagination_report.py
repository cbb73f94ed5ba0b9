"""Statistics on how clients paginate one list, and advice on its policy."""

import math
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from django.utils.translation import gettext as _

from mcp_pagination.admin.chart import Point, build_chart
from mcp_pagination.admin.clients import suggest_limits
from mcp_pagination.admin.usage import get_client_label
from mcp_pagination.catalog.pagination import PaginationConfig
from mcp_pagination.models import RANGES
from mcp_pagination.policies import Policy
from mcp_pagination.usage.events import AGE_BOUNDS
from mcp_pagination.usage.reports import PERIODS, Report, UsageMetrics
from mcp_pagination.utils import units

_MAX_CLIENTS = 15
_MIN_CURSOR_SAMPLES = 20


class ClientPaginationStats(NamedTuple):
    name: str
    started_count: int
    finished_count: int
    stops_at_page_one: bool


class PaginationReport:
    def __init__(self, pagination: PaginationConfig, policy: Policy, period: str) -> None:
        self.item = pagination.usage_key
        self._pagination, self._policy, report = pagination, policy, Report(PERIODS[period])
        self._metrics_by_client = report.get_metrics_by_caller(self.item, "client", 0, _MAX_CLIENTS)
        self.total = total = report.get_total(self.item)
        self.clients = [
            _build_client_stats(name, metrics) for name, metrics in self._metrics_by_client.items()
        ]
        self.page_end_counts = {
            name: total[f"ended:{name}"] for name in ("page_size", "max_page_bytes", "end")
        }
        self.rejection_counts = {
            name: total[f"refused:{name}"] for name in ("expired", "stale", "invalid")
        }
        age_points = [
            Point(
                _format_seconds(bound),
                total[f"age:{bound}"] + total[f"late:{bound}"],
                "refused" if total[f"late:{bound}"] else "calls",
            )
            for bound in AGE_BOUNDS
        ]
        self.age_chart = build_chart(
            _("Cursors, by the age within which they came back"), age_points
        )
        self.advice = [*self._iter_lifetime_advice(), *self._iter_size_advice()]

    def _iter_lifetime_advice(self) -> Iterator[str]:
        lifetime = self._policy.cursor_lifetime.total_seconds()
        expired_counts, unexpired_counts = (
            self.total.get_counts_by_prefix("late"),
            self.total.get_counts_by_prefix("age"),
        )
        max_age = max(map(int, [*expired_counts, *unexpired_counts]), default=0)
        if expired_counts and max_age > lifetime:
            yield _(
                "Cursors that came back too late: %(count)s. Set “Cursor lifetime” to %(age)s, "
                "which would have accepted them all."
            ) % {
                "count": units.format_count(sum(expired_counts.values())),
                "age": _format_seconds(max_age),
            }
        elif (
            sum(unexpired_counts.values()) >= _MIN_CURSOR_SAMPLES
            and (suggested_lifetime := max(10 * max_age, 900)) * 8 <= lifetime
        ):
            yield _(
                "No cursor was older than %(age)s when used. You could lower “Cursor lifetime” to "
                "%(lifetime)s, and less would be stored."
            ) % {"age": _format_seconds(max_age), "lifetime": _format_seconds(suggested_lifetime)}

    def _iter_size_advice(self) -> Iterator[str]:
        first_page_clients = ", ".join(
            client.name for client in self.clients if client.stops_at_page_one
        )
        is_limited_by_bytes = (
            self.page_end_counts["max_page_bytes"] > self.page_end_counts["page_size"]
        )
        # A model may stop paging a tool once it has its answer, so that is not a fault.
        if first_page_clients and not self._pagination.is_tool:
            summary = _("%s never requested page two, and so missed items.") % first_page_clients
            yield f"{summary} {self._suggest_single_page_limits()}"
        elif is_limited_by_bytes and "page_size" not in self._pagination.unused_policy_fields:
            yield _(
                "Most pages were ended by “Byte budget”, so a larger “Page size” would change "
                "nothing. For fewer pages, raise “Byte budget”."
            )

    def _suggest_single_page_limits(self) -> str:
        completing_clients = [
            metrics
            for metrics in self._metrics_by_client.values()
            if metrics["ended:end"] > metrics["begun:short"]
        ]
        if not completing_clients:
            return _("No client walked it to its end, so press Preview for its length.")
        item_count = max(
            math.ceil(1.2 * metrics["items"] / metrics["ended:end"])
            for metrics in completing_clients
        )
        size = item_count * self.total["bytes"] // max(self.total["items"], 1)
        if item_count > RANGES["page_size"].high or size > RANGES["max_page_bytes"].high:
            return _(
                "The list is too long for one page. Preview says which source to stop listing."
            )
        return suggest_limits(item_count, size, self._policy) or _("It would fit one page now.")


def _build_client_stats(name: str, metrics: UsageMetrics) -> ClientPaginationStats:
    cursor_counts = metrics.get_counts_by_prefix("age") or metrics.get_counts_by_prefix("late")
    started_count = metrics["begun:long"] + metrics["begun:short"]
    stops_at_page_one = bool(metrics["begun:long"] and not cursor_counts)
    return ClientPaginationStats(
        get_client_label(name), started_count, metrics["ended:end"], stops_at_page_one
    )


def _format_seconds(seconds: int) -> str:
    return units.format_duration(timedelta(seconds=seconds))
