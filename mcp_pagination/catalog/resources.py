"""Function resources and templates, and the collections of all resources and templates."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from mcp_pagination.catalog import access
from mcp_pagination.catalog.collections import ItemCollection, encode_list_entry
from mcp_pagination.catalog.completion import CompletableFunction, complete_from_queryset
from mcp_pagination.catalog.content import ResourceContents, as_contents
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.functions import RegisteredItem
from mcp_pagination.catalog.items import ItemProvider, PermissionSpec
from mcp_pagination.catalog.sources.matching import filter_candidates
from mcp_pagination.catalog.sources.name_templates import MAX_URI_LENGTH, NameTemplate, UriTemplate
from mcp_pagination.catalog.sources.resources import BoundResourceSource, RowResource
from mcp_pagination.exceptions import NOT_FOUND, InvalidDefinition, ToolError, UnknownItem
from mcp_pagination.pagination.segments import FixedSegment, Segment
from mcp_pagination.policies import Policy
from mcp_pagination.utils.json import drop_none_values


@dataclass(kw_only=True, eq=False)
class FunctionResource(CompletableFunction):
    uri: str
    mime_type: str | None = None
    annotations: Mapping[str, Any] | None = None

    @property
    def identifier(self) -> str:
        return self.uri

    @cached_property
    def template(self) -> UriTemplate | None:
        """None for a malformed URI, which must not break reads of other resources."""
        try:
            return UriTemplate(self.uri)
        except ImproperlyConfigured:
            return None

    def get_definition(self, request: McpRequest) -> dict[str, Any]:
        schema, variables = self.hint_arguments.schema, set(UriTemplate(self.uri).paths)
        if not set(schema.get("required", ())) <= variables <= set(schema["properties"]):
            raise InvalidDefinition(f"its arguments must be the variables of {self.uri!r}")
        uri_field = {"uriTemplate" if variables else "uri": self.uri}
        optional_fields = drop_none_values(mimeType=self.mime_type, annotations=self.annotations)
        return uri_field | self.metadata | optional_fields

    def read(self, request: McpRequest, uri: str) -> list[ResourceContents]:
        for variables in self.template.iter_matches(uri) if self.template else ():
            try:
                kwargs = self.hint_arguments.parse(variables)
            except ToolError:
                continue
            return as_contents(self.handler(request, **kwargs), uri, self.mime_type)
        raise UnknownItem(uri)


class SourceTemplate(RegisteredItem):
    """A resource source's URI, as a template."""

    def __init__(self, bound_source: BoundResourceSource) -> None:
        self.name, self.keys, self._bound_source = bound_source.key, bound_source.keys, bound_source

    @property
    def identifier(self) -> str:
        return str(getattr(self._bound_source.source, "uri", self.name))

    @property
    def permission_spec(self) -> PermissionSpec:
        return self._bound_source.permission_spec

    def get_definition(self, request: McpRequest) -> dict[str, Any]:
        formats = self._bound_source.formats
        mime_type = formats.labels.get("mime_type")
        return drop_none_values(
            uriTemplate=formats.name_template.template,
            name=self.name,
            description=self._bound_source.docstring or None,
            mimeType=mime_type.template if mime_type and not mime_type.paths else None,
        )

    def complete(
        self, request: McpRequest, name: str, prefix: str, context_arguments: Mapping[str, str]
    ) -> Iterable[Any]:
        paths = self._bound_source.formats.name_template.paths
        other_variables = {
            path: context_arguments[path]
            for path in paths
            if context_arguments.get(path) and path != name
        }
        queryset = (
            filter_candidates(self._bound_source.get_queryset(request), [other_variables])
            if name in paths
            else None
        )
        return () if queryset is None else complete_from_queryset(queryset, name, prefix)


class TemplateList(ItemCollection[FunctionResource | SourceTemplate]):
    """`resources/templates/list`: the templated functions, and then one for each source."""

    def __init__(self, server: str) -> None:
        super().__init__(server, "resources/templates/list", "resourceTemplates", "resource")
        self.source_templates: dict[str, SourceTemplate] = {}

    def get_providers(self, identifier: str) -> Iterable[ItemProvider[Any]]:
        source_templates = (
            template
            for template in self.source_templates.values()
            if template.identifier == identifier
        )
        return super().get_providers(identifier) or list(source_templates)

    def get_segments(self, request: McpRequest, policy: Policy) -> list[Segment]:
        entries = {
            key: encode_list_entry(request, template)
            for key, template in self.source_templates.items()
        }
        templates = [FixedSegment(key, [("",)], [item]) for key, item in entries.items() if item]
        return [*super().get_segments(request, policy), *templates]


class ResourceList(ItemCollection[FunctionResource | RowResource]):
    """`resources/list`. A read also finds the functions that have templates."""

    def __init__(self, server: str, templates: TemplateList) -> None:
        super().__init__(server, "resources/list", "resources", "resource")
        self._template_functions = templates.functions

    def get_reserved_names(
        self, name_template: NameTemplate, candidates: Sequence[str | None]
    ) -> Collection[str]:
        reserved = set(super().get_reserved_names(name_template, candidates))
        for template in filter(
            None, (function.template for function in self._template_functions.values())
        ):
            source_prefix, function_prefix = name_template.literals[0], template.literals[0]
            if source_prefix.startswith(function_prefix) or function_prefix.startswith(
                source_prefix
            ):
                reserved.update(uri for uri in candidates if uri and template.matches(uri))
        return reserved

    def get_providers(self, identifier: str) -> Iterable[ItemProvider[Any]]:
        if len(identifier) > MAX_URI_LENGTH:
            raise ToolError(f"The URI is longer than {MAX_URI_LENGTH:,} characters.")
        for function in () if identifier in self.functions else self._template_functions.values():
            if function.template and function.template.matches(identifier):
                return [function]
        return super().get_providers(identifier)

    def run_resource[R](
        self,
        request: McpRequest,
        uri: str,
        callback: Callable[[FunctionResource | RowResource], R],
        *,
        is_usage_recorded: bool = True,
    ) -> R:
        """Return `callback(resource)`. Raises UnknownItem, also for a handler's not-found error."""
        try:
            return access.run_item(request, self, uri, callback, {} if is_usage_recorded else None)
        except NOT_FOUND:
            raise UnknownItem(uri) from None
