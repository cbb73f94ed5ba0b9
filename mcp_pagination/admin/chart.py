"""The geometry of bar charts."""

from collections.abc import Sequence
from typing import NamedTuple

_MIN_SLOTS = 7
_MAX_AXIS_CHARACTERS = 30


class Point(NamedTuple):
    label: str
    value: float
    style: str
    """The suffix of the CSS class that sets the bar's colour."""


class Bar(NamedTuple):
    x: str
    y: str
    width: str
    height: str
    style: str
    label: str


class Chart(NamedTuple):
    title: str
    max_value: str
    bars: list[Bar]
    ticks: list[str]
    """Every bar's label if the labels are few and short, otherwise the first and the last."""


def build_chart(title: str, points: Sequence[Point], number_format: str = ",.0f") -> Chart:
    """Lay out bars in a 100 by 100 box. Coordinates are strings, to avoid localization."""
    slot_width, max_value = 100 / max(len(points), _MIN_SLOTS), max(point.value for point in points)
    bars = []
    for index, (label, value, style) in enumerate(points):
        height = max(100 * value / max_value, 1.5) if value else 0
        x, y, width, height_text = (
            f"{number:.2f}"
            for number in (index * slot_width, 100 - height, slot_width * 0.8, height)
        )
        bars.append(Bar(x, y, width, height_text, style, f"{label}: {value:{number_format}}"))
    ticks = [point.label for point in points]
    if len(points) < _MIN_SLOTS or sum(map(len, ticks)) > _MAX_AXIS_CHARACTERS:
        ticks = [ticks[0], ticks[-1] if len(points) >= _MIN_SLOTS else ""]
    return Chart(title, format(max_value, number_format), bars, ticks)
