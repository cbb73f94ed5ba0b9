"""The stored keys of a snapshot, which grows one stage at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, Self

import msgspec

from mcp_pagination.pagination.errors import SnapshotMissing
from mcp_pagination.pagination.packing import pack, unpack
from mcp_pagination.pagination.store import KEYS_PER_CHUNK, ChunkStore

_READ_BATCH_SIZE = 25


class Header(msgspec.Struct, array_like=True, frozen=True):
    """A stage's metadata. Each chunk contains it, so reading a page takes one query.

    It is stored as an array, so the order of the fields must not change.
    """

    earlier: tuple[bytes, ...]
    """The names of the walk's earlier stages."""
    start: int
    """The number of keys in the earlier stages."""
    count: int
    row_limit: int
    """The LIMIT of the statement that selected this stage's keys."""
    is_last: bool


_chunk_decoder = msgspec.msgpack.Decoder(tuple[Header, bytes])


class Stage:
    def __init__(self, store: ChunkStore, name: bytes, header: Header) -> None:
        self._store, self.name, self.header = store, name, header
        self._keys_offset, self._keys = 0, list[Any]()

    @classmethod
    def create(
        cls, store: ChunkStore, parent: Stage | None, chunks: Chunks, row_limit: int, is_last: bool
    ) -> Self:
        earlier = (*parent.header.earlier, parent.name) if parent else ()
        header = Header(earlier, parent.end if parent else 0, chunks.count, row_limit, is_last)
        encoded_chunks = [
            msgspec.msgpack.encode((header, keys)) for keys in chunks.packed or [pack([])]
        ]
        return cls(store, store.add(encoded_chunks), header)

    @classmethod
    def load(cls, store: ChunkStore, name: bytes, offset: int, count: int) -> Self:
        """Return a stored stage, with the keys from `offset` read in the same query."""
        # The key before `offset` always exists.
        first_chunk_index = max(offset - 1, 0) // KEYS_PER_CHUNK
        chunk_indexes = range(first_chunk_index, (offset + count) // KEYS_PER_CHUNK + 1)
        headers, packed_keys = zip(
            *map(_chunk_decoder.decode, store.read(name, chunk_indexes)), strict=True
        )
        stage = cls(store, name, headers[0])
        stage._keys_offset, stage._keys = (
            first_chunk_index * KEYS_PER_CHUNK,
            list(chain(*map(unpack, packed_keys))),
        )
        return stage

    @property
    def end(self) -> int:
        """The number of keys in this stage and all earlier ones."""
        return self.header.start + self.header.count

    def read_keys(self, offset: int, count: int) -> list[Any]:
        """Return up to `count` keys from `offset`, and at least one."""
        count = min(count, self.header.count - offset)
        if not self._keys_offset <= offset <= self._keys_offset + len(self._keys) - count:
            loaded = self.load(self._store, self.name, offset, count)
            self._keys_offset, self._keys = loaded._keys_offset, loaded._keys
        if not (keys := self._keys[offset - self._keys_offset :][:count]):
            raise SnapshotMissing
        return keys

    def iter_all_keys(self) -> Iterator[Any]:
        """Yield the keys of the earlier stages, and then this one's."""
        for name in (*self.header.earlier, self.name):
            stage = self if name == self.name else self.load(self._store, name, 0, 0)
            offset = 0
            while offset < stage.header.count:
                keys = stage.read_keys(offset, _READ_BATCH_SIZE * KEYS_PER_CHUNK)
                offset += len(keys)
                yield from keys

    def retain(self) -> None:
        """Retain this stage, and the earlier stages if a later one may need their keys."""
        self._store.retain_chunks(
            [self.name] if self.header.is_last else [*self.header.earlier, self.name]
        )


class Chunks:
    """Keys, packed incrementally so that a million are never in memory as Python objects."""

    def __init__(self, keys: Iterable[Any]) -> None:
        self.packed: list[bytes] = []
        self.count = 0
        key_iterator = iter(keys)
        while chunk := list(islice(key_iterator, KEYS_PER_CHUNK)):
            self.packed.append(pack(chunk))
            self.count += len(chunk)
