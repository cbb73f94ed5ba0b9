"""Reads ORM paths from objects that are already in memory."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Model


def read_path(obj: object, path: str) -> Any:
    """Return the value that `values(path)` would select, read from an object or a mapping."""
    if isinstance(obj, Mapping) and path in obj:
        return obj[path]
    for name in path.split("__"):
        if obj is not None:
            obj = obj[name] if isinstance(obj, Mapping) else getattr(obj, name)
    return obj.pk if isinstance(obj, Model) else obj
