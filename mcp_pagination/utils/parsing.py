"""Lenient parsing of numbers and dates, for admin forms and tool arguments."""

import re
import unicodedata

_GROUPED_INTEGER = re.compile(r"[+-]?[1-9]\d{0,2}(?:([, _'’])\d{3})(?:\1\d{3})*")  # noqa: RUF001
_UNGROUPED_INTEGER = re.compile(r"([+-]?\d{1,40})(?:\.0{1,2})?")


def normalize_unicode(text: str) -> str:
    """Strip `text`, and convert full-width digits, no-break spaces and minus signs to ASCII."""
    if not text.isascii() and "No" in map(unicodedata.category, text):
        return text.strip()  # NFKC would turn 10³ into 103.
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()


def to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def normalize_date(text: str) -> str:
    """Replace the separators in "2026/03/14" with hyphens. A year-first date is unambiguous."""
    return re.sub(r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-", normalize_unicode(text))


def parse_integer(text: str) -> int | None:
    """Parse "1000", "1,000" or "1 000". Return None for "1.000", whose value depends on locale."""
    text = normalize_unicode(text)
    if grouped_match := _GROUPED_INTEGER.fullmatch(text):
        text = text.replace(grouped_match[1], "")
    match = _UNGROUPED_INTEGER.fullmatch(text)
    return int(match[1]) if match else None
