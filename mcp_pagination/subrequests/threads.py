"""Runs a subrequest in a worker thread, so that middleware cannot clear the outer thread-locals."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, lru_cache
from threading import local
from types import ModuleType
from typing import Any

from asgiref.sync import _restore_context
from django.db import connections
from django.db.utils import load_backend

from mcp_pagination.db.transactions import Transaction, get_atomic_aliases


def run_in_thread[T](
    callback: Callable[[], T], shared_connections: Sequence[Any], *, rollback: bool
) -> T:
    """Return `callback()`, run in a new thread that uses `shared_connections`.

    If `rollback` is True, its changes on those connections are rolled back.
    """

    def run_with_connections() -> T:
        for connection in shared_connections:
            connections[connection.alias] = connection
        try:
            return callback()
        finally:
            for connection in connections.all(initialized_only=True):
                if connection not in shared_connections:
                    connection.close()

    # In an open transaction, the callback gets a savepoint that an error rolls back.
    aliases = () if rollback else get_atomic_aliases()
    with (
        _share_connections(shared_connections, keep_open=rollback),
        Transaction(aliases, joins_on_query=rollback, rollback=rollback),
        ThreadPoolExecutor(1) as pool,
    ):
        return pool.submit(run_with_connections).result()


def bind_thread_state[T](callback: Callable[[], T]) -> Callable[[], T]:
    """Wrap `callback` so that another thread runs it with this thread's context and thread-locals.

    A WSGI wrapper or an authentication class may have stored the tenant in either.
    """
    context = copy_context()
    local_states = [
        (thread_local, dict(vars(thread_local)))
        for thread_local in _find_thread_locals(len(sys.modules))
    ]

    def run_with_state() -> T:
        _restore_context(context)  # Unlike Context.run(), it carries asgiref's Local values over.
        for thread_local, attributes in local_states:
            vars(thread_local).update(attributes)
        return callback()

    return run_with_state


@lru_cache(maxsize=1)
def _find_thread_locals(module_count: int) -> list[local]:
    """Return the `threading.local` objects that are module globals or class attributes."""
    # type() and this lookup of __dict__ evaluate no lazy object or lazy module.
    modules = (
        module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)
    )
    values = [
        value
        for module in modules
        for value in list(object.__getattribute__(module, "__dict__").values())
    ]
    classes = {id(value): value for value in values if issubclass(type(value), type)}.values()
    values += [
        value
        for cls in classes
        if cls.__module__ != "asgiref.sync"
        for value in list(vars(cls).values())
    ]
    return list({id(value): value for value in values if issubclass(type(value), local)}.values())


@contextmanager
def _share_connections(shared_connections: Sequence[Any], *, keep_open: bool) -> Iterator[None]:
    """On exit, revert what tenancy middleware stored on a connection or in its settings."""
    states = [
        (dict(vars(connection)), dict(connection.settings_dict))
        for connection in shared_connections
    ]
    for connection in shared_connections:
        connection.inc_thread_sharing()
        if keep_open or connection.in_atomic_block:
            connection.close = lambda: None
    try:
        yield
    finally:
        for connection, (attributes, settings_dict) in zip(shared_connections, states, strict=True):
            connection.dec_thread_sharing()
            _restore_connection(connection, attributes, settings_dict)


def _restore_connection(
    connection: Any, attributes: dict[str, Any], settings_dict: dict[str, Any]
) -> None:
    state, has_changed_settings = vars(connection), connection.settings_dict != settings_dict
    is_reconnected = connection.connection is not attributes["connection"]
    # Connecting adds attributes that the backend needs.
    for name in ({"close"} if is_reconnected else state.keys()) - attributes.keys():
        state.pop(name, None)
    state |= {name: attributes[name] for name in attributes.keys() - _get_backend_attributes()}
    if has_changed_settings:
        connection.settings_dict.update(settings_dict)
        if is_reconnected:
            connection.close()


@cache
def _get_backend_attributes() -> set[str]:
    """Return the attributes in which Django tracks the connection and its transaction."""
    connection = load_backend("django.db.backends.dummy").DatabaseWrapper({})
    return set(vars(connection)) - {"settings_dict"}
