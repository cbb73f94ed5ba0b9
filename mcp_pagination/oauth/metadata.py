"""The protected resource metadata of RFC 9728."""

from django.http import HttpRequest
from django.utils.encoding import escape_uri_path
from oauth2_provider.views import OAuthProtectedResourceMetadataView


class ResourceMetadataView(OAuthProtectedResourceMetadataView):  # type: ignore[misc]
    def get_scopes_supported(self) -> list[str]:
        """A refresh token is no requirement of the resource, so MCP omits `offline_access`."""
        return [scope for scope in super().get_scopes_supported() if scope != "offline_access"]


class EndpointMetadataView(ResourceMetadataView):
    """The metadata, served at the endpoint's own URL."""

    def get_resource(self, request: HttpRequest) -> str:
        return request.build_absolute_uri(escape_uri_path(request.path))
