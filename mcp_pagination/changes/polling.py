"""Polls for change events in one thread per process, which runs only while there are listeners."""

import time
from collections import defaultdict
from threading import Lock, Thread
from typing import Protocol

from mcp_pagination.changes import table
from mcp_pagination.identity import AppDatabase
from mcp_pagination.signals import logger

_POLL_INTERVAL_SECONDS = 0.35
_MAX_DEBOUNCE_POLLS = 3
"""A burst of events is delivered when it ends, or after this many polls."""


class ChangeListener(Protocol):
    database: AppDatabase
    baseline: set[tuple[str, str]]
    """The rows that existed when the listener was created, which are not delivered."""
    deadline: float

    def handle_changes(self, changes: set[table.ChangeEvent]) -> None: ...

    def close(self) -> None: ...


class _ChangeFeed:
    """The change events of one database."""

    def __init__(self, seen_rows: set[tuple[str, str]]) -> None:
        self._seen_rows, self._debounce_count = seen_rows, 0
        self._pending_events: set[table.ChangeEvent] = set()

    def poll_changes(self, database: AppDatabase) -> set[table.ChangeEvent]:
        with database.connect():
            recent_rows = table.get_recent_events(database.alias)
        new_rows, self._seen_rows = recent_rows - self._seen_rows, recent_rows
        self._pending_events.update(
            table.decode_event(encoded_event) for encoded_event, _ in new_rows
        )
        self._debounce_count += bool(self._pending_events)
        if new_rows and self._debounce_count < _MAX_DEBOUNCE_POLLS:
            return set()
        events, self._pending_events, self._debounce_count = self._pending_events, set(), 0
        return events


class Poller:
    def __init__(self) -> None:
        self.listeners: set[ChangeListener] = set()
        self._feeds: dict[AppDatabase, _ChangeFeed] = {}
        self._lock, self._is_running = Lock(), False

    def add_listener(self, listener: ChangeListener) -> None:
        with self._lock:
            self.listeners.add(listener)
            self._feeds.setdefault(listener.database, _ChangeFeed(listener.baseline))
            listener.baseline = set()
            if not self._is_running:
                self._is_running = True
                Thread(target=self._run_loop, name="mcp-changes", daemon=True).start()

    def _run_loop(self) -> None:
        while True:
            time.sleep(_POLL_INTERVAL_SECONDS)
            listeners_by_database = defaultdict(list)
            with self._lock:
                for listener in self.listeners.copy():
                    listeners_by_database[listener.database].append(listener)
                self._feeds = {
                    database: self._feeds[database] for database in listeners_by_database
                }
                if not listeners_by_database:
                    self._is_running = False
                    return
            for database, listeners in listeners_by_database.items():
                self._dispatch_changes(database, listeners)

    def _dispatch_changes(self, database: AppDatabase, listeners: list[ChangeListener]) -> None:
        try:
            changes = self._feeds[database].poll_changes(database)
        except Exception as error:
            # Close the listeners, which might miss an event. A client reloads when it resubscribes.
            logger.warning(
                "Polling database %r failed, so its listeners are closed: %s", database.alias, error
            )
            changes = None
        for listener in listeners:
            try:
                if changes:
                    listener.handle_changes(changes)
                if changes is None or time.monotonic() > listener.deadline:
                    listener.close()
            except Exception:
                logger.exception("Delivering change events to a listener failed")
                self.listeners.discard(listener)


poller = Poller()
