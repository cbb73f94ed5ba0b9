"""The stored state of a walk that tracks changes: the key and a digest of each item served."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import msgspec

from mcp_pagination.pagination.errors import SnapshotMissing
from mcp_pagination.pagination.store import ChunkStore

DIGEST_BYTES = 8
_ENTRIES_PER_CHUNK = 20_000
_MERGE_COUNT = 32
"""This many parts of one level become one of the next, so that a cursor names few parts."""


class Entries(NamedTuple):
    digests: bytes
    keys: bytes
    """The JSON of each key, with a newline after it."""

    @classmethod
    def join(cls, chunks: Sequence[Entries]) -> Entries:
        return cls(
            b"".join(chunk.digests for chunk in chunks), b"".join(chunk.keys for chunk in chunks)
        )

    @property
    def size(self) -> int:
        return len(self.digests) // DIGEST_BYTES


class Part(NamedTuple):
    name: bytes
    chunk_count: int
    level: int


_chunk_decoder = msgspec.msgpack.Decoder(Entries)


def read_chunks(store: ChunkStore, parts: Iterable[Part]) -> list[Entries]:
    """Raises SnapshotMissing unless every chunk exists. A partial state gives a wrong delta."""
    chunks: list[Entries] = []
    for part in parts:
        if len(data := store.read(part.name, range(part.chunk_count))) < part.chunk_count:
            raise SnapshotMissing
        chunks += map(_chunk_decoder.decode, data)
    return chunks


def append_part(store: ChunkStore, parts: list[Part], chunks: Sequence[Entries]) -> list[Part]:
    """Return `parts` followed by the entries of `chunks`."""
    level = 0
    while [part.level for part in parts[1 - _MERGE_COUNT :]] == [level] * (_MERGE_COUNT - 1):
        chunks = [*read_chunks(store, parts[1 - _MERGE_COUNT :]), *chunks]
        parts, level = parts[: 1 - _MERGE_COUNT], level + 1
    encoded = [msgspec.msgpack.encode(chunk) for chunk in _combine_chunks(chunks)]
    return [*parts, Part(store.add(encoded), len(encoded), level)] if encoded else parts


def take_entries(chunks: Iterable[Entries], count: int) -> Iterator[Entries]:
    """Yield the first `count` entries."""
    for chunk in chunks:
        if count >= chunk.size:
            yield chunk
        elif count > 0:
            keys = chunk.keys.splitlines(keepends=True)[:count]
            yield Entries(chunk.digests[: count * DIGEST_BYTES], b"".join(keys))
        count -= chunk.size


def iter_removed_keys(
    old_chunks: Sequence[Entries], new_chunks: Sequence[Entries], offset: int
) -> Iterator[tuple[int, bytes]]:
    """Yield the index and the key of each old entry from `offset` whose key is not a new one."""
    start = 0
    for group in batched(old_chunks, 10, strict=False):  # This bounds the set's memory.
        entries = Entries.join(group)
        if start + entries.size > offset:
            missing_keys = set(keys := entries.keys.splitlines())
            for chunk in new_chunks:
                missing_keys.difference_update(chunk.keys.splitlines())
            for index, key in enumerate(keys if missing_keys else (), start):
                if index >= offset and key in missing_keys:
                    yield index, key
        start += entries.size


def _combine_chunks(chunks: Iterable[Entries]) -> Iterator[Entries]:
    pending, entry_count = list[Entries](), 0
    for chunk in chunks:
        pending.append(chunk)
        if (entry_count := entry_count + chunk.size) >= _ENTRIES_PER_CHUNK:
            yield Entries.join(pending)
            pending, entry_count = [], 0
    if entry_count:
        yield Entries.join(pending)
