import re

import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, models
from django.db.models.functions import Lower
from django.test.utils import isolate_apps
from django.urls import include, path, re_path

from mcp_pagination import PromptSource, Server, ToolSource
from tests.helpers import format_test_id, skip_unless_vendor
from tests.library.models import Article, Review


@pytest.fixture
def run_system_checks(server, django_assert_num_queries):
    def run_system_checks():
        with django_assert_num_queries(0):
            return run_checks(tags=["mcp_pagination"])

    return run_system_checks


def get_check_ids(messages):
    return [message.id.removeprefix("mcp_pagination.") for message in messages]


def test_valid_server_passes_checks(run_system_checks, register_source):
    queryset = Article.objects.annotate(lower=Lower("slug"))
    orderings = {"a": ["-id"], "b": ["status", "-score", "id"], "c": ["-status", "title"]}
    register_source(
        uri="news://{lower}",
        orderings=orderings,
        search_fields=["title"],
        get_queryset=lambda *_: queryset,
    )
    register_source(PromptSource, name="{id}")
    register_source(ToolSource, name="run_{id}")
    assert run_system_checks() == []


@pytest.mark.parametrize(
    ("attributes", "expected_id", "expected_text"),
    [
        ({"name": "{titel}"}, "E005", "titel"),
        ({"description": "{tags__name}"}, "E005", "to-many"),
        ({"description": "{author.name}"}, "E005", "ORM paths"),
        ({"stable_fields": ["nope"]}, "E005", "nope"),
        ({"stable_fields": "title"}, "E005", "list of ORM paths"),
        ({"orderings": {"a": ["nope"]}}, "E005", "nope"),
        ({"search_fields": ["nope"]}, "E005", "nope"),
        ({"filterset_fields": ["nope"]}, "E004", "nope"),
        ({"orderings": ["-id"]}, "E005", "must name lists"),
        ({"orderings": {"a": "-id"}}, "E005", "must name lists"),
        ({"search_fields": "title"}, "E005", "list of ORM paths"),
        ({"title": 5}, "E005", "format string"),
        ({"get_queryset": lambda self: None}, "E005", "take the request"),
        ({"orderings": {"a": ["author__name"]}}, "W003", "'a'"),
        ({"ordering": ["id"]}, "W004", "`orderings`?"),
        ({"name": "title"}, "W004", "'{title}'?"),
        ({"uri": "news://{slug}"}, "W004", "unique"),
        ({"permission_required": "view_article"}, "W004", "app label"),
        ({"text": None}, "E005", "needs `text`"),
        ({"file": "title"}, "E005", "FileField"),
        ({"uri": None}, "E006", "needs a `uri`"),
        ({"uri": "news://{id}{slug}"}, "E006", "separator"),
        ({"uri": "news://{id:05d}"}, "E006", "format spec"),
        ({"uri": "news://{schema}"}, "E006", "read back"),
        ({"uri": "articles/{id}"}, "E006", "scheme"),
        ({"uri": "news://{id"}, "E006", "not a valid format string"),
        ({"kind": ToolSource, "name": "run.{slug}"}, "E006", "must match"),
        ({"name": "{x}", "get_queryset": lambda self, request: request.tenant.rows}, "W002", "'x'"),
    ],
    ids=format_test_id,
)
def test_invalid_source_is_reported(
    run_system_checks, register_source, attributes, expected_id, expected_text
):
    register_source(**attributes)
    (message,) = run_system_checks()
    assert (get_check_ids([message]), expected_text in message.msg) == ([expected_id], True)


def test_checks_block_queries_in_get_queryset(register_source):
    counts = []
    register_source(get_queryset=lambda *_: counts.append(Article.objects.count()))
    assert run_checks(tags=["mcp_pagination"]) == counts == []


def test_duplicate_names_fail_checks_and_are_logged(
    run_system_checks, server, register_source, mcp_client, caplog
):
    for _ in range(2):
        server.tool(name="same")(lambda request: None)
        register_source()
    register_source(class_name="Other", uri="news://articles/{pk}")
    assert get_check_ids(run_system_checks()) == ["E003"] * 3
    assert [tool["name"] for tool in mcp_client.list_all("tools/list")] == ["same"]
    assert "Two functions" in caplog.text
    with pytest.raises(ImproperlyConfigured, match="already a server"):
        Server("site")


def test_invalid_functions_are_reported(run_system_checks, server):
    def accept_unresolved_hint(request, a: Missing): ...  # noqa: F821

    def accept_model_instance(request, a: Article): ...

    server.tool(accept_unresolved_hint)
    server.tool(accept_model_instance)
    server.tool(name="first_parameter_is_not_request")(lambda a=1, b=2: None)
    server.tool(name="a.b")(lambda request: None)
    server.tool(name="no_parameters")(lambda: None)
    server.tool(name="variadic")(lambda request, *args: None)
    server.tool(name="schema", input_schema={"type": "array"})(lambda request: None)
    server.paged_tool(name="reserved_parameter", fields=["id"])(lambda request, cursor: [])
    server.resource("news://{a}")(lambda request, b: None)
    assert get_check_ids(run_system_checks()) == ["E004"] * 9


@pytest.mark.parametrize(
    "ordering",
    [["-published", "-id"], ["title", "score"], [Lower("title")], ["published__year"]],
    ids=format_test_id,
)
@isolate_apps("tests.library")
def test_index_suggested_in_hint_satisfies_check(
    run_system_checks, server, register_source, ordering
):
    def register_model(name, *indexes):
        fields = {
            field.name: field.clone() for field in Article._meta.fields if not field.is_relation
        }
        meta = type("Meta", (), {"app_label": "library", "indexes": list(indexes)})
        model = type(name, (models.Model,), {**fields, "Meta": meta, "__module__": __name__})
        queryset = model.objects.filter(featured=True, slug="a")
        register_source(
            class_name=name,
            model=model,
            uri=f"{name}://{{id}}",
            orderings={"by": ordering},
            get_queryset=lambda *_: queryset,
        )

    register_model("Unindexed")
    (message,) = run_system_checks()
    assert get_check_ids([message]) == ["W003"]
    index_code = message.hint.removeprefix("Add ").removesuffix(" to Unindexed.Meta.indexes.")
    register_model("Indexed", eval(index_code, {"models": models, "django": __import__("django")}))
    assert run_system_checks() == [message]


def test_index_hint_for_inherited_column_names_parent_model(run_system_checks, register_source):
    orderings = {
        "indexed": ["status", "-score", "pk"],
        "parent": ["title"],
        "both": ["stars", "title"],
    }
    register_source(model=Review, orderings=orderings, get_queryset=lambda *_: Review.objects.all())
    parent_hint, multi_table_hint = (message.hint for message in run_system_checks())
    assert re.search(r"fields=\['title', 'id'\].* to Article.Meta", parent_hint)
    assert "more than one table" in multi_table_hint


def test_catch_all_pattern_before_endpoint_is_reported(run_system_checks, server, set_urlpatterns):
    set_urlpatterns(re_path(r"^(\w+/)*$", print), path("mcp", server.urls))
    assert [(message.id[-4:], "'/mcp/'" in message.msg) for message in run_system_checks()] == [
        ("W001", True)
    ]


def test_index_hint_starts_with_tenant_column(run_system_checks, register_source):
    register_source(orderings={"newest": ["-published"]})
    (message,) = run_system_checks()
    assert "fields=['owner', '-published', '-id']" in message.hint


@skip_unless_vendor("postgresql")
def test_explicit_null_ordering_requires_matching_index(run_system_checks, register_source):
    assert connection.features.nulls_order_largest
    queryset = Article.objects.filter(status=1)
    orderings = {"by": [models.F("score").desc(nulls_last=True), "id"]}
    register_source(orderings=orderings, get_queryset=lambda *_: queryset)
    assert "models.F('score').desc(nulls_last=True)" in run_system_checks()[0].hint


@pytest.mark.parametrize(
    "setting",
    [
        {"PAGE_SIZE": 5},
        {"MAX_STREAMS": "4"},
        {"ALLOWED_ORIGINS": "https://example.com"},
        {"CURSOR_SCOPE": "no.such.function"},
        {"THROTTLE_CLASSES": ["no.such.Class"]},
        {"POLICIES": {"resources": {}}},
        {"POLICIES": {"resources/list": {"size": 5}}},
        {"POLICIES": {"resources/list": {"page_size": 0}}},
        {"POLICIES": {"resources/list": {"on_expired": "restart"}}},
        {"POLICIES": {"resources/list": {"on_expired": "ignore"}}},
    ],
    ids=format_test_id,
)
def test_invalid_settings_are_reported(run_system_checks, settings, setting):
    settings.MCP_PAGINATION = setting
    assert set(get_check_ids(run_system_checks())) == {"E001"}


def test_default_model_permissions_require_explicit_permission_classes(run_system_checks, settings):
    permission_class = "rest_framework.permissions.DjangoObjectPermissions"
    settings.REST_FRAMEWORK = {"DEFAULT_PERMISSION_CLASSES": [permission_class]}
    assert get_check_ids(run_system_checks()) == ["E002"]


def test_endpoint_url_that_would_redirect_is_reported(run_system_checks, server, set_urlpatterns):
    set_urlpatterns(
        path("mcp/", server.urls),
        path("api/", include([path("", server.urls)])),
        path("ok", server.urls),
    )
    assert get_check_ids(run_system_checks()) == ["W001", "W001"]
