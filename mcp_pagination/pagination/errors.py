"""Pagination exceptions."""

from typing import Literal

from django.core.exceptions import ImproperlyConfigured

from mcp_pagination.exceptions import ClientError

type Reason = Literal["invalid", "expired", "stale"]

_EXPLANATIONS = {
    "invalid": "it was not issued to this caller for this list and these arguments",
    "expired": "its lifetime has elapsed",
    "stale": "it was revoked, or the list has changed since it was issued",
}


class CursorError(ClientError):
    def __init__(self, reason: Reason, explanation: str | None = None) -> None:
        explanation = explanation or _EXPLANATIONS[reason]
        super().__init__(f"The cursor is {reason}: {explanation}. Start again without a cursor.")
        self.reason = reason


class SnapshotMissing(CursorError):
    """The stored keys that a cursor refers to are not in the app's table."""

    def __init__(self) -> None:
        super().__init__(
            "expired",
            "the server no longer has its position, as when the caller's unfinished walks exceed "
            "SNAPSHOT_QUOTA",
        )


class PaginationError(ClientError):
    """The walk cannot continue exactly, although the cursor is valid. The message gives the fix."""


class PaginationConfigError(ImproperlyConfigured):
    """The project's code supplied a source that cannot be paginated exactly, so it is rejected."""


class RowsTooLarge(Exception):
    """The rows of one fetch exceed the memory limit. About `max_row_count` rows would fit."""

    def __init__(self, max_row_count: int) -> None:
        self.max_row_count = max_row_count
