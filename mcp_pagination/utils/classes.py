"""Subclasses of a project's own classes."""

from functools import lru_cache


@lru_cache(maxsize=4_096)
def create_subclass(bases: tuple[type, ...]) -> type:
    """Return a subclass of the last of `bases`, named after it. The others are mixins.

    An instance's `__class__` is still that base, so that `super(self.__class__, self)` terminates.
    """
    base = bases[-1]
    attributes = {"__class__": base, "__module__": base.__module__, "__doc__": base.__doc__}
    return type(base.__name__, bases, attributes)
