"""The optional `MCP_PAGINATION` setting."""

from typing import Any

from django.conf import settings

VERSION = "0.2.0"

DEFAULTS: dict[str, Any] = {
    "AUTHENTICATION_CLASSES": None,
    "PERMISSION_CLASSES": None,
    "THROTTLE_CLASSES": None,
    "REQUIRED_SCOPES": None,
    "RATE_LIMIT": 6_000,
    "ALLOWED_ORIGINS": (),
    "CURSOR_SCOPE": None,
    "LISTEN_SECONDS": 900,
    "MAX_RESULT_BYTES": 32 * 1024 * 1024,
    "MAX_STREAMS": 8,
    "STREAM_UNDER_WSGI": False,
    "MAX_SNAPSHOT_ROWS": 2_000_000,
    "SNAPSHOT_QUOTA": 100_000_000,
    "QUERY_TIMEOUT": 20,
    "SEARCH_TIMEOUT": 5,
    "NON_ATOMIC_DATABASES": (),
    "CALL_LOG_DAYS": None,
    "HISTORY_DAYS": 30,
    "HISTORY_QUOTA": 50_000_000,
    "READABLE_EXCEPTIONS": (),
    "COUNT_USAGE": True,
    "POLICIES": {},
}


def get_user_settings() -> dict[str, Any]:
    return getattr(settings, "MCP_PAGINATION", {})


def get_setting(name: str) -> Any:
    return get_user_settings().get(name, DEFAULTS[name])
