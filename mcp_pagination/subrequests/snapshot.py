"""Captures a request as it reached Django, before any middleware could change it."""

import contextvars
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest

_SNAPSHOT_KEY = "mcp_pagination.snapshot"


@dataclass(frozen=True, slots=True, repr=False)  # An error report must not print its headers.
class RequestSnapshot:
    source: dict[str, Any]
    """A copy of the WSGI environ or the ASGI scope."""
    request_class: type[WSGIRequest | ASGIRequest]
    handler_class: type | None = None
    context: contextvars.Context = field(default_factory=contextvars.copy_context)

    @property
    def is_asgi(self) -> bool:
        return issubclass(self.request_class, ASGIRequest)

    def restore(self, body: bytes = b"") -> HttpRequest:
        """Return a new request that no middleware has seen."""
        source = self.source | {_SNAPSHOT_KEY: self}
        if issubclass(self.request_class, ASGIRequest):
            return self.request_class(source, BytesIO(body))
        stream = {"wsgi.input": BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        return self.request_class(source | stream)


def capture_request(
    sender: type,
    environ: dict[str, Any] | None = None,
    scope: dict[str, Any] | None = None,
    **kwargs: object,
) -> None:
    """Receive `request_started`, the only hook that Django has before the first middleware."""
    if environ and _should_capture(environ.get("CONTENT_TYPE", ""), environ.get("PATH_INFO", "")):
        request_class = getattr(sender, "request_class", WSGIRequest)
        environ[_SNAPSHOT_KEY] = RequestSnapshot(dict(environ), request_class, sender)
    elif scope:
        headers = list(scope.get("headers", ()))
        content_type = dict(headers).get(b"content-type", b"").decode("latin-1")
        if _should_capture(content_type, scope.get("path", "")):
            request_class = getattr(sender, "request_class", ASGIRequest)
            scope[_SNAPSHOT_KEY] = RequestSnapshot(
                scope | {"headers": headers}, request_class, sender
            )


def get_request_snapshot(request: HttpRequest) -> RequestSnapshot | None:
    """Return the request's snapshot, or None if it did not come through Django's handler."""
    source = request.scope if isinstance(request, ASGIRequest) else getattr(request, "environ", {})
    snapshot: RequestSnapshot | None = source.get(_SNAPSHOT_KEY)
    return snapshot


def get_stripped_path_prefix(request: HttpRequest) -> str:
    """Return the prefix that middleware removed from the path, such as "/t/acme"."""
    snapshot = get_request_snapshot(request)
    if not snapshot or request.path_info == snapshot.source.get(
        "path" if snapshot.is_asgi else "PATH_INFO"
    ):
        return ""
    return snapshot.restore().path_info.rstrip("/").removesuffix(request.path_info.rstrip("/"))


def _should_capture(content_type: str, path: str) -> bool:
    """The view is not resolved yet. The endpoint takes only JSON, and admin URLs name the app."""
    return "application/json" in content_type.lower() or "/mcp_pagination/" in path
