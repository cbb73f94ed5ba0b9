"""Builds every subrequest for the project's middleware, admins and views."""

from collections.abc import Mapping
from copy import copy
from io import BytesIO
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest, QueryDict
from django.utils.datastructures import MultiValueDict

from mcp_pagination.subrequests.snapshot import RequestSnapshot


def build_subrequest(
    origin: RequestSnapshot | HttpRequest,
    *,
    method: str = "POST",
    path_info: str | None = None,
    script_prefix: str | None = None,
    body: bytes = b"",
    user: object = None,
) -> HttpRequest:
    """Return a request based on `origin`, with the keyword arguments as overrides.

    If `origin` is a snapshot, no middleware has processed the result. If it is a request, the copy
    keeps the attributes that middleware set. Middleware sees `user` as if it came from a session.
    """
    request: Any = (
        origin.restore(body) if isinstance(origin, RequestSnapshot) else _copy_request(origin, body)
    )
    request.method = request.META["REQUEST_METHOD"] = method
    if path_info is not None:
        prefix = script_prefix or request.META["SCRIPT_NAME"]
        request.path = prefix.rstrip("/") + path_info
        request.path_info = request.META["PATH_INFO"] = path_info
    if user is not None:
        request.user = request._cached_user = request._acached_user = user
    return request  # type: ignore[no-any-return]


def set_query(request: HttpRequest, query: QueryDict) -> None:
    request.GET, request.META["QUERY_STRING"] = query, query.urlencode()  # type: ignore[assignment]


def create_snapshot(host: str, url: str, meta: Mapping[str, str]) -> RequestSnapshot:
    """Return a snapshot for a request that no client sent, as in a management command."""
    path, _, query = f"/{url.lstrip('/')}".encode().decode("latin-1").partition("?")
    script_name = settings.FORCE_SCRIPT_NAME or meta.get("SCRIPT_NAME", "")
    environ = {
        "REMOTE_ADDR": "127.0.0.1",
        **meta,
        "REQUEST_METHOD": "POST",
        "CONTENT_TYPE": "application/json",
        "HTTP_HOST": host,
        "SERVER_NAME": host,
        "SERVER_PORT": "443",
        "PATH_INFO": "/" + path.removeprefix(f"{script_name.rstrip('/')}/").lstrip("/"),
        "QUERY_STRING": query,
        "wsgi.url_scheme": "https",  # SECURE_SSL_REDIRECT would otherwise redirect it.
    }
    return RequestSnapshot(environ, _OperatorRequest)


def _copy_request(origin: HttpRequest, body: bytes) -> HttpRequest:
    request: Any = copy(origin)
    for cached_attribute in ("headers", "accepted_types", "accepted_types_by_precedence"):
        vars(request).pop(cached_attribute, None)
    request.content_type = "application/json" if body else ""
    request.META = request.META | {
        "CONTENT_TYPE": request.content_type,
        "CONTENT_LENGTH": str(len(body)),
        "HTTP_ACCEPT": "application/json, */*",
    }
    request._body, request._stream = body, BytesIO(body)
    request.POST, request._files = QueryDict(), MultiValueDict()
    return request  # type: ignore[no-any-return]


class _OperatorRequest(WSGIRequest):
    def get_host(self) -> str:
        return str(self.META["HTTP_HOST"])  # Set by an operator, so it needs no validation.

    @property
    def auser(self) -> Any:
        """The user is lazy, and must be loaded outside the event loop."""
        return sync_to_async(lambda: self.user if self.user.is_authenticated else AnonymousUser())

    @auser.setter
    def auser(self, value: object) -> None:
        """Ignore the function that AuthenticationMiddleware assigns."""
