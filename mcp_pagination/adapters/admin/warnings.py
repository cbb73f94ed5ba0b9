"""System check warnings about what an admin's tools expose, and about `fields` and `exclude`."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from django.contrib.admin.utils import flatten_fieldsets
from django.contrib.auth.models import AnonymousUser
from django.db.models import CharField, Model, TextField
from django.http import HttpRequest

from mcp_pagination.adapters.admin.field_rules import ALL_FIELDS, resolve_path
from mcp_pagination.adapters.admin.forms import is_field_exposed
from mcp_pagination.adapters.admin.origins import (
    find_change_page_override,
    find_changelist_override,
    has_custom_rendering,
)
from mcp_pagination.adapters.admin.runner import AdminRegistration

_DECLARE_FIELDS = 'Pass fields=[...] or fields="__all__" to register_admin().'


def get_summary_warnings(registration: AdminRegistration) -> Iterator[tuple[str, str]]:
    """Yield a warning if an override limits the summary to `count`."""
    method = find_changelist_override(*_get_changelist_classes(registration.admin))
    if method and not registration.rules.is_declared:
        message = f"{method} may change the changelist's rows, so the summary offers only `count`."
        yield "W006", f"{message} {_DECLARE_FIELDS}"


def get_scope_warnings(registration: AdminRegistration) -> Iterator[tuple[str, str]]:
    """Yield a warning for each page whose fields the record tools cannot filter by."""
    admin = registration.admin
    methods = {
        "changelist": find_changelist_override(*_get_changelist_classes(admin), model=admin.model),
        "change page": find_change_page_override(admin, admin.form),
    }
    for page, method in () if registration.rules.is_declared else methods.items():
        if method:
            message = f"{method} may hide values, so the {page}'s fields cannot be filtered by."
            yield "W006", f"{message} {_DECLARE_FIELDS}"


def _get_changelist_classes(admin: Any) -> list[type]:
    with suppress(Exception):  # It may need a real request.
        return [type(admin), admin.get_changelist(HttpRequest())]
    return [type(admin)]


def get_field_warnings(registration: AdminRegistration) -> Iterator[tuple[str, str]]:
    """Yield a warning for each unknown name in an option, and each widget that may mask text."""
    admin, rules = registration.admin, registration.rules
    for option, names in (("fields", rules.fields or ()), ("exclude", rules.exclude)):
        for name in sorted(names):
            if problem := describe_unknown_name(name, registration.model, admin):
                yield "W004", f"`{option}` {problem}"
    for name, widget in () if rules.is_declared else _get_declared_widgets(admin):
        if rules.is_readable(name) and has_custom_rendering(widget, registration.model):
            yield (
                "W006",
                (
                    f"{widget.__name__} may mask {name!r}, so the read tool omits it. Pass "
                    'fields=[...] or fields="__all__" to register_admin().'
                ),
            )


def describe_unknown_name(name: str, model: type[Model], admin: Any) -> str | None:
    """Return the end of a message, if `name` is neither an ORM path nor a name in the admin."""
    known_names = _get_known_names(admin) if admin else {field.name for field in model._meta.fields}
    if name in known_names or len(resolve_path(model, name)) > name.count("__"):
        return None
    matches = get_close_matches(name, known_names, 1)
    return f"contains the unknown name {name!r}." + "".join(
        f" Did you mean {m!r}?" for m in matches
    )


def get_required_field_warnings(registration: AdminRegistration) -> Iterator[tuple[str, str]]:
    """Yield a warning for each required field of the add form that the create tool cannot set."""
    request, form_fields = HttpRequest(), {}
    request.user = AnonymousUser()
    with suppress(Exception):  # It may need a real request.
        form_fields = registration.admin.get_form(request).base_fields
    for name, field in form_fields.items():
        is_required = field.required and field.initial is None
        if is_required and not is_field_exposed(name, field, registration.rules):
            yield (
                "W006",
                (
                    f"the add form requires {name!r}, which is not exposed, so the create tool "
                    "fails. Add it to `fields` in register_admin()."
                ),
            )


def _get_known_names(admin: Any) -> set[str]:
    entries = [*admin.readonly_fields, *getattr(admin, "list_display", ())]
    entries += flatten_fieldsets(admin.fieldsets or [(None, {"fields": admin.fields or ()})])
    names = {
        ALL_FIELDS,
        "label",
        "__str__",
        *(str(getattr(entry, "__name__", entry)) for entry in entries),
    }
    names |= {field.name for field in admin.opts.get_fields()}
    for form in (admin.form, getattr(admin, "add_form", None)):
        names |= getattr(form, "declared_fields", {}).keys()
    names |= {getattr(entry, "parameter_name", "") for entry in getattr(admin, "list_filter", ())}
    prefixes = {
        relation.related_model: relation.accessor_name for relation in admin.opts.related_objects
    }
    for inline in getattr(admin, "inlines", ()):
        if prefix := prefixes.get(inline.model._meta.concrete_model):
            inline_names = _get_known_names(inline(admin.model, admin.admin_site))
            names |= {prefix, *(f"{prefix}__{name}" for name in inline_names)}
    return names


def _get_declared_widgets(admin: Any) -> Iterator[tuple[str, Any]]:
    widgets = dict(admin.form._meta.widgets or {}) if hasattr(admin.form, "_meta") else {}
    for field in admin.opts.concrete_fields:
        if widget := admin.formfield_overrides.get(type(field), {}).get("widget"):
            widgets.setdefault(field.name, widget)
    widgets |= {name: field.widget for name, field in admin.form.declared_fields.items()}
    for field in admin.opts.concrete_fields:
        if isinstance(field, CharField | TextField) and (widget := widgets.get(field.name)):
            yield field.name, widget if isinstance(widget, type) else type(widget)
