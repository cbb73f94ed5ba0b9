"""The arguments and results of the record tools."""

import json
from datetime import UTC, datetime

import pytest

from tests.helpers import set_policy
from tests.records.models import Customer, Item, Product, Sale


@pytest.fixture(autouse=True)
def sales(register_store):
    register_store()
    customer = Customer.objects.create(name="ada")
    late = datetime(2026, 5, 31, 21, 30, tzinfo=UTC)
    return [
        Sale.objects.create(
            name="red pen", status="p", total="1234.50", placed=late, customer=customer
        ),
        Sale.objects.create(name="blue pen", total=2, placed=late.replace(hour=22)),
        Sale.objects.create(name="ｶ 50%"),
    ]


def test_search_returns_columns_and_arrays(mcp_client, sales):
    page = mcp_client.call("search_records", "RECORDS.sale", filters={"status": "p"}, count=True)
    customer = {"id": sales[0].customer_id, "label": "ada"}
    assert page == {
        "columns": ["id", "name", "customer", "status", "shout"],
        "items": [[sales[0].pk, "red pen", customer, "p", "RED PEN"]],
        "total": 1,
    }


@pytest.mark.parametrize(
    "filters",
    [
        '{"status": "p"}',
        {"status": "Paid"},
        {"status__in": '["P"]'},
        {"total": "1,234.50"},
        {"total__range": [1234.5, "2000"]},
        {"placed": "2026-05-31"},
        {"placed__lte": "2026/05/31"},
        {"placed__range": ["2026-05-01", "2026-05-31"]},
        {"placed__lt": "2026-05-31T23:45"},
        {"placed__month": "5", "placed__year": 2026},
        {"placed__date__lt": "2026-06-01"},
        {"customer__isnull": "false"},
        {"not": {"customer": None}},
        {"OR": [{"name__istartswith": "RED"}, {"id__in": []}]},
        {"customer_id__gt": 0},
        {"customer__pk__gte": 0},
        {"size": "large"},
    ],
    ids=str,
)
def test_ordinary_spellings_of_a_filter_work(mcp_client, filters):
    assert mcp_client.search_names(Sale, filters=filters) == ["red pen"]


def test_filter_text_stays_text(mcp_client):
    for filters in (
        json.dumps({"name__startswith": "ｶ"}, ensure_ascii=False),
        {"name__contains": "%"},
    ):
        assert mcp_client.search_names(Sale, filters=filters) == ["ｶ 50%"]


def nest_filters(filters, depth):
    return filters if depth == 1 else nest_filters({"not": filters}, depth - 1)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"statsu": "p"}, "Unknown field 'statsu', for records.Sale. Valid: status"),
        ({"customer__nmae": "x"}, "'nmae' in 'customer__nmae', for records.Customer. Valid: name"),
        ({"name__regex": "."}, "Unknown lookup 'regex'"),
        ({"total__icontains": "1"}, "Unknown lookup 'icontains'"),
        ({"total__gtee": 1}, "Valid: gte"),
        ({"status": "payed"}, "'status' cannot be 'payed'. Valid: n = New, p = Paid"),
        ({"total": "much"}, "must be a decimal number"),
        ({"total": True}, "'total' cannot be True"),
        ({"total__gt": None}, "use `__isnull`"),
        ({"total__in": 5}, "must be a list"),
        ({"total__range": [1]}, "two bounds"),
        ({"id": 1.5}, "integer"),
        ({"customer": "ada"}, "'customer' cannot be 'ada'"),
        ({"customer": {"name": "ada"}}, "'customer' cannot be"),
        ({"name": "a\0"}, "name"),
        ({"placed": "last month"}, "date-time"),
        ({"placed": "2026-02-30"}, "date-time"),
        ({"placed__lte": "9999-12-31"}, "placed__lte"),
        ({"placed__gte": "0001-01-01"}, "placed__gte"),
        ({"placed__year": 0}, "must be a year"),
        ({"placed__in": ["2026-05-31"]}, "__date__in"),
        ({"or": []}, "'or' takes a list of objects"),
        ({"or": [{}]}, "'or' takes a list of objects"),
        ({"not": "x"}, "'not' takes an object"),
        ({"size": "tiny"}, "Valid choices: large"),
        ({"size": None}, "cannot be None"),
        ({"not": {"size": "large"}}, "cannot be inside"),
        ({"ordering": "name"}, "Unknown field"),
        ({"shout": "X"}, "Unknown field 'shout'"),
        ({"": 1}, "Unknown field"),
        ('{"status": ', "not valid JSON"),
        ("status=p", "filters"),
        ([{"status": "p"}], "filters"),
        (nest_filters({"status": "p"}, 6), "nested more than 5 deep"),
        ({"or": [{"id": 1}] * 51}, "over 50 conditions"),
        ({"id__in": list(range(1_001))}, "1,000 values"),
        ({"id__in": json.dumps(list(range(1_001)))}, "1,000 values"),
        ({"items__sale__items__sale__items__quantity": 1}, "more than 4 relations"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_filter_is_an_error_that_names_it(mcp_client, filters, expected):
    assert expected in mcp_client.get_error("search_records", Sale, filters=filters)


def test_filters_at_their_limits_run(mcp_client):
    conditions = {
        "items__product__tags__product__name__isnull": True,
        "id__in": list(range(-990, 0)),
    }
    assert len(mcp_client.search(Sale, filters=nest_filters({"not": conditions}, 4))) == 0
    assert mcp_client.search(Sale, filters={"id__in": [2**63 - 1], "id__gt": -(2**63)}) == []


def test_conditions_in_one_object_hold_for_one_related_row(mcp_client, sales):
    pen = Product.objects.create(sku="pen")
    Item.objects.bulk_create(
        [Item(sale=sales[0], product=pen, quantity=1), Item(sale=sales[0], quantity=2)]
    )
    conditions = [{"items__product": pen.pk}, {"items__quantity": 2}]
    assert mcp_client.search_names(Sale, filters=conditions[0] | conditions[1]) == []
    assert mcp_client.search_names(Sale, filters={"and": conditions}) == ["red pen"]


def test_ordering_takes_fields_or_a_sortable_column(mcp_client):
    assert mcp_client.search_names(Sale, ordering=["-total"]) == ["red pen", "blue pen", "ｶ 50%"]
    assert mcp_client.search_names(Sale, query="pen", ordering="shout") == ["blue pen", "red pen"]
    assert "sole term" in mcp_client.get_error("search_records", Sale, ordering="name,shout")
    assert "several values" in mcp_client.get_error(
        "search_records", Sale, ordering="items__quantity"
    )
    assert '"placed:month"' in mcp_client.get_error("search_records", Sale, fields="placed__month")


def test_summary_accepts_other_spellings(mcp_client, sales):
    page = mcp_client.call(
        "summarize_records",
        Sale,
        group_by="placed:month, customer",
        metrics="COUNT(*),total__sum",
        ordering="-sum(total)",
    )
    assert page["columns"] == ["placed:month", "customer", "count", "sum:total"]
    assert page["items"] == [
        ["2026-05-01", {"id": sales[0].customer_id, "label": "ada"}, 1, "1234.50"],
        ["2026-06-01", None, 1, "2.00"],
        [None, None, 1, None],
    ]
    assert "min:name" in mcp_client.get_error("summarize_records", Sale, metrics=["sum:name"])


def test_empty_search_names_the_words_that_match_nothing(mcp_client):
    def get_notice(model=Sale, **arguments):
        return mcp_client.call("search_records", model, **arguments).get("notice")

    assert (
        get_notice(query='red "green pen" ink') == 'No row matches these words: "green pen", ink.'
    )
    assert get_notice(query="red blue").startswith("Each word matches")
    assert get_notice(Customer, query="ada zed") == "No row matches these words: zed."
    assert get_notice(query="red") is None


def test_limit_defaults_to_50_and_is_capped_by_the_policy(mcp_client):
    Customer.objects.bulk_create(Customer(name="x") for _ in range(600))

    def count_items(**arguments):
        return len(mcp_client.call("search_records", Customer, **arguments)["items"])

    assert (count_items(), count_items(limit=9_999)) == (50, 500)
    set_policy("tool:search_records", page_size=70)
    assert count_items(limit=9_999) == 70
    set_policy("model:records.Customer", page_size=2)
    assert count_items() == 2
    assert len(mcp_client.call("search_records", Sale)["items"]) == 3


def test_cursor_is_bound_to_model_and_filters(mcp_client):
    filters = {"name__contains": "pen", "id__gt": 0}
    cursor = mcp_client.call("search_records", Sale, filters=filters, limit=1)["nextCursor"]
    same_filters = json.dumps(dict(reversed(filters.items())))
    assert mcp_client.call(
        "search_records", "sale", filters=same_filters, cursor=cursor, fields=["total"]
    )["items"]
    for model, other_filters in ((Customer, filters), (Sale, {"id__gt": 0})):
        assert "invalid" in mcp_client.get_error(
            "search_records", model, filters=other_filters, cursor=cursor
        )


@pytest.mark.parametrize("list_name", ["tool:search_records", "model:records.Sale"])
def test_revoking_the_tool_or_the_model_makes_a_cursor_stale(mcp_client, list_name):
    other_name = ({"tool:search_records", "model:records.Sale"} - {list_name}).pop()
    set_policy(other_name, revoked_at=datetime(2100, 1, 1, tzinfo=UTC))
    cursor = mcp_client.call("search_records", Sale, limit=1)["nextCursor"]
    set_policy(list_name, revoked_at=datetime.now(UTC))
    assert "stale" in mcp_client.get_error("search_records", Sale, cursor=cursor)


def test_walk_is_exact_while_the_related_sort_key_is_edited(mcp_client):
    customers = Customer.objects.bulk_create(Customer(name=f"c{index:02}") for index in range(12))
    Sale.objects.bulk_create(Sale(customer=customer) for customer in Customer.objects.all())
    ids = []
    for page in mcp_client.pages(
        "tool:search_records", model="sale", ordering="customer__name", limit=2
    ):
        ids += [row[0] for row in page["items"]]
        Customer.objects.filter(sale__in=ids).update(name="zed")
        Customer.objects.filter(name=customers[-1].name).update(name="a")
    assert sorted(ids) == sorted(Sale.objects.values_list("pk", flat=True))


def test_read_pages_through_ids_and_reports_missing_ones(mcp_client, sales):
    hidden = Sale.objects.create(is_hidden=True)
    set_policy("model:records.Sale", page_size=2)
    ids = [sales[0].pk, hidden.pk, 10**9, str(sales[1].pk), "x"]
    items = mcp_client.list_all("tool:read_records", model="sale", ids=ids)
    assert [item["id"] for item in items] == ids
    assert [item.get("error") for item in items[:4]] == [None, "Not found.", "Not found.", None]
    assert "integer" in items[4]["error"]
    assert items[0]["url"] == f"https://testserver/shop/records/sale/{sales[0].pk}/change/"
    assert items[0]["values"]["total"] == "1234.50"


def test_etag_changes_only_with_the_row_or_its_inlines(mcp_client, sales):
    etags = [mcp_client.read(Sale, sales[0].pk)["etag"]]
    for change in (
        lambda: (Customer.objects.update(name="eve"), Sale.objects.update(margin=3)),
        lambda: Sale.objects.update(total=1),
        lambda: Item.objects.create(sale=sales[0]),
    ):
        change()
        etags.append(mcp_client.read(Sale, sales[0].pk)["etag"])
    assert etags[0] == etags[1]
    assert len(set(etags)) == 3


def test_long_record_is_read_in_parts(mcp_client):
    products = [
        Product.objects.create(sku=text[:1], text=text) for text in ("a", 'é"' * 30_000, "c")
    ]
    ids = [product.pk for product in products]
    items = mcp_client.list_all("tool:read_records", model="product", ids=ids)
    assert [items[0]["values"]["text"], items[-1]["values"]["text"]] == ["a", "c"]
    assert json.loads("".join(item["part"] for item in items[1:-1]))["text"] == products[1].text
    assert mcp_client.call("fetch", id=f"product:{ids[1]}")["text"].endswith("returns all of it]")


def test_description_has_what_a_call_needs(mcp_client):
    description = mcp_client.call("describe_model", Sale)
    assert description["operations"] == ["search", "summarize", "read"]
    assert list(description["fields"]) == ["id", "name", "status", "total", "placed"]
    assert "p = Paid" in description["fields"]["status"]["description"]
    assert description["relations"]["items"] == {
        "model": "records.Item",
        "many": True,
        "fields": ["id", "sale", "product", "quantity"],
    }
    assert list(description["displayOnlyFields"]) == ["shout", "label"]
    assert (list(description["otherFilters"]), description["otherOrderings"]) == (
        ["size"],
        ["shout"],
    )
    assert list(description["inlines"]) == ["items"]
    assert "categories" in mcp_client.call("describe_model", Item)["relations"]["product"]["fields"]
