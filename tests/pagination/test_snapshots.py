"""Snapshot pagination through the endpoint: concurrent writes, stored chunks and failures."""

import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from itertools import cycle
from threading import Event

import pytest
from django.db import connection, transaction
from django.db.models import Case, Count, When
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from mcp_pagination.models import MIN_CHUNK_BYTES, StoredChunk
from mcp_pagination.testing import Client
from tests.factories import UserFactory
from tests.helpers import (
    assert_rpc_error,
    get_error_text,
    set_policy,
    shift_clock,
    skip_unless_vendor,
)
from tests.library.models import Article, Note, Sample, Tag, TextKeyed


@pytest.fixture
def note_ids(db):
    Note.objects.bulk_create(Note(text=f"private {n}") for n in range(600))
    return sorted(Note.objects.values_list("pk", flat=True))


@pytest.fixture
def register_paged_tool(server):
    def register_paged_tool(get_rows, **options):
        server.paged_tool(name="t", **{"fields": ["id"], **options})(
            lambda request, q="": get_rows()
        )

    return register_paged_tool


def get_ids(page):
    return [item["id"] for item in page["items"]]


def set_large_sort_buffer():
    """MySQL cannot sort long text or JSON with the default `sort_buffer_size`."""
    if connection.vendor == "mysql":
        with connection.cursor() as cursor:
            cursor.execute("SET sort_buffer_size = 100000000")


def fetch_page(client, **arguments):
    return client.call_tool("t", arguments)["structuredContent"]


@pytest.mark.parametrize("ordering", [[], ["updated"]], ids=["Meta.ordering", "oldest first"])
@pytest.mark.parametrize("saved_rows", ["returned", "others"])
def test_rows_saved_between_pages_are_returned_once(
    mcp_client, register_paged_tool, note_ids, ordering, saved_rows
):
    register_paged_tool(
        lambda: Note.objects.order_by(*ordering) if ordering else Note.objects.all()
    )
    seen_ids = []
    for number, page in enumerate(mcp_client.pages("tool:t")):
        seen_ids += get_ids(page)
        for note in Note.objects.filter(
            pk__in=get_ids(page) if saved_rows == "returned" else note_ids[number::97]
        ):
            note.save()
    assert sorted(seen_ids) == note_ids


@pytest.mark.parametrize(
    "get_rows",
    [
        lambda: Note.objects.all()[:1_000],
        lambda: Note.objects.order_by().union(Note.objects.order_by()),
        lambda: Note.objects.values("id").annotate(n=Count("text")).order_by("n"),
        lambda: list(Note.objects.order_by("pk")),
    ],
    ids=["slice", "union", "values", "list"],
)
def test_deleting_returned_rows_skips_no_row(mcp_client, register_paged_tool, note_ids, get_rows):
    register_paged_tool(get_rows)
    seen_ids = []
    for page in mcp_client.pages("tool:t"):
        seen_ids += get_ids(page)
        Note.objects.filter(pk__in=get_ids(page)).delete()
    assert sorted(seen_ids) == note_ids


def test_ranking_that_changes_between_pages_returns_each_row_once(
    mcp_client, register_paged_tool, note_ids
):
    top_ranked_ids = iter(note_ids[n::4] for n in range(99))
    register_paged_tool(
        lambda: Note.objects.order_by(Case(When(pk__in=next(top_ranked_ids), then=0), default=1))
    )
    assert sorted(item["id"] for item in mcp_client.list_all("tool:t")) == note_ids


def test_chunks_are_deduplicated_and_contain_no_sort_values(
    mcp_client, register_paged_tool, note_ids
):
    register_paged_tool(lambda: Note.objects.order_by("text"))
    for _ in range(3):
        cursor = fetch_page(mcp_client)["nextCursor"]
    assert StoredChunk.objects.count() == 1
    assert (
        fetch_page(mcp_client, cursor=cursor)["items"]
        == fetch_page(mcp_client, cursor=cursor)["items"]
    )
    assert StoredChunk.objects.count() == 2
    for _ in range(2):
        assert len(mcp_client.list_all("tool:t")) == 600
    assert StoredChunk.objects.count() == 3
    assert not any(b"private" in bytes(chunk.data) for chunk in StoredChunk.objects.all())


def test_single_page_result_takes_one_query_and_writes_nothing(
    mcp_client, register_paged_tool, note_ids
):
    register_paged_tool(lambda: Note.objects.filter(pk__in=note_ids[:50]))
    fetch_page(mcp_client)
    with CaptureQueriesContext(connection) as queries:
        assert "nextCursor" not in fetch_page(mcp_client)
    assert [
        "library_note" in query["sql"] for query in queries if "SAVEPOINT" not in query["sql"]
    ] == [True]


def test_new_walk_includes_row_added_after_previous_walk(mcp_client, register_paged_tool, note_ids):
    register_paged_tool(lambda: Note.objects.order_by("text"))
    mcp_client.list_all("tool:t")
    Note.objects.create(text="the very last")
    assert len(mcp_client.list_all("tool:t")) == 601


def test_snapshot_is_retained_during_walk_and_deleted_after_expiry(
    mcp_client, register_paged_tool, note_ids, monkeypatch
):
    register_paged_tool(lambda: Note.objects.order_by("text"), cursor_lifetime=600)
    seen_ids = []
    for page in mcp_client.pages("tool:t"):
        seen_ids += get_ids(page)
        shift_clock(monkeypatch, minutes=9)
        fetch_page(mcp_client, q=f"another walk, which clears what has expired {len(seen_ids)}")
    assert sorted(seen_ids) == note_ids
    shift_clock(monkeypatch, minutes=20)
    fetch_page(mcp_client)
    assert StoredChunk.objects.count() == 1


def test_oldest_walks_expire_when_user_exceeds_quota(server, note_ids, user, settings):
    settings.MCP_PAGINATION = {"SNAPSHOT_QUOTA": 3 * MIN_CHUNK_BYTES}
    server.paged_tool(name="t", fields=["id"])(lambda request, q: Note.objects.all())

    def create_client(number):
        return Client(user, server=server, headers={"Host": f"host{number}.example.com"})

    other_client = Client(UserFactory(), server=server)
    other_cursor, cursors = fetch_page(other_client, q=0)["nextCursor"], []
    for number in range(5):
        cursors.append(fetch_page(create_client(number), q=number)["nextCursor"])
        time.sleep(0.002)  # Eviction is ordered by `saved`, so the timestamps must differ.
    assert StoredChunk.objects.count() == 4
    error = get_error_text(create_client(0).call_tool("t", {"q": 0, "cursor": cursors[0]}))
    assert "expired" in error
    assert "SNAPSHOT_QUOTA" in error
    assert "lifetime" not in error
    assert fetch_page(create_client(4), q=4, cursor=cursors[4])["items"]
    assert fetch_page(other_client, q=0, cursor=other_cursor)["items"]
    set_policy("tool:t", on_expired="restart")
    assert "first page again" in fetch_page(create_client(0), q=0, cursor=cursors[0])["notice"]


def test_quota_is_measured_in_bytes(mcp_client, server, settings):
    settings.MCP_PAGINATION = {"SNAPSHOT_QUOTA": 50_000}
    TextKeyed.objects.bulk_create(TextKeyed(key=f"{number:060}") for number in range(301))
    server.paged_tool(name="t", fields=["group"], page_size=300)(
        lambda request, q: TextKeyed.objects.order_by("group")
    )
    for query in range(5):
        fetch_page(mcp_client, q=query)
    assert [len(chunk.data) // 1_000 for chunk in StoredChunk.objects.all()] == [18, 18]


def test_anonymous_caller_cannot_evict_another_callers_walk(make_server, note_ids, settings):
    settings.MCP_PAGINATION = {"SNAPSHOT_QUOTA": 10 * MIN_CHUNK_BYTES}
    server = make_server(permission_classes=[])
    server.paged_tool(name="t", fields=["id"])(lambda request, q: Note.objects.all())
    same_ip_client, other_ip_client = (
        Client(server=server, REMOTE_ADDR=f"10.0.0.{number}") for number in (1, 2)
    )
    page_iterators = [
        client.pages("tool:t", q="long") for client in (same_ip_client, other_ip_client)
    ]
    for pages in page_iterators:
        next(pages), next(pages)
    cursors = [fetch_page(same_ip_client, q=number)["nextCursor"] for number in range(20)]
    assert StoredChunk.objects.count() == 6
    assert "SNAPSHOT_QUOTA" in get_error_text(
        same_ip_client.call_tool("t", {"q": 19, "cursor": cursors[19]})
    )
    assert len(get_ids(next(page_iterators[0]))) == 50
    assert sum(len(get_ids(page)) for page in page_iterators[1]) == 500


@pytest.mark.parametrize("fields", [["body"], ["title", "body"]], ids=str)
def test_groups_by_long_text_store_digests_instead_of_text(
    mcp_client, register_source, user, fields
):
    set_large_sort_buffer()
    register_source(search_fields=["title"], fields=fields)
    bodies = [f"private {number:03}" + "x" * 5_000 * (number % 3) for number in range(300)]
    bodies += ["y" * length for length in (31, 32, 33)]
    Article.objects.bulk_create(
        Article(owner=user, title="private", body=body) for body in bodies * 2
    )
    set_policy("tool:summarize_articles", max_page_bytes=500_000)
    items = mcp_client.list_all("tool:summarize_articles", group_by=fields)
    assert [(item["body"], item["count"]) for item in items] == [(body, 2) for body in bodies]
    stored_bytes = b"".join(bytes(chunk.data) for chunk in StoredChunk.objects.all())
    assert (0 < len(stored_bytes) < 20_000, b"private" in stored_bytes) == (True, False)


def test_long_groups_merged_by_collation_are_returned_once(mcp_client, register_paged_tool):
    transforms = (str.upper, str.lower, "{} ".format)
    texts = [
        transform(f"a{number:03}" + "x" * 40) for number in range(260) for transform in transforms
    ]
    Article.objects.bulk_create(Article(body=text) for text in texts)
    groups = Article.objects.values("body").annotate(n=Count("pk")).order_by("body")
    register_paged_tool(groups.all, fields=["n"])
    group_count, pages = groups.count(), mcp_client.pages("tool:t")
    first_page_count = len(next(pages)["items"])
    if group_count < len(texts):  # Delete one variant, so that another represents each group.
        Article.objects.filter(
            pk__in=Article.objects.order_by("pk").values_list("pk", flat=True)[::3]
        ).delete()
    assert first_page_count + sum(len(page["items"]) for page in pages) == group_count


def test_auto_now_add_column_can_be_updated_between_pages(
    mcp_client, register_paged_tool, note_ids
):
    register_paged_tool(lambda: Note.objects.order_by("created"))
    seen_ids = []
    for page in mcp_client.pages("tool:t"):
        seen_ids += get_ids(page)
        Note.objects.filter(pk=seen_ids[-1]).update(created=timezone.now())
        Note.objects.filter(pk=note_ids[-len(seen_ids)]).update(
            created=timezone.now() - timedelta(1)
        )
    assert sorted(seen_ids) == note_ids


class AlternatingRouter:
    def __init__(self, aliases):
        self.aliases, self.current = cycle(aliases), "default"

    def db_for_read(self, model, **hints):
        return self.current if model is Note else "default"

    def db_for_write(self, model, **hints):
        return "default"


# The replica is SQLite, so the primary must quote identifiers as SQLite does.
@skip_unless_vendor("postgresql", "sqlite")
@pytest.mark.django_db(databases=["default", "other"])
@pytest.mark.parametrize(
    "aliases", [["other"], ["other", "default"], ["default", "other"]], ids=str
)
def test_row_missing_from_lagging_replica_is_not_skipped(
    mcp_client, register_paged_tool, note_ids, settings, aliases
):
    Note.objects.using("other").bulk_create(note for note in Note.objects.all() if note.pk % 7)
    settings.DATABASE_ROUTERS = [router := AlternatingRouter(aliases)]
    register_paged_tool(lambda: Note.objects.order_by("text"))
    seen_ids = []
    for page in mcp_client.pages("tool:t"):
        seen_ids += get_ids(page)
        router.current = next(router.aliases)
    assert sorted(seen_ids) == note_ids


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize(("limit", "is_within_limit"), [(600, True), (599, False), (100, False)])
def test_max_snapshot_rows_limits_walk(
    mcp_client, register_paged_tool, note_ids, settings, is_grouped, limit, is_within_limit
):
    settings.MCP_PAGINATION = {"MAX_SNAPSHOT_ROWS": limit}
    queryset = (
        Note.objects.values("text").annotate(id_=Count("pk")) if is_grouped else Note.objects.all()
    )
    register_paged_tool(lambda: queryset, fields=["text"])
    if is_within_limit:
        assert len(mcp_client.list_all("tool:t")) == 600
    else:
        with assert_rpc_error(match=f"more than {limit} rows.*Narrow the search"):
            mcp_client.list_all("tool:t")


READ_ONLY_SQL = {
    "postgresql": "SET default_transaction_read_only = on",
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = on",
}


@pytest.mark.django_db(transaction=True)
def test_read_only_database_serves_first_page_and_rejects_next(
    mcp_client, register_paged_tool, register_source, note_ids
):
    register_paged_tool(Note.objects.all, on_expired="restart")
    source_attributes = {
        "model": Note,
        "name": "{text}",
        "text": "{text}",
        "orderings": {"by": ["text"]},
    }
    register_source(get_queryset=lambda *_: Note.objects.all(), **source_attributes)
    set_policy(page_size=5)
    with closing(connection):
        with connection.cursor() as cursor:
            cursor.execute(READ_ONLY_SQL[connection.vendor])
        page, resource_page = fetch_page(mcp_client, limit=5), mcp_client.request("resources/list")
        assert (len(page["items"]), len(resource_page["resources"])) == (5, 5)
        assert "stable_fields" in get_error_text(
            mcp_client.call_tool("t", {"cursor": page["nextCursor"]})
        )
        with assert_rpc_error(-32603, match="a database that can be written"):
            mcp_client.request("resources/list", cursor=resource_page["nextCursor"])


@skip_unless_vendor("postgresql", "mysql")
@pytest.mark.django_db(transaction=True)
def test_first_page_fails_if_its_keys_are_lost_with_the_connection(
    mcp_client, register_paged_tool, note_ids
):
    def drop_connection_at_insert(execute, sql, params, many, context):
        if sql.startswith("INSERT"):
            is_mysql = connection.vendor == "mysql"
            sql = (
                "KILL CONNECTION_ID()"
                if is_mysql
                else "SELECT pg_terminate_backend(pg_backend_pid())"
            )
            params = None
        return execute(sql, params, many, context)

    register_paged_tool(Note.objects.all)
    with connection.execute_wrapper(drop_connection_at_insert):
        assert "try again" in get_error_text(mcp_client.call_tool("t"))
    assert len(fetch_page(mcp_client, cursor=fetch_page(mcp_client)["nextCursor"])["items"]) == 50


def test_later_page_can_be_retried_after_storage_failure(mcp_client, register_paged_tool, note_ids):
    def fail_inserts(execute, sql, *args):
        return execute("SELECT no_such_column" if sql.startswith("INSERT") else sql, *args)

    register_paged_tool(Note.objects.all)
    cursor = fetch_page(mcp_client)["nextCursor"]
    with connection.execute_wrapper(fail_inserts):
        assert "try again" in get_error_text(mcp_client.call_tool("t", {"cursor": cursor}))
    assert len(fetch_page(mcp_client, cursor=cursor)["items"]) == 50


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("atomic_requests", [False, True])
def test_pagination_succeeds_while_writer_holds_transaction_open(
    mcp_client, register_paged_tool, note_ids, monkeypatch, atomic_requests
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    register_paged_tool(Note.objects.all)
    write_started = Event()

    def write_slowly():
        with transaction.atomic():
            Tag.objects.create(name="slow")
            write_started.set()
            time.sleep(0.3)
        connection.close()

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write_slowly)
        assert write_started.wait(10)
        assert len(mcp_client.list_all("tool:t")) == 600
        writer.result()


@pytest.mark.django_db(transaction=True)
def test_concurrent_workers_share_snapshot_chunks(server, user, register_paged_tool, note_ids):
    register_paged_tool(lambda: Note.objects.order_by("text"))

    def collect_ids(_):
        try:
            return sorted(item["id"] for item in Client(user, server=server).list_all("tool:t"))
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(collect_ids, range(8))) == [note_ids] * 8
    assert StoredChunk.objects.count() == 3


def build_slow_condition(table):
    tables = ", ".join(f"{table} t{n}" for n in range(4))
    return f"(SELECT SUM(t0.id + t1.id + t2.id + t3.id) FROM {tables}) > 0"


def get_session_timeout():
    if connection.vendor != "sqlite":
        variable_name = (
            "max_statement_time"
            if getattr(connection, "mysql_is_mariadb", 0)
            else "max_execution_time"
        )
        with connection.cursor() as cursor:
            cursor.execute(
                f"SELECT @@{variable_name}"
                if connection.vendor == "mysql"
                else "SHOW statement_timeout"
            )
            return cursor.fetchone()
    return None


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("atomic_requests", [False, True])
@pytest.mark.parametrize("query_kind", ["search", "plain", "union", "in the function"])
def test_time_limit_cancels_query_and_restores_session_timeout(
    mcp_client,
    register_paged_tool,
    register_source,
    note_ids,
    monkeypatch,
    atomic_requests,
    query_kind,
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    slow_queryset = Note.objects.order_by().extra(where=[build_slow_condition("library_note")])
    original_timeout = get_session_timeout()
    if query_kind == "search":
        source_attributes = {
            "model": Note,
            "name": "{text}",
            "text": "{text}",
            "search_fields": ["text"],
        }
        register_source(get_queryset=lambda *_: slow_queryset, **source_attributes)
    else:
        register_paged_tool(
            {"plain": slow_queryset.all, "union": lambda: slow_queryset.union(slow_queryset)}.get(
                query_kind, lambda: list(slow_queryset)
            )
        )
    tool_name = "search_articles" if query_kind == "search" else "t"
    set_policy(f"tool:{tool_name}", time_limit=timedelta(milliseconds=100))
    assert "time limit of 0.1 s. Narrow the search" in get_error_text(
        mcp_client.call_tool(tool_name)
    )
    assert (get_session_timeout(), Note.objects.count()) == (original_timeout, 600)


@skip_unless_vendor("postgresql")
def test_time_limit_preserves_lower_session_timeout(mcp_client, register_paged_tool):
    observations = []
    register_paged_tool(
        lambda: observations.append((Note.objects.exists(), *get_session_timeout())) or []
    )
    for session_timeout in ("5s", "1min"):
        with connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL statement_timeout = '{session_timeout}'")
        fetch_page(mcp_client)
        assert get_session_timeout() == (session_timeout,)
    assert observations[0][1] == "5s"
    assert observations[1][1].startswith(("19", "20"))


@pytest.mark.parametrize("ordering", [["pk"], ["big"]], ids=["keyset", "snapshot"])
@pytest.mark.parametrize("variant", ["text", "json", "describe", "slice"])
def test_memory_stays_bounded_when_large_rows_follow_small_rows(
    mcp_client, register_source, ordering, variant
):
    set_large_sort_buffer()
    large_text = "x" * 1_000_000
    Sample.objects.bulk_create(Sample(big=0, text="x", json="x") for _ in range(20))
    for _ in range(60):
        Sample.objects.create(big=1, **{"json" if variant == "json" else "text": large_text})
    queryset = Sample.objects.order_by(*ordering)
    attributes = (
        {"describe": lambda self, obj: {"size": len(obj.text)}} if variant == "describe" else {}
    )
    attributes = attributes or {"description": "{json}" if variant == "json" else "{text}"}
    queryset = queryset[:500] if variant == "slice" else queryset
    register_source(
        model=Sample, name="{id}", text="{id}", get_queryset=lambda *_: queryset, **attributes
    )
    sizes = []
    tracemalloc.start()
    try:
        for page in mcp_client.pages("resources/list"):
            sizes += [item.get("size") or len(item["description"]) for item in page["resources"]]
            if len(sizes) > 22:
                break
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sizes[:23] == [1] * 20 + [1_000_000] * 3
    assert peak < 50_000_000


def test_snapshot_returns_only_rows_currently_visible_to_caller(mcp_client, register_source, user):
    register_source(orderings={"by": ["title"]})
    Article.objects.bulk_create(Article(owner=user, title=f"{n}") for n in range(6))
    set_policy(page_size=2)
    _, second_page, *_ = mcp_client.pages("resources/list")
    cursor = second_page["nextCursor"]
    Article.objects.filter(title="4").update(owner=UserFactory())
    Article.objects.filter(title="5").update(title="0, edited")
    page = mcp_client.request("resources/list", cursor=cursor)
    assert [item["name"] for item in page["resources"]] == ["0, edited"]
