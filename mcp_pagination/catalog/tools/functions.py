"""Tools that are a project's functions, with or without pagination."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Manager, Model, QuerySet

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.functions import FunctionItem
from mcp_pagination.catalog.handlers import reraise_does_not_exist
from mcp_pagination.catalog.tools import paged
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.catalog.tools.columns import build_field_schemas, build_items, select_fields
from mcp_pagination.catalog.tools.results import OutputSchema
from mcp_pagination.exceptions import InvalidDefinition
from mcp_pagination.pagination.deltas import Tracking
from mcp_pagination.pagination.orm.querysets import is_combined
from mcp_pagination.pagination.orm.stability import StableFields
from mcp_pagination.pagination.paginators import create_paginator
from mcp_pagination.pagination.paginators.base import BasePaginator, Row
from mcp_pagination.pagination.paginators.upstream import UpstreamPaginator
from mcp_pagination.pagination.segments import ItemSizeEstimator, RowSegment
from mcp_pagination.schemas.arguments import ArgumentParser, SchemaArgumentParser
from mcp_pagination.schemas.base import Schema
from mcp_pagination.usage.events import LoggedArguments
from mcp_pagination.utils.json import drop_none_values
lazy from mcp_pagination.schemas.serializer_arguments import (
    SerializerArgumentParser,
    UpdateArgumentParser,
)
lazy from mcp_pagination.schemas.serializers import build_output_schema


@dataclass(kw_only=True, eq=False)
class FunctionTool(FunctionItem, Tool):
    annotations: Mapping[str, Any] | None = None
    log_arguments: LoggedArguments = ()
    input_schema: Schema | None = None
    input_serializer: Any = None
    updates: Callable[[McpRequest], QuerySet[Any]] | None = None
    output_schema: Schema | None = None
    query_timeout: float | None = None
    idempotency_key: bool = False
    background: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.updates and not self.input_serializer:
            raise ImproperlyConfigured(
                f"{self.name} has updates=, which requires input_serializer=."
            )
        if self.idempotency_key and (self.is_read_only or isinstance(self, PagedFunctionTool)):
            raise ImproperlyConfigured(
                f"{self.name} is read-only, so it takes no idempotency_key=."
            )
        self.is_constant = self.input_serializer is None

    @property
    def is_read_only(self) -> bool:  # type: ignore[override]
        return bool((self.annotations or {}).get("readOnlyHint", super().is_read_only))

    @property
    def reports_progress(self) -> bool:
        return self.handler.progress_parameter is not None

    def get_metadata(self, request: McpRequest) -> dict[str, Any]:
        if self.handler.upstream_parameter and not self.pagination:
            raise InvalidDefinition("only a paged tool can take an Upstream")
        return self.metadata | drop_none_values(annotations=self.annotations)

    def takes_idempotency_key(self, parser: ArgumentParser) -> bool:
        if self.idempotency_key and "idempotency_key" in parser.schema.get("properties", ()):
            raise InvalidDefinition(
                "with idempotency_key=True, it cannot have that argument itself"
            )
        return self.idempotency_key

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        if self.input_schema is not None:
            return self._schema_parser
        if self.input_serializer is not None:
            if self.updates:
                with reraise_does_not_exist("updates"):
                    queryset = self.updates(request).all()
                return UpdateArgumentParser(
                    self.input_serializer, request, queryset, request.mcp_call.locks
                )
            return SerializerArgumentParser(self.input_serializer, request)
        return self.hint_arguments

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        return self._cached_output_schema

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> Any:
        return self.handler(request, **arguments)

    @cached_property
    def _schema_parser(self) -> ArgumentParser:
        return SchemaArgumentParser(self.input_schema or {}, is_project_schema=True)

    @cached_property
    def _cached_output_schema(self) -> OutputSchema:
        if self.output_schema is not None:
            return OutputSchema(self.output_schema)
        return OutputSchema.from_hint(self.handler.hints.get("return"))


@dataclass(kw_only=True, eq=False)
class PagedFunctionTool(FunctionTool):
    """A function that returns rows, which `fields` or `serializer` turn into items."""

    server: str
    limits: Mapping[str, Any]
    fields: Sequence[str] | None = None
    model: type[Model] | None = None
    serializer: Any = None
    stable_fields: StableFields = ()
    track_changes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.fields) == bool(self.serializer) or isinstance(self.fields, str):
            raise ImproperlyConfigured(
                f"{self.name} needs either fields=, a list of ORM paths, or serializer=."
            )
        if isinstance(self.stable_fields, str) and self.stable_fields != "__all__":
            raise ImproperlyConfigured(
                f'{self.name}: stable_fields must be a list or "__all__", '
                f"not {self.stable_fields!r}."
            )
        if self.background:
            raise ImproperlyConfigured(f"{self.name} is paged, so it takes no background=.")
        if self.track_changes:
            if self.fields and not {"id", "pk"}.intersection(self.fields):
                raise ImproperlyConfigured(
                    f"{self.name} has track_changes=True, so `fields` must include 'id' or 'pk'."
                )
            self.tracking = Tracking(partial(paged.get_item_key, ("id", "pk")))
        self.pagination = paged.build_pagination_config(
            self.server, self.name, self.limits, tracks_changes=self.track_changes
        )
        self.is_constant = False  # The admin sets the lifetime that the description states.
        self._paths = list(dict.fromkeys(self.fields or ()))
        self._size_estimator = ItemSizeEstimator()

    def get_pagination_parameters(self, parser: ArgumentParser) -> list[str]:
        parameter_names = {
            parameter.name
            for parameter in self.handler.parameters
            if parameter.kind != parameter.VAR_KEYWORD
        }
        return [
            name
            for name in super().get_pagination_parameters(parser)
            if name not in parameter_names
        ]

    def get_selectable_fields(self, request: McpRequest) -> Sequence[str]:
        return self._paths or list(self._build_item_schema(request).get("properties", ()))

    def get_output_schema(self, request: McpRequest) -> OutputSchema:
        return paged.build_page_schema(self._build_item_schema(request))

    def _build_item_schema(self, request: McpRequest) -> Schema:
        if self.serializer:
            return build_output_schema(self.serializer(context={"request": request}))
        queryset = self._model._base_manager.all() if self._model else None
        return {"type": "object", "properties": build_field_schemas(queryset, self._paths)}

    @cached_property
    def _model(self) -> type[Model] | None:
        return self.model or self.handler.returned_model

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> paged.SegmentFactory:
        return partial(self._create_segment, request, arguments)

    def _create_segment(
        self, request: McpRequest, arguments: dict[str, Any], selected_fields: Sequence[str] | None
    ) -> RowSegment:
        with_objects, selected_paths = bool(self.serializer), self._paths

        def open_paginator(ordering: str | None) -> BasePaginator:
            nonlocal selected_paths
            if name := self.handler.upstream_parameter:
                assert self.pagination
                return UpstreamPaginator(
                    lambda upstream: self.handler(request, **arguments | {name: upstream}),
                    self.pagination.get_policy(request).page_size,
                    selected_paths,
                    with_objects,
                )
            rows = self.handler(request, **arguments)
            rows = rows.all() if isinstance(rows, Manager) else rows
            # A union's or a sequence's rows are distinguished by all of their columns.
            if (
                selected_fields
                and selected_paths
                and isinstance(rows, QuerySet)
                and not is_combined(rows)
            ):
                selected_paths = list(selected_fields)
            return create_paginator(
                rows, selected_paths, with_objects=with_objects, stable_fields=self.stable_fields
            )

        def serialize_rows(rows: list[Row]) -> list[Any]:
            if not self.serializer:
                return build_items(
                    rows,
                    {
                        path: selected_paths.index(path)
                        for path in selected_fields or selected_paths
                    },
                )
            objects = [row[0] for row in rows]
            items = self.serializer(objects, many=True, context={"request": request}).data
            return select_fields(selected_fields, items)

        return RowSegment(self.name, [None], open_paginator, serialize_rows, self._size_estimator)
