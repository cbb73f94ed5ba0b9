"""Argument parsers based on type hints or on a JSON Schema."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from mcp_pagination.exceptions import InvalidDefinition, ToolError, truncate_message
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.client_schemas import adapt_for_llm_sdks
from mcp_pagination.schemas.coercion import normalize_value
from mcp_pagination.schemas.hints import build_hint_schema, flatten_input_schema
from mcp_pagination.schemas.pydantic_types import PydanticType, uses_pydantic
from mcp_pagination.schemas.validation import get_first_error, get_mirrored_headers, get_validator


class ArgumentParser[V = Any](ABC):
    """Parses the raw arguments of a tool, prompt or template into a `V`."""

    schema: Schema

    def normalize_arguments(self, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments coerced to the schema's types, without those that mean "unset"."""
        arguments: dict[str, Any] = normalize_value(raw_arguments, self.schema)
        return arguments

    @cached_property
    def client_schema(self) -> Schema:
        """The schema that is sent to clients."""
        return adapt_for_llm_sdks(self.schema)

    @cached_property
    def mirrored_headers(self) -> Mapping[str, tuple[str, ...]]:
        """The arguments that clients mirror in HTTP headers, as {header name: argument path}."""
        return get_mirrored_headers(self.schema)

    @abstractmethod
    def validate_arguments(self, arguments: dict[str, Any]) -> V:
        """Validate normalized arguments, and return them in the form that the item takes."""

    def parse(self, raw_arguments: Mapping[str, Any]) -> V:
        return self.validate_arguments(self.normalize_arguments(raw_arguments))


class HintArgumentParser(ArgumentParser[dict[str, Any]]):
    def __init__(self, parameters: list[inspect.Parameter], hints: Mapping[str, Any]) -> None:
        if any(
            parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            for parameter in parameters
        ):
            raise InvalidDefinition("its arguments must be named, or described by `input_schema`")
        self._pydantic_types = {
            parameter.name: PydanticType(hints.get(parameter.name, Any), parameter.default)
            for parameter in parameters
            if uses_pydantic(hints.get(parameter.name)) or uses_pydantic(parameter.default)
        }
        fields = [
            _build_struct_field(parameter, hints.get(parameter.name, Any))
            for parameter in parameters
            if parameter.name not in self._pydantic_types
        ]
        self._struct = msgspec.defstruct("Arguments", fields, kw_only=True)
        try:
            self.schema = build_hint_schema(self._struct)
        except TypeError as error:
            raise InvalidDefinition(
                f"an argument's type is not JSON-serializable: {error}"
            ) from None
        for name, pydantic_type in self._pydantic_types.items():
            self._add_to_schema(name, pydantic_type, hints.get(name))
        self.schema["properties"] = {
            parameter.name: self.schema["properties"][parameter.name] for parameter in parameters
        }

    def _add_to_schema(self, name: str, pydantic_type: PydanticType, hint: object) -> None:
        schema = pydantic_type.get_schema("validation")
        if pydantic_type.default is inspect.Parameter.empty and NoneType in _flatten_union(hint):
            pydantic_type.default = None
        if pydantic_type.default is inspect.Parameter.empty:
            self.schema["required"] = [*self.schema.get("required", ()), name]
        elif not pydantic_type.has_factory:
            schema["default"] = pydantic_type.as_data(pydantic_type.default)
        self.schema["properties"][name] = flatten_input_schema(schema)

    def validate_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            kwargs = msgspec.structs.asdict(msgspec.convert(arguments, self._struct, str_keys=True))
        except msgspec.ValidationError as error:
            reason = truncate_message(str(error))
            raise ToolError(f"Invalid arguments: {reason.replace('`$.', '`')}.") from None
        for name, pydantic_type in self._pydantic_types.items():
            if name not in arguments and pydantic_type.default is inspect.Parameter.empty:
                raise ToolError(f"Invalid arguments: `{name}` is required.")
            is_provided = name in arguments
            kwargs[name] = (
                pydantic_type.validate(name, arguments[name])
                if is_provided
                else pydantic_type.create_default()
            )
        return kwargs


def _build_struct_field(
    parameter: inspect.Parameter, hint: Any
) -> tuple[str, Any] | tuple[str, Any, Any]:
    default = parameter.default
    if default is parameter.empty:
        return (
            (parameter.name, hint, None)
            if NoneType in _flatten_union(hint)
            else (parameter.name, hint)
        )
    if isinstance(default, list | dict | set) and default:
        default = msgspec.field(default_factory=partial(type(default), default))
    return parameter.name, hint, default


def _flatten_union(hint: object) -> list[Any]:
    """Return the types that `hint` allows, with unions and `Annotated` unwrapped."""
    if get_origin(hint) is Annotated:
        return _flatten_union(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [member for option in get_args(hint) for member in _flatten_union(option)]
    return [hint]


class BaseSchemaParser[V](ArgumentParser[V]):
    """Validates arguments against a JSON Schema. A subclass builds its `V` from them."""

    def __init__(self, schema: Schema, *, is_project_schema: bool = False) -> None:
        """If `is_project_schema` is True, `schema` is sent to clients unchanged."""
        self.schema, self._validator = schema, get_validator(schema)
        if is_project_schema:
            self.client_schema = schema

    def validate_against_schema(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if error := get_first_error(self._validator, arguments):
            raise ToolError(f"Invalid arguments: {error}.")
        return arguments


class SchemaArgumentParser(BaseSchemaParser[dict[str, Any]]):
    def validate_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.validate_against_schema(arguments)
