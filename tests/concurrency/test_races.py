"""Parallel and interrupted calls, against servers with several worker processes."""

import http.client
import json
import time
from contextlib import closing

import pytest
from django.db import connection

from mcp_pagination.models import Call
from tests.helpers import build_current_request, get_structured_content, get_text, wait_until
from tests.library.models import Note, Order, Tag

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])

ROUND_COUNT = 3
UPDATE_TOOLS = ["update_admin", "update_view", "update_function"]
MIDDLEWARE = {"EXTRA_MIDDLEWARE": "tests.sites.races.hooks.sync_middleware"}
CONFIGURATIONS = {"default": {}, "custom middleware": MIDDLEWARE}
if connection.vendor != "sqlite":
    CONFIGURATIONS["repeatable read"] = {"repeatable_read": True}
SNAPSHOT_CONFIGURATIONS = [
    {"repeatable_read": True},
    {"repeatable_read": True, "atomic_requests": True},
]


@pytest.fixture(params=CONFIGURATIONS)
def site(request, connect):
    return connect(**CONFIGURATIONS[request.param])


def create_orders(count=ROUND_COUNT):
    return [Order.objects.create(quantity=0).pk for _ in range(count)]


def assert_succeeded(results):
    assert [get_text(result) for result in results if result.get("isError")] == []


@pytest.mark.parametrize("tool", UPDATE_TOOLS)
def test_parallel_updates_of_different_fields_all_persist(site, tool):
    tag = Tag.objects.create(name="new")
    for pk in create_orders():
        changes = [{"status": "p"}, {"quantity": 7}, {"tags": [tag.pk]}]
        assert_succeeded(
            site.call_in_parallel(*((tool, {"id": pk, **change}) for change in changes))
        )
    rows = Order.objects.values_list("status", "quantity", "tags")
    assert list(rows) == [("p", 7, tag.pk)] * ROUND_COUNT


@pytest.mark.parametrize("tool", UPDATE_TOOLS)
def test_an_update_does_not_undo_a_parallel_action(site, tool):
    for pk in create_orders():
        update, action = (tool, {"id": pk, "status": "p"}), ("increment_admin", {"ids": [pk]})
        assert_succeeded(site.call_in_parallel(update, action, action))
    assert list(Order.objects.values_list("status", "quantity")) == [("p", 2)] * ROUND_COUNT


def test_handlers_that_read_and_save_one_row_are_serialized(site):
    for pk in create_orders():
        calls = [("resave_admin", {"ids": [pk]}), ("resave_view", {"id": pk})]
        assert_succeeded(site.call_in_parallel(*calls, *[(f"resave_row_{pk}", {})] * 2))
    assert list(Order.objects.values_list("quantity", flat=True)) == [4] * ROUND_COUNT


def test_actions_on_overlapping_rows_do_not_deadlock(site):
    keys = create_orders(3)
    calls = [("resave_admin", {"ids": ids}) for ids in (keys, keys[::-1])]
    assert_succeeded(site.call_in_parallel(*calls, *calls))
    assert list(Order.objects.values_list("quantity", flat=True)) == [4] * 3


@pytest.mark.parametrize(
    ("update", "delete"),
    [
        ("update_admin", "delete_view"),
        ("update_view", "delete_admin"),
        (UPDATE_TOOLS[2], "delete_view"),
    ],
)
def test_an_update_does_not_restore_a_row_that_was_deleted_in_parallel(site, update, delete):
    for pk in create_orders():
        updated, deleted = site.call_in_parallel(
            (update, {"id": pk, "status": "p"}), (delete, {"id": pk})
        )
        assert_succeeded([deleted])
        assert not updated.get("isError") or get_text(updated).startswith(("Not found", "No Order"))
    assert not Order.objects.exists()


def test_a_conflict_that_cannot_be_retried_is_reported_and_loses_no_write(connect):
    site = connect(repeatable_read=True, atomic_requests=True)
    (pk,) = create_orders(1)
    results = site.call_in_parallel(*[("resave_view", {"id": pk})] * 4)
    errors = [get_text(result) for result in results if result.get("isError")]
    assert Order.objects.get().quantity == 4 - len(errors) > 0
    assert [error for error in errors if "Send the call again" not in error] == []


@pytest.mark.parametrize("tool", UPDATE_TOOLS)
def test_an_update_reads_from_the_write_database(connect, tool):
    site, (pk,) = connect(REPLICA="1"), create_orders(1)
    Order.objects.using("other").create(pk=pk, quantity=0)
    assert_succeeded(
        [site.call_tool(tool, id=pk, status="p"), site.call_tool(tool, id=pk, quantity=7)]
    )
    assert list(Order.objects.values_list("status", "quantity")) == [("p", 7)]
    assert get_structured_content(site.call_tool("read_view", id=pk))["quantity"] == 0


def test_parallel_writes_to_different_rows_all_succeed(site):
    keys = create_orders(12)
    for quantity in (1, 2):
        calls = [(UPDATE_TOOLS[pk % 3], {"id": pk, "quantity": quantity}) for pk in keys]
        assert_succeeded(site.call_in_parallel(*calls))
    assert Order.objects.filter(quantity=2).count() == 12
    assert list(Call.objects.values_list("outcome", flat=True)) == ["ok"] * 24


@pytest.mark.parametrize("configuration", [{}, SNAPSHOT_CONFIGURATIONS[1]], ids=str)
def test_a_failing_on_commit_callback_is_reported_and_the_call_succeeds(connect, configuration):
    site = connect(**configuration)
    assert get_text(site.call_tool("fail_after_commit")) == "Saved."
    assert set(Tag.objects.values_list("name", flat=True)) == {"before", "after"}
    assert Call.objects.get().outcome == "ok"
    assert "ZeroDivisionError" in site.read_log()


def test_the_log_row_commits_with_the_write(connect):
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        connect().call_tool("kill_worker_after_commit")
    assert Tag.objects.get().name == "committed"
    assert list(Call.objects.values_list("tool", "outcome")) == [("kill_worker_after_commit", "ok")]


@pytest.mark.parametrize("should_fail", [True, False])
def test_unrouted_database_commits_or_rolls_back_with_the_call(connect, should_fail):
    assert (
        connect().call_tool("write_twice", should_fail=should_fail).get("isError", False)
        == should_fail
    )
    counts = [Tag.objects.using(alias).count() for alias in ("default", "other")]
    assert counts == [0 if should_fail else 1] * 2


@pytest.mark.parametrize("configuration", [{}, MIDDLEWARE], ids=["async", "sync middleware"])
def test_an_asgi_disconnect_during_has_permission_cancels_the_call(connect, configuration):
    site = connect(interface="asgi", **configuration)
    name, wait_for_start, release = site.create_pause()
    body, headers = build_current_request("tools/call", name="write_if_permitted")
    with closing(site.send(body, headers | {"Pause-Permission": name})):
        wait_for_start()
    time.sleep(0.3)  # The test cannot observe when the server's event loop detects the disconnect.
    release()
    assert wait_until(Call.objects.first).outcome == "interrupted"
    assert not Tag.objects.exists()


@pytest.mark.parametrize("configuration", [{}, *SNAPSHOT_CONFIGURATIONS], ids=str)
def test_a_cancellation_from_another_worker_rolls_the_call_back(connect, configuration):
    site = connect(**configuration)
    name, wait_for_start, release = site.create_pause()
    cancellation = {
        "jsonrpc": "2.0",
        "method": "notifications/cancelled",
        "params": {"requestId": 1},
    }
    call = build_current_request("tools/call", name="write_and_pause", arguments={"name": name})
    with closing(site.send(*call)) as call_connection:
        wait_for_start()
        time.sleep(0.06)  # A shorter call is not checked for a cancellation.
        with closing(site.send(cancellation, {})) as cancel_connection:
            assert cancel_connection.getresponse().status == 202
        release()
        assert json.load(call_connection.getresponse())["error"]["code"] == -32800
    assert (Tag.objects.count(), Call.objects.get().outcome) == (0, "interrupted")


@pytest.mark.parametrize("configuration", [{}, *SNAPSHOT_CONFIGURATIONS], ids=str)
def test_parallel_requests_for_one_page_return_the_same_items(connect, configuration):
    site = connect(**configuration)
    Note.objects.bulk_create(Note(text=f"{number:02}") for number in range(12))
    keys = list(Note.objects.order_by("text").values_list("pk", flat=True))
    for query in "abcde":
        cursor, received_keys = None, []
        for _ in range(3):
            results = site.call_in_parallel(*[("find_notes", {"q": query, "cursor": cursor})] * 4)
            pages = list(map(get_structured_content, results))
            assert all(page["items"] == pages[0]["items"] for page in pages)
            received_keys += [item["id"] for item in pages[0]["items"]]
            cursor = pages[-1].get("nextCursor")
        assert received_keys == keys
    assert "could not be stored" not in site.read_log()
