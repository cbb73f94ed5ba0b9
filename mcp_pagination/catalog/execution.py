"""Runs an authorized item in its transaction and under its timeout."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from django.db import DatabaseError

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import Item
from mcp_pagination.changes.publishing import current_request
from mcp_pagination.conf import get_setting
from mcp_pagination.db.locks import RowLocks, StaleSnapshot
from mcp_pagination.db.routing import get_write_aliases, read_from_primary
from mcp_pagination.db.timeouts import limit_queries
from mcp_pagination.db.transactions import (
    Transaction,
    WriteConflict,
    get_atomic_aliases,
    is_conflict,
)
from mcp_pagination.pagination.errors import PaginationError
from mcp_pagination.signals import report_exception
from mcp_pagination.usage import log
from mcp_pagination.usage.events import UsageEvent

_MAX_ATTEMPTS = 50


def execute[T: Item, R](
    request: McpRequest, item: T, callback: Callable[[T], R], usage_event: UsageEvent | None
) -> R:
    """Return `callback(item)`, once its writes and its call log row are committed together."""
    attempt = 1
    while True:
        try:
            result = _execute_once(request, item, callback, usage_event)
            break
        except StaleSnapshot:
            # The row lock precedes the project's writes, so a retry repeats none of them.
            if (attempt := attempt + 1) > _MAX_ATTEMPTS or get_atomic_aliases():
                raise
        except DatabaseError as error:
            if is_conflict(error):
                raise WriteConflict from error
            raise
    while request.mcp_call.after_transaction:
        try:
            request.mcp_call.after_transaction.pop()()
        except PaginationError:
            if item.is_read_only:  # A committed write must not be reported as failed.
                raise
    return result


def _execute_once[T: Item, R](
    request: McpRequest, item: T, callback: Callable[[T], R], usage_event: UsageEvent | None
) -> R:
    is_write = not item.is_read_only
    time_limit = item.get_time_limit(request)
    timeout_seconds = time_limit or item.query_timeout or get_setting("QUERY_TIMEOUT")
    request.mcp_call.locks = RowLocks()
    with (
        read_from_primary() if is_write else nullcontext(),
        current_request.set(request) if item.needs_transaction else nullcontext(),
        _create_transaction(request, item) as transaction,
        limit_queries(
            timeout_seconds if item.has_timeout else None, transaction, is_total=bool(time_limit)
        ),
    ):
        result = callback(item)
        if transaction.will_commit:
            if (
                usage_event
                and usage_event.log_entry
                and request.mcp_database.alias in get_atomic_aliases()
            ):
                log.log_success(
                    usage_event,
                    request.user,
                    request.mcp_call.client_name,
                    request.mcp_database.alias,
                )
            request.mcp.progress.stop_if_cancelled(is_final_check=is_write)
    return result


def _create_transaction(request: McpRequest, item: Item) -> Transaction:
    report_error = partial(report_exception, request=request._request)
    if not item.needs_transaction:
        return Transaction(report_error=report_error)
    # The call log's database commits last, so that its row never records a write that failed.
    aliases = dict.fromkeys([request.mcp_database.alias, *get_write_aliases()])
    return Transaction(
        aliases, joins_on_query=True, is_write=not item.is_read_only, report_error=report_error
    )
