"""Cursors through the endpoint: when they stay valid, and when they are rejected."""

import re
from datetime import timedelta
from itertools import islice, permutations
from uuid import UUID

import pytest
from django.db.models import F
from django.urls import path
from django.utils import timezone

from mcp_pagination import Server
from mcp_pagination.models import ListPolicy, StoredChunk
from mcp_pagination.policies import StoredPolicies, clear_policy_cache
from mcp_pagination.testing import Client
from tests.factories import ArticleFactory, AuthorFactory, UserFactory
from tests.helpers import (
    assert_rpc_error,
    format_test_id,
    set_policy,
    shift_clock,
    skip_unless_vendor,
)
from tests.library.models import Article

LIST_METHOD = "resources/list"
ORDERINGS = {"oldest": ["id"], "newest": ["-id"]}


@pytest.fixture
def articles(user):
    set_policy(page_size=2)
    return ArticleFactory.create_batch(5, owner=user)


@pytest.fixture
def cursor(mcp_client, register_source, articles):
    register_source(orderings=ORDERINGS)
    return mcp_client.request(LIST_METHOD)["nextCursor"]


def get_names(page):
    return [item["name"] for item in page["resources"]]


def get_titles(articles):
    return [article.title for article in articles]


@pytest.mark.parametrize(
    ("row_count", "expected_page_sizes"), [(0, [0]), (2, [2]), (4, [2, 2]), (5, [2, 2, 1])]
)
def test_next_cursor_is_present_exactly_when_item_follows(
    mcp_client, register_source, user, row_count, expected_page_sizes
):
    register_source()
    register_source(
        class_name="Empty", uri="news://none/{id}", get_queryset=lambda *_: Article.objects.none()
    )
    ArticleFactory.create_batch(row_count, owner=user)
    set_policy(page_size=2)
    pages = list(mcp_client.pages(LIST_METHOD))
    assert [len(page["resources"]) for page in pages] == expected_page_sizes
    assert "nextCursor" not in pages[-1]


@pytest.mark.parametrize("empty_cursor", [None, ""])
def test_null_or_empty_cursor_returns_first_page(mcp_client, cursor, articles, empty_cursor):
    assert get_names(mcp_client.request(LIST_METHOD, cursor=empty_cursor)) == get_titles(
        articles[:2]
    )


def test_cursor_for_longest_integer_key_is_short_and_url_safe(mcp_client, register_source, user):
    register_source()
    set_policy(page_size=1)
    for pk in (-(2**63), -1):
        ArticleFactory(pk=pk, owner=user)
    assert re.fullmatch(r"mcp2[\w-]{1,80}", mcp_client.request(LIST_METHOD)["nextCursor"])
    assert len(mcp_client.list_all(LIST_METHOD)) == 2


def test_tampered_or_malformed_cursor_is_invalid(mcp_client, cursor):
    tampered_cursors = [
        cursor[:i] + "AB"[cursor[i] == "A"] + cursor[i + 1 :] for i in range(len(cursor))
    ]
    for invalid_cursor in [
        *tampered_cursors,
        "2",
        2,
        0,
        False,
        [],
        cursor + "=",
        cursor[:-1],
        f" {cursor}",
        "é" * 2_000,
    ]:
        with assert_rpc_error(reason="invalid", match="Start again without a cursor"):
            mcp_client.request(LIST_METHOD, cursor=invalid_cursor)


def test_cursor_is_bound_to_user_list_host_and_server(
    mcp_client, server, user, cursor, set_urlpatterns
):
    other_server = Server("other")
    set_urlpatterns(path("mcp", server.urls), path("other", other_server.urls))
    for client, method in [
        (Client(UserFactory(), server=server), LIST_METHOD),
        (mcp_client, "tools/list"),
        (Client(user, server=server, headers={"Host": "b.example.com"}), LIST_METHOD),
        (Client(user, server=other_server), LIST_METHOD),
    ]:
        with assert_rpc_error(reason="invalid"):
            client.request(method, cursor=cursor)


def get_tenant_header(request):
    return request.headers["X-Tenant"]


def test_cursor_is_bound_to_tenant(server, user, cursor, set_urlpatterns, settings):
    set_urlpatterns(path("<tenant>/mcp", server.urls))

    def create_client(tenant, header):
        return Client(user, server=server, path=f"/{tenant}/mcp", headers={"X-Tenant": header})

    url_scoped_cursor = create_client("a", "1").request(LIST_METHOD)["nextCursor"]
    assert create_client("a", "2").request(LIST_METHOD, cursor=url_scoped_cursor)["resources"]
    with assert_rpc_error(reason="invalid"):
        create_client("b", "1").request(LIST_METHOD, cursor=url_scoped_cursor)

    settings.MCP_PAGINATION = {"CURSOR_SCOPE": f"{__name__}.get_tenant_header"}
    header_scoped_cursor = create_client("a", "1").request(LIST_METHOD)["nextCursor"]
    assert create_client("b", "1").request(LIST_METHOD, cursor=header_scoped_cursor)["resources"]
    with assert_rpc_error(reason="invalid"):
        create_client("a", "2").request(LIST_METHOD, cursor=header_scoped_cursor)


def create_tenant_middleware(get_response):
    def set_tenant(request):
        request.tenant = UUID(int=int(request.headers["X-Tenant"]))
        return get_response(request)

    return set_tenant


def test_cursor_is_bound_to_uuid_tenant(server, user, cursor, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.create_tenant_middleware"]
    first, second = (Client(user, server=server, headers={"X-Tenant": name}) for name in "12")
    scoped_cursor = first.request(LIST_METHOD)["nextCursor"]
    assert first.request(LIST_METHOD, cursor=scoped_cursor)["resources"]
    with assert_rpc_error(reason="invalid"):
        second.request(LIST_METHOD, cursor=scoped_cursor)


def test_fallback_secret_key_decrypts_older_cursors(mcp_client, cursor, articles, settings):
    old_key, settings.SECRET_KEY = settings.SECRET_KEY, "a new key"
    with assert_rpc_error(reason="invalid"):
        mcp_client.request(LIST_METHOD, cursor=cursor)
    settings.SECRET_KEY_FALLBACKS = [old_key]
    assert get_names(mcp_client.request(LIST_METHOD, cursor=cursor)) == get_titles(articles[2:4])


def test_shorter_of_issued_and_current_lifetime_applies(mcp_client, cursor, monkeypatch):
    set_policy(cursor_lifetime=timedelta(minutes=5))
    short_lived_cursor = mcp_client.request(LIST_METHOD)["nextCursor"]
    shift_clock(monkeypatch, minutes=6)
    with assert_rpc_error(reason="expired"):
        mcp_client.request(LIST_METHOD, cursor=cursor)
    set_policy(cursor_lifetime=timedelta(hours=5))
    assert mcp_client.request(LIST_METHOD, cursor=cursor)["resources"]
    with assert_rpc_error(reason="expired"):
        mcp_client.request(LIST_METHOD, cursor=short_lived_cursor)


def test_resume_policy_accepts_and_logs_expired_cursor(
    mcp_client, cursor, articles, monkeypatch, caplog
):
    set_policy(on_expired="resume")
    shift_clock(monkeypatch, hours=2)
    assert get_names(mcp_client.request(LIST_METHOD, cursor=cursor)) == get_titles(articles[2:4])
    assert [(record.levelname, record.mcp["cursor_expired"]) for record in caplog.records] == [
        ("WARNING", True)
    ]


def test_protocol_list_rejects_expired_cursor_despite_restart_policy(
    mcp_client, cursor, monkeypatch
):
    set_policy(on_expired="restart")
    shift_clock(monkeypatch, hours=2)
    with assert_rpc_error(reason="expired"):
        mcp_client.request(LIST_METHOD, cursor=cursor)


@pytest.mark.parametrize("undo_method", ["clear", "delete", "update then delete"])
def test_revoked_cursor_stays_stale_after_revocation_is_removed(mcp_client, cursor, undo_method):
    if undo_method == "update then delete":
        ListPolicy.objects.update(revoked_at=timezone.now())
        clear_policy_cache()
    else:
        set_policy(revoked_at=timezone.now())
    new_cursor = mcp_client.request(LIST_METHOD)["nextCursor"]
    set_policy(revoked_at=None) if undo_method == "clear" else ListPolicy.objects.all().delete()
    with assert_rpc_error(reason="stale"):
        mcp_client.request(LIST_METHOD, cursor=cursor)
    assert mcp_client.request(LIST_METHOD, cursor=new_cursor)["resources"]


@pytest.mark.parametrize("seconds", [-5, 5])
def test_clock_skew_does_not_invalidate_cursor(mcp_client, cursor, monkeypatch, seconds):
    set_policy(revoked_at=timezone.now())
    with monkeypatch.context() as other_worker:
        shift_clock(other_worker, seconds=seconds)
        skewed_cursor = mcp_client.request(LIST_METHOD)["nextCursor"]
    assert mcp_client.request(LIST_METHOD, cursor=skewed_cursor)["resources"]


@pytest.mark.parametrize("hours", [-1, 1])
def test_revocation_does_not_depend_on_clocks(mcp_client, cursor, monkeypatch, hours):
    skew = timedelta(hours=hours)
    for _ in range(2):
        with monkeypatch.context() as other_worker:
            shift_clock(other_worker, hours=abs(hours))
            cursor = mcp_client.request(LIST_METHOD)["nextCursor"]
        set_policy(revoked_at=timezone.now() + (skew := -skew))
        with assert_rpc_error(reason="stale"):
            mcp_client.request(LIST_METHOD, cursor=cursor)
        assert len(mcp_client.list_all(LIST_METHOD)) == 5


@pytest.mark.parametrize("order", ["".join(permutation) for permutation in permutations("abc")])
@pytest.mark.parametrize("pages_before_deploy", [1, 3, 7])
def test_cursor_continues_exactly_or_is_stale_after_sources_are_reordered(
    user, articles, make_server, register_source, order, pages_before_deploy
):
    def start_server(keys):
        server = make_server()
        for key in keys:
            register_source(to=server, class_name=key, uri=f"{key}://{{id}}")
        return Client(user, server=server)

    pages = list(islice(start_server("abc").pages(LIST_METHOD), pages_before_deploy))
    last_source, client = pages[-1]["resources"][-1]["uri"][0], start_server(order)
    if set(order.partition(last_source)[0]) != set("abc".partition(last_source)[0]):
        with assert_rpc_error(reason="stale"):
            client.request(LIST_METHOD, cursor=pages[-1]["nextCursor"])
        return
    while "nextCursor" in pages[-1]:
        pages.append(client.request(LIST_METHOD, cursor=pages[-1]["nextCursor"]))
    uris = [item["uri"] for page in pages for item in page["resources"]]
    assert len(uris) == len(set(uris)) == 15


def test_cursor_survives_row_deletion_and_page_size_and_ordering_changes(
    mcp_client, cursor, articles
):
    articles[1].delete()
    set_policy(page_size=10, sources={"articles": {"ordering": "newest"}})
    assert get_names(mcp_client.request(LIST_METHOD, cursor=cursor)) == get_titles(articles[2:])
    assert get_names(mcp_client.request(LIST_METHOD))[0] == articles[-1].title


def test_cursor_survives_deploy_with_unrelated_changes(
    user, cursor, articles, make_server, register_source
):
    server = make_server()
    server.resource("news://about")(lambda request: "")
    register_source(to=server, class_name="Earlier", uri="news://earlier/{id}")
    register_source(to=server, orderings={"title": ["title"], "oldest": ["pk"]})
    assert get_names(Client(user, server=server).request(LIST_METHOD, cursor=cursor)) == get_titles(
        articles[2:4]
    )


def test_cursor_survives_added_and_removed_functions(user, make_server):
    def start_server(*tool_names):
        server = make_server()
        for name in tool_names:
            server.tool(name=name)(lambda request: None)
        return Client(user, server=server)

    set_policy("tools/list", page_size=2)
    cursor = start_server("d", "c", "b").request("tools/list")["nextCursor"]
    page = start_server("a", "e", "d").request("tools/list", cursor=cursor)
    assert [tool["name"] for tool in page["tools"]] == ["d", "e"]


@pytest.mark.parametrize(
    "change",
    [
        {"class_name": "Renamed"},
        {"orderings": {"first": ["author__rank"]}},
        {"orderings": {"by": ["-author__rank"]}},
        {"orderings": {"by": ["editor__rank"]}},
        {"orderings": {"by": ["author__rank", "title"]}},
        {"orderings": {"by": [F("author__rank").asc(nulls_first=True), "-id"]}},
        {"orderings": {"by": ["schema__n"]}},
        {"listed": False},
        {"stable_fields": ()},
    ],
    ids=format_test_id,
)
def test_cursor_is_stale_after_source_or_ordering_changes(
    mcp_client, user, articles, register_source, make_server, change
):
    Article.objects.update(author=AuthorFactory())
    definition = {"orderings": {"by": ["author__rank"]}, "stable_fields": "__all__"}
    register_source(**definition)
    cursor = mcp_client.request(LIST_METHOD)["nextCursor"]
    server = make_server()
    register_source(to=server, **{**definition, **change})
    with assert_rpc_error(reason="stale"):
        Client(user, server=server).request(LIST_METHOD, cursor=cursor)


@pytest.fixture
def long_sort_keys(register_source, articles):
    for number, article in enumerate(articles):
        Article.objects.filter(pk=article.pk).update(slug=f"{'é' * 200}{number}")
    register_source(orderings={"slug": ["slug"]}, stable_fields=["slug"])


@skip_unless_vendor("sqlite", "postgresql")
def test_long_position_is_stored_once_and_encrypted(mcp_client, long_sort_keys, articles):
    for _ in range(2):
        assert [item["name"] for item in mcp_client.list_all(LIST_METHOD)] == get_titles(articles)
    assert len(mcp_client.request(LIST_METHOD)["nextCursor"]) <= 200
    assert StoredChunk.objects.count() == 2
    assert not any("é".encode() in bytes(chunk.data) for chunk in StoredChunk.objects.all())


def test_expired_stored_positions_are_deleted_and_their_cursors_expire(mcp_client, long_sort_keys):
    first_cursor = mcp_client.request(LIST_METHOD)["nextCursor"]
    second_cursor = mcp_client.request(LIST_METHOD, cursor=first_cursor)["nextCursor"]
    StoredChunk.objects.update(expires=0)
    mcp_client.request(LIST_METHOD)
    assert StoredChunk.objects.get().expires > timezone.now().timestamp() + 3_600
    set_policy(on_expired="resume")
    with assert_rpc_error(reason="expired"):
        mcp_client.request(LIST_METHOD, cursor=second_cursor)


@skip_unless_vendor("sqlite")
def test_sort_value_can_contain_nul_character(mcp_client, register_source, articles):
    for number, article in enumerate(articles):
        Article.objects.filter(pk=article.pk).update(slug=f"a\0{number}")
    register_source(orderings={"slug": ["slug"]}, uri="news://{slug}", stable_fields=["slug"])
    items = mcp_client.list_all(LIST_METHOD)
    assert [item["name"] for item in items] == get_titles(articles)
    assert mcp_client.read_resource(items[1]["uri"])["contents"][0]["text"] == articles[1].body


def test_policy_field_falls_back_from_database_to_settings_to_decorator(
    mcp_client, server, settings
):
    server.paged_tool(
        fields=["n"], name="find", page_size=7, max_page_bytes=900, cursor_lifetime=60
    )(lambda request: [])
    settings.MCP_PAGINATION = {"POLICIES": {"tool:find": {"page_size": 8, "max_page_bytes": 800}}}
    set_policy("tool:find", page_size=9)
    default_policy = server.tools.functions["find"].pagination.get_default_policy()
    policy = StoredPolicies.load("default").apply_overrides(default_policy, "site", "tool:find")
    assert (policy.page_size, policy.max_page_bytes) == (9, 800)
    assert (policy.cursor_lifetime, policy.on_expired) == (timedelta(minutes=1), "reject")


def test_cache_ttl_is_at_most_half_of_cursor_lifetime(mcp_client):
    assert mcp_client.request(LIST_METHOD)["ttlMs"] == 0
    set_policy(cache_ttl=timedelta(seconds=20))
    assert mcp_client.request(LIST_METHOD)["ttlMs"] == 20_000
    set_policy(cursor_lifetime=timedelta(seconds=30))
    page = mcp_client.request(LIST_METHOD)
    assert (page["ttlMs"], page["cacheScope"]) == (15_000, "private")


def test_listing_does_not_create_policy_row(mcp_client, register_source, user):
    register_source()
    ArticleFactory(owner=user)
    assert len(mcp_client.list_all(LIST_METHOD)) == 1
    assert not ListPolicy.objects.exists()


def test_pagination_terminates_with_unvalidated_page_size_of_zero(mcp_client, cursor):
    set_policy(page_size=0)
    assert len(mcp_client.list_all(LIST_METHOD)) == 5
