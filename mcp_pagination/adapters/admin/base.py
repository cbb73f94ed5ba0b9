"""The base class of the operations that run a ModelAdmin's views."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from django.contrib import messages
from django.contrib.admin import ModelAdmin
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from mcp_pagination.adapters.admin.field_rules import resolve_path
from mcp_pagination.adapters.admin.origins import find_project_override
from mcp_pagination.adapters.admin.runner import (
    AdminRegistration,
    AdminViewRunner,
    describe_custom_template,
)
from mcp_pagination.adapters.changes import RecordChange, WriteResult
from mcp_pagination.adapters.operations import Operation, WriteOperation, parse_path_arguments
from mcp_pagination.adapters.requests import build_view_request
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.exceptions import ToolError
from mcp_pagination.schemas.arguments import ArgumentParser, SchemaArgumentParser
from mcp_pagination.schemas.base import build_object_schema
from mcp_pagination.schemas.fields import build_id_schema


class AdminOperation[V = Any](Operation[V]):
    view_name = "changelist"
    """The admin view that a call runs: "changelist", "add", "change" or "delete"."""

    def __init__(self, registration: AdminRegistration) -> None:
        self.registration, self.has_url_rules = registration, registration.url_rules
        meta = registration.model._meta
        self.verbose_name, self.verbose_name_plural = meta.verbose_name, meta.verbose_name_plural

    def __str__(self) -> str:
        return f"{self.verb}_{self.registration.key}"

    @property
    def subrequest_key(self) -> object:
        return self.registration

    def get_configuration_errors(self) -> Iterable[str]:
        if error := self.registration.get_configuration_error():
            return [error]
        template_name = None if self.registration.rules.is_declared else self.find_custom_template()
        return [describe_custom_template(template_name)] if template_name else []

    def find_custom_template(self) -> str | None:
        """Return the name of a template that may hide some of what the tool would expose."""
        return None

    def build_target_request(
        self, request: McpRequest, arguments: Mapping[str, Any] | None
    ) -> HttpRequest:
        if arguments is None:
            return build_view_request(
                request,
                "GET",
                request.mcp_cache.get_or_compute(self.registration.get_url, "changelist"),
            )
        is_detail = self.view_name in ("change", "delete")
        path_arguments = parse_path_arguments(
            {"id": build_id_schema(self.registration.model)} if is_detail else {}, arguments
        )
        view_request: HttpRequest = AdminViewRunner(
            self.registration, request, self.view_name, path_arguments.get("id")
        ).request
        view_request.method = "GET" if self.is_read_only else "POST"
        return view_request

    def is_allowed(self, request: McpRequest) -> bool:
        if request.user is None:
            return False
        runner = request.mcp_cache.get_or_compute(
            AdminViewRunner, self.registration, request, "changelist"
        )
        return runner.has_site_permission() and self.has_admin_permission(
            runner.admin, runner.request
        )

    @abstractmethod
    def has_admin_permission(self, admin: ModelAdmin[Any], request: HttpRequest) -> bool:
        """Return whether `admin` allows the request. The site's permission is already checked."""

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        return self._id_parser

    @cached_property
    def _id_parser(self) -> ArgumentParser:
        return SchemaArgumentParser(
            build_object_schema({"id": build_id_schema(self.registration.model)}, ["id"])
        )


class AdminWrite(AdminOperation, WriteOperation):
    has_result_envelope = has_savepoint = True

    def get_dry_run_obstacle(self) -> str | None:
        names = {f"{self.view_name}_view", f"_{self.view_name}_view"}
        names |= set() if self.view_name == "delete" else {"changeform_view", "_changeform_view"}
        method = find_project_override(self.registration.admin, names)
        return method and f"{method} is the project's own code"

    def is_deleted(self, record_id: Any) -> bool:
        return not self.registration.model._base_manager.filter(pk=record_id).exists()

    def has_field(self, name: str) -> bool:
        form_fields = getattr(self.registration.admin.form, "declared_fields", ())
        return bool(resolve_path(self.registration.model, name)) or name in form_fields

    def parse_keys(self, ids: Sequence[Any]) -> list[Any]:
        """Return the primary key for each valid id."""
        keys = []
        for record_id in ids:
            with suppress(ToolError, ValidationError):  # The write itself reports an invalid id.
                key = self._id_parser.parse({"id": record_id})["id"]
                keys.append(self.registration.model._meta.pk.to_python(key))
        return keys

    def lock_rows(self, request: McpRequest, ids: Sequence[Any]) -> Collection[str]:
        runner = AdminViewRunner(self.registration, request, "changelist")
        queryset = runner.admin.get_queryset(runner.request).filter(pk__in=self.parse_keys(ids))
        return set(map(str, request.mcp_call.locks.lock_queryset(queryset)))


def build_write_result(
    runner: AdminViewRunner, identity: dict[str, Any], changes: list[RecordChange]
) -> WriteResult:
    all_messages = runner.get_messages()
    warnings = runner.get_messages(messages.WARNING) if all_messages else []
    return WriteResult(identity | {"messages": all_messages}, changes, warnings)
