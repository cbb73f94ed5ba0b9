"""The base class of all tools: the definition for a request, the permissions and the call."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from mcp_pagination.catalog import idempotency
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.functions import RegisteredItem
from mcp_pagination.catalog.pagination import ListPaginator, PageResult
from mcp_pagination.catalog.tools import paged
from mcp_pagination.catalog.tools.results import OutputSchema, Result
from mcp_pagination.pagination.deltas import Tracking
from mcp_pagination.pagination.segments import Segment
from mcp_pagination.schemas.arguments import ArgumentParser, SchemaArgumentParser
from mcp_pagination.schemas.base import build_object_schema
from mcp_pagination.schemas.validation import check_tool
from mcp_pagination.utils.json import drop_none_values


class Tool[V = Any](RegisteredItem):
    """Describes and runs a tool. A subclass parses the arguments into a `V` for `call`."""

    uses_subrequest = False
    """Whether a call passes through the middleware again, for another URL."""
    tracking: Tracking | None = None
    """Set on a paged tool that takes `track_changes`."""
    background = False
    """Whether a call starts a task, which a worker then runs."""

    @property
    def is_read_only(self) -> bool:  # type: ignore[override]
        return self.pagination is not None

    @property
    def reports_progress(self) -> bool:
        return False

    @abstractmethod
    def get_metadata(self, request: McpRequest) -> dict[str, Any]:
        """Return its name, and any title, description, icons and annotations."""

    @abstractmethod
    def get_argument_parser(self, request: McpRequest) -> ArgumentParser[V]:
        """Return the parser of this caller's arguments, excluding the pagination parameters."""

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        """Return the schema of the tool's result."""
        return OutputSchema(None)

    @abstractmethod
    def call(self, request: McpRequest, arguments: V, /) -> Any:
        """Execute the tool. A paged tool returns a `paged.SegmentFactory`."""

    def get_definition(self, request: McpRequest) -> dict[str, Any]:
        parser = self.get_argument_parser(request)
        definition = self.get_metadata(request) | drop_none_values(
            inputSchema=parser.client_schema,
            # A client without the Tasks extension gets a task's id in place of the result.
            outputSchema=None if self.background else self.get_output_schema(request).client_schema,
        )
        check_tool(definition)
        if self.takes_idempotency_key(parser):
            return _add_idempotency_key(definition)
        if not self.pagination:
            return definition
        options = paged.build_parameter_schemas(
            self.get_pagination_parameters(parser), self.get_selectable_fields(request)
        )
        return paged.add_pagination(definition, options, self.pagination.get_policy(request))

    def run(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> Result:
        """Validate `raw_arguments` with `parser`, and return the tool's result."""
        if not self.pagination:
            run_unpaged = partial(self._run_unpaged, request, parser)
            if self.takes_idempotency_key(parser):
                return idempotency.run_once(request, self.keys[0], raw_arguments, run_unpaged)
            return run_unpaged(raw_arguments)
        paginator, options = self.build_paginator(request, parser, raw_arguments)
        return self.build_page_result(
            paginator.get_page(raw_arguments.get("cursor"), options.get("limit")), options
        )

    def takes_idempotency_key(self, parser: ArgumentParser) -> bool:
        return False

    def parse_and_call(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> Any:
        return self.call(request, parser.parse(raw_arguments))

    def _run_unpaged(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> Result:
        value = self.parse_and_call(request, parser, raw_arguments)
        if isinstance(value, dict) and (event := request.mcp_call.usage_event):
            event.result_id = event.result_id or value.get("id")
        return self.get_output_schema(request).build_result(value)

    # The remaining methods are for paged tools.

    def get_pagination_parameters(self, parser: ArgumentParser) -> list[str]:
        """Return which of `limit`, `count` and `fields` are not arguments of the tool itself."""
        properties = parser.schema.get("properties", {})
        names = (*paged.PAGINATION_PARAMETERS, *(["track_changes"] if self.tracking else []))
        return [name for name in names if name not in properties]

    def get_selectable_fields(self, request: McpRequest) -> Sequence[str]:
        """Return the fields that a caller may select, if they are known in advance."""
        return ()

    def create_segments(
        self, request: McpRequest, arguments: V, selected_fields: Sequence[str] | None
    ) -> Sequence[Segment]:
        return [self.call(request, arguments)(selected_fields)]

    def build_page_result(self, page_result: PageResult, options: Mapping[str, Any]) -> Result:
        return paged.build_page_result(page_result, is_counted=options.get("count", False))

    def get_paginator(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> ListPaginator:
        """Return the paginator for `raw_arguments`, to serve or preview pages."""
        return self.build_paginator(request, self.get_argument_parser(request), raw_arguments)[0]

    def build_paginator(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> tuple[ListPaginator, dict[str, Any]]:
        """Return the paginator, and the validated `limit`, `count` and `fields`."""
        assert self.pagination
        pagination_parameters = self.get_pagination_parameters(parser)
        if options := {
            name: raw_arguments[name] for name in pagination_parameters if name in raw_arguments
        }:
            schemas = paged.build_parameter_schemas(options, self.get_selectable_fields(request))
            options = SchemaArgumentParser(build_object_schema(schemas, [])).parse(options)
        tool_arguments = {
            name: value
            for name, value in raw_arguments.items()
            if name not in ("cursor", *pagination_parameters)
        }
        normalized_arguments = parser.normalize_arguments(tool_arguments)
        selected_fields = list(dict.fromkeys(options.get("fields", ()))) or None
        scope_arguments = paged.apply_defaults(normalized_arguments, parser.schema)
        if tracking := self.tracking if options.get("track_changes") else None:
            scope_arguments |= {"track_changes": True, "fields": selected_fields}
        paginator = ListPaginator(
            self.pagination,
            request,
            scope_arguments,
            lambda policy: self.create_segments(
                request, parser.validate_arguments(dict(normalized_arguments)), selected_fields
            ),
            tracking,
        )
        return paginator, options


def _add_idempotency_key(definition: dict[str, Any]) -> dict[str, Any]:
    additions = {
        "inputSchema": {idempotency.ARGUMENT_NAME: idempotency.KEY_SCHEMA},
        "outputSchema": {"replayed": {"type": "boolean"}},
    }
    return definition | {
        key: schema | {"properties": schema.get("properties", {}) | properties}
        for key, properties in additions.items()
        if (schema := definition.get(key))
    }
