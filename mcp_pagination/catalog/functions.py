"""Base classes for the tools, prompts and resources that are registered in code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.handlers import CallableWrapper
from mcp_pagination.catalog.items import Item, PermissionSpec
from mcp_pagination.catalog.options import AnyText
from mcp_pagination.schemas.arguments import HintArgumentParser
from mcp_pagination.utils.json import drop_none_values


class RegisteredItem(Item, ABC):
    """An item that is registered in code. Unlike a row, it is one object for all callers."""

    name: str
    keys: Sequence[str] = ()
    is_constant = False
    """Whether its definition is the same on every request, apart from any lazy text in it."""

    origin = ""
    """For a tool that is named after a `key`, the model or the view that it was created from."""

    @property
    def identifier(self) -> str:
        """The name or URI by which a client requests the item."""
        return self.name

    @property
    @abstractmethod
    def permission_spec(self) -> PermissionSpec | None: ...

    @abstractmethod
    def get_definition(self, request: McpRequest) -> dict[str, Any]:
        """Return the item's list entry. Raises InvalidDefinition if clients would reject that."""

    def is_listed(self, request: McpRequest) -> bool:
        """Return False if the item is permitted, but has nothing to offer this caller."""
        return True

    def get_configuration_errors(self) -> Iterable[str]:
        """Return the errors that make the item unusable, but that `get_definition` omits."""
        return ()

    def get_warnings(self) -> Iterable[tuple[str, str]]:
        """Return the id and the message of each warning for the system checks."""
        return ()


@dataclass(kw_only=True, eq=False)
class FunctionItem(RegisteredItem):
    """A project's function. Schemas are built on first use, so registration is cheap."""

    function: Callable[..., Any]
    name: str = ""
    title: AnyText | None = None
    description: AnyText | None = None
    icons: Sequence[Mapping[str, Any]] | None = None
    permission_required: str | Sequence[str] = ()
    has_permission: Callable[[McpRequest], Any] | None = None

    needs_transaction = True
    is_constant = True

    def __post_init__(self) -> None:
        self.handler = CallableWrapper(self.function)
        self.name = self.name or self.handler.name

    @property
    def permission_spec(self) -> PermissionSpec | None:
        return self if self.permission_required or self.has_permission else None

    @cached_property
    def hint_arguments(self) -> HintArgumentParser:
        return HintArgumentParser(self.handler.parameters, self.handler.hints)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        description = self.description or self.handler.docstring
        return drop_none_values(
            name=self.name, title=self.title, description=description, icons=self.icons
        )
