"""Decides which models one caller may use, and finds the one that a call names."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import attrgetter

from django.db import Error as DatabaseError

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import Operation
from mcp_pagination.catalog.access import is_item_allowed
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.timeouts import TimeLimitExceeded
from mcp_pagination.exceptions import ToolError, is_client_error, suggest_names, truncate_repr
from mcp_pagination.records.registry import ModelRegistry


def is_permitted(request: McpRequest, operation: Operation | None) -> bool:
    """Return whether the caller may use the operation. A rule that fails hides only its model."""
    return operation is not None and request.mcp_cache.get_or_compute(_check, request, operation)


def _check(request: McpRequest, operation: Operation) -> bool:
    with skip_if_broken(request, str(operation)):
        return is_item_allowed(request, operation)
    return False


@contextmanager
def skip_if_broken(request: McpRequest, name: str) -> Iterator[None]:
    """Log an exception of the project's code, and continue after the block."""
    try:
        yield
    except DatabaseError, TimeLimitExceeded:
        raise  # It may be transient, and the result would then be wrong.
    except Exception as error:
        if not is_client_error(error):
            request.mcp_call.record_skipped_item(
                "", name, f"{type(error).__name__}: {error}", error
            )


def is_visible(request: McpRequest, adapter: ModelAdapter) -> bool:
    return any(is_permitted(request, operation) for operation in adapter.operations.values())


def get_permitted_operations(request: McpRequest, adapter: ModelAdapter) -> list[Operation]:
    """Return the caller's operations. Those that share a URL share one subrequest."""

    def filter_permitted(operations: list[Operation]) -> list[Operation]:
        return [operation for operation in operations if is_permitted(request, operation)]

    permitted_operations = []
    for _, group in groupby(adapter.operations.values(), attrgetter("subrequest_key")):
        if enabled := [op for op in group if request.mcp_disabled_keys.isdisjoint(op.keys)]:
            with skip_if_broken(request, adapter.name):
                check_group = partial(filter_permitted, enabled)
                permitted_operations += enabled[0].run_in_context(request, None, check_group)
    return permitted_operations


def find_adapter(request: McpRequest, registry: ModelRegistry, name: str) -> ModelAdapter:
    """Return the caller's model with this name. A hidden model is reported as an unknown one."""
    for candidates in registry.get_candidates(name):
        match [adapter for adapter in candidates if is_visible(request, adapter)]:
            case [adapter]:
                return adapter
            case [*adapters] if adapters:
                names = ", ".join(adapter.name for adapter in adapters)
                raise ToolError(
                    f"The model {truncate_repr(name)} is ambiguous. Use one of: {names}."
                )
    visible_names = (adapter.name for adapter in registry.adapters if is_visible(request, adapter))
    raise ToolError(f"Unknown model {truncate_repr(name)}. {suggest_names(name, visible_names)}")
