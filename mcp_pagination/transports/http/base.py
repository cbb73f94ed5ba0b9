"""Authenticates a request with DRF's classes, without DRF's negotiation or rendering."""

from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from django.http import HttpRequest
from rest_framework import exceptions
from rest_framework.parsers import BaseParser
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle
from rest_framework.views import APIView

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import build_read_only_key
from mcp_pagination.models import AccessToken
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.errors import RpcError
from mcp_pagination.transports.endpoint import Endpoint
from mcp_pagination.transports.http.authentication import is_read_only_credential


class _MessageParser(BaseParser):
    """For the authentication and permission classes that read `request.data`."""

    media_type = "*/*"

    def parse(
        self, stream: IO[Any], media_type: object = None, parser_context: object = None
    ) -> Any:
        with suppress(RpcError):
            return messages.decode(stream.read())
        return {}


class AuthenticatingView(APIView):
    """Applies a server's authentication classes, permission classes, scopes and throttles."""

    server: Endpoint = None  # type: ignore[assignment]
    request: McpRequest
    schema = None

    def initialize_request(
        self, request: HttpRequest, *args: object, **kwargs: object
    ) -> McpRequest:
        policy = self.server.access_policy
        self.permission_classes = policy.permission_classes
        self.throttle_classes = policy.throttle_classes
        mcp_request = McpRequest(
            request,
            parsers=[_MessageParser()],
            authenticators=[authenticator() for authenticator in policy.authentication_classes],
            parser_context={"view": self, "args": self.args, "kwargs": self.kwargs},
        )
        mcp_request.version = mcp_request.versioning_scheme = None
        mcp_request.start_message()
        return mcp_request

    def authenticate_caller(self) -> None:
        """Raise one of DRF's exceptions unless the caller may access the server."""
        request = self.request
        # Reject an invalid token on a public server too, or its owner would get anonymous results.
        is_unknown_token = (
            request.successful_authenticator is None
            and request.authenticators
            and request.META.get("HTTP_AUTHORIZATION", "")[:6].lower() == "bearer"
        )
        if is_unknown_token:
            raise exceptions.AuthenticationFailed("The token is invalid or has expired.")
        self.check_permissions(request)
        self.server.access_policy.check_scopes(request.auth)
        self.apply_credential_limits()

    def apply_credential_limits(self) -> None:
        self.request.mcp_denied_keys = frozenset(self._iter_denied_keys(self.request.auth))

    def _iter_denied_keys(self, credential: object) -> Iterator[str]:
        if is_read_only_credential(credential):
            yield build_read_only_key(self.server.name)
        if isinstance(credential, AccessToken) and credential.only:
            yield from self.server.get_grantable_keys().difference(credential.only)

    def check_permissions(self, request: Request) -> None:
        user = request.user
        if user and user.is_authenticated and not getattr(user, "is_active", True):
            raise exceptions.AuthenticationFailed("The user is inactive.")
        super().check_permissions(request)

    def get_throttles(self) -> list[BaseThrottle]:
        self.request.mcp_throttles = throttles = super().get_throttles()
        return throttles
