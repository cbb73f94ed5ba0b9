"""Format strings over ORM paths, rendered one column at a time."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from string import Formatter
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from mcp_pagination.utils.json import encode, to_current_timezone

type Columns = Mapping[str, Sequence[Any]]


class Format:
    def __init__(self, template: str) -> None:
        self.template = str(template)
        self.paths: list[str] = []
        self.literals = [""]
        self._positional_template = ""
        self.has_no_format_spec = True
        try:
            parts = list(Formatter().parse(self.template))
        except ValueError as error:
            raise ImproperlyConfigured(
                f"{template!r} is not a valid format string: {error}."
            ) from None
        for literal, path, spec, conversion in parts:
            self.literals[-1] += literal
            self._positional_template += literal.replace("{", "{{").replace("}", "}}")
            if path is not None:
                path = self._parse_path(path)
                if not path.isidentifier() or conversion or "{" in (spec or ""):
                    raise ImproperlyConfigured(
                        f"{template!r} may only contain ORM paths, such as {{author__name}}."
                    )
                self.paths.append(path)
                self.literals.append("")
                self.has_no_format_spec &= not spec
                self._positional_template += f"{{:{spec}}}" if spec else "{}"

    def render(self, columns: Columns, row_count: int) -> Sequence[str | None]:
        """Return the text for each row, or None where one of its fields is NULL."""
        if not self.paths:
            return [self.literals[0]] * row_count
        used_columns = [columns[path] for path in self.paths]
        types = list(map(_get_column_types, used_columns))
        if self._positional_template == "{}" and types[0] <= {str, type(None)}:
            return used_columns[0]
        used_columns = list(map(self._prepare_column, self.paths, used_columns, types, strict=True))
        format_row = self._positional_template.format
        if any(type(None) in column_types for column_types in types):
            return [
                None if None in row else format_row(*row) for row in zip(*used_columns, strict=True)
            ]
        if len(used_columns) == 1 and self.has_no_format_spec:
            prefix, suffix = self.literals  # The most common case. An f-string is twice as fast.
            if types[0] == {int} and "\0" not in self.template:  # msgspec is another 3x faster.
                joined_values = (
                    encode(used_columns[0])[1:-1].decode().replace(",", f"{suffix}\0{prefix}")
                )
                return f"{prefix}{joined_values}{suffix}".split("\0")
            return [f"{prefix}{value}{suffix}" for value in used_columns[0]]
        return list(map(format_row, *used_columns, strict=True))

    def render_one(self, values: Mapping[str, Any]) -> str | None:
        return self.render({path: [values[path]] for path in self.paths}, 1)[0]

    def render_text(self, values: Mapping[str, Any]) -> str:
        """Render body text. A NULL field renders as "" and does not make the result None."""
        fields = (
            _EmptyValue() if values[path] is None else _to_local_time(values[path])
            for path in self.paths
        )
        return self._positional_template.format(*fields)

    def _parse_path(self, field: str) -> str:
        return field

    def _prepare_column(self, path: str, column: Sequence[Any], types: set[type]) -> Sequence[Any]:
        return list(map(_to_local_time, column)) if datetime in types else column


def _get_column_types(column: Sequence[Any]) -> set[type]:
    types = list(map(type, column))  # Counting is faster than hashing, and one type is usual.
    return set(types[:1] if types and types.count(types[0]) == len(types) else types)


def _to_local_time(value: object) -> object:
    return to_current_timezone(value) if isinstance(value, datetime) else value


class _EmptyValue:
    def __format__(self, spec: str) -> str:
        return ""
