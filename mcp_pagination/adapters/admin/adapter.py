"""The adapter of a ModelAdmin."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Model
from django.http import HttpRequest

from mcp_pagination.adapters.admin.actions import AdminAction
from mcp_pagination.adapters.admin.field_rules import ALL_FIELDS, FieldRules, ServerExclusions
from mcp_pagination.adapters.admin.pages import iter_inline_prefixes
from mcp_pagination.adapters.admin.reads import AdminRead, AdminSearch
from mcp_pagination.adapters.admin.runner import AdminRegistration, AdminViewRunner
from mcp_pagination.adapters.admin.writes import AdminCreate, AdminDelete, AdminUpdate
from mcp_pagination.adapters.base import ModelAdapter, validate_name_list
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.pagination.orm.querysets import has_all_rows
from mcp_pagination.pagination.orm.stability import StableFields

_WRITE_CLASSES: dict[str, Any] = {
    "create": AdminCreate,
    "update": AdminUpdate,
    "delete": AdminDelete,
}


class AdminAdapter(ModelAdapter):
    def __init__(
        self,
        registration: AdminRegistration,
        writes: Sequence[str],
        stable_fields: StableFields = (),
    ) -> None:
        self.registration, label = registration, registration.model._meta.label
        write_operations = [
            _WRITE_CLASSES[name](registration)
            if name in _WRITE_CLASSES
            else AdminAction(registration, name)
            for name in validate_name_list(writes, "writes")
        ]
        site_name = getattr(registration.custom_site, "name", "admin")
        super().__init__(
            registration.key,
            f"the admin of {label}",
            [AdminSearch(registration, stable_fields), AdminRead(registration), *write_operations],
            [label, f"{label}@{site_name}"],
            registration.description,
        )

    @property
    def model(self) -> type[Model]:
        return self.registration.model

    def replaces(self, other: ModelAdapter) -> bool:
        return isinstance(other, AdminAdapter) and other.model is self.model

    def shows_all_rows(self, request: HttpRequest) -> bool:
        """Return whether the admin lists every row to the user of an admin page's request."""
        site = self.registration.site
        if not (site.is_registered(self.model) and site.has_permission(request)):
            return False
        admin = self.registration.admin
        return admin.has_view_or_change_permission(request) and has_all_rows(
            admin.get_queryset(request)
        )

    def check_queryset(self, request: McpRequest) -> None:
        runner = AdminViewRunner(self.registration, request, "changelist")
        queryset = runner.admin.get_queryset(runner.request)
        runner.admin.get_search_results(runner.request, queryset, "1")

    def describe_inlines(self, request: McpRequest) -> dict[str, Any]:
        runner, descriptions = AdminViewRunner(self.registration, request, "change", 0), {}
        pairs = runner.admin.get_formsets_with_inlines(runner.request)
        for prefix, _, inline in iter_inline_prefixes(pairs):
            if runner.rules.get_inline_rules(prefix, inline.model):
                descriptions[prefix] = {"title": str(inline.verbose_name_plural)}
        return descriptions


def build_field_rules(
    model: type[Model],
    server_exclusions: ServerExclusions,
    fields: Sequence[str] | None,
    exclude: Sequence[str] = (),
) -> FieldRules:
    """Return the rules for the options `fields` and `exclude`."""
    fields = [ALL_FIELDS] if fields == ALL_FIELDS else fields
    return FieldRules(
        model,
        server_exclusions,
        None if fields is None else frozenset(validate_name_list(fields, "fields")),
        frozenset(validate_name_list(exclude, "exclude")),
    )
