"""One method of one DRF view, run for an MCP caller."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from types import SimpleNamespace
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db import Error as DatabaseError
from django.db.models import Model
from django.http import HttpRequest
from rest_framework.viewsets import ViewSetMixin

from mcp_pagination.adapters.deferred import (
    DeferredValue,
    is_possibly_permitted,
    raise_deferred_access,
)
from mcp_pagination.adapters.requests import build_view_request, read_response_body
from mcp_pagination.adapters.views.exclusions import ViewExclusions
from mcp_pagination.adapters.views.hooks import add_view_hooks
from mcp_pagination.adapters.views.routes import Route, get_routes
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.transactions import WriteConflict
from mcp_pagination.exceptions import AccessDenied, ToolError, format_error_detail, is_client_error
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.fields import build_id_schema
from mcp_pagination.schemas.values import to_json_value
from mcp_pagination.utils.json import encode

_DETAIL_ACTIONS = ("retrieve", "update", "partial_update", "destroy")


@dataclass
class _DeferredQuerySet:
    model: type[Model]
    __getattr__ = __iter__ = raise_deferred_access


@dataclass(frozen=True)
class ViewAction:
    view_class: Any
    action: str
    """The name of a viewset's handler, or of a generic view's mixin method."""
    method: str
    basename: str | None
    url_rules: bool
    exclusions: ViewExclusions

    @property
    def route(self) -> Route | None:
        for route in get_routes(self.view_class, self.basename):
            allowed_methods = route.options.get(
                "http_method_names", self.view_class.http_method_names
            )
            is_handled = route.actions.get(self.method) == self.action or not self._is_viewset
            if is_handled and self.method in allowed_methods:
                return route
        return None

    @property
    def _is_viewset(self) -> bool:
        return issubclass(self.view_class, ViewSetMixin)

    @property
    def is_detail(self) -> bool:
        """Whether the action operates on one object, identified by the view's lookup field."""
        if self._is_viewset:
            return bool(self._route.options.get("detail", self.action in _DETAIL_ACTIONS))
        return self.action in _DETAIL_ACTIONS and hasattr(self.view_class, "lookup_field")

    @property
    def handlers(self) -> list[Any]:
        """The handler methods that the project defines, excluding those inherited from DRF."""
        names = [self.action] if self._is_viewset else [self.method, self.action]
        methods = (inspect.unwrap(getattr(self.view_class, name)) for name in names)
        return [
            handler for handler in methods if not handler.__module__.startswith("rest_framework.")
        ]

    @property
    def model(self) -> Any:
        """The model of the view's `queryset` or `serializer_class`, or None."""
        view = self._create_view()
        queryset = getattr(view, "queryset", None)
        meta = getattr(getattr(view, "serializer_class", None), "Meta", None)
        return getattr(meta if queryset is None else queryset, "model", None)

    @property
    def lookup_field(self) -> str:
        return str(getattr(self.view_class, "lookup_field", "pk"))

    def get_configuration_errors(self) -> Iterator[str]:
        name = self.view_class.__name__
        if self.route is None:
            yield f"no route maps {self.method.upper()} to {name}.{self.action}()."
        elif self.url_rules and self.route.is_decorated:
            yield (
                f"the URLconf decorates {name}, and a tool call would skip the decorator. "
                'Apply it to the class with method_decorator(..., name="dispatch"), '
                "or pass url_rules=False."
            )

    def get_path_parameters(self, request: McpRequest) -> dict[str, tuple[str, Schema]]:
        """Map each tool argument that is part of the URL to its URL kwarg name and its schema."""
        view = self._create_view()
        lookup_field = getattr(view, "lookup_field", "pk")
        lookup_kwarg = self.is_detail and (getattr(view, "lookup_url_kwarg", None) or lookup_field)
        parameters = {}
        for name, json_type in self._route.arguments.items():
            schema = {"type": json_type, "description": f"The {name} in {self._route.template}"}
            if name == lookup_kwarg:
                schema["description"] = (
                    f"Its {'id' if lookup_field == 'pk' else lookup_field}, as in its URL."
                )
                with suppress(AttributeError, FieldDoesNotExist):
                    schema = build_id_schema(self.model, lookup_field)
            is_id = name == lookup_kwarg and (name == "id" or "id" not in self._route.arguments)
            if name not in self._get_fixed_url_kwargs(request):
                parameters["id" if is_id else name] = name, schema
        return parameters

    def is_allowed(self, request: McpRequest) -> bool:
        view = self.build_introspection_view(request)
        view.kwargs = view.request.parser_context["kwargs"] = DeferredValue()
        view.request._full_data = view.request._request.GET = DeferredValue()
        view.request._request.resolver_match = SimpleNamespace(kwargs=DeferredValue())
        if model := self.model:  # DjangoModelPermissions reads `get_queryset().model`.
            view.get_queryset = partial(_DeferredQuerySet, model)
        try:
            return is_possibly_permitted(lambda: view.check_permissions(view.request) is None)
        except Exception as error:
            if is_client_error(error):
                return False
            raise

    def build_introspection_view(self, request: McpRequest) -> Any:
        """Return a view that is initialized as for its handler, with only the fixed URL kwargs."""
        view = self._setup_view(
            request, build_view_request(request, self.method.upper(), None), None
        )
        view.kwargs = self._get_fixed_url_kwargs(request)
        view.request = view.initialize_request(view.request)
        view.request.version = getattr(view.versioning_class, "default_version", None)
        view.request.versioning_scheme = view.format_kwarg = None
        with suppress(Exception):
            view.request.accepted_renderer, view.request.accepted_media_type = (
                view.perform_content_negotiation(view.request)
            )
        return view

    def introspect_view(self, request: McpRequest, callback: Callable[[Any], Any]) -> Any:
        """Return `callback(view)` for an introspection view, or None if it needs a real request."""
        for is_fake in (False, True):
            view = self.build_introspection_view(request)
            if is_fake:
                view.swagger_fake_view = True  # Many views support this flag of OpenAPI generators.
            try:
                return callback(view)
            except DatabaseError:
                raise
            except Exception:
                continue
        return None

    def build_view(
        self, request: McpRequest, arguments: Mapping[str, Any], data: object = None
    ) -> Any:
        """Return the view for a call, ready for `dispatch`."""
        http_request = self.build_request(
            request, arguments, b"" if data is None else encode(to_json_value(data))
        )
        return self._setup_view(request, http_request, data)

    def load_serializer(self, request: McpRequest, arguments: Mapping[str, Any]) -> Any:
        """Lock the row in the URL, and return the view's serializer for it, with `data` loaded.

        Returns None if the view denies the caller, or if it is not a generic view.
        """
        try:
            view = self._build_permitted_view(request, arguments)
            serializer = view.get_serializer(view.get_object(), partial=self.method == "patch")
            is_loaded = hasattr(serializer, "fields") and isinstance(serializer.data, Mapping)
            return serializer if is_loaded else None
        except DatabaseError, WriteConflict:
            raise
        except Exception:
            return None  # The view itself then reports any error.

    def lock_rows(
        self, request: McpRequest, arguments: Mapping[str, Any], ids: Sequence[Any]
    ) -> None:
        """Lock the rows with these lookup values. `arguments` select the URL of one of them."""
        try:
            queryset = self._build_permitted_view(request, arguments).get_queryset()
            request.mcp_call.locks.lock_queryset(queryset.filter((f"{self.lookup_field}__in", ids)))
        except DatabaseError, WriteConflict:
            raise
        except Exception:
            return  # Each write then locks its own row, and reports any error.

    def _build_permitted_view(self, request: McpRequest, arguments: Mapping[str, Any]) -> Any:
        view = self.build_view(request, arguments)
        view.mcp_locks, view.format_kwarg = request.mcp_call.locks, None
        view.request = view.initialize_request(view.request, *view.args, **view.kwargs)
        view.request.version, view.request.versioning_scheme = view.determine_version(
            view.request, *view.args, **view.kwargs
        )
        view.check_permissions(view.request)
        return view

    def build_request(
        self, request: McpRequest, arguments: Mapping[str, Any], body: bytes = b""
    ) -> HttpRequest:
        url_kwargs = {
            kwarg_name: arguments[argument_name]
            for argument_name, (kwarg_name, _) in self.get_path_parameters(request).items()
        }
        url = self._route.build_url(url_kwargs | self._get_fixed_url_kwargs(request))
        return build_view_request(request, self.method.upper(), url, self._route.urlconf, body)

    @property
    def has_url_rules(self) -> bool:
        return bool(self.url_rules and self.route and self.route.is_mounted)

    @property
    def _route(self) -> Route:
        assert self.route
        return self.route

    def _create_view(self) -> Any:
        return self.view_class(**self._route.options)

    def _get_fixed_url_kwargs(self, request: McpRequest) -> dict[str, Any]:
        """Return the URL kwargs that the caller cannot choose.

        These are the default API version and the kwargs of the endpoint's URL, such as its tenant.
        """
        versioning_class, match = (
            self._create_view().versioning_class,
            request._request.resolver_match,
        )
        fixed_kwargs = (
            {versioning_class.version_param: versioning_class.default_version}
            if versioning_class
            else {}
        )
        fixed_kwargs |= match.kwargs if match else {}
        return {
            name: fixed_kwargs[name] for name in self._route.arguments if fixed_kwargs.get(name)
        }

    def _setup_view(self, request: McpRequest, http_request: HttpRequest, data: object) -> Any:
        view = add_view_hooks(self.view_class)(**self._route.options)
        view.mcp_request, view.mcp_body = request, data
        if self.exclusions.paths and (search_fields := getattr(view, "search_fields", None)):
            view.search_fields = list(filterfalse(self.exclusions.matches_path, search_fields))
        view.action_map = self._route.actions
        for method, action in view.action_map.items():
            setattr(view, method, getattr(view, action))
        match = http_request.resolver_match
        view.setup(http_request, *(match.args if match else ()), **(match.kwargs if match else {}))
        return view


def dispatch_view(view: Any) -> Any:
    """Run the view and return its data. A status of 300 or more raises, which rolls back."""
    response = view.dispatch(view.request, *view.args, **view.kwargs)
    status, has_data = response.status_code, hasattr(response, "data")
    if status >= 500:
        raise RuntimeError(f"{type(view).__name__} returned status {status}.")
    if status >= 300:
        detail = format_error_detail(response.data) if has_data and response.data else ""
        error_class = AccessDenied if status in (401, 403) else ToolError
        raise error_class(detail or f"The view returned status {status}.")
    if has_data:
        return response.data
    return read_response_body(response) if status != 204 else None
