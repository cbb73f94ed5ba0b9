"""What a tool publishes for a handler, an action or a serializer that the project wrote."""

import django
import pytest
from django.contrib import admin
from django.core.exceptions import ImproperlyConfigured
from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import filters, generics, serializers
from rest_framework.decorators import action
from rest_framework.response import Response
from rest_framework.views import APIView

from mcp_pagination.checks import check_servers
from tests.fields.models import Member, Part, Record
from tests.helpers import get_error_text, get_structured_content, get_tool


class RefundSerializer(serializers.Serializer):
    amount = serializers.IntegerField()


class MemberSerializer(serializers.ModelSerializer):
    class Meta:
        model = Member
        fields = ["id", "name", "number"]


def create_refund_action(**options):
    def refund(self, request):
        return Response({"data": request.data})

    return action(["post"], detail=False, **options)(refund)


def get_properties(mcp_client, name):
    return get_tool(mcp_client, name)["inputSchema"]["properties"]


def get_check_messages(check_id):
    return [message.msg for message in check_servers() if message.id.endswith(check_id)]


@pytest.fixture(autouse=True)
def _use_spectacular(settings):
    settings.REST_FRAMEWORK = {"DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema"}


@pytest.mark.parametrize("origin", ["action", "extend_schema", "option", "get_serializer_class"])
def test_declared_serializer_defines_the_arguments(mcp_client, register_view, origin):
    attributes, options = {"refund": create_refund_action()}, {"writes": ["refund"]}
    if origin == "action":
        attributes["refund"] = create_refund_action(serializer_class=RefundSerializer)
    elif origin == "extend_schema":
        extend_schema(request=RefundSerializer)(attributes["refund"])
    elif origin == "option":
        options["input_serializers"] = {"refund": RefundSerializer}
    else:
        attributes["get_serializer_class"] = lambda self: (
            RefundSerializer if self.action == "refund" else MemberSerializer
        )
    register_view(MemberSerializer, options, **attributes)
    assert list(get_properties(mcp_client, "refund_view")) == ["amount", "idempotency_key"]
    result = mcp_client.call_tool("refund_view", {"amount": "5"})
    assert get_structured_content(result) == {"data": {"amount": 5}}
    assert "Unknown argument 'name'" in get_error_text(
        mcp_client.call_tool("refund_view", {"name": "a"})
    )
    assert get_check_messages("W008") == []


@pytest.mark.parametrize("origin", ["extend_schema", "option"])
def test_many_serializer_takes_items(mcp_client, register_view, origin):
    refund, options = create_refund_action(), {"writes": ["refund"]}
    if origin == "option":
        options["input_serializers"] = {"refund": RefundSerializer(many=True)}
    else:
        extend_schema(request=RefundSerializer(many=True))(refund)
    register_view(MemberSerializer, options, refund=refund)
    assert list(get_properties(mcp_client, "refund_view")["items"]["items"]["properties"]) == [
        "amount"
    ]
    result = mcp_client.call_tool("refund_view", {"items": [{"amount": "5"}]})
    assert get_structured_content(result) == {"data": [{"amount": 5}]}


def test_undeclared_handler_gets_arguments_as_sent(server, mcp_client):
    class AddToBasket(APIView):
        serializer_class = MemberSerializer

        def post(self, request):
            """Add a product to the basket."""
            return Response({"data": request.data})

    server.register_view(AddToBasket, writes=["post"])
    tool = get_tool(mcp_client, "post_add_to_basket")
    assert (tool["description"], list(tool["inputSchema"]["properties"])) == (
        "Add a product to the basket.",
        ["idempotency_key"],
    )
    arguments = {"url": "a", "quantity": "2", "note": "", "options": None}
    assert get_structured_content(mcp_client.call_tool("post_add_to_basket", arguments)) == {
        "data": arguments
    }
    (message,) = get_check_messages("W008")
    assert "input_serializers={'post': ...}" in message


def test_overridden_create_also_gets_undeclared_arguments(mcp_client, register_view):
    register_view(MemberSerializer, create=lambda self, request: Response({"data": request.data}))
    assert "required" not in get_tool(mcp_client, "create_view")["inputSchema"]
    result = mcp_client.call_tool("create_view", {"number": "1", "code": "2"})
    assert get_structured_content(result) == {"data": {"number": 1, "code": "2"}}


def test_unknown_key_of_an_option_is_rejected(register_view):
    with pytest.raises(ImproperlyConfigured, match="`input_serializers` has 'refnd'"):
        register_view(MemberSerializer, {"input_serializers": {"refnd": None}})


def test_undeclared_query_parameter_must_be_read(mcp_client, register_view, members):
    def get_queryset(self):
        return Member.objects.filter(name__startswith=self.request.query_params.get("prefix", ""))

    register_view(MemberSerializer, get_queryset=get_queryset)
    assert "prefix" not in get_properties(mcp_client, "search_view")
    assert [item["name"] for item in mcp_client.list_all("tool:search_view", prefix="B")] == ["Bob"]
    for name in ("prefx", "format"):
        assert f"Unknown argument {name!r}" in get_error_text(
            mcp_client.call_tool("search_view", {name: "B"})
        )


def test_extend_schema_declares_query_parameters(mcp_client, register_view):
    def list_members(self, request):
        return Response([{"region": request.query_params["region"]}])

    register_view(MemberSerializer, {"key": "plain"}, list=list_members)
    assert "query_parameters=[...]" in get_check_messages("W008")[0]
    extend_schema(parameters=[OpenApiParameter("region", description="A code.")])(list_members)
    assert get_check_messages("W008") == []
    assert get_properties(mcp_client, "search_plain")["region"]["description"] == "A code."
    assert mcp_client.list_all("tool:search_plain", region="eu") == [{"region": "eu"}]


def test_hyperlinked_item_has_the_id_that_read_takes(mcp_client, register_view, members):
    class LinkedSerializer(serializers.HyperlinkedModelSerializer):
        class Meta:
            model = Member
            fields = ["url", "name"]

    register_view(LinkedSerializer)
    item = mcp_client.list_all("tool:search_view")[1]
    assert get_structured_content(mcp_client.call_tool("read_view", {"id": item["id"]})) == item
    result = mcp_client.call_tool("update_view", item | {"name": "Bo"})
    assert get_structured_content(result) == item | {"name": "Bo"}


def test_self_nesting_serializer_is_listed(mcp_client, register_view):
    class PartSerializer(serializers.ModelSerializer):
        class Meta:
            model = Part
            fields = ["id", "name"]

        def get_fields(self):
            return super().get_fields() | {"children": PartSerializer(many=True, required=False)}

    register_view(PartSerializer)
    assert (
        "same fields"
        in get_properties(mcp_client, "create_view")["children"]["items"]["description"]
    )
    root = Part.objects.create(record=Record.objects.create(), name="root")
    root.children.create(record=root.record, name="leaf")
    assert get_tool(mcp_client, "search_view")["outputSchema"]
    assert mcp_client.list_all("tool:search_view")[0]["children"][0]["name"] == "leaf"


@pytest.mark.skipif(django.VERSION < (6, 1), reason="needs change-form actions")
def test_change_form_action_takes_one_id(mcp_client, register_admin, members):
    @admin.action(permissions=["change"], location=admin.ActionLocation.CHANGE_FORM)
    def rename(model_admin, request, queryset):
        queryset.update(name="Renamed")

    register_admin(Member, writes=["rename"], actions=[rename])
    assert list(get_properties(mcp_client, "rename_admin")) == ["id", "idempotency_key"]
    get_structured_content(mcp_client.call_tool("rename_admin", {"id": members[1].pk}))
    assert list(Member.objects.order_by("pk").values_list("name", flat=True)) == ["Ada", "Renamed"]
    assert get_check_messages("W009") == []


def test_action_without_permissions_is_reported(register_admin):
    def rename(model_admin, request, queryset):
        queryset.update(name="Renamed")

    register_admin(Member, writes=["rename"], actions=[rename])
    (message,) = get_check_messages("W009")
    assert "'rename' has no `permissions`" in message


def test_views_of_one_model_have_distinct_descriptions(server, mcp_client, set_urlpatterns):
    attributes = {"queryset": Member.objects.all(), "serializer_class": MemberSerializer}
    views = {
        name: type(name, (generics.RetrieveAPIView,), attributes | {"__doc__": docstring})
        for name, docstring in {
            "Member": None,
            "Fee": None,
            "Card": "Its card.",
            "Rank": "Old.",
        }.items()
    }
    set_urlpatterns(
        path("mcp", server.urls),
        *(path(f"<pk>/{name.lower()}", view.as_view()) for name, view in views.items()),
    )
    for name, view in views.items():
        server.register_view(view, description={"read": "Its rank."} if name == "Rank" else None)
    descriptions = [get_tool(mcp_client, f"read_{name.lower()}")["description"] for name in views]
    assert [
        text.partition("\n")[0].removeprefix("Read one member in full.") for text in descriptions
    ] == [
        "",
        " It calls GET /<pk>/fee.",
        " Its card.",
        " Its rank.",
    ]


def test_search_prefixes_are_not_described(mcp_client, register_view):
    register_view(
        MemberSerializer, filter_backends=[filters.SearchFilter], search_fields=["$name", "^number"]
    )
    assert get_properties(mcp_client, "search_view")["search"]["description"].endswith(
        ": name, number."
    )


def test_key_clash_names_both_models(server):
    server.register_admin(Member, key="rows")
    server.register_admin(Part, key="rows")
    message = get_check_messages("E003")[0]
    assert "the admin of fields.Member and the admin of fields.Part. Pass another key=" in message
