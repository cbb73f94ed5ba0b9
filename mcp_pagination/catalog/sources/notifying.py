"""Publishes the saves and deletes of a source that has `notify = True`."""

from functools import cached_property
from typing import Any

from django.apps import apps
from django.db.models import Model
from django.db.models.signals import post_save, pre_delete, pre_save

from mcp_pagination.catalog.sources.bound import BoundSource
from mcp_pagination.catalog.sources.cascades import DatabaseCascades
from mcp_pagination.changes.publishing import publish, scope_to_tenant
from mcp_pagination.changes.table import ChangeEvent
from mcp_pagination.identity import format_tenant
from mcp_pagination.pagination.paths import read_path
from mcp_pagination.signals import logger


class Notifier:
    """Keep a reference to each instance, because signals reference their receivers weakly."""

    def __init__(self, server: str, topic: str, bound_source: BoundSource[Any, Any]) -> None:
        self._server, self._topic, self._bound_source = server, topic, bound_source
        self._previous_events_attribute = f"_mcp_stored/{server}/{topic}/{bound_source.key}"
        concrete_model = bound_source.source.model._meta.concrete_model
        # The sender is the proxy or child model that was saved. In pre_delete, relations exist.
        for model in (
            candidate for candidate in apps.get_models() if issubclass(candidate, concrete_model)
        ):
            pre_save.connect(self._record_previous_events, model)
            post_save.connect(self._publish_change, model)
            pre_delete.connect(self._publish_change, model)
        self._cascades = DatabaseCascades(concrete_model)
        for model in apps.get_models():
            if issubclass(model, tuple(self._cascades.foreign_keys)):
                pre_delete.connect(self._publish_cascade, model)

    def _publish_cascade(self, instance: Model, using: str, **kwargs: object) -> None:
        affected = self._cascades.iter_affected(instance, using)
        if events := {event for row in affected for event in self._build_events(row, raw=False)}:
            publish(events, using)

    def _record_previous_events(
        self, instance: Model, using: str, raw: bool, **kwargs: object
    ) -> None:
        """A save may change a row's URI or tenant. Subscribers of the old ones are notified too."""
        if raw or instance.pk is None or not self._can_change_uri_or_tenant:
            return
        if (
            stored_instance := type(instance)
            ._base_manager.using(using)
            .filter(pk=instance.pk)
            .first()
        ):
            vars(instance)[self._previous_events_attribute] = self._build_events(
                stored_instance, raw
            )

    @cached_property
    def _can_change_uri_or_tenant(self) -> bool:
        bound_source = self._bound_source
        non_pk_paths = set(bound_source.name_template.paths) - {
            "pk",
            bound_source.source.model._meta.pk.name,
        }
        return bound_source.has_override("get_tenant") or (
            self._topic == "resources" and bool(non_pk_paths)
        )

    def _publish_change(
        self, instance: Model, using: str, raw: bool = False, **kwargs: object
    ) -> None:
        publish(
            [
                *vars(instance).pop(self._previous_events_attribute, ()),
                *self._build_events(instance, raw),
            ],
            using,
        )

    def _build_events(self, instance: Model, raw: bool) -> list[ChangeEvent]:
        bound_source, events = (
            self._bound_source,
            [ChangeEvent(self._server, self._topic, self._bound_source.key)],
        )
        try:
            tenant = format_tenant(bound_source.source.get_tenant(instance))
        except Exception:
            logger.exception("%s.get_tenant() failed, so no notification is sent", bound_source)
            return []
        if self._topic == "resources" and not raw and (uri := self._render_uri(instance)):
            events.append(ChangeEvent(self._server, "updated", uri))
        return [scope_to_tenant(event, tenant) for event in events]

    def _render_uri(self, instance: Model) -> str | None:
        name_template = self._bound_source.name_template
        try:
            return name_template.render_one(
                {path: read_path(instance, path) for path in name_template.paths}
            )
        except Exception as error:  # For example, an annotation. The save must not fail.
            logger.warning(
                "The URI of a saved row of %s cannot be rendered: %r", self._bound_source, error
            )
            return None
