"""Finds the fields that an admin's change page shows to one caller on every row.

The admin's rules are called with a placeholder for the row. A rule that reads it may give another
answer for each row, so then no field of the page counts.
"""

from typing import Any, cast

from django import forms
from django.contrib.admin.utils import flatten_fieldsets
from django.db import Error as DatabaseError

from mcp_pagination.adapters.admin.field_rules import FieldRules
from mcp_pagination.adapters.admin.origins import find_change_page_override, has_custom_rendering
from mcp_pagination.adapters.admin.runner import AdminHooks, AdminRegistration, AdminViewRunner
from mcp_pagination.adapters.admin.templates import find_custom_form_template
from mcp_pagination.adapters.admin.values import is_password_input
from mcp_pagination.adapters.deferred import DeferredValue, DeferredValueAccessed
from mcp_pagination.adapters.url_rules import (
    DeniedByMiddleware,
    has_custom_middleware,
    run_in_middleware,
)
from mcp_pagination.catalog.context import McpRequest


class _ReadOnlyRowHooks(AdminHooks):
    def get_readonly_fields(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().get_readonly_fields(*args, **kwargs)
        except DeferredValueAccessed:
            return ()  # A field that is read-only on some rows is shown on all of them.


def get_common_fields(
    registration: AdminRegistration, request: McpRequest
) -> dict[str, forms.Field | None] | None:
    """Return the form field of each model field that every row's page shows, or None if read-only.

    The result is None if the caller may be unable to open the page of some row.
    """
    runner = AdminViewRunner(registration, request, "change", 0)
    if not (registration.url_rules and has_custom_middleware()):
        return _inspect_page(runner)
    try:
        return run_in_middleware(
            request,
            runner.request,
            lambda: _inspect_page(AdminViewRunner(registration, request, "change", 0)),
            rollback=True,
        )
    except DeniedByMiddleware:
        return None


def _inspect_page(runner: AdminViewRunner) -> dict[str, forms.Field | None] | None:
    rules, request, row = runner.rules, runner.request, cast("Any", DeferredValue())
    original_admin, admin = runner.original_admin, runner.install_hooks(_ReadOnlyRowHooks)
    try:
        if not admin.has_view_or_change_permission(request, row):
            return None
        fieldsets = admin.get_fieldsets(request, row)
        names = flatten_fieldsets(fieldsets)
        try:
            form_class = admin.get_form(request, row, change=True, fields=names)
        except DeferredValueAccessed:  # With `change`, it checks the permission to change the row.
            form_class = admin.get_form(request, row, fields=names)
    except DatabaseError:
        raise
    except DeferredValueAccessed, Exception:
        return None
    if not rules.is_declared and (
        find_change_page_override(original_admin, form_class) or find_custom_form_template(admin)
    ):
        return None
    visible_fieldsets = [pair for pair in fieldsets if "hidden" not in pair[1].get("classes", ())]
    return {
        name: form_class.base_fields.get(name)
        for name in flatten_fieldsets(visible_fieldsets)
        if isinstance(name, str) and _shows_stored_value(name, form_class, rules)
    }


def _shows_stored_value(name: str, form_class: Any, rules: FieldRules) -> bool:
    # A declared field may be unrelated to the model field of the same name.
    if name in form_class.declared_fields and not rules.is_declared:
        return False
    field = form_class.base_fields.get(name) or form_class.declared_fields.get(name)
    if field is None:
        return True
    widget = field.widget
    if widget.is_hidden or is_password_input(widget) or getattr(widget, "read_only", False):
        return False
    if not isinstance(field, forms.CharField):
        return True
    methods = (type(field).prepare_value, type(widget).format_value)
    if not all(method.__module__.startswith("django.") for method in methods):
        return False
    return rules.is_declared or not has_custom_rendering(type(widget), rules.model)
