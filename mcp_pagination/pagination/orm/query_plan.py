"""The queries that snapshot pagination needs: the first rows, the first keys, and rows by key."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from django.core.exceptions import EmptyResultSet

from mcp_pagination.db.dialects import Dialect
from mcp_pagination.pagination.orm.selection import Row, Selection
from mcp_pagination.pagination.orm.stability import StableFields

_KEY_BATCH_SIZE = 10_000


class QueryPlan(ABC):
    """A key identifies a row. It is one value or a tuple of values."""

    selection: Selection
    get_key: Callable[[Row], Any]
    key_width: int
    has_canonical_keys = True
    """Whether a row's key is identical in every statement. A group of "a" and "A" may differ."""
    can_repeat_keys = True
    """Whether one statement can return a key twice."""
    has_duplicate_rows = False
    """Whether repeated keys are separate rows, as in a UNION ALL of values."""
    max_row_count: int | None = None

    @property
    def max_key_count(self) -> int:
        """The maximum number of keys in one statement's condition."""
        return 10_000 if self.key_width == 1 else 200

    @abstractmethod
    def get_snapshot_reason(self, stable_fields: StableFields) -> str | None: ...

    @abstractmethod
    def get_identity_definition(self) -> str:
        """Return a string that changes whenever the same key would identify another row."""

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def fetch_first(self, limit: int) -> list[Row]: ...

    @abstractmethod
    def iter_keys(self, limit: int) -> Iterator[list[Any]]:
        """Yield the keys of the first `limit` rows in batches, from one statement."""

    @abstractmethod
    def fetch_rows_by_key(self, keys: list[Any]) -> list[Row]:
        """Return the rows that have `keys` and are currently in the queryset, in any order."""

    def map_rows_by_key(self, keys: list[Any]) -> dict[Any, Row]:
        rows = self.fetch_rows_by_key(keys)
        rows_by_key = dict(zip(map(self.get_key, rows), rows, strict=True))
        if not self.has_canonical_keys and not rows_by_key.keys() <= set(keys):
            # The database returned another representation of some key, so query each missing one.
            for key in set(keys) - rows_by_key.keys():
                rows_by_key.update((key, row) for row in self.fetch_rows_by_key([key]))
        return rows_by_key


def build_key_condition(
    columns: Sequence[str], keys: list[Any], dialect: Dialect
) -> tuple[str, list[Any]]:
    """Return the SQL and parameters of the condition that `columns` equal one of `keys`."""
    if len(columns) == 1:
        values = [key for key in keys if key is not None] if None in keys else keys
        in_clause, params = dialect.build_in_clause(values)
        conditions = [f"{columns[0]} {in_clause}"] if values else []
        conditions += [f"{columns[0]} IS NULL"] if len(values) < len(keys) else []
    else:
        params = [value for key in keys for value in key if value is not None]
        conditions = [
            " AND ".join(
                f"{column} IS NULL" if value is None else f"{column} = %s"
                for column, value in zip(columns, key, strict=True)
            )
            for key in keys
        ]
    return f"({' OR '.join(conditions)})", list(params)


def stream_keys(
    build_statement: Callable[[], tuple[str, Any]], indexes: Sequence[int], dialect: Dialect
) -> Iterator[list[Any]]:
    """Execute a statement, and yield batches of the keys at the column `indexes` of its rows."""
    try:
        sql, params = build_statement()
    except EmptyResultSet:
        return
    get_key = itemgetter(*indexes)
    with dialect.open_streaming_cursor() as cursor:
        cursor.execute(sql, params)
        while rows := cursor.fetchmany(_KEY_BATCH_SIZE):
            yield list(map(get_key, rows))
