"""The search and the read, which run an admin's changelist and change views."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from django.contrib.admin import ModelAdmin
from django.contrib.admin.utils import quote
from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest

from mcp_pagination.adapters.admin import changelists, list_filters
from mcp_pagination.adapters.admin.base import AdminOperation
from mcp_pagination.adapters.admin.pages import get_form_context
from mcp_pagination.adapters.admin.runner import AdminRegistration, AdminViewRunner
from mcp_pagination.adapters.admin.scope import AdminScope
from mcp_pagination.adapters.admin.templates import (
    find_custom_form_template,
    find_custom_list_template,
)
from mcp_pagination.adapters.admin.values import build_record, get_display_value, serialize_id
from mcp_pagination.adapters.admin.warnings import (
    get_field_warnings,
    get_scope_warnings,
    get_summary_warnings,
)
from mcp_pagination.adapters.deferred import DeferredValue, is_possibly_permitted
from mcp_pagination.adapters.operations import (
    FilterParser,
    QuerySetOperation,
    ReadOperation,
    Record,
    RowSelection,
)
from mcp_pagination.adapters.scopes import RowScope
from mcp_pagination.adapters.search_terms import build_query_schema
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.tools import paged
from mcp_pagination.pagination.orm.filtering import filter_queryset
from mcp_pagination.pagination.orm.querysets import Column, apply_ordering
from mcp_pagination.pagination.orm.stability import StableFields
from mcp_pagination.pagination.segments import ItemSizeEstimator
from mcp_pagination.pagination.view_segment import Paginate, ViewPage, ViewSegment
from mcp_pagination.schemas.base import Schema, build_object_schema
from mcp_pagination.schemas.fields import join_sentences, resolve_id_column


class _ListArguments(NamedTuple):
    values: dict[str, Any]
    query_parameters: dict[str, Any]
    custom_filters: list[list_filters.FilterParameter]
    """The supplied parameters that belong to custom filter classes."""


class _ListArgumentParser(FilterParser[_ListArguments]):
    """Parses the tool-specific arguments, and the changelist's `query` and filters."""

    def __init__(self, changelist: ChangeList, properties: Schema) -> None:
        properties = build_query_schema(changelist.search_fields) | properties
        if "query" in properties and changelist.search_help_text:
            properties["query"]["description"] = join_sentences(
                properties["query"]["description"], changelist.search_help_text
            )
        self._parameters = {
            # If a filter's name collides with another argument, use its query parameter name.
            parameter.name
            if name in (*properties, *paged.PAGINATION_PARAMETERS, "cursor")
            else name: parameter
            for name, parameter in list_filters.get_filter_parameters(changelist).items()
        }
        filter_schemas = {name: parameter.schema for name, parameter in self._parameters.items()}
        super().__init__(build_object_schema(filter_schemas | properties, []))

    def normalize_arguments(self, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
        aliases = {
            parameter.name: name
            for name, parameter in self._parameters.items()
            if name not in raw_arguments
        }
        arguments = super().normalize_arguments(
            {aliases.get(name, name): value for name, value in raw_arguments.items()}
        )
        return {name: value for name, value in arguments.items() if value != ""}

    def validate_arguments(self, arguments: dict[str, Any]) -> _ListArguments:
        list_filters.validate_filter_values(
            self._parameters, self.validate_against_schema(arguments)
        )
        filter_values = [
            (self._parameters[name], arguments[name])
            for name in arguments
            if name in self._parameters
        ]
        query = {
            parameter.name: int(value) if isinstance(value, bool) else value
            for parameter, value in filter_values
        }
        query |= {"q": arguments["query"]} if "query" in arguments else {}
        return _ListArguments(
            arguments, query, [parameter for parameter, _ in filter_values if parameter.spec]
        )


def _build_unfiltered_changelist(registration: AdminRegistration, request: McpRequest) -> Any:
    runner = AdminViewRunner(registration, request, "changelist")
    runner.install_hooks(changelists.ChangeListHooks)
    return changelists.get_changelist(runner, {})


class AdminSearch(AdminOperation[_ListArguments], QuerySetOperation[_ListArguments]):
    def __init__(self, registration: AdminRegistration, stable_fields: StableFields) -> None:
        super().__init__(registration)
        self._stable_fields, self._size_estimator = stable_fields, ItemSizeEstimator()

    def has_admin_permission(self, admin: ModelAdmin[Any], request: HttpRequest) -> bool:
        return bool(admin.has_view_or_change_permission(request))

    def find_custom_template(self) -> str | None:
        return find_custom_list_template(self.registration.admin)

    def get_unfiltered_changelist(self, request: McpRequest) -> Any:
        """Return the caller's unfiltered changelist, which defines the available arguments."""
        return request.mcp_cache.get_or_compute(
            _build_unfiltered_changelist, self.registration, request
        )

    def get_filtered_changelist(
        self,
        request: McpRequest,
        arguments: _ListArguments,
        paginate: Paginate | None,
        ordering: str = "",
    ) -> Any:
        used_filters = [parameter.spec for parameter in arguments.custom_filters]
        unused_filters = {
            type(spec): spec
            for spec in self.get_unfiltered_changelist(request).filter_specs
            if spec not in used_filters
        }
        runner = AdminViewRunner(self.registration, request, "changelist")
        admin = runner.install_hooks(changelists.ChangeListHooks)
        admin.mcp_paginate, admin.mcp_ordering, admin.mcp_unused_filters = (
            paginate,
            ordering,
            unused_filters,
        )
        changelist = changelists.get_changelist(runner, arguments.query_parameters)
        list_filters.check_filters_applied(changelist, runner.request, arguments.custom_filters)
        return changelist

    def get_description(self, request: McpRequest) -> str:
        return join_sentences(
            f"Search {self.verbose_name_plural}",
            self.registration.description,
            f"For all of one, give its id to read_{self.registration.key}",
        )

    def get_argument_parser(self, request: McpRequest) -> _ListArgumentParser:
        changelist = self.get_unfiltered_changelist(request)
        ordering_terms = [
            sign + name
            for name in changelists.get_sortable_columns(changelist)
            for sign in ("", "-")
        ]
        ordering_schema = {
            "type": "string",
            "enum": ordering_terms,
            "description": '"-" is descending.',
        }
        return _ListArgumentParser(
            changelist, {"ordering": ordering_schema} if ordering_terms else {}
        )

    def get_columns(self, request: McpRequest) -> Sequence[str]:
        return list(
            dict.fromkeys(["id", *changelists.get_columns(self.get_unfiltered_changelist(request))])
        )

    def get_result_schema(self, request: McpRequest) -> Schema:
        return changelists.build_item_schema(self.get_unfiltered_changelist(request))

    def create_segment(
        self, request: McpRequest, arguments: _ListArguments, selection: RowSelection
    ) -> ViewSegment:
        run_view = partial(self._run_changelist, request, arguments, selection)
        return ViewSegment(str(self), run_view, self._size_estimator, self._stable_fields)

    def _run_changelist(
        self,
        request: McpRequest,
        arguments: _ListArguments,
        selection: RowSelection,
        paginate: Paginate,
    ) -> ViewPage:
        annotations_by_pk: dict[Any, dict[str, Any]] = {}

        def fetch_objects(queryset: QuerySet[Any]) -> list[Any]:
            objects = paginate(_apply_selection(queryset, selection))
            for obj in objects:  # The project's code gets them as the admin would load them.
                annotations_by_pk[obj.pk] = {
                    name: obj.__dict__.pop(name) for name in selection.expressions
                }
            return objects

        changelist = self.get_filtered_changelist(
            request, arguments, fetch_objects, arguments.values.get("ordering", "")
        )
        columns = changelists.get_columns(changelist)
        if selection.fields is not None:
            if "label" in selection.fields and self.get_scope(request).has_label:
                columns.setdefault("label", "__str__")
            columns = {name: columns[name] for name in selection.fields if name in columns}
        columns.pop("id", None)
        objects, rules = list(changelist.result_list), self.registration.rules
        items = [
            serialize_id(obj, rules)
            | {
                name: get_display_value(entry, obj, changelist.model_admin, rules)
                for name, entry in columns.items()
            }
            | annotations_by_pk.get(obj.pk, {})
            for obj in objects
        ]
        is_aligned = list(annotations_by_pk) == [obj.pk for obj in objects]
        return ViewPage(selection.format_items(items), is_aligned)

    def get_scope(self, request: McpRequest) -> RowScope:
        return request.mcp_cache.get_or_compute(
            AdminScope, self.registration, request, self.get_unfiltered_changelist(request)
        )

    def get_filter_parser(self, request: McpRequest, properties: Schema) -> _ListArgumentParser:
        return _ListArgumentParser(self.get_unfiltered_changelist(request), properties)

    def get_queryset(self, request: McpRequest, arguments: _ListArguments) -> QuerySet[Any]:
        return self.get_filtered_changelist(request, arguments, None).queryset  # type: ignore[no-any-return]

    def get_summary_columns(self, request: McpRequest) -> Mapping[str, Column]:
        changelist = self.get_unfiltered_changelist(request)
        queryset = changelist.model._base_manager.all()
        return {
            name: resolve_id_column(queryset, name)
            for name in changelists.get_stored_columns(changelist)
        }

    def get_summary_description(self) -> str:
        return f"Count, add up or group {self.verbose_name_plural}."

    def get_summary_warnings(self) -> Iterator[tuple[str, str]]:
        return get_summary_warnings(self.registration)

    def get_scope_warnings(self) -> Iterator[tuple[str, str]]:
        return get_scope_warnings(self.registration)


def _apply_selection(queryset: QuerySet[Any], selection: RowSelection) -> QuerySet[Any]:
    if selection.filter:
        queryset = filter_queryset(queryset, selection.filter)
    if selection.expressions:
        queryset = queryset.annotate(**selection.expressions)
    return apply_ordering(queryset, selection.ordering) if selection.ordering else queryset


class AdminRead(AdminOperation, ReadOperation):
    view_name = "change"

    def find_custom_template(self) -> str | None:
        return find_custom_form_template(self.registration.admin)

    def get_warnings(self) -> Iterator[tuple[str, str]]:
        return get_field_warnings(self.registration)

    def has_admin_permission(self, admin: ModelAdmin[Any], request: HttpRequest) -> bool:
        has_permission = admin.has_view_or_change_permission
        return has_permission(request) or is_possibly_permitted(
            partial(has_permission, request, DeferredValue())
        )

    def get_description(self, request: McpRequest) -> str:
        return (
            f"Read one {self.verbose_name} in full, "
            f"by the id that search_{self.registration.key} gives."
        )

    def get_url(self, request: McpRequest, record_id: Any) -> str:
        return request.build_absolute_uri(
            self.registration.get_url("change", quote(str(record_id)))
        )

    def read(self, request: McpRequest, arguments: dict[str, Any]) -> Record:
        runner = AdminViewRunner(self.registration, request, "change", arguments["id"])
        return build_record(get_form_context(runner), runner.rules)
