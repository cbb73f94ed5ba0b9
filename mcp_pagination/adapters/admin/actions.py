"""Runs an admin action."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.admin import ModelAdmin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME, ActionForm
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase

from mcp_pagination.adapters.admin import changelists
from mcp_pagination.adapters.admin.base import AdminWrite
from mcp_pagination.adapters.admin.runner import AdminRegistration, AdminViewRunner
from mcp_pagination.adapters.admin.values import get_label, serialize_id
from mcp_pagination.adapters.changes import RecordChange, WriteResult, to_client_json
from mcp_pagination.adapters.requests import build_query_dict, get_files, read_response_body
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.locks import RowLocks
from mcp_pagination.exceptions import ToolError, truncate_message
from mcp_pagination.schemas.arguments import ArgumentParser, SchemaArgumentParser
from mcp_pagination.schemas.base import add_required_properties, build_object_schema
from mcp_pagination.schemas.fields import build_id_schema, join_sentences
from mcp_pagination.schemas.forms import FormArgument, build_post_values

_MAX_ID_COUNT = 1_000


class _ActionHooks(changelists.ChangeListHooks):
    """Locks the selected rows before the action runs, and records its response."""

    mcp_ids: list[Any]
    mcp_locks: RowLocks
    mcp_changes: list[RecordChange]
    mcp_response: HttpResponseBase | None = None

    def response_action(
        self, request: HttpRequest, queryset: QuerySet[Any], *args: Any, **kwargs: Any
    ) -> Any:
        for obj in _lock_rows(queryset, self.mcp_ids, self.mcp_locks):
            self.mcp_runner.record_hidden_values(obj)
            pk = to_client_json(serialize_id(obj, self.mcp_rules).get("id"))
            self.mcp_changes.append(RecordChange(pk, get_label(obj, self.mcp_rules)))
        self.mcp_response = super().response_action(request, queryset, *args, **kwargs)
        return self.mcp_response


class AdminAction(AdminWrite):
    has_savepoint = False

    def __init__(self, registration: AdminRegistration, action: str) -> None:
        self.verb = action
        super().__init__(registration)

    def get_configuration_errors(self) -> Iterator[str]:
        if error := self.registration.get_configuration_error():
            yield error
            return
        admin = self.registration.admin
        action_names = [getattr(action, "__name__", action) for action in admin.actions or ()]
        action_names += [name for name, _ in self.registration.site.actions]
        overrides_get_actions = not type(admin).get_actions.__module__.startswith("django.")
        if self.verb == "delete_selected":
            yield '"delete_selected" always returns a confirmation page. Use "delete" in `writes`.'
        elif self.verb not in action_names and not overrides_get_actions:
            yield (
                f"{type(admin).__name__} has no action {self.verb!r}. "
                f"Available actions: {', '.join(action_names)}."
            )

    def get_warnings(self) -> Iterator[tuple[str, str]]:
        if (function := self._function) and not hasattr(function, "allowed_permissions"):
            yield (
                "W009",
                (
                    f"the action {self.verb!r} has no `permissions`, so staff who may only view "
                    f"{self.verbose_name_plural} can run it. "
                    "Add @admin.action(permissions=['change'])."
                ),
            )

    @property
    def _function(self) -> Any:
        """The action's function, or None if only `get_actions()` provides it."""
        admin = self.registration.admin
        functions = {action.__name__: action for action in admin.actions or () if callable(action)}
        functions = dict(self.registration.site.actions) | functions
        return getattr(admin, self.verb, None) or functions.get(self.verb)

    @property
    def _form_location(self) -> Any:
        """Django 6.1's `ActionLocation.CHANGE_FORM`, if the action is only on the change page."""
        locations = getattr(self._function, "locations", ())
        return (
            next((location for location in locations if location.name == "CHANGE_FORM"), None)
            if len(locations) == 1
            else None
        )

    @property
    def view_name(self) -> str:  # type: ignore[override]
        return "change" if self._form_location else "changelist"

    @property
    def selection(self) -> str:  # type: ignore[override]
        return "id" if self._form_location else "ids"

    def _get_label(self, admin: ModelAdmin[Any], request: HttpRequest) -> str | None:
        options = {"action_location": self._form_location} if self._form_location else {}
        return dict(admin.get_action_choices(request, **options)).get(self.verb)

    def has_admin_permission(self, admin: ModelAdmin[Any], request: HttpRequest) -> bool:
        is_available = self._get_label(admin, request) is not None
        return is_available and bool(admin.has_view_or_change_permission(request))

    def get_summary(self, request: McpRequest) -> str:
        runner = AdminViewRunner(self.registration, request, "changelist")
        return join_sentences(self._get_label(runner.admin, runner.request))

    def get_description(self, request: McpRequest) -> str:
        instructions = f"Give the {self.selection} that search_{self.registration.key} returned"
        return join_sentences(self.get_summary(request), instructions)

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        fields = self.registration.admin.action_form().fields
        extra_schemas = {
            **FormArgument(name, field).build_schemas()
            for name, field in fields.items()
            if name not in ActionForm.base_fields
        }
        ids_schema = {
            "type": "array",
            "items": build_id_schema(self.registration.model),
            "minItems": 1,
            "maxItems": _MAX_ID_COUNT,
        }
        for schema in extra_schemas.values():
            schema.pop("nullable", None)
        schema = build_object_schema(
            extra_schemas,
            [name for name in extra_schemas if name in fields and fields[name].required],
        )
        selection = {"id": ids_schema["items"]} if self._form_location else {"ids": ids_schema}
        return SchemaArgumentParser(add_required_properties(schema, selection))

    def get_dry_run_obstacle(self) -> str:
        return "it is an action"

    def write(
        self, request: McpRequest, arguments: dict[str, Any], *, is_dry_run: bool = False
    ) -> WriteResult:
        location = self._form_location
        ids = [arguments.pop("id")] if location else arguments.pop("ids")
        runner = AdminViewRunner(
            self.registration, request, self.view_name, ids[0] if location else None
        )
        fields = runner.admin.action_form().fields
        data = {
            **build_post_values(name, fields[name], arguments)
            for name in fields
            if name not in ActionForm.base_fields
        }
        data |= {"action": self.verb, "select_across": 0}
        errors = runner.admin.action_form(build_query_dict(data), get_files(data)).errors.as_data()
        if errors := {name: errors[name] for name in errors if name != "action"}:
            raise ValidationError(errors)

        admin = runner.install_hooks(_ActionHooks)
        admin.mcp_paginate, admin.mcp_ids, admin.mcp_locks = (
            lambda queryset: [],
            ids,
            request.mcp_call.locks,
        )
        admin.mcp_changes = []
        prefixed_data = (
            {f"{location.value}-{name}": value for name, value in data.items()} if location else {}
        )
        runner.post(data | prefixed_data | {"index": 0, ACTION_CHECKBOX_NAME: ids})
        response = admin.mcp_response
        if response is None or (runner.get_messages(messages.ERROR) and not runner.write_count):
            raise runner.build_tool_error(f"Action {self.verb!r} failed.")
        redirect_url, content_type = response.get("Location"), response.get("Content-Type", "")
        is_html = not redirect_url and content_type.startswith("text/html")
        redirects_elsewhere = redirect_url and urlsplit(redirect_url).path not in (
            "",
            ".",
            runner.request.path,
        )
        if (is_html and "Content-Disposition" not in response) or (
            redirects_elsewhere and not runner.write_count
        ):
            raise runner.build_tool_error(
                f"Action {self.verb!r} failed: it returns an intermediate page, such as a "
                "confirmation."
            )
        if response.status_code >= 400:
            raise runner.build_tool_error(
                f"Action {self.verb!r} failed: it returned status {response.status_code}."
            )
        if redirect_url:
            return WriteResult({"messages": runner.get_messages()}, admin.mcp_changes)
        return WriteResult(
            [*runner.get_messages(), read_response_body(response)], admin.mcp_changes
        )


def _lock_rows(queryset: QuerySet[Any], ids: list[Any], locks: RowLocks) -> list[Any]:
    """Lock and return the objects with `ids`. Raise ToolError if any is not in `queryset`."""
    raw_ids_by_pk = {queryset.model._meta.pk.to_python(raw_id): raw_id for raw_id in ids}
    selected_queryset = queryset.filter(pk__in=raw_ids_by_pk)
    locks.lock_queryset(selected_queryset)
    # Query again: another call may have deleted a row while this one waited for its lock.
    objects = list(selected_queryset.select_related(None).prefetch_related(None))
    existing_pks = {getattr(obj, obj._meta.pk.attname) for obj in objects}
    if missing_ids := [
        str(raw_id) for pk, raw_id in raw_ids_by_pk.items() if pk not in existing_pks
    ]:
        raise ToolError(
            f"Not found: `ids` {truncate_message(', '.join(missing_ids))}. The action did not run."
        )
    indexes = {pk: index for index, pk in enumerate(raw_ids_by_pk)}
    return sorted(objects, key=lambda obj: indexes.get(getattr(obj, obj._meta.pk.attname), 0))
