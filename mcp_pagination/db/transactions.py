"""One transaction over all the databases that a block queries."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

from django.db import DatabaseError, connections, transaction

from mcp_pagination.conf import get_setting
from mcp_pagination.db.connections import get_sql_text, wrap_all_connections
from mcp_pagination.exceptions import ToolError
from mcp_pagination.signals import logger

_POSTGRESQL_CONFLICTS = ("40001", "40P01")
_MYSQL_CONFLICTS = (1020, 1213)


class WriteConflict(ToolError):
    """The database rejected a transaction because of a concurrent one."""

    def __init__(self) -> None:
        super().__init__(
            "Another transaction changed the same rows at the same time. Nothing was saved. "
            "Send the call again."
        )


def is_conflict(error: Exception) -> bool:
    """Return whether the error is a deadlock, a serialization failure or SQLite's busy error."""
    cause = error.__cause__
    return isinstance(error, DatabaseError) and (
        getattr(cause, "sqlstate", getattr(cause, "pgcode", None)) in _POSTGRESQL_CONFLICTS
        or next(iter(error.args), None) in _MYSQL_CONFLICTS
        or getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")
    )


def get_atomic_aliases() -> list[str]:
    """Return the databases on which a transaction is open."""
    return [
        connection.alias
        for connection in connections.all(initialized_only=True)
        if connection.in_atomic_block
    ]


def disable_atomic_requests[V: Callable[..., Any]](view: V, aliases: Iterable[str]) -> V:
    """Exempt a view from ATOMIC_REQUESTS on these databases."""
    for alias in aliases:
        view = transaction.non_atomic_requests(alias)(view)
    return view


class Transaction:
    """A context manager that opens a transaction, or a savepoint, on several databases.

    The databases in `NON_ATOMIC_DATABASES` are left in autocommit.

    Args:
        aliases: The databases that join at once. The first of them commits last.
        joins_on_query: Whether any other database joins when the block first queries it.
        is_write: Whether SQLite's write lock is taken before the first query.
        rollback: Whether to roll back even if the block succeeds.
        report_error: Receives an exception of an `on_commit` callback, which is then not raised.
    """

    def __init__(
        self,
        aliases: Iterable[str] = (),
        *,
        joins_on_query: bool = False,
        is_write: bool = False,
        rollback: bool = False,
        report_error: Callable[[Exception], Any] | None = None,
    ) -> None:
        self._aliases, self._joins_on_query = aliases, joins_on_query
        self._is_write, self._rollback, self._report_error = is_write, rollback, report_error
        self._excluded = get_setting("NON_ATOMIC_DATABASES")
        self._joined: dict[str, Any] = {}
        self._locked_files: set[str] = set()
        self._failed: set[str] = set()
        """The databases whose latest statement raised."""

    def __enter__(self) -> Self:
        open_connections = [connections[alias] for alias in get_atomic_aliases()]
        self._outer_depths = {
            connection.alias: len(connection.savepoint_ids) for connection in open_connections
        }
        with ExitStack() as self._blocks:
            for alias in self._aliases:
                self.join(connections[alias])
            self._blocks = self._blocks.pop_all()
        self._wrapper = wrap_all_connections(self._execute) if self._joins_on_query else ExitStack()
        self._wrapper.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._wrapper.__exit__(None, None, None)
        if exception[0] is not None:
            self._blocks.__exit__(*exception)
            return
        with self._blocks:
            # Django would roll such a transaction back silently, and the call would report success.
            if not self._rollback and (aborted := self._get_aborted_aliases()):
                raise transaction.TransactionManagementError(
                    f"A query on the database {aborted[0]!r} failed, and the error was caught "
                    "outside an atomic() block. The transaction was rolled back."
                )

    @property
    def will_commit(self) -> bool:
        """False once a query has aborted the transaction, or `set_rollback()` has been called."""
        is_marked = any(connection.needs_rollback for connection in self._joined.values())
        return not (is_marked or self._get_aborted_aliases())

    def is_outermost(self, alias: str) -> bool:
        """Return whether the database had no transaction when the block began."""
        return alias not in self._outer_depths

    def join(self, connection: Any) -> bool:
        """Include a database before the block queries it. Returns False if it is excluded."""
        alias = connection.alias
        if alias in self._excluded:
            return False
        if alias in self._joined:
            return True
        self._joined[alias] = connection
        # The project's own atomic() may have begun already. It holds no state but a stack, so its
        # exit then releases this savepoint, and the exit of this block commits.
        self._blocks.enter_context(transaction.atomic(alias))
        savepoints = connection.savepoint_ids
        index = len(savepoints) - 1
        while index > self._outer_depths.get(alias, 0) and savepoints[index - 1] is None:
            savepoints[index - 1 : index + 1] = savepoints[index], None  # atomic(savepoint=False)
            index -= 1
        if self._rollback:
            self._blocks.callback(transaction.set_rollback, True, alias)
        elif self._report_error:
            self._blocks.callback(
                self._wrap_commit_callbacks, connection, len(connection.run_on_commit)
            )
        return True

    def _execute(self, execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
        connection = context["connection"]
        is_begin = get_sql_text(sql, context).startswith("BEGIN")
        if not is_begin and self.join(connection) and self._is_write:
            self._acquire_write_lock(connection)
        self._failed.add(connection.alias)
        result = execute(sql, params, many, context)
        self._failed.discard(connection.alias)
        return result

    def _acquire_write_lock(self, connection: Any) -> None:
        """SQLite waits for its write lock only in a transaction that has not read yet."""
        if connection.vendor != "sqlite" or not self.is_outermost(connection.alias):
            return
        file = str(connection.settings_dict["NAME"])
        if file in self._locked_files or any(connection.savepoint_ids):
            return
        raw = connection.connection
        raw.execute("COMMIT")  # The transaction is still empty.
        try:
            with connection.cursor() as cursor:
                cursor.execute("BEGIN IMMEDIATE")
        finally:
            if not raw.in_transaction:
                raw.execute("BEGIN")
        self._locked_files.add(file)

    def _get_aborted_aliases(self) -> list[str]:
        return [
            alias
            for alias, connection in self._joined.items()
            if connection.closed_in_transaction
            or (
                alias in self._failed
                and (connection.needs_rollback or connection.vendor == "postgresql")
            )
        ]

    def _wrap_commit_callbacks(self, connection: Any, start: int) -> None:
        connection.run_on_commit[start:] = [
            (
                savepoints,
                callback if is_robust else partial(self._run_callback, callback),
                is_robust,
            )
            for savepoints, callback, is_robust in connection.run_on_commit[start:]
        ]

    def _run_callback(self, callback: Callable[[], Any]) -> None:
        assert self._report_error
        try:
            callback()
        except Exception as error:
            self._report_error(error)


@contextmanager
def wrap_commit_callbacks(
    aliases: Iterable[str], wrap: Callable[[Callable[[], None]], Callable[[], None]]
) -> Iterator[None]:
    """Pass the block's `on_commit` callbacks, as one function for each database, through `wrap`."""
    starts = {alias: len(connections[alias].run_on_commit) for alias in aliases}
    yield
    for alias, start in starts.items():
        if callbacks := connections[alias].run_on_commit[start:]:
            del connections[alias].run_on_commit[start:]
            transaction.on_commit(wrap(partial(_run_callbacks, callbacks, alias)), alias)


def _run_callbacks(callbacks: list[Any], alias: str) -> None:
    for _, callback, is_robust in callbacks:
        try:
            callback()
        except Exception:
            if not is_robust:
                raise
            logger.exception("An on_commit() callback for the database %r failed", alias)
