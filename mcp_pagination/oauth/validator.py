"""The OAuth validation rules for which the toolkit has no setting."""

from typing import Any
from urllib.parse import urlsplit

from oauth2_provider import oauth2_validators
from oauth2_provider.models import AbstractApplication

from mcp_pagination.oauth.clients import is_self_registered
from mcp_pagination.transports.http.authentication import READ_ONLY_SUFFIX


class OAuth2Validator(oauth2_validators.OAuth2Validator):  # type: ignore[misc]
    """For the toolkit's `OAUTH2_VALIDATOR_CLASS`.

    It rejects an `http` redirect URI unless the host is loopback. It issues no token to a
    self-registered client without a user's consent, because the site's other APIs might accept it.
    It allows a user to grant the read-only form of each scope.
    """

    def validate_grant_type(
        self,
        client_id: str,
        grant_type: str,
        client: AbstractApplication,
        *args: Any,
        **kwargs: Any,
    ) -> bool:
        is_without_consent = grant_type in ("client_credentials", "password")
        if is_without_consent and is_self_registered(client):
            return False
        return bool(super().validate_grant_type(client_id, grant_type, client, *args, **kwargs))

    def validate_scopes(
        self,
        client_id: str,
        scopes: list[str],
        client: Any,
        request: Any,
        *args: Any,
        **kwargs: Any,
    ) -> bool:
        if request.user:  # Set once a user has consented. A client cannot request such a scope.
            scopes = [scope.removesuffix(READ_ONLY_SUFFIX) for scope in scopes]
        return bool(super().validate_scopes(client_id, scopes, client, request, *args, **kwargs))

    def validate_redirect_uri(
        self, client_id: str, redirect_uri: str, *args: Any, **kwargs: Any
    ) -> bool:
        return _is_safe_redirect_uri(redirect_uri) and super().validate_redirect_uri(
            client_id, redirect_uri, *args, **kwargs
        )

    def get_default_redirect_uri(self, *args: Any, **kwargs: Any) -> str | None:
        uri: str = super().get_default_redirect_uri(*args, **kwargs)
        return uri if _is_safe_redirect_uri(uri) else None


def _is_safe_redirect_uri(uri: str) -> bool:
    parts = urlsplit(uri)
    return parts.scheme != "http" or parts.hostname in ("localhost", "127.0.0.1", "::1")
