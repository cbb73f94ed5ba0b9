"""Rows as resources."""

import mimetypes
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import msgspec
from django.core.exceptions import ImproperlyConfigured
from django.db.models import FileField

from mcp_pagination.catalog.content import ResourceContents, as_contents
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import Item
from mcp_pagination.catalog.sources.base import ResourceSource
from mcp_pagination.catalog.sources.bound import BoundSource, MatchedRow
from mcp_pagination.catalog.sources.formats import Columns
from mcp_pagination.catalog.sources.name_templates import MAX_URI_LENGTH, UriTemplate
from mcp_pagination.exceptions import ToolError
from mcp_pagination.pagination.orm.querysets import resolve_field
from mcp_pagination.utils.json import encode_js_safe


class _ResourceEntry(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    uri: str
    name: str
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None


class BoundResourceSource(BoundSource[ResourceSource, "RowResource"]):
    identifier_attribute = "uri"
    template_class = UriTemplate
    label_attributes = ("name", "title", "description", "mime_type")
    hook_name, hook_argument_count = "read", 2

    @property
    def needs_object(self) -> bool:
        return super().needs_object or bool(self.source.serializer)

    def get_detail_paths(self) -> list[str]:
        source = self.source
        if not (source.text or source.file or self.needs_object):
            raise ImproperlyConfigured(f"{self} needs `text`, `file`, `serializer` or read().")
        return list(dict.fromkeys([*super().get_detail_paths(), *filter(None, [source.file])]))

    def build_entries(
        self, identifiers: Sequence[str | None], labels: Columns, columns: Columns
    ) -> list[Any]:
        names = labels.get("name", identifiers)
        if not all(names):
            names = [name or uri for name, uri in zip(names, identifiers, strict=True)]
        other_labels = (labels.get(name, repeat(None)) for name in self.label_attributes[1:])
        return list(map(_ResourceEntry, identifiers, names, *other_labels, strict=False))

    def as_dicts(self, entries: list[Any]) -> list[Any]:
        if _ResourceEntry not in map(type, entries):
            return entries
        dicts: list[Any] = msgspec.to_builtins(entries, enc_hook=str.__str__)
        return dicts

    def iter_invalid_entries(
        self, identifiers: Sequence[str | None], entries: list[Any]
    ) -> Iterator[tuple[int, str]]:
        yield from super().iter_invalid_entries(identifiers, entries)
        uris, literal_length = (
            list(filter(None, identifiers)),
            len("".join(self.name_template.literals)),
        )
        # An upper bound on the longest URI, which usually avoids the loop.
        if len("".join(uris)) - literal_length * (len(uris) - 1) > MAX_URI_LENGTH:
            for index, uri in enumerate(identifiers):
                if uri and len(uri) > MAX_URI_LENGTH:
                    yield index, f"its URI is longer than {MAX_URI_LENGTH} characters"

    def get_file_field(self) -> FileField:
        field = resolve_field(self.source.model._base_manager.all(), self.source.file or "")
        if not isinstance(field, FileField):
            raise ImproperlyConfigured(
                f"{self}.file must name a FileField, not {self.source.file!r}."
            )
        return field

    def create_item(self, row: MatchedRow) -> RowResource:
        return RowResource(self, row)


class RowResource(Item):
    def __init__(self, bound_source: BoundResourceSource, row: MatchedRow) -> None:
        self._bound_source, self._row = bound_source, row
        self.needs_transaction = bound_source.has_override("read")
        self.name: str = row.entry["name"]
        self.has_serializer = bool(bound_source.source.serializer)

    def serialize(self, request: McpRequest) -> Any:
        """Return the row's data from the source's serializer."""
        return self._bound_source.source.serializer(
            self._row.obj, context={"request": request}
        ).data

    def read(self, request: McpRequest, uri: str) -> list[ResourceContents]:
        bound_source, (values, obj, entry) = self._bound_source, self._row
        mime_type, file, text = (
            entry.get("mimeType"),
            bound_source.source.file,
            bound_source.formats.text,
        )
        value = bound_source.handler(request, obj) if bound_source.has_override("read") else None
        if value is None and file and (name := values[file]):
            value = self._read_file(str(name))
            mime_type = mime_type or mimetypes.guess_type(str(name))[0]
        elif value is None and text:
            is_one_field = text.literals == ["", ""]
            value = values[text.paths[0]] if is_one_field else None
            if not isinstance(value, bytes | memoryview | dict | list):
                value = text.render_text(values)
        elif value is None and self.has_serializer:
            value = encode_js_safe(self.serialize(request)).decode()
            mime_type = "application/json"
        elif value is None and file:
            raise ToolError("The resource has no file.")
        return as_contents(value, uri, mime_type)

    def _read_file(self, name: str) -> bytes:
        limit = self._bound_source.source.max_file_bytes
        try:
            with self._bound_source.get_file_field().storage.open(name) as file:
                data: bytes = file.read(limit + 1)
        except FileNotFoundError:
            raise ToolError("The resource's file is missing.") from None
        if len(data) > limit:
            raise ToolError(f"The resource's file is over the limit of {limit:,} bytes.")
        return data
