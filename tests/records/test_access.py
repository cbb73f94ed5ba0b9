"""Which fields and relations a caller can query."""

import pytest
from django import forms
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.http import HttpResponseForbidden

from mcp_pagination.models import Switch
from tests.records.helpers import RecordClient, get_check_messages
from tests.records.models import Customer, Item, Product, Region, Sale, Tag


@pytest.fixture(autouse=True)
def sale(db):
    region = Region.objects.create(name="north")
    customer = Customer.objects.create(name="ada", region=region, tax_id="tax-number", api_key="k")
    return Sale.objects.create(name="first", customer=customer, total=5)


def assert_not_queryable(client, model, path):
    for tool, arguments in [
        ("search_records", {"fields": [path]}),
        ("search_records", {"filters": {f"{path}__isnull": False}}),
        ("search_records", {"ordering": path}),
        ("summarize_records", {"group_by": [path]}),
        ("summarize_records", {"metrics": [f"max:{path}"]}),
    ]:
        assert "Unknown field" in client.get_error(tool, model, **arguments)


def hide_total_of_paid(self, request, obj=None):
    return ["name"] if obj and obj.status == "p" else ["name", "total"]


class MaskingForm(forms.ModelForm):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        if self.instance.status == "p":
            self.fields["total"].widget = forms.HiddenInput()


def build_form(widget):
    return type(
        "Form", (forms.ModelForm,), {"Meta": type("Meta", (), {"widgets": {"total": widget}})}
    )


HIDING_ADMINS = {
    "fields by row": {"get_fields": hide_total_of_paid},
    "exclude by row": {
        "get_exclude": lambda self, request, obj=None: obj and obj.total and ["total"]
    },
    "permission by row": {
        "has_view_permission": lambda self, request, obj=None: not (obj and obj.status == "p"),
        "has_change_permission": lambda *args: False,
    },
    "no change page": {
        "has_view_or_change_permission": lambda self, request, obj=None: obj is None
    },
    "form": {"form": MaskingForm},
    "get_object": {"get_object": lambda *args: None},
    "change_view": {"change_view": lambda *args, **kwargs: HttpResponseForbidden()},
    "hidden input": {"form": build_form(forms.HiddenInput)},
    "password input": {"form": build_form(forms.PasswordInput)},
    "hidden fieldset": {"fieldsets": [(None, {"fields": ["total"], "classes": ["hidden"]})]},
    "not on the page": {"fields": ["name"]},
}


@pytest.mark.parametrize("name", HIDING_ADMINS)
def test_field_that_some_change_page_may_hide_is_not_queryable(register_store, mcp_client, name):
    register_store({Sale: HIDING_ADMINS[name]})
    assert_not_queryable(mcp_client, Sale, "total")
    assert_not_queryable(mcp_client, Customer, "sale__total")
    assert "total" not in mcp_client.call("describe_model", Sale)["fields"]
    assert mcp_client.search_names(Sale, filters={"status": "n"}) == ["first"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"get_readonly_fields": lambda self, request, obj=None: ["total"] * (obj.status == "p")},
        {"has_change_permission": lambda self, request, obj=None: not obj or obj.status == "n"},
        {"has_change_permission": lambda *args: False},
        {"get_fields": lambda self, request, obj=None: ["total"] if obj else []},
        {"list_display": ["name", "total"], "get_fields": hide_total_of_paid},
    ],
)
def test_field_that_every_row_shows_is_queryable(register_store, mcp_client, sale, attributes):
    register_store({Sale: attributes})
    rows = mcp_client.search(Sale, filters={"total__gt": 4}, fields=["total"])
    assert rows == [{"id": sale.pk, "total": "5.00"}]


def test_only_the_projects_own_changelist_override_restricts_columns(register_store, mcp_client):
    options = {"list_display": ["name"], "fields": ["is_hidden"]}
    options["changelist_view"] = admin.ModelAdmin.changelist_view
    register_store(
        {
            Region: options | {"__module__": __name__},
            Customer: options | {"__module__": "nested_admin"},
        }
    )
    assert "Unknown field" in mcp_client.get_error(
        "search_records", Region, filters={"name": "north"}
    )
    assert "records.Region: Admin.changelist_view() may hide values" in str(get_check_messages())
    assert mcp_client.search_names(Customer, filters={"name": "ada"}) == ["ada"]


def test_display_method_gets_an_object_without_annotations(register_store, mcp_client):
    def list_attributes(self, sale):
        return [name for name in vars(sale) if "mcp" in name]

    register_store(
        {Sale: {"list_display": ["customer", "attributes"], "attributes": list_attributes}}
    )
    assert mcp_client.search(Sale)[0]["attributes"] == []


def test_declared_fields_vouch_for_a_custom_form(register_store, mcp_client):
    register_store({Sale: {"form": MaskingForm}}, fields="__all__")
    assert mcp_client.search_names(Sale, filters={"total": 5}) == ["first"]


def test_hidden_field_gets_the_error_of_a_nonexistent_one(register_store, mcp_client):
    register_store()
    hidden, nonexistent = (
        mcp_client.get_error("search_records", Sale, fields=[name]).replace(name, "")
        for name in ("margin", "margim")
    )
    assert hidden == nonexistent


def deny_customers(get_response):
    return lambda request: (
        HttpResponseForbidden() if "/customer/" in request.path else get_response(request)
    )


def deny_change_pages(get_response):
    return lambda request: (
        HttpResponseForbidden() if "/change/" in request.path else get_response(request)
    )


@pytest.mark.parametrize(
    "cause", ["no admin", "excluded", "switch", "permission", "middleware", "error"]
)
def test_step_needs_a_model_that_the_caller_can_use(
    register_store, server, user, settings, sale, cause
):
    admins = {
        "no admin": {Customer: None},
        "error": {Customer: {"get_queryset": lambda *args: 1 / 0}},
    }
    register_store(admins.get(cause), exclude=["records.Customer"] * (cause == "excluded"))
    if cause == "switch":
        Switch.objects.create(key="site/model/records.Customer")
    if cause == "middleware":
        settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.deny_customers"]
    if cause == "permission":
        user.is_superuser = False
        user.user_permissions.set(
            Permission.objects.filter(codename__in=["view_sale", "view_region"])
        )
    client = RecordClient(user, server=server)
    assert_not_queryable(client, Sale, "customer__name")
    assert_not_queryable(client, Sale, "customer__region__name")
    assert_not_queryable(client, Region, "customer")
    assert client.call("describe_model", Sale)["relations"]["customer"] == {"fields": ["id"]}
    # The changelist itself displays the customer's id and label.
    (row,) = client.search(Sale, filters={"customer": sale.customer_id})
    assert row["customer"] == {"id": sale.customer_id, "label": "ada tax-number"}


def test_middleware_for_change_pages_limits_the_fields(register_store, mcp_client, settings, sale):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.deny_change_pages"]
    register_store({Customer: {"list_display": ["name"]}})
    assert_not_queryable(mcp_client, Sale, "total")
    assert_not_queryable(mcp_client, Sale, "customer__credit")
    assert mcp_client.search_names(Sale, filters={"customer__name": "ada"}) == ["first"]
    assert mcp_client.read(Sale, sale.pk) == {
        "id": sale.pk,
        "error": "The site's middleware denied this request.",
    }


def test_reverse_relation_needs_its_forward_field(register_store, mcp_client):
    register_store({Item: {"fields": ["quantity"]}})
    assert_not_queryable(mcp_client, Sale, "items")


def test_related_row_outside_the_form_choices_is_absent(register_store, mcp_client):
    def limit_tags(self, field, request, **kwargs):
        return field.formfield(queryset=Tag.objects.exclude(name="internal"))

    register_store({Product: {"formfield_for_manytomany": limit_tags, "fields": ["name", "tags"]}})
    tags = [Tag.objects.create(name=name) for name in ("internal", "open")]
    Product.objects.create(name="pen").tags.set(tags)
    assert mcp_client.search_names(Product, filters={"tags__name": "internal"}) == []
    assert mcp_client.search_names(Product, filters={"tags": tags[1].pk}) == ["pen"]
    assert mcp_client.search_names(Tag, filters={"product__name": "pen"}) == ["open"]


@pytest.mark.parametrize("is_site_option", [True, False])
def test_excluded_field_is_hidden_wherever_an_admin_shows_it(
    register_store, server, site, mcp_client, sale, is_site_option
):
    columns = {
        "list_display": ["customer", "customer__tax_id"],
        "search_fields": ["name", "customer__tax_id"],
    }
    server.register_admin(Customer, site=site, exclude=[] if is_site_option else ["tax_id"])
    server.register_admin(Item, site=site, exclude=[] if is_site_option else ["quantity"])
    register_store(
        {Sale: columns},
        exclude=["records.Customer.tax_id", "records.Item.quantity"] * is_site_option,
    )
    item = Item.objects.create(sale=sale, quantity=3)
    customer = {"id": sale.customer_id, "label": "ada [hidden]"}
    assert mcp_client.search(Sale) == [{"id": sale.pk, "customer": customer}]
    assert mcp_client.search(Sale, query="tax") == []
    assert mcp_client.summarize(Sale, group_by=["customer"]) == [[customer, 1]]
    values = mcp_client.read(Sale, sale.pk)["values"]
    assert (values["customer"], values["items"]) == (customer, [{"id": item.pk, "product": None}])
    assert "tax_id" not in mcp_client.call("read_customer", id=sale.customer_id)
    assert_not_queryable(mcp_client, Sale, "customer__tax_id")


def test_excluded_model_is_hidden_as_an_inline(register_store, mcp_client, sale):
    register_store(exclude=["records.Item"])
    assert "items" not in mcp_client.read(Sale, sale.pk)["values"]
    assert "inlines" not in mcp_client.call("describe_model", Sale)


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"exclude": ["customer__region"]}, "customer__region__name"),
        ({"exclude": ["items__quantity"]}, "items__quantity"),
        ({"exclude": ["items"]}, "items"),
        ({"fields": ["name"]}, "items"),
        ({"fields": ["name"]}, "customer__name"),
        ({}, "customer__api_key"),
    ],
)
def test_options_of_the_first_model_limit_its_paths(
    register_store, server, site, mcp_client, options, path
):
    register_store()
    server.register_admin(Sale, site=site, listed=False, **options)
    assert_not_queryable(mcp_client, Sale, path)


def test_json_field_is_redacted_and_has_no_lookups(register_store, mcp_client):
    register_store()
    Product.objects.create(name="pen", details={"token": "abc", "size": 2})
    assert mcp_client.search(Product, fields=["details"])[0]["details"] == {
        "token": "[hidden]",
        "size": 2,
    }
    for name in ("details__token", "details__icontains", "details"):
        assert "Valid: isnull." in mcp_client.get_error(
            "search_records", Product, filters={name: "abc"}
        )
    assert "no order" in mcp_client.get_error("search_records", Product, ordering="details")
    assert "type" in mcp_client.get_error("summarize_records", Product, group_by=["details"])


def test_default_list_filter_does_not_hide_related_rows(register_store, mcp_client):
    class NobodyFilter(admin.SimpleListFilter):
        title = parameter_name = "everybody"

        def lookups(self, request, model_admin):
            return [("1", "Yes")]

        def queryset(self, request, queryset):
            return queryset if self.value() else queryset.filter(name="")

    register_store({Customer: {"list_filter": [NobodyFilter]}})
    assert mcp_client.search(Customer) == []
    assert mcp_client.search_names(Sale, filters={"customer__name": "ada"}) == ["first"]
