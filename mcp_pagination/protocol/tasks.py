"""The Tasks extension, and the two tools that stand in for it with other clients."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
from django.db import transaction
from django.tasks.backends.immediate import ImmediateBackend
from django.utils.module_loading import import_string

from mcp_pagination.catalog import idempotency
from mcp_pagination.catalog.access import is_item_allowed
from mcp_pagination.catalog.callers import StoredCaller
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.registry import Catalog
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.catalog.tools.results import OutputSchema, Result
from mcp_pagination.exceptions import ToolError, UnknownItem, truncate_repr
from mcp_pagination.models import Task
from mcp_pagination.pagination.crypto import encrypt_token
from mcp_pagination.protocol import task_store
from mcp_pagination.protocol.context import RpcContext
from mcp_pagination.protocol.errors import ErrorCode, RpcError
from mcp_pagination.protocol.task_store import TaskState
from mcp_pagination.schemas.arguments import ArgumentParser, SchemaArgumentParser
from mcp_pagination.schemas.base import build_object_schema
from mcp_pagination.utils.json import drop_none_values, encode

CAPABILITY: Result = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
CALLER_PREFIX = "mtc1"
_WORKER_MODULE = "mcp_pagination.background.worker"
_POLL_INTERVAL_MS = 1_000


class _TaskParams(msgspec.Struct, rename="camel"):
    task_id: str


def validate_call(
    request: McpRequest, tool: Tool, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
) -> None:
    """Reject invalid arguments before a task exists. The worker's run is the one that is logged."""
    ignored_name = idempotency.ARGUMENT_NAME if tool.takes_idempotency_key(parser) else None
    parser.parse({name: value for name, value in raw_arguments.items() if name != ignored_name})
    if usage_event := request.mcp_call.usage_event:
        usage_event.log_entry = None


def start_task(context: RpcContext, name: str, raw_arguments: dict[str, Any]) -> Result:
    """Queue a call that is authorized and valid, and return its task."""
    request, server, has_extension = context.request, context.catalog.name, _has_extension(context)
    queue_task, alias = import_string(f"{_WORKER_MODULE}.run_task"), request.mcp_database.alias
    is_inline = isinstance(queue_task.get_backend(), ImmediateBackend)
    caller = None if is_inline else StoredCaller.from_request(request, server)
    task = task_store.create_task(request, server, name, raw_arguments)
    request.mcp_call.usage_event = None
    if caller is None:
        import_string(f"{_WORKER_MODULE}.claim_and_run_task")(
            context.catalog, task.pk, request, is_inline=True
        )
    else:
        token = encrypt_token(CALLER_PREFIX, encode(caller), task.pk.encode())
        transaction.on_commit(partial(queue_task.enqueue, server, task.pk, token), alias)
    state = _load_state(request, task)
    return (
        _format_task(state) | {"resultType": "task"} if has_extension else _build_tool_result(state)
    )


def get_task(context: RpcContext) -> Result:
    state = _load_state(context.request, _find_requested_task(context))
    key = {"completed": "result", "failed": "error"}.get(state.status)
    return _format_task(state) | ({key: state.data} if key else {})


def update_task(context: RpcContext) -> Result:
    _find_requested_task(context)  # A task never asks for input, so any response is ignored.
    return {}


def cancel_task(context: RpcContext) -> Result:
    task_store.cancel_task(_find_requested_task(context).pk, context.request.mcp_database.alias)
    return {}


def has_background_tools(catalog: Catalog) -> bool:
    return isinstance(catalog.tools.functions.get(GetTaskTool.name), GetTaskTool)


class GetTaskTool(Tool[dict[str, Any]]):
    name = "get_task"
    description = (
        "Get the status of a task that another tool started, and its result once it is completed."
    )
    annotations = {"readOnlyHint": True}
    permission_spec = None
    is_read_only = True
    origin = "the tools for background tasks"

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def is_listed(self, request: McpRequest) -> bool:
        tools = self._catalog.tools.functions.values()
        return any(tool.background and is_item_allowed(request, tool) for tool in tools)

    def bind(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> Any:
        if not self.is_listed(request):
            raise UnknownItem(self.name)
        return self

    def get_metadata(self, request: McpRequest) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "annotations": self.annotations}

    def get_argument_parser(self, request: McpRequest) -> ArgumentParser:
        properties = {"task_id": {"type": "string", "description": "The taskId of a result."}}
        return SchemaArgumentParser(build_object_schema(properties, ["task_id"]))

    def run(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> Result:
        task = _find_task(request, self._catalog, parser.parse(raw_arguments)["task_id"])
        return _build_tool_result(self.call(request, task))

    def call(self, request: McpRequest, task: Any) -> TaskState:
        return _load_state(request, task)


class CancelTaskTool(GetTaskTool):
    """It changes none of the project's data, so a read-only caller may stop their own task."""

    name = "cancel_task"
    description = "Stop a task, and roll back its writes. A task that has ended stays as it is."
    annotations = {"readOnlyHint": False, "destructiveHint": False, "idempotentHint": True}

    def call(self, request: McpRequest, task: Any) -> TaskState:
        task_store.cancel_task(task.pk, request.mcp_database.alias)
        return _load_state(request, task)


def _has_extension(context: RpcContext) -> bool:
    extensions = (context.request.mcp.client_capabilities or {}).get("extensions")
    return isinstance(extensions, dict) and CAPABILITY["extensions"].keys() <= extensions.keys()


def _find_requested_task(context: RpcContext) -> Task:
    if not _has_extension(context):
        message = "This method requires a client that declares the Tasks extension."
        raise RpcError(ErrorCode.MISSING_CAPABILITY, message, {"requiredCapabilities": CAPABILITY})
    return _find_task(context.request, context.catalog, context.parse_params(_TaskParams).task_id)


def _find_task(request: McpRequest, catalog: Catalog, task_id: str) -> Task:
    """Return the caller's own task, if they may still use its tool."""
    tasks, is_id = (
        task_store.get_caller_tasks(request, catalog.name),
        task_id.isascii() and task_id.isalnum(),
    )
    task = tasks.filter(pk=task_id).first() if is_id else None
    tool = task and catalog.tools.functions.get(task.tool)
    if not (task and tool and is_item_allowed(request, tool)):
        raise ToolError(
            f"You have no task with the id {truncate_repr(task_id)}. It may have expired."
        )
    return task


def _load_state(request: McpRequest, task: Task) -> TaskState:
    return task_store.load_states([task], request.mcp_database.alias)[0]


def _format_task(state: TaskState) -> Result:
    task, outcome = state
    return drop_none_values(
        taskId=task.pk,
        status=state.status,
        statusMessage=state.message or None,
        createdAt=_format_time(task.created_at),
        lastUpdatedAt=_format_time(
            outcome.ended_at if outcome else task.heartbeat_at or task.created_at
        ),
        ttlMs=int(task_store.LIFETIME.total_seconds() * 1000),
        pollIntervalMs=_POLL_INTERVAL_MS,
    )


def _format_time(value: datetime) -> str:
    return value.astimezone().isoformat(timespec="milliseconds")


def _build_tool_result(state: TaskState) -> Result:
    tool_result = state.data if state.status == "completed" else {}
    structured_content = tool_result.get("structuredContent")
    result = OutputSchema(None).build_result(
        drop_none_values(
            taskId=state.task.pk,
            status=state.status,
            message=state.message or None,
            result=structured_content,
        )
    )
    if structured_content is None:
        result["content"] += tool_result.get("content", ())
    return result | (
        {"isError": True} if tool_result.get("isError") or state.status == "failed" else {}
    )
