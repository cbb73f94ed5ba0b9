"""The protocol's lists. Each contains the functions of one kind, followed by its sources."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
from django.db import Error as DatabaseError

from mcp_pagination.catalog.access import is_item_allowed
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.functions import RegisteredItem
from mcp_pagination.catalog.items import Item, ItemProvider, build_item_key, build_read_only_key
from mcp_pagination.catalog.pagination import ListPaginator, PaginationConfig
from mcp_pagination.catalog.sources.base import Source
from mcp_pagination.catalog.sources.bound import BoundSource
from mcp_pagination.catalog.sources.name_templates import NameTemplate
from mcp_pagination.catalog.sources.notifying import Notifier
from mcp_pagination.exceptions import is_client_error
from mcp_pagination.pagination.segments import FixedSegment, Segment
from mcp_pagination.policies import Policy
from mcp_pagination.utils.json import encode


class _EncodedFunctions(NamedTuple):
    segment: FixedSegment
    dynamic_functions: list[tuple[int, RegisteredItem]]
    """The functions that must be authorized or encoded on each request, with their indexes."""
    functions: list[RegisteredItem]


class ItemCollection[T: Item](Item):
    """A protocol list: an item that callers paginate, and the `ItemRegistry` of its entries."""

    permission_spec = None

    def __init__(self, server: str, method: str, items_key: str, kind: str) -> None:
        self.server, self.kind, self.keys = server, kind, [build_item_key(server, "list", method)]
        self.functions: dict[str, Any] = {}
        self.sources: list[BoundSource[Any, T]] = []
        self.duplicates: list[tuple[str, str]] = []
        """The identifier or source key of each duplicate registration, and an error message."""
        self._notifiers: list[Notifier] = []
        self._policy_sources: list[Source] = []
        self.pagination: PaginationConfig = PaginationConfig(
            server, method, items_key, Policy(), self._policy_sources
        )
        self._encoded_functions: _EncodedFunctions | None = None

    def add_function(self, function: RegisteredItem) -> None:
        """Register `function`. The switches already in its `keys` disable it too."""
        function.keys = [
            build_item_key(self.server, self.kind, function.identifier),
            *function.keys,
        ]
        if not function.is_read_only:
            function.keys.append(build_read_only_key(self.server))
        if (first := self.functions.setdefault(function.identifier, function)) is not function:
            message = (
                f"Two functions in {self.pagination.list_name} have the name or URI "
                f"{function.identifier!r}."
            )
            if origins := " and ".join(filter(None, (first.origin, function.origin))):
                message += f" It comes from {origins}. Pass another key= to one registration."
            self.duplicates.append((function.identifier, message))
        self._encoded_functions = None

    def add_source(self, bound_source: BoundSource[Any, T]) -> None:
        bound_source.keys = [build_item_key(self.server, f"{self.kind}-source", bound_source.key)]
        if any(other.key == bound_source.key for other in self.sources):
            message = (
                f"Two sources in {self.pagination.list_name} have the key {bound_source.key!r}."
            )
            self.duplicates.append((bound_source.key, message))
        else:
            self.sources.append(bound_source)
            self._policy_sources.append(bound_source.source)
            if bound_source.source.notify and hasattr(bound_source.source, "model"):
                self._notifiers.append(
                    Notifier(self.server, self.pagination.items_key, bound_source)
                )

    def get_reserved_names(
        self, name_template: NameTemplate, candidates: Sequence[str | None]
    ) -> Collection[str]:
        """Return the `candidates` that are the name or URI of a registered function."""
        return self.functions.keys() & candidates if self.functions else ()

    def get_providers(self, identifier: str) -> Iterable[ItemProvider[T]]:
        # A function shadows rows with the same identifier, even if the caller may not use it.
        if function := self.functions.get(identifier):
            return [function]
        return [
            bound_source
            for bound_source in self.sources
            if bound_source.matches_template(identifier)
        ]

    def get_paginator(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> ListPaginator:
        return ListPaginator(self.pagination, request, {}, partial(self.get_segments, request))

    def get_segments(self, request: McpRequest, policy: Policy) -> list[Segment]:
        for identifier, message in self.duplicates:
            request.mcp_call.record_skipped_item(
                "", identifier, f"{message} Only the first is served."
            )
        segments: list[Segment] = [self._build_function_segment(request)]
        for bound_source in self.sources:
            overrides = policy.sources.get(bound_source.key, {})
            if overrides.get("listed", bound_source.source.listed) and is_item_allowed(
                request, bound_source
            ):
                segments.append(bound_source.create_segment(request, overrides.get("ordering")))
        return segments

    def _build_function_segment(self, request: McpRequest) -> FixedSegment:
        if self._encoded_functions is None:
            self._encoded_functions = _encode_constant_entries(request, self.functions.values())
        segment, dynamic_functions, functions = self._encoded_functions
        if disabled_keys := request.mcp_disabled_keys:
            disabled_functions = {
                index: function
                for index, function in enumerate(functions)
                if not disabled_keys.isdisjoint(function.keys)
            }
            dynamic_functions = sorted((dict(dynamic_functions) | disabled_functions).items())
        if not dynamic_functions:
            return segment
        keys, items = list(segment.keys), list(segment.items)
        for index, function in reversed(dynamic_functions):
            if item := encode_list_entry(request, function, items[index]):
                items[index] = item
            else:
                del keys[index], items[index]
        return FixedSegment(segment.name, keys, items)


def encode_list_entry(
    request: McpRequest, function: RegisteredItem, cached_entry: bytes = b""
) -> bytes | None:
    """Return the function's entry, or None if the caller may not use it or it is invalid."""

    def encode_if_allowed() -> bytes | None:
        if is_item_allowed(request, function) and function.is_listed(request):
            return cached_entry or encode(function.get_definition(request))
        return None

    try:
        if request.mcp_disabled_keys.isdisjoint(function.keys):
            return function.run_in_context(request, None, encode_if_allowed)
    except DatabaseError:
        raise  # It may be transient, and a client would cache the incomplete list.
    except Exception as error:
        if not is_client_error(error):
            request.mcp_call.record_skipped_item(
                "", function.identifier, f"{type(error).__name__}: {error}", error
            )
    return None


def _encode_constant_entries(
    request: McpRequest, functions: Iterable[RegisteredItem]
) -> _EncodedFunctions:
    functions = sorted(functions, key=_get_sort_key)
    items = [b""] * len(functions)
    for index, function in enumerate(functions):
        # Without enc_hook, msgspec rejects lazy text. An entry that fails is encoded per request.
        with suppress(Exception):
            if function.is_constant:
                items[index] = msgspec.json.encode(function.get_definition(request))
    return _EncodedFunctions(
        FixedSegment("", list(map(_get_sort_key, functions)), items),
        [
            (index, function)
            for index, function in enumerate(functions)
            if function.permission_spec or not items[index]
        ],
        functions,
    )


def _get_sort_key(function: RegisteredItem) -> tuple[str, ...]:
    name, identifier = str(function.name), function.identifier
    return (name,) if name == identifier else (name, identifier)
