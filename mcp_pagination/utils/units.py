"""Parses and formats counts, sizes and durations. Formatted values parse back unchanged."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.utils.dateparse import parse_duration as parse_standard_duration
from django.utils.translation import gettext as _

from mcp_pagination.utils.parsing import normalize_unicode, parse_integer

_SECONDS_PER_UNIT = {
    **dict.fromkeys(["w", "wk", "week", "weeks"], Decimal(604_800)),
    **dict.fromkeys(["d", "day", "days"], Decimal(86_400)),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], Decimal(3_600)),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], Decimal(60)),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], Decimal(1)),
    **dict.fromkeys(["ms", "millisecond", "milliseconds"], Decimal("0.001")),
}
_BYTES_PER_UNIT = {
    **dict.fromkeys(["", "b", "byte", "bytes"], 1),
    **dict.fromkeys(["k", "kb"], 1_000),
    **dict.fromkeys(["m", "mb"], 1_000_000),
    "kib": 1024,
    "mib": 1024 * 1024,
}
_ITEMS_PER_UNIT = {"": 1, "k": 1_000, "item": 1, "items": 1, "row": 1, "rows": 1}
_DURATION_TERM = re.compile(r"(\d[\d,.' _]*|\.\d+ ?)([a-z]+)\.?(?:,| |and)*")
# "1:30" does not match, as it could mean either 90 minutes or 90 seconds.
_STANDARD_DURATION = re.compile(r"(\d{1,6} (days?,? )?)?\d{1,6}:[0-5]\d:[0-5]\d|p[\dtdhms]{2,20}")


def parse_count(text: str) -> int | None:
    return _parse_quantity(text, _ITEMS_PER_UNIT)


def parse_bytes(text: str) -> int | None:
    return _parse_quantity(text, _BYTES_PER_UNIT)


def parse_duration(text: str) -> timedelta | None:
    """Return the duration in `text`, or None if it is invalid. A bare number is seconds."""
    text = normalize_unicode(text).lower()
    try:
        if _STANDARD_DURATION.fullmatch(text):
            return parse_standard_duration(text.upper() if text[0] == "p" else text)
        if (seconds := _parse_decimal(text)) is not None:
            return timedelta(seconds=float(seconds))
        terms: list[Any] = [
            (_parse_decimal(number), _SECONDS_PER_UNIT.get(unit))
            for number, unit in _DURATION_TERM.findall(text)
        ]
        is_fully_parsed = (
            terms
            and not _DURATION_TERM.sub("", text)
            and len({term[1] for term in terms}) == len(terms)
        )
        if not is_fully_parsed or any(None in term for term in terms):
            return None
        return timedelta(seconds=float(sum(amount * unit for amount, unit in terms)))
    except OverflowError:
        return None


def explain_ambiguity(text: str) -> str | None:
    """Return a message with unambiguous alternatives to `text`, or None if it is unambiguous."""
    if match := re.fullmatch(r"(\d+):([0-5]\d)", normalize_unicode(text)):
        first, second = f"{match[1]}h {match[2]}m", f"{match[1]}m {match[2]}s"
    elif match := re.fullmatch(r"([1-9]\d{0,2})\.(\d{3})( ?[^\W\d]*)", normalize_unicode(text)):
        first, second = (
            f"{match[1]}{match[2]}{match[3]}",
            f"{match[1]}.{match[2]}".rstrip("0").rstrip(".") + match[3],
        )
    else:
        return None
    if second == normalize_unicode(text):
        return _("“%(text)s” is ambiguous. Write %(first)s, or use a smaller unit.") % {
            "text": text,
            "first": first,
        }
    return _("“%(text)s” is ambiguous. Write %(first)s or %(second)s.") % {
        "text": text,
        "first": first,
        "second": second,
    }


def _parse_quantity(text: str, units: dict[str, int]) -> int | None:
    text = normalize_unicode(text).lower()
    number = text.rstrip("abcdefghijklmnopqrstuvwxyz")
    amount, unit = _parse_decimal(number), units.get(text[len(number) :])
    if amount is None or unit is None or (unit == 1 and parse_integer(number) is None):
        return None
    return int(amount * unit)


def _parse_decimal(text: str) -> Decimal | None:
    if (integer := parse_integer(text)) is not None:
        return Decimal(integer)
    # Three digits after the separator, as in 1.500, could be a fraction or a thousands group.
    is_fraction = re.fullmatch(r"\d{0,9}[.,]\d\d?|0[.,]\d{1,9}", text.strip())
    return Decimal(text.strip().replace(",", ".")) if is_fraction else None


def format_count(count: int) -> str:
    return f"{count:,}"


def format_bytes(size: int) -> str:
    units = {"MiB": 1024 * 1024, "MB": 1_000_000, "KB": 1_000, "KiB": 1024, "bytes": 1}
    name = next(name for name, unit in units.items() if size % unit == 0)
    return f"{size // units[name]:,} {name}"


def format_duration(duration: timedelta) -> str:
    remainder, parts = duration // timedelta(milliseconds=1), []
    for name in ("d", "h", "m", "s", "ms"):
        count, remainder = divmod(remainder, int(_SECONDS_PER_UNIT[name] * 1000))
        if count:
            parts.append(f"{count}{name}")
    return " ".join(parts) or "0s"
