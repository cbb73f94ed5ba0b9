"""Results and errors of function tools, and prompts and templates defined by functions."""

import json
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import msgspec
import pytest
from django import VERSION as django_version
from django.core import exceptions as django_exceptions, mail
from django.db import connection
from django.db.models import QuerySet
from django.http import Http404
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy
from rest_framework import exceptions as drf_exceptions

from mcp_pagination import Audio, EmbeddedResource, Image, ResourceContents, ResourceLink, ToolError
from mcp_pagination.testing import Client
from tests.helpers import assert_rpc_error, get_error_text, get_text
from tests.library.models import Article, Tag


class Point(msgspec.Struct):
    x: int
    label: str | None = None


@dataclass
class Tree:
    children: list[Tree]


def test_return_annotation_defines_output_schema_and_structured_content(server, mcp_client):
    @server.tool
    def get_point(request) -> Point:
        return Point(1)

    @server.tool
    def get_tree(request) -> Tree:
        return Tree([Tree([])])

    point_tool, tree_tool = mcp_client.list_all("tools/list")
    assert point_tool["outputSchema"]["required"] == ["x"]
    assert "Tree" in tree_tool["outputSchema"]["$defs"]
    result = mcp_client.call_tool("get_point")
    assert result["structuredContent"] == json.loads(get_text(result)) == {"x": 1, "label": None}
    assert mcp_client.call_tool("get_tree")["structuredContent"] == {
        "result": {"children": [{"children": []}]}
    }


@pytest.mark.parametrize(
    ("value", "expected_content"),
    [
        (None, []),
        (mark_safe("<b>"), [{"type": "text", "text": "<b>"}]),
        (gettext_lazy("Yes"), [{"type": "text", "text": "Yes"}]),
        (Image(b"a", "image/png"), [{"type": "image", "data": "YQ==", "mimeType": "image/png"}]),
        (
            ["Hear:", Audio(b"a", "audio/wav"), ResourceLink("x:y", "y")],
            [
                {"type": "text", "text": "Hear:"},
                {"type": "audio", "data": "YQ==", "mimeType": "audio/wav"},
                {"type": "resource_link", "uri": "x:y", "name": "y"},
            ],
        ),
        (
            EmbeddedResource(ResourceContents("x:y", text="")),
            [{"type": "resource", "resource": {"uri": "x:y", "text": ""}}],
        ),
    ],
)
def test_content_results_have_no_structured_content(server, mcp_client, value, expected_content):
    server.tool(name="t")(lambda request: value)
    result = mcp_client.call_tool("t")
    assert result["content"] == expected_content
    assert "structuredContent" not in result


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ToolError("No stock."), "No stock."),
        (django_exceptions.ValidationError({"title": "Too long."}), "title: Too long."),
        (django_exceptions.ValidationError("Wrong."), "Wrong."),
        (django_exceptions.PermissionDenied(), "Permission denied."),
        (Http404("No Article matches the query."), "Not found."),
        (Article.DoesNotExist("secret"), "Not found."),
        (drf_exceptions.ValidationError({"a": {"b": ["Bad."]}}), "a.b: Bad."),
        (drf_exceptions.PermissionDenied("Not yours."), "Not yours."),
        (drf_exceptions.NotFound(), "Not found."),
    ],
)
def test_expected_errors_become_error_results_and_are_rolled_back(
    server, mcp_client, error, message
):
    @server.tool
    def fail(request):
        Tag.objects.create(name="partial")
        raise error

    assert get_error_text(mcp_client.call_tool("fail")) == message
    assert not Tag.objects.exists()


def raise_runtime_error():
    raise RuntimeError("the password is hunter2")


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("atomic_requests", [False, True])
@pytest.mark.parametrize(
    "get_result",
    [
        raise_runtime_error,
        lambda: Tag(name="hunter2"),
        lambda: "hunter2",
        lambda: Tag.objects.create(name=None),
    ],
    ids=["raises", "returns an instance", "violates its schema", "database error"],
)
def test_unexpected_errors_are_reported_rolled_back_and_hidden_from_client(
    server, user, settings, monkeypatch, atomic_requests, get_result
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    settings.ADMINS = ["admin@example.com" if django_version >= (6,) else ("", "admin@example.com")]

    @server.tool
    def fail(request) -> int:
        Tag.objects.create(name="partial")
        return get_result()

    with assert_rpc_error(-32603, match=r"^Internal error\.$"):
        Client(user, server=server, raise_request_exception=False).call_tool("fail")
    assert not Tag.objects.exists()
    assert ["Traceback" in message.body for message in mail.outbox] == [True]


def test_output_schema_can_be_explicit_or_absent(server, mcp_client):
    schema = {"type": "array", "items": {"type": "string"}}
    server.tool(name="explicit", output_schema=schema)(lambda request: ["a"])

    @server.tool
    def list_tags(request) -> QuerySet:
        return Tag.objects.values("name")

    Tag.objects.create(name="a")
    explicit_tool, schemaless_tool = mcp_client.list_all("tools/list")
    assert (explicit_tool["outputSchema"]["properties"], "outputSchema" in schemaless_tool) == (
        {"result": schema},
        False,
    )
    assert mcp_client.call_tool("explicit")["structuredContent"] == {"result": ["a"]}
    assert mcp_client.call_tool("list_tags")["structuredContent"] == {"result": [{"name": "a"}]}


def test_resource_read_can_return_multiple_contents(server, mcp_client):
    contents = [ResourceContents("x:y#1", "one"), ResourceContents("x:y#2", blob=b"a")]
    server.resource("x:y", name="both")(lambda request: contents)
    assert mcp_client.read_resource("x:y")["contents"] == [
        {"uri": "x:y#1", "text": "one"},
        {"uri": "x:y#2", "blob": "YQ=="},
    ]


@pytest.mark.parametrize(
    ("register_incorrectly", "expected_message"),
    [
        (lambda server: server.tool("add"), "name='add'"),
        (lambda server: server.resource(print), "Give the URI"),
        (lambda server: server.register(dict), "is not a ResourceSource"),
        (lambda server: type(server)("a b"), "letters, digits"),
    ],
)
def test_registration_error_explains_correct_usage(server, register_incorrectly, expected_message):
    with pytest.raises(django_exceptions.ImproperlyConfigured, match=expected_message):
        register_incorrectly(server)


def test_async_tool_runs_in_call_transaction(server, mcp_client):
    @server.tool
    async def create_tag(request, name: str) -> int:
        await Tag.objects.acreate(name=name)
        if name == "bad":
            raise ToolError("No.")
        return await Tag.objects.acount()

    assert get_error_text(mcp_client.call_tool("create_tag", {"name": "bad"})) == "No."
    assert get_text(mcp_client.call_tool("create_tag", {"name": "good"})) == "1"


def test_function_prompts_and_templates_validate_and_coerce_arguments(server, mcp_client):
    @server.prompt
    def build_review(
        request, code: Annotated[str, msgspec.Meta(description="What.")], depth: int = 1
    ):
        return f"{code} {depth + 1}"

    @server.resource("news://days/{day}/{topic}", mime_type="text/plain")
    def read_day(request, day: date, topic: str):
        if topic == "gone":
            raise Http404
        return f"{day:%A} {topic}"

    assert mcp_client.list_all("prompts/list")[0]["arguments"] == [
        {"name": "code", "description": "What.", "required": True},
        {"name": "depth", "required": False},
    ]
    assert (
        mcp_client.get_prompt("build_review", {"code": "x", "depth": "2"})["messages"][0][
            "content"
        ]["text"]
        == "x 3"
    )
    with assert_rpc_error(match="`code`"):
        mcp_client.get_prompt("build_review")
    assert (
        mcp_client.list_all("resources/templates/list")[0]["uriTemplate"]
        == "news://days/{day}/{topic}"
    )
    assert (
        mcp_client.read_resource("news://days/2027-01-02/a%2Fb")["contents"][0]["text"]
        == "Saturday a/b"
    )
    for uri in (
        "news://days/2027-02-30/a",
        "news://days/2027-01-02/gone",
        "news://days/2027-01-02/a/b",
    ):
        with assert_rpc_error(uri=uri):
            mcp_client.read_resource(uri)
