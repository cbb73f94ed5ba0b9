"""Buffers counts in memory. A timer thread writes them, so no request is delayed or fails."""

import atexit
import os
import time
from collections import defaultdict, deque
from contextlib import suppress
from datetime import datetime
from threading import Lock, Timer
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from django.utils import timezone
lazy from django.core import mail

from mcp_pagination.identity import AppDatabase
from mcp_pagination.signals import logger
from mcp_pagination.usage import storage
from mcp_pagination.usage.events import UsageEvent, get_latency_bucket
from mcp_pagination.usage.history import prune_history

FLUSH_INTERVAL_SECONDS = 10.0
OTHER_CLIENTS = "(others)"
_MAX_CLIENTS_PER_USER = 5
_AGGREGATION_BATCH_SIZE = 500
_MAX_RETRY_ENTRIES = 10_000


class _UsageBuffer:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._hour, self._has_failed = Lock(), 0, False
        self._counts_by_database: dict[AppDatabase, storage.BufferedCounts] = defaultdict(dict)
        self._clients_by_user: dict[Any, set[str]] = defaultdict(set)
        self._pending_events: deque[tuple[Any, ...]] = deque()
        self._token_times: dict[AppDatabase, dict[int, datetime]] = defaultdict(dict)
        self._timer: Timer | None = None

    def record_token_use(self, database: AppDatabase, token_id: int) -> None:
        with self._lock:
            self._token_times[database][token_id] = timezone.now()
            self._start_timer()

    def count(
        self, database: AppDatabase, event: UsageEvent, user_id: object, client: str, size: int
    ) -> None:
        # Aggregating events in batches is much cheaper per request than one at a time.
        self._pending_events.append(
            (
                database,
                time.time(),
                (user_id, event.token),
                client,
                size,
                (event.item, event.model_item),
                event.outcome,
                event.seconds,
                event.counts,
            )
        )
        if self._timer is None or len(self._pending_events) > _AGGREGATION_BATCH_SIZE:
            with self._lock:
                self._aggregate_events()
                self._start_timer()

    def _aggregate_events(self) -> None:
        for _ in range(len(self._pending_events)):
            (
                database,
                timestamp,
                (user_id, token),
                client,
                size,
                item,
                outcome,
                seconds,
                extra_counts,
            ) = self._pending_events.popleft()
            if (hour := int(timestamp // 3_600)) != self._hour:
                self._hour, self._clients_by_user = hour, defaultdict(set)
            # Clients choose their names, so limit the distinct names per user and hour.
            if client not in (known_clients := self._clients_by_user[user_id]):
                client = client if len(known_clients) < _MAX_CLIENTS_PER_USER else OTHER_CLIENTS
                known_clients.add(client)
            counts = self._counts_by_database[database].setdefault(
                (hour, item, user_id, client, token), {}
            )
            new_counts = {outcome: 1, get_latency_bucket(seconds): 1, "bytes": size}
            storage.add_counts(
                counts, {**new_counts, storage.LAST_USED: int(timestamp), **extra_counts}
            )

    def flush(self, database: AppDatabase) -> None:
        """Write the buffered counts for `database`, to which this thread must be connected."""
        with self._lock:
            self._aggregate_events()
            buffered_counts = self._counts_by_database.pop(database, None)
            token_times = self._token_times.pop(database, {})
        try:
            storage.write_token_times(token_times, database.alias)
            if buffered_counts:
                storage.write_counts(buffered_counts, database.alias)
            self._has_failed = False
        except Exception as error:
            if not self._has_failed:
                logger.warning("Usage could not be written: %s", error)
            self._has_failed = True
            self._retain_for_retry(database, buffered_counts or {})

    def _retain_for_retry(
        self, database: AppDatabase, buffered_counts: storage.BufferedCounts
    ) -> None:
        with self._lock:
            retained_counts = self._counts_by_database[database]
            for key, counts in buffered_counts.items():
                if key[0] >= self._hour - 1 and len(retained_counts) < _MAX_RETRY_ENTRIES:
                    storage.add_counts(retained_counts.setdefault(key, {}), counts)
            if retained_counts and self._hour >= time.time() // 3_600 - 1:
                self._start_timer()

    def _start_timer(self) -> None:
        if self._timer is None and not _is_under_test():
            self._timer = Timer(FLUSH_INTERVAL_SECONDS, self.flush_all)
            self._timer.daemon = True
            self._timer.start()

    def flush_all(self) -> None:
        with self._lock:
            self._timer = None
            self._aggregate_events()
            databases = {*self._counts_by_database, *self._token_times}
        for database in databases:
            with database.connect():
                self.flush(database)
                with suppress(DatabaseError):  # A site that only reads has no other occasion.
                    prune_history(database)

    def flush_at_exit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self.flush_all()


def _is_under_test() -> bool:
    """A timer thread's writes would escape a test's transaction. The admin's pages still flush."""
    # Django's test runner makes both of these changes.
    return "testserver" in settings.ALLOWED_HOSTS and hasattr(mail, "outbox")


usage_buffer = _UsageBuffer()
atexit.register(usage_buffer.flush_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=usage_buffer.reset)
