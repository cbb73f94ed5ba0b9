"""Stores data that does not fit in a cursor in the app's table: snapshot keys and long values.

Chunks are encrypted, immutable, and named by a digest of their content. Two workers that serve the
same cursor therefore cannot conflict, and a repeated request adds no rows.
"""

import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import Error as DatabaseError, connections, router, transaction
from django.db.models import QuerySet

from mcp_pagination.db.connections import upsert
from mcp_pagination.db.isolation import write_app_tables
from mcp_pagination.db.timeouts import TimeLimitExceeded
from mcp_pagination.db.transactions import is_conflict
from mcp_pagination.models import MIN_CHUNK_BYTES, StoredChunk
from mcp_pagination.pagination.crypto import decrypt, encrypt
from mcp_pagination.pagination.errors import PaginationError, SnapshotMissing
from mcp_pagination.pagination.packing import compute_digest
from mcp_pagination.pagination.quota import (
    Owner,
    QuotaExceeded,
    check_anonymous_quota,
    delete_unneeded_chunks,
)
from mcp_pagination.policies import Policy
from mcp_pagination.signals import logger

KEYS_PER_CHUNK = 2_000

_CLOCK_SKEW_SECONDS = 60
_MIN_RESUMABLE_LIFETIME = timedelta(days=1)
_PREFIX = "key1"
_UNWRITABLE_MESSAGE = (
    "The server could not store its position in the list, so try again. If this continues, its "
    "operator must route mcp_pagination's tables to a database that can be written, or order the "
    "rows by the primary key or by `stable_fields`."
)


class ChunkStore:
    """One caller's stored chunks. New ones stay in memory until `save`."""

    def __init__(
        self, owner: Owner, scope: bytes, new_chunks: dict[bytes, Sequence[bytes]] | None = None
    ) -> None:
        self._owner, self._scope = owner, scope
        self._new_chunks = {} if new_chunks is None else new_chunks
        self._retained_names: list[bytes] = []
        self._earliest_expiry = float("inf")

    def add(self, chunks: Sequence[bytes]) -> bytes:
        """Add `chunks`, and return the name under which `read` finds them."""
        name = compute_digest(
            b"".join([self._owner.identity, *(compute_digest(chunk, 16) for chunk in chunks)]), 16
        )
        # Encrypt the digest, so that the name cannot be used to confirm a guess of the content.
        name = encrypt(_PREFIX, name, self._scope)[:16]
        self._new_chunks[name] = chunks
        return name

    def read(self, name: bytes, indexes: range) -> list[bytes]:
        """Return the chunks at `indexes`, up to the first one that is missing.

        Raises SnapshotMissing if the first chunk is missing, or PaginationError if the table is
        also not writable.
        """
        if name in self._new_chunks:
            return list(self._new_chunks[name][indexes.start : indexes.stop])
        chunk_ids = [_build_chunk_id(name, index) for index in indexes]
        rows = _get_chunk_queryset().filter(pk__in=chunk_ids).values_list("pk", "data", "expires")
        chunks_by_id = {pk: (self._decrypt(bytes(data)), expires) for pk, data, expires in rows}
        chunks = []
        for pk in chunk_ids:
            chunk, expires = chunks_by_id.get(pk, (None, 0))
            if chunk is None:
                break
            chunks.append(chunk)
            self._earliest_expiry = min(self._earliest_expiry, expires)
        if not chunks:
            _require_writable_table()
            raise SnapshotMissing
        return chunks

    def _decrypt(self, data: bytes) -> bytes | None:
        ciphertext = data.removeprefix(_PREFIX.encode())
        # A chunk of format 2 has no prefix, and is not encrypted.
        return data if ciphertext == data else decrypt(_PREFIX, ciphertext, self._scope)

    def retain_chunks(self, names: Iterable[bytes]) -> None:
        """Record the `names` that the next cursor needs, so that `save` writes or renews them."""
        self._retained_names = list(dict.fromkeys([*self._retained_names, *names]))

    def save(self, policy: Policy, *, is_required: bool = True) -> None:
        """Store the retained chunks beyond a new cursor's lifetime, or raise PaginationError.

        With `is_required=False`, a failure that a retry would not fix is left for `read` to report.
        """
        if not self._retained_names:
            return
        lifetime = policy.cursor_lifetime
        if policy.on_expired == "resume":
            lifetime = max(lifetime, _MIN_RESUMABLE_LIFETIME)
        now, min_ttl_seconds = time.time(), lifetime.total_seconds() + _CLOCK_SKEW_SECONDS
        if (
            self._new_chunks.keys().isdisjoint(self._retained_names)
            and self._earliest_expiry > now + min_ttl_seconds
        ):
            return
        queryset = _get_chunk_queryset()
        # Store for 1.5 times the minimum, so that most pages of a walk write nothing.
        timestamps = {"expires": int(now + 1.5 * min_ttl_seconds), "saved": int(now * 1000)}
        connection: Any = connections[queryset.db]
        driver_connection = None
        try:
            connection.ensure_connection()
            driver_connection = connection.connection
            write_app_tables(
                queryset.db, partial(self._write_chunks, queryset, timestamps, int(now))
            )
        except QuotaExceeded:
            if is_required:
                raise
        except (DatabaseError, TimeLimitExceeded) as error:
            logger.error("A walk's keys could not be stored", exc_info=error)
            # Django reconnects after a failed rollback, so a usable connection may be a new one.
            is_same_connection = driver_connection and connection.connection is driver_connection
            if is_required or not (is_same_connection and connection.is_usable()):
                raise PaginationError(_UNWRITABLE_MESSAGE) from error

    def _write_chunks(
        self, queryset: QuerySet[StoredChunk], timestamps: dict[str, int], now: int
    ) -> None:
        rows = [
            StoredChunk(
                pk=_build_chunk_id(name, index),
                name=name.hex(),
                owner=self._owner.key,
                data=_PREFIX.encode() + encrypt(_PREFIX, data, self._scope),
                size=max(len(data), MIN_CHUNK_BYTES),
                **timestamps,
            )
            for name in self._retained_names
            for index, data in enumerate(self._new_chunks.get(name, ()))
        ]
        if rows and self._owner.is_anonymous:
            check_anonymous_quota(queryset, self._owner, now)
        if stored_names := [
            name.hex() for name in self._retained_names if name not in self._new_chunks
        ]:
            queryset.filter(name__in=stored_names).update(**timestamps)
        upsert(queryset, rows, list(timestamps), batch_size=20)
        delete_unneeded_chunks(
            queryset, self._owner, [name.hex() for name in self._retained_names], now
        )


def _require_writable_table() -> None:
    """A first page is served even if its keys cannot be stored, so check for that cause."""
    queryset = _get_chunk_queryset()
    try:
        with transaction.atomic(queryset.db):
            queryset.filter(pk="").update(saved=0)
    except DatabaseError as error:
        if not is_conflict(error):
            raise PaginationError(_UNWRITABLE_MESSAGE) from error


def _build_chunk_id(name: bytes, index: int) -> str:
    return f"{name.hex()}{index:x}"


def _get_chunk_queryset() -> QuerySet[StoredChunk]:
    # A replica may not have a chunk yet when the next page is requested.
    return StoredChunk.objects.using(router.db_for_write(StoredChunk))
