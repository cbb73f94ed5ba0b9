"""The stored state of background tools' calls. `django.tasks` is only their queue."""

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from django.db import DatabaseError, IntegrityError, transaction
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.changes import cancellations
from mcp_pagination.db.isolation import write_app_tables
from mcp_pagination.db.timeouts import TimeLimitExceeded
from mcp_pagination.db.transactions import is_conflict
from mcp_pagination.exceptions import ToolError
from mcp_pagination.models import Task, TaskOutcome
from mcp_pagination.pagination.crypto import decrypt, encrypt
from mcp_pagination.protocol.errors import ErrorCode
from mcp_pagination.usage.history import hash_identity
from mcp_pagination.utils.json import encode

LIFETIME = timedelta(hours=24)
HEARTBEAT_TIMEOUT = timedelta(seconds=60)
MAX_WORKING_TASKS = 100
_PREFIX = "mta1"
_DELETE_BATCH_SIZE = 900


class TaskState(NamedTuple):
    task: Task
    outcome: TaskOutcome | None

    @property
    def status(self) -> str:
        return self.outcome.status if self.outcome else "working"

    @property
    def data(self) -> Any:
        """The tool's result, or the error of a failed task."""
        return msgspec.json.decode(self.outcome.data) if self.outcome else None

    @property
    def message(self) -> str:
        if self.outcome:
            return str(self.data["message"]) if self.status == "failed" else ""
        if not (report := self.task.progress):
            return "Running." if self.task.heartbeat_at else "Waiting for a worker."
        numbers = (f"{report[name]:,}" for name in ("progress", "total") if name in report)
        return ": ".join(filter(None, [" of ".join(numbers), report.get("message")]))


def get_tasks(alias: str) -> QuerySet[Task]:
    return Task.objects.using(alias).filter(expires_at__gt=timezone.now()).defer("arguments")


def get_caller_tasks(request: McpRequest, server: str) -> QuerySet[Task]:
    caller = hash_identity(request.mcp_caller_key)
    return get_tasks(request.mcp_database.alias).filter(server=server, caller=caller)


def create_task(request: McpRequest, server: str, tool: str, arguments: dict[str, Any]) -> Task:
    alias, task_id, user = request.mcp_database.alias, secrets.token_hex(16), request.user
    ended_ids = TaskOutcome.objects.using(alias).values("pk")
    if get_caller_tasks(request, server).exclude(pk__in=ended_ids).count() >= MAX_WORKING_TASKS:
        raise ToolError(f"You have {MAX_WORKING_TASKS} unfinished tasks. Wait, or cancel one.")
    task = Task(
        id=task_id,
        server=server,
        tool=tool,
        caller=hash_identity(request.mcp_caller_key),
        username=user.get_username() if user and user.is_authenticated else "",
        client=request.mcp_call.client_name,
        arguments=encrypt(_PREFIX, encode(arguments), task_id.encode()),
        created_at=(now := timezone.now()),
        expires_at=now + LIFETIME,
    )
    write_app_tables(alias, partial(task.save, using=alias, force_insert=True))
    prune_tasks(alias)
    return task


def claim_task(task_id: str, alias: str, *, has_heartbeat: bool) -> tuple[Task, Any] | None:
    """Return the task and its arguments, unless it has ended or another worker has taken it."""
    tasks = get_tasks(alias).defer(None).filter(pk=task_id).exclude(arguments=b"")
    task, heartbeat_at = tasks.first(), Now() if has_heartbeat else None
    if not (task and tasks.update(arguments=b"", heartbeat_at=heartbeat_at)):
        return None
    if TaskOutcome.objects.using(alias).filter(pk=task_id).exists():
        return None
    return task, msgspec.json.decode(
        decrypt(_PREFIX, bytes(task.arguments), task_id.encode()) or b""
    )


def end_task(task_id: str, alias: str, status: str, data: object = None) -> bool:
    """Store the outcome, and return False if the task already has one."""
    outcome = TaskOutcome(task_id, status, encode(data).decode(), timezone.now())
    try:
        with transaction.atomic(alias):
            outcome.save(using=alias, force_insert=True)
    except IntegrityError:
        return False
    return True


def fail_task(task_id: str, alias: str, message: str) -> None:
    _end_unless_locked(
        task_id, alias, "failed", {"code": ErrorCode.INTERNAL_ERROR, "message": message}
    )


def cancel_task(task_id: str, alias: str) -> None:
    cancellations.record_cancellation(get_cancellation_key(task_id), alias)
    _end_unless_locked(task_id, alias, "cancelled")


def get_cancellation_key(task_id: str) -> bytes:
    return f"task {task_id}".encode()


def get_heartbeat_path(task_id: str, alias: str) -> Path | None:
    """On SQLite a worker also touches a file, as its tool's transaction can block every write."""
    return cancellations.get_marker_path(f"heartbeat {task_id}".encode(), alias)


def _has_recent_heartbeat_file(task_id: str, alias: str) -> bool:
    with suppress(FileNotFoundError):
        if path := get_heartbeat_path(task_id, alias):
            return time.time() - path.stat().st_mtime < HEARTBEAT_TIMEOUT.total_seconds()
    return False


def load_states(tasks: Sequence[Task], alias: str) -> list[TaskState]:
    """Return each task with its outcome. One whose worker has died is marked as failed first."""
    ids, outcomes = [task.pk for task in tasks], TaskOutcome.objects.using(alias)
    dead_tasks = get_tasks(alias).filter(pk__in=ids, heartbeat_at__lt=Now() - HEARTBEAT_TIMEOUT)
    for task_id in list(
        dead_tasks.exclude(pk__in=outcomes.values("pk")).values_list("pk", flat=True)
    ):
        if not _has_recent_heartbeat_file(task_id, alias):
            fail_task(
                task_id, alias, "The worker stopped. Nothing was saved, and it will not run again."
            )
    outcomes_by_id = outcomes.in_bulk(ids)
    return [TaskState(task, outcomes_by_id.get(task.pk)) for task in tasks]


def prune_tasks(alias: str) -> None:
    expired_tasks = Task.objects.using(alias).filter(expires_at__lte=timezone.now())
    if ids := list(expired_tasks.values_list("pk", flat=True)[:_DELETE_BATCH_SIZE]):
        for model in (TaskOutcome, Task):
            write_app_tables(alias, model.objects.using(alias).filter(pk__in=ids).only("pk").delete)


def _end_unless_locked(task_id: str, alias: str, status: str, data: object = None) -> None:
    """On SQLite, a running tool can hold the write lock. Its worker then stores the outcome."""
    try:
        write_app_tables(alias, partial(end_task, task_id, alias, status, data))
    except (DatabaseError, TimeLimitExceeded) as error:
        if isinstance(error, DatabaseError) and not is_conflict(error):
            raise
