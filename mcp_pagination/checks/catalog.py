"""Checks of what a server exposes: its functions and its sources."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from typing import Any

from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import FieldError, ImproperlyConfigured
from django.db import Error as DatabaseError
from django.db.models import QuerySet

from mcp_pagination.adapters.sources.operations import SourceSearch
from mcp_pagination.catalog.functions import FunctionItem, RegisteredItem
from mcp_pagination.catalog.sources.bound import BoundSource
from mcp_pagination.catalog.sources.matching import get_parseable_fields
from mcp_pagination.catalog.sources.prompts import BoundPromptSource
from mcp_pagination.catalog.sources.resources import BoundResourceSource
from mcp_pagination.catalog.tools.rows import BoundToolSource
from mcp_pagination.checks import declarations
from mcp_pagination.checks.models import check_models
from mcp_pagination.checks.samples import build_sample_request, deny_queries
from mcp_pagination.exceptions import InvalidDefinition
from mcp_pagination.pagination.diagnosis import get_index_suggestion
from mcp_pagination.pagination.orm import querysets
from mcp_pagination.pagination.orm.filtering import filter_queryset
from mcp_pagination.pagination.orm.planning import create_plan
from mcp_pagination.schemas.validation import check_tool
from mcp_pagination.servers import Server

_CONFIGURATION_ERRORS = (ImproperlyConfigured, FieldError, InvalidDefinition)


def check_catalog(server: Server) -> Iterator[CheckMessage]:
    for message in _iter_name_conflicts(server):
        hint = "Rename one. A function takes name=, and a source has `key`."
        yield Error(message, hint=hint, obj=server, id="mcp_pagination.E003")
    for collection in server.lists.by_method.values():
        for function in collection.functions.values():
            yield from _check_function(server, function)
        for bound_source in collection.sources:
            yield from _check_source(server, bound_source)
    yield from check_models(server)


def _iter_name_conflicts(server: Server) -> Iterator[str]:
    for collection in server.lists.by_method.values():
        yield from (message for _, message in collection.duplicates)
    templates = [
        function.template for function in server.templates.functions.values() if function.template
    ]
    for bound_source in server.resources.sources:
        with suppress(ImproperlyConfigured):
            templates.append(bound_source.name_template)
    for first, second in combinations(templates, 2):
        if first.literals == second.literals:
            yield f"The URIs {first.template!r} and {second.template!r} match the same requests."


def _check_function(server: Server, function: RegisteredItem) -> Iterator[CheckMessage]:
    for configuration_error in function.get_configuration_errors():
        message = f"{function.identifier!r} cannot be served: {configuration_error}"
        yield Error(message, obj=server, id="mcp_pagination.E007")
        return
    with deny_queries():
        warnings = list(function.get_warnings())
    for check_id, message in warnings:
        yield Warning(
            f"{function.identifier!r}: {message}", obj=server, id=f"mcp_pagination.{check_id}"
        )
    try:
        with deny_queries():
            function.get_definition(build_sample_request())
    except Exception as error:
        # A serializer or a filter set may need request attributes that the sample request lacks.
        if function.is_constant or isinstance(error, (*_CONFIGURATION_ERRORS, AssertionError)):
            message = f"{function.identifier!r} cannot be served: {error}"
            yield Error(message, obj=server, id="mcp_pagination.E004")
    if isinstance(function, FunctionItem):
        for warning in declarations.get_permission_warnings(function):
            yield Warning(warning, obj=server, id="mcp_pagination.W004")


def _check_source(server: Server, bound_source: BoundSource[Any, Any]) -> Iterator[CheckMessage]:
    source_class = type(bound_source.source)
    if errors := list(declarations.get_errors(bound_source.source)):
        yield from (
            Error(message, obj=source_class, id="mcp_pagination.E005") for message in errors
        )
        return
    try:
        _check_name_template(bound_source)
    except (ImproperlyConfigured, InvalidDefinition) as error:
        hint = "Use plain fields with a separator between them, such as 'news://articles/{id}'."
        yield Error(str(error), hint=hint, obj=source_class, id="mcp_pagination.E006")
        return
    sample_queryset = _get_sample_queryset(bound_source)
    queryset = (
        source_class.model._base_manager.all() if sample_queryset is None else sample_queryset
    )
    try:
        for warning in (
            *declarations.get_warnings(bound_source),
            *declarations.get_permission_warnings(source_class),
        ):
            yield Warning(warning, obj=source_class, id="mcp_pagination.W004")
        _check_paths(bound_source, queryset)
        paths = bound_source.formats.list_paths
        index_suggestions = {
            name: get_index_suggestion(
                create_plan(bound_source.apply_ordering(queryset, name), paths)
            )
            for name in source_class.orderings
        }
    except _CONFIGURATION_ERRORS as error:
        if sample_queryset is None and isinstance(error, FieldError):
            hint = "Silence this if get_queryset() adds it as an annotation."
            yield Warning(str(error), hint=hint, obj=source_class, id="mcp_pagination.W002")
        else:
            hint = "Name to-one ORM paths or annotations. For a property, override a hook."
            yield Error(str(error), hint=hint, obj=source_class, id="mcp_pagination.E005")
    except DatabaseError:
        return  # MariaDB's SQL depends on its version, and checks must pass with no server.
    else:
        for name, suggestion in index_suggestions.items():
            if suggestion:
                yield Warning(
                    f"No index serves the ordering {name!r}, so pagination must sort the table.",
                    hint=suggestion,
                    obj=source_class,
                    id="mcp_pagination.W003",
                )


def _check_name_template(bound_source: BoundSource[Any, Any]) -> None:
    name_template = bound_source.name_template
    if isinstance(bound_source, BoundToolSource):
        check_tool({"name": "0".join(name_template.literals), "inputSchema": {"type": "object"}})
    with suppress(FieldError):  # It may be an annotation. The paths are checked next.
        get_parseable_fields(bound_source.source.model._base_manager.all(), name_template.paths)


def _check_paths(bound_source: BoundSource[Any, Any], queryset: QuerySet[Any]) -> None:
    create_plan(bound_source.apply_ordering(queryset, None), bound_source.get_detail_paths())
    get_parseable_fields(queryset, bound_source.name_template.paths)
    if isinstance(bound_source, BoundResourceSource) and bound_source.source.file:
        bound_source.get_file_field()
    if isinstance(bound_source, BoundResourceSource) and bound_source.source.fields:
        create_plan(bound_source.apply_ordering(queryset, None), bound_source.source.fields)
    for path in (
        () if bound_source.source.stable_fields == "__all__" else bound_source.source.stable_fields
    ):
        querysets.resolve_field(queryset, path)
    if isinstance(bound_source, BoundPromptSource):
        for path in bound_source.source.completions.values():
            querysets.resolve_field(queryset, path)
    if isinstance(bound_source, BoundResourceSource) and not querysets.is_order_dependent(queryset):
        search = SourceSearch(bound_source)
        filter_queryset(queryset, lambda part: search.apply_search(None, part, "1"))


def _get_sample_queryset(bound_source: BoundSource[Any, Any]) -> QuerySet[Any] | None:
    """Return the source's queryset for an unsaved user, to inspect its annotations and filters."""
    with suppress(Exception), deny_queries():
        queryset = bound_source.source.get_queryset(build_sample_request()).all()
        return None if querysets.is_empty(queryset) else queryset
    return None
