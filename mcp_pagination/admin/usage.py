"""The usage pages, for all items together and for a single item."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.utils import formats, timezone
from django.utils.translation import gettext as _, gettext_lazy

from mcp_pagination.admin.base import PagesAdmin
from mcp_pagination.admin.catalog_entries import ItemKey
from mcp_pagination.admin.chart import Chart, Point, build_chart
from mcp_pagination.admin.policy_entries import get_pagination_configs
from mcp_pagination.conf import get_setting
from mcp_pagination.models import ListPolicy, Usage
from mcp_pagination.usage.reports import PERIODS, Report, UsageMetrics
from mcp_pagination.usage.storage import LAST_USED
from mcp_pagination.utils.parsing import parse_integer

PERIOD_LABELS = {
    "today": gettext_lazy("Today"),
    "day": gettext_lazy("Last 24 hours"),
    "week": gettext_lazy("Last week"),
    "month": gettext_lazy("Last month"),
}
_CALLERS_PER_PAGE = 25
_COLUMNS: dict[str, tuple[Any, Callable[[UsageMetrics], float]]] = {
    "calls": (gettext_lazy("Calls"), lambda metrics: metrics.calls),
    "refused": (gettext_lazy("Refused"), lambda metrics: metrics.refused),
    "failed": (gettext_lazy("Failed"), lambda metrics: metrics.failed),
    "median": (gettext_lazy("Median"), lambda metrics: metrics.get_percentile_ms(0.5) or 0),
    "p95": (gettext_lazy("95th percentile"), lambda metrics: metrics.get_percentile_ms(0.95) or 0),
    "bytes": (gettext_lazy("Sent"), lambda metrics: metrics["bytes"]),
    "last": (gettext_lazy("Last used"), lambda metrics: metrics[LAST_USED]),
}
"""Each column's heading and sort key."""


class UsageRow(NamedTuple):
    label: str
    metrics: UsageMetrics
    item: ItemKey | None = None
    policy_key: str | None = None
    """The key of the item's policy, if the operator may open it."""

    @property
    def last_used_at(self) -> datetime | None:
        return datetime.fromtimestamp(time, UTC) if (time := self.metrics[LAST_USED]) else None

    @property
    def error_counts(self) -> dict[str, int]:
        return {"timeout": 0, "tool": 0} | self.metrics.get_counts_by_prefix("error")

    @property
    def latencies(self) -> list[str]:
        """The median and the 95th percentile, rounded to two significant digits."""
        percentiles = (self.metrics.get_percentile_ms(fraction) for fraction in (0.5, 0.95))
        return [
            "" if milliseconds is None else f"{float(f'{milliseconds:.2g}'):,g} ms"
            for milliseconds in percentiles
        ]


class UsageAdmin(PagesAdmin):
    """The admin for `Usage`. Its view permission also shows usage on the app's other pages."""

    def has_change_permission(self, request: HttpRequest, obj: Usage | None = None) -> bool:
        return False

    has_delete_permission = has_change_permission

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        self.require_view_permission(request)
        period, item = get_period(request), request.GET.get("item", "")
        if item and (item.count("/") < 2 or not item.isprintable()):
            raise Http404
        report, offset = (
            Report(PERIODS[period]),
            min(max(parse_integer(request.GET.get("from", "")) or 0, 0), 10**9),
        )
        users = list(
            report.get_metrics_by_caller(item, "user", offset, _CALLERS_PER_PAGE + 1).items()
        )
        usernames = _get_usernames(key for key, metrics in users)
        metrics_by_item = {} if item else report.get_metrics_by_item()
        configs = get_pagination_configs() if self.can_view(request, ListPolicy) else {}
        policy_keys = {config.usage_key: key for key, config in reversed(configs.items())}
        sort_column = name if (name := request.GET.get("o")) in _COLUMNS else "calls"
        item_rows = [
            UsageRow(ItemKey(key).name, metrics, ItemKey(key), policy_keys.get(key))
            for key, metrics in metrics_by_item.items()
            if key
        ]
        clients = report.get_metrics_by_caller(item, "client", 0, _CALLERS_PER_PAGE)
        tokens = report.get_metrics_by_caller(item, "token", 0, _CALLERS_PER_PAGE)
        return self.render_page(
            request,
            "usage",
            _("Usage of %s") % ItemKey(item).name if item else _("Usage"),
            item=item,
            period=period,
            periods=PERIOD_LABELS,
            columns={name: column[0] for name, column in _COLUMNS.items()},
            sort_column=sort_column,
            is_counting_enabled=get_setting("COUNT_USAGE"),
            total=UsageRow("", report.get_total(item), None, policy_keys.get(item)),
            charts=_build_charts(report, report.get_history(item)),
            item_rows=sorted(item_rows, key=lambda row: -_COLUMNS[sort_column][1](row.metrics)),
            user_rows=[
                UsageRow(usernames[key], metrics) for key, metrics in users[:_CALLERS_PER_PAGE]
            ],
            next_user_offset=offset + _CALLERS_PER_PAGE if users[_CALLERS_PER_PAGE:] else None,
            token_rows=[UsageRow(name, metrics) for name, metrics in tokens.items()],
            client_rows=[
                UsageRow(get_client_label(name), metrics) for name, metrics in clients.items()
            ],
        )


def get_period(request: HttpRequest) -> str:
    period = request.GET.get("period", "")
    return period if period in PERIODS else "week"


def get_client_label(name: str) -> str:
    return name or _("(no name)")


def _get_usernames(keys: Iterable[str]) -> dict[str, str]:
    usernames, model = {key: f"#{key}" for key in keys} | {"": _("(anonymous)")}, get_user_model()
    primary_keys = []
    for key in filter(None, usernames):
        with suppress(ValidationError):
            primary_keys.append(model._meta.pk.to_python(key))
    return usernames | {
        str(user.pk): user.get_username()
        for user in model._default_manager.filter(pk__in=primary_keys)
    }


def _build_charts(report: Report, history: dict[int, UsageMetrics]) -> list[Chart]:
    labels = {}
    for start in history:
        start_time = report.period.to_date(start)
        if isinstance(start_time, datetime):
            labels[start] = formats.date_format(timezone.localtime(start_time), "D H:i")
        else:
            labels[start] = formats.date_format(start_time, "MONTH_DAY_FORMAT")
    series: list[tuple[str, str, Callable[[UsageMetrics], float]]] = [
        (_("Calls"), "calls", lambda metrics: metrics.calls),
        (_("Refused"), "refused", lambda metrics: metrics["refused"]),
        (_("Failed"), "failed", lambda metrics: metrics["failed"]),
        (_("95th percentile, in ms"), "end", lambda metrics: metrics.get_percentile_ms(0.95) or 0),
    ]
    return [
        build_chart(
            title,
            [Point(labels[start], get_value(metrics), style) for start, metrics in history.items()],
        )
        for title, style, get_value in series
    ]
