"""Prompts that are implemented by functions."""

from collections.abc import Mapping
from typing import Any

from mcp_pagination.catalog.completion import CompletableFunction
from mcp_pagination.catalog.content import as_messages
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.utils.json import drop_none_values


class FunctionPrompt(CompletableFunction):
    def get_definition(self, request: McpRequest) -> dict[str, Any]:
        schema = self.hint_arguments.schema
        arguments = [
            drop_none_values(
                name=name,
                description=argument.get("description"),
                required=name in schema.get("required", ()),
            )
            for name, argument in schema["properties"].items()
        ]
        return self.metadata | drop_none_values(arguments=arguments or None)

    def get(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        messages = as_messages(self.handler(request, **self.hint_arguments.parse(raw_arguments)))
        return drop_none_values(description=self.metadata.get("description"), messages=messages)
