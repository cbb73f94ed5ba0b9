"""Writes an export's pages as CSV or as JSON Lines."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from typing import Any

from mcp_pagination.exceptions import ToolError
from mcp_pagination.records.exports import ExportPage
from mcp_pagination.utils.json import as_text, encode, join_lines

_INCOMPLETE_MESSAGE = "ERROR: the export failed here, so this file is incomplete."
_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+@\uff1d\uff0b\uff20\uff0d]|\s*-(?!\d+(\.\d+)?\Z)")
"""Text that a spreadsheet could run. A negative decimal, which JSON has as text, does not match."""


def iter_file_chunks(pages: Iterable[ExportPage], file_format: str) -> Iterator[bytes]:
    columns: list[str] = []
    for index, page in enumerate(pages):
        if file_format == "jsonl":
            yield join_lines(
                [encode(dict(zip(page.columns, row, strict=True))) for row in page.rows]
            )
            continue
        if not index:
            columns = page.columns
            yield "\N{BYTE ORDER MARK}".encode() + _format_csv([columns])  # For Excel.
        if page.rows and page.columns != columns:
            raise ToolError("The rows do not all have the same fields. Use the format jsonl.")
        yield _format_csv(page.rows)


def format_failure(file_format: str) -> bytes:
    """Return the last line of a failed export. A proxy may hide that the response was cut off."""
    if file_format == "jsonl":
        return f"{_INCOMPLETE_MESSAGE}\n".encode()  # It is not JSON, so a parser stops at it.
    return _format_csv([[_INCOMPLETE_MESSAGE]])


def _format_csv(rows: Iterable[Sequence[Any]]) -> bytes:
    # With every text quoted, a spreadsheet that splits at semicolons starts no cell inside one.
    writer = csv.writer(output := StringIO(), quoting=csv.QUOTE_STRINGS)
    writer.writerows(map(_format_cell, row) for row in rows)
    return output.getvalue().encode()


def _format_cell(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"id", "label"}:
        value = f"{value['label']} ({value['id']})"
    elif isinstance(value, dict | list):
        value = as_text(value)
    return f"'{value}" if isinstance(value, str) and _FORMULA_START.match(value) else value
