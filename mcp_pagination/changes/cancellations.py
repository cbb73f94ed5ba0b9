"""Lets one worker cancel a call that another is running."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

from django.db import connections
from django.utils.crypto import salted_hmac

from mcp_pagination.changes import table
from mcp_pagination.db.isolation import read_latest_commits

_FILE_PREFIX = "mcp-cancelled-"
_FILE_RETENTION_SECONDS = 3_600


def record_cancellation(call_key: bytes, alias: str) -> None:
    """Record that a call is cancelled. `call_key` identifies the call and its caller."""
    if not (marker_path := get_marker_path(call_key, alias)):
        table.write_events([_build_event(call_key)], alias)
        return
    marker_path.touch(0o600)
    for path in marker_path.parent.glob(f"{_FILE_PREFIX}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _FILE_RETENTION_SECONDS:
                path.unlink()


def is_cancelled(call_key: bytes, since: float, alias: str) -> bool:
    """Return whether the call was cancelled after `since`, a value of `time.monotonic()`.

    Clients reuse request ids, so an earlier cancellation belongs to another call.
    """
    age_seconds = _get_age_seconds(call_key, alias)
    # The clock is read after the lookup, so a slow lookup cannot make the cancellation look older.
    return age_seconds is not None and age_seconds <= time.monotonic() - since


def _get_age_seconds(call_key: bytes, alias: str) -> float | None:
    if not (marker_path := get_marker_path(call_key, alias)):
        with read_latest_commits(alias):
            return table.get_event_age_seconds(_build_event(call_key), alias)
    with suppress(FileNotFoundError):
        return time.time() - marker_path.stat().st_mtime
    return None


def _build_event(call_key: bytes) -> table.ChangeEvent:
    return table.ChangeEvent(
        "", "cancelled", salted_hmac(__name__, call_key, algorithm="sha256").hexdigest()
    )


def get_marker_path(call_key: bytes, alias: str) -> Path | None:
    """SQLite uses a file: the running call holds the only write lock, and workers share a host."""
    connection = connections[alias]
    if connection.vendor != "sqlite":
        return None
    # All sites share the temporary directory, and a copy of a site may have the same SECRET_KEY.
    digest = _build_event(call_key + str(connection.settings_dict["NAME"]).encode()).name
    return Path(tempfile.gettempdir(), _FILE_PREFIX + digest)
