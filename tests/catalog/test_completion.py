from typing import Literal

import pytest

from mcp_pagination import PromptSource
from tests.factories import ArticleFactory, UserFactory
from tests.helpers import assert_rpc_error
from tests.library.models import Article


@pytest.fixture
def complete_argument(mcp_client, user):
    for slug, title in (
        ("alpha", "x"),
        ("alpine", "y"),
        ("alpha", "y"),
        ("beta", "x"),
        ("a%", "z"),
    ):
        ArticleFactory(owner=user, slug=slug, title=title)
    ArticleFactory(owner=UserFactory(), slug="also-other-user")

    def complete_argument(name_or_uri, name, value, **context_arguments):
        reference_type, key = (
            ("ref/resource", "uri") if ":" in name_or_uri else ("ref/prompt", "name")
        )
        return mcp_client.request(
            "completion/complete",
            ref={"type": reference_type, key: name_or_uri},
            argument={"name": name, "value": value},
            context={"arguments": context_arguments},
        )["completion"]

    return complete_argument


def test_template_variables_complete_from_callers_rows(register_source, complete_argument):
    template = "news://{title}/{slug}"
    register_source(uri=template)
    assert complete_argument(template, "slug", "AL") == {
        "values": ["alpha", "alpine"],
        "hasMore": False,
    }
    assert complete_argument(template, "slug", "al", title="x")["values"] == ["alpha"]
    assert complete_argument(template, "slug", "a%")["values"] == ["a%"]
    assert (
        complete_argument(template, "body", "")["values"]
        == complete_argument(template, "slug", "\0")["values"]
        == []
    )
    with assert_rpc_error(match="^Unknown"):
        complete_argument("news://other/{slug}", "slug", "")


def test_foreign_key_completes_to_primary_keys(register_source, complete_argument, user):
    register_source(uri="news://{owner}/{id}")
    assert complete_argument("news://{owner}/{id}", "owner", str(user.pk))["values"] == [
        str(user.pk)
    ]
    assert complete_argument("news://{owner}/{id}", "owner", "x" * 60_000)["values"] == []


def test_completion_returns_at_most_100_values(register_source, complete_argument, user):
    register_source()
    Article.objects.bulk_create(Article(owner=user) for _ in range(100))
    completion = complete_argument("news://articles/{id}", "id", "")
    assert (len(completion["values"]), completion["hasMore"]) == (100, True)


def test_stored_prompt_arguments_are_completed(register_source, complete_argument):
    register_source(PromptSource, completions={"topic": "slug"})
    assert complete_argument("beta", "topic", "al")["values"] == ["alpha", "alpine"]
    assert complete_argument("beta", "body", "")["values"] == []
    with assert_rpc_error(match="^Unknown"):
        complete_argument("also-other-user", "topic", "")


def test_function_arguments_are_completed(server, complete_argument):
    def get_user_slugs(request):
        return Article.objects.filter(owner=request.user).values_list("slug", flat=True)

    @server.prompt(completions={"slug": get_user_slugs})
    def write_brief(request, slug: str, tone: Literal["dry", "warm"]): ...

    @server.resource("news://{city}", completions={"city": ["Oslo", "Osaka", "Rome"]})
    def get_weather(request, city: str): ...

    assert complete_argument("write_brief", "slug", "al")["values"] == ["alpha", "alpine"]
    assert complete_argument("write_brief", "tone", "w")["values"] == ["warm"]
    assert complete_argument("news://{city}", "city", "os")["values"] == ["Oslo", "Osaka"]
