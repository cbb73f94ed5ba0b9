"""Finds the rows that the database deletes or changes with their parent, without a signal."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import batched
from typing import Any

from django.db import models

_BATCH_SIZE = 900
# Django 6.0 has none of these.
_DB_CASCADE, *_DB_UPDATE_ACTIONS = (
    getattr(models, name, NotImplemented)
    for name in ("DB_CASCADE", "DB_SET_NULL", "DB_SET_DEFAULT")
)


class DatabaseCascades:
    """The chains of `on_delete=DB_...` foreign keys that end at one model."""

    def __init__(self, model: Any) -> None:
        self._model = model._meta.concrete_model
        self.foreign_keys: dict[Any, list[Any]] = defaultdict(list)
        """The foreign keys of the chains, by the model that they refer to."""
        self._add_foreign_keys(self._model, (_DB_CASCADE, *_DB_UPDATE_ACTIONS))

    def _add_foreign_keys(self, model: Any, actions: tuple[Any, ...]) -> None:
        for field in model._meta.concrete_fields:
            if field.remote_field and field.remote_field.on_delete in actions:
                parent = field.related_model._meta.concrete_model
                if field not in self.foreign_keys[parent]:
                    self.foreign_keys[parent].append(field)
                    self._add_foreign_keys(parent, (_DB_CASCADE,))

    def iter_affected(self, instance: models.Model, using: str) -> Iterator[models.Model]:
        """Yield each row of the model that deleting `instance` will delete or change."""
        pending = [
            (model, [instance]) for model in self.foreign_keys if isinstance(instance, model)
        ]
        visited: set[tuple[Any, Any]] = set()
        while pending:
            model, parents = pending.pop()
            for field in self.foreign_keys.get(model, ()):
                for batch in batched(parents, _BATCH_SIZE, strict=False):
                    queryset = field.model._base_manager.using(using).filter(
                        (f"{field.name}__in", batch)
                    )
                    children = [row for row in queryset if (field, row.pk) not in visited]
                    visited.update((field, row.pk) for row in children)
                    if issubclass(self._model, field.model):
                        yield from children
                    if children and field.remote_field.on_delete is _DB_CASCADE:
                        pending.append((field.model, children))
