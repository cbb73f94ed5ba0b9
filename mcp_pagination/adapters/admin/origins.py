"""Distinguishes a project's admin code, which may hide data, from Django's and from a theme's."""

import sys
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import django
from django.conf import settings
from django.contrib.admin import ModelAdmin
from django.contrib.admin.views.main import ChangeList
from django.db.models import Model
from django.forms import Widget

_CHANGELIST_METHODS = {
    ModelAdmin: ("changelist_view", "get_changelist_instance"),
    ChangeList: ("__init__", "get_results"),
}
CHANGE_PAGE_METHODS = (
    "change_view",
    "changeform_view",
    "_changeform_view",
    "render_change_form",
    "get_object",
)
_RENDERING_ATTRIBUTES = {"render", "get_context", "template_name"}


@lru_cache(maxsize=4_096)
def is_project_file(path: str, model: Any) -> bool:
    """Return False if `path` is in Django, or in an installed package other than the model's."""
    file = PurePath(path)
    if file.is_relative_to(django.__path__[0]):
        return False
    modules = (model.__module__, model._meta.concrete_model.__module__, settings.SETTINGS_MODULE)
    project_packages = {str(module).partition(".")[0] for module in modules}
    return not any(
        directory in ("site-packages", "dist-packages") and package not in project_packages
        for directory, package in pairwise(file.parts)
    )


def find_changelist_override(*classes: type, model: type[Model] | None = None) -> str | None:
    """Return the name of a method that could change a changelist's rows after they are fetched.

    With `model`, an override from an installed package other than the model's does not count.
    """
    for base, names in _CHANGELIST_METHODS.items():
        for subclass in (cls for cls in classes if issubclass(cls, base)):
            for owner in subclass.__mro__[: subclass.__mro__.index(base)]:
                for name in vars(owner).keys() & names:
                    if model is None or _is_project_class(owner, model):
                        return f"{subclass.__name__}.{name}()"
    return None


def find_override(admin: ModelAdmin[Any], names: Iterable[str]) -> str | None:
    """Return the first of these methods that is not Django's own."""
    for name in names:
        if not getattr(getattr(admin, name), "__module__", "").startswith("django."):
            return f"{admin.__class__.__name__}.{name}()"
    return None


def find_project_override(admin: ModelAdmin[Any], names: Collection[str]) -> str | None:
    """Like `find_override()`, but an installed package other than the model's does not count."""
    for owner in admin.__class__.__mro__[:-1]:
        for name in sorted(vars(owner).keys() & names):
            if _is_project_class(owner, admin.model):
                return f"{owner.__name__}.{name}()"
    return None


def find_change_page_override(admin: ModelAdmin[Any], form_class: type) -> str | None:
    """Return the name of a method that could hide a field, or the page, for some of the rows."""
    for base in form_class.__mro__[:-1]:
        if "__init__" in vars(base) and not base.__module__.startswith("django."):
            return f"{base.__name__}.__init__()"
    return find_override(admin, CHANGE_PAGE_METHODS)


def has_custom_rendering(widget_class: type[Widget], model: type[Model]) -> bool:
    """Return whether project code renders the widget, and so may mask its value."""
    return any(
        _is_project_class(base, model)
        for base in widget_class.__mro__
        if not _RENDERING_ATTRIBUTES.isdisjoint(vars(base))
    )


def _is_project_class(cls: type, model: type[Model]) -> bool:
    return is_project_file(getattr(sys.modules.get(cls.__module__), "__file__", None) or "", model)
