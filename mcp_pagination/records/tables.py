"""`search_records` and `summarize_records`, whose results are columns and rows of values."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from django.utils.text import smart_split

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import Operation, QuerySetOperation
from mcp_pagination.adapters.search_terms import MAX_QUERY_LENGTH
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.pagination import ListPaginator, PageResult
from mcp_pagination.catalog.tools import paged
from mcp_pagination.catalog.tools.results import OutputSchema, Result
from mcp_pagination.catalog.tools.summaries import MAX_GROUP_KEYS, Summary
from mcp_pagination.exceptions import ToolError, suggest_names, truncate_repr
from mcp_pagination.pagination.deltas import Tracking
from mcp_pagination.pagination.segments import Segment
from mcp_pagination.records.base import MODEL_SCHEMA, ModelRecordTool, split_names
from mcp_pagination.records.paths import load_values, resolve_value_path
from mcp_pagination.records.queries import RecordQuery
from mcp_pagination.records.registry import ModelRegistry
from mcp_pagination.schemas.arguments import ArgumentParser
from mcp_pagination.schemas.base import JSON_FORMAT, Schema
from mcp_pagination.schemas.coercion import normalize_value

DEFAULT_LIMIT = 50
_MAX_DIAGNOSED_WORDS = 8
_ROW_PROPERTIES: Schema = {
    "model": MODEL_SCHEMA,
    "query": {
        "type": "string",
        "maxLength": MAX_QUERY_LENGTH,
        "default": "",
        "description": 'Words or "quoted phrases" that must all match.',
    },
    "filters": {
        "type": "object",
        "format": JSON_FORMAT,
        "default": {},
        "description": "Django lookups, except regex, on the names in describe_model: "
        '{"status__in": ["paid"], "lines__product__sku": "A1", "or": [{"total__gte": 100}, '
        '{"not": {"created__year": 2024}}]}. '
        "Conditions in one object on one to-many relation hold for the same related row.",
    },
}


class TableTool(ModelRecordTool):
    required = ["model"]
    columns: Sequence[str] = ()
    """The columns of the page that this bound tool has produced."""

    def __init__(self, registry: ModelRegistry) -> None:
        super().__init__(registry)
        limits = {"page_size": 500, "max_page_bytes": 30_000}
        self.pagination = paged.build_pagination_config(
            registry.server, self.name, limits, tracks_changes=bool(self.tracking)
        )

    def run_in_context[T](
        self, request: McpRequest, arguments: Mapping[str, Any] | None, callback: Callable[[], T]
    ) -> T:
        if arguments is None:
            return callback()
        assert self.adapter.search
        # A nested route's URL arguments are among the filters.
        filters = normalize_value(arguments.get("filters"), _ROW_PROPERTIES["filters"], "filters")
        return self.adapter.search.run_in_context(
            request, filters if isinstance(filters, dict) else {}, callback
        )

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        return paged.build_page_schema(
            {"type": "array", "items": {"description": "A column's value."}},
            columns={"type": "array", "items": {"type": "string"}},
        )

    def build_paginator(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> tuple[ListPaginator, dict[str, Any]]:
        match raw_arguments.get("ordering"):
            case list(terms) if all(isinstance(term, str) for term in terms):
                raw_arguments = {**raw_arguments, "ordering": ",".join(terms)}
        paginator, options = super().build_paginator(request, parser, raw_arguments)
        return paginator, {"limit": DEFAULT_LIMIT} | options

    def create_query(self, request: McpRequest, arguments: Mapping[str, Any]) -> RecordQuery:
        query, filters = arguments.get("query", ""), arguments.get("filters")
        self._explain_empty_result = partial(self._explain_words, request, query)
        return RecordQuery(request, self.registry, self.adapter, query, filters)

    def build_page_result(self, page_result: PageResult, options: Mapping[str, Any]) -> Result:
        is_empty = (
            page_result.is_first and page_result.items == b"[]" and not page_result.next_cursor
        )
        return paged.build_page_result(
            page_result,
            is_counted=options.get("count", False),
            columns=self.columns,
            notice=self._explain_empty_result() if is_empty else None,
        )

    def format_rows(self, items: list[Any]) -> list[Any]:
        return [item and list(map(item.get, self.columns)) for item in items]

    def _explain_words(self, request: McpRequest, query: str) -> str | None:
        words = list(dict.fromkeys(smart_split(query)))
        search = self.adapter.search
        assert search
        if not words or search.get_argument_parser(request).schema.get("required"):
            return None
        unmatched_words = [
            word
            for word in words[:_MAX_DIAGNOSED_WORDS]
            if not RecordQuery(request, self.registry, self.adapter, word).fetch_first(
                1, [search.id_column]
            )
        ]
        if unmatched_words:
            return f"No row matches these words: {', '.join(unmatched_words)}."
        return "Each word matches some row, but no row matches all the words and filters together."


class SearchRecordsTool(TableTool):
    name = "search_records"
    description = (
        "Search one model. Each item has a value for each of `columns`. `fields` and `ordering` "
        f"can follow to-one relations, as in customer__country. A page has {DEFAULT_LIMIT} items "
        "unless `limit` is given."
    )
    properties = _ROW_PROPERTIES | {
        "ordering": {"type": "string", "description": 'Comma-separated fields. "-" is descending.'}
    }

    def get_operations(self, adapter: ModelAdapter) -> Iterable[Operation | None]:
        return [adapter.search]

    @property
    def tracking(self) -> Tracking:  # type: ignore[override]
        return Tracking(self._get_row_id, lambda: self.columns)

    def _get_row_id(self, row: list[Any]) -> Any:
        assert self.adapter.search
        id_column = self.adapter.search.id_column
        if id_column not in self.columns:
            raise ToolError(f"`track_changes` needs items that have {id_column!r}.")
        return row[self.columns.index(id_column)]

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> paged.SegmentFactory:
        query = self.create_query(request, arguments)
        if terms := split_names(arguments.get("ordering", "")):
            query.set_ordering(terms)
        own_columns, id_column = query.search.get_columns(request), query.search.id_column

        def create_segment(selected_fields: Sequence[str] | None) -> Segment:
            names = selected_fields or own_columns
            has_id = id_column in own_columns or (names and not own_columns)
            self.columns = list(dict.fromkeys([id_column, *names] if has_id else names))
            if own_columns:
                return query.create_segment(self.columns, self.format_rows)
            return query.create_segment(None, partial(self._format_view_rows, selected_fields))

        return create_segment

    def _format_view_rows(
        self, selected_fields: Sequence[str] | None, items: list[Any]
    ) -> list[Any]:
        """A view with its own handler declares no columns, so a page has those of its items."""
        items = [item if isinstance(item, Mapping) else {"value": item} for item in items]
        names = list(dict.fromkeys(chain.from_iterable(items)))
        for name in selected_fields or ():
            if items and name not in names:
                raise ToolError(
                    f"Unknown field {truncate_repr(name)}. {suggest_names(name, names)}"
                )
        self.columns = [name for name in self.columns if name in names] or names
        return self.format_rows(items)


class SummarizeRecordsTool(TableTool):
    name = "summarize_records"
    description = "Count, add up or group the rows of one model that search_records would find."
    properties = _ROW_PROPERTIES | {
        "group_by": {
            "type": "array",
            "items": {"type": "string"},
            "maxItems": MAX_GROUP_KEYS,
            "description": "Fields, which can follow to-one relations. A date can end in :day, "
            ":week, :month, :quarter or :year. With none, there is one item in all.",
        },
        "metrics": {
            "type": "array",
            "items": {"type": "string"},
            "maxItems": 20,
            "default": ["count"],
            "description": "count, sum:FIELD, avg:FIELD, min:FIELD or max:FIELD.",
        },
        "ordering": {
            "type": "string",
            "description": 'A chosen metric or group. "-" is descending.',
        },
    }

    def get_operations(self, adapter: ModelAdapter) -> Iterable[Operation | None]:
        return [adapter.search] if isinstance(adapter.search, QuerySetOperation) else []

    def get_pagination_parameters(self, parser: ArgumentParser) -> list[str]:
        return ["limit", "count"]

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> paged.SegmentFactory:
        query = self.create_query(request, arguments)
        scope = query.scope
        assert scope
        groups = list(dict.fromkeys(arguments.get("group_by", ())))
        metrics = list(dict.fromkeys(map(_normalize_metric, arguments.get("metrics") or ["count"])))
        names = [group.partition(":")[0] for group in groups]
        names += [metric.partition(":")[2] for metric in metrics if metric != "count"]
        paths = {name: resolve_value_path(scope, name) for name in names}
        summary = Summary(
            {name: path.column for name, path in paths.items()},
            {name: path.expression for name, path in paths.items() if path.relations},
        )
        _check_keys("group_by", groups, list(summary.iter_group_keys()))
        _check_keys("metrics", metrics, list(summary.iter_metric_keys()))
        self.columns = [*groups, *metrics]

        def format_items(items: list[Any]) -> list[Any]:
            for name in groups:
                if name in paths and paths[name].is_relation:
                    values = load_values(scope, paths[name], [item[name] for item in items])
                    for item, value in zip(items, values, strict=True):
                        item[name] = value
            return self.format_rows(items)

        terms = (
            "-" * term.startswith("-") + _normalize_metric(term.lstrip("-"), is_required=False)
            for term in split_names(arguments.get("ordering", ""))
        )
        options = {"group_by": groups, "metrics": metrics, "ordering": ",".join(terms)}
        return partial(
            summary.create_segment, query.get_queryset(), options, format_items=format_items
        )


def _normalize_metric(text: str, *, is_required: bool = True) -> str:
    """Accept "sum(total)" and "total__sum" for "sum:total"."""
    if re.fullmatch(r"(?i)count([:(](\*|id|pk)?\)?)?", text := text.strip()):
        return "count"
    for pattern in (
        r"(?P<function>{0})[:(] ?(?P<path>\w+)\)?",
        r"(?P<path>\w+)__(?P<function>{0})",
    ):
        if match := re.fullmatch(pattern.format("(?i:sum|avg|min|max)"), text):
            return f"{match['function'].lower()}:{match['path']}"
    if is_required:
        raise ToolError(
            f"metrics: {truncate_repr(text)} is not one of: count, sum:FIELD, avg:FIELD, "
            "min:FIELD, max:FIELD."
        )
    return text


def _check_keys(argument_name: str, keys: Sequence[str], valid_keys: Sequence[str]) -> None:
    for key in keys:
        if key not in valid_keys:
            raise ToolError(
                f"{argument_name}: {truncate_repr(key)} does not suit the field's type. "
                f"{suggest_names(key, valid_keys)}"
            )
