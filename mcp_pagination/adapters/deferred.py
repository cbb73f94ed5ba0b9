"""A placeholder that shows whether a project's rule depends on the row or on the arguments."""

from collections.abc import Callable
from typing import NoReturn


class DeferredValueAccessed(BaseException):
    """A permission check accessed a value that is only available during a call."""


def raise_deferred_access(*args: object) -> NoReturn:
    raise DeferredValueAccessed


class DeferredValue:
    """A placeholder for the object or the arguments of a call. Any access to it raises."""

    __getattribute__ = __getitem__ = __contains__ = __iter__ = __eq__ = __str__ = (
        raise_deferred_access
    )
    __hash__ = raise_deferred_access


def is_possibly_permitted(permission_check: Callable[[], object]) -> bool:
    """Return True if `permission_check()` passes or accesses a `DeferredValue`."""
    try:
        return bool(permission_check())
    except DeferredValueAccessed:
        return True
