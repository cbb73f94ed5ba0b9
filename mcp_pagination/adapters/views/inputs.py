"""Finds the serializer that a view's handler takes, from what the project declares."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from rest_framework.fields import empty
from rest_framework.serializers import BaseSerializer

from mcp_pagination.adapters.views.actions import ViewAction
from mcp_pagination.catalog.context import McpRequest


class BodyInput(NamedTuple):
    serializer: Any
    """An unbound serializer, or None if no field is known."""
    is_complete: bool
    """Whether the handler is known to take nothing else."""


def get_declared_serializer(view_action: ViewAction, option: Any) -> Any:
    """Return the declared serializer, None for no input, or `empty` if nothing is declared.

    `option` is the action's entry in `input_serializers`, or `empty`.
    """
    if option is not empty:
        return option
    with suppress(AttributeError, TypeError):
        request = get_openapi_schema(view_action).get_request_serializer()
        request = (
            request.get("application/json", empty) if isinstance(request, Mapping) else request
        )
        request = getattr(request, "request", request)  # An OpenApiRequest.
        is_class = isinstance(request, type) and issubclass(request, BaseSerializer)
        if request is None or is_class or isinstance(request, BaseSerializer):
            return request
    route = view_action.route
    return route.options.get("serializer_class", empty) if route else empty


def get_openapi_schema(view_action: ViewAction) -> Any:
    """Return the schema object from drf-spectacular's `extend_schema`, without its inference."""
    view_class = view_action.view_class
    handlers = (
        getattr(view_class, name, None) for name in (view_action.action, view_action.method)
    )
    schema_classes = (getattr(handler, "kwargs", {}).get("schema") for handler in handlers)
    schema_class: Any = next(filter(None, schema_classes), None) or type(view_class.schema)
    if not hasattr(schema_class, "get_override_parameters"):
        return None
    version = getattr(view_class.versioning_class, "default_version", None)
    return _create_schema(schema_class, view_action.method.upper(), version)


@lru_cache(maxsize=1_024)
def _create_schema(schema_class: Any, method: str, version: str | None) -> Any:
    view = SimpleNamespace(
        request=None, kwargs={}, determine_version=lambda request: (version, None)
    )
    attributes = {"view": view, "method": method, "_get_serializer": lambda self: empty}
    return object.__new__(type("DeclaredSchema", (schema_class,), attributes))


def has_action_serializer(view: Any, action: str) -> bool:
    """Return whether the view's `get_serializer_class()` chooses a class for this action."""
    original_action = getattr(view, "action", None)
    try:
        classes = [view.get_serializer_class() for view.action in (action, "unknown")]
    except Exception:
        return False
    finally:
        view.action = original_action
    return classes[0] is not classes[1]


def get_body_input(
    view_action: ViewAction, request: McpRequest, option: Any, *, is_standard: bool
) -> BodyInput:
    """Return what the handler takes. `is_standard` is True for a create or an update."""
    declared = get_declared_serializer(view_action, option)
    if declared is None:
        return BodyInput(None, is_complete=True)
    is_partial = view_action.method == "patch"

    def build_input(view: Any) -> BodyInput:
        context = {"request": view.request, "view": view}
        if isinstance(declared, BaseSerializer):
            serializer: Any = deepcopy(declared)
            serializer._context, serializer.partial = context, is_partial
        elif declared is not empty:
            serializer = declared(context=context, partial=is_partial)
        elif not view_action.handlers or has_action_serializer(view, view_action.action):
            serializer = view.get_serializer(partial=is_partial)
        else:
            # An overridden create or update usually uses the view's serializer, but need not.
            serializer = view.get_serializer(partial=is_partial) if is_standard else None
            return BodyInput(_load_fields(serializer), is_complete=False)
        return BodyInput(_load_fields(serializer), is_complete=True)

    return view_action.introspect_view(request, build_input) or BodyInput(None, is_complete=False)


def _load_fields(serializer: Any) -> Any:
    # Fails early if the fields need a real request.
    getattr(getattr(serializer, "child", serializer), "fields", None)
    return serializer
