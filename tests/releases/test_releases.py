"""Data and cursors that earlier releases stored are still readable."""

import json
import time
from datetime import timedelta
from pathlib import Path

import pytest
from django.core import serializers
from django.core.management import call_command
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from mcp_pagination.models import Call, ListPolicy, Revocation, Switch, Usage
from tests.helpers import assert_rpc_error, get_error_text, get_structured_content, shift_clock
from tests.library.models import Article

pytestmark = pytest.mark.django_db(transaction=True)


def restore_release(version, monkeypatch):
    """Loads the rows of `version` at its migration, migrates, and sets the clock to its time."""
    record = json.loads(Path(__file__).with_name(f"{version}-{connection.vendor}.json").read_text())
    call_command("migrate", "mcp_pagination", record["migration"], verbosity=0)
    historical_apps = (
        MigrationLoader(connection).project_state(("mcp_pagination", record["migration"])).apps
    )
    for row in record["dump"]:
        model = historical_apps.get_model(row["model"])
        fields = {
            name: model._meta.get_field(name).to_python(value)
            for name, value in row["fields"].items()
        }
        model.objects.create(pk=row["pk"], **fields)
    call_command("migrate", "mcp_pagination", verbosity=0)
    shift_clock(monkeypatch, seconds=record["time"] - time.time())
    return record


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_policy_and_revocation_survive_migration(version, monkeypatch):
    restore_release(version, monkeypatch)
    policy = ListPolicy.objects.get(server="site", list_name="tool:find")
    assert list(policy.get_overrides().values()) == [
        2,
        5_000,
        timedelta(minutes=15),
        "resume",
        timedelta(seconds=3),
    ]
    assert policy.sources == {"articles": {"ordering": "newest", "listed": False}}
    assert policy.revoked_at == Revocation.objects.get(list_name="tool:find").revoked_at


def test_format_1_cursors_are_rejected_with_restart_instruction(call_tool, monkeypatch):
    for kind, cursor in restore_release("0.1.0", monkeypatch)["cursors"].items():
        arguments = {"kind": kind.replace("revoked", "keyset"), "cursor": cursor}
        assert get_error_text(call_tool("find", arguments)).endswith(
            "Start again without a cursor."
        )


def test_format_2_cursors_resume_at_their_position(call_tool, monkeypatch):
    record = restore_release("0.2.0", monkeypatch)
    pages = {
        kind: get_structured_content(call_tool(*call.values()))
        for kind, call in record["walks"].items()
    }
    assert pages.pop("part of a text")["text"] == Article.objects.get(pk=1).body[39_996:]
    assert {kind: [item["id"] for item in page["items"]] for kind, page in pages.items()} == {
        "keyset": [3, 2],
        "snapshot": [3, 4],
        "snapshot of a slice": [3, 4],
        "offset": [3, 4],
        "upstream": [2, 3],
        "stored position": [2, 3],
    }
    assert get_error_text(call_tool(*record["revoked"].values())).endswith(
        "Start again without a cursor."
    )


def test_switches_usage_and_call_log_survive_migration(call_tool, monkeypatch):
    dump = restore_release("0.2.0", monkeypatch)["dump"]
    for model in (Switch, Usage, Call):
        recorded_fields = {
            row["pk"]: row["fields"] for row in dump if row["model"] == model._meta.label_lower
        }
        current_rows = json.loads(serializers.serialize("json", model.objects.all()))
        assert {
            row["pk"]: {name: row["fields"][name] for name in recorded_fields[row["pk"]]}
            for row in current_rows
        } == recorded_fields
    assert Call.objects.get().values == {"text": "Grüße"}
    with assert_rpc_error(match="Unknown tool"):
        call_tool("note", {"id": 3, "text": ""})
