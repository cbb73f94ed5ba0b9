"""Publishes change events on commit, including those for changed switches and policies."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from django.conf import settings
from django.db import connections, transaction
from django.db.models.signals import ModelSignal, post_delete, post_save, pre_save
from django.dispatch import receiver

from mcp_pagination.changes import table
from mcp_pagination.identity import get_app_database, get_tenant_name
from mcp_pagination.models import ListPolicy, Switch

LISTS = ("tools", "prompts", "resources")

current_request: ContextVar[Any] = ContextVar("mcp_current_request", default=None)
"""The MCP request whose handler is running. It determines the tenant of published events."""
_pending_by_connection: WeakKeyDictionary[Any, WeakSet[_PendingEvents]] = WeakKeyDictionary()


class _PendingEvents:
    """Uncommitted events. Only the commit callback references them, so a rollback frees them."""

    def __init__(
        self, events: Iterable[table.ChangeEvent], siblings: WeakSet[_PendingEvents]
    ) -> None:
        self.events, self._siblings, self._alias = set(events), siblings, get_app_database().alias
        siblings.add(self)

    def write_events(self) -> None:
        """The first commit callback writes the events of the whole transaction."""
        events = {event for sibling in self._siblings for event in sibling.events}
        self._siblings.clear()
        if events:
            table.write_events(events, self._alias)


def publish(events: Iterable[table.ChangeEvent], using: str) -> None:
    """Write `events` after the transaction on the database `using` has committed."""
    pending = _PendingEvents(
        events, _pending_by_connection.setdefault(connections[using], WeakSet())
    )
    transaction.on_commit(pending.write_events, using, robust=True)


def scope_to_tenant(event: table.ChangeEvent, tenant: str) -> table.ChangeEvent:
    """Return `event` scoped to `tenant`, or to the current request's tenant if that is empty."""
    request, schema = current_request.get(), get_app_database().schema
    is_shared = schema in (None, getattr(settings, "PUBLIC_SCHEMA_NAME", "public"))
    tenant = tenant or (get_tenant_name(request) if request else "")
    return event._replace(tenant=tenant, schema="" if is_shared else str(schema))


@receiver([post_save, post_delete], sender=Switch)
def _publish_switch_change(instance: Switch, using: str, **kwargs: object) -> None:
    server, kind, *_ = [*instance.key.split("/"), ""]
    topics_by_kind = {"server": ["tools"], "resource-source": ["resources", "tools"]}
    topics = topics_by_kind.get(kind, [f"{kind.removesuffix('-source')}s"])
    publish((table.ChangeEvent(server, topic) for topic in topics), using)


@receiver(pre_save, sender=ListPolicy)
def _record_previous_sources(instance: Any, using: str, **kwargs: object) -> None:
    queryset = (
        ListPolicy.objects.using(using).filter(pk=instance.pk).values_list("sources", flat=True)
    )
    instance.previous_sources = queryset.first() or {}


@receiver([post_save, post_delete], sender=ListPolicy)
def _publish_policy_change(
    instance: Any, using: str, signal: ModelSignal, **kwargs: object
) -> None:
    previous_sources = instance.previous_sources if signal is post_save else {}
    topic = instance.list_name.partition("/")[0]
    if (instance.sources or {}) != previous_sources and topic in LISTS:
        publish([table.ChangeEvent(instance.server, topic)], using)
