"""A row that stays in the queryset is returned exactly once, despite writes between pages."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from django.db import connection
from django.db.models import Case, Count, F, Max, Value, When, Window
from django.db.models.functions import Rank
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.helpers import format_test_id
from tests.library.models import Article, Tag
from tests.pagination.helpers import create_segment, get_next_page, iter_pages

# In each tuple of paths, the first is the row's key. The second must return its current value.
OBJECT_PATHS = ("id", "status")
QUERYSETS = {
    "primary key": (lambda queryset: queryset.order_by("-pk"), OBJECT_PATHS),
    "two keys": (lambda queryset: queryset.order_by("status", "-score"), OBJECT_PATHS),
    "nulls last": (
        lambda queryset: queryset.order_by(F("score").desc(nulls_last=True)),
        OBJECT_PATHS,
    ),
    "text": (lambda queryset: queryset.order_by("title"), OBJECT_PATHS),
    "ranking": (
        lambda queryset: queryset.order_by(Case(When(status=1, then=0), default=1)),
        OBJECT_PATHS,
    ),
    "json": (lambda queryset: queryset.order_by("schema__n"), OBJECT_PATHS),
    "random": (lambda queryset: queryset.order_by("?"), OBJECT_PATHS),
    "to-many": (lambda queryset: queryset.order_by("tags__name"), OBJECT_PATHS),
    "aggregate": (
        lambda queryset: queryset.annotate(n=Count("tags")).order_by("n", "status"),
        OBJECT_PATHS,
    ),
    "slice": (lambda queryset: queryset.order_by("status", "pk")[1:12], OBJECT_PATHS),
    "window": (
        lambda queryset: queryset.annotate(r=Window(Rank(), order_by="status")).filter(r__lt=9),
        OBJECT_PATHS,
    ),
    "union": (
        lambda queryset: (
            queryset.filter(status=0).union(queryset.filter(score__gt=0)).order_by("score")
        ),
        OBJECT_PATHS,
    ),
    "union of values": (
        lambda queryset: (
            queryset.filter(status=0)
            .values(*OBJECT_PATHS, kind=Value(1))
            .union(queryset.exclude(status=0).values(*OBJECT_PATHS, kind=Value(1)))
            .order_by("status")
        ),
        OBJECT_PATHS,
    ),
    "groups": (
        lambda queryset: queryset.values("score").annotate(top=Max("status")).order_by("top"),
        ("score", "top"),
    ),
    "text groups": (
        lambda queryset: queryset.values("title").annotate(n=Count("pk")).order_by("n"),
        ("title", "n"),
    ),
}
VALUE_STRATEGIES = {"status": st.integers(0, 2), "score": st.none() | st.integers(0, 6)}
INDEX_STRATEGY = st.integers(0, 99)


def build_field_values(status, score):
    return {"status": status, "score": score, "title": f"t{score}", "schema": {"n": status}}


class PaginationStateMachine(RuleBasedStateMachine):
    queryset_name = None

    @initialize(rows=st.lists(st.fixed_dictionaries(VALUE_STRATEGIES), min_size=8, max_size=20))
    def create_rows(self, rows):
        Article.objects.all().delete()
        tags = Tag.objects.create(name="a"), Tag.objects.create(name="b")
        for row in rows:
            Article.objects.create(**build_field_values(**row)).tags.set(tags[: row["status"]])
        build_queryset, self.paths = QUERYSETS[self.queryset_name]
        self.get_queryset = lambda: build_queryset(Article.objects.filter(featured=False))
        self.segments = [create_segment(self.get_queryset, self.paths)]
        self.persistent_keys, self.pages, self.tokens = None, [], [None]

    def get_current_values(self):
        rows = (row if isinstance(row, dict) else vars(row) for row in self.get_queryset())
        return {str(row[self.paths[0]]): str(row[self.paths[1]]) for row in rows}

    @rule(page_size=st.integers(1, 3))
    def fetch_page(self, page_size):
        if self.pages and not self.tokens[-1]:
            return
        page, token = get_next_page(self.segments, self.tokens[-1], page_size=page_size)
        items = [item.split("|") for item in json.loads(page.json)]
        current_values = self.get_current_values()
        assert all(current_values.get(key) == value for key, value in items)
        self.persistent_keys = (
            set(current_values)
            if self.persistent_keys is None
            else self.persistent_keys & set(current_values)
        )
        self.pages.append([key for key, _ in items])
        self.tokens.append(token)

    @rule(rewind_count=st.integers(1, 3), page_size=st.integers(1, 3))
    def replay_earlier_cursor(self, rewind_count, page_size):
        """Simulate a client that lost the last `rewind_count` responses."""
        if len(self.pages) > rewind_count:
            del self.pages[-rewind_count:], self.tokens[-rewind_count:]
            self.fetch_page(page_size)

    @rule(**VALUE_STRATEGIES)
    def insert_row(self, status, score):
        Article.objects.create(**build_field_values(status, score))

    @rule(index=INDEX_STRATEGY)
    def delete_row(self, index):
        self.select_row(index).delete()

    @rule(index=INDEX_STRATEGY, **VALUE_STRATEGIES)
    def update_row(self, index, status, score):
        self.select_row(index).update(**build_field_values(status, score))

    @rule(**VALUE_STRATEGIES)
    def update_last_page_rows(self, status, score):
        if self.pages and self.paths == OBJECT_PATHS:
            Article.objects.filter(pk__in=self.pages[-1]).update(
                **build_field_values(status, score)
            )

    @rule(index=INDEX_STRATEGY, is_hidden=st.booleans())
    def revoke_or_grant_access(self, index, is_hidden):
        self.select_row(index).update(featured=is_hidden)

    def select_row(self, index):
        keys = list(Article.objects.order_by("pk").values_list("pk", flat=True)) or [0]
        return Article.objects.filter(pk=keys[index % len(keys)])

    def teardown(self):
        if hasattr(self, "pages"):
            while not self.pages or self.tokens[-1]:
                assert len(self.pages) < 100
                self.fetch_page(3)
            key_counts = Counter(key for page in self.pages for key in page)
            assert max(key_counts.values(), default=1) == 1
            assert self.persistent_keys <= set(key_counts)


@pytest.mark.django_db
@pytest.mark.usefixtures("small_stages")
@pytest.mark.parametrize("name", QUERYSETS)
def test_rows_appear_once_under_inserts_updates_deletes_revoked_access_and_replays(name):
    machine = type("Machine", (PaginationStateMachine,), {"queryset_name": name})
    run_state_machine_as_test(machine, settings=settings(max_examples=12, stateful_step_count=30))


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("ordering", [["status", "-score"], ["-score"], ["pk"]], ids=format_test_id)
def test_rows_appear_once_with_concurrent_writers(ordering):
    choose = random.Random(0).choice

    def generate_sort_values():
        return {"status": choose(range(4)), "score": choose([None, *range(20)])}

    Article.objects.bulk_create(
        Article(featured=n % 4 > 0, **generate_sort_values()) for n in range(3_000)
    )
    persistent_keys = list(Article.objects.filter(featured=True).values_list("pk", flat=True))
    keys_to_delete = list(Article.objects.filter(featured=False).values_list("pk", flat=True))
    stop_event = Event()

    def write_rows():
        iteration_count = 0
        while not stop_event.wait(0.002) and iteration_count < 3_000:
            Article.objects.create(**generate_sort_values())
            Article.objects.filter(pk=choose(persistent_keys)).update(**generate_sort_values())
            with connection.cursor() as cursor:  # On SQLite, delete() would not wait for the lock.
                cursor.execute(
                    "DELETE FROM library_article WHERE id = %s", [choose(keys_to_delete)]
                )
            iteration_count += 1
        connection.close()
        return iteration_count

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write_rows) for _ in range(2)]
        try:
            pages = iter_pages([create_segment(Article.objects.order_by(*ordering))], page_size=17)
            key_counts = Counter(int(pk) for page in pages for pk in json.loads(page.json))
        finally:
            stop_event.set()

    assert all(writer.result() > 3 for writer in writers)
    assert max(key_counts.values()) == 1
    assert set(persistent_keys) <= set(key_counts)
