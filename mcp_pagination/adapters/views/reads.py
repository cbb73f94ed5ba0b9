"""The operations that run a DRF view's list, retrieve and other GET actions."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from rest_framework.pagination import BasePagination, CursorPagination
from rest_framework.response import Response

from mcp_pagination.adapters.operations import (
    FilterParser,
    ReadOperation,
    Record,
    RowSelection,
    SearchOperation,
)
from mcp_pagination.adapters.views.actions import ViewAction
from mcp_pagination.adapters.views.base import ViewOperation
from mcp_pagination.adapters.views.parameters import QueryParameters, get_openapi_parameters
from mcp_pagination.catalog.content import Content, Text
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.tools.columns import select_fields
from mcp_pagination.exceptions import ToolError
from mcp_pagination.pagination.errors import PaginationConfigError
from mcp_pagination.pagination.orm.stability import StableFields
from mcp_pagination.pagination.segments import ItemSizeEstimator
from mcp_pagination.pagination.view_segment import Paginate, ViewPage, ViewSegment
from mcp_pagination.schemas.base import Schema, build_object_schema
from mcp_pagination.schemas.client_schemas import adapt_for_llm_sdks


class _QueryArguments(NamedTuple):
    values: dict[str, Any]
    query_values: dict[str, Any]
    parameters: QueryParameters


class _QueryArgumentParser(FilterParser[_QueryArguments]):
    def __init__(self, operation: _GetOperation, request: McpRequest) -> None:
        self._parameters = QueryParameters(
            operation.view_action, request, operation.query_parameters or ()
        )
        self.query_name, self.ordering_name = (
            self._parameters.query_name,
            self._parameters.ordering_name,
        )
        self._path_names = operation.view_action.get_path_parameters(request).keys()
        schema = operation.add_path_parameters(
            request, build_object_schema(self._parameters.properties, [])
        )
        super().__init__(schema | {"additionalProperties": True})

    @cached_property
    def client_schema(self) -> Schema:
        properties, unlisted_names = self.schema["properties"], self._parameters.unlisted_names
        listed = {name: properties[name] for name in properties if name not in unlisted_names}
        return adapt_for_llm_sdks(self.schema | {"properties": listed})

    def normalize_arguments(self, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        return super().normalize_arguments(self._parameters.expand_date_bounds(raw_arguments))

    def validate_arguments(self, arguments: dict[str, Any]) -> _QueryArguments:
        query_values = {
            name: value
            for name, value in self.validate_against_schema(arguments).items()
            if name not in self._path_names
            and (name in self.schema["properties"] or value not in (None, ""))
        }
        return _QueryArguments(arguments, query_values, self._parameters)


class _GetOperation(ViewOperation[_QueryArguments]):
    query_parameters: Sequence[str] | None = None

    def get_warnings(self) -> Iterator[tuple[str, str]]:
        view_action = self.view_action
        if (
            view_action.handlers
            and self.query_parameters is None
            and not get_openapi_parameters(view_action)
        ):
            yield (
                "W008",
                (
                    f"{view_action.view_class.__name__} has its own handler, "
                    "and clients are not told of any query "
                    "parameter that it reads. Pass query_parameters=[...], or [] if it reads none."
                ),
            )

    def get_argument_parser(self, request: McpRequest) -> _QueryArgumentParser:
        return _QueryArgumentParser(self, request)


class _SegmentPagination(BasePagination):
    def __init__(self, paginate: Paginate, original_paginator: BasePagination | None) -> None:
        self._paginate, self._original_paginator = paginate, original_paginator
        self.objects: list[Any] | None = None

    def paginate_queryset(self, queryset: Any, request: Any, view: Any = None) -> list[Any]:
        if isinstance(
            self._original_paginator, CursorPagination
        ):  # It defines the view's ordering.
            queryset = queryset.order_by(
                *self._original_paginator.get_ordering(request, queryset, view)
            )
        self.objects = self._paginate(queryset)
        return list(self.objects)

    def get_paginated_response(self, data: Any) -> Response:
        # A handler that adds to the response expects DRF's usual keys.
        return Response({"count": None, "next": None, "previous": None, "results": data})


class ViewSearch(_GetOperation, SearchOperation[_QueryArguments]):
    def __init__(
        self, verb: str, key: str, view_action: ViewAction, stable_fields: StableFields
    ) -> None:
        super().__init__(verb, key, view_action)
        self._stable_fields, self._size_estimator = stable_fields, ItemSizeEstimator()
        self.id_column = "id" if view_action.lookup_field == "pk" else view_action.lookup_field

    def get_columns(self, request: McpRequest) -> Sequence[str]:
        return list(self.get_result_schema(request).get("properties", ()))

    def create_segment(
        self, request: McpRequest, arguments: _QueryArguments, selection: RowSelection
    ) -> ViewSegment:
        def format_items(items: list[Any]) -> list[Any]:
            items = self.view_action.exclusions.filter_data(items)
            return selection.format_items(select_fields(selection.fields, items))

        def fetch_page(paginate: Paginate) -> ViewPage:
            view = self.view_action.build_view(request, arguments.values)
            view._paginator = pagination = _SegmentPagination(
                paginate, getattr(view, "paginator", None)
            )
            data = arguments.parameters.run_view(view, arguments.query_values)
            if isinstance(data, Content):
                data = [data.text] if isinstance(data, Text) else _raise_binary_file_error()
            if pagination.objects is None:
                items = paginate(list(data) if isinstance(data, list) else [data])
                return ViewPage(format_items(items), is_aligned=True)
            items = _extract_results(data)
            return ViewPage(format_items(items), _is_aligned(items, pagination.objects))

        return ViewSegment(str(self), fetch_page, self._size_estimator, self._stable_fields)


def _raise_binary_file_error() -> NoReturn:
    raise ToolError("The view returned a binary file, which cannot be paginated.")


def _extract_results(data: object) -> list[Any]:
    """Return the list of items in a response's `data`, unwrapping any envelopes."""
    if isinstance(data, list):
        return data
    if isinstance(data, Mapping):
        containers = [value for value in data.values() if isinstance(value, list | Mapping)]
        if "results" in data or len(containers) == 1 or "data" in data:
            return _extract_results(
                data.get("results", data.get("data", containers and containers[0]))
            )
    raise PaginationConfigError(
        f"The view's response data ({type(data).__name__}) must have a list of items as `results`."
    )


def _is_aligned(items: list[Any], objects: list[Any]) -> bool:
    serializer = getattr(items, "serializer", None)
    if not (serializer and isinstance(serializer.instance, list)):
        return False
    pairs = ((serializer.instance, objects), (serializer.data, items))
    return len(items) == len(objects) and all(
        list(map(id, left)) == list(map(id, right)) for left, right in pairs
    )


class ViewRead(_GetOperation, ReadOperation[_QueryArguments]):
    def get_url(self, request: McpRequest, record_id: Any) -> str:
        arguments = self.build_id_arguments(request, record_id)
        return request.build_absolute_uri(self.view_action.build_request(request, arguments).path)

    def read(self, request: McpRequest, arguments: _QueryArguments) -> Record:
        view = self.view_action.build_view(request, arguments.values)
        data = arguments.parameters.run_view(view, arguments.query_values)
        if isinstance(data, Content):
            return Record(blocks=[data])
        return Record(self.view_action.exclusions.filter_data(data))
