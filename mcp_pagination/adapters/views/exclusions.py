"""Applies the `exclude` option of `register_view()` to a view's results and parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcp_pagination.exceptions import ToolError, truncate_repr
from mcp_pagination.schemas.base import Schema


@dataclass(frozen=True)
class ViewExclusions:
    """Excluded keys. A path such as `lines__price` is the key `price` inside `lines`.

    They are removed at any depth, because a handler may wrap its data in an envelope.
    """

    paths: frozenset[str] = frozenset()

    def matches_path(self, path: str) -> bool:
        """Return whether an ORM path or a query parameter refers to an excluded key."""
        path = path.strip().lstrip("-^=@$").replace(".", "__")
        return any(f"__{excluded}__" in f"__{path}__" for excluded in self.paths)

    def filter_data(self, data: Any, path: str = "") -> Any:
        if not self.paths:
            return data
        if isinstance(data, Mapping):
            return {
                key: self.filter_data(value, f"{path}__{key}")
                for key, value in data.items()
                if not self.matches_path(f"{path}__{key}")
            }
        if isinstance(data, list | tuple):
            return [self.filter_data(item, path) for item in data]
        return data

    def filter_schema(self, schema: Schema, path: str = "") -> Schema:
        if not self.paths:
            return schema
        schema = dict(schema)
        if isinstance(schema.get("items"), dict):
            schema["items"] = self.filter_schema(schema["items"], path)
        if "properties" in schema:
            schema["properties"] = {
                name: self.filter_schema(subschema, f"{path}__{name}")
                for name, subschema in schema["properties"].items()
                if not self.matches_path(f"{path}__{name}")
            }
        if "required" in schema:
            schema["required"] = [
                name for name in schema["required"] if name in schema["properties"]
            ]
        return schema

    def check_arguments(self, arguments: Mapping[str, Any]) -> None:
        """Raise ToolError if the arguments have an excluded key."""
        for name, value in arguments.items() if self.paths else ():
            if self.filter_data({name: value}) != {name: value}:
                raise ToolError(
                    f"Argument {truncate_repr(name)} is, or contains, an unknown field."
                )
