"""JSON encoding for the values that a project returns."""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
from django.core.files import File
from django.utils import timezone
from django.utils.functional import Promise
from rest_framework.utils.encoders import JSONEncoder
lazy from pydantic_core import to_jsonable_python

MAX_DEPTH = 64
MAX_SAFE_INTEGER = 2**53 - 1
"""JavaScript rounds larger integers."""

_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_drf_default = JSONEncoder().default


class RoundedFloat(float):
    """A JSON number that had more digits than a float holds."""


def parse_float(text: str) -> float:
    """Parse a JSON number, and mark it if that loses digits."""
    if not math.isfinite(number := float(text)):
        raise ValueError("Number out of range")
    is_exact = len(text) < 16 or Decimal(text) == Decimal(repr(number))
    return number if is_exact else RoundedFloat(number)


def is_too_deep(data: object) -> bool:
    level = [data]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    return any(isinstance(value, dict | list) for value in level)


def is_same_json(first: object, second: object) -> bool:
    """Compare two JSON values. Unlike `==`, it distinguishes true from 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            is_same_json(first[k], second[k]) for k in first
        )
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(is_same_json, first, second, strict=True))
    return first == second and isinstance(first, bool) == isinstance(second, bool)


def get_unchanged_names(raw_arguments: Mapping[str, Any], record: Mapping[str, Any]) -> set[str]:
    """Return the arguments whose values are those that a client receives in `record`."""
    names = set()
    for name in raw_arguments.keys() & record.keys():
        with suppress(TypeError):  # No client has received a value that cannot be encoded.
            if is_same_json(raw_arguments[name], msgspec.json.decode(encode_js_safe(record[name]))):
                names.add(name)
    return names


def _convert_unsupported_type(value: object) -> Any:
    if isinstance(value, str):
        return str.__str__(value)  # msgspec rejects subclasses, such as SafeString.
    if isinstance(value, float):
        return float(value)
    if isinstance(value, File):
        return value.name or ""  # As in values(). DRF would iterate over its contents.
    if hasattr(value, "__pydantic_serializer__") or type(value).__module__.startswith("pydantic"):
        return to_jsonable_python(value, by_alias=True)
    try:
        return _drf_default(value)
    except TypeError:
        type_name = type(value).__name__
        raise TypeError(
            f"Type {type_name} is not JSON serializable. Return its fields, or use a serializer."
        ) from None


_encoder = msgspec.json.Encoder(enc_hook=_convert_unsupported_type)
encode = _encoder.encode


def encode_lines(items: list[Any]) -> bytes:
    """Return each item's JSON followed by a newline. Compact JSON contains no other newline."""
    try:
        return _encoder.encode_lines(items)
    except UnicodeEncodeError:
        return join_lines(map(_encode_replacing_surrogates, items))


def encode_js_safe_lines(items: list[Any]) -> bytes:
    """Like `encode_lines()`, but encode large integers as strings, for a tool's result."""
    lines = encode_lines(items)
    return (
        join_lines(map(stringify_large_integers, lines.splitlines()))
        if _has_long_number(lines)
        else lines
    )


def join_lines(encoded: Iterable[bytes]) -> bytes:
    return b"\n".join([*encoded, b""])


def encode_js_safe(value: object) -> bytes:
    return stringify_large_integers(encode(value))


def stringify_large_integers(data: bytes) -> bytes:
    """Return `data` with each integer that JavaScript would round encoded as a string."""
    return (
        encode(_stringify_nested_integers(msgspec.json.decode(data)))
        if _has_long_number(data)
        else data
    )


def _has_long_number(data: bytes) -> bool:
    return b"0" * 16 in data.translate(_DIGITS_AS_ZERO)  # Ten times as fast as a regex.


def _stringify_nested_integers(value: object) -> Any:
    if isinstance(value, dict):
        return {key: _stringify_nested_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_stringify_nested_integers, value))
    return str(value) if type(value) is int and abs(value) > MAX_SAFE_INTEGER else value


def to_current_timezone(value: datetime) -> datetime:
    with suppress(OverflowError):  # For example datetime.max, which can mean "never".
        return timezone.localtime(value) if timezone.is_aware(value) else value
    return value


def defines_str(value: object) -> bool:
    """Return whether the class of `value` overrides `object.__str__()`."""
    return any("__str__" in vars(cls) for cls in type(value).__mro__[:-1])


def as_text(value: object) -> str:
    """Return a string or a lazy string as `str`, and any other value as JSON."""
    return str.__str__(str(value)) if isinstance(value, str | Promise) else encode(value).decode()


def _encode_replacing_surrogates(item: object) -> bytes:
    """A JSON column can contain a lone surrogate, which clients reject."""
    builtin_value = msgspec.to_builtins(item, enc_hook=_convert_unsupported_type)
    return json.dumps(builtin_value, ensure_ascii=False, separators=(",", ":")).encode(
        errors="replace"
    )


def drop_none_values(**fields: Any) -> dict[str, Any]:
    """Return the fields that are not None. Clients reject null for an optional key."""
    return {name: value for name, value in fields.items() if value is not None}
