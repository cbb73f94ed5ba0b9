"""Converts a tool's return value into its result."""

from collections.abc import Callable, Iterator
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
lazy from jsonschema_rs import Validator

from mcp_pagination.catalog.content import (
    Content,
    ResourceContents,
    Text,
    as_block,
    check_result_size,
)
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.client_schemas import allow_large_integer_strings
from mcp_pagination.schemas.hints import flatten_output_schema
from mcp_pagination.schemas.pydantic_types import PydanticType, uses_pydantic
from mcp_pagination.schemas.validation import get_first_error, get_validator
from mcp_pagination.utils.json import encode, stringify_large_integers

Result = dict[str, Any]


class OutputSchema:
    """A tool's output schema, if it has one. Older clients accept only an object as the result."""

    def __init__(self, schema: Schema | None, to_data: Callable[[Any], Any] | None = None) -> None:
        self._to_data = to_data
        self._is_wrapped = schema is not None and schema.get("type") != "object"
        if schema is not None and self._is_wrapped:
            result_schema = {
                keyword: value for keyword, value in schema.items() if keyword != "$defs"
            }
            definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
            schema = {
                "type": "object",
                "properties": {"result": result_schema},
                "required": ["result"],
            }
            schema |= definitions
        self.schema = schema

    @property
    def client_schema(self) -> Schema | None:
        """The schema that is sent to clients."""
        return self.schema and allow_large_integer_strings(self.schema)

    @cached_property
    def _validator(self) -> Validator | None:
        return get_validator(self.schema) if self.schema else None

    @classmethod
    def from_hint(cls, hint: Any) -> OutputSchema:
        if _is_unstructured(hint):
            return cls(None)
        if uses_pydantic(hint):
            pydantic_type = PydanticType(hint)
            return cls(
                flatten_output_schema(pydantic_type.get_schema("serialization")),
                pydantic_type.as_data,
            )
        try:
            return cls(flatten_output_schema(msgspec.json.schema(hint)))
        except TypeError:
            return cls(None)  # A type that only the encoder supports, such as a queryset of values.

    def build_result(self, value: object) -> Result:
        if self._validator is None:
            value = list(value) if isinstance(value, Iterator) else value
            parts = value if isinstance(value, list | tuple) else [value]
            if value is None or any(isinstance(part, Content | ResourceContents) for part in parts):
                blocks = check_result_size([as_block(part) for part in parts if part is not None])
                encode(blocks)  # A block that has no JSON form must fail before the commit.
                return {"content": blocks}
        text = check_result_size(encode(self._to_data(value) if self._to_data else value))
        if self._validator is None and text.startswith(b'"'):
            return {"content": [Text(msgspec.json.decode(text))]}
        is_wrapped = self._is_wrapped or not text.startswith(b"{")
        data = b'{"result":%b}' % text if is_wrapped else text
        if self._validator and (
            error := get_first_error(self._validator, msgspec.json.decode(data))
        ):
            raise TypeError(f"The tool's result does not match its output schema: {error}")
        return build_structured_result(
            stringify_large_integers(data), stringify_large_integers(text)
        )


def build_structured_result(data: bytes, text: bytes) -> Result:
    # Some clients show the model only `content`, and others only `structuredContent`.
    return {"content": [Text(text.decode())], "structuredContent": msgspec.Raw(data)}


def build_error_result(message: str) -> Result:
    return {"content": [Text(message)], "isError": True}


def _is_unstructured(hint: object) -> bool:
    if get_origin(hint) in (Union, UnionType):
        union_members = get_args(hint)
        return any(map(_contains_content, union_members)) or set(union_members) <= {str, NoneType}
    return hint in (Any, str, NoneType, None, list) or _contains_content(hint)


def _contains_content(hint: object) -> bool:
    if get_origin(hint):
        return any(map(_contains_content, get_args(hint)))
    return isinstance(hint, type) and issubclass(hint, Content | ResourceContents)
