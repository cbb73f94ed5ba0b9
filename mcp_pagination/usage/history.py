"""Limits what writes store: change sets and idempotency keys expire, and have a quota."""

import math
import time
from hashlib import blake2b
from itertools import batched
from typing import Any

from django.db.models import QuerySet, Sum
from django.utils import timezone

from mcp_pagination.conf import get_setting
from mcp_pagination.db.isolation import write_app_tables
from mcp_pagination.identity import AppDatabase
from mcp_pagination.models import ChangeSet, IdempotencyKey

MIN_ROW_BYTES = 1_000
"""A smaller row counts as this much, so that the quota also limits the row count."""
MAX_ROW_BYTES = 4_000_000
_QUOTA_CHECK_RATIO = 0.01
"""The share of the quota that a worker writes for a caller between two checks of it."""
_PRUNE_INTERVAL_SECONDS = 60
_DELETE_BATCH_SIZE = 900
_MODELS: tuple[Any, ...] = (ChangeSet, IdempotencyKey)
"""In the order of eviction. Losing a key could repeat a write, so keys go last."""

_next_prune_at: dict[AppDatabase, float] = {}
_unchecked_bytes: dict[tuple[AppDatabase, str], int] = {}


def hash_identity(*parts: bytes | None) -> str:
    return blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def can_store(byte_count: int) -> bool:
    return byte_count <= min(get_setting("HISTORY_QUOTA"), MAX_ROW_BYTES)


def enforce_quota(database: AppDatabase, owner: str, written_bytes: int) -> None:
    """Delete the owner's oldest rows while they exceed the quota. Call it after a transaction."""
    quota, key = get_setting("HISTORY_QUOTA"), (database, owner)
    _unchecked_bytes[key] = _unchecked_bytes.get(key, quota) + written_bytes
    if _unchecked_bytes.get(key, 0) < quota * _QUOTA_CHECK_RATIO:
        return
    _unchecked_bytes[key] = 0
    querysets = [model.objects.using(database.alias).filter(owner=owner) for model in _MODELS]
    excess = sum(rows.aggregate(total=Sum("size"))["total"] or 0 for rows in querysets) - quota
    for rows in querysets:
        keys_to_delete = []
        for pk, size in rows.order_by("expires").values_list("pk", "size") if excess > 0 else ():
            if excess > 0:
                keys_to_delete.append(pk)
                excess -= size
        _delete_rows(rows, keys_to_delete)


def prune_history(database: AppDatabase) -> None:
    """Delete the expired rows, at most once a minute in each process."""
    if time.monotonic() < _next_prune_at.get(database, -math.inf):
        return
    _next_prune_at[database] = time.monotonic() + _PRUNE_INTERVAL_SECONDS
    _unchecked_bytes.clear()
    for model in _MODELS:
        rows = model.objects.using(database.alias).filter(expires__lt=timezone.now())
        if model is ChangeSet and not get_setting("HISTORY_DAYS"):
            rows = model.objects.using(database.alias)
        _delete_rows(rows, list(rows.values_list("pk", flat=True)))


def _delete_rows(rows: QuerySet[Any], keys: list[str]) -> None:
    for batch in batched(keys, _DELETE_BATCH_SIZE, strict=False):
        write_app_tables(rows.db, rows.filter(pk__in=batch).only("pk").delete)
