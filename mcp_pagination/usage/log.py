"""Records usage events, and logs the calls that may have written."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from mcp_pagination.conf import get_setting
from mcp_pagination.db.isolation import write_app_tables
from mcp_pagination.identity import AppDatabase
from mcp_pagination.models import Call, Outcome
from mcp_pagination.signals import logger
from mcp_pagination.usage.buffer import usage_buffer
from mcp_pagination.usage.events import CallLogEntry, UsageEvent
from mcp_pagination.usage.history import enforce_quota, prune_history
from mcp_pagination.utils.json import as_text

_ROW_ID_ARGUMENTS = ("id", "pk", "ids")
_MAX_ARGUMENTS = 50
_MAX_ROW_IDS = 1_000
_MAX_VALUE_LENGTH = 500
MAX_DENIED_ROWS = 100
"""The limit per user, and for all anonymous callers together. The newest rows are kept."""
_DELETE_BATCH_SIZE = 900
_PRUNE_INTERVAL_SECONDS = 60

_next_prune_at: dict[AppDatabase, float] = {}


def log_success(event: UsageEvent, user: Any, client: str, alias: str) -> None:
    """Write the call's row inside its transaction, so that the two commit together."""
    assert event.log_entry
    event.is_logged = False
    # A failure here does not fail the call. `record_usage()` retries and reports the error.
    with suppress(Exception), transaction.atomic(alias):
        _build_row(event, event.log_entry, Outcome.OK, user, client).save(using=alias)
        event.is_logged = True


def record_usage(
    event: UsageEvent, user: Any, client: str, size: int, database: AppDatabase
) -> None:
    """Count `event` after its transaction. Log it if it may have written and is not yet logged."""
    if get_setting("COUNT_USAGE"):
        usage_buffer.count(database, event, getattr(user, "pk", None), client, size)
    if not (event.log_entry or event.stored_bytes):
        return
    try:
        if event.log_entry and not event.is_logged:
            row = _build_row(event, event.log_entry, event.outcome, user, client)
            write_app_tables(database.alias, partial(_insert_row, row, database.alias))
        _prune_old_rows(database)
        prune_history(database)
        for owner, byte_count in event.stored_bytes.items():
            enforce_quota(database, owner, byte_count)
    except Exception:
        logger.exception("The call log could not be updated for a call of %s", event.item)


def _insert_row(row: Call, alias: str) -> None:
    row.save(using=alias, force_insert=True)
    if row.is_denied:
        denied_calls = Call.objects.using(alias).filter(is_denied=True, user_id=row.user_id)
        _delete_rows(
            denied_calls.order_by("-pk")[MAX_DENIED_ROWS : MAX_DENIED_ROWS + _DELETE_BATCH_SIZE]
        )


def _prune_old_rows(database: AppDatabase) -> None:
    days = get_setting("CALL_LOG_DAYS")
    if days is None or time.monotonic() < _next_prune_at.get(database, -math.inf):
        return
    expired_calls = Call.objects.using(database.alias).filter(
        at__lt=timezone.now() - timedelta(days=days)
    )

    def delete_batch() -> None:
        if _delete_rows(expired_calls[:_DELETE_BATCH_SIZE]) < _DELETE_BATCH_SIZE:
            _next_prune_at[database] = time.monotonic() + _PRUNE_INTERVAL_SECONDS

    write_app_tables(database.alias, delete_batch)


def _delete_rows(queryset: QuerySet[Call]) -> int:
    primary_keys = list(queryset.values_list("pk", flat=True))
    return Call.objects.using(queryset.db).filter(pk__in=primary_keys).only("pk").delete()[0]


@lru_cache(maxsize=256)
def normalize_client_name(raw_name: str) -> str:
    """Return a client's name without its version, from its `clientInfo` or its user agent."""
    return sanitize_text(re.split(r"/v?\d| \(", raw_name.strip())[0], 40)


def _build_row(
    event: UsageEvent, entry: CallLogEntry, outcome: str, user: Any, client: str
) -> Call:
    names = list(entry.raw_arguments)[:_MAX_ARGUMENTS]
    logged_names = names if entry.logged_arguments == "__all__" else entry.logged_arguments
    is_authenticated = user is not None and user.is_authenticated
    return Call(
        at=timezone.now(),
        server=entry.server,
        tool=sanitize_text(entry.tool, 64),
        model=event.model_name,
        change_id=event.change_id if outcome == Outcome.OK else "",
        outcome=outcome,
        is_denied=event.is_denied,
        user_id=sanitize_text(str(getattr(user, "pk", None) or ""), 64),
        username=sanitize_text(str(getattr(user, "get_username", user.__str__)()), 255)
        if is_authenticated
        else "",
        client=client,
        token=event.token,
        arguments=[sanitize_text(name, 64) for name in names],
        row_ids=_extract_row_ids(
            entry.raw_arguments, event.result_id if outcome == Outcome.OK else None
        ),
        values={
            sanitize_text(name, 64): sanitize_text(
                as_text(entry.raw_arguments[name]), _MAX_VALUE_LENGTH
            )
            for name in names
            if name in logged_names
        },
    )


def _extract_row_ids(raw_arguments: Mapping[str, Any], result_id: object) -> list[str]:
    candidates = [*map(raw_arguments.get, _ROW_ID_ARGUMENTS), result_id]
    if isinstance(records := raw_arguments.get("records"), list):
        candidates.append([record.get("id") for record in records if isinstance(record, dict)])
    ids = (
        value
        for candidate in candidates
        for value in (candidate[:_MAX_ROW_IDS] if isinstance(candidate, list) else [candidate])
    )
    scalar_ids = (str(value) for value in ids if not isinstance(value, dict | list | None))
    return list(dict.fromkeys(sanitize_text(row_id, 64) for row_id in scalar_ids))


def sanitize_text(text: str, max_length: int) -> str:
    """Return `text` on one line, truncated, with only characters that every database accepts."""
    return "".join(
        character if character.isprintable() else " " for character in text[:max_length]
    ).strip()
