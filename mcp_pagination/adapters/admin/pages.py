"""Loads an admin's add or change page: its form, and the inlines that a call needs."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from sys import maxsize
from typing import Any, NamedTuple

from django import forms
from django.contrib.admin.helpers import AdminForm
from django.contrib.admin.utils import flatten_fieldsets
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import HttpRequest

from mcp_pagination.adapters.admin.origins import CHANGE_PAGE_METHODS, find_override
from mcp_pagination.adapters.admin.runner import AdminHooks, AdminViewRunner
from mcp_pagination.adapters.admin.templates import find_custom_form_template
from mcp_pagination.catalog.handlers import reraise_does_not_exist

_FORM_METHODS = (
    "get_form",
    "get_fields",
    "get_fieldsets",
    "get_exclude",
    "get_readonly_fields",
)
"""If these are all Django's, every row that the caller may change has the same form class."""


class FormPage(NamedTuple):
    admin_form: Any
    inlines: Sequence[Any]
    """Django's `InlineAdminFormSet`s."""
    can_change: bool
    is_rebuilt: bool = False
    """Whether it was built without running the view, which Django's own view allows."""


class FactoryWithCallback:
    """Proxies a form or formset class, and passes each new instance to `callback`."""

    def __init__(self, factory: type, callback: Callable[[Any], None]) -> None:
        self._factory, self._callback = factory, callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._factory, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        instance = self._factory(*args, **kwargs)
        self._callback(instance)
        return instance


class _SharedFields(dict[str, forms.Field]):
    """The `base_fields` of a form that no project code can alter. They need no copy for each row.

    Django narrows a choice field's queryset for each form, and `bind_values()` makes copies.
    """

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, forms.Field]:
        return {
            name: deepcopy(field, memo) if hasattr(field, "queryset") else field
            for name, field in self.items()
        }


class FormHooks(AdminHooks):
    """Passes each form and formset that the view builds to a callback."""

    mcp_inline_names: Collection[str] | None = None
    """The prefixes of the only inlines to build, or None for all of them."""

    def mcp_handle_form(self, form: forms.BaseForm) -> None:
        self.mcp_runner.forms.append(form)

    def mcp_handle_formset(self, formset: Any) -> None:
        if locks := self.mcp_runner.locks:
            locks.lock_queryset(formset.get_queryset())

    def get_form(self, request: HttpRequest, obj: Any = None, *args: Any, **kwargs: Any) -> Any:
        build_class = partial(super().get_form, request, obj, *args, **kwargs)
        runner = self.mcp_runner
        is_shared = obj is not None and not find_override(runner.original_admin, _FORM_METHODS)
        if is_shared and self.has_change_permission(request, obj):
            key = (runner.original_admin, repr((args, kwargs)))
            if key not in runner.cache:
                form_class = runner.cache[key] = build_class()
                if runner.original_admin.form is forms.ModelForm and has_default_change_view(
                    runner
                ):
                    form_class.base_fields = _SharedFields(form_class.base_fields)
            return FactoryWithCallback(runner.cache[key], self.mcp_handle_form)
        return FactoryWithCallback(build_class(), self.mcp_handle_form)

    def get_formsets_with_inlines(self, *args: Any, **kwargs: Any) -> Any:
        names, pairs = self.mcp_inline_names, []
        all_pairs = (
            super().get_formsets_with_inlines(*args, **kwargs) if names is None or names else ()
        )
        for prefix, formset_class, inline in iter_inline_prefixes(all_pairs):
            if names is None or prefix in names:
                formset_class.absolute_max = maxsize  # It limits what a browser may post.
                factory: Any = FactoryWithCallback(formset_class, self.mcp_handle_formset)
                factory.get_default_prefix = partial(str, prefix)
                pairs.append((factory, inline))
        return pairs


def iter_inline_prefixes(pairs: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each formset class and inline after the prefix that Django gives it."""
    counts: Counter[str] = Counter()
    for formset_class, inline in pairs:
        counts[prefix := formset_class.get_default_prefix()] += 1
        is_numbered = counts[prefix] > 1 or not prefix
        yield f"{prefix}-{counts[prefix]}" if is_numbered else prefix, formset_class, inline


def get_form_context(runner: AdminViewRunner) -> Any:
    """Run the add or change view, and return the context of its unrendered response."""
    context = runner.get_context(response := runner.get(), "adminform")
    if not runner.rules.is_declared:
        runner.reject_custom_template(find_custom_form_template(runner.admin, response))
    return context


def load_page(runner: AdminViewRunner, inline_names: Collection[str] | None = None) -> FormPage:
    """Run the add or change view, with the inlines that have these prefixes, or with all."""
    admin = runner.install_hooks(FormHooks)
    admin.mcp_inline_names = inline_names
    context = get_form_context(runner)
    if not any(form is context["adminform"].form for form in runner.forms):
        raise runner.build_tool_error(
            "Nothing was saved. This admin delegates the form to another ModelAdmin. "
            "Use the tool for the row's own model."
        )
    return FormPage(
        context["adminform"],
        context["inline_admin_formsets"],
        context.get("has_change_permission", True),
    )


def has_default_change_view(runner: AdminViewRunner) -> bool:
    return runner.uses_default_view and not find_override(
        runner.original_admin, CHANGE_PAGE_METHODS
    )


def load_change_page(
    runner: AdminViewRunner, pk: Any, names: Collection[str], obj: Model | None = None
) -> FormPage:
    """Return the change page with the inlines among `names`. The view runs only if it must.

    `obj` is the row from the admin's queryset, if it is already loaded.
    """
    if not has_default_change_view(runner):
        return load_page(runner, names)
    runner.reset_request()
    admin, request = runner.install_hooks(FormHooks), runner.request
    with reraise_does_not_exist(f"{type(admin).__name__}.change_view"):
        obj = admin.get_object(request, str(pk)) if obj is None else obj
        runner.record_hidden_values(obj)
        if not (runner.has_site_permission() and admin.has_view_or_change_permission(request, obj)):
            raise PermissionDenied
        field_names = flatten_fieldsets(fieldsets := admin.get_fieldsets(request, obj))
        if not {"id", *field_names}.issuperset(names) and admin.get_inlines(request, obj):
            return load_page(runner, names)
        form = admin.get_form(request, obj, change=True, fields=field_names)(instance=obj)
        can_change = admin.has_change_permission(request, obj)
        readonly_fields = admin.get_readonly_fields(request, obj) if can_change else field_names
    admin_form = AdminForm(form, fieldsets, {}, readonly_fields, model_admin=admin)  # type: ignore[arg-type]
    return FormPage(admin_form, (), can_change, is_rebuilt=True)
