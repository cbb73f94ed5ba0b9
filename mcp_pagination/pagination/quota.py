"""Keeps the stored chunks within `SNAPSHOT_QUOTA`, and deletes those that have expired."""

from collections.abc import Collection
from itertools import batched
from typing import NamedTuple

from django.db import connections
from django.db.models import Q, QuerySet, Sum

from mcp_pagination.conf import get_setting
from mcp_pagination.models import StoredChunk
from mcp_pagination.pagination.errors import PaginationError
from mcp_pagination.pagination.packing import compute_digest

_DELETE_BATCH_SIZE = 900
_ANONYMOUS_PREFIX = "x"  # No hexadecimal digest starts with it.


class Owner(NamedTuple):
    """The caller whose quota a chunk counts against."""

    identity: bytes
    """Identifies the user or the credential. For an anonymous caller, the client's IP address."""
    is_anonymous: bool = False

    @property
    def key(self) -> str:
        hex_digest = compute_digest(self.identity, 16).hex()
        return _ANONYMOUS_PREFIX + hex_digest[1:] if self.is_anonymous else hex_digest


class QuotaExceeded(PaginationError):
    def __init__(self) -> None:
        super().__init__(
            "Anonymous callers have too many unfinished walks (SNAPSHOT_QUOTA). Send the same "
            "cursor again later, or authenticate."
        )


def check_anonymous_quota(queryset: QuerySet[StoredChunk], owner: Owner, now: int) -> None:
    """Raise QuotaExceeded if `owner` uses at least the remaining quota of all anonymous callers.

    Anonymous callers cannot be identified reliably, so none may evict another's chunks.
    """
    chunks = queryset.filter(owner__gte=_ANONYMOUS_PREFIX, expires__gte=now)
    used_bytes = chunks.aggregate(
        total=Sum("size", default=0), by_owner=Sum("size", filter=Q(owner=owner.key), default=0)
    )
    if used_bytes["by_owner"] >= get_setting("SNAPSHOT_QUOTA") - used_bytes["total"]:
        raise QuotaExceeded


def delete_unneeded_chunks(
    queryset: QuerySet[StoredChunk], owner: Owner, retained_names: Collection[str], now: int
) -> None:
    """Delete expired chunks, and an authenticated owner's oldest ones beyond the quota."""
    keys = list(queryset.filter(expires__lt=now).values_list("pk", flat=True)[:_DELETE_BATCH_SIZE])
    if not owner.is_anonymous:
        keys += _get_evicted_keys(queryset.filter(owner=owner.key), retained_names)
    # Rows that another request has locked are already being renewed or deleted.
    skip_locked = connections[queryset.db].features.has_select_for_update_skip_locked
    for batch in batched(keys, _DELETE_BATCH_SIZE, strict=False):
        unlocked = queryset.filter(pk__in=batch).select_for_update(skip_locked=skip_locked)
        queryset.filter(pk__in=list(unlocked.values_list("pk", flat=True))).only("pk").delete()


def _get_evicted_keys(chunks: QuerySet[StoredChunk], retained_names: Collection[str]) -> list[str]:
    excess_bytes = chunks.aggregate(total=Sum("size", default=0))["total"] - get_setting(
        "SNAPSHOT_QUOTA"
    )
    oldest_first = (
        chunks.exclude(name__in=retained_names).order_by("saved").values_list("pk", "size")
    )
    keys = []
    for key, size in oldest_first if excess_bytes > 0 else ():
        keys.append(key)
        if (excess_bytes := excess_bytes - size) <= 0:
            break
    return keys
