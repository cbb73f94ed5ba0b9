"""Rows as resources, prompts and tools."""

import base64

import pytest
from django.contrib.auth.models import Permission
from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import ContentFile
from django.db import connection
from django.db.models.signals import post_init
from django.test.utils import CaptureQueriesContext

from mcp_pagination import Image, Message, PromptSource, ResourceSource, ToolSource
from mcp_pagination.testing import Client
from tests.factories import ArticleFactory, AuthorFactory, UserFactory
from tests.helpers import (
    assert_rpc_error,
    get_error_text,
    get_text,
    read_text,
    set_policy,
    skip_unless_vendor,
)
from tests.library.models import Article

LIST_METHOD = "resources/list"


def test_list_selects_only_referenced_columns_and_builds_no_instances(
    mcp_client, register_source, user
):
    register_source(description="{author__name}: {summary}", mime_type="text/markdown")
    article = ArticleFactory(owner=user, author=AuthorFactory(name="Desk"), summary="In brief")
    instances = []

    def record_instance(instance, **kwargs):
        instances.append(instance)

    post_init.connect(record_instance, Article)
    with CaptureQueriesContext(connection) as queries:
        items = mcp_client.list_all(LIST_METHOD)
    assert items == [
        {
            "uri": f"news://articles/{article.pk}",
            "name": article.title,
            "description": "Desk: In brief",
            "mimeType": "text/markdown",
        }
    ]
    assert not instances
    assert not any("body" in query["sql"] or "COUNT" in query["sql"] for query in queries)


def test_null_column_is_never_formatted_as_none(mcp_client, register_source, user):
    register_source(
        name="{summary}", description="By {author__name}", text="{score:d}{summary}|{body}"
    )
    article = ArticleFactory(owner=user)
    uri = f"news://articles/{article.pk}"
    assert mcp_client.list_all(LIST_METHOD) == [{"uri": uri, "name": uri}]
    assert read_text(mcp_client, uri) == f"|{article.body}"


def test_functions_are_listed_by_name_before_sources_and_pages_span_segments(
    mcp_client, server, register_source, user
):
    register_source()
    register_source(class_name="Again", uri="news://again/{id}", name="again")
    for name in "ba":
        server.resource(f"news://{name}", name=name)(lambda request: "")
    ArticleFactory(owner=user, title="row")
    set_policy(page_size=3)
    pages = [[item["name"] for item in page["resources"]] for page in mcp_client.pages(LIST_METHOD)]
    assert pages == [["a", "b", "row"], ["again"]]


def test_item_over_byte_budget_is_alone_on_its_page(mcp_client, register_source, user):
    register_source(description="{body}")
    for size in (10, 10, 5_000, 10):
        ArticleFactory(owner=user, body="é" * size)
    set_policy(max_page_bytes=1_000)
    assert [len(page["resources"]) for page in mcp_client.pages(LIST_METHOD)] == [2, 1, 1]


def test_other_users_row_is_indistinguishable_from_nonexistent_row(mcp_client, register_source):
    for kind in (ResourceSource, PromptSource, ToolSource):
        register_source(kind)
    other_user_article = ArticleFactory(owner=UserFactory(), slug="other-user")
    for method in (LIST_METHOD, "tools/list", "prompts/list"):
        assert mcp_client.list_all(method) == []
    for pk, slug in (
        (other_user_article.pk, "other-user"),
        (other_user_article.pk + 1, "nonexistent"),
    ):
        with assert_rpc_error(match="^Unknown resource", uri=f"news://articles/{pk}"):
            mcp_client.read_resource(f"news://articles/{pk}")
        with assert_rpc_error(match="^Unknown prompt"):
            mcp_client.get_prompt(slug)
        with assert_rpc_error(match="^Unknown tool"):
            mcp_client.call_tool(f"run_{slug}")


def test_source_ignores_meta_ordering(mcp_client, register_source):
    authors = [AuthorFactory(rank=rank) for rank in (1, 3, 2)]
    model = type(authors[0])
    register_source(
        model=model, name="{rank}", text="{name}", get_queryset=lambda *_: model.objects
    )
    assert [item["name"] for item in mcp_client.list_all(LIST_METHOD)] == ["1", "3", "2"]


def test_unlisted_source_keeps_template_and_stays_readable(mcp_client, register_source, user):
    register_source(listed=False, mime_type="text/plain", __doc__="All the news.")
    article = ArticleFactory(owner=user)
    assert mcp_client.list_all(LIST_METHOD) == []
    assert mcp_client.list_all("resources/templates/list") == [
        {
            "uriTemplate": "news://articles/{id}",
            "name": "articles",
            "description": "All the news.",
            "mimeType": "text/plain",
        }
    ]
    assert read_text(mcp_client, f"news://articles/{article.pk}") == article.body
    set_policy(sources={"articles": {"listed": True}})
    assert len(mcp_client.list_all(LIST_METHOD)) == 1


def test_forbidden_items_are_neither_listed_nor_callable(server, register_source, user):
    permission_options = {"permission_required": "library.view_article"}
    register_source(search_fields=["title"], **permission_options)
    register_source(
        PromptSource,
        has_permission=lambda self, request: request.user.has_perm("library.view_article"),
    )
    server.tool(name="restricted", **permission_options)(lambda request: "ran")
    server.resource("news://t/{x}", name="t", **permission_options)(lambda request, x: x)
    article = ArticleFactory(owner=user)
    mcp_client = Client(user, server=server)
    request_functions = [
        lambda: mcp_client.read_resource(f"news://articles/{article.pk}"),
        lambda: mcp_client.read_resource("news://t/1"),
        lambda: mcp_client.get_prompt(article.slug),
        lambda: mcp_client.call_tool("restricted"),
        lambda: mcp_client.call_tool("search_articles"),
    ]
    assert [mcp_client.list_all(method) for method in server.lists.by_method] == [[]] * 4
    for send_request in request_functions:
        with assert_rpc_error(match="^Unknown"):
            send_request()

    user.user_permissions.add(Permission.objects.get(codename="view_article"))
    mcp_client = Client(type(user).objects.get(pk=user.pk), server=server)
    assert [len(mcp_client.list_all(method)) for method in server.lists.by_method] == [3, 1, 2, 1]
    assert all(send_request() for send_request in request_functions)


def test_row_never_shadows_function(mcp_client, server, register_source, user):
    register_source(ToolSource, name="{slug}")
    register_source(uri="news://{slug}")
    server.tool(name="add")(lambda request: "function")
    server.resource("news://add", name="fixed")(lambda request: "function")
    server.resource("news://day-{n}", name="day")(lambda request, n: "function")
    ArticleFactory(owner=user, slug="add")
    ArticleFactory(owner=user, slug="day-1")
    assert [tool["name"] for tool in mcp_client.list_all("tools/list")] == ["add", "day-1"]
    assert [item["name"] for item in mcp_client.list_all(LIST_METHOD)] == ["fixed"]
    assert (
        get_text(mcp_client.call_tool("add"))
        == read_text(mcp_client, "news://add")
        == read_text(mcp_client, "news://day-1")
        == "function"
    )


def test_invalid_rows_are_skipped_without_hiding_valid_rows(
    mcp_client, register_source, user, caplog
):
    register_source(ToolSource, input_schema_field="schema")
    schemas = [
        [1],
        {"type": "array"},
        {"type": "object", "properties": {"a": {"type": "nope"}}},
        {"type": "object", "properties": {"a": True}},
        {"type": "object", "properties": {"a": {"$ref": "#/$defs/missing"}}},
        {"type": "object", "properties": {"a": {"type": "number", "x-mcp-header": "A"}}},
    ]
    ArticleFactory(owner=user, slug="first")
    invalid_articles = [ArticleFactory(owner=user, schema=schema) for schema in schemas]
    invalid_articles += [
        ArticleFactory(owner=user, slug=slug) for slug in ("a.b", "é", "x" * 61, "a\n")
    ]
    ArticleFactory(owner=user, slug="last")
    ArticleFactory(owner=user, slug="also.bad")
    set_policy("tools/list", page_size=1)
    pages = [[tool["name"] for tool in page["tools"]] for page in mcp_client.pages("tools/list")]
    assert pages == [["run_first"], ["run_last"]]
    assert "run_a.b" in caplog.text
    assert not any("\n" in record.getMessage() for record in caplog.records)
    for article in invalid_articles:
        with assert_rpc_error(match="^Unknown tool"):
            mcp_client.call_tool(f"run_{article.slug}")


@skip_unless_vendor("sqlite")
def test_lone_surrogate_in_json_column_is_replaced(mcp_client, register_source, user):
    register_source(ToolSource, input_schema_field="schema")
    ArticleFactory(owner=user, schema={"type": "object", "title": "a\ud800"})
    ArticleFactory(owner=user)
    assert [tool["inputSchema"].get("title") for tool in mcp_client.list_all("tools/list")] == [
        "a?",
        None,
    ]


def test_row_with_null_or_oversized_uri_field_is_skipped(mcp_client, register_source, user):
    register_source(uri="news://{summary}/{body}")
    for summary, body in ((None, "a"), ("s", "x" * 9_000), ("s", "fine")):
        ArticleFactory(owner=user, summary=summary, body=body)
    assert [item["uri"] for item in mcp_client.list_all(LIST_METHOD)] == ["news://s/fine"]


@pytest.mark.parametrize("template", ["a,{}", "{},b", "{{{}}}", "{}\0,"])
def test_number_is_formatted_between_arbitrary_literals(
    mcp_client, register_source, user, template
):
    register_source(description=template.replace("{}", "{status}"))
    numbers = [0, -7, 2**31 - 1]
    for number in numbers:
        ArticleFactory(owner=user, status=number)
    assert [item["description"] for item in mcp_client.list_all(LIST_METHOD)] == list(
        map(template.format, numbers)
    )


def test_row_tool_arguments_are_validated_against_stored_schema(mcp_client, register_source, user):
    register_source(
        ToolSource,
        input_schema_field="schema",
        call=lambda self, request, obj, arguments: arguments,
    )
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    ArticleFactory(owner=user, slug="a", schema=schema)
    assert mcp_client.list_all("tools/list") == [{"name": "run_a", "inputSchema": schema}]
    assert mcp_client.call_tool("run_a", {"n": "5"})["structuredContent"] == {"n": 5}
    assert "n: " in get_error_text(mcp_client.call_tool("run_a", {"n": "five"}))
    assert '"n" is a required' in get_error_text(mcp_client.call_tool("run_a"))


def test_describe_adds_keys_and_its_exception_does_not_hide_rows(
    mcp_client, register_source, user, caplog
):
    def describe(self, obj):
        return {"size": 100 // obj.status, "mime_type": "text/x", "description": None}

    register_source(describe=describe, description="{title}", name="{author__name}")
    for status in (0, 5):
        ArticleFactory(owner=user, status=status, title="t", author=AuthorFactory(name="a"))
    first, second = (
        {key: value for key, value in item.items() if key != "uri"}
        for item in mcp_client.list_all(LIST_METHOD)
    )
    assert first == {"name": "a", "description": "t"}
    assert second == {"name": "a", "size": 20, "mimeType": "text/x"}
    assert "ZeroDivisionError" in caplog.text


def test_describe_cannot_override_uri(mcp_client, register_source, user):
    register_source(describe=lambda self, obj: {"uri": "x:y"})
    ArticleFactory(owner=user)
    with pytest.raises(ImproperlyConfigured, match="cannot set"):
        mcp_client.list_all(LIST_METHOD)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"\0\xff", {"blob": "AP8="}),
        ({"a": 1}, {"text": '{"a":1}', "mimeType": "application/json"}),
        (None, {"text": "the body"}),
    ],
)
def test_read_hook_result_becomes_resource_contents(
    mcp_client, register_source, user, value, expected
):
    register_source(read=lambda self, request, obj: value)
    uri = f"news://articles/{ArticleFactory(owner=user, body='the body').pk}"
    assert mcp_client.read_resource(uri)["contents"] == [{"uri": uri, **expected}]


def test_file_is_served_unless_oversized_or_missing(
    mcp_client, register_source, user, settings, tmp_path
):
    settings.MEDIA_ROOT = tmp_path
    register_source(
        uri="news://{slug}", text=None, file="attachment", max_file_bytes=4, search_fields=["slug"]
    )
    ArticleFactory(owner=user, slug="small", attachment=ContentFile(b"\x89PNG", "a.png"))
    ArticleFactory(owner=user, slug="large", attachment=ContentFile(b"12345", "b.bin"))
    ArticleFactory(owner=user, slug="missing", attachment="gone.txt")
    ArticleFactory(owner=user, slug="none")
    assert len(mcp_client.list_all(LIST_METHOD)) == 4
    (contents,) = mcp_client.read_resource("news://small")["contents"]
    ArticleFactory(owner=user, slug="text", attachment=ContentFile("é".encode(), "c.txt"))
    assert get_text(mcp_client.call_tool("read_articles", {"uri": "news://text"})) == "é"
    assert (base64.b64decode(contents["blob"]), contents["mimeType"]) == (b"\x89PNG", "image/png")
    for slug, expected_message in (
        ("large", "limit of 4 bytes"),
        ("missing", "is missing"),
        ("none", "no file"),
    ):
        with assert_rpc_error(match=expected_message):
            mcp_client.read_resource(f"news://{slug}")


def test_stored_prompt_substitutes_arguments_without_evaluating_template_syntax(
    mcp_client, register_source, user
):
    register_source(PromptSource, description="{title}")
    body = "{{ topic }} {{tone}} {{ topic }} {% debug %} {request} {{ request.user }} \\1"
    ArticleFactory(owner=user, slug="brief é", title="A brief", body=body)
    (prompt,) = mcp_client.list_all("prompts/list")
    assert prompt["arguments"] == [{"name": name, "required": True} for name in ("topic", "tone")]
    result = mcp_client.get_prompt("brief é", {"topic": "{{ tone }}", "tone": "\\g<0>"})
    expected = "{{ tone }} \\g<0> {{ tone }} {% debug %} {request} {{ request.user }} \\1"
    assert result["description"] == "A brief"
    assert result["messages"] == [{"role": "user", "content": {"type": "text", "text": expected}}]
    for arguments, expected_message in (
        ({"topic": "a"}, "'tone' is missing"),
        ({"other": ""}, "'other'"),
    ):
        with assert_rpc_error(match=expected_message):
            mcp_client.get_prompt("brief é", arguments)


def test_render_hook_can_return_multiple_messages(mcp_client, register_source, user):
    def render(self, request, obj, arguments):
        return [arguments["who"], Message("assistant", Image(b"png", "image/png"))]

    arguments = [{"name": "who", "required": True}]
    register_source(
        PromptSource, text=None, render=render, describe=lambda self, obj: {"arguments": arguments}
    )
    ArticleFactory(owner=user, slug="a")
    messages = mcp_client.get_prompt("a", {"who": "you"})["messages"]
    assert [(message["role"], message["content"]["type"]) for message in messages] == [
        ("user", "text"),
        ("assistant", "image"),
    ]
