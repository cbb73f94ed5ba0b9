"""Authorization. Every transport, command and admin page runs items through this module."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from mcp_pagination import signals
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.execution import execute
from mcp_pagination.catalog.handlers import reraise_does_not_exist, resolve_awaitable
from mcp_pagination.catalog.items import (
    AccessControlled,
    Item,
    ItemProvider,
    ItemRegistry,
    PermissionSpec,
    build_read_only_key,
)
from mcp_pagination.conf import get_setting
from mcp_pagination.db.routing import get_write_aliases
from mcp_pagination.db.timeouts import TimeLimitExceeded, limit_queries
from mcp_pagination.db.transactions import Transaction
from mcp_pagination.exceptions import (
    AmbiguousIdentifier,
    ToolError,
    UnknownItem,
    get_readable_exceptions,
    is_client_error,
    is_denial,
)
from mcp_pagination.models import AccessToken
from mcp_pagination.pagination.errors import PaginationError
from mcp_pagination.usage.events import CallLogEntry, UsageEvent

DRY_RUN_TIMEOUT_SECONDS = 3.0


_SIGNALS = {
    "tool": signals.tool_called,
    "resource": signals.resource_read,
    "prompt": signals.prompt_requested,
}


def run_item[T: Item, R](
    request: McpRequest,
    registry: ItemRegistry[T],
    identifier: str,
    callback: Callable[[T], R],
    raw_arguments: Mapping[str, Any] | None = None,
) -> R:
    """Authorize the caller for the item at `identifier`, and return `callback(item)`.

    Raises UnknownItem if the item does not exist, is disabled, or is denied to the caller.
    `callback` runs in the item's context, transaction and timeout. If `raw_arguments` is not None,
    the call is also counted in the usage, logged and signalled.
    """
    providers = list(registry.get_providers(identifier))
    started_at, item, outcome = time.perf_counter(), None, "interrupted"
    usage_event = (
        UsageEvent(providers[0].keys[0]) if providers and raw_arguments is not None else None
    )
    if usage_event and isinstance(request.auth, AccessToken):
        usage_event.token = str(request.auth)
    request.mcp_call.usage_event = request.mcp_call.usage_event or usage_event

    def add_log_entry(target: object) -> None:
        if usage_event and isinstance(target, Item) and not target.is_read_only:
            usage_event.log_entry = CallLogEntry(
                registry.server, identifier, raw_arguments or {}, target.log_arguments
            )
            usage_event.model_name = target.model_name

    try:
        # A function is its own provider, so a denied call is logged too.
        add_log_entry(next(iter(providers), None))
        provider, item = _resolve_item(request, registry, providers, identifier, raw_arguments)
        add_log_entry(item)
        if usage_event:
            usage_event.item, usage_event.model_item = provider.keys[0], item.model_key
        result = item.run_in_context(
            request, raw_arguments or {}, partial(execute, request, item, callback, usage_event)
        )
        outcome = "ok"
        return result
    except Exception as error:
        is_rejected = is_client_error(error) or isinstance(error, UnknownItem | AmbiguousIdentifier)
        outcome = "refused" if is_rejected else "failed"
        if usage_event:
            usage_event.is_denied = is_denial(error)
            if cause := _get_error_cause(request, error):
                usage_event.counts[f"error:{cause}"] = 1
        raise
    finally:
        if usage_event:
            usage_event.outcome, usage_event.seconds = outcome, time.perf_counter() - started_at
            usage_event.is_logged &= outcome == "ok"  # Otherwise the log row was rolled back.
            if item:
                _send_item_signal(request, registry, identifier, usage_event)


def run_item_dry[T: Item, R](
    request: McpRequest,
    registry: ItemRegistry[T],
    identifier: str,
    callback: Callable[[T], R],
    raw_arguments: Mapping[str, Any] | None = None,
    *,
    timeout_seconds: float | None = None,
) -> R:
    """Like `run_item`, with a short timeout. Nothing is counted, and every write is rolled back."""
    with (
        Transaction(get_write_aliases(), joins_on_query=True, rollback=True) as transaction,
        limit_queries(timeout_seconds or DRY_RUN_TIMEOUT_SECONDS, transaction, is_total=True),
    ):
        _, item = _resolve_item(
            request, registry, list(registry.get_providers(identifier)), identifier, raw_arguments
        )
        return item.run_in_context(request, raw_arguments, partial(callback, item))


def is_item_allowed(request: McpRequest, provider: AccessControlled) -> bool:
    """Return whether `provider` is enabled and permits the caller. Lists filter with this too."""
    return request.mcp_disabled_keys.isdisjoint(provider.keys) and check_permissions(
        request, provider.permission_spec
    )


def check_permissions(request: McpRequest, permission_spec: PermissionSpec | None) -> bool:
    if permission_spec is None:
        return True
    user: Any = request.user
    permissions, has_permission = (
        normalize_permissions(permission_spec.permission_required),
        permission_spec.has_permission,
    )
    if permissions and (user is None or not user.has_perms(permissions)):
        return False
    with reraise_does_not_exist("has_permission"):
        return has_permission is None or bool(resolve_awaitable(has_permission(request)))


def normalize_permissions(permissions: str | Sequence[str]) -> Sequence[str]:
    return [permissions] if isinstance(permissions, str) else permissions


def _resolve_item[T: Item](
    request: McpRequest,
    registry: ItemRegistry[T],
    providers: list[ItemProvider[T]],
    identifier: str,
    raw_arguments: Mapping[str, Any] | None,
) -> tuple[ItemProvider[T], T]:
    with Transaction() as transaction, limit_queries(get_setting("QUERY_TIMEOUT"), transaction):
        matches = [
            (provider, item)
            for provider in providers
            if is_item_allowed(request, provider)
            for item in provider.find(request, identifier)
            if item.is_read_only
            or build_read_only_key(registry.server) not in request.mcp_disabled_keys
        ]
        if len(matches) != 1:
            raise (AmbiguousIdentifier if matches else UnknownItem)(identifier)
        provider, item = matches[0]
        return provider, item if raw_arguments is None else item.bind(request, raw_arguments)


def _get_error_cause(request: McpRequest, error: Exception) -> str | None:
    """Return the cause of an error that the caller is told of, unless it is the caller's own."""
    if isinstance(error, TimeLimitExceeded):
        return "timeout"
    is_tool_error = isinstance(error, ToolError) and not is_denial(error)
    is_reported = isinstance(error, (PaginationError, *get_readable_exceptions()))
    return (
        "tool"
        if is_reported or (is_tool_error and error is request.mcp_call.handler_error)
        else None
    )


def _send_item_signal(
    request: McpRequest, registry: ItemRegistry[Any], identifier: str, usage_event: UsageEvent
) -> None:
    if signal := _SIGNALS.get(registry.kind):
        # A URI contains a row's values, which a signal must not include.
        name = usage_event.item.split("/", 2)[2] if registry.kind == "resource" else identifier
        signal_kwargs: dict[str, Any] = {
            registry.kind: name,
            "outcome": usage_event.outcome,
            "duration": usage_event.seconds,
        }
        signals.log_and_send(signal, registry.server, request.user, **signal_kwargs)
