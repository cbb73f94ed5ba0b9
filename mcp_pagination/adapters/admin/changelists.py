"""Runs a ModelAdmin's changelist with cursor pagination, and describes its columns."""

from collections.abc import Mapping, Sequence
from sys import maxsize
from types import MappingProxyType, SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from django.contrib.admin import ListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.utils import label_for_field
from django.contrib.admin.views.main import ERROR_FLAG, ORDER_VAR, ChangeList
from django.core.exceptions import SuspiciousOperation
from django.db.models import F, Field, Model, QuerySet
from django.http import HttpRequest, QueryDict
from django.utils.text import capfirst, slugify

from mcp_pagination.adapters.admin.field_rules import FieldRules
from mcp_pagination.adapters.admin.list_filters import get_lookup_path
from mcp_pagination.adapters.admin.origins import find_changelist_override
from mcp_pagination.adapters.admin.runner import AdminHooks, AdminViewRunner
from mcp_pagination.adapters.admin.templates import find_custom_list_template
from mcp_pagination.adapters.admin.values import is_entry_readable
from mcp_pagination.exceptions import ToolError
from mcp_pagination.pagination.orm.querysets import resolve_column, with_result_cache
from mcp_pagination.pagination.view_segment import Paginate
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.fields import build_column_schema, build_id_schema, join_sentences
from mcp_pagination.utils.classes import create_subclass


class _ChangeListReady(BaseException):
    """Aborts a view before it fetches rows. A project's `except Exception` must not catch it."""


class ChangeListHooks(AdminHooks):
    """Makes the changelist get its rows from `mcp_paginate`, or fetch none if that is None."""

    mcp_paginate: Paginate | None = None
    mcp_ordering = ""
    mcp_unused_filters: Mapping[type, ListFilter] = MappingProxyType({})
    """Filter instances to reuse because they receive no argument, keyed by class."""
    mcp_is_reading_rows = False
    show_full_result_count = False

    def get_changelist(self, *args: Any, **kwargs: Any) -> Any:
        return create_subclass((_PagedChangeList, super().get_changelist(*args, **kwargs)))  # type: ignore[arg-type]

    def get_paginator(
        self, request: HttpRequest, queryset: QuerySet[Any], *args: Any, **kwargs: Any
    ) -> Any:
        # django-admin-sortable2 and others also call this outside `get_results()`.
        if not (self.mcp_is_reading_rows and self.mcp_paginate):
            return super().get_paginator(request, queryset, *args, **kwargs)
        page = SimpleNamespace(object_list=with_result_cache(queryset, self.mcp_paginate(queryset)))
        return SimpleNamespace(count=maxsize, num_pages=maxsize, page=lambda number: page)


class _PagedChangeList(ChangeList):
    """Mixed into the project's ChangeList class."""

    model_admin: ChangeListHooks
    list_filter: Any

    def get_filters(self, request: HttpRequest) -> Any:
        entries, unused_filters = self.list_filter, self.model_admin.mcp_unused_filters
        paths = [get_lookup_path(entry, self.model) for entry in entries]
        self.lookup_paths = list(filter(None, paths))
        custom_entries = (entry for entry, path in zip(entries, paths, strict=True) if not path)
        self.list_filter = [_get_filter_factory(entry, unused_filters) for entry in custom_entries]
        try:
            return super().get_filters(request)
        finally:
            self.list_filter = entries

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> Any:
        if ordering := self.model_admin.mcp_ordering:
            index = list(self.list_display).index(get_columns(self)[ordering.lstrip("-")])
            self.params[ORDER_VAR] = f"-{index}" if ordering[0] == "-" else str(index)
            return super().get_ordering(request, queryset)
        # The order of the rows would reveal the rank of a value that an option hides.
        rules = self.model_admin.mcp_rules
        terms = super().get_ordering(request, queryset)
        return [term for term in terms if not _orders_by_hidden_field(term, rules)] or ["-pk"]

    def get_results(self, request: HttpRequest) -> None:
        if not self.model_admin.mcp_paginate:
            raise _ChangeListReady(self)
        self.model_admin.mcp_is_reading_rows = True
        try:
            super().get_results(request)
        finally:
            self.model_admin.mcp_is_reading_rows = False


def _orders_by_hidden_field(term: Any, rules: FieldRules) -> bool:
    if isinstance(term, str):
        return rules.is_hidden(term.removeprefix("-"), is_text=False)
    parts = term.flatten() if hasattr(term, "flatten") else [term]
    return any(isinstance(part, F) and rules.is_hidden(part.name, is_text=False) for part in parts)  # type: ignore[attr-defined]


def _get_filter_factory(entry: Any, unused_filters: Mapping[Any, ListFilter]) -> Any:
    is_built = callable(entry) and entry in unused_filters
    return (lambda *args: unused_filters[entry]) if is_built else entry


def get_changelist(
    runner: AdminViewRunner, query: Mapping[str, Any], max_redirects: int = 2
) -> Any:
    """Run the view of an admin that has `ChangeListHooks`, and return its changelist."""
    if hasattr(runner.admin, "is_filtered"):  # Unfiltered, django-treebeard lists only root nodes.
        query = {f"{runner.admin.opts.pk.name}__isnull": 0, **query}
    try:
        # After building the changelist, Django's default view only prepares the template context.
        if runner.uses_default_view:
            return runner.build_changelist(query)
        response = runner.get(query)
    except _ChangeListReady as signal:
        return signal.args[0]
    except IncorrectLookupParameters:
        raise _build_filter_error(query) from None
    except SuspiciousOperation as error:
        raise ToolError(f"The admin rejected the filter parameters: {error}") from None
    _, _, path, query_string, _ = urlsplit(response.get("Location", ""))
    if query_string and path in ("", runner.request.path):
        redirect_query = QueryDict(query_string)
        if ERROR_FLAG in redirect_query:
            raise _build_filter_error(query)
        if max_redirects:  # Some admins redirect to set a default filter.
            return get_changelist(
                runner, {**dict(redirect_query.lists()), **query}, max_redirects - 1
            )
    changelist = runner.get_context(response, "cl")["cl"]
    if not runner.rules.is_declared:
        runner.reject_custom_template(find_custom_list_template(runner.admin, response))
    return changelist


def _build_filter_error(query: Mapping[str, Any]) -> ToolError:
    return ToolError(f"Invalid value for one of these filter parameters: {', '.join(query)}.")


def get_columns(changelist: _PagedChangeList) -> dict[str, Any]:
    """Return the entries of `list_display` by their keys in a result item."""
    columns: dict[str, Any] = {}
    for entry in changelist.list_display:
        name = entry if isinstance(entry, str) else getattr(entry, "__name__", "")
        if not name.isidentifier():
            name = (
                slugify(_get_column_label(changelist, entry)).replace("-", "_")
                or f"column_{len(columns)}"
            )
        if name == "__str__" and "label" not in changelist.list_display:
            name = "label"
        admin = changelist.model_admin
        if name != "action_checkbox" and is_entry_readable(admin.mcp_rules, name, entry, admin):
            columns[name] = entry
    return columns


def get_sortable_columns(changelist: _PagedChangeList) -> list[str]:
    sortable_by, rules = changelist.sortable_by, changelist.model_admin.mcp_rules
    return [
        name
        for name, entry in get_columns(changelist).items()
        if (sortable_by is None or entry in sortable_by)
        and (term := changelist.get_ordering_field(entry))
        if not (isinstance(term, str) and rules.is_hidden(term.removeprefix("-")))
    ]


def get_stored_columns(
    changelist: _PagedChangeList, *, trusts_packages: bool = False
) -> Sequence[str]:
    """Return the columns that display the database value unmodified.

    With `trusts_packages`, an installed package's overrides are taken not to mask values.
    """
    admin = changelist.model_admin
    # A summary is computed in the database, so it would expose values that an override masks.
    classes = (admin.__class__, changelist.__class__)
    model = changelist.model if trusts_packages else None
    if not admin.mcp_rules.is_declared and find_changelist_override(*classes, model=model):
        return []
    fields = {
        name: field
        for field in changelist.opts.concrete_fields
        for name in (field.name, field.attname)
    }
    return [
        name
        for name, entry in get_columns(changelist).items()
        if name == entry and name in fields and is_value_unmodified(changelist.model, fields[name])
    ]


def build_item_schema(changelist: _PagedChangeList) -> Schema:
    stored_columns = get_stored_columns(changelist)
    properties: Schema = {}
    for name, entry in get_columns(changelist).items():
        properties[name] = {
            "description": join_sentences(capfirst(_get_column_label(changelist, entry)))
        }
        if name in stored_columns:
            column = resolve_column(changelist.model._base_manager.all(), name)
            is_relation = column.field and column.field.is_relation and name == column.field.name
            relation_schema = {
                "type": ["object", "null"],
                "description": f"{properties[name]['description']} Its id and label.",
            }
            properties[name] = relation_schema if is_relation else build_column_schema(column)
    properties.pop("id", None)
    return {"type": "object", "properties": {"id": build_id_schema(changelist.model), **properties}}


def _get_column_label(changelist: _PagedChangeList, entry: Any) -> Any:
    return label_for_field(entry, changelist.model, changelist.model_admin)


def is_value_unmodified(model: type[Model], field: Field[Any, Any]) -> bool:
    """A custom descriptor or `from_db_value()` may mask the value."""
    has_default_descriptor = type(getattr(model, field.attname, None)).__module__.startswith(
        "django."
    )
    has_custom_converter = hasattr(field, "from_db_value") and not type(
        field
    ).__module__.startswith("django.")
    return (
        has_default_descriptor
        and not has_custom_converter
        and field.get_internal_type() != "BinaryField"
    )
