"""Records what this version stores: `pytest tests/releases/record.py`, once on each database.

Run it for a release that changes a stored format. Never edit an earlier release's fixture.
"""

import json
import time
from datetime import timedelta
from pathlib import Path

import pytest
from django.apps import apps
from django.core import serializers
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from mcp_pagination import __version__
from mcp_pagination.identity import get_app_database
from mcp_pagination.models import Switch
from mcp_pagination.usage.buffer import usage_buffer
from tests.helpers import get_structured_content, set_policy

FIRST_PAGE_CALLS = {
    "keyset": ("find", {"kind": "by id"}),
    "snapshot": ("find", {"kind": "keyset"}),
    "snapshot of a slice": ("find", {"kind": "offset"}),
    "offset": ("find", {"kind": "a list"}),
    "upstream": ("relay", {"kind": "a short token"}),
    "stored position": ("relay", {"kind": "a long token"}),
    "part of a text": ("read_articles", {"uri": "news://articles/1"}),
}


@pytest.mark.django_db(transaction=True)
def test_record_release_fixture(call_tool):
    def build_next_page_call(tool, arguments):
        cursor = get_structured_content(call_tool(tool, arguments))["nextCursor"]
        return {"tool": tool, "arguments": {**arguments, "cursor": cursor}}

    set_policy(
        "tool:find",
        page_size=2,
        max_page_bytes=5_000,
        cursor_lifetime=timedelta(minutes=15),
        on_expired="resume",
        cache_ttl=timedelta(seconds=3),
        sources={"articles": {"ordering": "newest", "listed": False}},
    )
    revoked_call = build_next_page_call(*FIRST_PAGE_CALLS["keyset"])
    set_policy("tool:find", revoked_at=timezone.now().replace(microsecond=0) + timedelta(seconds=1))
    next_page_calls = {kind: build_next_page_call(*call) for kind, call in FIRST_PAGE_CALLS.items()}
    call_tool("note", {"id": 3, "text": "Grüße"})
    Switch.objects.create(key="site/tool/note")
    usage_buffer.flush(get_app_database())
    models = list(apps.get_app_config("mcp_pagination").get_models())
    ((_, migration),) = MigrationLoader(connection).graph.leaf_nodes("mcp_pagination")
    record = {
        "time": time.time(),
        "migration": migration,
        "revoked": revoked_call,
        "walks": next_page_calls,
        "dump": json.loads(
            serializers.serialize("json", [row for model in models for row in model.objects.all()])
        ),
    }
    with open(Path(__file__).with_name(f"{__version__}-{connection.vendor}.json"), "x") as file:
        print(json.dumps(record, indent=1), file=file)
    assert {row["model"] for row in record["dump"]} == {model._meta.label_lower for model in models}
