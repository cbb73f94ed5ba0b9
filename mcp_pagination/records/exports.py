"""`export_records`, which returns a link to all the rows of a search."""

import time
import zlib
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any, Literal, NamedTuple, Self

import msgspec
from django.utils.encoding import iri_to_uri

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import Operation
from mcp_pagination.catalog.callers import StoredCaller
from mcp_pagination.catalog.content import ResourceLink
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.tools import paged
from mcp_pagination.catalog.tools.results import OutputSchema, Result
from mcp_pagination.exceptions import ToolError
from mcp_pagination.pagination.crypto import decrypt_token, encrypt_token
from mcp_pagination.records.base import MODEL_SCHEMA, ModelRecordTool
from mcp_pagination.records.registry import ModelRegistry
from mcp_pagination.records.tables import SearchRecordsTool
from mcp_pagination.schemas.arguments import ArgumentParser
from mcp_pagination.schemas.base import JSON_FORMAT
from mcp_pagination.utils.json import encode

QUERY_PARAMETER = "export"
MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}
_TOKEN_PREFIX = "mex1"
_LIFETIME_SECONDS = 15 * 60
_MAX_URL_LENGTH = 4_000
_PAGE_LIMITS = {"page_size": 2_000, "max_page_bytes": 4_000_000}


class Export(msgspec.Struct, array_like=True):
    """What an export's URL holds."""

    caller: StoredCaller
    arguments: dict[str, Any]
    format: Literal["csv", "jsonl"]
    expires_at: float

    def encrypt(self, server: str) -> str:
        return encrypt_token(_TOKEN_PREFIX, zlib.compress(encode(self)), server.encode())

    @classmethod
    def decrypt(cls, token: str, server: str) -> Self | None:
        """Return None if the token is invalid or has expired."""
        data = decrypt_token(_TOKEN_PREFIX, token, server.encode())
        export = msgspec.json.decode(zlib.decompress(data), type=cls) if data else None
        return export if export and time.time() < export.expires_at else None

    @property
    def file_name(self) -> str:
        return f"{self.arguments['model']}.{self.format}"


class ExportPage(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]
    next_cursor: str | None


class ExportRecordsTool(ModelRecordTool):
    name = "export_records"
    description = (
        "Make a link to a file with all the rows that search_records finds for the same "
        "arguments. Give it to the user. It lasts 15 minutes."
    )
    properties = {
        "model": MODEL_SCHEMA,
        "query": {"type": "string"},
        "filters": {"type": "object", "format": JSON_FORMAT, "description": "As for a search."},
        "ordering": {"type": "string"},
        "fields": {"type": "array", "items": {"type": "string"}},
        "format": {"type": "string", "enum": list(MEDIA_TYPES), "default": "csv"},
    }
    required = ["model"]
    is_read_only = True

    def __init__(self, registry: ModelRegistry) -> None:
        super().__init__(registry)
        self._search = SearchRecordsTool(registry)
        self._search.pagination = paged.build_pagination_config(
            registry.server, self.name, _PAGE_LIMITS
        )

    def get_operations(self, adapter: ModelAdapter) -> Iterable[Operation | None]:
        return [adapter.search]

    def bind(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> Self:
        tool = super().bind(request, raw_arguments)
        tool._search = copy(self._search)
        tool._search.adapter = tool.adapter
        return tool

    def run_in_context(self, *args: Any) -> Any:
        return self._search.run_in_context(*args)

    def run(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> Result:
        # The search reads these two in more forms than the schema has.
        arguments = {
            name: raw_arguments[name] for name in raw_arguments.keys() & {"fields", "ordering"}
        }
        arguments |= parser.parse(
            {name: value for name, value in raw_arguments.items() if name not in arguments}
        )
        return self.call(request, arguments | {"model": self.adapter.name})

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> Result:
        server, file_format = self.registry.server, arguments.pop("format", "csv")
        self.fetch_page(request, arguments, None, limit=1)  # It rejects invalid arguments now.
        request.mcp_call.after_transaction.clear()
        caller = StoredCaller.from_request(request, server)
        export = Export(caller, arguments, file_format, time.time() + _LIFETIME_SECONDS)
        url = request.build_absolute_uri(iri_to_uri(caller.url))
        url += f"{'&' if '?' in url else '?'}{QUERY_PARAMETER}={export.encrypt(server)}"
        if len(url) > _MAX_URL_LENGTH:
            raise ToolError("The filters are too long for a link. Use fewer values, or a range.")
        result = OutputSchema(None).build_result({"url": url})
        result["content"].append(
            ResourceLink(url, export.file_name, mime_type=MEDIA_TYPES[file_format])
        )
        return result

    def fetch_page(
        self,
        request: McpRequest,
        arguments: Mapping[str, Any],
        cursor: str | None,
        limit: int | None = None,
    ) -> ExportPage:
        search = self._search
        paginator, _ = search.build_paginator(
            request, search.get_argument_parser(request), arguments
        )
        page = paginator.get_page(cursor, limit)
        if page.notice:  # A file has no other way to say that a row is incomplete.
            raise ToolError(
                f"A row is over {page.policy.max_page_bytes:,} bytes. Export fewer `fields`."
            )
        return ExportPage(list(search.columns), msgspec.json.decode(page.items), page.next_cursor)
