"""MessagePack encoding of positions and keys, which hold values as the database returned them."""

from collections.abc import Sequence
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import msgspec

# msgspec would write a Decimal as text, which MySQL compares as a float.
_DECIMAL_EXT_CODE = 1
_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(ext_hook=lambda code, data: Decimal(bytes(data).decode()))


def pack(values: Sequence[object]) -> bytes:
    """Encode a sequence of values, or a sequence of tuples of values."""
    value_types = set(map(type, values))
    return _encoder.encode(
        list(map(_wrap_decimals, values)) if value_types & {Decimal, tuple} else values
    )


def unpack(packed: bytes) -> list[Any]:
    values: list[Any] = _decoder.decode(packed)
    if list in set(map(type, values)):
        return [tuple(value) if type(value) is list else value for value in values]
    return values


def compute_digest(data: bytes, size: int = 8) -> bytes:
    return blake2b(data, digest_size=size).digest()


def _wrap_decimals(value: object) -> object:
    if type(value) is tuple:
        return tuple(map(_wrap_decimals, value))
    return (
        msgspec.msgpack.Ext(_DECIMAL_EXT_CODE, str(value).encode())
        if type(value) is Decimal
        else value
    )
