"""Overrides that are mixed into a project's DRF view: the caller, throttles, locks and filters."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

from django.core.exceptions import FieldError, ValidationError
from django.db.models import QuerySet
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.serializers import (
    CharField,
    HyperlinkedIdentityField,
    ReadOnlyField,
    Serializer,
)
from rest_framework.settings import api_settings
from rest_framework.throttling import BaseThrottle, SimpleRateThrottle
from rest_framework.views import APIView

from mcp_pagination.adapters.changes import DryRunComplete, is_undoing
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.locks import RowLocks
from mcp_pagination.pagination.orm.querysets import is_combined
from mcp_pagination.schemas.serializer_arguments import Update
from mcp_pagination.utils.classes import create_subclass


class ViewHooks(APIView):
    """Runs the view as the endpoint's caller. With `mcp_locks`, it locks the row in the URL."""

    mcp_request: McpRequest
    mcp_body: object = None
    mcp_locks: RowLocks | None = None

    def initialize_request(self, *args: Any, **kwargs: Any) -> Request:
        request: Any = super().initialize_request(*args, **kwargs)
        caller_request = self.mcp_request
        request.user, request.auth = caller_request.user, caller_request.auth
        # A permission may check a token's scopes only if the authenticator is of a certain class.
        request.authenticators = caller_request.authenticators
        request._authenticator = caller_request.successful_authenticator
        request.parsers = [SimpleNamespace(media_type="*/*", parse=lambda *args: self.mcp_body)]
        return request  # type: ignore[no-any-return]

    def get_throttles(self) -> list[BaseThrottle]:
        """Omit the throttles that the endpoint has applied, or one call would count as two."""
        applied_throttles: list[Any] = list(self.mcp_request.mcp_throttles)
        applied_keys = {
            (type(throttle), throttle.key)
            for throttle in applied_throttles
            if getattr(throttle, "key", None)
        }
        return [
            throttle
            for throttle in super().get_throttles()
            if not (applied_keys and isinstance(throttle, SimpleRateThrottle))
            or (type(throttle), throttle.get_cache_key(self.request, self)) not in applied_keys
        ]

    def initial(self, *args: Any, **kwargs: Any) -> None:
        super().initial(*args, **kwargs)
        if self.mcp_locks and (queryset := _get_lookup_queryset(self)) is not None:
            self.mcp_locks.lock_queryset(queryset)


class _ObjectHooks:
    mcp_locks: RowLocks | None

    def get_object(self, *args: Any, **kwargs: Any) -> Any:
        get_object = partial(super().get_object, *args, **kwargs)  # type: ignore[misc]
        return self.mcp_locks.get_locked_object(get_object) if self.mcp_locks else get_object()


class _FilterHooks:
    mcp_filter: Callable[[Callable[[Any], Any], Any], Any] | None = None
    """If set, it is called with the view's original `filter_queryset` and the queryset."""

    def filter_queryset(self, queryset: Any, *args: Any, **kwargs: Any) -> Any:
        original_filter = super().filter_queryset  # type: ignore[misc]
        return (
            self.mcp_filter(original_filter, queryset)
            if self.mcp_filter
            else original_filter(queryset, *args, **kwargs)
        )


class _SerializerHooks:
    mcp_update: Update | None = None

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        serializer = super().get_serializer(*args, **kwargs)  # type: ignore[misc]
        row_serializer = getattr(serializer, "child", serializer)
        if isinstance(row_serializer, Serializer):
            fields = row_serializer.fields
            for field in fields.values() if is_undoing.get() else ():
                if isinstance(field, CharField):
                    field.trim_whitespace = False
            url_field = fields.get(api_settings.URL_FIELD_NAME)
            # The other tools take an `id`. The URL contains it, so it reveals nothing.
            if isinstance(url_field, HyperlinkedIdentityField) and "id" not in fields:
                source = url_field.lookup_field
                fields["id"] = ReadOnlyField(source=None if source == "id" else source)
        return self.mcp_update.apply_to(serializer) if self.mcp_update else serializer


def stop_before_saving(view: Any) -> None:
    """Make DRF's generic handlers raise DryRunComplete after they have validated."""
    view.__dict__.update(
        dict.fromkeys(("perform_create", "perform_update", "perform_destroy"), _stop)
    )


def _stop(serializer_or_instance: object) -> NoReturn:
    raise DryRunComplete(serializer_or_instance)


def add_view_hooks(view_class: type) -> type:
    """Return a subclass with the hooks. It gains no method whose presence a permission may test."""
    optional_hooks = {
        "get_object": _ObjectHooks,
        "filter_queryset": _FilterHooks,
        "get_serializer": _SerializerHooks,
    }
    mixins = [mixin for name, mixin in optional_hooks.items() if hasattr(view_class, name)]
    return create_subclass((*mixins, ViewHooks, view_class))


def _get_lookup_queryset(view: APIView) -> QuerySet[Any] | None:
    """Return a queryset of the row in the URL, as a handler may fetch it without `get_object()`."""
    if not isinstance(view, GenericAPIView):
        return None
    lookup_value = view.kwargs.get(view.lookup_url_kwarg or view.lookup_field)
    is_inherited = type(view).get_queryset is GenericAPIView.get_queryset
    if lookup_value is None or (is_inherited and view.queryset is None):
        return None
    queryset = view.get_queryset()
    if isinstance(queryset, QuerySet) and not is_combined(queryset):
        # The view may use a different lookup, and it reports an invalid value itself.
        with suppress(FieldError, TypeError, ValidationError, ValueError):
            return queryset.filter((view.lookup_field, lookup_value))
    return None
