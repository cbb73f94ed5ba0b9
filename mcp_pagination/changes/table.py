"""Writes and reads recent change events. All timestamps come from the database's clock."""

import secrets
import time
from collections.abc import Iterable
from datetime import timedelta
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from django.db.models.functions import Now

from mcp_pagination.db.connections import upsert
from mcp_pagination.db.isolation import write_app_tables
from mcp_pagination.models import Change

_READ_WINDOW = timedelta(seconds=10)
_RETENTION = timedelta(hours=1)
"""The maximum time that a cancelled call may run before it checks for its cancellation."""
_PRUNE_INTERVAL_SECONDS = 60
_last_pruned_at = float("-inf")


class ChangeEvent(NamedTuple):
    server: str
    topic: str
    """One of "tools", "prompts", "resources", "updated" and "cancelled"."""
    name: str = ""
    """The URI that was updated, or the key of the source that changed a list."""
    tenant: str = ""
    schema: str = ""

    @property
    def id(self) -> str:
        return blake2b(msgspec.json.encode(self), digest_size=16).hexdigest()


def write_events(events: Iterable[ChangeEvent], alias: str) -> None:
    global _last_pruned_at
    queryset, stamp = Change.objects.using(alias), secrets.token_hex(8)
    rows = [Change(event.id, msgspec.json.encode(event).decode(), stamp, Now()) for event in events]
    rows.sort(key=lambda row: row.pk)
    write_app_tables(alias, lambda: upsert(queryset, rows, ["stamp", "at"], batch_size=200))
    if time.monotonic() - _last_pruned_at > _PRUNE_INTERVAL_SECONDS:
        _last_pruned_at = time.monotonic()
        queryset.filter(at__lt=Now() - _RETENTION).only("pk").delete()


def get_recent_events(alias: str) -> set[tuple[str, str]]:
    """Return the `subject` (the encoded event) and the `stamp` of each recent row."""
    recent_rows = Change.objects.using(alias).filter(at__gte=Now() - _READ_WINDOW)
    return set(recent_rows.values_list("subject", "stamp"))


def decode_event(encoded_event: str) -> ChangeEvent:
    return msgspec.json.decode(encoded_event, type=ChangeEvent)


def get_event_age_seconds(event: ChangeEvent, alias: str) -> float | None:
    """Return the time since `event` was last written, or None if it is not stored."""
    row = Change.objects.using(alias).filter(pk=event.id).values_list("at", Now()).first()
    return row and (row[1] - row[0]).total_seconds()
