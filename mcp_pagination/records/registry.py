"""The models of one server, by the names that the record tools take."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, count
from typing import Protocol

from django.db.models import Model

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.utils.parsing import normalize_unicode
lazy from mcp_pagination.adapters.admin.adapter import AdminAdapter


class AdapterProvider(Protocol):
    """An admin site or a router, whose adapters are created on first use."""

    def create_adapters(self) -> Iterable[ModelAdapter]: ...

    def get_configuration_errors(self) -> Iterable[str]: ...


class ModelRegistry:
    def __init__(self, server: str) -> None:
        self.server = server
        self.providers: list[AdapterProvider] = []
        self._declared_adapters: dict[str, ModelAdapter] = {}

    def add(self, adapter: ModelAdapter) -> None:
        """Add a model that is registered by itself. It overrides a provider's entry."""
        names = adapter.candidate_names
        is_repeated = any(adapter.replaces(other) for other in self._declared_adapters.values())
        self._assign_name(
            adapter, [adapter.key, *names] if is_repeated else names, self._declared_adapters
        )
        self._clear_cache()

    def add_provider(self, provider: AdapterProvider) -> None:
        self.providers.append(provider)
        self._clear_cache()

    @cached_property
    def adapters(self) -> list[ModelAdapter]:
        """Every model, ordered by name."""
        adapters = dict(self._declared_adapters)
        for adapter in (*provider.create_adapters() for provider in self.providers):
            overrides = [
                other for other in self._declared_adapters.values() if other.replaces(adapter)
            ]
            if overrides:
                overrides[0].aliases.append(adapter.key)
            else:
                adapter.is_automatic = True
                self._assign_name(adapter, adapter.candidate_names, adapters)
        return [adapters[name] for name in sorted(adapters)]

    def get_candidates(self, name: str) -> Iterator[list[ModelAdapter]]:
        """Yield the model with this name, and then those that have it as a key or a label."""
        for adapters_by_name in self._indexes:
            yield adapters_by_name.get(normalize_unicode(name).casefold(), [])

    def get_related_adapter(self, origin: ModelAdapter, model: type[Model]) -> ModelAdapter | None:
        """Return the admin that a step from `origin` to `model` goes through."""
        adapters = self._admins_by_model.get(model, [])
        site = origin.registration.site if isinstance(origin, AdminAdapter) else None
        declared = [adapter for adapter in adapters if not adapter.is_automatic]
        on_same_site = [adapter for adapter in adapters if adapter.registration.site == site]
        return next(iter(declared or on_same_site or adapters), None)

    @cached_property
    def _indexes(self) -> list[dict[str, list[ModelAdapter]]]:
        by_alias: dict[str, list[ModelAdapter]] = defaultdict(list)
        for adapter in self.adapters:
            labels = [adapter.model._meta.label] if adapter.model else []
            for alias in {name.casefold() for name in (*adapter.aliases, *labels)}:
                by_alias[alias].append(adapter)
        return [{adapter.name.casefold(): [adapter] for adapter in self.adapters}, by_alias]

    @cached_property
    def _admins_by_model(self) -> dict[type[Model], list[AdminAdapter]]:
        admins = defaultdict(list)
        for adapter in dict.fromkeys([*self._declared_adapters.values(), *self.adapters]):
            if isinstance(adapter, AdminAdapter):
                admins[adapter.model].append(adapter)
        return admins

    def _assign_name(
        self, adapter: ModelAdapter, names: Sequence[str], adapters: dict[str, ModelAdapter]
    ) -> None:
        candidates = chain(names, (f"{names[-1]}-{number}" for number in count(2)))
        name = next(name for name in candidates if name.casefold() not in adapters)
        adapter.assign_name(self.server, name)
        adapters[name.casefold()] = adapter

    def _clear_cache(self) -> None:
        for name in ("adapters", "_indexes", "_admins_by_model"):
            vars(self).pop(name, None)
