"""What differs between database vendors: reading and comparing keys, timeouts and isolation.

Django's converters round and reinterpret values, so sort keys bypass them in both directions.
"""

import math
import re
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Literal

from django.db import models
from django.db.models.functions import Collate

from mcp_pagination.db.fields import get_value_field, is_column

_SQLITE_STEP_COUNT = 50_000
_SQLITE_MAX_STEP_SECONDS = 0.05
_column_types: dict[tuple[str, str], dict[str, str]] = {}


class Dialect:
    """The default for an unknown vendor: values are not converted, and no keyset is used."""

    indexes_null_placement = False
    ends_indexes_with_key = False
    ties_as_ranges: Literal["last", "all"] | None = None
    """Which ties become `a >= x AND a <= x`, and stay in ORDER BY to select the index."""

    has_transactional_timeout = False
    """Whether the timeout lasts only until its transaction or savepoint ends."""
    trigger_sql: str | None = None
    """Finds a trigger of the table in its parameter. None if a trigger cannot update its table."""
    isolation_level_sql: str | None = None
    """A query whose second column is the current transaction's isolation level."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def get_select_sql(self, sql: str, expression: Any) -> str:
        """Return SQL that selects a value which, sent back, compares as equal to the original."""
        return sql

    def get_comparison_sql(self, sql: str, expression: Any) -> str:
        """Return the SQL to compare such a value with."""
        return sql

    def is_rounded_in_result(self, expression: Any) -> bool:
        """Return whether the value may have more digits inside its query than in the result."""
        return False

    def get_bound_sql(self, value: Any) -> str:
        """Return the SQL for the value that a key must exceed if the earlier keys are tied."""
        return "%s"

    def build_in_clause(self, values: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        """Return the SQL that follows a column to test that it has one of the values."""
        if set(map(type, values)) == {int}:
            return f"IN ({','.join(map(str, values))})", ()  # Far cheaper than as parameters.
        return f"IN ({', '.join(['%s'] * len(values))})", values

    def get_size_sql(self, sql: str, field: Any) -> str | None:
        """Return SQL for a value's size in bytes."""
        return None

    def get_digest_sql(self, sql: str, expression: Any, columns: Sequence[Any]) -> str | None:
        """Return SQL for a hexadecimal SHA-256 that is equal just for values that compare equal."""
        return None

    def can_seek(self, column: Any) -> bool:
        """Return whether the column is known to compare as it sorts, and to read back exactly."""
        return False

    def open_streaming_cursor(self) -> Any:
        """Return a cursor that does not build all of its rows as Python objects at once."""
        return self.connection.cursor()

    def get_column_type(self, column: Any) -> str:
        """Return the column's real type. A model from inspectdb may declare another."""
        table = column.target.model._meta.db_table
        if not (types := _column_types.get((self.connection.alias, table))):
            with self.connection.cursor() as cursor:
                cursor.execute(
                    *self.build_column_types_query(self.connection.ops.quote_name(table))
                )
                types = {name.lower(): str(kind) for name, kind, *_ in cursor.fetchall()}
            _column_types[self.connection.alias, table] = types
        return types.get(str(column.target.column).lower(), "")

    def build_column_types_query(self, table: str) -> tuple[str, Any]:
        return "", None

    def set_timeout(self, milliseconds: int) -> None:
        """Limit each statement from now on, unless the project's own timeout is lower."""

    def start_statement(self) -> None:
        """Prepare the timeout for the next statement."""

    def restore_timeout(self) -> None:
        """Restore the timeout that the connection had before `set_timeout`."""

    def execute_raw(self, sql: str, *params: object) -> Any:
        """Return a statement's first row. It bypasses Django's wrappers and query log."""
        raw = self.connection.connection
        with self.connection.wrap_database_errors, closing(raw.cursor()) as cursor:
            cursor.execute(sql, params)
            return cursor.fetchone() if cursor.description else None


class PostgreSQL(Dialect):
    indexes_null_placement = True
    has_transactional_timeout = True  # So that a pooler's other clients never get it.
    trigger_sql = "SELECT 1 FROM pg_trigger WHERE tgrelid = to_regclass(%s) AND NOT tgisinternal"
    isolation_level_sql = "SELECT 1, current_setting('transaction_isolation')"
    _original_timeout: str | None = None
    # Given `a = x AND id > y ORDER BY id`, the planner may scan the primary key's index.
    # A scan cannot stop early on the column after a range, so only the last tie is one.
    ties_as_ranges = "last"

    def get_select_sql(self, sql: str, expression: Any) -> str:
        field = get_value_field(expression)
        if isinstance(field, models.IntegerField) and is_column(expression):
            return sql
        if isinstance(field, models.DateField):
            # Its text may name an ambiguous zone, like IST. As a subquery, it waits for the sort.
            return f"(SELECT to_json({sql}) #>> '{{}}')"
        if isinstance(field, models.FloatField):  # Its text is rounded if extra_float_digits is 0.
            digits = f"to_char({sql}::float8, '9.9999999999999999EEEE')"
            return f"CASE WHEN {sql}::text::float8 = {sql} THEN {sql}::text ELSE {digits} END"
        # A literal with no type takes the type of what it is compared with.
        return f"{sql}::text"

    def get_bound_sql(self, value: Any) -> str:
        # If it sees that few ids are left, the planner would read them all by primary key and sort.
        return "(SELECT %s)" if isinstance(value, int) else "%s"

    def build_in_clause(self, values: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        if set(map(type, values)) == {int}:
            return f"= ANY('{{{','.join(map(str, values))}}}')", ()
        return super().build_in_clause(values)

    def get_size_sql(self, sql: str, field: Any) -> str:
        if isinstance(field, models.CharField | models.TextField):
            return f"octet_length({sql}::text)"
        return (
            f"CASE WHEN pg_column_compression({sql}) IS NULL THEN pg_column_size({sql}) "
            f"ELSE octet_length({sql}::text) END"
        )

    def get_digest_sql(self, sql: str, expression: Any, columns: Sequence[Any]) -> str | None:
        is_citext = any(self.get_column_type(column) == "citext" for column in columns)
        if is_citext or _has_custom_collation(expression, columns):
            return None
        return f"encode(sha256(convert_to({sql}::text, 'UTF8')), 'hex')"

    def can_seek(self, column: Any) -> bool:
        kind = self.get_column_type(column)
        if kind in ("date", "timestamp", "timestamptz"):
            return isinstance(get_value_field(column), models.DateField)
        return kind in (
            "int2",
            "int4",
            "int8",
            "numeric",
            "bool",
            "uuid",
            "time",
            "text",
            "varchar",
        )

    def build_column_types_query(self, table: str) -> tuple[str, Any]:
        sql = "SELECT attname, typname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid"
        return f"{sql} WHERE attrelid = to_regclass(%s)", [table]

    def set_timeout(self, milliseconds: int) -> None:
        original, _ = self.execute_raw(
            "SELECT original, set_config('statement_timeout', LEAST(%s::int, "
            "NULLIF(extract(epoch FROM original::interval) * 1000, 0)::int)::text, true) "
            "FROM current_setting('statement_timeout') original",
            milliseconds,
        )
        self._original_timeout = self._original_timeout or original

    def restore_timeout(self) -> None:
        if self._original_timeout:
            sql = "SELECT set_config('statement_timeout', %s, true)"
            self.execute_raw(sql, self._original_timeout)


class SQLite(Dialect):
    trigger_sql = (
        """SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND '"' || tbl_name || '"' = %s"""
    )
    ends_indexes_with_key = True
    _original_timeout: int | None = None

    def get_select_sql(self, sql: str, expression: Any) -> str:
        # Unary plus changes nothing, but hides the declared type from the driver's converters.
        return f"+{sql}"

    def get_size_sql(self, sql: str, field: Any) -> str:
        return f"length(CAST({sql} AS BLOB))"

    def get_digest_sql(self, sql: str, expression: Any, columns: Sequence[Any]) -> str | None:
        return None if _has_custom_collation(expression, columns) else f"SHA256(hex({sql}))"

    def can_seek(self, column: Any) -> bool:
        return True  # It has one order over all values, which sorting and comparing both use.

    def set_timeout(self, milliseconds: int) -> None:
        if self._original_timeout is None:
            (self._original_timeout,) = self.execute_raw("PRAGMA busy_timeout")
            self.connection.connection.set_progress_handler(self._is_timed_out, _SQLITE_STEP_COUNT)
        self._seconds = milliseconds / 1000
        self.execute_raw(f"PRAGMA busy_timeout = {milliseconds}")

    def start_statement(self) -> None:
        self._elapsed, self._checked_at = 0.0, time.monotonic()

    def restore_timeout(self) -> None:
        self.connection.connection.set_progress_handler(None, 0)
        self.execute_raw(f"PRAGMA busy_timeout = {self._original_timeout}")

    def _is_timed_out(self) -> bool:
        # A statement stays open while iterator() yields rows, and that time is not SQLite's.
        now = time.monotonic()
        self._elapsed += min(now - self._checked_at, _SQLITE_MAX_STEP_SECONDS)
        self._checked_at = now
        return self._elapsed > self._seconds


class MySQL(Dialect):
    ends_indexes_with_key = True
    isolation_level_sql = (
        "SHOW VARIABLES WHERE Variable_name IN ('transaction_isolation', 'tx_isolation')"
    )
    _original_timeouts: dict[str, float] | None = None

    def get_select_sql(self, sql: str, expression: Any) -> str:
        if isinstance(get_value_field(expression), models.DateField | models.TimeField):
            return f"CAST({sql} AS CHAR)"
        return self.get_comparison_sql(sql, expression)

    def get_comparison_sql(self, sql: str, expression: Any) -> str:
        field = get_value_field(expression)
        if isinstance(field, models.JSONField):
            return f"CAST({sql} AS BINARY)"
        may_differ_from_model = isinstance(
            field, models.FloatField | models.TextField | models.BooleanField
        )
        if may_differ_from_model and is_column(expression):
            # A FLOAT is shown with six digits, and a BIT as bytes that compare as 0.
            is_inexact = self.get_column_type(expression).startswith(("float", "bit"))
        else:
            is_inexact = isinstance(field, models.FloatField)
        return f"CAST({sql} AS DOUBLE)" if is_inexact else sql

    def is_rounded_in_result(self, expression: Any) -> bool:
        numbers = (
            models.IntegerField,
            models.DecimalField,
            models.FloatField,
            models.DurationField,
        )
        return not is_column(expression) and isinstance(get_value_field(expression), numbers)

    def get_size_sql(self, sql: str, field: Any) -> str:
        return f"LENGTH({sql})"

    def get_digest_sql(self, sql: str, expression: Any, columns: Sequence[Any]) -> str:
        if not isinstance(get_value_field(expression), models.CharField | models.TextField):
            return f"SHA2({sql}, 256)"
        # The collation decides whether letter case and trailing spaces matter.
        trimmed = f"IF({sql} = RTRIM({sql}), RTRIM({sql}), {sql})"
        return f"COALESCE(SHA2(WEIGHT_STRING({trimmed}), 256), SHA2({sql}, 256))"

    def can_seek(self, column: Any) -> bool:
        # Text sorts by a prefix of its sort key but compares whole, an ENUM sorts by its index
        # but compares as text, and a TIMESTAMP is read in a zone that may repeat an hour.
        kind, field = self.get_column_type(column), get_value_field(column)
        if isinstance(field, models.UUIDField):
            return kind in ("uuid", "char(32)")
        if re.match(r"(date|datetime|time)\b", kind):
            return isinstance(field, models.DateField | models.TimeField)
        return bool(re.match(r"(tiny|small|medium|big)?int\b|decimal\b", kind))

    def open_streaming_cursor(self) -> Any:
        connection = self.connection
        connection.ensure_connection()
        unbuffered = connection.connection.cursor(connection.Database.cursors.SSCursor)
        return connection._prepare_cursor(unbuffered)

    def build_column_types_query(self, table: str) -> tuple[str, Any]:
        return f"SHOW COLUMNS FROM {table}", None

    def set_timeout(self, milliseconds: int) -> None:
        values = self.get_timeout_variables(milliseconds)
        if (original := self._original_timeouts) is None:
            row = self.execute_raw(f"SELECT {', '.join(f'@@{name}' for name in values)}")
            original = self._original_timeouts = dict(zip(values, row, strict=True))
        self._set_variables({name: min(v, original[name] or v) for name, v in values.items()})

    def restore_timeout(self) -> None:
        if self._original_timeouts:
            self._set_variables(self._original_timeouts)

    def get_timeout_variables(self, milliseconds: int) -> dict[str, float]:
        """MySQL's statement timeout covers only SELECT, so lock waits get their own."""
        lock_waits = ("innodb_lock_wait_timeout", "lock_wait_timeout")
        seconds = math.ceil(milliseconds / 1000)
        return {"max_execution_time": milliseconds, **dict.fromkeys(lock_waits, seconds)}

    def _set_variables(self, values: dict[str, float]) -> None:
        self.execute_raw(f"SET {', '.join(f'{name} = %s' for name in values)}", *values.values())


class MariaDB(MySQL):
    # Given `a = x AND b > y`, the planner may read the index from the first row with that `a`.
    # MySQL must not get this form: it returns such a range ascending, whatever ORDER BY says.
    ties_as_ranges = "all"

    def get_timeout_variables(self, milliseconds: int) -> dict[str, float]:
        return {"max_statement_time": milliseconds / 1000}


def get_dialect(connection: Any) -> Dialect:
    if connection.vendor == "mysql":
        # `mysql_server_info` may run a query, which would recurse inside an execute wrapper.
        version = (
            raw.get_server_info()
            if (raw := connection.connection)
            else connection.mysql_server_info
        )
        return (MariaDB if "mariadb" in version.lower() else MySQL)(connection)
    return {"postgresql": PostgreSQL, "sqlite": SQLite}.get(connection.vendor, Dialect)(connection)


def _has_custom_collation(expression: Any, columns: Sequence[Any]) -> bool:
    """Under such a collation, texts with different bytes may be equal."""
    parts = expression.flatten() if hasattr(expression, "flatten") else [expression]
    return any(isinstance(part, Collate) for part in parts) or any(
        getattr(column.target, "db_collation", None) for column in columns
    )
