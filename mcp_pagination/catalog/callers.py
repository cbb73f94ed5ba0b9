"""A record of who made a request, and where, so that work can continue later as that caller."""

import re
from typing import Any, Self

import msgspec
from django.db.models import Model
from rest_framework.authentication import SessionAuthentication

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import build_read_only_key
from mcp_pagination.conf import get_setting
from mcp_pagination.exceptions import ToolError
from mcp_pagination.identity import hash_account
from mcp_pagination.subrequests.builder import build_subrequest
from mcp_pagination.subrequests.snapshot import get_request_snapshot
from mcp_pagination.usage.history import hash_identity

_OMITTED_HEADERS = re.compile(
    r"AUTH|KEY|TOKEN|SECRET|PASS|SIGNATURE|COOKIE|SESSION|CSRF|JWT|ASSERTION"
    r"|^HTTP_(MCP_|SEC_|CONTENT_|(ACCEPT|ACCEPT_ENCODING|CONNECTION|HOST|ORIGIN|USER_AGENT)$)"
)
"""Those that may be credentials, and those that cannot select a tenant."""
_KNOWN_PACKAGES = {
    "builtins",
    "knox",
    "mcp_pagination",
    "oauth2_provider",
    "rest_framework",
    "rest_framework_simplejwt",
}


class StoredCaller(msgspec.Struct, array_like=True):
    """It has no credential, only what finds the credential's row again."""

    host: str
    url: str
    """The endpoint's path and query string, before any middleware changed them."""
    meta: dict[str, str]
    caller: str
    """A digest of the user, the tenant and the app's database, which must be the same later."""
    user: tuple[str, str] | None
    """The user's id and `hash_account()`."""
    credential: tuple[str, int | str] | None
    """The label of its model, and its `get_credential_key()`."""
    claims: dict[str, Any] | None
    """Those of a credential that has no row, such as a JWT."""
    is_read_only: bool

    @classmethod
    def from_request(cls, request: McpRequest, server: str) -> Self:
        http_request, user, credential = request._request, request.user, request.auth
        if getattr(http_request.resolver_match, "url_name", None) != "endpoint":
            raise ToolError("This tool needs the server's endpoint to be in the URLconf.")
        snapshot = get_request_snapshot(http_request)
        original = build_subrequest(snapshot) if snapshot else http_request
        claims = getattr(credential, "payload", credential)
        if not (isinstance(claims, Model | dict | None) and _can_skip_authenticator(request)):
            raise ToolError(
                "This tool cannot continue later with your kind of credential. Use an access "
                "token. A developer can allow other kinds: see CURSOR_SCOPE in the manual."
            )
        return cls(
            http_request.get_host(),
            "?".join(filter(None, [original.path, original.META.get("QUERY_STRING")])),
            {
                name: str(value)
                for name, value in original.META.items()
                if name in ("REMOTE_ADDR", "SCRIPT_NAME")
                or (name.startswith("HTTP_") and not _OMITTED_HEADERS.search(name))
            },
            hash_caller(request),
            (str(user.pk), hash_account(user)) if user and user.is_authenticated else None,
            (credential._meta.label, get_credential_key(credential))
            if isinstance(credential, Model)
            else None,
            claims if isinstance(claims, dict) else None,
            build_read_only_key(server) in request.mcp_denied_keys,
        )


def _can_skip_authenticator(request: McpRequest) -> bool:
    """A project's own class, or a session, may select a tenant. CURSOR_SCOPE would reveal that."""
    authenticator = request.successful_authenticator
    packages = {cls.__module__.partition(".")[0] for cls in type(authenticator).__mro__}
    is_known = packages <= _KNOWN_PACKAGES and not isinstance(authenticator, SessionAuthentication)
    return is_known or bool(get_setting("CURSOR_SCOPE"))


def hash_caller(request: McpRequest) -> str:
    return hash_identity(request.mcp_caller_key, repr(request.mcp_database).encode())


def get_credential_key(credential: Model) -> int | str:
    """Return the primary key, or its digest if it could be the secret, as in DRF's tokens."""
    pk = credential.pk
    return pk if isinstance(pk, int) else hash_identity(str(pk).encode())
