"""Runs the admin's previews as the endpoint would, isolated from the admin's request."""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model
from django.db import connections
from django.http import HttpRequest
from django.utils.translation import get_language, gettext as _, override

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.connections import release_connections
from mcp_pagination.servers import Server
from mcp_pagination.subrequests.builder import build_subrequest
from mcp_pagination.subrequests.dispatch import EndpointUnreachable
from mcp_pagination.subrequests.snapshot import get_request_snapshot, get_stripped_path_prefix
from mcp_pagination.subrequests.threads import run_in_thread
from mcp_pagination.transports.internal import InternalCaller, get_endpoint_path

_COPIED_META_KEYS = ("REMOTE_ADDR", "SCRIPT_NAME")


def run_as_user[T](
    request: HttpRequest,
    server: Server,
    username: str | None,
    host: str | None,
    path: str | None,
    callback: Callable[[McpRequest], T],
    *,
    rollback: bool = True,
) -> T:
    """Call `callback` inside the project's middleware, as `username`.

    `request` is the admin's request. `host` and `path` default to those of its tenant.
    """
    operator: Any = request.user
    snapshot = get_request_snapshot(request)
    original_request = build_subrequest(snapshot) if snapshot else request
    meta = {
        key: value
        for key, value in original_request.META.items()
        if key.startswith("HTTP_") or key in _COPIED_META_KEYS
    }
    if username != operator.get_username():
        meta.pop("HTTP_AUTHORIZATION", None)
    if host or path:
        meta.pop("HTTP_COOKIE", None)  # The session may select the admin's tenant.
    if host:
        meta.pop("HTTP_X_FORWARDED_HOST", None)
    path = path or get_tenant_endpoint_path(request, server)
    caller = InternalCaller(
        server, username, host or request.get_host(), path, meta, original_request.path_info
    )
    language = get_language()

    def run_if_operator_has_account(mcp_request: McpRequest) -> T:
        if not _has_account_in_tenant(operator):
            with override(language):
                raise EndpointUnreachable(
                    _("That tenant has separate users, and you are not one of them.")
                )
        return callback(mcp_request)

    open_connections: Any = [
        connection for connection in connections.all(initialized_only=True) if connection.connection
    ]
    shared_connections = [
        connection
        for connection in open_connections
        if connection.in_atomic_block
        or (connection.vendor == "sqlite" and connection.is_in_memory_db())
    ]
    release_connections()  # Holding one connection while waiting for another can exhaust a pool.
    context = snapshot.context.copy() if snapshot else Context()
    run = partial(context.run, caller.run, run_if_operator_has_account)
    return run_in_thread(run, shared_connections, rollback=rollback)


def get_tenant_endpoint_path(request: HttpRequest, server: Server) -> str | None:
    """Return the endpoint's path, with any prefix that middleware stripped from the admin's."""
    path, prefix = get_endpoint_path(server), get_stripped_path_prefix(request)
    return path and (path if path.startswith(f"{prefix}/") else prefix + path)


def _has_account_in_tenant(operator: Any) -> bool:
    """With per-tenant user tables, one tenant's superuser has no account in another tenant."""
    account = get_user_model()._default_manager.filter(pk=operator.pk).first()
    return bool(account and account.get_session_auth_hash() == operator.get_session_auth_hash())
