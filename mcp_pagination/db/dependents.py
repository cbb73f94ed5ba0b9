"""Finds what else depends on a row: the rows that refer to it, and triggers."""

from collections import Counter
from collections.abc import Collection
from itertools import batched
from typing import Any

from django.db import connections
from django.db.models import ManyToOneRel, Model

from mcp_pagination.db.dialects import get_dialect


def count_dependents(model: type[Model], keys: Collection[Any]) -> dict[str, int]:
    """Return the number of rows that refer to those with these primary keys, by foreign key."""
    relations: Any = model._meta.get_fields(include_hidden=True)
    counts: Counter[str] = Counter()
    for relation in relations:
        if isinstance(relation, ManyToOneRel) and (meta := relation.related_model._meta).managed:
            name = relation.field.name
            for batch in batched(keys, 900, strict=False):
                rows = meta.base_manager.filter((f"{name}__pk__in", batch))
                counts[f"{meta.label}.{name}"] += rows.count()
    return dict(+counts)


def has_triggers(model: type[Model], alias: str) -> bool:
    """Return whether the database may change other rows of the table when one row is saved."""
    connection = connections[alias]
    if not (sql := get_dialect(connection).trigger_sql):
        return False
    with connection.cursor() as cursor:
        cursor.execute(sql, [connection.ops.quote_name(model._meta.db_table)])
        return cursor.fetchone() is not None
