"""Random queries, compared with plain Python over the rows that the caller may see."""

import json
import operator
from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal
from functools import cache

import pytest
from django.contrib import admin
from django.utils import timezone
from hypothesis import given, settings, strategies as st

from tests.records.models import (
    Account,
    Category,
    Customer,
    Item,
    Placement,
    Product,
    Region,
    Sale,
    Tag,
)
from tests.records.store import MODELS, WORDS, create_rows

AMOUNTS = ["1.50", "2.00", "10.25", "5"]
DAYS = ["2026-03-28", "2026-03-29", "2026-03-30", "2026-04-01"]
TO_ONE_VALUES = {
    "name": WORDS,
    "status": ["n", "p"],
    "total": AMOUNTS,
    "placed__date": DAYS,
    "customer__name": WORDS,
    "customer__credit": AMOUNTS,
    "customer__region__name": WORDS,
    "customer__account__name": WORDS,
}
TO_MANY_VALUES = {
    "items__quantity": [1, 2, 3],
    "items__product__name": WORDS,
    "items__product__price": AMOUNTS,
    "items__product__tags__name": WORDS,
    "items__product__categories__name": WORDS,
    "customer__sale__total": AMOUNTS,
}
RELATIONS = ["customer", "customer__region", "customer__account", "items", "items__product"]
RELATIONS += ["items__product__tags", "items__product__categories"]
VALUE_PATHS = [path for path in TO_ONE_VALUES if path != "placed__date"] + RELATIONS[:3]
COMPARISONS = {"exact": operator.eq, "gt": operator.gt, "lte": operator.le}


@st.composite
def conditions(draw):
    path, values = draw(st.sampled_from(list((TO_ONE_VALUES | TO_MANY_VALUES).items())))
    lookup = draw(st.sampled_from(["exact", "exact", "gt", "lte", "in", "isnull", "relation"]))
    if lookup in ("isnull", "relation"):
        path = (
            draw(st.sampled_from(RELATIONS))
            if lookup == "relation"
            else path.removesuffix("__date")
        )
        return f"{path}__isnull", draw(st.booleans())
    value = st.sampled_from(values)
    return f"{path}__{lookup}", draw(st.lists(value, max_size=3) if lookup == "in" else value)


def extend_filters(children):
    operators = st.one_of(
        st.fixed_dictionaries({"not": children}),
        st.fixed_dictionaries({"or": st.lists(children, min_size=1, max_size=2)}),
        st.fixed_dictionaries({"and": st.lists(children, min_size=2, max_size=2)}),
    )
    return children | st.builds(
        operator.or_, operators, st.lists(conditions(), max_size=1).map(dict)
    )


FILTERS = extend_filters(extend_filters(st.lists(conditions(), min_size=1, max_size=3).map(dict)))
ORDERINGS = st.lists(
    st.tuples(st.sampled_from(["", "-"]), st.sampled_from(VALUE_PATHS)), min_size=1, max_size=2
)
GROUPS = st.lists(st.sampled_from([*VALUE_PATHS, "placed:month"]), max_size=2, unique=True)


class Oracle:
    """Evaluates queries over the visible rows."""

    def __init__(self, models_with_hidden_rows):
        self._models, self.get_related = models_with_hidden_rows, cache(self._get_related)
        self.sales = self._filter_visible(Sale.objects.all())

    def _filter_visible(self, rows):
        return [row for row in rows if row and not (row.is_hidden and type(row) in self._models)]

    def _get_related(self, row, name):
        if name == "categories":
            return self._filter_visible(row.placement_set.all())
        value = getattr(row, "sale_set" if name == "sale" else name, None)
        return self._filter_visible(value.all() if hasattr(value, "all") else [value])

    def matches(self, row, filters):
        leaves = []
        for key, value in filters.items():
            if key not in ("and", "or", "not"):
                leaves.append(
                    (key.replace("categories", "categories__category").split("__"), value)
                )
                continue
            results = [self.matches(row, item) for item in ([value] if key == "not" else value)]
            if not {"and": all(results), "or": any(results), "not": not results[0]}[key]:
                return False
        return self._matches_leaves(row, leaves)

    def _matches_leaves(self, row, leaves):
        groups = defaultdict(list)
        for names, expected in leaves:
            if len(names) == 1:  # `isnull` on the relation that led here.
                is_match = (row is None) == expected
            elif names[0] in ("name", "status", "total", "placed", "credit", "quantity", "price"):
                is_match = compare(row and getattr(row, names[0]), names[1:], expected)
            else:
                groups[names[0]].append((names[1:], expected))
                continue
            if not is_match:
                return False
        return all(
            any(
                self._matches_leaves(related, group)
                for related in (row and self.get_related(row, name)) or [None]
            )
            for name, group in groups.items()
        )

    def get_value(self, row, path):
        if path == "placed:month":
            return row.placed and str(timezone.localdate(row.placed).replace(day=1))
        for name in path.split("__"):
            is_relation = name in ("customer", "region", "account")
            row = row and (
                next(iter(self.get_related(row, name)), None) if is_relation else getattr(row, name)
            )
        return getattr(row, "pk", row)


def compare(value, lookups, expected):
    if lookups == ["isnull"] or value is None:
        return lookups == ["isnull"] and (value is None) == expected
    value = timezone.localdate(value) if isinstance(value, datetime) else value
    parse = date.fromisoformat if isinstance(value, date) else type(value)
    if lookups[-1] == "in":
        return value in map(parse, expected)
    return COMPARISONS[lookups[-1]](value, parse(expected))


def to_result_value(value):
    return str(value) if isinstance(value, Decimal) else value


def get_id(value):
    return value["id"] if isinstance(value, dict) else value


@pytest.mark.parametrize(
    ("seed", "models_with_hidden_rows"),
    [(1, MODELS), (2, [Sale, Region, Product, Category]), (3, [Customer, Item, Tag, Placement])],
)
def test_queries_match_python_over_visible_rows(
    register_store, mcp_client, seed, models_with_hidden_rows
):
    show_all = {"get_queryset": admin.ModelAdmin.get_queryset}
    register_store({model: show_all for model in MODELS if model not in models_with_hidden_rows})
    create_rows(seed)
    oracle, sizes = Oracle(models_with_hidden_rows), set()

    @settings(max_examples=60)
    @given(FILTERS, ORDERINGS, GROUPS)
    def check_query(filters, ordering, groups):
        expected = [sale for sale in oracle.sales if oracle.matches(sale, filters)]
        sizes.add(len(expected))
        paths = [path for _, path in ordering]
        rows = mcp_client.search(
            Sale, filters=filters, ordering=",".join(map("".join, ordering)), fields=paths, limit=9
        )
        assert sorted(row["id"] for row in rows) == [sale.pk for sale in expected]
        for sign, path in reversed(ordering):
            present = [sale for sale in expected if oracle.get_value(sale, path) is not None]
            present.sort(key=lambda sale: oracle.get_value(sale, path), reverse=bool(sign))
            expected = present + [sale for sale in expected if sale not in present]
        assert [[get_id(row[path]) for path in paths] for row in rows] == [
            [to_result_value(oracle.get_value(sale, path)) for path in paths] for sale in expected
        ]

        totals = defaultdict(list, {} if groups else {(): []})
        for sale in expected:
            totals[*(to_result_value(oracle.get_value(sale, path)) for path in groups)].append(
                sale.total
            )
        items = mcp_client.summarize(
            Sale, filters=filters, group_by=groups, metrics=["count", "sum:total"], limit=5
        )
        assert len(items) == len(totals)
        assert {tuple(map(get_id, item[:-2])): item[-2:] for item in items} == {
            key: [len(values), str(sum(filter(None, values))) if any(values) else None]
            for key, values in totals.items()
        }

    check_query()
    assert len(sizes) > 8


def change_hidden_data():
    for model in (Region, Customer, Account, Tag, Category, Product, Sale):
        model.objects.filter(is_hidden=True).update(name="oak")
    Customer.objects.filter(is_hidden=True).update(credit=2, region=Region.objects.first())
    Customer.objects.update(tax_id="another-number", api_key="oak")
    Sale.objects.update(margin=7)
    Sale.objects.filter(is_hidden=True).update(
        total=2, status="p", customer=Customer.objects.first()
    )
    Item.objects.filter(is_hidden=True).update(quantity=2, product=Product.objects.first())
    Placement.objects.filter(is_hidden=True).update(category=Category.objects.last())
    for sale in Sale.objects.all():
        Item.objects.create(sale=sale, quantity=1, product=Product.objects.last(), is_hidden=True)
    Region.objects.filter(is_hidden=True).delete()
    Tag.objects.filter(is_hidden=True).delete()
    Sale.objects.filter(customer__is_hidden=True)[:1].get().customer.delete()


def test_changing_hidden_rows_and_fields_changes_no_reply(register_store, mcp_client):
    register_store({Customer: {"ordering": ["-tax_id"]}}, exclude=["records.Customer.tax_id"])
    create_rows(4)
    calls = [("search", {"query": word}) for word in (*WORDS, "tax", "another")]
    for label in (model._meta.label for model in MODELS):
        calls += [(tool, {"model": label}) for tool in ("describe_model", "search_records")]
    for path in ("margin", "customer__tax_id", "customer__api_key", "is_hidden"):
        for arguments in ({"filters": {path: 7}}, {"ordering": path}, {"fields": [path]}):
            calls.append(("search_records", {"model": "records.Sale", **arguments}))

    @settings(max_examples=60)
    @given(FILTERS, ORDERINGS, GROUPS)
    def add_calls(filters, ordering, groups):
        arguments = {"model": "records.Sale", "filters": filters, "count": True}
        calls.append(
            (
                "search_records",
                arguments | {"ordering": "".join(ordering[0]), "fields": VALUE_PATHS},
            )
        )
        calls.append(
            (
                "summarize_records",
                arguments | {"group_by": groups, "metrics": ["max:customer__credit"]},
            )
        )

    add_calls()
    replies = [mcp_client.call_tool(*call) for call in calls]
    assert sum(bool(reply.get("isError")) for reply in replies) == 12
    assert "tax-no" not in json.dumps(replies)
    change_hidden_data()
    for call, reply in zip(calls, replies, strict=True):
        assert mcp_client.call_tool(*call) == reply, call
