"""Values that a field could store wrongly, or that could not be sent."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import jsonschema
import pytest
from django import forms
from django.contrib import admin
from django.contrib.admin.helpers import ActionForm
from django.utils import translation
from djmoney.money import Money
from drf_writable_nested import WritableNestedModelSerializer
from rest_framework import generics, serializers
from rest_framework.permissions import BasePermission

from tests.factories import UserFactory
from tests.fields.models import Member, Part, Record, Setting
from tests.helpers import (
    build_legacy_request,
    get_error_text,
    get_structured_content,
    get_tool,
    post,
)


def create_serializer(*names, model=Record, base=serializers.ModelSerializer, **fields):
    meta = type("Meta", (), {"model": model, "fields": [*names, *fields]})
    return type("Serializer", (base,), {"Meta": meta, **fields})


@pytest.fixture
def record(db):
    return Record.objects.create()


@pytest.fixture
def update(mcp_client, record):
    """Updates `record` through the tools with this key, and returns it as it is then stored."""

    def update(key, **arguments):
        get_structured_content(
            mcp_client.call_tool(f"update_{key}", {"id": record.pk, **arguments})
        )
        return Record.objects.get(pk=record.pk)

    return update


@pytest.fixture
def reject(mcp_client, record):
    """Sends an update of `record` that must fail, and returns the error's text."""
    return lambda key, **arguments: get_error_text(
        mcp_client.call_tool(f"update_{key}", {"id": record.pk, **arguments})
    )


@pytest.fixture
def _use_german_numbers(settings):
    settings.USE_THOUSAND_SEPARATOR = True
    with translation.override("de"):
        yield


def test_id_means_one_row_with_to_field(mcp_client, register_admin, members, update):
    register_admin(list_display=["id", "member"], list_filter=["member"])
    ada, bob = members
    adas_record = Record.objects.create(member=ada)
    Record.objects.bulk_create([Record(member=bob), Record(member=bob)])
    (item,) = mcp_client.list_all("tool:search_admin", member=ada.pk)
    assert item == {"id": adas_record.pk, "member": {"id": ada.pk, "label": "Ada"}}
    data = get_structured_content(mcp_client.call_tool("read_admin", {"id": adas_record.pk}))
    assert data["member"] == item["member"]
    groups = mcp_client.list_all("tool:summarize_admin", group_by=["member"], member__isnull=False)
    assert groups == [{"member": ada.pk, "count": 1}, {"member": bob.pk, "count": 2}]
    assert update("admin", member=item["member"]["id"]).member == ada
    assert update("admin", member={"id": bob.pk, "label": "Bob"}).member == bob


def test_source_describes_to_field_value_by_its_name(server, mcp_client):
    server.paged_tool(name="records", model=Record, fields=["member"])(
        lambda request: Record.objects.all()
    )
    item_schema = get_tool(mcp_client, "records")["outputSchema"]["properties"]["items"]["items"]
    assert "The number of the member" in item_schema["properties"]["member"]["description"]


def test_json_text_is_parsed_and_empty_string_is_unset(key, update, reject):
    assert update(key, json='{"teeth": 12}').json == {"teeth": 12}
    assert update(key, json="").json == {"teeth": 12}
    assert update(key, json="[draft] saw").json == "[draft] saw"
    assert "'json' is not valid JSON" in reject(key, json='{"teeth": ')


@pytest.mark.parametrize(
    "number", ["1234567890123456.789", "1234567890123456.8", "1.0000000000000000001"]
)
def test_decimal_number_that_a_float_cannot_hold_is_rejected(key, record, number):
    arguments = {"id": record.pk, "decimal": "NUMBER"}
    message = build_legacy_request("tools/call", name=f"update_{key}", arguments=arguments)
    body = json.dumps(message).replace('"NUMBER"', number).encode()
    result = post(body, UserFactory(is_staff=True, is_superuser=True)).json()["result"]
    assert get_error_text(result) == "Argument 'decimal' may have been rounded. Send it as text."


@pytest.mark.usefixtures("_use_german_numbers")
@pytest.mark.parametrize("value", ["1.125", 1.125])
def test_decimal_argument_has_no_locale(register_admin, register_view, update, value):
    register_view(create_serializer("id", decimal=serializers.DecimalField(12, 3, localize=True)))
    assert update("view", decimal=value).decimal == Decimal("1.125")
    assert update("view", decimal="1,125").decimal == Decimal("1.125")  # As the read returns it.
    form = forms.modelform_factory(Record, fields=["decimal"], localized_fields="__all__")
    register_admin(form=form)
    assert update("admin", decimal=None).decimal is None
    assert update("admin", decimal=value).decimal == Decimal("1.125")


@pytest.mark.usefixtures("_use_german_numbers")
def test_action_arguments_have_no_locale(mcp_client, register_admin, record):
    class RepriceForm(ActionForm):
        factor = forms.DecimalField(localize=True)
        day = forms.DateField(input_formats=["%d/%m/%Y"])

    @admin.action(permissions=["change"])
    def reprice(model_admin, request, queryset):
        form = RepriceForm(request.POST)
        form.is_valid()
        queryset.update(decimal=form.cleaned_data["factor"], date=form.cleaned_data["day"])

    register_admin(writes=["reprice"], actions=[reprice], action_form=RepriceForm)
    arguments = {"ids": [record.pk], "factor": "1.125", "day": "2027-03-04"}
    get_structured_content(mcp_client.call_tool("reprice_admin", arguments))
    assert Record.objects.values_list("decimal", "date").get() == (
        Decimal("1.125"),
        date(2027, 3, 4),
    )


@pytest.mark.parametrize("value", [["hand tools"], '["hand tools"]'])
def test_tags_are_a_list_of_names(mcp_client, key, record, update, value):
    assert list(update(key, tags=value).tags.names()) == ["hand tools"]
    data = get_structured_content(mcp_client.call_tool(f"read_{key}", {"id": record.pk}))
    assert data["tags"] == ["hand tools"]


def test_admin_accepts_tag_string_and_rejects_inexpressible_tag(register_admin, update, reject):
    register_admin()
    assert sorted(update("admin", tags="saw, hand tools").tags.names()) == ["hand tools", "saw"]
    assert reject("admin", tags=['12" saw', 'a"b']).startswith("tags: ")


def test_create_uses_database_defaults(mcp_client, register_admin, members):
    register_admin(Setting)
    assert get_tool(mcp_client, "create_admin")["inputSchema"]["required"] == ["name"]
    get_structured_content(mcp_client.call_tool("create_admin", {"name": "a"}))
    get_structured_content(
        mcp_client.call_tool(
            "create_admin", {"name": "b", "is_active": False, "label": "", "weight": 0}
        )
    )
    queryset = Setting.objects.filter(created__isnull=False, member=1).order_by("name")
    assert list(queryset.values_list("is_active", "label", "retries", "weight")) == [
        (True, "none", 3, 7),
        (False, "", 3, 0),
    ]


def test_view_create_uses_database_defaults(mcp_client, register_view, members):
    register_view(create_serializer("name", "is_active", "label", "retries", model=Setting))
    required = get_tool(mcp_client, "create_view")["inputSchema"]["required"]
    arguments = {"name": "a"} | ({"is_active": True} if "is_active" in required else {})
    data = get_structured_content(mcp_client.call_tool("create_view", arguments))
    assert data == {"name": "a", "is_active": True, "label": "none", "retries": 3}


def test_nested_list_is_described_as_replaced(mcp_client, register_view, record, update):
    parts = create_serializer("id", "name", model=Part)(many=True)
    register_view(create_serializer("id", base=WritableNestedModelSerializer, parts=parts))
    schema = get_tool(mcp_client, "update_view")["inputSchema"]["properties"]["parts"]
    assert "It replaces the whole list" in schema["description"]
    first, second = (Part.objects.create(record=record, name=name) for name in (" a ", "b"))
    update("view", **get_structured_content(mcp_client.call_tool("read_view", {"id": record.pk})))
    assert list(Part.objects.order_by("pk").values_list("pk", "name")) == [
        (first.pk, " a "),
        (second.pk, "b"),
    ]
    assert list(update("view", parts=[{"id": second.pk, "name": "c"}]).parts.all()) == [second]


def test_amount_and_currency_change_independently(key, update):
    assert update(key, price="1.50", price_currency="EUR").price == Money("1.50", "EUR")
    assert update(key, price=2).price == Money(2, "EUR")
    assert update(key, price_currency="GBP").price == Money(2, "GBP")
    assert update(key, price=None).price is None


def test_admin_accepts_money_as_a_pair(register_admin, update):
    register_admin()
    assert update("admin", price=["3.00", "EUR"]).price == Money(3, "EUR")


def test_iso_values_are_accepted_whatever_the_input_formats(register_view, update):
    register_view(
        create_serializer(
            date_time=serializers.DateTimeField(input_formats=["%Y-%m-%d %H:%M"]),
            date=serializers.DateField(input_formats=["%d/%m/%Y"]),
            time=serializers.TimeField(input_formats=["%I %p"]),
        )
    )
    record = update("view", date_time="2027-03-04 10:30", date="2027-03-04", time="14:30")
    expected = (datetime(2027, 3, 4, 9, 30, tzinfo=UTC), date(2027, 3, 4), time(14, 30))
    assert (record.date_time, record.date, record.time) == expected


@pytest.mark.parametrize("hour", [0, 1])
def test_repeated_hour_is_accepted_with_an_offset(key, update, hour):
    record = update(key, date_time=f"2027-10-31T0{hour}:30:00Z")
    assert record.date_time == datetime(2027, 10, 31, hour, 30, tzinfo=UTC)


def test_time_with_an_offset_is_rejected(key, reject):
    assert reject(key, time="10:00:00+02:00").startswith("time: ")


def test_null_is_valid_under_the_published_schema(mcp_client, key, record):
    schema = get_tool(mcp_client, f"update_{key}")["inputSchema"]
    names = [
        name
        for name, field in schema["properties"].items()
        if "Null clears it" in field.get("description", "")
    ]
    assert {"choice", "decimal", "json", "member"} <= set(names)
    jsonschema.validate({"id": record.pk} | dict.fromkeys(names), schema)


def test_null_resets_a_required_column_to_its_default(register_admin, update):
    register_admin()
    assert update("admin", document={"a": 1}).document == {"a": 1}
    assert update("admin", document=None).document == {}


def test_unknown_field_class_gets_its_argument_untouched(
    mcp_client, register_admin, register_view, update
):
    class PointField(serializers.Field):
        def to_internal_value(self, data):
            return data

        to_representation = to_internal_value

    register_admin(form=type("Form", (forms.ModelForm,), {"json": forms.Field(required=False)}))
    for value in ({"x": "1"}, [1, 2], 5, "[1]"):
        assert update("admin", json=value).json == value
    register_view(create_serializer(json=PointField()))
    assert (
        "Any JSON"
        in get_tool(mcp_client, "update_view")["inputSchema"]["properties"]["json"]["description"]
    )
    for value in ({"x": "1"}, [1, 2], 5, "[1]"):
        assert update("view", json=value).json == value


def test_changed_value_of_a_read_only_field_is_rejected(register_admin, update, reject):
    register_admin(readonly_fields=["char"])
    assert update("admin", char="", integer=1).integer == 1
    for value in ("b", None):
        assert reject("admin", char=value).startswith("'char' cannot be set.")


def test_function_tool_accepts_what_its_serializer_returned(server, mcp_client):
    serializer_class = create_serializer("id", "char", "file", "integer")

    @server.tool(input_serializer=serializer_class, updates=lambda request: Record.objects.all())
    def update_record(request, serializer):
        serializer.save()

    record = Record.objects.create(char=" a ", integer=1)
    data = serializer_class(Record.objects.get()).data
    assert not mcp_client.call_tool("update_record", data | {"integer": 2}).get("isError")
    assert Record.objects.values_list("pk", "char", "integer").get() == (record.pk, " a ", 2)


def test_put_only_view_keeps_values_that_cleaning_would_alter(server, mcp_client):
    serializer_class = create_serializer(
        "id", "char", date_time=serializers.DateTimeField(format="%Y-%m-%d %H:%M")
    )
    attributes = {"queryset": Record.objects.all(), "serializer_class": serializer_class}
    view = type(
        "View",
        (generics.RetrieveUpdateAPIView,),
        attributes | {"http_method_names": ["get", "put"]},
    )
    server.register_view(view, key="view", writes=["update"])
    values = {"char": " a ", "date_time": datetime(2027, 1, 1, 1, 1, 30, tzinfo=UTC)}
    data = get_structured_content(
        mcp_client.call_tool("read_view", {"id": Record.objects.create(**values).pk})
    )
    get_structured_content(mcp_client.call_tool("update_view", data))
    assert Record.objects.values(*values).get() == values


def test_validate_receives_unchanged_values(register_view, record, members, update):
    serializer_class, received = create_serializer("char", "text", "members"), {}
    serializer_class.validate = lambda self, attrs: received.update(attrs) or attrs
    register_view(serializer_class)
    Record.objects.update(text="x\n")
    record.members.set(members[:1])
    update("view", char="b", text="x\n", members=[1])
    assert received == {"char": "b", "text": "x\n", "members": [members[0]]}


@pytest.mark.parametrize("can_read", [True, False])
def test_read_only_value_is_compared_only_if_readable(server, mcp_client, record, can_read):
    def create_view(base, *names, **attributes):
        attributes |= {
            "queryset": Record.objects.all(),
            "serializer_class": create_serializer(*names),
        }
        return type("View", (base,), attributes)

    permission = type(
        "Permission", (BasePermission,), {"has_object_permission": lambda *args: can_read}
    )
    read_view = create_view(
        generics.RetrieveAPIView, "char", "integer", permission_classes=[permission]
    )
    server.register_view(
        read_view, create_view(generics.UpdateAPIView, "char"), key="view", writes=["update"]
    )
    Record.objects.update(integer=5)
    results = [
        mcp_client.call_tool("update_view", {"id": record.pk, "integer": guess}) for guess in (4, 5)
    ]
    assert [bool(result.get("isError")) for result in results] == [True, not can_read]


@pytest.mark.parametrize("to_field_name", ["number", "name"])
def test_form_with_to_field_name_keeps_its_relation(
    mcp_client, register_admin, record, members, update, to_field_name
):
    field = forms.ModelChoiceField(Member.objects.all(), to_field_name=to_field_name)
    register_admin(form=type("Form", (forms.ModelForm,), {"owner": field}))
    Record.objects.update(owner=members[0])
    data = get_structured_content(mcp_client.call_tool("read_admin", {"id": record.pk}))
    assert data["owner"] == {"id": 1, "label": "Ada"}
    assert update("admin", char="x").owner == members[0]
    assert update("admin", owner=2).owner == members[1]


def test_action_receives_false_and_files(mcp_client, register_admin, record):
    class ImportForm(ActionForm):
        is_final = forms.NullBooleanField()
        attachment = forms.FileField(required=False)

    @admin.action(permissions=["change"])
    def load(model_admin, request, queryset):
        form = ImportForm(request.POST, request.FILES)
        form.is_valid()
        queryset.update(
            null_boolean=form.cleaned_data["is_final"],
            text=form.cleaned_data["attachment"].read().decode(),
        )

    register_admin(writes=["load"], actions=[load], action_form=ImportForm)
    arguments = {
        "ids": [record.pk],
        "is_final": False,
        "attachment": {"name": "a.txt", "base64": "YWI="},
    }
    get_structured_content(mcp_client.call_tool("load_admin", arguments))
    assert Record.objects.values_list("null_boolean", "text").get() == (False, "ab")


def test_optional_part_of_a_multi_value_field_may_be_null(
    mcp_client, register_admin, record, update
):
    class PairWidget(forms.MultiWidget):
        def decompress(self, value):
            return value or [None, None]

    class PairField(forms.MultiValueField):
        def compress(self, data_list):
            return data_list

    parts = [forms.CharField(), forms.IntegerField(required=False)]
    field = PairField(parts, require_all_fields=False, widget=PairWidget([forms.TextInput] * 2))
    register_admin(form=type("Form", (forms.ModelForm,), {"json": field}))
    assert update("admin", json=["a", "2"]).json == ["a", 2]
    assert update("admin", json=["a", None]).json == ["a", None]
