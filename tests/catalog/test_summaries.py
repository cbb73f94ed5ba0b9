"""`summarize_<key>` and `count`, compared with a Python computation over the same rows."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from django.db import transaction
from django.db.models import Count, F, Q
from django.utils import timezone
from hypothesis import Phase, given, settings, strategies as st

from tests.factories import AuthorFactory
from tests.helpers import get_structured_content, get_tool
from tests.library.models import Line, Order, Sample

PERIODS = {
    "day": lambda day: day,
    "week": lambda day: day - timedelta(day.weekday()),
    "month": lambda day: day.replace(day=1),
    "quarter": lambda day: date(day.year, (day.month - 1) // 3 * 3 + 1, 1),
    "year": lambda day: date(day.year, 1, 1),
}
GROUPS = [
    "status",
    "quantity",
    "total",
    "customer__name",
    *(f"placed:{period}" for period in PERIODS),
]
METRICS = [
    f"{function}:{path}"
    for function in ("sum", "avg", "min", "max")
    for path in ("total", "quantity")
]
QUERYSETS = {
    "plain": lambda queryset: queryset,
    "joined": lambda queryset: queryset.filter(Q(lines__price__gte=0) | Q(status="p")),
    "distinct": lambda queryset: queryset.filter(lines__item="pen").distinct(),
    "aggregated": lambda queryset: queryset.annotate(n=Count("lines")).filter(n__lt=3),
    "sliced": lambda queryset: queryset.order_by("-quantity", "id")[:6],
    "union": lambda queryset: queryset.filter(status="n").union(queryset.filter(quantity__gt=0)),
}
PERIOD_BOUNDARIES = [datetime(2025, 12, 31, 22, tzinfo=UTC), datetime(2026, 3, 31, 21, tzinfo=UTC)]
ORDER_STRATEGY = st.fixed_dictionaries(
    {
        "is_owned": st.sampled_from([True, True, True, False]),
        "status": st.sampled_from("nps"),
        "quantity": st.integers(-2, 3),
        "total": st.none() | st.decimals("-99999999999.99", "99999999999.99", places=2),
        "placed": st.none()
        | st.builds(
            lambda boundary, hours: boundary + timedelta(hours=hours),
            st.sampled_from(PERIOD_BOUNDARIES),
            st.sampled_from([0, 1, 2, 3, 100, -200]),
        ),
        "customer": st.sampled_from([None, "ada", "bob"]),
        "lines": st.lists(
            st.tuples(st.sampled_from(["pen", "ink"]), st.integers(0, 9)), max_size=3
        ),
    }
)


def get_group_key(order, group):
    path, _, period = group.partition(":")
    if period:
        return order.placed and str(PERIODS[period](timezone.localdate(order.placed)))
    if path == "customer__name":
        return order.customer and order.customer.name
    return getattr(order, path)


def compute_metric(orders, metric):
    function, _, path = metric.partition(":")
    values = [getattr(order, path) for order in orders if getattr(order, path) is not None]
    if function == "avg" and values:
        return pytest.approx(
            sum(values) / len(values), abs=Decimal("1e-8") if path == "total" else 1e-8
        )
    return {"sum": sum, "min": min, "max": max}[function](values) if values else None


def parse_value(key, value):
    return Decimal(value) if "total" in key and value is not None else value


@pytest.mark.parametrize("queryset_name", QUERYSETS)
def test_counts_and_summaries_match_python_reference(
    mcp_client, register_orders, user, queryset_name
):
    def get_queryset(self=None, request=None):
        return QUERYSETS[queryset_name](Order.objects.filter(owner=user))

    register_orders(get_queryset=get_queryset)
    customers = {name: AuthorFactory(name=name) for name in ("ada", "bob")}

    @settings(max_examples=30, phases=[Phase.generate])
    @given(
        st.lists(ORDER_STRATEGY, max_size=12),
        st.lists(st.sampled_from(GROUPS), max_size=2, unique=True),
        st.lists(st.sampled_from(METRICS), min_size=1, max_size=3, unique=True),
        st.fixed_dictionaries(
            {}, optional={"query": st.just("pen"), "lines__price__gte": st.just(4)}
        ),
    )
    def check_summary(rows, groups, metrics, filters):
        with transaction.atomic():
            for row in map(dict, rows):
                lines, owner = row.pop("lines"), user if row.pop("is_owned") else None
                row["customer"] = customers.get(row["customer"])
                order = Order.objects.create(owner=owner, **row)
                Line.objects.bulk_create(
                    Line(order=order, item=item, price=price) for item, price in lines
                )
            matching_orders = [
                order
                for order in set(get_queryset())
                if ("query" not in filters or any(line.item == "pen" for line in order.lines.all()))
                and (
                    len(filters) == ("query" in filters)
                    or any(line.price >= 4 for line in order.lines.all())
                )
            ]
            orders_by_group = defaultdict(list) if groups else {(): []}
            for order in matching_orders:
                group_key = tuple(get_group_key(order, group) for group in groups)
                orders_by_group[group_key].append(order)
            arguments = {"group_by": groups, "metrics": ["count", *metrics], "ordering": "-count"}
            items = mcp_client.list_all("tool:summarize_orders", limit=3, **arguments, **filters)
            assert {
                tuple(parse_value(group, item[group]) for group in groups): [
                    parse_value(metric, item[metric]) for metric in metrics
                ]
                for item in items
            } == {
                key: [compute_metric(orders, metric) for metric in metrics]
                for key, orders in orders_by_group.items()
            }
            counts = sorted(map(len, orders_by_group.values()), reverse=True)
            assert [item["count"] for item in items] == counts
            result = mcp_client.call_tool(
                "summarize_orders", {"count": True, **arguments, **filters}
            )
            assert get_structured_content(result)["total"] == len(orders_by_group)
            result = mcp_client.call_tool("search_orders", {"count": True, "limit": 1, **filters})
            assert get_structured_content(result)["total"] == len(matching_orders)
            transaction.set_rollback(True)

    check_summary()


@pytest.mark.parametrize("metric", ["sum:total", "avg:total", "max:quantity", "avg:quantity"])
def test_groups_can_be_ordered_by_metric(mcp_client, register_orders, user, metric):
    register_orders()
    for status, amount in [("n", 5), ("p", 100), ("s", 20), ("s", 21)]:
        Order.objects.create(owner=user, status=status, total=amount, quantity=amount)
    arguments = {"group_by": "status", "metrics": metric, "ordering": f"-{metric}", "limit": 1}
    assert [
        item["status"] for item in mcp_client.list_all("tool:summarize_orders", **arguments)
    ] == list("psn")


def test_annotations_are_grouped_and_summed_once_per_row(mcp_client, register_orders, user):
    queryset = Order.objects.annotate(size=Count("lines"), double=F("quantity") * 2)
    register_orders(fields=["size", "double"], get_queryset=lambda self, request: queryset)
    for size in (1, 3, 3):
        order = Order.objects.create(owner=user, quantity=5)
        Line.objects.bulk_create(Line(order=order, item="pen") for _ in range(size))
    arguments = {"query": "pen", "group_by": ["size"], "metrics": ["sum:size", "sum:double"]}
    assert mcp_client.list_all("tool:summarize_orders", **arguments) == [
        {"size": 1, "sum:size": 1, "sum:double": 10},
        {"size": 3, "sum:size": 6, "sum:double": 20},
    ]


def test_every_offered_group_and_metric_works_on_every_column_type(mcp_client, register_source):
    register_source(
        class_name="Samples",
        model=Sample,
        name="{id}",
        text="{id}",
        search_fields=["char"],
        fields=[field.name for field in Sample._meta.fields],
        get_queryset=lambda self, request: Sample.objects.all(),
    )
    timestamp = datetime(2026, 5, 17, 12, tzinfo=UTC)
    values = {
        "big": 2**60,
        "boolean": True,
        "char": "a",
        "text": "t",
        "address": "::1",
        "real": 1.5,
    }
    values |= {
        "date": timestamp.date(),
        "moment": timestamp,
        "time": timestamp.time(),
        "json": {"a": 1},
    }
    values |= {"decimal": Decimal("0.1"), "duration": timedelta(hours=1), "binary": b"x"}
    Sample.objects.bulk_create([Sample(**values), Sample(**values), Sample()])
    tool = get_tool(mcp_client, "summarize_samples")
    enum_values = {
        name: schema["items"].get("enum")
        for name, schema in tool["inputSchema"]["properties"].items()
        if "items" in schema
    }
    for group in enum_values["group_by"]:
        items = mcp_client.list_all("tool:summarize_samples", group_by=[group], limit=1)
        assert sum(item["count"] for item in items) == 3, group
    (item,) = mcp_client.list_all("tool:summarize_samples", metrics=enum_values["metrics"])
    assert (item["sum:big"], item["sum:decimal"]) == (str(2**61), "0.200000000000")
    assert (item["avg:duration"], item["max:moment"]) == ("PT3600S", "2026-05-17T14:00:00+02:00")
