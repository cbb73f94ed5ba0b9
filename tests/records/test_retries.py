"""`idempotency_key`, and the limits on what writes store."""

from datetime import timedelta

import pytest
from django.utils import timezone

from mcp_pagination.models import Call, ChangeSet, IdempotencyKey
from mcp_pagination.usage import history
from tests.factories import UserFactory
from tests.helpers import get_tool
from tests.records.helpers import RecordClient
from tests.records.models import Tag
from tests.records.store import WRITES


@pytest.fixture(autouse=True)
def _register(register_store, monkeypatch):
    register_store(writes=WRITES)
    monkeypatch.setattr(history, "_next_prune_at", {})


def create_tag(client, key, name="a", model=Tag):
    return client.call_tool(
        "create_records",
        {
            "model": getattr(model, "__name__", model),
            "records": [{"name": name}],
            "idempotency_key": key,
        },
    )


def test_repeated_call_gets_the_first_result(mcp_client, server):
    first = create_tag(mcp_client, "k")["structuredContent"]
    assert create_tag(mcp_client, "k", model="records.tag")["structuredContent"] == first | {
        "replayed": True
    }
    assert (Tag.objects.count(), Call.objects.count()) == (1, 1)
    assert "other arguments" in str(create_tag(mcp_client, "k", "b"))
    create_tag(mcp_client, "K")
    create_tag(RecordClient(UserFactory(is_staff=True, is_superuser=True), server=server), "k")
    assert Tag.objects.count() == 3
    for key in (None, ""):
        assert "is required" in str(create_tag(mcp_client, key))
    assert "idempotency_key" in get_tool(mcp_client, "create_records")["inputSchema"]["required"]


def test_failed_call_and_expired_key_leave_the_key_free(mcp_client):
    assert create_tag(mcp_client, "k", "")["isError"]
    assert not create_tag(mcp_client, "k").get("isError")
    IdempotencyKey.objects.update(expires=timezone.now() - timedelta(seconds=1))
    assert "replayed" not in create_tag(mcp_client, "k")["structuredContent"]
    assert Tag.objects.count() == 2


def test_function_and_per_model_tools_take_an_optional_key(server, site, mcp_client):
    @server.tool(idempotency_key=True)
    def add_tag(request, name: str) -> int:
        return Tag.objects.create(name=name).pk

    @server.tool(idempotency_key=True)
    def add_silently(request):
        Tag.objects.create()

    server.register_admin(Tag, site=site, writes=["create"])
    for name, arguments in {
        "add_tag": {"name": "a"},
        "add_silently": {},
        "create_tag": {"name": "a"},
    }.items():
        Tag.objects.all().delete()
        results = [mcp_client.call_tool(name, arguments | {"idempotency_key": 7}) for _ in range(2)]
        assert ["replayed" in str(result["content"]) for result in results] == [False, True]
        assert Tag.objects.count() == 1
        mcp_client.call_tool(name, arguments)
        assert Tag.objects.count() == 2
        assert "idempotency_key" in get_tool(mcp_client, name)["inputSchema"]["properties"]


def test_expired_rows_are_cleared_by_a_later_write(mcp_client, monkeypatch):
    result = create_tag(mcp_client, "old")["structuredContent"]
    lifetimes = [
        (model.objects.get().expires - timezone.now()).total_seconds()
        for model in (ChangeSet, IdempotencyKey)
    ]
    assert lifetimes == pytest.approx([30 * 86_400, 86_400], rel=0.01)
    for model in (ChangeSet, IdempotencyKey):
        model.objects.update(expires=timezone.now())
    assert "expired" in mcp_client.get_undo_error(result)
    monkeypatch.setattr(history, "_next_prune_at", {})
    create_tag(mcp_client, "new")
    assert (ChangeSet.objects.count(), IdempotencyKey.objects.count()) == (1, 1)


def test_quota_evicts_the_oldest_values_before_any_key(mcp_client, settings):
    settings.MCP_PAGINATION = {"HISTORY_QUOTA": 6_000}
    results = [create_tag(mcp_client, f"k{index}")["structuredContent"] for index in range(4)]
    assert set(ChangeSet.objects.values_list("pk", flat=True)) == {
        result["changeId"] for result in results[2:]
    }
    assert IdempotencyKey.objects.count() == 4


def test_setting_turns_the_storing_of_values_off(mcp_client, settings):
    settings.MCP_PAGINATION = {"HISTORY_DAYS": None}
    assert list(create_tag(mcp_client, "k")["structuredContent"]) == ["ids"]
    assert create_tag(mcp_client, "k")["structuredContent"]["replayed"]
    assert not ChangeSet.objects.exists()
    assert "undo_changes" not in mcp_client.get_tool_names()
