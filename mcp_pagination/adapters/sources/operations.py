"""The search and the read of a resource source."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple

from django.core.exceptions import FieldError
from django.db.models import QuerySet
lazy from django.contrib.admin import AdminSite, ModelAdmin

from mcp_pagination.adapters.operations import (
    FilterParser,
    Operation,
    QuerySetOperation,
    ReadOperation,
    Record,
    RowSelection,
)
from mcp_pagination.adapters.scopes import ExposedField, RowScope
from mcp_pagination.adapters.search_terms import build_query_schema
from mcp_pagination.catalog.access import check_permissions
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.resources import FunctionResource, ResourceList
from mcp_pagination.catalog.sources.bound import ExtraColumns
from mcp_pagination.catalog.sources.resources import BoundResourceSource, RowResource
from mcp_pagination.catalog.tools.columns import build_field_schemas, build_items
from mcp_pagination.catalog.tools.text_files import to_content_blocks
from mcp_pagination.exceptions import InvalidDefinition, ToolError, UnknownItem
from mcp_pagination.pagination.orm.filtering import Filter, filter_queryset
from mcp_pagination.pagination.orm.querysets import Column, resolve_column
from mcp_pagination.pagination.paginators.base import Row
from mcp_pagination.pagination.segments import RowSegment
from mcp_pagination.schemas.arguments import ArgumentParser, SchemaArgumentParser
from mcp_pagination.schemas.base import Schema, build_object_schema
from mcp_pagination.utils.json import encode_js_safe_lines
lazy from mcp_pagination.schemas.filters import Filters
lazy from mcp_pagination.schemas.filtersets import create_filterset_class
lazy from mcp_pagination.schemas.serializers import build_output_schema

_URI_SCHEMA = {"type": "string", "description": "The item's uri, exactly."}
_REQUIRED_FIELDS = ("uri", "name")
_LABEL_WIRE_NAMES = {"title": "title", "description": "description", "mime_type": "mimeType"}


class _SearchArguments(NamedTuple):
    values: dict[str, Any]
    filters: Filters | None


class _SearchArgumentParser(FilterParser[_SearchArguments]):
    """Parses the tool's built-in arguments and the filters that are available to the caller."""

    def __init__(self, properties: Schema, filters: Filters | None) -> None:
        self._filters = filters
        filter_properties = filters.properties if filters else {}
        if duplicate_names := properties.keys() & filter_properties.keys():
            raise InvalidDefinition(f"a filter cannot be named {duplicate_names.pop()!r}")
        super().__init__(build_object_schema(properties | filter_properties, []))

    def normalize_arguments(self, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        return super().normalize_arguments(
            self._filters.expand_date_bounds(raw_arguments) if self._filters else raw_arguments
        )

    def validate_arguments(self, arguments: dict[str, Any]) -> _SearchArguments:
        return _SearchArguments(self.validate_against_schema(arguments), self._filters)


class _SourceOperation[V](Operation[V]):
    def __init__(self, bound_source: BoundResourceSource) -> None:
        self.bound_source = bound_source

    def is_allowed(self, request: McpRequest) -> bool:
        return check_permissions(request, self.bound_source.permission_spec)


class _SourceScope(RowScope):
    """A source exposes its declared `fields`, each as one value even if it crosses a relation."""

    def __init__(self, queryset: QuerySet[Any], columns: Mapping[str, Column]) -> None:
        self.model, self.queryset, self._columns = queryset.model, queryset, columns

    def get_field_names(self) -> list[str]:
        return list(self._columns)

    def match_field(self, names: Sequence[str]) -> tuple[ExposedField, Sequence[str]] | None:
        for end in range(len(names), 0, -1):
            if column := self._columns.get("__".join(names[:end])):
                return ExposedField(column), names[end:]
        return None


class SourceSearch(_SourceOperation[_SearchArguments], QuerySetOperation[_SearchArguments]):
    id_column = "uri"

    def apply_search(
        self, request: McpRequest | None, queryset: QuerySet[Any], query: str
    ) -> QuerySet[Any]:
        """Filter `queryset` to the rows that match the search terms in `query`."""
        if not (query and self.bound_source.source.search_fields):
            return queryset
        # Use ModelAdmin's search, so that `search_fields` has the same semantics.
        admin: Any = ModelAdmin(queryset.model, AdminSite.__new__(AdminSite))
        admin.search_fields = self.bound_source.source.search_fields
        results: QuerySet[Any] = admin.get_search_results(request, queryset, query)[0]
        return results

    def _describe_action(self, action: str) -> str:
        sentence = f"{action} {self.bound_source.key.replace('_', ' ')}."
        return f"{sentence} {self.bound_source.docstring}".strip()

    def _build_argument_parser(
        self, request: McpRequest, properties: Schema, *, has_ordering: bool
    ) -> _SearchArgumentParser:
        properties = build_query_schema(self.bound_source.source.search_fields) | properties
        return _SearchArgumentParser(properties, self._build_filters(request, has_ordering))

    def _build_filter(self, request: McpRequest, arguments: _SearchArguments) -> Filter:
        values, filters = arguments

        def apply_filters(queryset: QuerySet[Any]) -> QuerySet[Any]:
            queryset = filters.apply(queryset, values) if filters else queryset
            return self.apply_search(request, queryset, values.get("query", ""))

        return apply_filters

    def _get_schema_queryset(self, request: McpRequest) -> QuerySet[Any]:
        """Return a queryset that resolves `fields`. Only annotations need the caller's queryset."""
        queryset: QuerySet[Any] = self.bound_source.source.model._base_manager.all()
        try:
            for path in self.bound_source.source.fields:
                resolve_column(queryset, path)
        except FieldError:
            return self.bound_source.get_queryset(request)
        return queryset

    def _build_filters(self, request: McpRequest, has_ordering: bool) -> Filters | None:
        source = self.bound_source.source
        if not (source.filterset_fields or source.filterset_class):
            return None
        if not find_spec("django_filters"):
            raise InvalidDefinition("filters need django-mcp-pagination[filters]")
        if source.filterset_class:
            return Filters(
                source.filterset_class,
                self.bound_source.get_queryset(request),
                request,
                has_ordering,
            )
        return Filters(
            self._generated_filterset, source.model._base_manager.none(), request, has_ordering
        )

    @cached_property
    def _generated_filterset(self) -> Any:
        return create_filterset_class(
            self.bound_source.source.model, self.bound_source.source.filterset_fields
        )

    def get_description(self, request: McpRequest) -> str:
        instructions = f"Read an item by giving its uri to read_{self.bound_source.key}."
        return f"{self._describe_action('Search')} {instructions}"

    def get_argument_parser(self, request: McpRequest) -> _SearchArgumentParser:
        names = list(self.bound_source.source.orderings)
        properties = (
            {"ordering": {"type": "string", "enum": names, "default": names[0]}}
            if names[1:]
            else {}
        )
        return self._build_argument_parser(request, properties, has_ordering=True)

    def get_columns(self, request: McpRequest) -> Sequence[str]:
        source = self.bound_source.source
        labels = [
            wire_name for name, wire_name in _LABEL_WIRE_NAMES.items() if getattr(source, name)
        ]
        return list(dict.fromkeys([*_REQUIRED_FIELDS, *labels, *source.fields]))

    def get_result_schema(self, request: McpRequest) -> Schema:
        fields = self.bound_source.source.fields
        if "uri" in fields:
            raise InvalidDefinition("a field cannot be named 'uri'")
        properties: Schema = {
            name: {"type": "string"} for name in (*_REQUIRED_FIELDS, *_LABEL_WIRE_NAMES.values())
        }
        properties |= build_field_schemas(self._get_schema_queryset(request), fields)
        return {"type": "object", "properties": properties, "required": ["uri", "name"]}

    def create_segment(
        self, request: McpRequest, arguments: _SearchArguments, selection: RowSelection
    ) -> RowSegment:
        included_fields = (
            None if selection.fields is None else {*_REQUIRED_FIELDS, *selection.fields}
        )
        paths = [
            path for path in self.bound_source.source.fields if path in (included_fields or [path])
        ]
        apply_filters, apply_selection = self._build_filter(request, arguments), selection.filter
        return self.bound_source.create_segment(
            request,
            arguments.values.get("ordering"),
            lambda queryset: apply_filters(
                apply_selection(queryset) if apply_selection else queryset
            ),
            ExtraColumns(
                paths,
                lambda *args: selection.format_items(_merge_fields(included_fields, *args)),
                encode_js_safe_lines,
            ),
            selection.ordering,
        )

    def get_scope(self, request: McpRequest) -> RowScope:
        return _SourceScope(
            self.bound_source.get_queryset(request), self.get_summary_columns(request)
        )

    def get_filter_parser(self, request: McpRequest, properties: Schema) -> _SearchArgumentParser:
        return self._build_argument_parser(request, properties, has_ordering=False)

    def get_queryset(self, request: McpRequest, arguments: _SearchArguments) -> QuerySet[Any]:
        return filter_queryset(
            self.bound_source.get_queryset(request), self._build_filter(request, arguments)
        )

    def get_summary_columns(self, request: McpRequest) -> Mapping[str, Column]:
        queryset = self._get_schema_queryset(request)
        return {path: resolve_column(queryset, path) for path in self.bound_source.source.fields}

    def get_summary_description(self) -> str:
        return self._describe_action("Count, add up or group")


class SourceRead(_SourceOperation[dict[str, Any]], ReadOperation[dict[str, Any]]):
    def __init__(self, resources: ResourceList, bound_source: BoundResourceSource) -> None:
        super().__init__(bound_source)
        self._resources = resources

    def get_description(self, request: McpRequest) -> str:
        key = self.bound_source.key
        return f"Read one of the {key.replace('_', ' ')} that search_{key} found."

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        return SchemaArgumentParser(build_object_schema({"uri": _URI_SCHEMA}, ["uri"]))

    def build_id_arguments(self, request: McpRequest, record_id: Any) -> dict[str, Any]:
        return {"uri": record_id}

    def get_url(self, request: McpRequest, record_id: Any) -> str:
        return str(record_id)

    def get_result_schema(self, request: McpRequest) -> Schema:
        if not (serializer := self.bound_source.source.serializer):
            return {}
        return {"type": "object"} | build_output_schema(serializer(context={"request": request}))

    def read(self, request: McpRequest, arguments: dict[str, Any]) -> Record:
        uri, source = arguments["uri"], self.bound_source.source

        def read_record(resource: FunctionResource | RowResource) -> Record:
            if isinstance(resource, RowResource) and resource.has_serializer:
                return Record(resource.serialize(request), resource.name)
            if source.serializer:
                raise UnknownItem(uri)
            contents = resource.read(request, uri)
            parts = [to_content_blocks(part, source.legacy_encoding) for part in contents]
            return Record(
                title=resource.name,
                blocks=[blocks[0] for blocks in parts],
                notices=[*blocks[1:] for blocks in parts],
            )

        try:
            if not self.bound_source.matches_template(uri):
                raise UnknownItem(uri)
            return self._resources.run_resource(request, uri, read_record, is_usage_recorded=False)
        except UnknownItem:
            raise ToolError("Not found. Pass a uri that a search returned.") from None


def _merge_fields(
    included_fields: set[str] | None,
    entries: list[Any],
    rows: list[Row],
    column_indexes: dict[str, int],
) -> list[Any]:
    if included_fields is not None:
        entries = [
            entry and {key: value for key, value in entry.items() if key in included_fields}
            for entry in entries
        ]
    items = zip(entries, build_items(rows, column_indexes), strict=True)
    return [entry and entry | fields for entry, fields in items]
