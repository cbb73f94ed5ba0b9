"""Operations on the current thread's database connections."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connections
from django.db.models import QuerySet


def release_connections() -> None:
    """Release connections as at the end of a request, except those in a transaction."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()


@contextmanager
def open_separate_connection(alias: str, **overrides: Any) -> Iterator[Any]:
    """Replace the alias's connection with a new one, whose settings have the `overrides`."""
    original: Any = connections[alias]
    connection: Any = connections.create_connection(alias)
    connection.settings_dict = original.settings_dict | overrides
    if original.connection:  # Holding one pooled connection while waiting for another can hang.
        connection.settings_dict["OPTIONS"] = {
            name: value
            for name, value in original.settings_dict["OPTIONS"].items()
            if name != "pool"
        }
    if schema := getattr(original, "schema_name", None):
        connection.set_schema(schema)
    connections[alias] = connection
    try:
        yield connection
    finally:
        connections[alias] = original
        connection.close()


@contextmanager
def wrap_all_connections(wrapper: Callable[..., Any]) -> Iterator[None]:
    """Install one of Django's execute wrappers on every database."""
    wrapped = connections.all()
    for connection in wrapped:
        connection.execute_wrappers.append(wrapper)
    try:
        yield
    finally:
        for connection in wrapped:
            connection.execute_wrappers.remove(wrapper)


def get_sql_text(sql: Any, context: dict[str, Any]) -> str:
    """Return the text of an execute wrapper's `sql`, which may be one of psycopg's objects."""
    if hasattr(sql, "as_string"):
        return str(sql.as_string(context["connection"].connection))
    return sql.decode(errors="replace") if isinstance(sql, bytes) else str(sql)


def upsert(
    table: QuerySet[Any], rows: list[Any], fields: list[str], batch_size: int | None = None
) -> None:
    """Insert the rows. Where a row's id exists already, update only `fields`."""
    has_target = connections[table.db].features.supports_update_conflicts_with_target
    table.bulk_create(
        rows,
        batch_size=batch_size,
        update_conflicts=True,
        update_fields=fields,
        unique_fields=["id"] if has_target else None,
    )


def is_write_statement(sql: Any, context: dict[str, Any]) -> bool:
    return get_sql_text(sql, context).lstrip()[:6].upper() in ("INSERT", "UPDATE", "DELETE")
