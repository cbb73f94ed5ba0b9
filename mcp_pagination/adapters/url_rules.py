"""Runs an admin or a view inside the project's middleware, as a request for its own URL.

The middleware has run for the endpoint's path only. For the admin's or the view's path it may deny
the caller, or set a tenant that their querysets filter by.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from django.conf import settings
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.urls import get_urlconf, set_urlconf

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.transactions import get_atomic_aliases, wrap_commit_callbacks
from mcp_pagination.exceptions import AccessDenied, is_client_error
from mcp_pagination.subrequests.builder import build_subrequest
from mcp_pagination.subrequests.handler import run_middleware_chain
from mcp_pagination.subrequests.snapshot import get_request_snapshot, get_stripped_path_prefix
from mcp_pagination.subrequests.threads import bind_thread_state, run_in_thread


class DeniedByMiddleware(AccessDenied):
    def __init__(self, status: int) -> None:
        super().__init__("The site's middleware denied this request.")
        self.status = status


def has_custom_middleware() -> bool:
    """Return whether any middleware is not built in. Django's middleware treats all URLs alike."""
    return not all(name.startswith("django.") for name in settings.MIDDLEWARE)


def run_in_middleware[T](
    request: McpRequest,
    target: HttpRequest,
    callback: Callable[[], T],
    *,
    key: object = None,
    rollback: bool,
    committed_result: T | None = None,
) -> T:
    """Return `callback()`, called instead of the view for `target`'s method and path.

    `request.mcp_call.subrequest_key` is `key` while it runs.

    Raises DeniedByMiddleware if middleware short-circuits the request or replaces the response.
    If `callback` has committed by then and `committed_result` is not None, returns that instead.
    """
    subrequest, urlconf = _build_middleware_request(request, target), get_urlconf()
    outer_aliases = get_atomic_aliases()
    results: list[T] = []
    errors: list[BaseException] = []
    commits: list[bool] = []

    def call_view() -> HttpResponse:
        set_urlconf(getattr(subrequest, "urlconf", urlconf))
        call = request.mcp_call
        outer_state = call.subrequest, call.subrequest_key
        call.subrequest, call.subrequest_key = _merge_requests(request._request, subrequest), key
        try:
            # Under ATOMIC_REQUESTS the commit comes after the middleware has cleared its tenant.
            with wrap_commit_callbacks(outer_aliases, _bind_commit_callback):
                results.append(callback())
            if committed_result is not None:
                transaction.on_commit(lambda: commits.append(True), request.mcp_database.alias)
            status = 204
        except BaseException as error:
            errors.append(error)
            status = 400 if is_client_error(error) else 500
        finally:
            call.subrequest, call.subrequest_key = outer_state
        return HttpResponse(status=status, headers={"Cache-Control": "no-store"})

    def run_subrequest() -> T:
        match: Any = target.resolver_match
        status = run_middleware_chain(subrequest, lambda resolve: match, call_view).status_code
        if errors:
            raise errors.pop()
        if results and status < 300:
            return results[0]
        if commits and committed_result is not None:
            return committed_result
        raise DeniedByMiddleware(status)

    return run_in_thread(bind_thread_state(run_subrequest), connections.all(), rollback=rollback)


def _bind_commit_callback(callback: Callable[[], None]) -> Callable[[], None]:
    return partial(run_in_thread, bind_thread_state(callback), connections.all(), rollback=False)


def _build_middleware_request(request: McpRequest, target: HttpRequest) -> Any:
    """Return the caller's original request, with `target`'s method and path and no body."""
    outer = request._request
    subrequest: Any = build_subrequest(
        get_request_snapshot(outer) or outer,
        method=str(target.method),
        path_info=get_stripped_path_prefix(outer) + target.path_info,
        user=request.user,
    )
    subrequest.META["QUERY_STRING"] = f"{outer.META.get('QUERY_STRING', '')}&mcp"  # Never cached.
    subrequest.get_host, subrequest.csrf_processing_done = outer.get_host, True
    return subrequest


def _merge_requests(outer: HttpRequest, inner: HttpRequest) -> HttpRequest:
    """Return a copy of `inner`, plus the attributes that middleware set only on `outer`."""
    merged = copy(inner)
    vars(merged).update(
        (name, value) for name, value in vars(outer).items() if vars(inner).get(name) is None
    )
    return merged
