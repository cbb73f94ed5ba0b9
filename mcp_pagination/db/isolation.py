"""Lets the app's own queries see the latest commits, whatever the project's isolation level."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from django.db import DatabaseError, connections, transaction

from mcp_pagination.conf import get_setting
from mcp_pagination.db.connections import open_separate_connection
from mcp_pagination.db.dialects import get_dialect
from mcp_pagination.db.timeouts import limit_queries
from mcp_pagination.db.transactions import Transaction, is_conflict

_MAX_WRITE_SECONDS = 5


def read_latest_commits(alias: str) -> AbstractContextManager[object]:
    """Run the block on a separate connection if the current transaction reads a snapshot."""
    connection = connections[alias]
    if not (connection.in_atomic_block and (sql := get_dialect(connection).isolation_level_sql)):
        return nullcontext()
    with connection.cursor() as cursor:
        cursor.execute(sql)
        _, level = cursor.fetchone()
    return nullcontext() if level.lower().startswith("read") else open_separate_connection(alias)


def write_app_tables(alias: str, write: Callable[[], object]) -> None:
    """Call `write` in a transaction with a short timeout. After a conflict, call it once more.

    The app's writes are correct under READ COMMITTED, so the second attempt uses that level.
    """
    try:
        with _limit_write(alias):
            write()
    except DatabaseError as error:
        if connections[alias].vendor == "sqlite" or not is_conflict(error):
            raise
        with open_separate_connection(alias) as connection, transaction.atomic(alias):
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            with _limit_write(alias):
                write()


@contextmanager
def _limit_write(alias: str) -> Iterator[None]:
    seconds = min(get_setting("QUERY_TIMEOUT") or _MAX_WRITE_SECONDS, _MAX_WRITE_SECONDS)
    with (
        Transaction([alias], joins_on_query=True, is_write=True) as enclosing,
        limit_queries(seconds, enclosing),
    ):
        yield
