"""The base classes of the record tools."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import Operation
from mcp_pagination.adapters.url_rules import has_custom_middleware
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.pagination import ListPaginator, PaginationConfig
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.exceptions import AccessDenied, ToolError, UnknownItem
from mcp_pagination.records.registry import ModelRegistry
from mcp_pagination.records.visibility import find_adapter, is_permitted
from mcp_pagination.schemas.arguments import ArgumentParser, SchemaArgumentParser
from mcp_pagination.schemas.base import Schema, build_object_schema

MODEL_SCHEMA = {"type": "string", "description": "As list_models gives it."}
_LIST_ARGUMENTS = ("fields", "group_by", "metrics")


class RecordTool[V = dict[str, Any]](Tool[V]):
    """A tool over all models. Its definition does not depend on them."""

    permission_spec = None
    description: str
    annotations: Mapping[str, Any] = {"readOnlyHint": True}
    properties: Schema
    required: list[str] = []

    def __init__(self, registry: ModelRegistry) -> None:
        self.registry, self.origin = registry, "the record tools"

    @property
    def uses_subrequest(self) -> bool:  # type: ignore[override]
        return has_custom_middleware()

    def get_operations(self, adapter: ModelAdapter) -> Iterable[Operation | None]:
        """Return the model's operations, any of which makes this tool usable on it."""
        return adapter.operations.values()

    def can_serve(self, request: McpRequest, adapter: ModelAdapter) -> bool:
        return any(is_permitted(request, operation) for operation in self.get_operations(adapter))

    def is_listed(self, request: McpRequest) -> bool:
        return any(self.can_serve(request, adapter) for adapter in self.registry.adapters)

    def bind(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> Self:
        if not self.is_listed(request):
            raise UnknownItem(self.name)
        return self

    def get_metadata(self, request: McpRequest) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "annotations": self.annotations}

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        return self._parser

    @cached_property
    def _parser(self) -> ArgumentParser:
        return SchemaArgumentParser(build_object_schema(self.properties, self.required))


class ModelRecordTool(RecordTool):
    """A tool whose arguments name one model. Each call runs a copy that is bound to that model."""

    adapter: ModelAdapter

    def get_model_name(self, raw_arguments: Mapping[str, Any]) -> str:
        if not isinstance(name := raw_arguments.get("model"), str):
            raise ToolError("Argument 'model' is required, and must be a name from list_models.")
        return name

    def find_adapter(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> ModelAdapter:
        return find_adapter(request, self.registry, self.get_model_name(raw_arguments))

    def bind(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> Self:
        try:
            adapter = self.find_adapter(request, raw_arguments)
            if not self.can_serve(request, adapter):
                raise AccessDenied(f"{self.name} is not available for {adapter.name}.")
        except ToolError:
            super().bind(request, raw_arguments)
            raise
        tool = copy(self)
        tool.adapter, tool.model_key, tool.model_name = adapter, adapter.keys[0], adapter.name
        tool.log_arguments = adapter.log_arguments
        if self.pagination:
            tool.pagination = build_model_pagination(self.pagination, adapter)
        return tool

    def build_paginator(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> tuple[ListPaginator, dict[str, Any]]:
        arguments = dict(raw_arguments)
        if "model" in arguments:  # A cursor is bound to the model, whichever name selected it.
            arguments["model"] = self.adapter.name
        for name in _LIST_ARGUMENTS:
            if isinstance(text := arguments.get(name), str) and not text.lstrip().startswith("["):
                arguments[name] = split_names(text)
        return super().build_paginator(request, parser, arguments)


def build_model_pagination(
    tool_config: PaginationConfig, adapter: ModelAdapter
) -> PaginationConfig:
    """Return the config of a model's policy, whose defaults are the tool's policy."""
    return replace(
        tool_config,
        list_name=f"model:{adapter.name}",
        parent=tool_config,
        model_key=adapter.keys[0],
        fixed_arguments={"model": adapter.name},
    )


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
