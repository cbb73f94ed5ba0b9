"""Limits the time that a block's queries take, lock waits included, inside the database."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from django.db import Error as DatabaseError, OperationalError

from mcp_pagination.db.connections import get_sql_text, wrap_all_connections
from mcp_pagination.db.dialects import get_dialect
from mcp_pagination.db.transactions import Transaction
from mcp_pagination.exceptions import ClientError

_REFRESH_RATIO = 0.1
"""The share of a total timeout that may pass before a database is sent the remaining time."""

_is_active: ContextVar[bool] = ContextVar("mcp_has_timeout", default=False)


class TimeLimitExceeded(ClientError):
    def __init__(self, seconds: float, *, is_total: bool) -> None:
        advice = (
            "Narrow the search with more specific words or filters, and try again."
            if is_total
            else "Another transaction may hold a lock. Nothing was saved. Try again."
        )
        super().__init__(
            f"The database did not answer within the time limit of {seconds:g} s. {advice}"
        )


class _ConnectionTimeout:
    """Applies a block's timeout to one connection."""

    def __init__(self, connection: Any, transaction: Transaction) -> None:
        self.dialect, self._transaction = get_dialect(connection), transaction
        self.refresh_at = -math.inf
        self._ends_with_block = self.dialect.has_transactional_timeout and transaction.is_outermost(
            connection.alias
        )

    def set(self, seconds: float) -> None:
        if not self._ends_with_block or self._transaction.join(self.dialect.connection):
            self.dialect.set_timeout(max(round(seconds * 1000), 1))

    def restore(self) -> None:
        # After a failed query or a lost connection there is nothing to restore.
        with suppress(DatabaseError, AttributeError):
            if not self._ends_with_block:
                self.dialect.restore_timeout()


@contextmanager
def limit_queries(
    seconds: float | None, transaction: Transaction, *, is_total: bool = False
) -> Iterator[None]:
    """Raise TimeLimitExceeded once one query, or with `is_total` the block, exceeds `seconds`.

    PostgreSQL joins `transaction`, which must enclose the block. Inside another such block, the
    outer timeout applies. With `seconds=None` there is no timeout.
    """
    if seconds is None or _is_active.get():
        yield
        return
    deadline = time.monotonic() + seconds
    timeouts: dict[str, _ConnectionTimeout] = {}
    timeout_error: Exception | None = None

    def apply_timeout(execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
        nonlocal deadline, timeout_error
        connection, now, text = context["connection"], time.monotonic(), get_sql_text(sql, context)
        timeout = timeouts.get(connection.alias)
        if text.startswith(("RELEASE", "ROLLBACK")):
            if timeout and text.startswith("ROLLBACK"):  # It undoes PostgreSQL's setting.
                timeout.refresh_at = float("-inf")
            return execute(sql, params, many, context)
        if not is_total:
            deadline = now + seconds
        elif now > deadline:
            # Not a ClientError yet, which code that skips unusable items would catch.
            raise OperationalError("The time limit has passed.")
        if timeout is None:
            timeout = timeouts[connection.alias] = _ConnectionTimeout(connection, transaction)
        timeout.dialect.start_statement()
        if now > timeout.refresh_at:
            timeout.refresh_at = now + seconds * _REFRESH_RATIO if is_total else math.inf
            timeout.set(deadline - now)
        try:
            return execute(sql, params, many, context)
        except OperationalError as error:
            timeout_error = error if is_late() else None
            raise

    def is_late() -> bool:
        return time.monotonic() >= deadline - 0.002

    try:
        with _is_active.set(True), wrap_all_connections(apply_timeout):
            yield
    except DatabaseError as error:
        # A profiler's own query, such as django-silk's EXPLAIN, may have replaced the error.
        cause: BaseException | None = error
        while cause and cause is not timeout_error:
            cause = cause.__context__
        if not (cause or (isinstance(error, OperationalError) and is_late())):
            raise
        raise TimeLimitExceeded(seconds, is_total=is_total) from error
    finally:
        for timeout in timeouts.values():
            timeout.restore()
