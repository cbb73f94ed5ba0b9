"""Batches, dry runs and etags."""

import json

import pytest
from django import forms
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.core import mail
from django.db import connection
from django.db.models import signals
from django.http import HttpResponseForbidden
from django.test.utils import CaptureQueriesContext

from mcp_pagination.models import Call, ChangeSet, IdempotencyKey, Switch
from tests.helpers import assert_rpc_error
from tests.records.helpers import RecordClient, build_records
from tests.records.models import Customer, Item, Product, Sale, Tag
from tests.records.store import WRITES

WRITE_TOOLS = {"create_records", "update_records", "delete_records", "run_action", "undo_changes"}


@pytest.fixture
def products(db):
    return [Product.objects.create(name="pen", sku=f"s{index}", price=2) for index in range(3)]


def get_prices():
    return [str(price) for price in Product.objects.order_by("pk").values_list("price", flat=True)]


def test_write_exists_only_if_named_and_permitted(register_store, server, mcp_client, staff):
    register_store(writes={"records.Product": ["update"], "records.Sale": ["pay"]})
    assert mcp_client.get_tool_names() & WRITE_TOOLS == {
        "update_records",
        "run_action",
        "undo_changes",
    }
    assert "not available for records.Tag" in mcp_client.get_update_error(Tag, {1: {"name": "x"}})
    viewer = RecordClient(staff("view_product")[0], server=server)
    assert not viewer.get_tool_names() & WRITE_TOOLS
    assert viewer.call("describe_model", Product).keys().isdisjoint(["writes"])
    Switch.objects.create(key="site/server/writes")
    assert mcp_client.call("describe_model", Product)["operations"] == [
        "search",
        "summarize",
        "read",
    ]
    for client in (viewer, mcp_client):
        with assert_rpc_error(match="Unknown tool"):
            client.update(Product, {1: {"name": "x"}})


def test_batch_runs_each_record_through_the_admin(register_store, mcp_client, products):
    def save_model(self, request, obj, form, change):
        obj.name = f"{request.method} {form.changed_data} {request.POST['sku']}"
        obj.save()

    register_store({Product: {"save_model": save_model}}, writes=WRITES)
    result = mcp_client.update(Product, {product.pk: {"price": "2.10"} for product in products})
    ids = [product.pk for product in products]
    assert (list(result), result["ids"]) == (["ids", "changeId"], ids)
    assert get_prices() == ["2.10"] * 3
    assert Product.objects.get(sku="s1").name == "POST ['price'] s1"
    assert LogEntry.objects.count() == 3
    call = Call.objects.get()
    assert (call.model, call.row_ids, call.change_id) == (
        "records.Product",
        list(map(str, ids)),
        result["changeId"],
    )


def test_batch_is_rejected_whole_with_every_error(register_store, mcp_client, products):
    saved_skus = []

    def save_model(self, request, obj, *args):
        saved_skus.append(obj.sku)
        obj.save()

    register_store({Product: {"save_model": save_model}}, writes=WRITES)
    first, second, third = (product.pk for product in products)
    hidden = Product.objects.create(sku="hidden", is_hidden=True)
    error = mcp_client.get_update_error(
        Product,
        {
            first: {"price": 9},
            second: {"sku": "s0"},
            third: {"price": 9},
            hidden.pk: {"price": 9},
            "x": {},
        },
    )
    lines = error.splitlines()
    assert lines[:3] == [
        "Nothing was changed. 3 of 5 failed:",
        f"records[1] (id {second}): sku: Product with this Sku already exists.",
        f"records[3] (id {hidden.pk}): Not found.",
    ]
    assert lines[3].startswith("records[4] (id 'x')")
    assert (get_prices()[:3], saved_skus) == (["2.00"] * 3, ["s0"])
    assert (LogEntry.objects.count(), ChangeSet.objects.count()) == (0, 0)


def test_errors_and_dry_runs_are_cut_to_the_byte_budget(register_store, mcp_client):
    register_store(writes=WRITES)
    error = mcp_client.get_error(
        "create_records", Tag, records=[{"name": "x" * 41}] * 500, idempotency_key="k"
    )
    assert len(error) < 31_000
    assert error.endswith("more errors are not shown.")
    result = mcp_client.create(
        Product, *[{"name": "a", "sku": "b", "text": "x" * 1_000}] * 40, dry_run=True
    )
    assert (result["total"], result["totals"]["text"]) == (40, 40)
    assert f"first {len(result['changes'])} of 40" in result["notice"]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([], "records"),
        ([{"id": 1, "values": {}}] * 501, "500"),
        ([{"id": 1, "values": {}}, {"id": "1", "values": {}}], "same id as records[0]"),
        ([{"id": 1, "price": 3}], "Unknown argument 'records[0].price'"),
        ([{"id": 1, "values": {"id": 2}}], "cannot be changed"),
        ([{"id": None, "values": {}}], "id"),
        ("[{", "records"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_records_are_rejected(register_store, mcp_client, records, expected):
    register_store(writes=WRITES)
    assert expected in mcp_client.get_error("update_records", Product, records=records)


def test_values_are_stored_exactly(register_store, mcp_client, products):
    register_store(writes=WRITES)
    values = {"name": "ｶ", "details": {"a": [1.5, None, ""]}}
    records = json.dumps([{"id": products[0].pk, "values": json.dumps(values)}], ensure_ascii=False)
    mcp_client.call("update_records", Product, records=records)
    assert Product.objects.values(*values).get(pk=products[0].pk) == values
    assert "rounded" in mcp_client.get_update_error(Product, {products[0].pk: {"price": 0.1 + 0.2}})


def test_dry_run_fires_no_signal_sends_no_mail_and_writes_no_file(
    register_store, mcp_client, products, settings, tmp_path, request
):
    class MailingForm(forms.ModelForm):
        def save(self, *args, **kwargs):
            mail.send_mail("Saved", "", None, ["a@example.com"])
            return super().save(*args, **kwargs)

    settings.MEDIA_ROOT, fired = tmp_path, []
    register_store({Product: {"form": MailingForm}}, writes=WRITES)
    tag, sale = Tag.objects.create(name="t"), Sale.objects.create(name="s")
    item = Item.objects.create(sale=sale, quantity=1)

    def record_signal(**kwargs):
        fired.append(kwargs)

    for signal in (signals.pre_save, signals.pre_delete, signals.m2m_changed):
        signal.connect(record_signal)
        request.addfinalizer(lambda signal=signal: signal.disconnect(record_signal))
    values = {
        "price": 3,
        "tags": [tag.pk],
        "manual": {"name": "a.txt", "base64": "YQ=="},
        "name": "pen",
    }
    with CaptureQueriesContext(connection) as queries:
        update = mcp_client.update(Product, {products[0].pk: values}, dry_run=True)
        create = mcp_client.call(
            "create_records", Product, records=[values | {"sku": "new"}], dry_run=True
        )
        inline = mcp_client.update(
            Sale, {sale.pk: {"items": [{"id": item.pk, "quantity": 2}, {}]}}, dry_run=True
        )
        delete = mcp_client.call("delete_records", Sale, ids=sale.pk, dry_run=True)
    fields = {"price": ["2.00", "3.00"], "tags": [[], [tag.pk]], "manual": ["", "a.txt"]}
    assert update == {"changes": [{"id": products[0].pk, "fields": fields}]}
    assert create["changes"][0]["fields"]["sku"] == [None, "new"]
    assert inline["changes"][0]["fields"]["items"] == [
        [{"id": item.pk, "quantity": 1}],
        [{"id": item.pk, "quantity": 2}, {}],
    ]
    assert delete == {
        "changes": [{"id": sale.pk, "label": "s", "deletes": {"sales": 1, "items": 1}}]
    }
    assert (fired, mail.outbox, list(tmp_path.iterdir())) == ([], [], [])
    assert not [
        query for query in queries if query["sql"].startswith(("INSERT", "UPDATE", "DELETE"))
    ]
    assert (Call.objects.count(), IdempotencyKey.objects.count()) == (0, 0)
    assert "price" in mcp_client.get_update_error(
        Product, {products[0].pk: {"price": 10**9}}, dry_run=True
    )
    mcp_client.update(Product, {products[0].pk: values})
    assert all((fired, mail.outbox, list(tmp_path.iterdir())))


def test_dry_run_is_an_error_where_it_could_have_effects(register_store, mcp_client, products):
    class WritingForm(forms.ModelForm):
        def clean(self):
            Tag.objects.create(name="written")

    change_view = {
        "change_view": lambda *args: admin.ModelAdmin.change_view(*args),
        "__module__": __name__,
    }
    register_store({Product: {"form": WritingForm}, Tag: change_view}, writes=WRITES)
    assert "validation writes" in mcp_client.get_update_error(
        Product, {products[0].pk: {"price": 1}}, dry_run=True
    )
    assert "change_view()" in mcp_client.get_update_error(Tag, {1: {}}, dry_run=True)
    assert mcp_client.call("describe_model", Tag)["writes"]["update"]["noDryRun"] is True
    assert not Tag.objects.exists()


def test_stale_etag_is_rejected_with_the_current_values(
    register_store, server, site, mcp_client, products
):
    register_store(writes=WRITES)
    server.register_admin(Product, site=site, writes=["update"])
    pk = products[0].pk
    etag = mcp_client.read(Product, pk)["etag"]
    mcp_client.call(
        "update_records", Product, records=[{"id": pk, "etag": etag, "values": {"name": "ink"}}]
    )
    records = [
        *build_records({products[1].pk: {"price": 5}}),
        {"id": pk, "etag": etag, "values": {"price": 5}},
    ]
    new_etag = mcp_client.read(Product, pk)["etag"]
    for error in (
        mcp_client.get_error("update_records", Product, records=records),
        mcp_client.get_error("update_product", id=pk, etag=etag, price=5),
    ):
        assert f"etag is now {new_etag}" in error
        assert '"name":"ink"' in error
    assert get_prices() == ["2.00"] * 3
    mcp_client.undo(mcp_client.call("update_product", id=pk, etag=new_etag, price=5))
    assert get_prices() == ["2.00"] * 3


def test_row_rules_apply_to_each_record_of_a_batch(register_store, mcp_client, products):
    rules = {"has_change_permission": lambda self, request, obj=None: not obj or obj.sku != "s0"}
    register_store(
        {
            Product: rules,
            Tag: {"get_readonly_fields": lambda self, request, obj: ["name"] * (obj.name == "b")},
        },
        writes=WRITES,
    )
    error = mcp_client.get_update_error(Product, {product.pk: {"price": 5} for product in products})
    assert error.splitlines()[1:] == [f"records[0] (id {products[0].pk}): Permission denied."]
    tags = [Tag.objects.create(name=name) for name in "ab"]
    assert "records[1]" in mcp_client.get_update_error(Tag, {tag.pk: {"name": "c"} for tag in tags})


def deny_second_product(get_response):
    def middleware(request):
        is_denied = f"/product/{Product.objects.get(sku='s1').pk}/" in request.path
        return HttpResponseForbidden() if is_denied else get_response(request)

    return middleware


def test_middleware_sees_the_url_of_each_record(register_store, mcp_client, products, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.deny_second_product"]
    register_store(writes=WRITES)
    error = mcp_client.get_update_error(Product, {product.pk: {"price": 5} for product in products})
    assert "1 of 3 failed" in error
    result = mcp_client.update(Product, {product.pk: {"price": 5} for product in products[::2]})
    assert get_prices() == ["5.00", "2.00", "5.00"]
    mcp_client.undo(result)
    assert get_prices() == ["2.00"] * 3


def test_delete_and_action_take_ids_and_have_no_change_id(register_store, mcp_client):
    register_store(writes=WRITES)
    ids = [Sale.objects.create(name="s").pk for _ in range(2)]
    arguments = {"action": "pay", "ids": ids, "idempotency_key": "a"}
    assert mcp_client.call("run_action", Sale, **arguments) == {
        "ids": ids,
        "results": [{"messages": ["Paid 2."]}],
    }
    assert "Valid: pay." in mcp_client.get_error(
        "run_action", Sale, **arguments | {"action": "delete"}
    )
    assert "needs `ids`" in mcp_client.get_error(
        "run_action", Sale, action="pay", idempotency_key="b"
    )
    assert mcp_client.call("describe_model", Sale)["writes"]["pay"] == {
        "description": "Mark as paid.",
        "takesIds": True,
    }
    assert "ids[2] (id 0): Not found." in mcp_client.get_error(
        "delete_records", Sale, ids=[*ids, 0]
    )
    assert mcp_client.call("delete_records", Sale, ids=[*ids, ids[0]]) == {"ids": ids}
    assert not Sale.objects.exists()


def test_update_of_a_default_admin_takes_few_queries(register_store, mcp_client):
    register_store(writes=WRITES)
    ids = [Customer.objects.create(name="a").pk for _ in range(21)]

    def count_queries(ids):
        with CaptureQueriesContext(connection) as queries:
            mcp_client.update(Customer, {pk: {"credit": len(ids)} for pk in ids})
        return sum("customer" in query["sql"] or "admin_log" in query["sql"] for query in queries)

    count_queries(ids[:3])  # It caches the content type.
    assert count_queries(ids) - count_queries(ids[:2]) == len(ids) - 2


@pytest.mark.parametrize("cause", ["save_model", "trigger"])
def test_later_record_keeps_what_an_earlier_one_changed_in_it(
    register_store, mcp_client, products, cause
):
    def save_model(self, request, obj, *args):
        obj.save()
        Product.objects.filter(pk__gt=obj.pk).update(name="touched")

    register_store(
        {Product: {"save_model": save_model} if cause == "save_model" else {}}, writes=WRITES
    )
    if cause == "trigger":
        update = "UPDATE records_product SET name = 'touched' WHERE id > NEW.id"
        trigger = "CREATE TRIGGER touch AFTER UPDATE OF price ON records_product FOR EACH ROW"
        body = f"BEGIN {update}; RETURN NULL; END"
        function = f"CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$"
        statements = {
            "sqlite": [f"{trigger} BEGIN {update}; END"],
            "postgresql": [function, f"{trigger} EXECUTE FUNCTION touch()"],
        }
        if connection.vendor not in statements:
            pytest.skip("MySQL's triggers cannot update their own table")
        with connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
            for statement in statements[connection.vendor]:
                cursor.execute(statement)
    mcp_client.update(Product, {product.pk: {"price": 3} for product in products})
    assert list(Product.objects.order_by("pk").values_list("name", flat=True)) == [
        "pen",
        "touched",
        "touched",
    ]


def test_model_that_rejects_a_save_fails_the_batch_with_its_message(
    register_store, mcp_client, products, request
):
    def reject_second(instance, **kwargs):
        if instance.sku == "s1":
            raise forms.ValidationError("Not this one.")

    register_store(writes=WRITES)
    signals.post_save.connect(reject_second, Product)
    request.addfinalizer(lambda: signals.post_save.disconnect(reject_second, Product))
    assert "Not this one." in mcp_client.get_update_error(
        Product, {product.pk: {"price": 3} for product in products}
    )
    assert get_prices() == ["2.00"] * 3


def test_rejected_batch_stores_no_file(register_store, mcp_client, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    register_store(writes=WRITES)
    records = [
        {"name": "a", "sku": "a", "manual": {"name": "a.txt", "base64": "aGk="}},
        {"name": "b"},
    ]
    arguments = {"records": records, "idempotency_key": "k"}
    assert "records[1]" in mcp_client.get_error("create_records", Product, **arguments)
    assert list(tmp_path.iterdir()) == []
    records[1]["sku"] = "b"
    mcp_client.call("create_records", Product, **arguments)
    assert mcp_client.call("create_records", Product, dry_run=False, **arguments)["replayed"]
    assert [file.read_text() for file in tmp_path.iterdir()] == ["hi"]


def test_dry_run_shows_a_prepopulated_field(register_store, mcp_client):
    register_store({Product: {"prepopulated_fields": {"sku": ["name"]}}}, writes=WRITES)
    (change,) = mcp_client.create(Product, {"name": "Red Pen"}, dry_run=True)["changes"]
    assert change["fields"]["sku"] == [None, "red-pen"]


def test_read_and_search_agree_on_microseconds(register_store, mcp_client):
    register_store(writes=WRITES)
    sale = Sale.objects.create(name="a", placed="2026-01-01T10:00:00.123456Z")
    record = mcp_client.read(Sale, sale.pk)
    assert mcp_client.search_names(Sale, filters={"placed": record["values"]["placed"]}) == ["a"]
    Sale.objects.update(placed="2026-01-01T10:00:00.123457Z")
    assert mcp_client.read(Sale, sale.pk)["etag"] != record["etag"]
