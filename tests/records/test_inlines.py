"""Creating, changing and deleting an inline's rows."""

import nested_admin
import pytest
from django import forms
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.helpers import get_tool
from tests.records.helpers import RecordClient
from tests.records.models import Customer, Item, Product, Sale
from tests.records.store import WRITES, ItemInline


@pytest.fixture
def register_inline(register_store):
    def register_inline(**attributes):
        register_store(
            {Sale: {"inlines": [type("Inline", (ItemInline,), attributes)]}}, writes=WRITES
        )

    return register_inline


@pytest.fixture
def sale(db):
    sale = Sale.objects.create(name="first")
    sale.ids = [Item.objects.create(sale=sale, quantity=quantity).pk for quantity in (1, 2, 3)]
    return sale


def get_quantities():
    return list(Item.objects.order_by("pk").values_list("quantity", flat=True))


def test_parent_is_created_with_its_rows(register_inline, server, site, mcp_client):
    register_inline()
    server.register_admin(Sale, site=site, writes=["create", "update"])
    product = Product.objects.create(sku="pen")
    values = {"name": "new", "items": [{"product": product.pk, "quantity": 2}, {}]}
    (pk,) = mcp_client.create(Sale, values)["ids"]
    other_pk = mcp_client.call("create_sale", **values)["id"]
    rows = [(pk, "pen", 2), (pk, None, None), (other_pk, "pen", 2), (other_pk, None, None)]
    assert list(Item.objects.order_by("pk").values_list("sale", "product", "quantity")) == rows
    item_schemas = (
        get_tool(mcp_client, name)["inputSchema"]["properties"]["items"]["items"]
        for name in ("create_sale", "update_sale")
    )
    assert [list(schema["properties"]) for schema in item_schemas] == [
        ["product", "quantity"],
        ["id", "product", "quantity", "delete"],
    ]


def test_rows_are_changed_added_deleted_and_restored(register_inline, mcp_client, sale):
    register_inline()
    rows = [
        {"id": sale.ids[0], "quantity": 7},
        {"quantity": 9},
        {"id": str(sale.ids[1]), "delete": True},
    ]
    result = mcp_client.update(Sale, {sale.pk: {"items": rows, "name": "second"}})
    assert get_quantities() == [7, 3, 9]
    mcp_client.undo(result)
    assert (get_quantities(), Sale.objects.get().name) == ([1, 3, 2], "first")


def test_read_can_be_written_back_with_one_changed_row(register_inline, mcp_client, sale):
    register_inline(readonly_fields=["product"])
    values = mcp_client.read(Sale, sale.pk)["values"]
    values["items"][1]["quantity"] = 8
    mcp_client.update(Sale, {sale.pk: values})
    assert get_quantities() == [1, 8, 3]


@pytest.mark.parametrize(
    ("build_rows", "expected"),
    [
        (lambda ids: [{"id": ids[0]}, {"quantity": 10**30}], "items[1]"),
        (lambda ids: [{"id": ids[2], "product": 404}], "items[0]: product"),
        (lambda ids: [{"id": ids[0], "is_hidden": True}], "items[0]: 'is_hidden' cannot be set"),
        (lambda ids: [{"sale": 1}], "items[0]: 'sale' cannot be set"),
        (lambda ids: [{"id": 0, "quantity": 1}], "no row with the id 0. It may have been deleted"),
        (lambda ids: [{"id": [1]}], "no row with the id"),
        (lambda ids: [{"id": ids[3], "delete": True}], "no row with the id"),
        (lambda ids: [{"id": ids[4], "delete": True}], "no row with the id"),
        (lambda ids: [{"id": ids[0], "quantity": 5}] * 2, "named twice"),
        (lambda ids: [{"delete": True}], "give its `id`"),
        (lambda ids: {"quantity": 1}, "must be a list of objects"),
    ],
)
def test_invalid_row_is_named_in_the_error(register_inline, mcp_client, sale, build_rows, expected):
    register_inline()
    others = [
        Item.objects.create(sale=sale, is_hidden=True),
        Item.objects.create(sale=Sale.objects.create()),
    ]
    rows = build_rows([*sale.ids, *(item.pk for item in others)])
    assert expected in mcp_client.get_update_error(Sale, {sale.pk: {"items": rows}})
    assert get_quantities() == [1, 2, 3, None, None]


@pytest.mark.parametrize("verb", ["add", "change", "delete"])
def test_each_kind_of_edit_needs_the_inlines_permission(register_inline, server, staff, sale, verb):
    register_inline()
    client = RecordClient(staff("change_sale", "view_item", f"{verb}_item")[0], server=server)
    rows = {
        "add": {"quantity": 4},
        "change": {"id": sale.ids[0], "quantity": 5},
        "delete": {"id": sale.ids[1], "delete": True},
    }
    for other_verb in rows.keys() - {verb}:
        error = client.get_update_error(Sale, {sale.pk: {"items": [rows[other_verb]]}})
        assert f"You may not {other_verb} items" in error
    client.update(Sale, {sale.pk: {"items": [rows[verb]]}})
    assert get_quantities() == {"add": [1, 2, 3, 4], "change": [5, 2, 3], "delete": [1, 3]}[verb]


def test_min_num_and_max_num_hold(register_inline, mcp_client, sale):
    register_inline(min_num=3, max_num=3)
    removal = {"id": sale.ids[0], "delete": True}
    assert "at least 3" in mcp_client.get_update_error(Sale, {sale.pk: {"items": [removal]}})
    assert "at most 3" in mcp_client.get_update_error(Sale, {sale.pk: {"items": [{}]}})
    assert "at least 3" in mcp_client.get_error(
        "create_records", Sale, records=[{"name": "a"}], dry_run=True
    )
    mcp_client.update(Sale, {sale.pk: {"items": [removal, {"quantity": 4}]}})
    mcp_client.create(Sale, {"name": "a", "items": [{"quantity": 5}] * 3})
    assert get_quantities() == [2, 3, 4, 5, 5, 5]


def test_unnamed_inline_is_neither_validated_nor_queried(register_inline, mcp_client, sale):
    class RejectingFormSet(forms.BaseInlineFormSet):
        def clean(self):
            raise forms.ValidationError("Never valid.")

    register_inline(formset=RejectingFormSet)
    with CaptureQueriesContext(connection) as queries:
        mcp_client.update(Sale, {sale.pk: {"name": "second"}})
    assert not any("records_item" in query["sql"] for query in queries)
    assert "items: Never valid." in mcp_client.get_update_error(Sale, {sale.pk: {"items": [{}]}})


def test_one_of_thousands_of_rows_can_be_changed(register_inline, mcp_client, sale, settings):
    settings.MCP_PAGINATION = {"HISTORY_DAYS": None}
    register_inline(fields=["quantity"])
    Item.objects.bulk_create(Item(sale=sale) for _ in range(2_001))
    mcp_client.update(Sale, {sale.pk: {"items": [{"id": sale.ids[0], "quantity": 9}]}})
    assert get_quantities()[:2] == [9, 2]


def test_second_inline_of_one_model_keeps_its_prefix(register_store, mcp_client, sale):
    other_inline = type("Inline", (ItemInline,), {"fields": ["is_hidden"]})
    register_store({Sale: {"inlines": [ItemInline, other_inline]}}, writes=WRITES)
    mcp_client.update(Sale, {sale.pk: {"items-2": [{"id": sale.ids[0], "is_hidden": True}]}})
    assert Item.objects.get(is_hidden=True).pk == sale.ids[0]


def test_excluded_inline_cannot_be_written(register_store, mcp_client, sale):
    register_store(writes={"records.Sale": ["update"]}, exclude=["records.Sale.items"])
    assert "'items' cannot be set" in mcp_client.get_update_error(Sale, {sale.pk: {"items": [{}]}})


def test_nested_admin_rows_can_be_added_and_changed(server, site, mcp_client, sale):
    item_inline = type("Items", (nested_admin.NestedTabularInline,), {"model": Item})
    sale_inline = type(
        "Sales",
        (nested_admin.NestedTabularInline,),
        {"model": Sale, "fields": ["name"], "inlines": [item_inline]},
    )
    site.register(Customer, nested_admin.NestedModelAdmin, inlines=[sale_inline], fields=["name"])
    site.mount()
    server.register_site(site, writes={"records.Customer": ["update"]})
    Sale.objects.update(customer=(customer := Customer.objects.create(name="ada")))
    mcp_client.update(
        Customer, {customer.pk: {"sale_set": [{"id": sale.pk, "name": "a"}, {"name": "b"}]}}
    )
    assert (sorted(map(str, customer.sale_set.all())), get_quantities()) == (["a", "b"], [1, 2, 3])
