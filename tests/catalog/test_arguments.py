"""Tools' arguments and their schemas."""

import enum
import json
import uuid
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Annotated, Literal

import msgspec
import pytest
from rest_framework import serializers

from mcp_pagination import ToolSource
from tests.factories import ArticleFactory, AuthorFactory
from tests.helpers import format_test_id, get_error_text, get_text
from tests.library.models import Article, Author


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Point(msgspec.Struct):
    x: int
    label: str | None = None


@pytest.fixture
def call_echo(server, mcp_client):
    @server.tool
    def get_arguments(
        request,
        n: Annotated[int, msgspec.Meta(ge=-5, description="How many.")] = 1,
        ratio: float | None = None,
        flag: bool = False,
        text: str = "",
        colour: Colour | None = None,
        size: Literal["s", "l"] = "s",
        day: date | None = None,
        moment: datetime | None = None,
        price: Decimal | None = None,
        key: uuid.UUID | None = None,
        points: list[Point] = [Point(0)],  # noqa: B006, B008
    ):
        return {name: value for name, value in locals().items() if name != "request"}

    return lambda **arguments: mcp_client.call_tool("get_arguments", arguments)


def test_generated_schemas_are_flat_and_optional_means_not_required(call_echo, mcp_client):
    (tool,) = mcp_client.list_all("tools/list")
    schema = tool["inputSchema"]
    assert not any(
        keyword in json.dumps(schema) for keyword in ("$ref", "$defs", "anyOf", '"null"')
    )
    assert "required" not in schema
    properties = schema["properties"]
    assert properties["n"] == {
        "type": "integer",
        "minimum": -5,
        "description": "How many.",
        "default": 1,
    }
    assert properties["colour"] == {"type": "string", "enum": ["blue", "red"]}
    assert properties["points"]["items"]["required"] == ["x"]


@pytest.mark.parametrize(
    ("name", "raw_value", "expected"),
    [
        *[("n", representation, 5) for representation in (5, "5", " 5 ", 5.0, "5.0", "+5", "５")],
        *[("n", representation, 1000) for representation in ("1,000", "1 000", "1\u00a0000")],
        ("n", "\u22125", -5),
        ("n", None, 1),
        ("n", "", 1),
        ("ratio", "0.5", 0.5),
        ("ratio", "1,234.75", 1234.75),
        ("day", "2026/03/14", "2026-03-14"),
        ("ratio", None, None),
        *[("flag", representation, True) for representation in ("true", "True", "yes")],
        ("text", 2024, "2024"),
        ("text", " 5 ", " 5 "),
        ("text", None, ""),
        ("colour", "RED", "red"),
        ("size", "", "s"),
        ("day", "2026-1-2", "2026-01-02"),
        ("moment", "2026-01-02", "2026-01-02T00:00:00+01:00"),
        ("moment", "2026-07-02 10:00", "2026-07-02T10:00:00+02:00"),
        ("moment", "2026-01-02T10:00:00Z", "2026-01-02T10:00:00Z"),
        ("price", "1.10", "1.10"),
        ("price", 2.5, "2.5"),
        ("key", "A" * 32, "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"),
        ("points", [{"x": "1", "label": None}], [{"x": 1, "label": None}]),
        ("points", '[{"x": 2}]', [{"x": 2, "label": None}]),
    ],
)
def test_argument_is_coerced_to_its_type(call_echo, name, raw_value, expected):
    assert call_echo(**{name: raw_value})["structuredContent"][name] == expected


@pytest.mark.parametrize(
    ("name", "raw_value"),
    [
        *[
            ("n", invalid_value)
            for invalid_value in ("five", 1.5, "1.000", "1,00", True, -6, 2**63, "9" * 30, [1])
        ],
        *[("ratio", invalid_value) for invalid_value in ("NaN", "inf", "1e9999", "1,5", "1,234")],
        *[("price", invalid_value) for invalid_value in ("NaN", "1e999999", "1,5")],
        *[("day", invalid_value) for invalid_value in ("2026-02-30", "01/02/2026", 20260102)],
        *[
            ("moment", invalid_value)
            for invalid_value in ("2024", 2024, "0001-01-01T00:00:00+14:00")
        ],
        ("text", "a\0b"),
        ("flag", "maybe"),
        ("colour", "green"),
        ("points", [{"x": 1, "y": 2}]),
        ("points", [{}]),
        ("unknown_name", 1),
    ],
)
def test_invalid_argument_error_names_the_argument(call_echo, name, raw_value):
    assert name in get_error_text(call_echo(**{name: raw_value}))


@dataclass
class Event:
    at: datetime


@pytest.mark.parametrize(
    ("hint", "raw_value", "expected"),
    [
        (dict[int, str], {"1": "a"}, {"1": "a"}),
        (tuple[int, bool], ["1", "true"], [1, True]),
        (int | list[int], "5", 5),
        (int | list[int], ["5"], [5]),
        (int | str, "5", "5"),
        (list[datetime], ["2026-01-02"], ["2026-01-02T00:00:00+01:00"]),
        (dict[str, Event], {"a": {"at": "2026-01-02"}}, {"a": {"at": "2026-01-02T00:00:00+01:00"}}),
        (Annotated[datetime, msgspec.Meta(tz=False)], "2026-01-02T10:00:00", "2026-01-02T10:00:00"),
        (Decimal | list[int], "NaN", None),
    ],
    ids=format_test_id,
)
def test_nested_values_are_coerced(server, mcp_client, hint, raw_value, expected):
    @server.tool
    def get_arguments(request, value: hint):
        return {"value": value}

    assert (
        mcp_client.call_tool("get_arguments", {"value": raw_value})
        .get("structuredContent", {})
        .get("value")
        == expected
    )


def test_value_is_not_coerced_by_inapplicable_subschema(server, mcp_client):
    text, number = {"type": "string"}, {"type": "integer"}
    schema = {
        "type": "object",
        "properties": {"pair": {"type": "array", "prefixItems": [number], "items": text}},
        "patternProperties": {"^n": number},
        "additionalProperties": text,
    }
    server.tool(name="t", input_schema=schema)(lambda request, **kwargs: kwargs)
    arguments = {"pair": [1, "a"], "n1": 2}
    assert mcp_client.call_tool("t", arguments)["structuredContent"] == arguments


def test_signature_defines_required_arguments_and_tool_definition(server, mcp_client):
    @server.tool(title="Add", annotations={"readOnlyHint": True}, icons=[{"src": "data:,"}])
    def add(request: NotImported, a: int, b: int | None) -> int:  # noqa: F821
        """Add two integers."""
        return a + (b or 0)

    (tool,) = mcp_client.list_all("tools/list")
    assert tool["inputSchema"]["required"] == ["a"]
    assert (tool["title"], tool["description"]) == ("Add", "Add two integers.")
    assert (tool["annotations"], tool["icons"]) == ({"readOnlyHint": True}, [{"src": "data:,"}])
    assert tool["outputSchema"]["properties"] == {"result": {"type": ["integer", "string"]}}
    result = mcp_client.call_tool("add", {"a": 1, "b": 2})
    assert (get_text(result), result["structuredContent"]) == ("3", {"result": 3})
    assert "`a`" in get_error_text(mcp_client.call_tool("add"))
    assert add(None, 1, 1) == 2


def test_input_serializer_defines_and_validates_arguments(server, mcp_client):
    class DraftSerializer(serializers.ModelSerializer):
        kind = serializers.ChoiceField(["news", "review"], default="news")

        class Meta:
            model = Article
            fields = ["id", "title", "status", "author", "kind"]

    @server.tool(input_serializer=DraftSerializer)
    def create_draft(request, **fields):
        return f"{fields['kind']} {fields['status']} by {fields['author'].name}"

    properties = mcp_client.list_all("tools/list")[0]["inputSchema"]["properties"]
    assert list(properties) == ["title", "status", "author", "kind"]
    assert properties["title"] == {"type": "string", "maxLength": 50}
    author = AuthorFactory(name="Desk")
    assert (
        get_text(mcp_client.call_tool("create_draft", {"status": "2", "author": author.pk}))
        == "news 2 by Desk"
    )
    assert get_error_text(mcp_client.call_tool("create_draft", {"title": "x" * 51})).startswith(
        "title: Ensure"
    )
    assert "'id'" in get_error_text(mcp_client.call_tool("create_draft", {"id": 1}))


def test_serializer_list_items_are_coerced(server, mcp_client):
    class LabelsSerializer(serializers.Serializer):
        sizes = serializers.ListField(child=serializers.IntegerField())
        kinds = serializers.MultipleChoiceField(choices=["a", "b"])
        authors = serializers.PrimaryKeyRelatedField(many=True, queryset=Author.objects.all())

    @server.tool(input_serializer=LabelsSerializer)
    def list_labels(request, sizes, kinds, authors):
        return [*sizes, *kinds, *(author.name for author in authors)]

    arguments = {"sizes": ["1"], "kinds": ["B"], "authors": [AuthorFactory(name="Desk").pk]}
    assert mcp_client.call_tool("list_labels", arguments)["structuredContent"] == {
        "result": [1, "b", "Desk"]
    }


def test_explicit_schema_is_preserved_and_enforced(server, mcp_client):
    schema = {
        "type": "object",
        "$defs": {"word": {"type": "string", "minLength": 2}},
        "properties": {"a": {"$ref": "#/$defs/word"}, "b": {"type": ["integer", "null"]}},
    }
    server.tool(name="t", input_schema=schema)(lambda request, **kwargs: kwargs)
    assert mcp_client.list_all("tools/list")[0]["inputSchema"] == schema
    assert mcp_client.call_tool("t", {"a": "ok", "b": None})["structuredContent"] == {
        "a": "ok",
        "b": None,
    }
    assert "a: " in get_error_text(mcp_client.call_tool("t", {"a": "x"}))


def test_validation_never_fetches_a_reference(mcp_client, register_source, user, tmp_path):
    requested_paths = []

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    (tmp_path / "schema.json").write_text("{}")
    register_source(ToolSource, input_schema_field="schema")
    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as http_server:
        Thread(target=http_server.serve_forever, args=[0.01]).start()
        for reference in (
            f"http://127.0.0.1:{http_server.server_port}/",
            (tmp_path / "schema.json").as_uri(),
        ):
            ArticleFactory(
                owner=user, schema={"type": "object", "properties": {"a": {"$ref": reference}}}
            )
        tools = mcp_client.list_all("tools/list")
        http_server.shutdown()
    assert (tools, requested_paths) == ([], [])


def test_self_referencing_schema_terminates(mcp_client, register_source, user):
    register_source(ToolSource, input_schema_field="schema")
    article = ArticleFactory(owner=user, slug="a", schema={"type": "object", "$ref": "#"})
    assert get_text(mcp_client.call_tool("run_a")) == article.body
