"""The app's internal state for one JSON-RPC message."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.http import HttpRequest

from mcp_pagination.db.locks import RowLocks
from mcp_pagination.pagination.pages import Page
from mcp_pagination.pagination.segments import Segment
from mcp_pagination.signals import logger
from mcp_pagination.usage.events import UsageEvent


class MessageCache(dict[Hashable, Any]):
    """`request.mcp_cache`: results that stay valid while one message is handled."""

    def get_or_compute[T](self, compute: Callable[..., T], *args: Hashable) -> T:
        """Return `compute(*args)`, which is called only once for each message."""
        if (key := (compute, *args)) not in self:
            self[key] = compute(*args)
        return self[key]  # type: ignore[no-any-return]


class SkippedItem(NamedTuple):
    """An item that a list omitted, because clients could not have used it."""

    source: str
    """The key of its source, or "" for a function."""
    identifier: str | None
    reason: str


@dataclass
class PreviewState:
    """`request.mcp_preview`: pages are served as usual, but send no signal."""

    scope: bytes = b""
    """Added to the cursors' scope, so that no client can use a preview's cursor."""
    chunks: dict[bytes, Sequence[bytes]] = field(default_factory=dict)
    """Keeps a walk's chunks in memory from one page to the next."""
    segments: Sequence[Segment] = ()
    """Those of the most recent page, even if it failed."""
    page: Page | None = None
    next_cursor: str | None = None


@dataclass
class CallState:
    """`request.mcp_call`: what the app tracks while it runs one item."""

    client_name: str = ""
    usage_event: UsageEvent | None = None
    locks: RowLocks = field(default_factory=RowLocks)
    subrequest: HttpRequest | None = None
    """While an admin or a view runs, its request as the project's middleware passed it on."""
    subrequest_key: object = None
    """Identifies the URL that `subrequest` has passed the middleware for."""
    after_transaction: list[Callable[[], None]] = field(default_factory=list)
    """The app's deferred writes. SQLite cannot wait for a lock in a transaction that has read."""
    handler_error: Exception | None = None
    """What the project's own function or source raised, as opposed to an invalid argument."""
    skipped_items: deque[SkippedItem] = field(default_factory=lambda: deque(maxlen=20))
    """The most recently skipped items, for the admin's preview."""

    def record_stored_bytes(self, owner: str, byte_count: int) -> None:
        """Record an addition to the history, whose quota is enforced after the call."""
        if event := self.usage_event:
            event.stored_bytes[owner] = event.stored_bytes.get(owner, 0) + byte_count

    def record_skipped_item(
        self, source: str, identifier: str | None, reason: str, error: Exception | None = None
    ) -> None:
        """Log and record that the item `identifier` is omitted from a list."""
        message = "%.200r is left out of %s: %r"
        logger.warning(message, identifier, source or "a list", reason, exc_info=error)
        self.skipped_items.append(SkippedItem(source, identifier, reason))
