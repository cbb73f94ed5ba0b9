"""Schemas and arguments for callables, pydantic types, model fields, serializers and filters."""

import base64
import copy
import dataclasses
import functools
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal
from uuid import UUID, uuid4

import django_filters as filters
import pydantic
import pytest
from asgiref.sync import sync_to_async
from django.db.models import QuerySet
from jsonschema_rs import validate
from rest_framework import serializers

from tests.factories import AuthorFactory
from tests.helpers import (
    assert_rpc_error,
    get_error_text,
    get_structured_content,
    get_text,
    get_tool,
)
from tests.library.models import Article, Author, Order, Sample

if TYPE_CHECKING:
    from decimal import Context as Unimported

UNSAFE_INTEGER = 9007199254740993


def scale_value(request, value: int, factor: int = 1) -> Unimported:
    """Scale a value."""
    return str(value * factor)


async def scale_value_async(request, value: int, factor: int = 1):
    """Scale a value."""
    return str(value * factor)


class Scaler:
    """Scale a value."""

    def __call__(self, request, value: int):
        return str(value * 3)

    async def scale_async(self, request, value: int):
        """Scale a value."""
        return str(value * 3)


def wrap_function(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(scale_value, factor=3),
        functools.partial(wrap_function(scale_value_async), factor=3),
        functools.update_wrapper(functools.partial(scale_value, factor=3), scale_value),
        functools.partial(Scaler.__call__, Scaler()),
        functools.partial(sync_to_async(scale_value), factor=3),
        Scaler(),
        Scaler().scale_async,
    ],
)
def test_common_callables_can_be_tools(server, mcp_client, function):
    server.tool(function)
    (tool,) = mcp_client.list_all("tools/list")
    assert tool.get("description", "Scale a value.") == "Scale a value."
    assert tool["inputSchema"]["properties"] == {"value": {"type": "integer"}}
    assert get_text(mcp_client.call_tool(tool["name"], {"value": 2})) == "6"
    assert "factor" in get_error_text(mcp_client.call_tool(tool["name"], {"value": 2, "factor": 9}))


def test_awaitable_permission_result_is_awaited(server, mcp_client):
    async def deny_access(request):
        return False

    server.tool(scale_value, has_permission=lambda request: deny_access(request))
    assert mcp_client.list_all("tools/list") == []


class Address(pydantic.BaseModel):
    city: str = pydantic.Field(min_length=2, description="Where.")
    post_code: int | None = pydantic.Field(None, alias="postCode")


def test_pydantic_types_are_arguments_and_results(server, mcp_client):
    @server.tool
    def create_shipment(
        request,
        to: Address,
        count: Annotated[int, pydantic.Field(ge=1)],
        days: int = pydantic.Field(2, le=9),
    ) -> list[Address]:
        return [to] * count * days

    server.tool(name="bare")(lambda request: Address(city="Rome"))
    tool = get_tool(mcp_client, "create_shipment")
    assert tool["inputSchema"]["properties"]["count"]["minimum"] == 1
    result = get_structured_content(
        mcp_client.call_tool(
            "create_shipment", {"to": {"city": "Oslo", "postCode": "5"}, "count": "1"}
        )
    )
    assert result == {"result": [{"city": "Oslo", "postCode": 5}] * 2}
    validate(tool["outputSchema"], result)
    assert "count" in get_error_text(
        mcp_client.call_tool("create_shipment", {"to": {"city": "Oslo"}, "count": -500})
    )
    assert "to.city" in get_error_text(
        mcp_client.call_tool("create_shipment", {"to": {"city": "x"}, "count": 1})
    )
    assert get_structured_content(mcp_client.call_tool("bare")) == {
        "city": "Rome",
        "postCode": None,
    }


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


def test_pydantic_factories_naive_datetimes_and_tagged_unions_are_supported(server, mcp_client):
    @server.tool
    def create_note(
        request,
        at: pydantic.NaiveDatetime,
        pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")],
        key: UUID = pydantic.Field(default_factory=uuid4),  # noqa: B008
    ):
        return {"at": at, "key": key}

    arguments = {"at": "2026-01-01T10:00:00", "pet": {"kind": "cat"}}
    first, second = (
        get_structured_content(mcp_client.call_tool("create_note", arguments)) for _ in range(2)
    )
    assert (first["at"], first["key"] == second["key"]) == (arguments["at"], False)
    assert "livs" in get_error_text(
        mcp_client.call_tool("create_note", arguments | {"pet": {"kind": "cat", "livs": 3}})
    )


def test_large_integers_are_strings_in_arguments_and_results(server, mcp_client):
    @server.tool
    def get_id(request, id: int) -> dict[str, int]:
        return {"id": id, "small": 2**53 - 1}

    @server.paged_tool(fields=["big"])
    def list_samples(request):
        return Sample.objects.all()

    Sample.objects.create(big=-UNSAFE_INTEGER)
    for name, arguments, expected in [
        ("get_id", {"id": str(UNSAFE_INTEGER)}, {"id": str(UNSAFE_INTEGER), "small": 2**53 - 1}),
        ("list_samples", {}, {"items": [{"big": str(-UNSAFE_INTEGER)}]}),
    ]:
        assert get_structured_content(mcp_client.call_tool(name, arguments)) == expected
        validate(get_tool(mcp_client, name)["outputSchema"], expected)
    assert "as text" in get_error_text(
        mcp_client.call_tool("get_id", {"id": float(UNSAFE_INTEGER)})
    )


def test_columns_have_types_labels_choices_and_help(server, mcp_client):
    @server.paged_tool(fields=["status", "total", "customer", "customer__name", "zone"])
    def list_orders(request) -> QuerySet[Order]:
        return Order.objects.order_by("id")

    Order.objects.create()
    schema = get_tool(mcp_client, "list_orders")["outputSchema"]
    columns = schema["properties"]["items"]["items"]["properties"]
    assert columns["status"] == {
        "type": "string",
        "description": "Status. One of: n = New, p = Paid, s = Sent.",
    }
    assert columns["total"]["description"] == "Amount due. With tax."
    assert columns["customer"]["description"] == "Customer. The id of the author."
    assert columns["customer__name"]["type"] == ["string", "null"]
    page = get_structured_content(mcp_client.call_tool("list_orders"))
    assert page["items"][0]["zone"] == "Europe/London"
    validate(schema, page)


class ArticleEditSerializer(serializers.ModelSerializer):
    class Meta:
        model = Article
        fields = ["title", "summary", "author", "attachment", "status"]

    def get_fields(self):
        fields = super().get_fields()
        if not self.context["request"].user.is_staff:
            del fields["status"]
        return fields


@pytest.fixture
def received_fields(server):
    received_fields = {}
    server.tool(name="edit", input_serializer=ArticleEditSerializer)(
        lambda request, **fields: received_fields.update(fields)
    )
    return received_fields


def test_null_clears_only_nullable_fields(mcp_client, received_fields):
    mcp_client.call_tool("edit", {"summary": None, "author": None, "title": None})
    assert received_fields == {"summary": None, "author": None}
    assert "status" in get_error_text(mcp_client.call_tool("edit", {"status": 1}))


def test_file_argument_is_decoded_and_size_limited(mcp_client, received_fields, settings):
    file = {"name": "../a.txt", "base64": base64.b64encode(b"hello").decode()}
    mcp_client.call_tool("edit", {"attachment": file})
    assert (received_fields["attachment"].name, received_fields["attachment"].read()) == (
        "a.txt",
        b"hello",
    )
    assert "base64" in get_error_text(
        mcp_client.call_tool("edit", {"attachment": file | {"base64": "*"}})
    )
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 24_000
    assert "3,000 bytes" in str(get_tool(mcp_client, "edit")["inputSchema"])
    assert "3,000" in get_error_text(
        mcp_client.call_tool("edit", {"attachment": file | {"base64": "A" * 4004}})
    )


def test_serializer_can_read_undeclared_keys(server, mcp_client):
    class RenamingSerializer(serializers.Serializer):
        title = serializers.CharField()

        def to_internal_value(self, data):
            return super().to_internal_value({"title": data.get("headline"), **data})

    server.tool(name="echo", input_serializer=RenamingSerializer)(lambda request, title: title)
    assert get_text(mcp_client.call_tool("echo", {"headline": "Hi"})) == "Hi"


class OrderFilters(filters.FilterSet):
    code = filters.ChoiceFilter(choices=[("a", "First")], null_label="None")
    customer = filters.ModelChoiceFilter(queryset=Author.objects.all(), null_label="Nobody")
    buyers = filters.ModelMultipleChoiceFilter("customer", queryset=Author.objects.all())
    statuses = filters.MultipleChoiceFilter("status", choices=Order.Status.choices)
    amount = filters.LookupChoiceFilter(
        "total", field_class=filters.NumberFilter.field_class, lookup_choices=["exact", "gt"]
    )
    text = filters.LookupChoiceFilter("code", lookup_choices=["regex"])
    total = filters.RangeFilter()
    placed = filters.DateFromToRangeFilter()
    recent = filters.DateRangeFilter(field_name="placed")
    quantity = filters.TypedChoiceFilter(choices=[(1, "One"), (2, "Two")], coerce=int)
    gift = filters.ChoiceFilter("is_gift", choices=[(True, "Yes"), (False, "No")])
    is_gift = filters.BooleanFilter()
    sort = filters.OrderingFilter(fields=["total"])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"code": "null"}, ["2.00"]),
        ({"customer": "null"}, ["2.00"]),
        ({"statuses": "p"}, ["1.10"]),
        ({"amount": "1.10", "amount_lookup": "gt"}, ["2.00"]),
        ({"amount": 1.1, "amount_lookup": "exact"}, ["1.10"]),
        ({"amount": 1.1}, "lookup"),
        ({"amount": 1.1, "amount_lookup": "lt"}, "exact, gt"),
        ({"text": "(", "text_lookup": "regex"}, "regular expression"),
        ({"total_min": "1.11"}, ["2.00"]),
        ({"placed_before": "2020-01-01"}, []),
        ({"recent": "today"}, []),
        ({"quantity": "2"}, ["2.00"]),
        ({"gift": True}, ["1.10"]),
        ({"is_gift": "no"}, ["2.00"]),
        ({"sort": "-total"}, ["2.00", "1.10"]),
    ],
)
def test_common_filter_classes_filter_or_reject_arguments(
    mcp_client, register_orders, user, arguments, expected
):
    register_orders(filterset_class=OrderFilters)
    Order.objects.create(
        owner=user, code="a", total="1.1", customer=AuthorFactory(), status="p", is_gift=True
    )
    Order.objects.create(owner=user, total=2, quantity=2)
    result = mcp_client.call_tool("search_orders", arguments)
    if isinstance(expected, str):
        assert expected in get_error_text(result)
    else:
        assert [item["total"] for item in get_structured_content(result)["items"]] == expected


def test_filter_arguments_have_types_and_descriptions(mcp_client, register_orders):
    register_orders(filterset_fields={"status": ["in"], "customer": ["exact"], "total": ["gte"]})
    arguments = get_tool(mcp_client, "search_orders")["inputSchema"]["properties"]
    assert arguments["customer"] == {
        "type": "integer",
        "description": "Customer. The id of the author.",
    }
    assert arguments["status__in"]["items"]["enum"] == ["n", "p", "s"]
    assert "p = Paid" in arguments["status__in"]["description"]
    assert arguments["total__gte"]["description"].endswith("With tax.")


def test_malformed_ip_address_is_rejected_before_query(mcp_client, register_source):
    register_source(
        model=Sample,
        uri="net://{address}",
        name="{id}",
        text="{id}",
        filterset_fields=["address"],
        get_queryset=lambda self, request: Sample.objects.all(),
    )
    with assert_rpc_error(match="Unknown resource"):
        mcp_client.read_resource("net://1.2.3")
    assert "IP address" in get_error_text(
        mcp_client.call_tool("search_articles", {"address": "1.2.3"})
    )


@dataclasses.dataclass
class Box:
    size: tuple[int, int]
    label: str | None = None


class AllFieldsSerializer(serializers.ModelSerializer):
    extras = serializers.ListField()
    nested = ArticleEditSerializer(many=True)

    class Meta:
        model = Sample
        exclude = ["binary"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_generated_schemas_pass_the_model_vendors_converters(
    server, mcp_client, register_orders, register_source
):
    from agents.strict_schema import ensure_strict_json_schema
    from anthropic import transform_schema
    from google.genai._mcp_utils import mcp_to_gemini_tool
    from mcp.types import Tool

    register_orders(filterset_class=OrderFilters)
    register_source(
        search_fields=["title"], filterset_fields={"published": ["gte"], "tags": ["in"]}
    )
    server.tool(name="nothing")(lambda request: None)
    server.tool(name="serialized", input_serializer=AllFieldsSerializer)(
        lambda request, **fields: None
    )

    @server.tool
    def accept_hinted_arguments(
        request,
        box: Box,
        to: Address,
        anything: Any,
        pair: tuple[str, int],
        counts: dict[str, int],
        either: int | str,
        unit: Literal["a", "b"] | None = "a",
        moments: list[datetime | None] = (),
        day: date | None = None,
        wait: timedelta = timedelta(1),
        price: Decimal = Decimal(1),
        key: UUID | None = None,
    ):
        pass

    tools = mcp_client.list_all("tools/list")
    assert len(tools) == 8
    for tool in tools:
        schema = tool["inputSchema"]
        gemini_tool = mcp_to_gemini_tool(Tool.model_validate(copy.deepcopy(tool)))
        assert gemini_tool.function_declarations[0].name == tool["name"]
        for convert in (transform_schema, ensure_strict_json_schema):
            converted = convert(copy.deepcopy(schema))
            assert converted["properties"].keys() == schema["properties"].keys()
