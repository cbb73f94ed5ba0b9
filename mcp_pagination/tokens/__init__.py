"""The app's own access tokens."""

from mcp_pagination.transports.http.tokens import AccessTokenAuthentication

__all__ = ["AccessTokenAuthentication"]
