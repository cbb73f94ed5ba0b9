"""Undoing a change, by tool and from the call log."""

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission
from django.utils import timezone

from mcp_pagination.models import Call, ChangeSet, Switch
from tests.admin.pages import CALLS, get_page_text
from tests.factories import UserFactory
from tests.records.helpers import RecordClient
from tests.records.models import Customer, Item, Product, Sale, Tag
from tests.records.store import WRITES


@pytest.fixture
def sale(db):
    customer = Customer.objects.create(name="ada")
    return Sale.objects.create(
        name="first", total=5, customer=customer, placed="2026-10-25T00:30:00.123456Z"
    )


def get_state():
    return [
        list(model.objects.order_by("pk").values())
        for model in (Sale, Product, Product.tags.through)
    ]


def test_undo_restores_each_kind_of_value_and_can_be_undone(register_store, mcp_client, sale):
    register_store(writes=WRITES)
    product = Product.objects.create(name="pen", sku="a", details={"token": "abc", "size": 1})
    tags = [Tag.objects.create(name="t") for _ in range(11)]
    before = get_state()
    results = [
        mcp_client.update(
            Sale,
            {
                sale.pk: {
                    "total": None,
                    "customer": None,
                    "status": "p",
                    "placed": "2026-01-01T10:00",
                }
            },
        ),
        mcp_client.update(
            Product,
            {
                product.pk: {
                    "tags": [tag.pk for tag in tags],
                    "details": {"token": "[hidden]", "size": 2},
                }
            },
        ),
    ]
    after = get_state()
    with timezone.override("Asia/Tokyo"):
        undone = [mcp_client.undo(result) for result in results]
    assert get_state() == before
    assert "already been undone" in mcp_client.get_undo_error(results[0])
    mcp_client.undo(undone[0])
    assert get_state()[0] == after[0]
    assert (
        LogEntry.objects.count(),
        Call.objects.filter(tool="undo_changes", outcome="ok").count(),
    ) == (5, 3)
    assert "abc" not in str(list(ChangeSet.objects.values()))


def test_undo_is_rejected_only_if_one_of_its_values_has_changed(register_store, mcp_client, sale):
    register_store(writes=WRITES)
    other = Sale.objects.create(name="other", total=1)
    result = mcp_client.update(Sale, {sale.pk: {"total": 6}, other.pk: {"total": 6}})
    Sale.objects.filter(pk=sale.pk).update(total=7, name="renamed")
    assert (
        f'records[0] (id {sale.pk}): total has changed since. It is now "7.00"'
        in mcp_client.get_undo_error(result)
    )
    assert Sale.objects.get(pk=other.pk).total == 6
    Sale.objects.update(total=6)
    assert mcp_client.undo(result)["ids"] == result["ids"]
    assert list(Sale.objects.order_by("pk").values_list("name", "total")) == [
        ("renamed", 5),
        ("other", 1),
    ]


def test_undo_reverses_the_order_of_its_records(register_store, mcp_client):
    register_store(writes=WRITES)
    first, second = (Product.objects.create(name="a", sku=sku) for sku in "ab")
    before = get_state()
    mcp_client.undo(mcp_client.update(Product, {first.pk: {"sku": "c"}, second.pk: {"sku": "a"}}))
    assert get_state() == before


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda: None, None),
        (lambda: Sale.objects.update(status="p"), "status has changed"),
        (lambda: Item.objects.update(quantity=3), "items has changed"),
        (
            lambda: Item.objects.create(sale=Sale.objects.get(), is_hidden=True),
            "Other rows now refer",
        ),
    ],
)
def test_undo_of_a_create_deletes_only_an_untouched_row(
    register_store, mcp_client, change, expected
):
    register_store(writes=WRITES)
    result = mcp_client.create(Sale, {"name": "new", "items": [{}]})
    change()
    if expected:
        assert expected in mcp_client.get_undo_error(result)
    else:
        assert mcp_client.undo(result) == {"ids": result["ids"]}
    assert Sale.objects.exists() == Item.objects.exists() == bool(expected)


def test_undo_needs_the_caller_and_the_reverse_write(register_store, server, mcp_client):
    register_store(writes={"records.Tag": ["create"]})
    result = mcp_client.create(Tag, {"name": "a"})
    assert "would delete rows of records.Tag, which you may not do" in mcp_client.get_undo_error(
        result
    )
    other_client = RecordClient(UserFactory(is_staff=True, is_superuser=True), server=server)
    for change_id in (result["changeId"], "x\0", None):
        assert "You have no change" in other_client.get_undo_error({"changeId": change_id})


def test_change_whose_old_value_is_unknown_has_no_change_id(
    register_store, server, site, mcp_client, sale
):
    def limit_customers(self, field, request, **kwargs):
        return field.formfield(queryset=Customer.objects.exclude(name="ada"))

    register_store({Sale: {"formfield_for_foreignkey": limit_customers}}, writes=WRITES)
    server.register_admin(Customer, site=site, fields=["name", "api_key"], writes=["update"])
    product = Product.objects.create(name="a", sku="a", manual="old.txt", details={"token": "abc"})
    for model, pk, values in [
        (Sale, sale.pk, {"customer": Customer.objects.create(name="bob").pk}),
        (Customer, sale.customer_id, {"api_key": "new-secret"}),
        (Product, product.pk, {"manual": None}),
        (Product, product.pk, {"details": {"token": "new-secret"}}),
    ]:
        result = mcp_client.update(model, {pk: values})
        assert ("changeId" in result, "cannot be undone" in result["notice"]) == (False, True)
    assert "new-secret" not in str(list(ChangeSet.objects.values()))


def test_undo_fails_if_the_form_ignores_the_old_value(register_store, mcp_client, sale):
    def require_total(self, field, request, **kwargs):
        return field.formfield(required=field.name == "total")

    register_store(
        {Sale: {"formfield_for_dbfield": require_total, "fields": ["total"]}}, writes=WRITES
    )
    Sale.objects.update(total=None)
    assert "'total' is not accepted" in mcp_client.get_undo_error(
        mcp_client.update(Sale, {sale.pk: {"total": 2}})
    )


def get_call_url():
    return f"{CALLS}{Call.objects.order_by('pk').first().pk}/change/"


def test_call_log_shows_values_and_undoes_after_a_confirmation(
    register_store, mcp_client, admin_client, sale
):
    register_store(writes=WRITES)
    mcp_client.update(Sale, {sale.pk: {"name": "<b>second", "total": 6}})
    link = f'/shop/records/sale/{sale.pk}/change/"'
    assert link in admin_client.get(CALLS).text
    response = admin_client.get(url := get_call_url())
    assert link in response.text
    assert "name first &lt;b&gt;second total 5.00 6.00" in get_page_text(response)
    assert "total 6.00 5.00" in get_page_text(admin_client.get(url, {"undo": "ask"}))
    assert Sale.objects.get().total == 6

    switch = Switch.objects.create(key="site/server/writes")
    assert "switched off" in get_page_text(admin_client.post(url, {"undo": "yes"}, follow=True))
    switch.delete()
    assert "since undone" in get_page_text(admin_client.post(url, {"undo": "yes"}, follow=True))
    assert Sale.objects.get().name == "first"
    undo_call = Call.objects.filter(outcome="ok").latest("pk")
    assert (undo_call.tool, undo_call.username, undo_call.model) == (
        "undo_changes",
        "admin",
        "records.Sale",
    )
    assert "already been undone" in get_page_text(
        admin_client.post(url, {"undo": "yes"}, follow=True)
    )


@pytest.mark.parametrize("cause", ["no permission", "hidden row", "hidden field", "may view"])
def test_call_log_hides_what_the_operator_may_not_view(
    register_store, mcp_client, client, sale, cause
):
    def get_queryset(self, request):
        return (
            Sale.objects.all()
            if request.user.is_superuser or cause != "hidden row"
            else Sale.objects.none()
        )

    def get_fields(self, request, obj=None):
        return ["total"] if request.user.is_superuser or cause != "hidden field" else ["status"]

    register_store({Sale: {"get_queryset": get_queryset, "get_fields": get_fields}}, writes=WRITES)
    mcp_client.update(Sale, {sale.pk: {"total": "6.54"}})
    codenames = ["view_call", *["view_sale"] * (cause != "no permission")]
    (operator := UserFactory(is_staff=True)).user_permissions.set(
        Permission.objects.filter(codename__in=codenames)
    )
    client.force_login(operator)
    text, can_view_row = (
        get_page_text(client.get(get_call_url(), {"undo": "ask"})),
        cause in ("hidden field", "may view"),
    )
    assert ("6.54" in text, "first" in text) == (cause == "may view", can_view_row)
    assert client.get(CALLS, {"q": "first"}).context["cl"].result_count == can_view_row
    client.post(get_call_url(), {"undo": "yes"})
    assert str(Sale.objects.get().total) == "6.54"


def test_call_log_filters_and_finds_rows(register_store, server, site, mcp_client, admin_client):
    register_store(writes=WRITES)
    server.register_admin(Tag, site=site, writes=["delete"])
    for pk, name in ((7, "Red pen"), (77, "Blue")):
        Tag.objects.create(pk=pk, name=name)
        mcp_client.call("delete_tag", id=pk)
    mcp_client.update(Product, {Product.objects.create(pk=700, name="a", sku="a").pk: {"price": 1}})

    def find_row_ids(**query):
        return [
            call.row_ids[0] for call in admin_client.get(CALLS, query).context["cl"].result_list
        ]

    assert find_row_ids(q="7") == find_row_ids(q="red pen") == ["7"]
    assert find_row_ids(model="records.Tag") == find_row_ids(tool="delete_tag") == ["77", "7"]
    assert "Red pen" in get_page_text(admin_client.get(get_call_url()))


def test_undo_of_a_create_checks_the_columns_outside_the_add_form(register_store, mcp_client):
    register_store(writes=WRITES)
    result = mcp_client.create(Sale, {"name": "new"})
    Sale.objects.update(margin=3)
    assert "has been edited since" in mcp_client.get_undo_error(result)
    Sale.objects.update(margin=0)
    mcp_client.undo(result)
    assert not Sale.objects.exists()


@pytest.mark.parametrize("empty_value", ["", None])
@pytest.mark.parametrize("text", ["", "  indented\n"])
def test_undo_restores_text_exactly(register_store, mcp_client, text, empty_value):
    def set_empty_value(self, field, request, **kwargs):
        return field.formfield(empty_value=empty_value)

    attributes = {"fields": ["text"], "formfield_for_dbfield": set_empty_value}
    register_store({Product: attributes}, writes=WRITES)
    product = Product.objects.create(name="a", sku="a", text=text)
    mcp_client.undo(mcp_client.update(Product, {product.pk: {"text": "new"}}))
    assert Product.objects.get().text == text


def test_undo_is_rejected_if_saving_alters_the_old_value(register_store, mcp_client, sale):
    def save_in_upper_case(self, request, obj, form, change):
        obj.name = obj.name.upper()
        obj.save()

    register_store({Sale: {"save_model": save_in_upper_case}}, writes=WRITES)
    result = mcp_client.update(Sale, {sale.pk: {"name": "second"}})
    assert "'name' is not accepted" in mcp_client.get_undo_error(result)
    assert Sale.objects.get().name == "SECOND"


def test_change_from_a_retired_choice_has_no_change_id(register_store, mcp_client, sale):
    register_store(writes=WRITES)
    Sale.objects.update(status="x")
    assert "cannot be undone" in mcp_client.update(Sale, {sale.pk: {"status": "p"}})["notice"]
