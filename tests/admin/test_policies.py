import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import StringIO

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission
from django.core.management import call_command
from django.db import connection, connections
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import path
from django.utils import timezone
from rest_framework.permissions import IsAdminUser

from mcp_pagination import PromptSource, ToolSource
from mcp_pagination.admin import preview
from mcp_pagination.catalog import access
from mcp_pagination.models import ListPolicy, StoredChunk
from tests.admin.pages import INSPECTOR, OVERVIEW, get_page_text, get_policy_url
from tests.factories import ArticleFactory, UserFactory
from tests.helpers import assert_rpc_error, set_policy, shift_clock
from tests.library.models import Article, Tag

LIST_METHOD = "resources/list"


def log_in_as_staff(client, *permissions):
    user = UserFactory(is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client.force_login(user)
    return user


@pytest.fixture
def articles(register_source, user):
    register_source(orderings={"oldest": ["id"], "title": ["-title"]}, search_fields=["title"])
    return ArticleFactory.create_batch(5, owner=user)


def test_overview_shows_every_list_without_querying_sources(admin_client, articles):
    set_policy(page_size=1_500)
    orphaned_policy = set_policy("tool:gone", page_size=3)
    with CaptureQueriesContext(connection) as queries:
        text = get_page_text(admin_client.get(OVERVIEW))
    assert "resources/list 1,500 override 1 MiB 1h Reject it" in text
    assert "tool:search_articles 50 20 KB 1h Reject it" in text
    set_policy(cache_ttl=timedelta(seconds=5), sources={"articles": {"listed": False}})
    assert "Client cache time: 5s List articles: No" in get_page_text(admin_client.get(OVERVIEW))
    assert "tool:gone no longer in the code 3 override" in text
    assert not any("library_article" in query["sql"] for query in queries)
    assert "Its policy is kept" in get_page_text(
        admin_client.get(f"{OVERVIEW}{orphaned_policy.pk}/change/")
    )
    assert admin_client.get(get_policy_url("nope")).status_code == 404
    assert ListPolicy.objects.count() == 2


def test_form_parses_saves_and_redisplays_values(admin_client, articles):
    form_data = {
        "page_size": "1,000",
        "max_page_bytes": "256 KB",
        "cursor_lifetime": "1:30:00",
        "cache_ttl": "0",
        "on_expired": "resume",
        "ordering-articles": "title",
        "listed-articles": "false",
    }
    assert "Default: 1,000." in get_page_text(admin_client.get(get_policy_url()))
    assert admin_client.post(get_policy_url(), form_data).url == OVERVIEW
    policy = ListPolicy.objects.get()
    assert list(policy.get_overrides().values()) == [
        1_000,
        256_000,
        timedelta(minutes=90),
        "resume",
        timedelta(0),
    ]
    assert policy.sources == {"articles": {"ordering": "title", "listed": False}}
    html = admin_client.get(get_policy_url()).text
    assert all(f'value="{value}"' in html for value in ("1,000", "256 KB", "1h 30m", "0s"))
    assert 'value="false" selected' in html
    assert "Page size: default → 1,000. Byte budget: default → 256 KB." in get_page_text(
        admin_client.get(f"{OVERVIEW}{policy.pk}/history/")
    )

    admin_client.post(get_policy_url(), {})
    policy.refresh_from_db()
    assert (policy.get_overrides(), policy.sources) == ({}, {})


@pytest.mark.parametrize(
    ("form_data", "message"),
    [
        ({"page_size": "10,001"}, "from 1 to 10,000"),
        ({"page_size": "1.000"}, "ambiguous. Write 1000 or 1."),
        ({"cursor_lifetime": "1:30"}, "ambiguous. Write 1h 30m or 1m 30s."),
        ({"max_page_bytes": "1.500 KB"}, "ambiguous. Write 1500 KB or 1.5 KB."),
        ({"max_page_bytes": "5"}, "from 100 bytes to 64 MiB"),
        ({"on_expired": "restart"}, "Select a valid choice"),
    ],
)
def test_invalid_input_shows_error_and_saves_nothing(admin_client, server, form_data, message):
    assert message in get_page_text(admin_client.post(get_policy_url(), form_data))
    assert message in get_page_text(
        admin_client.post(get_policy_url(), {**form_data, "_preview": "1"})
    )
    assert not ListPolicy.objects.exists()


def test_revocation_requires_confirmation_and_survives_reset(admin_client, articles, mcp_client):
    set_policy(page_size=2, on_expired="resume", sources={"articles": {"ordering": "title"}})
    cursor = mcp_client.request(LIST_METHOD)["nextCursor"]
    revoke_data = {"action": "revoke", "list": [f"site/{LIST_METHOD}", "site/tools/list"]}
    assert "cannot be undone" in get_page_text(admin_client.post(OVERVIEW, revoke_data))
    assert mcp_client.request(LIST_METHOD, cursor=cursor)["resources"]
    admin_client.post(OVERVIEW, {**revoke_data, "confirmed": "yes"})
    admin_client.post(OVERVIEW, {**revoke_data, "confirmed": "yes", "action": "reset"})
    policy = ListPolicy.objects.get(list_name=LIST_METHOD)
    assert (policy.get_overrides(), policy.sources, LogEntry.objects.count()) == ({}, {}, 4)
    with assert_rpc_error(reason="stale"):
        mcp_client.request(LIST_METHOD, cursor=cursor)
    assert "Select one or more" in get_page_text(
        admin_client.post(OVERVIEW, {"action": "reset"}, follow=True)
    )


def test_view_only_staff_cannot_change_policies(client, articles):
    log_in_as_staff(client, "view_listpolicy")
    policy = set_policy(page_size=2)
    assert "Revoke cursors" not in get_page_text(client.get(OVERVIEW)) + get_page_text(
        client.get(get_policy_url())
    )
    assert "1 page, 0 items" in get_page_text(
        client.post(get_policy_url(), {"_preview": "1", "page_size": "9"})
    )
    for url, data in [
        (get_policy_url(), {"page_size": "9"}),
        (OVERVIEW, {"action": "revoke", "list": f"site/{LIST_METHOD}", "confirmed": "yes"}),
        (f"{OVERVIEW}{policy.pk}/delete/", {"post": "yes"}),
        (f"{OVERVIEW}add/", {"list_name": "tools/list"}),
    ]:
        assert client.post(url, data).status_code == 403
    assert list(ListPolicy.objects.values_list("page_size", "revoked_at")) == [(2, None)]


def test_staff_without_permission_are_denied(client, articles):
    log_in_as_staff(client, "view_article")
    for url in (OVERVIEW, get_policy_url(), INSPECTOR, f"{OVERVIEW}{set_policy().pk}/history/"):
        assert client.get(url).status_code == client.post(url, {"_preview": "1"}).status_code == 403
    assert "policies" not in get_page_text(client.get("/admin/"))


@pytest.fixture
def run_preview(admin_client, user):
    def post_preview(list_name=LIST_METHOD, page=1, arguments="", **form_data):
        data = {"_preview": "1", "preview-user": user.username, "preview-arguments": arguments}
        response = admin_client.post(get_policy_url(list_name), data | form_data)
        for _ in range(page - 1):
            data["_preview"] = response.context["preview"].next_page
            response = admin_client.post(get_policy_url(list_name), data | form_data)
        return get_page_text(response)

    return post_preview


@pytest.mark.django_db(transaction=True)
def test_preview_uses_unsaved_values(run_preview, articles):
    text = run_preview(page=2, page_size="2", **{"ordering-articles": "title"})
    sorted_titles = sorted(article.title for article in articles)[::-1]
    assert re.findall(r"title \d+", text.partition("as a client gets it")[2]) == sorted_titles[2:4]
    for expected in ("3 pages, 5 items", "Every known client", "Next page", "plan"):
        assert expected in text
    assert re.search(
        "Snapshot. You need not do anything.* For a developer.*title.* stable_fields", text
    )
    assert "models.Index(fields=[&#x27;owner&#x27;, &#x27;-title&#x27;, &#x27;-id&#x27;]" in text
    assert "For a developer: Add the suggested index" in text
    assert f"what {articles[0].owner} would get" in text
    assert "Page 3, as a client gets it Items: 1." in (
        last_page_text := run_preview(page=3, page_size="2")
    )
    assert ("This is the last page." in last_page_text, "Next page" in last_page_text) == (
        True,
        False,
    )
    assert not ListPolicy.objects.exists()


def test_preview_estimates_long_list_and_reports_client_limits(
    run_preview, register_source, user, monkeypatch
):
    monkeypatch.setattr(preview, "_MAX_PAGES", 3)
    register_source()
    Article.objects.bulk_create(Article(pk=1_000 + index, owner=user) for index in range(1_300))
    text = run_preview(page_size="10")
    assert "About 130 pages, 1,300 items" in text
    assert (
        "MCP Inspector. The whole list fails past 64 pages. Set “Page size” to at least 21." in text
    )
    assert "fails past 1,024 items" in text
    assert "FastMCP" not in text
    assert "Codex. The whole list fails past 100 pages" not in text
    assert "whatever the page size. Set “List articles” to No." in text
    assert "only the first 3 pages" in text
    assert "too close to that limit" in run_preview(max_page_bytes="1400")
    assert "Set “Byte budget” to at least" in run_preview(max_page_bytes="200")


def test_preview_shows_invalid_rows_and_calls_no_tool(run_preview, register_source, user):
    register_source(ToolSource, call=lambda *args: pytest.fail("A tool was called."))
    for slug in ("a", "<b>.", "c"):
        ArticleFactory(owner=user, slug=slug)
    text = run_preview("tools/list", page_size="1")
    assert "run_&lt;b&gt;.: a tool&#x27;s name must match" in text
    assert "Codex. Only the first page is read. Set “Page size” to at least 2." in text


def test_paged_tool_preview_accepts_arguments_and_rolls_back(run_preview, server, articles):
    @server.paged_tool(fields=["title"], page_size=1)
    def find(request, skip: int):
        Tag.objects.create(name="written")
        return Article.objects.order_by("body")[skip:]

    Article.objects.update(body="x" * 500)
    text = run_preview("tool:find", arguments='{"skip": "3"}')
    assert "2 pages, 2 items" in text
    assert "The queryset is sliced" in text
    assert "missing required field `skip`" in run_preview("tool:find")
    assert "Unknown argument" in run_preview("tool:find", arguments='{"x": 1}')
    assert "not valid JSON" in run_preview("tool:find", arguments='{"query": "\\ud83d"}')
    assert "Enter a JSON object" in run_preview("tool:find", arguments="[1]")
    assert "1 page, 5 items" in run_preview("tool:search_articles", arguments='{"query": "title"}')
    assert not Tag.objects.exists()
    assert not StoredChunk.objects.exists()


@pytest.mark.parametrize(
    ("get_queryset", "error"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: Article.objects.extra(where=["no_such_column = 1"]), "no_such_column"),
    ],
)
def test_preview_shows_source_exception(
    run_preview, register_source, articles, get_queryset, error
):
    register_source(class_name="Broken", uri="broken://{id}", get_queryset=get_queryset)
    text = run_preview()
    assert error in text.partition("Source: broken")[2]
    assert "Source: articles Keyset." in text


def test_slow_preview_query_times_out(run_preview, register_source, user, monkeypatch):
    monkeypatch.setattr(access, "DRY_RUN_TIMEOUT_SECONDS", 0.05)
    Article.objects.bulk_create(Article(owner=user) for _ in range(200))
    tables = ", ".join(f"library_article t{index}" for index in range(5))
    slow_condition = f"(SELECT SUM(t0.id + t1.id + t2.id + t3.id + t4.id) FROM {tables}) > 0"
    register_source(get_queryset=lambda *_: Article.objects.extra(where=[slow_condition]))
    assert "within the time limit of 0.1 s" in run_preview(time_limit="100ms")
    assert Article.objects.count() == 200


def test_only_superuser_can_preview_as_another_user(client, articles, user):
    log_in_as_staff(client, "change_listpolicy")
    assert "1 page, 0 items" in get_page_text(
        client.post(get_policy_url(), {"_preview": "1", "preview-user": user.username})
    )


def test_preview_enforces_server_access_policy(make_server, run_preview):
    make_server(permission_classes=[IsAdminUser])
    assert "The server denied access to this caller" in run_preview()
    assert "No user is named" in run_preview(**{"preview-user": "nobody"})
    assert "does not answer at" in run_preview(**{"preview-path": "/admin/"})


def test_preview_and_command_select_tenant_by_path(
    run_preview, server, register_source, set_urlpatterns, user
):
    def get_tenant_articles(self, request):
        return Article.objects.filter(
            slug=f"{request.resolver_match.kwargs['tenant']}@{request.get_host()}"
        )

    set_urlpatterns(path("<tenant>/mcp", server.urls))
    register_source(get_queryset=get_tenant_articles)
    ArticleFactory(slug="acme@a.example.com", title="acme-article")
    assert "acme-article" in run_preview(
        **{"preview-path": "acme/mcp", "preview-host": "a.example.com"}
    )
    assert "acme-article" not in run_preview(
        **{"preview-path": "other/mcp", "preview-host": "a.example.com"}
    )
    options = {
        "user": user.username,
        "server": "site",
        "host": "a.example.com",
        "path": "/acme/mcp",
    }
    call_command("mcp_list", "resources", stdout=(output := StringIO()), verbosity=0, **options)
    assert json.loads(output.getvalue())["name"] == "acme-article"


def test_inspector_reports_each_cursor_status(
    admin_client, articles, mcp_client, user, monkeypatch
):
    def inspect_cursor(cursor, list_name=LIST_METHOD, caller=user, arguments=""):
        data = {
            "cursor": cursor,
            "list_key": f"site/{list_name}",
            "user": caller.username,
            "arguments": arguments,
        }
        return get_page_text(admin_client.post(INSPECTOR, data)).partition("Result ")[2]

    set_policy(page_size=2, sources={"articles": {"ordering": "title"}})
    set_policy("tool:search_articles", page_size=2)
    cursor = mcp_client.request(LIST_METHOD)["nextCursor"]
    valid_result = inspect_cursor(f' "{cursor}",\n')
    assert re.match(r"Valid.* Issued 20.* Kind of position snapshot", valid_result)
    assert "title" not in valid_result
    assert "as you pasted it would be rejected" in valid_result
    assert "would be rejected" not in inspect_cursor(cursor)
    for text in (f"cursor={cursor} status=200", f"{cursor[:40]}\n  {cursor[40:]}\nnext line"):
        assert inspect_cursor(text).startswith("Valid")
    for text in (f"{cursor} ", f" {cursor}", f"{cursor}\r\n"):
        assert inspect_cursor(text).startswith("Rejected as pasted")
    data = {"cursor": cursor, "list_key": f"site/{LIST_METHOD}", "user": user.username}
    for overrides, expected in [
        ({"user": ""}, "Enter the user."),
        ({"host": "https://testserver/mcp"}, "Valid."),
        ({"host": "unknown.invalid"}, "not in ALLOWED_HOSTS"),
        ({"host": "http://[x"}, "not in ALLOWED_HOSTS"),
    ]:
        assert expected in get_page_text(admin_client.post(INSPECTOR, data | overrides))
    assert inspect_cursor(
        json.dumps({"result": {"resources": [], "nextCursor": cursor}})
    ).startswith("Valid")
    assert inspect_cursor("page-2").startswith("Not a cursor")
    assert inspect_cursor(cursor.replace("mcp2", "mcp1")).startswith("From another release")
    assert inspect_cursor(cursor, caller=UserFactory()).startswith("Mismatched")
    search_cursor = mcp_client.call_tool("search_articles", {"query": "t"})["structuredContent"][
        "nextCursor"
    ]
    assert inspect_cursor(
        search_cursor, "tool:search_articles", arguments='{"query": "t"}'
    ).startswith("Valid")
    assert inspect_cursor(search_cursor, "tool:search_articles").startswith("Mismatched")
    set_policy(sources={"articles": {"listed": False}})
    assert inspect_cursor(cursor).startswith("Stale")
    shift_clock(monkeypatch, hours=2)
    assert inspect_cursor(cursor).startswith("Expired. The server would reject it. The client must")
    set_policy(on_expired="resume", sources={})
    assert inspect_cursor(cursor).startswith("Expired. The server would resume")
    set_policy(revoked_at=timezone.now())
    assert inspect_cursor(cursor).startswith("Revoked")


def test_prompt_list_advice_names_source_and_no_search_tool(run_preview, register_source, user):
    register_source(PromptSource)
    Article.objects.bulk_create(Article(owner=user, slug=f"s{index}") for index in range(1_100))
    text = run_preview("prompts/list")
    assert "Gemini CLI. Only the first page is read." in text
    assert "Set “List articles” to No. Its rows can still be used by name." in text
    assert "Diagnosis No problems found." in run_preview("resources/templates/list")


@pytest.mark.django_db(transaction=True)
def test_preview_continues_from_previous_page(
    admin_client, articles, user, mcp_client, monkeypatch
):
    monkeypatch.setattr(preview, "_MAX_PAGES", 1)
    data = {"preview-user": user.username, "page_size": "1", "ordering-articles": "title"}
    requested_page, visited_pages = "1", []
    while requested_page:
        result = admin_client.post(get_policy_url(), data | {"_preview": requested_page}).context[
            "preview"
        ]
        assert result.error is None
        visited_pages.append(
            (result.selected_page.number, json.loads(result.json)["resources"][0]["name"])
        )
        preview_cursor, requested_page = requested_page.rpartition(":")[2], result.next_page
    assert visited_pages == list(
        enumerate(sorted((article.title for article in articles), reverse=True), start=1)
    )
    with assert_rpc_error(reason="invalid"):
        mcp_client.request(LIST_METHOD, cursor=preview_cursor)


def test_conflicting_save_is_rejected_and_shows_both_values(admin_client, server):
    initial_version = admin_client.get(get_policy_url()).context["version"]
    set_policy(page_size=7, cache_ttl=timedelta(seconds=5))
    response = admin_client.post(get_policy_url(), {"page_size": "9", "version": initial_version})
    assert response.context["conflicts"] == [
        ("Page size", "7", "9"),
        ("Client cache time", "5s", "default"),
    ]
    assert ListPolicy.objects.get().page_size == 7
    admin_client.post(get_policy_url(), {"page_size": "9", "version": response.context["version"]})
    assert ListPolicy.objects.get().page_size == 7
    admin_client.post(
        get_policy_url(), {"page_size": "9", "_overwrite": response.context["stored_version"]}
    )
    assert ListPolicy.objects.get().get_overrides() == {"page_size": 9}


@pytest.mark.django_db(transaction=True)
def test_only_one_concurrent_first_save_succeeds(admin_user, admin_client, server):
    version = admin_client.get(get_policy_url()).context["version"]
    clients = [Client() for _ in range(6)]
    for client in clients:
        client.force_login(admin_user)

    def save_policy(index):
        try:
            return (
                clients[index]
                .post(get_policy_url(), {"page_size": index + 1, "version": version})
                .status_code
            )
        finally:
            connections.close_all()

    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(save_policy, range(6)))
    assert sorted(statuses) == [200] * 5 + [302]
    assert ListPolicy.objects.get().page_size == statuses.index(302) + 1
