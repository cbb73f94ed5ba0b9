"""Checks of the models that only the record tools serve. Others are checked through their tools."""

from collections.abc import Iterator
from contextlib import suppress

from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import FieldError, ImproperlyConfigured

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import QuerySetOperation
from mcp_pagination.checks.samples import build_sample_request, deny_queries
from mcp_pagination.servers import Server


def check_models(server: Server) -> Iterator[CheckMessage]:
    for provider in server.models.providers:
        for message in provider.get_configuration_errors():
            yield Error(f"register_site(): {message}", obj=server, id="mcp_pagination.E007")
    for adapter in server.models.adapters:
        if not adapter.is_listed:
            yield from _check_model(server, adapter)


def _check_model(server: Server, adapter: ModelAdapter) -> Iterator[CheckMessage]:
    verbs_by_error = adapter.get_verbs_by_error()
    if not verbs_by_error and (queryset_error := _find_queryset_error(adapter)):
        verbs_by_error = {queryset_error: ["search"]}
    for error, verbs in verbs_by_error.items():
        message = f"{adapter.name} ({', '.join(verbs)}) cannot be served: {error}"
        # An error would stop `runserver` and `migrate` for one admin out of a whole site.
        if adapter.is_automatic and {"search", "read"}.intersection(verbs):
            hint = "Register it by itself with that option and listed=False, or exclude it."
            yield Warning(message, hint=hint, obj=server, id="mcp_pagination.W010")
        else:
            yield Error(message, obj=server, id="mcp_pagination.E007")
    failed_verbs = {*verbs for verbs in verbs_by_error.values()}
    for verb, operation in adapter.operations.items():
        warnings: list[tuple[str, str]] = []
        with suppress(Exception), deny_queries():
            if verb not in failed_verbs:
                warnings += operation.get_warnings()
                if isinstance(operation, QuerySetOperation):
                    warnings += operation.get_scope_warnings()
        for check_id, message in warnings:
            yield Warning(f"{adapter.name}: {message}", obj=server, id=f"mcp_pagination.{check_id}")


def _find_queryset_error(adapter: ModelAdapter) -> str | None:
    try:
        with deny_queries():
            adapter.check_queryset(build_sample_request())
    except (FieldError, ImproperlyConfigured) as error:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return None  # It may need a real request.
    return None
