"""Authenticates the toolkit's access tokens, and publishes the endpoint's OAuth metadata."""

from contextlib import suppress
from copy import copy
from posixpath import normpath
from typing import Any
from urllib.parse import unquote, urlsplit

from django.http import HttpRequest
from django.urls import NoReverseMatch, is_valid_path, reverse
from django.utils.encoding import escape_uri_path
from oauth2_provider.contrib.rest_framework import OAuth2ProtectedResourceAuthentication
from oauth2_provider.models import AbstractAccessToken
from rest_framework.request import Request

from mcp_pagination.oauth.clients import has_consent
from mcp_pagination.oauth.metadata import EndpointMetadataView
from mcp_pagination.subrequests.dispatch import get_server_for_view

_METADATA_QUERY_PARAMETER = "oauth-protected-resource"


class OAuth2Authentication(OAuth2ProtectedResourceAuthentication):  # type: ignore[misc]
    """A DRF authentication class for django-oauth-toolkit's access tokens.

    Add it to `MCP_PAGINATION["AUTHENTICATION_CLASSES"]`. It accepts only tokens that were issued
    for this endpoint, with a user's consent or to a client that staff created. Its challenge
    points clients to the endpoint's OAuth metadata.
    """

    www_authenticate_realm = "mcp"

    def authenticate(self, request: Request) -> Any:
        # The toolkit also accepts a token in the query string, which access logs would record.
        result = super().authenticate(request) if "HTTP_AUTHORIZATION" in request.META else None
        return (
            result
            if result and _is_issued_for_endpoint(result[1], request) and has_consent(result[1])
            else None
        )

    def get_resource_metadata_url(self, request: Request) -> str | None:
        """Return the `/.well-known/` URL if its document is correct, else one on the endpoint."""
        url = f"{escape_uri_path(request.path)}?{_METADATA_QUERY_PARAMETER}"
        if not request.path.endswith("/"):
            with suppress(NoReverseMatch):
                name, resource = "oauth2_provider:oauth-resource-metadata-path", request.path[1:]
                standard_url = reverse(name, kwargs={"resource_path": resource})
                url = standard_url if standard_url.startswith("/.well-known/") else url
        return request.build_absolute_uri(url)

    def resource_metadata(self, request: HttpRequest) -> Any:
        """Return the response to a GET of the endpoint's metadata URL, or None for other GETs."""
        return (
            EndpointMetadataView.as_view()(request)
            if _METADATA_QUERY_PARAMETER in request.GET
            else None
        )


def _is_issued_for_endpoint(token: AbstractAccessToken, request: Request) -> bool:
    """The toolkit accepts a token at any URL below its resources, or anywhere if it has none."""
    resources = [
        resource
        for resource in token.resource or ()
        if not _is_ancestor_endpoint(resource, request)
    ]
    if not resources or resources == token.resource:
        return bool(resources)
    narrowed_token = copy(token)
    narrowed_token.resource = resources
    url = request.build_absolute_uri(escape_uri_path(request.path))
    return bool(narrowed_token.allows_audience(url))


def _is_ancestor_endpoint(resource: str, request: Request) -> bool:
    ancestor_path = normpath(unquote(urlsplit(resource).path) or "/").rstrip("/")
    request_path, path_info = request.path.rstrip("/"), request.path_info.rstrip("/")
    if not (
        request_path.startswith(f"{ancestor_path}/")
        and path_info.endswith(suffix := request_path.removeprefix(ancestor_path))
    ):
        return False
    matches = (is_valid_path(path_info.removesuffix(suffix) + slash) for slash in ("", "/"))
    return any(match and get_server_for_view(match.func) for match in matches)
