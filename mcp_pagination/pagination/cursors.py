"""Encodes a position as an encrypted cursor. All cursor validation is in this module."""

import struct
import time
from typing import NamedTuple, get_args

from mcp_pagination.pagination.crypto import decrypt_token, encrypt_token
from mcp_pagination.pagination.errors import CursorError, SnapshotMissing
from mcp_pagination.pagination.packing import pack, unpack
from mcp_pagination.pagination.paginators.base import Kind
from mcp_pagination.pagination.segments import Position
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.policies import Policy

# The digit is the format version. The prefix is authenticated, so other versions fail to decrypt.
PREFIX = "mcp2"
MAX_LENGTH = 200

# Issue time and lifetime in milliseconds, revocation, segment hash, definition hash, hashes of the
# adjacent segments, and flags. The position's values follow, or the name they are stored under.
_HEADER = struct.Struct(">6sI6s4s4s8sB")
_KINDS: tuple[Kind, ...] = get_args(Kind)
_STORED_FLAG = 0x80
_STORED_PREFIX = "pos2"


class Cursor(NamedTuple):
    issued: float
    lifetime: float
    revocation: int
    """The list's latest revocation when the cursor was issued."""
    position: Position
    """Its `values` are empty if they were in the chunk store and have been deleted."""

    @property
    def age(self) -> float:
        return max(time.time() - self.issued, 0.0)  # Another worker's clock may be ahead.

    def is_revoked(self, policy: Policy) -> bool:
        return self.revocation < policy.revocation

    def get_lifetime(self, policy: Policy) -> float:
        return min(self.lifetime, policy.cursor_lifetime.total_seconds())

    def is_past_lifetime(self, policy: Policy) -> bool:
        return self.age > self.get_lifetime(policy)

    def is_expired(self, policy: Policy) -> bool:
        return not self.position.values or self.is_past_lifetime(policy)


def encode_cursor(
    position: Position,
    scope: bytes,
    policy: Policy,
    store: ChunkStore,
    previous: Cursor | None = None,
) -> str:
    """Return the cursor for `position`. `previous` is the request's cursor, if it had one."""
    # The worker that issued `previous` may have read a revocation that this worker has not.
    revocation = max(policy.revocation, previous.revocation if previous else 0)

    def build_token(flags: int, payload: bytes) -> str:
        header = _HEADER.pack(
            int(time.time() * 1000).to_bytes(6),
            int(policy.cursor_lifetime.total_seconds() * 1000),
            revocation.to_bytes(6),
            position.segment,
            position.definition,
            position.adjacent_hashes,
            flags | _KINDS.index(position.kind),
        )
        return encrypt_token(PREFIX, header + payload, scope)

    values = pack(position.values)
    token = build_token(0, values)
    if len(token) > MAX_LENGTH:
        name = store.add([encrypt_token(_STORED_PREFIX, values, scope).encode()])
        store.retain_chunks([name])
        token = build_token(_STORED_FLAG, name)
    return token


def decode_cursor(token: object, scope: bytes, store: ChunkStore) -> Cursor:
    """Decode a cursor that was issued for `scope`, without checking its age."""
    is_well_formed = isinstance(token, str) and len(token) <= MAX_LENGTH
    plaintext = decrypt_token(PREFIX, str(token), scope) if is_well_formed else None
    if plaintext is None:
        raise CursorError("invalid")
    issued_ms, lifetime_ms, revocation, *hashes, adjacent_hashes, flags = _HEADER.unpack_from(
        plaintext
    )
    payload = plaintext[_HEADER.size :]
    packed = _load_stored_values(payload, scope, store) if flags & _STORED_FLAG else payload
    values = tuple(unpack(packed)) if packed else ()
    position = Position(
        hashes[0], hashes[1], _KINDS[flags & ~_STORED_FLAG], values, adjacent_hashes
    )
    return Cursor(
        int.from_bytes(issued_ms) / 1000, lifetime_ms / 1000, int.from_bytes(revocation), position
    )


def validate_cursor(cursor: Cursor, policy: Policy) -> Position:
    """Return the position that the walk continues from, or raise CursorError."""
    if cursor.is_revoked(policy):
        raise CursorError("stale")
    if cursor.is_past_lifetime(policy) and policy.on_expired != "resume":
        raise CursorError("expired")
    if not cursor.position.values:
        raise SnapshotMissing
    return cursor.position


def _load_stored_values(name: bytes, scope: bytes, store: ChunkStore) -> bytes | None:
    try:
        return decrypt_token(_STORED_PREFIX, store.read(name, range(1))[0].decode(), scope)
    except CursorError:
        return None
