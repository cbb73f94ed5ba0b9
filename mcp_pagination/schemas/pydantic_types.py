"""Arguments and results with pydantic types. pydantic is imported only if a project uses one."""

import dataclasses
import inspect
from contextlib import suppress
from copy import copy
from typing import Annotated, Any, get_args, get_type_hints, is_typeddict

lazy import pydantic
lazy from pydantic.json_schema import GenerateJsonSchema

from mcp_pagination.exceptions import InvalidDefinition, ToolError, truncate_message
from mcp_pagination.schemas.base import Schema
from mcp_pagination.utils.json import encode

_PYDANTIC_PACKAGES = ("pydantic", "pydantic_core", "pydantic_extra_types", "annotated_types")


def uses_pydantic(hint: Any, ancestors: tuple[Any, ...] = ()) -> bool:
    """Return whether a type hint or a default value contains a pydantic type, at any depth."""
    cls = hint if isinstance(hint, type) else type(hint)
    if (
        hasattr(cls, "__get_pydantic_core_schema__")
        or hasattr(cls, "__pydantic_validator__")
        or any(base.__module__.partition(".")[0] in _PYDANTIC_PACKAGES for base in cls.__mro__)
    ):
        return True
    nested_hints = [*get_args(hint), *filter(None, [getattr(hint, "__value__", None)])]
    if isinstance(hint, type) and (dataclasses.is_dataclass(hint) or is_typeddict(hint)):
        with suppress(NameError):
            nested_hints += get_type_hints(hint, include_extras=True).values()
    return hint not in ancestors and any(
        uses_pydantic(nested_hint, (*ancestors, hint)) for nested_hint in nested_hints
    )


class PydanticType:
    def __init__(self, hint: Any, default: Any = inspect.Parameter.empty) -> None:
        """`default` may be a `Field(...)`, whose constraints are then added to `hint`."""
        self.default, self._field = default, None
        if isinstance(default, pydantic.fields.FieldInfo):
            hint, self._field = Annotated[hint, default], default
            default_value = default.get_default(call_default_factory=True)
            self.default = inspect.Parameter.empty if default.is_required() else default_value
        try:
            self._adapter: Any = pydantic.TypeAdapter(hint)
        except (pydantic.PydanticUserError, NameError) as error:
            raise InvalidDefinition(
                f"pydantic does not support the type {hint!r}: {error}"
            ) from None

    @property
    def has_factory(self) -> bool:
        return bool(self._field and self._field.default_factory)

    def create_default(self) -> Any:
        return (
            self._field.get_default(call_default_factory=True)
            if self._field
            else copy(self.default)
        )

    def get_schema(self, mode: str) -> Schema:
        class Generator(GenerateJsonSchema):
            def datetime_schema(self, schema: Any) -> Any:
                # With the "date-time" format, coercion would add the current time zone.
                is_naive = schema.get("tz_constraint") == "naive"
                naive_schema = {"type": "string", "description": "A date and time with no zone."}
                return naive_schema if is_naive else super().datetime_schema(schema)

        schema: Schema = self._adapter.json_schema(
            mode=mode, by_alias=True, schema_generator=Generator
        )
        return schema

    def validate(self, name: str, value: object) -> Any:
        try:
            return self._adapter.validate_json(encode(value))
        except pydantic.ValidationError as error:
            messages = (
                f"{'.'.join(map(str, (name, *detail['loc'])))}: {detail['msg']}"
                for detail in error.errors()[:5]
            )
            raise ToolError(
                f"Invalid arguments: {truncate_message('; '.join(messages))}."
            ) from None

    def as_data(self, value: object) -> Any:
        return self._adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
