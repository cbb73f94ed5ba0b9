"""A client that applies a delta's pages holds what a new search would return."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.utils import timezone
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from mcp_pagination.models import StoredChunk
from mcp_pagination.pagination import delta_states, deltas
from tests.admin.pages import INSPECTOR, get_page_text, get_policy_url
from tests.factories import ArticleFactory, UserFactory
from tests.helpers import set_policy, shift_clock
from tests.library.models import Article
from tests.records.helpers import RecordClient
from tests.records.models import Tag

IDS = st.sets(st.integers(1, 25), max_size=12)
NAMES = st.sampled_from(["a", "b", "c" * 40, "skip"])


class Replica:
    def __init__(self, mcp_client, tool="search_records", **arguments):
        self._client, self._tool, self._arguments = mcp_client, tool, arguments
        self.rows, self.cursor, self.is_current = {}, None, False

    def fetch_page(self, **arguments):
        arguments |= {"track_changes": True, "cursor": self.cursor}
        return self._client.call(self._tool, **self._arguments | arguments)

    def get_error(self):
        return self._client.get_error(
            self._tool, track_changes=True, cursor=self.cursor, **self._arguments
        )

    def apply_page(self, **arguments):
        page = self.fetch_page(**arguments)
        for item in page["items"]:
            self.rows[item[0] if isinstance(item, list) else item.get("id", item.get("uri"))] = item
        for key in page.get("removed", ()):
            del self.rows[key]
        assert ("nextCursor" in page) != ("deltaCursor" in page)
        self.cursor, self.is_current = (
            page.get("nextCursor") or page["deltaCursor"],
            "deltaCursor" in page,
        )
        return page

    def synchronize(self, **arguments):
        """Returns the items and the removed ids of all pages."""
        pages = [self.apply_page(**arguments)]
        while not self.is_current:
            pages.append(self.apply_page(**arguments))
        return [*page["items"] for page in pages], [*page.get("removed", ()) for page in pages]


@pytest.fixture
def replica(register_store, mcp_client):
    register_store()
    Tag.objects.bulk_create(Tag(pk=pk, name="a") for pk in range(1, 13))
    return Replica(mcp_client, model="records.Tag", fields=["name"])


def test_replica_equals_a_new_search(register_store, mcp_client, monkeypatch):
    register_store()
    monkeypatch.setattr(deltas, "_MAX_SCANNED_ROWS", 6)
    monkeypatch.setattr(delta_states, "_ENTRIES_PER_CHUNK", 2)
    monkeypatch.setattr(delta_states, "_MERGE_COUNT", 3)
    set_policy("tool:search_records", max_page_bytes=100)

    class DeltaMachine(RuleBasedStateMachine):
        @initialize(ordering=st.sampled_from(["", "id", "name", "-name"]), ids=IDS)
        def start(self, ordering, ids):
            Tag.objects.all().delete()
            self.insert(ids, "a")
            self.arguments = {
                "fields": ["name"],
                "ordering": ordering,
                "filters": {"not": {"name": "skip"}},
            }
            self.replica = Replica(mcp_client, model="records.Tag", **self.arguments)

        @rule(ids=IDS, name=NAMES)
        def insert(self, ids, name):
            """A late commit is an insert of a low id."""
            Tag.objects.bulk_create((Tag(pk=pk, name=name) for pk in ids), ignore_conflicts=True)

        @rule(ids=IDS, name=NAMES, is_hidden=st.booleans())
        def update(self, ids, name, is_hidden):
            Tag.objects.filter(pk__in=ids).update(name=name, is_hidden=is_hidden)

        @rule(first=st.integers(1, 25), count=st.integers(0, 9))
        def delete_with_sql(self, first, count):
            with connection.cursor() as cursor:
                cursor.execute(
                    "DELETE FROM records_tag WHERE id BETWEEN %s AND %s", [first, first + count]
                )

        @rule(limit=st.integers(1, 5), is_lost=st.booleans())
        def request_page(self, limit, is_lost):
            page = (self.replica.fetch_page if is_lost else self.replica.apply_page)(limit=limit)
            assert len(page["items"]) + len(page.get("removed", ())) <= limit

        @rule(limit=st.integers(2, 20))
        def synchronize(self, limit):
            if self.replica.cursor and not self.replica.is_current:
                self.replica.synchronize(limit=limit)  # Rows may have changed behind this walk.
            old_rows = dict(self.replica.rows)
            items, _ = self.replica.synchronize(limit=limit)
            expected = mcp_client.search(Tag, **self.arguments)
            assert self.replica.rows == {row["id"]: list(row.values()) for row in expected}
            assert all(old_rows.get(item[0]) != item for item in items)

        def teardown(self):
            if hasattr(self, "replica"):
                self.synchronize(20)

    run_state_machine_as_test(
        DeltaMachine, settings=settings(max_examples=12, stateful_step_count=20)
    )


def test_unchanged_result_stores_nothing_new(replica, monkeypatch):
    replica.synchronize(limit=5)
    chunk_ids = set(StoredChunk.objects.values_list("pk", flat=True))
    assert replica.synchronize(limit=2) == ([], [])
    assert set(StoredChunk.objects.values_list("pk", flat=True)) == chunk_ids
    monkeypatch.setattr(deltas, "_MAX_SCANNED_ROWS", 1)
    assert replica.apply_page(limit=2).keys() == {"columns", "items", "nextCursor"}


def test_delta_cursor_has_its_own_lifetime_and_never_restarts(
    replica, monkeypatch, admin_client, user
):
    def inspect_cursor():
        data = {
            "cursor": replica.cursor,
            "list_key": "site/model:records.Tag",
            "user": user.username,
        }
        data["arguments"] = '{"fields": ["name"], "track_changes": true}'
        return get_page_text(admin_client.post(INSPECTOR, data))

    set_policy("tool:search_records", on_expired="restart")
    replica.synchronize()
    shift_clock(monkeypatch, days=6)
    Tag.objects.filter(pk=3).delete()
    assert replica.fetch_page()["removed"] == [3]
    assert "Valid." in inspect_cursor()
    admin_client.post(get_policy_url("model:records.Tag"), {"delta_lifetime": "5d"})
    assert "is expired" in replica.get_error()
    assert "The server would reject it" in inspect_cursor()
    set_policy("model:records.Tag", delta_lifetime=None, revoked_at=timezone.now())
    assert "is stale" in replica.get_error()


def test_missing_state_or_other_arguments_give_an_error(replica, server, mcp_client, monkeypatch):
    monkeypatch.setattr(delta_states, "_ENTRIES_PER_CHUNK", 5)
    replica.synchronize(limit=5)
    arguments = {"track_changes": True, "cursor": replica.cursor, "fields": ["name"]}
    other_client = RecordClient(UserFactory(is_staff=True, is_superuser=True), server=server)
    for caller, overrides in [
        (other_client, {}),
        (mcp_client, {"fields": ["id"]}),
        (mcp_client, {"track_changes": False}),
    ]:
        assert "is invalid" in caller.get_error("search_records", Tag, **arguments | overrides)
    assert StoredChunk.objects.filter(pk__endswith="2").delete()[0]  # The last of three chunks.
    assert "Start again" in replica.get_error()


def test_source_and_paged_tool_opt_in(server, register_source, mcp_client, user):
    register_source(search_fields=["title"], track_changes=True)
    options = {"fields": ["id", "title"], "track_changes": True, "page_size": 2}
    server.paged_tool(name="own", **options)(
        lambda request: Article.objects.filter(owner=request.user)
    )
    server.paged_tool(name="listed", **options)(lambda request: list(Article.objects.all()))
    first, second, _ = ArticleFactory.create_batch(3, owner=user)
    replicas = [Replica(mcp_client, name) for name in ("own", "search_articles")]
    assert [len(replica.synchronize()[0]) for replica in replicas] == [3, 3]
    Article.objects.filter(pk=first.pk).update(owner=UserFactory())
    Article.objects.filter(pk=second.pk).update(title="new")
    assert [replica.synchronize() for replica in replicas] == [
        ([{"id": second.pk, "title": "new"}], [first.pk]),
        ([{"uri": f"news://articles/{second.pk}", "name": "new"}], [f"news://articles/{first.pk}"]),
    ]
    assert "from a queryset" in Replica(mcp_client, "listed").get_error()
    assert "must include 'id'" in Replica(mcp_client, "own", fields=["title"]).get_error()
    with pytest.raises(ImproperlyConfigured, match="must include 'id'"):
        server.paged_tool(name="t", fields=["title"], track_changes=True)(lambda request: [])
