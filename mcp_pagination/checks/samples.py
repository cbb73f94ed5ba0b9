"""The request with which checks run a project's code, without a database."""

from contextlib import AbstractContextManager
from typing import NoReturn

from django.contrib.auth import get_user_model
from django.http import HttpRequest

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.connections import wrap_all_connections
from mcp_pagination.policies import StoredPolicies


def build_sample_request() -> McpRequest:
    request, model = McpRequest(HttpRequest()), get_user_model()
    request.user, request.auth = model(pk=model._meta.pk.to_python(1)), None
    request.start_message()
    request.mcp_policies = StoredPolicies()
    request.mcp_disabled_keys = frozenset()
    return request


def deny_queries() -> AbstractContextManager[None]:
    def reject_query(*args: object) -> NoReturn:
        raise RuntimeError("Database queries are not allowed during system checks.")

    return wrap_all_connections(reject_query)
