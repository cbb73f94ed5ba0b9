"""Authentication with django-oauth-toolkit, for hosted clients. Requires the `oauth` extra.

It provides `OAuth2Authentication`, `OAuth2Validator`, and the URLconf `mcp_pagination.oauth.urls`.
"""

# Lazy, because the app imports `clients` at start-up, which must not load the whole toolkit.
lazy from mcp_pagination.oauth.authentication import OAuth2Authentication
lazy from mcp_pagination.oauth.validator import OAuth2Validator

__all__ = ["OAuth2Authentication", "OAuth2Validator"]
