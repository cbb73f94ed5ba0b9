"""Rows as prompts."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mcp_pagination.catalog.completion import complete_from_queryset
from mcp_pagination.catalog.content import as_messages
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import Item
from mcp_pagination.catalog.sources.base import PromptSource
from mcp_pagination.catalog.sources.bound import BoundSource, MatchedRow
from mcp_pagination.catalog.sources.formats import Columns, Format
from mcp_pagination.exceptions import ToolError
from mcp_pagination.schemas.base import build_object_schema
from mcp_pagination.schemas.coercion import normalize_value
from mcp_pagination.utils.json import drop_none_values

_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")


class BoundPromptSource(BoundSource[PromptSource, "RowPrompt"]):
    hook_name, hook_argument_count = "render", 3

    def get_extra_list_paths(self, text: Format | None) -> list[str]:
        return text.paths if text else []  # The text's placeholders define the arguments.

    def build_entries(
        self, identifiers: Sequence[str | None], labels: Columns, columns: Columns
    ) -> list[Any]:
        entries = super().build_entries(identifiers, labels, columns)
        if text := self.formats.text:
            for index, body in enumerate(text.render(columns, len(entries))):
                body = body or text.render_text({path: columns[path][index] for path in text.paths})
                if names := dict.fromkeys(_PLACEHOLDER.findall(body)):
                    entries[index]["arguments"] = [
                        {"name": name, "required": True} for name in names
                    ]
        return entries

    def create_item(self, row: MatchedRow) -> RowPrompt:
        return RowPrompt(self, row)


class RowPrompt(Item):
    def __init__(self, bound_source: BoundPromptSource, row: MatchedRow) -> None:
        self._bound_source, self._row = bound_source, row
        self.needs_transaction = bound_source.has_override("render")

    def get(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        bound_source, (values, obj, entry) = self._bound_source, self._row
        arguments = _validate_arguments(raw_arguments, entry.get("arguments", ()))
        value = (
            bound_source.handler(request, obj, arguments)
            if bound_source.has_override("render")
            else None
        )
        if value is None:
            body = text.render_text(values) if (text := bound_source.formats.text) else ""
            # One pass, so nothing in an argument is interpreted as a placeholder.
            value = _PLACEHOLDER.sub(lambda match: arguments.get(match[1], ""), body)
        return drop_none_values(description=entry.get("description"), messages=as_messages(value))

    def complete(
        self, request: McpRequest, name: str, prefix: str, context_arguments: Mapping[str, str]
    ) -> Iterable[Any]:
        path = self._bound_source.source.completions.get(name)
        return (
            complete_from_queryset(self._bound_source.get_queryset(request), path, prefix)
            if path
            else ()
        )


def _validate_arguments(
    raw_arguments: Mapping[str, Any], declared_arguments: Sequence[Mapping[str, Any]]
) -> dict[str, str]:
    required = [argument["name"] for argument in declared_arguments if argument.get("required")]
    properties = {argument["name"]: {"type": "string"} for argument in declared_arguments}
    arguments: dict[str, str] = normalize_value(
        raw_arguments, build_object_schema(properties, required)
    )
    for name in (*required, *arguments):
        if not isinstance(arguments.get(name), str):
            raise ToolError(
                f"Argument {name!r} "
                f"{'must be a string' if name in raw_arguments else 'is missing'}."
            )
    return arguments
