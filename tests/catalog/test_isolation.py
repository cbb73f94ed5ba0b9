"""One caller's language does not leak to another, and an invalid item does not affect others."""

import json
from typing import Generic, TypeVar

import django_filters
import pytest
from django.db import OperationalError
from django.http import Http404
from django.utils.text import format_lazy
from django.utils.translation import gettext_lazy
from rest_framework import exceptions, serializers

from mcp_pagination import Image, PromptSource, ResourceContents, ResourceSource, Text, ToolSource
from mcp_pagination.testing import Client
from tests.admin.pages import get_page_text, get_policy_url
from tests.factories import ArticleFactory
from tests.helpers import assert_rpc_error, get_error_text, get_text, read_text
from tests.library.models import Article

YES = gettext_lazy("Yes")
TRANSLATIONS = {"de": "Ja", "fr": "Oui", "en": "Yes"}  # The middleware leaves the last one active.


def test_lazy_text_is_translated_for_each_caller(server, register_source, user, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]

    class TitleSerializer(serializers.Serializer):
        title = serializers.CharField(help_text=YES)

    class Filters(django_filters.FilterSet):
        title = django_filters.CharFilter(label=YES)
        slug = django_filters.CharFilter(help_text=YES)

    def accept_integer(request, a: int): ...

    def get_empty_list(request, **arguments):
        return []

    schema = {"type": "object", "properties": {"a": {"description": YES}}}
    server.tool(accept_integer, title=YES, description=YES, annotations={"title": YES})
    server.tool(get_empty_list, name="serialized", input_serializer=TitleSerializer)
    server.tool(get_empty_list, name="schema", input_schema=schema, output_schema=schema)
    server.paged_tool(name="paged", serializer=TitleSerializer, description=YES)(lambda request: [])
    server.prompt(name="prompt", description=YES)(lambda request: YES)
    server.resource("x:y", name="resource", title=YES)(lambda request: YES)
    lazy_format = format_lazy("{}: {{id}}", YES)
    register_source(__doc__=YES, description=lazy_format, text=lazy_format, filterset_class=Filters)
    register_source(PromptSource, title=lazy_format)
    article = ArticleFactory(owner=user, title="t", body="b")

    for language, translation in TRANSLATIONS.items():
        client = Client(user, server=server, headers={"Accept-Language": language})
        encoded_lists = [json.dumps(client.list_all(method)) for method in server.lists.by_method]
        assert [text.count(translation) for text in encoded_lists] == [11, 2, 1, 2]
        assert read_text(client, "x:y") == translation
        assert read_text(client, f"news://articles/{article.pk}") == f"{translation}: {article.pk}"


def raise_key_error(*args, **kwargs):
    raise KeyError("the cause")


def accept_unresolved_hint(request, a: Missing): ...  # noqa: F821


class FailingSerializer(serializers.Serializer):
    get_fields = raise_key_error


BROKEN_TOOLS = {
    "hint": lambda server: server.tool(accept_unresolved_hint, name="broken"),
    "name": lambda server: server.tool(name="broken.")(lambda request: None),
    "schema": lambda server: server.tool(name="broken", input_schema={"type": 5})(raise_key_error),
    "serializer": lambda server: server.tool(name="broken", input_serializer=FailingSerializer)(
        raise_key_error
    ),
    "has_permission": lambda server: server.tool(name="broken", has_permission=raise_key_error)(
        lambda request: 1
    ),
    "cursor": lambda server: server.paged_tool(name="broken", fields=["a"])(lambda r, cursor: []),
    "icons": lambda server: server.tool(name="broken", icons=[object()])(lambda request: None),
}


@pytest.mark.parametrize("kind", BROKEN_TOOLS)
def test_tool_with_invalid_definition_is_skipped_logged_and_reported_in_preview(
    server, mcp_client, admin_client, caplog, kind
):
    BROKEN_TOOLS[kind](server)
    for name in ("a", "z"):
        server.tool(name=name)(lambda request: "valid")
    assert [tool["name"] for tool in mcp_client.list_all("tools/list")] == ["a", "z"]
    (record,) = caplog.records
    assert ("'broken" in record.getMessage(), bool(record.exc_info)) == (True, True)
    preview = get_page_text(admin_client.post(get_policy_url("tools/list"), {"_preview": "1"}))
    assert "until a developer fixes them: broken" in preview


def test_invalid_prompts_templates_and_search_tools_do_not_hide_valid_items(
    server, register_source, mcp_client, user
):
    server.prompt(accept_unresolved_hint)
    server.prompt(name="valid")(lambda request: "")
    server.resource("news://{a")(lambda request, a: "")
    server.resource("news://{a}/{b}/c")(lambda request, a: "")
    register_source(class_name="Schemeless", uri="{id}", listed=False)
    register_source(filterset_fields=["nope"])
    article = ArticleFactory(owner=user)
    assert [prompt["name"] for prompt in mcp_client.list_all("prompts/list")] == ["valid"]
    assert [template["name"] for template in mcp_client.list_all("resources/templates/list")] == [
        "articles"
    ]
    assert [tool["name"] for tool in mcp_client.list_all("tools/list")] == ["read_articles"]
    assert read_text(mcp_client, mcp_client.list_all("resources/list")[0]["uri"]) == article.body


def test_database_error_in_permission_check_fails_whole_list(server, mcp_client):
    def raise_operational_error(request):
        raise OperationalError

    server.tool(name="t", has_permission=raise_operational_error)(lambda request: None)
    with pytest.raises(OperationalError):
        mcp_client.list_all("tools/list")


@pytest.mark.parametrize("hook", ["get_queryset", "has_permission"])
def test_does_not_exist_in_access_hook_is_internal_error(
    server, register_source, user, caplog, hook
):
    failing_hook = {hook: lambda *_: Article.objects.get(pk=0)}
    register_source(search_fields=["title"], **failing_hook)
    register_source(PromptSource, **failing_hook)
    register_source(ToolSource, **failing_hook)
    client = Client(user, server=server, raise_request_exception=False)
    for send_request in [
        lambda: client.list_all("resources/list"),
        lambda: client.read_resource("news://articles/1"),
        lambda: client.call_tool("search_articles"),
        lambda: client.call_tool("read_articles", {"uri": "news://articles/1"}),
        lambda: client.call_tool("run_a"),
        lambda: client.get_prompt("a"),
    ]:
        caplog.clear()
        with assert_rpc_error(-32603):
            send_request()
        assert "Article.DoesNotExist" in caplog.text


def test_http404_in_get_queryset_is_client_error(register_source, mcp_client):
    def raise_not_found(self, request):
        raise Http404

    register_source(get_queryset=raise_not_found)
    with assert_rpc_error(match="Not found"):
        mcp_client.list_all("resources/list")


def test_async_has_permission_is_awaited(server, mcp_client):
    async def deny_access(request):
        return False

    server.tool(name="t", has_permission=deny_access)(lambda request: "ran")
    assert mcp_client.list_all("tools/list") == []


class Conflict(exceptions.APIException):
    status_code, default_detail = 409, "It has been changed."


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (exceptions.Throttled(30), "Expected available in 30 seconds."),
        (exceptions.NotAuthenticated(), "were not provided."),
        (exceptions.ParseError("Bad CSV."), "Bad CSV."),
        (Conflict(), "It has been changed."),
    ],
)
def test_drf_4xx_exception_is_client_error(server, mcp_client, error, message):
    def fail(request):
        raise error

    server.tool(fail)
    server.prompt(fail)
    assert get_error_text(mcp_client.call_tool("fail")).endswith(message)
    with assert_rpc_error(match=message):
        mcp_client.get_prompt("fail")


def test_data_among_content_blocks_is_encoded_as_json_text(server, mcp_client):
    def get_blocks(request):
        return [Image(b"a", "image/png"), {"a": 1}, 5, Text([1]), ResourceContents("x:y", "z")]

    server.tool(get_blocks)
    server.tool(name="generated")(lambda request: iter([None, *get_blocks(request)]))
    server.prompt(get_blocks)
    server.resource("x:y", name="r")(lambda request: ["a", ResourceContents("x:z", "b"), b"c"])
    expected = [
        {"type": "image", "data": "YQ==", "mimeType": "image/png"},
        *({"type": "text", "text": text} for text in ('{"a":1}', "5", "[1]")),
        {"type": "resource", "resource": {"uri": "x:y", "text": "z"}},
    ]
    assert (
        mcp_client.call_tool("get_blocks")["content"]
        == mcp_client.call_tool("generated")["content"]
        == expected
    )
    assert [
        message["content"] for message in mcp_client.get_prompt("get_blocks")["messages"]
    ] == expected
    assert mcp_client.read_resource("x:y")["contents"] == [
        {"uri": "x:y", "text": "a"},
        {"uri": "x:z", "text": "b"},
        {"uri": "x:y", "blob": "Yw=="},
    ]


def test_source_supports_generic_and_cooperative_base_classes(server, mcp_client, user):
    M = TypeVar("M")

    class LabelMixin:
        def __init_subclass__(cls, label="", **kwargs):
            super().__init_subclass__(**kwargs)
            cls.name = label

    class OwnedSource(ResourceSource, LabelMixin, Generic[M]):
        def get_queryset(self, request):
            return self.model.objects.filter(owner=request.user)

    @server.register
    class Articles(OwnedSource[Article], label="{title}"):
        model, uri, text, search_fields = Article, "news://{id}", "{body}", ["title"]

    article = ArticleFactory(owner=user)
    (item,) = mcp_client.list_all("resources/list")
    assert item["name"] == article.title
    assert get_text(mcp_client.call_tool("read_articles", {"uri": item["uri"]})) == article.body
