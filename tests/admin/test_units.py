from datetime import timedelta

import pytest
from hypothesis import given, strategies as st

from mcp_pagination.utils import units

DURATIONS = {
    90: ["90", " 90 ", "90s", "90 sec", "1m30s", "1.5m", "1,5 min", "0:01:30", "９０", "PT1M30S"],
    900: ["15m", "15 M", "15 minutes", "15\u00a0mins.", "00:15:00"],
    5_400: ["1:30:00", "1h 30m", "1 hour and 30 minutes", "1 hour, 30 min", "5,400", "5 400 s"],
    93_600: ["1 day, 2:00:00", "1 02:00:00", "1d2h", "26 Hours", "P1DT2H"],
    0.5: ["500ms", "0.5", ".5s"],
}


@pytest.mark.parametrize(
    ("text", "seconds"), [(text, seconds) for seconds, texts in DURATIONS.items() for text in texts]
)
def test_duration_formats_are_parsed(text, seconds):
    assert units.parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text",
    [
        "1:30",
        "1.500",
        "1.500s",
        "1h30",
        "1 month",
        "h",
        "1h 1h",
        "-5m",
        "soon",
        "1 2",
        "9" * 40,
        "P1M",
    ],
)
def test_ambiguous_or_invalid_duration_is_rejected(text):
    assert units.parse_duration(text) is None


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        *[
            (units.parse_count, text, 1_000)
            for text in ("1000", "1,000", "1 000", "1'000", "1k", "1000.0")
        ],
        *[
            (units.parse_count, text, None)
            for text in ("1.000", "1,00", "1.5", "1e3", "10,00,0", "ten")
        ],
        *[
            (units.parse_bytes, text, 256_000)
            for text in ("256 KB", "256kb", "256,000 bytes", "0.256 MB")
        ],
        (units.parse_bytes, "1.5 MiB", 1_572_864),
        *[(units.parse_bytes, text, None) for text in ("1.024 KB", "1 GB", "KB", "10.5")],
    ],
)
def test_counts_and_sizes_are_parsed_or_rejected(parse, text, expected):
    assert parse(text) == expected


@given(st.integers(0, 10**10))
def test_formatted_values_round_trip(number):
    duration = timedelta(milliseconds=number)
    assert units.parse_duration(units.format_duration(duration)) == duration
    assert units.parse_bytes(units.format_bytes(number)) == number
    assert units.parse_count(units.format_count(number)) == number


@pytest.mark.parametrize("text", ["10³", "1½", "①0", "2₁"])
def test_superscripts_and_fractions_are_not_digits(text):
    assert (units.parse_count(text), units.parse_bytes(text), units.parse_duration(text)) == (
        None,
    ) * 3
