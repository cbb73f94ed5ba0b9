"""Finds the write databases, and routes a write's reads to them in place of a replica."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connections, router

_locked_models: ContextVar[set[Any] | None] = ContextVar("mcp_locked_models", default=None)
"""None outside `read_from_primary`. Inside it, the models that the call has locked a row of."""


def get_write_aliases() -> list[str]:
    """Return the default database, and each that a router writes to or that has ATOMIC_REQUESTS."""
    configured = connections.settings
    if len(configured) == 1:
        return [DEFAULT_DB_ALIAS]
    routed = set(map(_get_write_alias, apps.get_models())) if router.routers else ()
    return [
        alias
        for alias, options in configured.items()
        if alias == DEFAULT_DB_ALIAS or alias in routed or options["ATOMIC_REQUESTS"]
    ]


def get_primary_alias(model: Any, **hints: Any) -> str | None:
    """Return the database that the model's replicas copy, or None if it may have none.

    An unmanaged table may exist only where a router reads it, unless the call is writing to it.
    """
    is_written = model._meta.managed or model in (_locked_models.get() or ())
    return _get_write_alias(model, **hints) if is_written else None


def mark_as_written(model: Any) -> None:
    """Read this model from its write database for the rest of the call, even if it is unmanaged."""
    if (models := _locked_models.get()) is not None:
        models.add(model)


@contextmanager
def read_from_primary() -> Iterator[None]:
    """Route the block's reads to the write databases. An explicit `using()` is not changed."""
    # Django has no per-request routing, so a router goes first that is inactive elsewhere.
    if router.routers and router.routers[0] is not _PRIMARY_ROUTER:
        router.routers = [_PRIMARY_ROUTER, *router.routers]
    with _locked_models.set(set()):
        yield


class _PrimaryRouter:
    def db_for_read(self, model: Any, **hints: Any) -> str | None:
        return None if _locked_models.get() is None else get_primary_alias(model, **hints)


_PRIMARY_ROUTER = _PrimaryRouter()


def _get_write_alias(model: Any, **hints: Any) -> str | None:
    try:
        alias = router.db_for_write(model, **hints)
    except Exception:  # Some routers forbid writes by raising.
        return None
    return alias if alias in connections else None
