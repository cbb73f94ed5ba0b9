"""Names and URIs: format strings that can also be parsed, to look up their row."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from django.core.exceptions import ImproperlyConfigured

from mcp_pagination.catalog.sources.formats import Format

MAX_URI_LENGTH = 8_192

_UNRESERVED = re.compile(r"[A-Za-z0-9_.~-]*")
_PLUS_SAFE_CHARACTERS = "/:@!$&'()*+,;="
# Bounds on the work that one name or URI with many separators can cause.
_MAX_SPLITS = 5_000
_MAX_SCANNED_CHARACTERS = 1_000_000


class NameTemplate(Format):
    """A tool's or prompt's name: a format string that can also be parsed."""

    def __init__(self, template: str) -> None:
        super().__init__(template)
        if not self.has_no_format_spec:
            raise ImproperlyConfigured(
                f"{template!r} has a format spec, so it cannot be read back."
            )
        if "" in self.literals[1:-1]:
            raise ImproperlyConfigured(f"{template!r} needs a separator between its fields.")

    def iter_matches(self, text: str) -> Iterator[dict[str, str]]:
        """Yield each way to split `text` into field values. A value may contain a separator."""
        if not self.paths:
            if text == self.literals[0]:
                yield {}
            return
        prefix, *separators, suffix = self.literals
        if len(text) < len(prefix) + len(suffix) or not (
            text.startswith(prefix) and text.endswith(suffix)
        ):
            return
        body = text[len(prefix) : len(text) - len(suffix)]
        max_splits = min(_MAX_SPLITS, 1 + _MAX_SCANNED_CHARACTERS // (len(body) + 1))
        for split in islice(_iter_splits(body, separators), max_splits):
            values = list(map(self._decode_value, self.paths, split, strict=True))
            if None not in values:
                yield dict(zip(self.paths, values, strict=True))  # type: ignore[arg-type]

    def matches(self, text: str) -> bool:
        return next(self.iter_matches(text), None) is not None

    def _prepare_column(self, path: str, column: Sequence[Any], types: set[type]) -> Sequence[Any]:
        return column  # It must not vary with the caller's time zone.

    def _decode_value(self, path: str, text: str) -> str | None:
        return text


class UriTemplate(NameTemplate):
    """A URI template whose values are percent-encoded, as in RFC 6570. `{+path}` keeps slashes."""

    def __init__(self, template: str) -> None:
        self._safe_characters: dict[str, str] = {}
        super().__init__(template)
        if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", self.literals[0]):
            raise ImproperlyConfigured(
                f"{template!r} must start with a scheme, as in news://{{id}}."
            )

    def _parse_path(self, field: str) -> str:
        path = field.removeprefix("+")
        self._safe_characters[path] = _PLUS_SAFE_CHARACTERS if path != field else ""
        return path

    def _prepare_column(self, path: str, column: Sequence[Any], types: set[type]) -> Sequence[Any]:
        if types == {int} or _UNRESERVED.fullmatch("".join(map(str, column))):
            return column
        return [
            None if value is None else quote(format(value), self._safe_characters[path])
            for value in column
        ]

    def _decode_value(self, path: str, text: str) -> str | None:
        value = unquote(text)
        return value if quote(value, self._safe_characters[path]) == text else None


def _iter_splits(text: str, separators: Sequence[str]) -> Iterator[tuple[str, ...]]:
    if not separators:
        yield (text,)
        return
    # End the search before the later separators, so that every branch yields a split.
    end = len(text)
    for separator in reversed(separators[1:]):
        end = max(text.rfind(separator, 0, end), 0)
    index = -1
    while (index := text.find(separators[0], index + 1, end)) >= 0:
        for remaining_parts in _iter_splits(text[index + len(separators[0]) :], separators[1:]):
            yield (text[:index], *remaining_parts)
