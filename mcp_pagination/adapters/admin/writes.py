"""The create, update and delete operations, which run an admin's add, change and delete views."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from typing import Any

from django.contrib.admin import ModelAdmin
from django.contrib.admin.utils import flatten_fieldsets
from django.db import Error as DatabaseError
from django.http import HttpRequest
from msgspec.structs import replace

from mcp_pagination.adapters.admin import forms
from mcp_pagination.adapters.admin.base import AdminWrite, build_write_result
from mcp_pagination.adapters.admin.edits import exclude_primary_key
from mcp_pagination.adapters.admin.inlines import build_inline_schemas
from mcp_pagination.adapters.admin.pages import load_page
from mcp_pagination.adapters.admin.runner import AdminHooks, AdminViewRunner
from mcp_pagination.adapters.admin.submission import Submission
from mcp_pagination.adapters.admin.templates import find_custom_form_template
from mcp_pagination.adapters.admin.updates import AdminUpdater, build_saved_change
from mcp_pagination.adapters.admin.values import get_label, serialize_id
from mcp_pagination.adapters.admin.warnings import get_required_field_warnings
from mcp_pagination.adapters.changes import (
    DryRunComplete,
    RecordChange,
    WriteResult,
    deny_writes,
)
from mcp_pagination.adapters.deferred import DeferredValue, is_possibly_permitted
from mcp_pagination.adapters.operations import parse_path_arguments
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.exceptions import ToolError
from mcp_pagination.schemas.arguments import ArgumentParser, SchemaArgumentParser
from mcp_pagination.schemas.base import Schema, add_required_properties, build_object_schema
from mcp_pagination.schemas.client_schemas import adapt_for_llm_sdks
from mcp_pagination.schemas.fields import build_id_schema
from mcp_pagination.schemas.forms import FormArgument
from mcp_pagination.utils.html import convert_html_to_text

_MAX_LISTED_OBJECTS = 20


class _FormOperation(AdminWrite):
    """Validates its arguments against the form that the view builds, which may differ by row."""

    def find_custom_template(self) -> str | None:
        return find_custom_form_template(self.registration.admin, is_add=self.view_name == "add")


class _LazyArgumentParser(SchemaArgumentParser):
    """Validates only the path parameters. The full `client_schema` is built on first access."""

    def __init__(self, path_parameters: Schema, build_schema: Callable[[], Schema]) -> None:
        super().__init__(
            build_object_schema(path_parameters, list(path_parameters))
            | {"additionalProperties": True}
        )
        self._path_parameters, self._build_schema = path_parameters, build_schema

    def parse(self, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The other arguments stay as they were sent, until the form's fields are known."""
        return {**raw_arguments, **parse_path_arguments(self._path_parameters, raw_arguments)}

    @cached_property
    def client_schema(self) -> Schema:
        return adapt_for_llm_sdks(
            add_required_properties(self._build_schema(), self._path_parameters)
        )


class AdminCreate(_FormOperation):
    verb, method, view_name = "create", "post", "add"

    def get_warnings(self) -> Iterator[tuple[str, str]]:
        return get_required_field_warnings(self.registration)

    def has_admin_permission(self, admin: ModelAdmin[Any], request: HttpRequest) -> bool:
        return bool(admin.has_add_permission(request))

    def get_description(self, request: McpRequest) -> str:
        return (
            f"Add one {self.verbose_name}, and return its id. What is left out takes its default."
        )

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        return _LazyArgumentParser({}, partial(self._build_input_schema, request))

    def _build_input_schema(self, request: McpRequest) -> Schema:
        runner = AdminViewRunner(self.registration, request, "add")
        inline_schemas = build_inline_schemas(runner, None)
        admin_form = load_page(runner).admin_form
        fields = forms.get_editable_fields(admin_form, self.registration.rules)
        prefilled_names = {entry["field"].name for entry in admin_form.prepopulated_fields}
        prefilled_names |= {
            name for name in fields if forms.has_initial_value(admin_form.form[name])
        }
        arguments = [
            FormArgument(name, field, self.registration.model) for name, field in fields.items()
        ]
        prefilled_names |= {
            argument.name for argument in arguments if argument.has_database_default
        }
        required = [
            name for name, field in fields.items() if field.required and name not in prefilled_names
        ]
        schemas = {**argument.build_schemas() for argument in arguments}
        return build_object_schema(schemas | inline_schemas | schemas, required)

    def write(
        self, request: McpRequest, arguments: dict[str, Any], *, is_dry_run: bool = False
    ) -> WriteResult:
        page = load_page(AdminViewRunner(self.registration, request, "add"))
        submission = Submission(
            page, self.registration.rules, arguments, is_new=True, is_dry_run=is_dry_run
        )
        submission.post(runner := AdminViewRunner(self.registration, request, "add"))
        if (obj := runner.saved_object) is None:
            return WriteResult(None, [submission.build_change(None)])
        reader = AdminViewRunner(self.registration, request, "change", obj.pk)
        change = build_saved_change(reader, submission, obj)
        return build_write_result(runner, serialize_id(obj, runner.rules), [change])


class AdminUpdate(_FormOperation):
    verb, method, view_name = "update", "patch", "change"

    def has_admin_permission(self, admin: ModelAdmin[Any], request: HttpRequest) -> bool:
        return _has_permission_for_any_object(admin, admin.has_change_permission, request)

    def get_description(self, request: McpRequest) -> str:
        return (
            f"Change one {self.verbose_name}. Give its id and only what changes. "
            "Give a list of related ids whole."
        )

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        return _LazyArgumentParser(
            {"id": build_id_schema(self.registration.model)},
            partial(self._build_input_schema, request),
        )

    def _build_input_schema(self, request: McpRequest) -> Schema:
        runner = AdminViewRunner(self.registration, request, "change", 0)
        admin = runner.admin
        fields: dict[str, Any] = {}
        inline_schemas: Schema = {}
        # The form may differ by row, so merge the fields for an unsaved and a saved instance.
        saved_objects = admin.get_queryset(runner.request).order_by("-pk")[:1]
        for obj in [self.registration.model(), *saved_objects, None]:
            if obj is None and fields:
                break  # Fall back to the add form only if neither form could be built.
            try:
                names = flatten_fieldsets(admin.get_fieldsets(runner.request, obj))
                form = admin.get_form(runner.request, obj, fields=names)(instance=obj)
                fields |= {name: form.fields[name] for name in names if name in form.fields}
                inline_schemas |= build_inline_schemas(runner, obj) if obj else {}
            except DatabaseError:
                raise
            except Exception:
                continue  # Many forms assume a saved instance.
        fields = {
            name: field
            for name, field in exclude_primary_key(fields, self.registration.model).items()
            if forms.is_field_editable(name, field, runner.rules)
        }
        arguments = (
            FormArgument(name, field, self.registration.model) for name, field in fields.items()
        )
        schemas = {**argument.build_schemas() for argument in arguments}
        return build_object_schema(schemas | inline_schemas | schemas, [])

    def write(
        self, request: McpRequest, arguments: dict[str, Any], *, is_dry_run: bool = False
    ) -> WriteResult:
        writer = AdminUpdater(self, request, [], has_messages=True)
        result = writer.write(arguments, is_dry_run=is_dry_run)
        writer.finish()
        return result

    def create_writer(self, request: McpRequest, ids: Sequence[Any]) -> AdminUpdater:
        return AdminUpdater(self, request, self.parse_keys(ids), has_messages=False)


class _DeleteHooks(AdminHooks):
    mcp_is_dry_run = False

    def get_deleted_objects(self, objs: Any, *args: Any, **kwargs: Any) -> Any:
        _, counts, missing_permissions, protected = result = super().get_deleted_objects(
            objs, *args, **kwargs
        )
        self.mcp_change = RecordChange(label=get_label(objs[0], self.mcp_rules))
        if missing_permissions:
            model_names = _format_object_list(sorted(map(str, missing_permissions)))
            raise ToolError(
                "Nothing was deleted. "
                f"You lack permission to delete these related models: {model_names}."
            )
        if protected:
            raise ToolError(
                f"Nothing was deleted. Protected related objects: {_format_object_list(protected)}."
            )
        if self.mcp_is_dry_run:
            self.mcp_change.cascade = {str(name): count for name, count in dict(counts).items()}
            raise DryRunComplete
        return result


class AdminDelete(AdminWrite):
    verb, method, view_name = "delete", "delete", "delete"

    def has_admin_permission(self, admin: ModelAdmin[Any], request: HttpRequest) -> bool:
        return _has_permission_for_any_object(admin, admin.has_delete_permission, request)

    def get_description(self, request: McpRequest) -> str:
        return (
            f"Delete one {self.verbose_name} and whatever is deleted with it. It cannot be undone."
        )

    def write(
        self, request: McpRequest, arguments: dict[str, Any], *, is_dry_run: bool = False
    ) -> WriteResult:
        pk = arguments["id"]
        runner = AdminViewRunner(
            self.registration, request, "delete", pk, should_lock_row=not is_dry_run
        )
        admin = runner.install_hooks(_DeleteHooks)
        admin.mcp_is_dry_run, admin.mcp_change = is_dry_run, RecordChange()
        with suppress(DryRunComplete), deny_writes() if is_dry_run else nullcontext():
            if not (runner.post({"post": "yes"}).has_header("Location") and runner.write_count):
                raise runner.build_tool_error("Nothing was deleted.")
        return build_write_result(runner, {"id": pk}, [replace(admin.mcp_change, id=pk)])


def _has_permission_for_any_object(
    admin: ModelAdmin[Any], has_permission: Callable[..., bool], request: HttpRequest
) -> bool:
    can_view = admin.has_view_or_change_permission(request)
    return bool(
        has_permission(request)
        or (can_view and is_possibly_permitted(partial(has_permission, request, DeferredValue())))
    )


def _format_object_list(objects: Iterable[object]) -> str:
    labels = list(map(convert_html_to_text, objects))
    suffix = (
        f"; and {len(labels) - _MAX_LISTED_OBJECTS:,} more" if labels[_MAX_LISTED_OBJECTS:] else ""
    )
    return "; ".join(labels[:_MAX_LISTED_OBJECTS]) + suffix
