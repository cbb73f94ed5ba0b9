"""Dispatches a subrequest through the project's middleware to the endpoint's view.

Middleware sets a project's tenant, language and time zone. Code that runs outside a client's
request also needs them: a streamed call, a management command or an admin preview.
"""

from collections.abc import Callable
from typing import Any, Protocol

from django.http import Http404, HttpRequest, HttpResponse
from django.urls import ResolverMatch

from mcp_pagination.subrequests.handler import run_middleware_chain


class NamedServer(Protocol):
    name: str


class EndpointUnreachable(Exception):
    """The request did not reach the endpoint, or middleware failed afterwards."""


class InternalDispatch[T]:
    """A callback that the endpoint's view runs instead of reading a message from the request."""

    def __init__(self, server: NamedServer, callback: Callable[[Any], T], view: Any = None) -> None:
        """`callback` receives the view. For an endpoint with no URL, `view` replaces resolution."""
        self.server, self.view, self._callback = server, view, callback
        self._is_misrouted = False
        self._results: list[T] = []
        self._error: BaseException | None = None

    def run(self, request: HttpRequest) -> T:
        """Send `request` through the middleware. Return the callback's result, or re-raise."""
        request.mcp_internal_dispatch = self  # type: ignore[attr-defined]
        response = run_middleware_chain(request, self._resolve_view)
        if self._error:
            raise self._error
        if self._is_misrouted:
            raise EndpointUnreachable(
                f"The server {self.server.name!r} does not answer at {request.path!r}."
            )
        # Under ATOMIC_REQUESTS, a commit can fail after the callback has returned.
        if not self._results or response.status_code >= 500:
            raise EndpointUnreachable(
                f"The project's middleware returned status {response.status_code} for the "
                f"host {request.META.get('HTTP_HOST')!r} and the path {request.path!r}."
            )
        return self._results[0]

    def _resolve_view(self, resolve: Callable[[], ResolverMatch]) -> ResolverMatch:
        if self.view:
            return ResolverMatch(self.view, (), {})
        self._is_misrouted = True
        if get_server_for_view((match := resolve()).func) is not self.server:
            raise Http404  # Never send another view a POST on the user's behalf.
        self._is_misrouted = False
        return match

    def run_in_view(self, view: Any) -> HttpResponse:
        try:
            self._results.append(self._callback(view))
        except BaseException as error:
            self._error = error
        return HttpResponse(content_type="application/json")


def get_internal_dispatch(request: HttpRequest) -> InternalDispatch[Any] | None:
    return getattr(request, "mcp_internal_dispatch", None)


def get_server_for_view(view: object) -> Any:
    """Return the server whose endpoint a URL pattern's view is, or None for any other view."""
    return getattr(view, "mcp_server", None)
