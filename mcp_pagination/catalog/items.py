"""The interfaces of the items that `access.py` authorizes and runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.pagination import PaginationConfig
from mcp_pagination.usage.events import LoggedArguments


def build_item_key(server: str, kind: str, name: str) -> str:
    """Return the key that identifies an item in the admin's switches and in the usage counts."""
    return f"{server}/{kind}/{name}"


def build_read_only_key(server: str) -> str:
    """Return the key of the switch that makes a server read-only."""
    return build_item_key(server, "server", "writes")


class PermissionSpec(Protocol):
    """Declares who may use an item. Sources and registered functions implement it."""

    @property
    def permission_required(self) -> str | Sequence[str]: ...

    @property
    def has_permission(self) -> Callable[[McpRequest], Any] | None: ...


class Item:
    """A list, tool, prompt, resource or template that a caller has requested."""

    needs_transaction = False
    """Whether using it runs a project's handler, which may write."""
    is_read_only = True
    """False for a tool that may write. Its calls are logged, and a read-only server hides it."""
    pagination: PaginationConfig | None = None
    """Set on a list, and on a tool whose results are paginated."""
    log_arguments: LoggedArguments = ()

    query_timeout: float | None = None
    """The timeout for each query, in seconds. It overrides the setting QUERY_TIMEOUT."""

    has_timeout = True
    """False if the item sets a timeout for each of its parts."""
    model_key: str | None = None
    """The key of the model that it operates on, under which a call is counted too."""

    model_name = ""
    """The name of that model, for the call log."""

    def find(self, request: McpRequest, identifier: str) -> list[Self]:
        return [self]  # A list or a function is its own `ItemProvider`.

    def bind(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> Self:
        """Return the item for one call. A record tool authorizes the model in its arguments."""
        return self

    def get_time_limit(self, request: McpRequest) -> float | None:
        """Return the total timeout for all queries, in seconds. It overrides `query_timeout`."""
        policy = self.pagination and self.pagination.get_policy(request)
        return policy.time_limit.total_seconds() if policy else None

    def run_in_context[T](
        self, request: McpRequest, arguments: Mapping[str, Any] | None, callback: Callable[[], T]
    ) -> T:
        """Call `callback` in the item's context, such as inside the middleware for its URL.

        `arguments` is None if `callback` only checks permissions or builds the item's definition.
        """
        return callback()


class AccessControlled(Protocol):
    """Anything that has switches and permissions, such as an operation on a model."""

    @property
    def permission_spec(self) -> PermissionSpec | None: ...

    @property
    def keys(self) -> Sequence[str]:
        """The keys of the switches that disable it. The first identifies it in the usage counts."""


class ItemProvider[T](AccessControlled, Protocol):
    """A provider of items: a function provides one item, and a source one for each row."""

    def find(self, request: McpRequest, identifier: str) -> Iterable[T]:
        """Return the caller's items at `identifier`. `permission_spec` has been checked."""


class ItemRegistry[T](Protocol):
    """One kind of item on one server, such as its tools."""

    server: str
    kind: str

    def get_providers(self, identifier: str) -> Iterable[ItemProvider[T]]:
        """Return the providers that could have an item at `identifier`, for any caller."""
