"""Row locks, which serialize the calls that read a row and then write it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import batched
from typing import Any

from django.db import (
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    connections,
    router,
    transaction,
)
from django.db.models import Model, QuerySet

from mcp_pagination.db.routing import mark_as_written
from mcp_pagination.db.transactions import WriteConflict, is_conflict

_BATCH_SIZE = 1_000


class StaleSnapshot(WriteConflict):
    """A row changed after a REPEATABLE READ transaction began. A new transaction would succeed."""


class RowLocks:
    """The rows that one call has locked. The database releases them when its transaction ends."""

    def __init__(self) -> None:
        self._keys: dict[tuple[str, Any], set[Any]] = defaultdict(set)

    def lock_queryset(self, queryset: QuerySet[Any]) -> list[Any]:
        """Lock the rows that the queryset has now, and return their primary keys."""
        mark_as_written(queryset.model)
        # By key, as FOR UPDATE rejects or also locks joins, aggregates and DISTINCT.
        keys = list(queryset.order_by().prefetch_related(None).values_list("pk", flat=True))
        self._lock(queryset.model, keys, queryset.select_for_update().db)
        return keys

    def get_locked_object[T](self, get_object: Callable[[], T], obj: T | None = None) -> T:
        """Return the result of `get_object()`, as it is once its row is locked.

        A first call, or `obj` in its place, only identifies and authorizes the row.
        """
        obj = get_object() if obj is None else obj
        while isinstance(obj, Model) and self._lock_object(obj):
            stale, obj = obj, get_object()
            if obj is stale:  # It is cached, as `request.user` is.
                stale.refresh_from_db(using=router.db_for_write(type(stale), instance=stale))
        return obj

    def _lock_object(self, obj: Model) -> bool:
        # Not `obj.pk`, which DRF's TokenProxy overrides.
        model, values = type(obj), [getattr(obj, field.attname) for field in obj._meta.pk_fields]
        if obj._state.adding:
            return False
        mark_as_written(model)
        key = tuple(values) if len(values) > 1 else values[0]
        return self._lock(model, [key], router.db_for_write(model, instance=obj))

    def _lock(self, model: Any, keys: Iterable[Any], alias: str) -> bool:
        """Return whether any of the rows was not locked before."""
        model, connection = model._meta.concrete_model, connections[alias]
        new_keys = set(keys) - self._keys[alias, model]
        self._keys[alias, model] |= new_keys
        if not (new_keys and connection.in_atomic_block):
            return False
        if not connection.features.has_select_for_update:
            # Any statement takes SQLite's one write lock. The comment stops django-cacheops from
            # answering this transaction's reads, as a real FOR UPDATE does.
            with connection.cursor() as cursor:
                cursor.execute("SELECT 1 /* FOR UPDATE */")
            return True
        # All calls lock in one order, parent tables first, so that they do not deadlock.
        for table_model in (*reversed(model._meta.all_parents), model):
            for batch in batched(sorted(new_keys), _BATCH_SIZE, strict=False):
                rows = QuerySet[Any](table_model, using=alias).filter(pk__in=batch).order_by("pk")
                _lock_rows(rows, connection)
        return True


def _lock_rows(rows: QuerySet[Any], connection: Any) -> None:
    # `no_key` is the lock that an UPDATE takes. It does not block inserts that refer to the row.
    locking = rows.select_for_update(no_key=connection.features.has_select_for_no_key_update)
    try:
        if connection.vendor == "mysql" and connection.isolation_level != "read committed":
            # InnoDB locks the latest version of a row, but goes on reading the snapshot's.
            if list(locking.values_list()) != list(rows.values_list()):
                raise StaleSnapshot
        elif rows.model._meta.managed:
            list(locking.values_list("pk"))
        else:
            _lock_unless_view(locking)
    except OperationalError as error:
        if is_conflict(error):
            raise StaleSnapshot from error
        raise


def _lock_unless_view(locking: QuerySet[Any]) -> None:
    """An unmanaged model may be a view with no rows to lock, or a table that is only readable."""
    with suppress(NotSupportedError, ProgrammingError), transaction.atomic(locking.db):
        list(locking.values_list("pk"))
