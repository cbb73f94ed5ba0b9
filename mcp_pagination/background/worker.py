"""Runs a task's tool call as its caller, and keeps the task's progress up to date meanwhile."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from threading import Event, Thread
from typing import Any

import msgspec
from django.db import Error as DatabaseError, connections
from django.db.models.functions import Now
from django.tasks import task

from mcp_pagination.catalog.callers import StoredCaller
from mcp_pagination.catalog.context import Cancelled, McpRequest
from mcp_pagination.catalog.registry import Catalog
from mcp_pagination.catalog.tools.results import Result
from mcp_pagination.changes import cancellations
from mcp_pagination.db.connections import open_separate_connection
from mcp_pagination.identity import AppDatabase, get_app_database
from mcp_pagination.models import Task
from mcp_pagination.pagination.crypto import decrypt_token
from mcp_pagination.protocol import messages, task_store
from mcp_pagination.protocol.context import RpcContext, Transport
from mcp_pagination.protocol.dispatch import dispatch_request
from mcp_pagination.protocol.tasks import CALLER_PREFIX
from mcp_pagination.servers import get_servers
from mcp_pagination.subrequests.dispatch import EndpointUnreachable
from mcp_pagination.transports.http.stored_callers import run_as_stored_caller
from mcp_pagination.usage.log import sanitize_text

_POLL_INTERVAL_SECONDS = 0.5
# The newest version in which a handler cannot ask the client for input.
_PROTOCOL_VERSION = "2025-11-25"


class _TaskTransport(Transport):
    can_notify = runs_task = True

    def __init__(self, task: Task, database: AppDatabase) -> None:
        self._task_id, self._database, self.user_agent = task.pk, database, task.client
        self._progress: dict[str, Any] = {}
        self._is_cancelled = False

    def send_notification(self, method: str, params: dict[str, Any]) -> None:
        numbers = {name: params[name] for name in ("progress", "total") if name in params}
        self._progress = {
            name: value if type(value) is int else float(value)
            for name, value in numbers.items()
            if math.isfinite(value)
        }
        self._progress["message"] = sanitize_text(str(params.get("message", "")), 200)

    def is_cancelled(self, context: RpcContext, is_final_check: bool) -> bool:
        return self._is_cancelled

    def finish_write(self, result: Result) -> None:
        if not task_store.end_task(self._task_id, self._database.alias, "completed", result):
            raise Cancelled

    @contextmanager
    def send_heartbeats(self) -> Iterator[None]:
        """Write heartbeats and progress from a thread, as the tool's own transaction is open."""
        thread = Thread(target=self._poll, args=[is_done := Event()], name="mcp-task", daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_done.set()
            thread.join()

    def _poll(self, is_done: Event) -> None:
        alias, key = self._database.alias, task_store.get_cancellation_key(self._task_id)
        with self._database.connect():
            if path := task_store.get_heartbeat_path(self._task_id, alias):
                # A writer that waits for SQLite's lock blocks new readers.
                options = connections[alias].settings_dict["OPTIONS"]
                connections[alias].settings_dict["OPTIONS"] = options | {"timeout": 0.05}
            while not is_done.wait(_POLL_INTERVAL_SECONDS):
                if path:
                    path.touch(0o600)
                try:
                    self._is_cancelled |= cancellations.is_cancelled(key, -math.inf, alias)
                    tasks = Task.objects.using(alias).filter(pk=self._task_id)
                    tasks.update(heartbeat_at=Now(), progress=self._progress)
                except DatabaseError:
                    connections[alias].close()  # The next attempt reconnects.
        if path:
            path.unlink(missing_ok=True)


@task
def run_task(server_name: str, task_id: str, caller_token: str) -> None:
    """The queue's entry for a task. Running it twice runs the tool once."""

    def fail(error: Exception) -> None:
        task_store.fail_task(task_id, get_app_database().alias, "The caller no longer has access.")

    server = get_servers()[server_name]
    data = decrypt_token(CALLER_PREFIX, caller_token, task_id.encode())
    try:
        if data is None:
            raise EndpointUnreachable("The secret key that encrypted the caller has been removed.")
        caller = msgspec.json.decode(data, type=StoredCaller)
        run_as_stored_caller(server, caller, partial(claim_and_run_task, server, task_id), fail)
    except EndpointUnreachable as error:
        with suppress(DatabaseError):  # Outside its tenant, the table may not exist.
            if task_store.get_tasks(get_app_database().alias).filter(pk=task_id).exists():
                fail(error)
        raise


def claim_and_run_task(
    catalog: Catalog, task_id: str, request: McpRequest, *, is_inline: bool = False
) -> None:
    """Call the tool, unless the task has ended or another worker has taken it."""
    database = request.mcp_database
    connection = connections[database.alias]
    # Under ATOMIC_REQUESTS, the claim would stay uncommitted and block the heartbeats.
    needs_connection = (
        connection.in_atomic_block and connection.vendor != "sqlite" and not is_inline
    )
    with open_separate_connection(database.alias) if needs_connection else nullcontext():
        claim = task_store.claim_task(task_id, database.alias, has_heartbeat=not is_inline)
    if claim is None:
        return
    transport, params = (
        _TaskTransport(claim[0], database),
        {"name": claim[0].tool, "arguments": claim[1]},
    )
    rpc_request = messages.RpcRequest(
        1, "tools/call", params, {"progressToken": 1}, _PROTOCOL_VERSION
    )
    with nullcontext() if is_inline else transport.send_heartbeats():
        body = dispatch_request(RpcContext(catalog, request, rpc_request, transport)).body
    response = msgspec.json.decode(body) if body else {}
    status = "completed" if "result" in response else "failed" if response else "cancelled"
    task_store.end_task(
        task_id, database.alias, status, response.get("result", response.get("error"))
    )
