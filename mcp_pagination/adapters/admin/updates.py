"""Updates rows through an admin. A batch loads its rows, and writes their history, together."""

from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, cast

from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import PermissionDenied
from django.db import router
from django.db.models import Model
from django.db.models.signals import post_save, pre_save
from django.http import Http404
from msgspec.structs import replace

from mcp_pagination.adapters.admin.base import AdminWrite, build_write_result
from mcp_pagination.adapters.admin.origins import find_override
from mcp_pagination.adapters.admin.pages import has_default_change_view, load_change_page
from mcp_pagination.adapters.admin.runner import AdminViewRunner
from mcp_pagination.adapters.admin.submission import Submission
from mcp_pagination.adapters.admin.values import get_label, serialize_id
from mcp_pagination.adapters.changes import (
    RecordChange,
    WriteResult,
    is_history_enabled,
    to_client_json,
)
from mcp_pagination.adapters.operations import BatchWriter
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.dependents import has_triggers
from mcp_pagination.exceptions import ToolError


class AdminUpdater(BatchWriter):
    operation: AdminWrite

    def __init__(
        self, operation: AdminWrite, request: McpRequest, keys: list[Any], *, has_messages: bool
    ) -> None:
        """`keys` are the rows to load in advance. `has_messages` keeps the admin's messages."""
        super().__init__(operation, request)
        self._registration = operation.registration
        self._saved: list[tuple[AdminViewRunner, Submission, list[RecordChange]]] = []
        admin = self._registration.admin
        has_hook = find_override(admin, ("log_change", "response_change")) or any(
            signal.has_listeners(LogEntry) for signal in (pre_save, post_save)
        )
        self._history: list[tuple[Any, Any]] | None = None if has_messages or has_hook else []
        self._objects = self._load_objects(keys)
        if self._objects and has_triggers(admin.model, router.db_for_write(admin.model)):
            self._objects = {}

    def write(self, arguments: dict[str, Any], *, is_dry_run: bool) -> WriteResult:
        pk = arguments.pop("id")
        runner = AdminViewRunner(
            self._registration, self.request, "change", pk, should_lock_row=not is_dry_run
        )
        page = load_change_page(runner, pk, arguments.keys(), self._objects.pop(str(pk), None))
        if not page.can_change:
            raise PermissionDenied
        submission = Submission(page, runner.rules, arguments, is_new=False, is_dry_run=is_dry_run)
        runner.locks = None
        submission.post(runner, self._history)
        if (obj := runner.saved_object) is None:
            return WriteResult(None, [replace(submission.build_change(None), id=pk)])
        if runner.write_count > (1 if self._history else 2):
            self._objects.clear()  # The project's code may have changed the later rows.
        self._saved.append((runner, submission, changes := list[RecordChange]()))
        return build_write_result(runner, serialize_id(obj, runner.rules), changes)

    def finish(self) -> None:
        for message, entries in groupby(self._history or (), itemgetter(1)):
            objects = [obj for obj, _ in entries]
            LogEntry.objects.log_actions(self.request.user.pk, objects, CHANGE, message)  # type: ignore[arg-type]
        saved_objects = [cast("Model", runner.saved_object) for runner, _, _ in self._saved]
        stored_objects = self._load_objects(
            [obj.pk for obj in saved_objects] if is_history_enabled() else []
        )
        for obj, (runner, submission, changes) in zip(saved_objects, self._saved, strict=True):
            changes.append(
                build_saved_change(runner, submission, obj, stored_objects.get(str(obj.pk)))
            )

    def _load_objects(self, keys: list[Any]) -> dict[str, Model]:
        """Return what the admin's `get_object()` would for each key, if it is Django's own."""
        if len(keys) < 2:
            return {}
        runner = AdminViewRunner(self._registration, self.request, "change", keys[0])
        if not has_default_change_view(runner):
            return {}
        return {
            str(obj.pk): obj
            for obj in runner.admin.get_queryset(runner.request).filter(pk__in=keys)
        }


def build_saved_change(
    reader: AdminViewRunner, submission: Submission, obj: Model, stored_obj: Model | None = None
) -> RecordChange:
    """Return the change of `obj`, with the values that its change page now has."""
    saved_page, identity = None, serialize_id(obj, reader.rules)
    if identity and is_history_enabled():
        # The row may have left the caller's queryset, or the caller may only add rows.
        with suppress(Http404, PermissionDenied, ToolError):
            saved_page = load_change_page(reader, obj.pk, submission.inline_edits, stored_obj)
    change = submission.build_change(saved_page)
    change.id, change.label = to_client_json(identity.get("id")), get_label(obj, reader.rules)
    return change
