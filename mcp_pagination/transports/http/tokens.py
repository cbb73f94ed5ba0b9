"""Access tokens: how they are created, and how the endpoint authenticates one."""

import secrets
from hashlib import sha256
from typing import Any

from django.db import router
from django.db.models import QuerySet
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication, get_authorization_header
from rest_framework.request import Request

from mcp_pagination.identity import find_user, get_app_database, hash_account
from mcp_pagination.models import AccessToken
from mcp_pagination.usage.buffer import usage_buffer

_PREFIX = "mcpat_"


class AccessTokenAuthentication(BaseAuthentication):
    """A DRF authentication class for the app's access tokens.

    A server uses it by default, unless it has explicit authentication classes or required scopes.
    It accepts a token only at the endpoint of the token's own server.
    """

    def authenticate(self, request: Request) -> tuple[Any, AccessToken] | None:
        keyword, _, secret = get_authorization_header(request).partition(b" ")
        server = getattr((request.parser_context or {}).get("view"), "server", None)
        if keyword.lower() != b"bearer" or not secret.strip().startswith(_PREFIX.encode()):
            return None
        token = next(iter(get_active_tokens().filter(digest=_hash_secret(secret.strip()))), None)
        if not (token and token.server == getattr(server, "name", None)):
            return None
        if (user := find_user(token.user_id, token.account)) is None:
            return None
        usage_buffer.record_token_use(get_app_database(), token.pk)
        return user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


def get_active_tokens() -> QuerySet[AccessToken]:
    """Return the tokens that are neither expired nor revoked. A replica may not know that yet."""
    tokens = AccessToken.objects.using(router.db_for_write(AccessToken))
    return tokens.filter(revoked_at=None, expires_at__gt=timezone.now())


def create_token(user: Any, **fields: Any) -> tuple[AccessToken, str]:
    """Store a token for `user`. Return it with its secret, which cannot be retrieved later."""
    secret = _PREFIX + secrets.token_urlsafe(32)
    token = AccessToken.objects.create(
        digest=_hash_secret(secret.encode()),
        user_id=str(user.pk),
        username=user.get_username(),
        account=hash_account(user),
        **fields,
    )
    return token, secret


def _hash_secret(secret: bytes) -> str:
    return sha256(secret).hexdigest()
