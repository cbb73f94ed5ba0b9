"""Internal requests on behalf of a user, for management commands and the admin."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError
from django.http import Http404
from django.urls import NoReverseMatch, get_script_prefix, reverse
from django.utils.encoding import uri_to_iri
from django.utils.functional import SimpleLazyObject
from rest_framework.exceptions import APIException
from rest_framework.request import ForcedAuthentication

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.exceptions import get_error_message
from mcp_pagination.subrequests.builder import build_subrequest, create_snapshot
from mcp_pagination.subrequests.dispatch import EndpointUnreachable, InternalDispatch
from mcp_pagination.transports.endpoint import Endpoint
from mcp_pagination.transports.http.views import McpView


@dataclass(frozen=True)
class InternalCaller:
    """A user, and the host, path and headers from which middleware resolves the tenant."""

    server: Endpoint
    username: str | None
    """None for an anonymous caller."""
    host: str = "localhost"
    path: str | None = None
    """The endpoint's path. By default, it is reversed from the URLconf."""
    meta: Mapping[str, str] = field(default_factory=dict)
    """Additional keys for `request.META`, such as headers."""
    unmounted_path: str = "/"
    """The path that middleware sees if the endpoint has no URL without arguments."""

    def run[T](self, callback: Callable[[McpRequest], T]) -> T:
        """Call `callback` inside the project's middleware, after the server's permission checks.

        Raises EndpointUnreachable, with a message for the operator, if the request is rejected.
        """

        def run_as_user(view: McpView) -> T:
            # Loaded here, because middleware may have switched to a tenant that has its own users.
            if (user := self._get_user()) is None:
                raise EndpointUnreachable(f"No user is named {self.username!r}.")
            view.request.authenticators = [ForcedAuthentication(user, None)]
            try:
                view.check_permissions(view.request)
            except (APIException, PermissionDenied, Http404) as error:
                raise EndpointUnreachable(
                    f"The server denied access to this caller: {get_error_message(error)}"
                ) from None
            return callback(view.request)

        path = self.path or get_endpoint_path(self.server)
        unmounted_view = None if path else McpView.as_view(server=self.server)
        snapshot = create_snapshot(self.host, path or self.unmounted_path, self.meta)
        lazy_user = SimpleLazyObject(lambda: self._get_user() or AnonymousUser())
        dispatch = InternalDispatch(self.server, run_as_user, unmounted_view)
        return dispatch.run(build_subrequest(snapshot, user=lazy_user))

    def _get_user(self) -> Any:
        if self.username is None:
            return AnonymousUser()
        try:
            return get_user_model()._default_manager.get_by_natural_key(self.username)
        except ObjectDoesNotExist, ValidationError:
            return None


def get_endpoint_path(server: Endpoint) -> str | None:
    """Return the path of the server's endpoint, or None if it has no URL without arguments."""
    try:
        url = reverse(f"mcp-{server.name}:endpoint")
    except NoReverseMatch, AttributeError:  # The latter, for a project with no ROOT_URLCONF.
        return None
    return "/" + uri_to_iri(url).removeprefix(get_script_prefix())
