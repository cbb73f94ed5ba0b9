"""What every operation of a DRF view has: its route, permission and description."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.http import Http404, HttpRequest

from mcp_pagination.adapters.operations import Operation, parse_path_arguments
from mcp_pagination.adapters.url_rules import DeniedByMiddleware, run_in_middleware
from mcp_pagination.adapters.views.actions import ViewAction
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.options import AnyText
from mcp_pagination.exceptions import ToolError, truncate_repr
from mcp_pagination.schemas.base import Schema, add_required_properties
from mcp_pagination.schemas.fields import join_sentences
from mcp_pagination.schemas.serializers import (
    build_output_schema,
)

_SUMMARY_TEMPLATES = {
    "search": "Search {plural}",
    "read": "Read one {singular} in full",
    "create": "Add one {singular}",
    "update": "Change one {singular}",
    "delete": "Delete one {singular}",
}
_PLACEHOLDER_IDS = (0, UUID(int=0))


class ViewOperation[V](Operation[V]):
    description: AnyText | None = None
    """From `register_view()`. It replaces the view's docstrings."""

    def __init__(self, verb: str, key: str, view_action: ViewAction) -> None:
        self.verb, self.key, self.view_action = verb, key, view_action
        self.method = view_action.method

    def __str__(self) -> str:
        return f"{self.verb}_{self.key}"

    def get_configuration_errors(self) -> Iterable[str]:
        return self.view_action.get_configuration_errors()

    @property
    def has_url_rules(self) -> bool:  # type: ignore[override]
        return self.view_action.has_url_rules

    def run_in_context[T](
        self, request: McpRequest, arguments: Mapping[str, Any] | None, callback: Callable[[], T]
    ) -> T:
        is_active = request.mcp_call.subrequest_key is self
        is_listing = arguments is None and self.uses_subrequest and not is_active
        if not (is_listing and self.view_action.get_path_parameters(request)):
            return super().run_in_context(request, arguments, callback)
        # The URL is only known during a call, and middleware authorizes it then. A detail tool is
        # listed with a placeholder id, so that its definition is built in the correct tenant.
        if self.view_action.is_detail and self.view_action.get_path_parameters(request).keys() == {
            "id"
        }:
            for placeholder in _PLACEHOLDER_IDS:
                with suppress(Http404):
                    target = self.view_action.build_request(request, {"id": placeholder})
                    with suppress(DeniedByMiddleware):
                        return run_in_middleware(request, target, callback, key=self, rollback=True)
                    break
        return callback()

    def build_target_request(
        self, request: McpRequest, arguments: Mapping[str, Any] | None
    ) -> HttpRequest:
        schemas = {
            name: schema
            for name, (_, schema) in self.view_action.get_path_parameters(request).items()
        }
        return self.view_action.build_request(
            request, parse_path_arguments(schemas, arguments or {})
        )

    def is_allowed(self, request: McpRequest) -> bool:
        return self.view_action.is_allowed(request)

    def get_description(self, request: McpRequest) -> str:
        view_action, label = self.view_action, self.key.replace("_", " ")
        meta = view_action.model and view_action.model._meta
        singular, plural = (meta.verbose_name, meta.verbose_name_plural) if meta else (label, label)
        summary = _SUMMARY_TEMPLATES.get(self.verb, "").format(singular=singular, plural=plural)
        details = self.description or self._get_docstrings()
        is_named_after_model = not meta or label in (
            meta.model_name,
            singular.lower(),
            plural.lower(),
        )
        if details or (summary and is_named_after_model) or not view_action.route:
            return join_sentences(summary, details)
        # Only its URL distinguishes it from the model's other views and actions.
        if not summary and self.verb != view_action.method:
            summary = self.verb.replace("_", " ").capitalize()
        url = f"{view_action.method.upper()} {view_action.route.template}"
        return join_sentences(summary, f"It calls {url}")

    def _get_docstrings(self) -> str:
        view_action = self.view_action
        docstrings = [next(filter(None, (handler.__doc__ for handler in view_action.handlers)), "")]
        # A viewset's docstring describes its rows, and not one of its extra actions.
        if self.verb in (*_SUMMARY_TEMPLATES, view_action.method):
            docstrings.append(view_action.view_class.__doc__ or "")
        return join_sentences(*map(inspect.cleandoc, docstrings))

    def build_id_arguments(self, request: McpRequest, record_id: Any) -> dict[str, Any]:
        """For a nested route, an id is the route's arguments joined by slashes."""
        names = list(self.view_action.get_path_parameters(request))
        values = str(record_id).split("/", len(names) - 1) if names[1:] else [record_id]
        if len(values) < len(names):
            raise ToolError(
                f"An id must have the form {'/'.join(names)}, not {truncate_repr(record_id)}."
            )
        return dict(zip(names, values, strict=False))

    def get_record_id(self, request: McpRequest, arguments: Mapping[str, Any]) -> Any:
        values = [arguments.get(name) for name in self.view_action.get_path_parameters(request)]
        return "/".join(map(str, values)) if values[1:] else next(iter(values), None)

    def add_path_parameters(self, request: McpRequest, schema: Schema) -> Schema:
        parameters = self.view_action.get_path_parameters(request)
        return add_required_properties(
            schema, {name: parameter_schema for name, (_, parameter_schema) in parameters.items()}
        )

    def get_result_schema(self, request: McpRequest) -> Schema:
        """Return the serializer's output schema, or {} if a custom handler may return anything."""
        if self.view_action.handlers:
            return {}
        schema: Schema | None = self.view_action.introspect_view(
            request, lambda view: build_output_schema(view.get_serializer())
        )
        return self.view_action.exclusions.filter_schema(schema or {})
