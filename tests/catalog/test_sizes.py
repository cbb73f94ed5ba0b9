"""An oversized result is rejected, and an oversized list item is truncated."""

import json

import pytest

from mcp_pagination import Image, ResourceContents, ResourceSource, Text, ToolSource
from mcp_pagination.testing import Client
from tests.factories import ArticleFactory, UserFactory
from tests.helpers import (
    assert_rpc_error,
    get_error_text,
    get_structured_content,
    get_text,
    set_policy,
)
from tests.library.models import Article, Tag

MAX_RESULT_BYTES = 1_000
SIZE_ERROR = "over the limit of 1,000."


@pytest.fixture
def mcp_client(server, settings):
    settings.MCP_PAGINATION = {"MAX_RESULT_BYTES": MAX_RESULT_BYTES}
    return Client(UserFactory(), server=server)


@pytest.mark.parametrize(
    "value",
    [
        "x" * 1_001,
        "語" * 334,
        {"rows": list(range(500))},
        Image(b"x" * 1_001, "image/png"),
        [Text("x" * 600), ResourceContents("a://b", blob=b"x" * 600)],
    ],
    ids=["text", "multibyte text", "data", "an image", "multiple blocks"],
)
def test_oversized_tool_result_is_rejected_and_rolled_back(server, mcp_client, value):
    @server.tool
    def export(request):
        Tag.objects.create(name="exported")
        return value

    assert SIZE_ERROR in get_error_text(mcp_client.call_tool("export"))
    assert not Tag.objects.exists()


def test_oversized_resources_and_prompts_are_rejected(server, mcp_client):
    @server.register
    class Articles(ResourceSource):
        model, uri, text = Article, "a://{id}", "{body}"

        def get_queryset(self, request):
            return Article.objects.all()

    @server.resource("b://file")
    def read_file(request):
        return b"x" * 1_001

    @server.prompt
    def build_long_prompt(request):
        return ["語" * 200, "語" * 200]

    long_article, short_article = ArticleFactory(body="語" * 334), ArticleFactory(body="x" * 900)
    assert (
        mcp_client.read_resource(f"a://{short_article.pk}")["contents"][0]["text"]
        == short_article.body
    )
    for uri in (f"a://{long_article.pk}", "b://file"):
        with assert_rpc_error(match=SIZE_ERROR):
            mcp_client.read_resource(uri)
    with assert_rpc_error(match=SIZE_ERROR):
        mcp_client.get_prompt("build_long_prompt")


def test_default_limit_rejects_50_mb_and_allows_10_mb(server):
    @server.tool
    def export(request, size: int) -> str:
        return "x" * size

    mcp_client = Client(UserFactory(), server=server)
    assert "33,554,432" in get_error_text(mcp_client.call_tool("export", {"size": 50_000_000}))
    assert len(get_text(mcp_client.call_tool("export", {"size": 10_000_000}))) == 10_000_000


@pytest.mark.parametrize("text", ["x" * 31_000_000, "語" * 100_000, '"\n' * 50_000], ids=len)
def test_row_over_byte_budget_is_truncated_and_pagination_continues(server, user, text):
    server.paged_tool(name="find", fields=["id", "body"])(lambda request: rows)
    rows = [{"id": number, "body": body} for number, body in enumerate(["a", text, "b"])]
    _, truncated_page, _ = pages = list(Client(user, server=server).pages("tool:find"))
    assert [item["id"] for page in pages for item in page["items"]] == [0, 1, 2]
    prefix, marker = truncated_page["items"][0]["body"].split("... ")
    assert (text.startswith(prefix), marker) == (True, f"[shortened from {len(text):,} characters]")
    assert truncated_page["notice"].startswith("The item with id 1 has")
    assert 10_000 < len(json.dumps(truncated_page["items"], ensure_ascii=False).encode()) <= 40_010


@pytest.mark.parametrize(
    "value", [list(range(50_000)), dict.fromkeys(map(str, range(50_000)))], ids=["array", "object"]
)
def test_long_array_or_object_is_truncated(server, user, value):
    server.paged_tool(name="find", fields=["id", "data"])(
        lambda request: [{"id": 1, "data": value}]
    )
    page = get_structured_content(Client(user, server=server).call_tool("find"))
    assert 100 < len(page["items"][0]["data"]) < 10_000
    assert "shortened" in page["notice"]


def test_list_truncates_description_and_preserves_uri(server, register_source, user, settings):
    settings.MCP_PAGINATION = {"MAX_RESULT_BYTES": 1_500_000}
    register_source(description="{body}")
    articles = [ArticleFactory(owner=user, body="x" * size) for size in (1, 2_000_000, 1)]
    pages = list(Client(user, server=server).pages("resources/list"))
    items = [item for page in pages for item in page["resources"]]
    assert [item["uri"] for item in items] == [
        f"news://articles/{article.pk}" for article in articles
    ]
    assert items[1]["description"].endswith("[shortened from 2,000,000 characters]")
    assert items[1]["uri"] in pages[1]["_meta"]["mcp-pagination/notice"]


def test_item_that_cannot_be_truncated_is_skipped_with_notice(
    server, mcp_client, register_source, caplog
):
    set_policy("tools/list", max_page_bytes=200)
    register_source(
        ToolSource, input_schema_field="schema", get_queryset=lambda *_: Article.objects.all()
    )
    for slug, size in {"a": 1, "b": 2_000, "c": 1}.items():
        ArticleFactory(slug=slug, schema={"type": "object", "description": "x" * size})
    pages = list(mcp_client.pages("tools/list"))
    assert [tool["name"] for page in pages for tool in page["tools"]] == ["run_a", "run_c"]
    notice = pages[1]["_meta"]["mcp-pagination/notice"]
    assert ("'run_b'" in notice, "left out" in notice, notice in caplog.text) == (True, True, True)
