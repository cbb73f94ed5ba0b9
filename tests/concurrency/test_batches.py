"""Batches, retries and undos that arrive at the same time, on several workers."""

import pytest

from mcp_pagination.models import Call
from tests.concurrency.test_races import SNAPSHOT_CONFIGURATIONS
from tests.helpers import get_structured_content
from tests.library.models import Order

CONFIGURATIONS = [{}, *SNAPSHOT_CONFIGURATIONS]


@pytest.mark.parametrize("configuration", CONFIGURATIONS, ids=str)
def test_parallel_calls_with_one_key_run_once(connect, configuration):
    site = connect(**configuration)
    for key in "abc":
        arguments = {"model": "admin", "records": [{}, {}], "idempotency_key": key}
        results = list(
            map(get_structured_content, site.call_in_parallel(*[("create_records", arguments)] * 4))
        )
        assert sorted(result.pop("replayed", False) for result in results) == [
            False,
            True,
            True,
            True,
        ]
        assert all(result == results[0] for result in results)
    assert (Order.objects.count(), Call.objects.count()) == (6, 3)


def test_parallel_failing_calls_leave_their_key_free(connect):
    site = connect()
    arguments = {"model": "admin", "records": [{"code": "a"}] * 2, "idempotency_key": "k"}
    for result in site.call_in_parallel(*[("create_records", arguments)] * 4):
        assert "records[1]: code" in result["content"][0]["text"]
    assert get_structured_content(
        site.call_tool("create_records", **arguments | {"records": [{}]})
    )["ids"]


@pytest.mark.parametrize("model", ["admin", "view"])
def test_batches_in_opposite_orders_both_commit(connect, model):
    site, ids = connect(), [Order.objects.create().pk for _ in range(4)]
    for quantity, status in enumerate("psn", 2):
        calls = [
            (
                "update_records",
                {"model": model, "records": [{"id": pk, "values": values} for pk in order]},
            )
            for order, values in ((ids, {"quantity": quantity}), (ids[::-1], {"status": status}))
        ]
        assert all(map(get_structured_content, site.call_in_parallel(*calls)))
        assert set(Order.objects.values_list("quantity", "status")) == {(quantity, status)}


@pytest.mark.parametrize("model", ["admin", "view"])
def test_only_one_of_parallel_updates_with_one_etag_and_of_their_undos_succeeds(connect, model):
    site, pk = connect(), Order.objects.create().pk
    etag = get_structured_content(site.call_tool("read_records", model=model, ids=[pk]))["items"][
        0
    ]["etag"]
    records = (
        [{"id": pk, "etag": etag, "values": {"quantity": quantity}}] for quantity in (2, 3, 4)
    )
    results = site.call_in_parallel(
        *(("update_records", {"model": model, "records": r}) for r in records)
    )
    (change,) = (result["structuredContent"] for result in results if not result.get("isError"))
    results = site.call_in_parallel(*[("undo_changes", {"change_id": change["changeId"]})] * 3)
    assert sum(not result.get("isError") for result in results) == 1
    assert Order.objects.get().quantity == 1
