"""The catalog's entries: each exposed item, its definition, and why clients may not see it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from django.http import HttpRequest
from django.utils.translation import gettext as _, gettext_lazy

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.sources.adapter import SourceAdapter
from mcp_pagination.admin.impersonation import run_as_user
from mcp_pagination.catalog import access
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import build_read_only_key
from mcp_pagination.catalog.sources.bound import BoundSource
from mcp_pagination.catalog.tools.rows import BoundToolSource
from mcp_pagination.exceptions import UnknownItem
from mcp_pagination.models import Switch
from mcp_pagination.pagination.packing import compute_digest
from mcp_pagination.records.models import summarize_model
from mcp_pagination.records.visibility import is_permitted
from mcp_pagination.servers import Server
from mcp_pagination.subrequests.dispatch import EndpointUnreachable
from mcp_pagination.usage.reports import UsageMetrics
from mcp_pagination.utils.json import drop_none_values, encode

KIND_LABELS = {
    "tool": gettext_lazy("Tool"),
    "tool-source": gettext_lazy("Source of tools"),
    "resource": gettext_lazy("Resource"),
    "resource-source": gettext_lazy("Source of resources"),
    "prompt": gettext_lazy("Prompt"),
    "prompt-source": gettext_lazy("Source of prompts"),
    "list": gettext_lazy("List"),
    "model": gettext_lazy("Model"),
}
_FORMAT_ATTRIBUTES = ("uri", "name", "title", "description")


@dataclass
class ItemKey:
    """The server, kind and name that are parsed from an item's key."""

    key: str

    def __post_init__(self) -> None:
        self.server, kind, self.name = self.key.split("/", 2)
        self.kind = KIND_LABELS.get(kind, kind)

    @property
    def anchor(self) -> str:
        """The id of its row in the catalog."""
        return f"item-{compute_digest(self.key.encode()).hex()}"


@dataclass
class CatalogEntry(ItemKey):
    provider: Any
    collection: Any
    definition: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    switch: Switch | None = None
    """Set if the item itself is switched off."""
    is_blocked: bool = False
    """Whether another switch, such as read-only mode, disables it."""
    has_queried_row: bool = False
    """Whether the search text is the name of one of the source's rows."""
    metrics: UsageMetrics | None = None

    @property
    def may_write(self) -> bool:
        provider = self.provider
        return isinstance(provider, BoundToolSource) or not getattr(provider, "is_read_only", True)

    @property
    def summary(self) -> str:
        return str(
            self.definition.get("description") or self.definition.get("title") or self.name
        ).partition("\n\n")[0]

    @property
    def json(self) -> str:
        return msgspec.json.format(encode(self.definition)).decode()

    def matches(self, search_terms: list[str]) -> bool:
        parts = [self.key, self.kind, *self.reasons, *map(self.definition.get, _FORMAT_ATTRIBUTES)]
        text = " ".join(str(part) for part in parts if part).casefold()
        return self.has_queried_row or all(word in text for word in search_terms)


def iter_catalog_entries(server: Server) -> Iterator[CatalogEntry]:
    for collection in server.lists.by_method.values():
        for provider in (*collection.functions.values(), *collection.sources):
            yield CatalogEntry(provider.keys[0], provider, collection)
    for adapter in server.models.adapters:
        if not isinstance(adapter, SourceAdapter):  # A source has its own entry.
            yield CatalogEntry(adapter.keys[0], adapter, None)


def describe_entries(
    request: HttpRequest, server: Server, entries: list[CatalogEntry], query: str
) -> str | None:
    """Set the definitions that the operator would get as a client. Return any error message."""
    callback = partial(_describe_in_dry_run, server, entries, query)
    try:
        run_as_user(request, server, request.user.get_username(), None, None, callback)
    except (EndpointUnreachable, UnknownItem) as error:
        return str(error)
    return None


def mark_switches(entry: CatalogEntry, switches: Mapping[str, Switch]) -> None:
    provider, entry.switch = entry.provider, switches.get(entry.key)
    read_only_key = build_read_only_key(entry.server)
    blocking_keys = switches.keys() & provider.keys[1:]
    if isinstance(provider, BoundToolSource) and read_only_key in switches:
        if provider.has_override("describe"):
            entry.reasons.append(
                _("The server is read-only, so only its read-only rows are exposed.")
            )
        else:
            blocking_keys.add(read_only_key)
    entry.is_blocked = bool(blocking_keys)
    entry.reasons += [
        _("The server is read-only.")
        if key == read_only_key
        else _("Its source or model is switched off.")
        for key in blocking_keys
    ]


def _describe_in_dry_run(
    server: Server, entries: list[CatalogEntry], query: str, request: McpRequest
) -> None:
    def describe_each_entry(tool_list: object) -> None:
        for entry in entries:
            try:
                _describe_entry(entry, request)
                entry.has_queried_row = _has_row(request, entry.provider, query)
            except Exception as error:  # Show any error from the project's code to the operator.
                cause = f"{type(error).__name__}: {error}"
                entry.reasons.append(_("A developer must fix it: %s") % cause)

    access.run_item_dry(request, server.lists, "tools/list", describe_each_entry)


def _has_row(request: McpRequest, provider: object, name: str) -> bool:
    """Return whether `name` has the fixed text of a source's format, or is the operator's row."""
    if not (isinstance(provider, BoundSource) and name and provider.matches_template(name)):
        return False
    return any(provider.name_template.literals) or (
        access.check_permissions(request, provider.permission_spec)
        and any(provider.find(request, name))
    )


def _describe_entry(entry: CatalogEntry, request: McpRequest) -> None:
    provider, collection = entry.provider, entry.collection
    if isinstance(provider, ModelAdapter):
        _describe_model(entry, provider, request)
        return
    entry.reasons += [message for name, message in collection.duplicates if name == entry.name]
    if not access.check_permissions(request, provider.permission_spec):
        entry.reasons.append(_("You may not use it, so its definition is hidden."))
    elif isinstance(provider, BoundSource):
        source, source_options = provider.source, collection.pagination.get_policy(request).sources
        provider.get_detail_paths()  # Raises if a format string is invalid.
        entry.definition = drop_none_values(
            **{name: getattr(source, name, None) for name in _FORMAT_ATTRIBUTES}
        )
        if not source_options.get(provider.key, {}).get("listed", source.listed):
            entry.reasons.append(_("Its rows are not listed, but can be used."))
    else:
        entry.definition = provider.run_in_context(
            request, None, partial(provider.get_definition, request)
        )


def _describe_model(entry: CatalogEntry, adapter: ModelAdapter, request: McpRequest) -> None:
    for error, verbs in adapter.get_verbs_by_error().items():
        entry.reasons.append(_("A developer must fix it: %s") % f"{', '.join(verbs)}: {error}")
    entry.definition = summarize_model(request, adapter) or {}
    if not (entry.definition or entry.reasons or entry.switch):
        entry.reasons.append(_("You may not use it, so its definition is hidden."))
    elif is_permitted(request, search := adapter.search) and search:
        get_columns = partial(search.get_columns, request)
        entry.definition["columns"] = search.run_in_context(request, None, get_columns)
