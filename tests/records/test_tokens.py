"""An access token's limits, through the record tools."""

import pytest

from tests.helpers import assert_rpc_error, build_token_headers
from tests.records.helpers import RecordClient
from tests.records.models import Customer, Region, Sale
from tests.records.store import WRITES


@pytest.fixture
def sale(register_store):
    register_store(
        {Sale: {"actions": ["archive"], "archive": lambda self, request, rows: rows.delete()}},
        writes=WRITES | {"records.Sale": ["update", "archive"]},
    )
    customer = Customer.objects.create(name="ada", region=Region.objects.create(name="ada's"))
    return Sale.objects.create(name="for ada", customer=customer)


def test_limited_token_reaches_no_other_model(server, user, sale):
    headers = build_token_headers(user, only=["sale", "RECORDS.customer"], allow_writes=True)
    limited_client = RecordClient(server=server, headers=headers)
    assert limited_client.get_model_names() == ["records.Customer", "records.Sale"]
    assert limited_client.search_names(Sale, filters={"customer__name": "ada"}) == ["for ada"]
    filters = {"customer__region__name": "ada's"}
    assert "name" in limited_client.get_error("search_records", Sale, filters=filters)
    assert "Unknown model" in limited_client.get_update_error(Region, {1: {"name": "x"}})
    results = limited_client.call("search", query="ada")["results"]
    assert sorted(result["title"] for result in results) == ["ada", "for ada"]
    assert limited_client.update(Sale, {sale.pk: {"name": "x"}})["ids"] == [sale.pk]


def test_read_only_token_cannot_write_undo_or_run_an_action(server, user, mcp_client, sale):
    change_id = mcp_client.update(Sale, {sale.pk: {"name": "x"}})["changeId"]
    reader = RecordClient(server=server, headers=build_token_headers(user))
    calls = {
        "run_action": {
            "model": "sale",
            "action": "archive",
            "ids": [sale.pk],
            "idempotency_key": "k",
        },
        "update_records": {"model": "sale", "records": [{"id": sale.pk, "values": {"name": "y"}}]},
        "undo_changes": {"change_id": change_id},
    }
    assert calls.keys() <= mcp_client.get_tool_names() - reader.get_tool_names()
    for name, arguments in calls.items():
        with assert_rpc_error(match="Unknown tool"):
            reader.call_tool(name, arguments)
    assert reader.search_names(Sale) == ["x"]
