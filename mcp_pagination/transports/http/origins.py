"""Validates the `Origin` header, to block cross-site requests from a browser."""

from django.conf import settings
from django.http import HttpRequest
from django.http.request import split_domain_port

from mcp_pagination.conf import get_setting
from mcp_pagination.identity import get_validated_host

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")


def is_allowed_origin(request: HttpRequest) -> bool:
    host = get_validated_host(request)  # First, because it raises for a disallowed host.
    origin = request.META.get("HTTP_ORIGIN")
    if origin is None:
        return True
    origin = origin.lower()
    if any(
        origin == allowed_origin.lower().rstrip("/")
        for allowed_origin in get_setting("ALLOWED_ORIGINS")
    ):
        return True
    # After DNS rebinding an attacker's page is same-origin, so a wildcard host is not trusted.
    if "*" in settings.ALLOWED_HOSTS and split_domain_port(host)[0] not in _LOOPBACK_HOSTS:
        return False
    return origin in (f"https://{host}", f"{request.scheme}://{host}")
