"""The keyword arguments of the server's decorators. Each decorator's docstring explains them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from django.db.models import Model, QuerySet
from django.utils.functional import Promise
lazy from rest_framework.serializers import BaseSerializer

from mcp_pagination.catalog.context import McpRequest

AnyText = str | Promise
"""Plain text, or lazy text such as `gettext_lazy` returns."""

Completions = Mapping[str, Callable[[McpRequest], Iterable[Any]] | Iterable[Any]]


class FunctionOptions(TypedDict, total=False):
    name: str
    title: AnyText
    description: AnyText
    icons: Sequence[Mapping[str, Any]]
    permission_required: str | Sequence[str]
    has_permission: Callable[[McpRequest], bool | Awaitable[bool]]


class _BaseToolOptions(FunctionOptions, total=False):
    annotations: Mapping[str, Any]
    log_arguments: Sequence[str] | Literal["__all__"]
    input_schema: dict[str, Any]
    input_serializer: type[BaseSerializer[Any]]


class ToolOptions(_BaseToolOptions, total=False):
    updates: Callable[[McpRequest], QuerySet[Any]]
    output_schema: dict[str, Any]
    query_timeout: float
    idempotency_key: bool
    background: bool


class PagedToolOptions(_BaseToolOptions, total=False):
    fields: Sequence[str]
    model: type[Model]
    serializer: type[BaseSerializer[Any]]
    stable_fields: Sequence[str] | Literal["__all__"]
    page_size: int
    max_page_bytes: int
    cursor_lifetime: timedelta | float
    time_limit: timedelta | float
    track_changes: bool
    delta_lifetime: timedelta | float
    on_expired: Literal["reject", "resume", "restart"]


class PromptOptions(FunctionOptions, total=False):
    completions: Completions


class ResourceOptions(FunctionOptions, total=False):
    mime_type: str
    annotations: Mapping[str, Any]
    completions: Completions
