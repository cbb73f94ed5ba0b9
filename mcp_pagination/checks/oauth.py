"""Checks of django-oauth-toolkit's settings, for servers that authenticate with it."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.checks import CheckMessage, Warning
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch, Resolver404, get_script_prefix, resolve, reverse
from oauth2_provider.dcr import IsAuthenticatedDCRPermission
from oauth2_provider.scopes import get_scopes_backend
from oauth2_provider.settings import oauth2_settings

from mcp_pagination.oauth.validator import OAuth2Validator

_METADATA_PATH = ".well-known/oauth-authorization-server"
_REQUIRED_FLAGS = {
    "PKCE_REQUIRED": "a stolen code can be used",
    "COMPLIANT_BCP_RFC9700_PKCE_METHOD": "PKCE may be in plain text",
    "COMPLIANT_BCP_RFC9700_PASSWORD_GRANT": "any client can try users' passwords",
    "COMPLIANT_BCP_RFC9700_IMPLICIT_GRANT": "tokens can be put in URLs",
    "COMPLIANT_BCP_RFC9700_AUTHZ_RESPONSE_ISS": "a client cannot verify the issuer of a code",
    "ROTATE_REFRESH_TOKEN": "a stolen refresh token stays valid",
    "REFRESH_TOKEN_REUSE_PROTECTION": "the reuse of a stolen refresh token is not detected",
    "ALLOW_LOCALHOST_LOOPBACK": "a client whose port on localhost changes is rejected",
    "CIMD_ENABLED": "clients that have a metadata document cannot use it",
    "DCR_ENABLED": "clients that have no metadata document cannot register",
}


def check_oauth(scopes: set[str]) -> Iterator[CheckMessage]:
    setting_warnings = (
        f"OAUTH2_PROVIDER[{name!r}] {warning}."
        for name, warning in _iter_setting_warnings(oauth2_settings, scopes)
    )
    for warning in (*setting_warnings, *_iter_url_warnings(), *_iter_login_url_warnings()):
        yield Warning(warning, hint="See the manual's OAuth recipe.", id="mcp_pagination.W005")


def _iter_setting_warnings(provider: Any, scopes: set[str]) -> Iterator[tuple[str, str]]:
    for name, consequence in _REQUIRED_FLAGS.items():
        if not getattr(provider, name):
            yield name, f"should be True, or {consequence}"
    if provider.DCR_ENABLED and any(
        "device" in grant_type for grant_type in provider.OAUTH2_GRANT_TYPES_SUPPORTED
    ):
        yield "OAUTH2_GRANT_TYPES_SUPPORTED", "has the device grant, so VS Code cannot register"
    if "none" not in provider.OAUTH2_TOKEN_ENDPOINT_AUTH_METHODS_SUPPORTED:
        yield "OAUTH2_TOKEN_ENDPOINT_AUTH_METHODS_SUPPORTED", "needs 'none', for public clients"
    if "cursor" not in provider.ALLOWED_REDIRECT_URI_SCHEMES:
        yield "ALLOWED_REDIRECT_URI_SCHEMES", "needs 'cursor', for Cursor"
    if not issubclass(provider.OAUTH2_VALIDATOR_CLASS, OAuth2Validator):
        yield (
            "OAUTH2_VALIDATOR_CLASS",
            "should subclass this app's validator, or anybody can get a token",
        )
    if IsAuthenticatedDCRPermission in provider.DCR_REGISTRATION_PERMISSION_CLASSES:
        yield (
            "DCR_REGISTRATION_PERMISSION_CLASSES",
            "requires credentials, which a new client lacks",
        )
    if unknown_scopes := sorted(scopes - set(get_scopes_backend().get_all_scopes())):
        yield "SCOPES", f"lacks {', '.join(unknown_scopes)}, which a server requires"


def _iter_login_url_warnings() -> Iterator[str]:
    try:
        if not (login_url := urlsplit(resolve_url(settings.LOGIN_URL))).netloc:
            resolve("/" + login_url.path.removeprefix(get_script_prefix()).lstrip("/"))
    except NoReverseMatch, Resolver404:
        yield f"LOGIN_URL {settings.LOGIN_URL!r} does not resolve, so users cannot log in."


def _iter_url_warnings() -> Iterator[str]:
    try:
        url = reverse("oauth2_provider:oauth-server-metadata").removeprefix(get_script_prefix())
        if prefix := url.removesuffix(_METADATA_PATH).strip("/"):
            resolve(f"/{_METADATA_PATH}/{prefix}")
    except NoReverseMatch:
        yield "The URLconf needs include('mcp_pagination.oauth.urls')."
    except Resolver404:
        yield f"Clients will look for /{_METADATA_PATH}/{prefix}, which the URLconf lacks."
