"""The toolkit's URLs that MCP clients need, with a consent page that shows the redirect host."""

from ipaddress import ip_address
from typing import Any
from urllib.parse import urlencode, urlsplit

from django.urls import path
from oauth2_provider import urls, views
from oauth2_provider.settings import oauth2_settings

from mcp_pagination.oauth.metadata import ResourceMetadataView
from mcp_pagination.oauth.validator import OAuth2Validator
from mcp_pagination.transports.http.authentication import READ_ONLY_SUFFIX


class ConsentView(views.AuthorizationView):  # type: ignore[misc]
    template_name = "mcp_pagination/authorize.html"

    def get_context_data(self, **kwargs: Any) -> Any:
        # A self-registered client can claim any name, so the page also shows the redirect host.
        redirect_url = urlsplit(kwargs.get("redirect_uri") or "")
        host, is_web_url = redirect_url.hostname or "", redirect_url.scheme in ("http", "https")
        is_local = redirect_url.scheme != "https" or _is_loopback_host(host)
        destination = host if is_web_url else f"{redirect_url.scheme}:{'//' * bool(host)}{host}"
        offers_read_only = issubclass(
            self.get_validator_class(), OAuth2Validator
        ) and "openid" not in kwargs.get("scopes", ["openid"])
        return super().get_context_data(
            destination=destination, is_local=is_local, offers_read_only=offers_read_only, **kwargs
        )

    def form_valid(self, form: Any) -> Any:
        if "read_only" in self.request.POST:
            # Every scope is marked, because a refresh may drop any of them.
            form.cleaned_data["scope"] = " ".join(
                scope.removesuffix(READ_ONLY_SUFFIX) + READ_ONLY_SUFFIX
                for scope in form.cleaned_data["scope"].split()
            )
        return super().form_valid(form)

    def error_response(self, *args: Any, **kwargs: Any) -> Any:
        """Add `iss`, which the toolkit omits. A client must discard an error without it."""
        response = super().error_response(*args, **kwargs)
        if "Location" in response and oauth2_settings.COMPLIANT_BCP_RFC9700_AUTHZ_RESPONSE_ISS:
            issuer = oauth2_settings.oauth2_authorization_server_issuer(self.request)
            response["Location"] += f"&{urlencode({'iss': issuer})}"
        return response


def _is_loopback_host(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")


app_name = urls.app_name
urlpatterns = [
    path("authorize/", ConsentView.as_view(), name="authorize"),
    *(pattern for pattern in urls.base_urlpatterns if pattern.name in ("token", "revoke-token")),
    *(
        pattern
        for pattern in urls.management_urlpatterns
        if pattern.name.startswith("authorized-token")
    ),
    *(
        path(str(pattern.pattern), ResourceMetadataView.as_view(), name=pattern.name)
        if pattern.name.startswith("oauth-resource-metadata")
        else pattern
        for pattern in urls.metadata_urlpatterns
    ),
    *urls.dcr_urlpatterns,
]
