"""`search` and `fetch`, which have the parameters that ChatGPT requires, across all models."""

import time
from collections.abc import Iterable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import Q

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import Operation
from mcp_pagination.adapters.search_terms import MAX_QUERY_LENGTH
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.tools.results import OutputSchema
from mcp_pagination.conf import get_setting
from mcp_pagination.db.timeouts import limit_queries
from mcp_pagination.db.transactions import Transaction
from mcp_pagination.exceptions import ToolError, is_client_error
from mcp_pagination.pagination.shortening import MIN_ITEM_BYTES
from mcp_pagination.records.base import ModelRecordTool, RecordTool
from mcp_pagination.records.queries import RecordQuery, split_words
from mcp_pagination.records.visibility import is_permitted
from mcp_pagination.schemas.base import Schema
from mcp_pagination.signals import report_exception
from mcp_pagination.utils.json import drop_none_values, encode_js_safe
from mcp_pagination.utils.parsing import normalize_unicode

MAX_RESULTS = 20
_CANDIDATES_PER_MODEL = 40
_MODEL_TIME_SHARE = 0.4
"""The share of SEARCH_TIMEOUT that one model may take."""
_MAX_TITLE_LENGTH = 200
_TITLE_KEYS = ("label", "title", "name")


def _build_schema(*names: str, **properties: Schema) -> Schema:
    """Return the schema of an object that requires a string for each of `names`."""
    strings = {name: {"type": "string"} for name in names}
    return {"type": "object", "properties": strings | properties, "required": list(names)}


class _Match(NamedTuple):
    rank: tuple[int, int]
    result: dict[str, str]


class SiteSearchTool(RecordTool):
    name = "search"
    description = (
        f"Find records of any model by words. It returns the best {MAX_RESULTS}. "
        "For all the matches in one model, use search_records."
    )
    properties = {"query": {"type": "string", "maxLength": MAX_QUERY_LENGTH}}
    required = ["query"]
    is_read_only, has_timeout = True, False

    def can_serve(self, request: McpRequest, adapter: ModelAdapter) -> bool:
        return is_permitted(request, adapter.search) and is_permitted(request, adapter.read)

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        schema = _build_schema(
            results={"type": "array", "items": _build_schema("id", "title", "url")},
            skipped={
                "type": "array",
                "items": {"type": "string"},
                "description": "Models not searched.",
            },
            notice={"type": "string"},
        )
        return OutputSchema(schema | {"required": ["results"]})

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> dict[str, Any]:
        if not (text := arguments["query"].strip()):
            raise ToolError("Argument 'query' must have at least one word.")
        total_seconds = get_setting("SEARCH_TIMEOUT")
        deadline, matches, skipped_names = time.monotonic() + total_seconds, list[_Match](), []
        adapters = [
            adapter for adapter in self.registry.adapters if self.can_serve(request, adapter)
        ]
        for adapter in adapters:
            seconds = min(deadline - time.monotonic(), total_seconds * _MODEL_TIME_SHARE)
            found = self._search_within(request, adapter, text, seconds) if seconds > 0 else None
            skipped_names += [adapter.name] if found is None else []
            matches += found or ()
        matches.sort(key=attrgetter("rank"))
        notice = None
        if skipped_names:
            notice = (
                f"The skipped models failed, or exceeded the time limit of {total_seconds:g} s. "
                "Use search_records for them."
            )
        elif not matches:
            notice = f"No record matches all of these words: {text}"
        results = [match.result for match in matches[:MAX_RESULTS]]
        return drop_none_values(results=results, skipped=skipped_names or None, notice=notice)

    def _search_within(
        self, request: McpRequest, adapter: ModelAdapter, text: str, seconds: float
    ) -> list[_Match] | None:
        """Return the model's matches, or None if it fails. A savepoint isolates its failure."""
        assert adapter.search
        search_model = partial(self._search_model, request, adapter, text)
        try:
            with (
                Transaction(joins_on_query=True) as transaction,
                limit_queries(seconds, transaction, is_total=True),
            ):
                return adapter.search.run_in_context(request, None, search_model)
        except Exception as error:
            if not is_client_error(error):
                report_exception(error, request=request._request)
            return None

    def _search_model(self, request: McpRequest, adapter: ModelAdapter, text: str) -> list[_Match]:
        create_query = partial(RecordQuery, request, self.registry, adapter)
        query = create_query()
        if not (query.has_own_search or query.get_text_paths()) or query.parser.schema.get(
            "required"
        ):
            return []
        id_column, read = query.search.id_column, adapter.read
        assert read
        names = [id_column, "label"] if query.scope and query.scope.rows.has_label else None
        items = create_query(text).fetch_first(_CANDIDATES_PER_MODEL, names)
        phrase = " ".join(split_words(text))
        if len(items) == _CANDIDATES_PER_MODEL and (paths := query.get_text_paths()):
            # An exact match may be beyond the first rows.
            exact_query = create_query(text)
            exact_query.condition &= Q(
                *((f"{path}__iexact", phrase) for path in paths), _connector=Q.OR
            )
            items = exact_query.fetch_first(MAX_RESULTS, names) + items
        titles = {
            str(item[id_column]): _get_title(item, id_column) or f"{adapter.name} {item[id_column]}"
            for item in items
            if isinstance(item, dict) and item.get(id_column) is not None
        }
        return [
            _Match(
                (_rank_title(title, phrase), index),
                {"id": f"{adapter.name}:{key}", "title": title, "url": read.get_url(request, key)},
            )
            for index, (key, title) in enumerate(titles.items())
        ]


class FetchTool(ModelRecordTool):
    name = "fetch"
    description = "Read one record, by the id that `search` returned."
    properties = {"id": {"type": "string"}}
    required = ["id"]
    is_read_only = True

    def get_operations(self, adapter: ModelAdapter) -> Iterable[Operation | None]:
        return [adapter.read]

    def get_model_name(self, raw_arguments: Mapping[str, Any]) -> str:
        name, _, key = str(raw_arguments.get("id", "")).partition(":")
        if not key:
            raise ToolError("Argument 'id' must have the form MODEL:ID, as `search` returns it.")
        return name

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        return OutputSchema(
            _build_schema("id", "title", "text", "url", metadata={"type": "object"})
        )

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> dict[str, Any]:
        key, operation = arguments["id"].partition(":")[2], self.adapter.read
        assert operation
        record = operation.read_by_id(request, key)
        values = record.json_values
        text = encode_js_safe(values).decode() if record.blocks is None else values["text"]
        if len(data := text.encode()) > MIN_ITEM_BYTES:
            notice = "... [shortened: read_records returns all of it]"
            text = data[:MIN_ITEM_BYTES].decode(errors="ignore") + notice
        title = record.title or (isinstance(values, Mapping) and _get_title(values, "id"))
        return {
            "id": arguments["id"],
            "title": (title or arguments["id"])[:_MAX_TITLE_LENGTH],
            "text": text,
            "url": operation.get_url(request, key),
            "metadata": {"model": self.adapter.name},
        }


def _get_title(item: Mapping[str, Any], id_column: str) -> str | None:
    values = (item.get(key) for key in (*_TITLE_KEYS, *item) if key not in (id_column, "url"))
    return next(
        (value[:_MAX_TITLE_LENGTH] for value in values if value and isinstance(value, str)), None
    )


def _rank_title(title: str, phrase: str) -> int:
    title, phrase = (
        " ".join(normalize_unicode(text).casefold().split()) for text in (title, phrase)
    )
    tests = (title == phrase, phrase in title, all(word in title for word in phrase.split()), True)
    return tests.index(True)
