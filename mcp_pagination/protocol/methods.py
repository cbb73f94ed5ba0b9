"""The method table, for every protocol version and transport."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from mcp_pagination.catalog import access
from mcp_pagination.catalog.completion import build_completion_result
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.handlers import reraise_does_not_exist
from mcp_pagination.catalog.registry import Catalog
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.catalog.tools.results import Result, build_error_result
from mcp_pagination.conf import VERSION
from mcp_pagination.exceptions import get_error_message, is_client_error
from mcp_pagination.protocol import tasks
from mcp_pagination.protocol.context import RpcContext
from mcp_pagination.protocol.errors import ErrorCode, RpcError
from mcp_pagination.protocol.messages import (
    LATEST_PROTOCOL_VERSION,
    LEGACY_PROTOCOL_VERSIONS,
    SUPPORTED_PROTOCOL_VERSIONS,
    RpcRequest,
    resolve_protocol_version,
)
from mcp_pagination.protocol.subscriptions import ListenParams, Subscription
from mcp_pagination.utils.json import drop_none_values

# Every list depends on the caller, so no shared cache may store one.
_NO_CACHE_FIELDS = {"ttlMs": 0, "cacheScope": "private"}
_NOTICE_KEY = "mcp-pagination/notice"
_CAPABILITIES: Result = {"tools": {}, "resources": {}, "prompts": {}, "completions": {}}

_SUBSCRIPTION_CAPABILITIES: Result = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
}


class _InitializeParams(msgspec.Struct, rename="camel"):
    protocol_version: str


class _NameParams(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | None = None


class _UriParams(msgspec.Struct):
    uri: str


class _PromptReference(msgspec.Struct, tag="ref/prompt"):
    name: str


class _TemplateReference(msgspec.Struct, tag="ref/resource"):
    uri: str


class _CompletionArgument(msgspec.Struct):
    name: str
    value: str


class _CompletionContext(msgspec.Struct):
    arguments: dict[str, str] = {}


class _CompletionParams(msgspec.Struct):
    ref: _PromptReference | _TemplateReference
    argument: _CompletionArgument
    context: _CompletionContext | None = None


def get_server_info(catalog: Catalog) -> Result:
    return drop_none_values(name=catalog.name, title=catalog.title, version=VERSION)


def _discover_server(context: RpcContext) -> Result:
    return drop_none_values(
        supportedVersions=SUPPORTED_PROTOCOL_VERSIONS,
        capabilities=_CAPABILITIES
        | (_SUBSCRIPTION_CAPABILITIES if context.transport.can_listen else {})
        | (tasks.CAPABILITY if tasks.has_background_tools(context.catalog) else {}),
        instructions=context.catalog.instructions,
        **_NO_CACHE_FIELDS,
    )


def _initialize_session(context: RpcContext) -> Result:
    return drop_none_values(
        protocolVersion=resolve_protocol_version(
            context.parse_params(_InitializeParams).protocol_version
        ),
        capabilities=_CAPABILITIES,
        serverInfo=get_server_info(context.catalog),
        instructions=context.catalog.instructions,
    )


def build_list_result(request: McpRequest, cursor: object, collection: Any) -> Result:
    page = collection.get_paginator(request, {}).get_page(cursor)
    meta = {_NOTICE_KEY: page.notice} if page.notice else None
    return {
        collection.pagination.items_key: msgspec.Raw(page.items),
        **drop_none_values(nextCursor=page.next_cursor, _meta=meta),
        **_NO_CACHE_FIELDS,
        "ttlMs": page.policy.ttl_ms,
    }


def _list_items(context: RpcContext) -> Result:
    request, rpc_request = context.request, context.rpc_request
    get_page = partial(build_list_result, request, rpc_request.params.get("cursor"))
    with reraise_does_not_exist(rpc_request.method):
        return access.run_item(request, context.catalog.lists, rpc_request.method, get_page, {})


def _call_tool(context: RpcContext) -> Result:
    params, request = context.parse_params(_NameParams), context.request
    raw_arguments = params.arguments or {}

    def run_tool(tool: Tool) -> Result | None:
        if tool.needs_transaction:
            context.transport.begin_tool_call(context.rpc_request)
            request.mcp.progress.stop_if_cancelled()
        argument_parser = tool.get_argument_parser(request)
        context.transport.check_mirrored_headers(
            context.rpc_request, argument_parser.mirrored_headers
        )
        if tool.background and not context.transport.runs_task:
            tasks.validate_call(request, tool, argument_parser, raw_arguments)
            return None
        result = tool.run(request, argument_parser, raw_arguments)
        if not tool.is_read_only:
            context.transport.finish_write(result)
        return result

    try:
        result = access.run_item(
            request, context.catalog.tools, params.name, run_tool, raw_arguments
        )
        return result or tasks.start_task(context, params.name, raw_arguments)
    except Exception as error:
        if isinstance(error, RpcError) or not is_client_error(error):
            raise
        return build_error_result(get_error_message(error))


def can_report_progress(catalog: Catalog, request: McpRequest, rpc_request: RpcRequest) -> bool:
    """Return whether the request may send progress. A denied tool is treated as an unknown one."""
    if rpc_request.method != "tools/call" or rpc_request.progress_token is None:
        return False
    providers: Iterable[Any] = catalog.tools.get_providers(str(rpc_request.params.get("name")))
    try:
        return any(
            provider.reports_progress
            and not getattr(provider, "background", False)
            and access.is_item_allowed(request, provider)
            for provider in providers
        )
    except Exception:
        return False  # The call itself will raise the same error, and respond with it.


def _get_prompt(context: RpcContext) -> Result:
    params, request = context.parse_params(_NameParams), context.request
    raw_arguments, prompts = params.arguments or {}, context.catalog.prompts
    return access.run_item(
        request, prompts, params.name, lambda item: item.get(request, raw_arguments), {}
    )


def _read_resource(context: RpcContext) -> Result:
    uri, request = context.parse_params(_UriParams).uri, context.request
    resources = context.catalog.resources
    contents = resources.run_resource(request, uri, lambda resource: resource.read(request, uri))
    return {"contents": contents, **_NO_CACHE_FIELDS}


def _complete_argument(context: RpcContext) -> Result:
    params, catalog, request = (
        context.parse_params(_CompletionParams),
        context.catalog,
        context.request,
    )
    registry: Any
    if isinstance(params.ref, _PromptReference):
        registry, identifier = catalog.prompts, params.ref.name
    else:
        registry, identifier = catalog.templates, params.ref.uri
    argument, context_arguments = (
        params.argument,
        params.context.arguments if params.context else {},
    )

    def run_completion(item: Any) -> Result:
        return build_completion_result(
            item.complete(request, argument.name, argument.value, context_arguments)
        )

    return access.run_item(request, registry, identifier, run_completion)


def _start_subscription(context: RpcContext) -> None:
    if not context.transport.can_listen:
        raise RpcError(ErrorCode.METHOD_NOT_FOUND, "subscriptions/listen requires an ASGI server.")
    params, rpc_request = context.parse_params(ListenParams), context.rpc_request
    context.transport.start_subscription(
        Subscription(context.catalog, context.request, rpc_request.id, params)
    )


class Method(NamedTuple):
    handler: Callable[[RpcContext], Any]
    """Returns the result, or None if the transport sends it later."""
    protocol_versions: tuple[str, ...] = SUPPORTED_PROTOCOL_VERSIONS
    identifier_param: str | None = None
    """The param that identifies a tool, prompt, resource or task."""
    item_kind: str = "reference"

    @property
    def may_request_input(self) -> bool:
        return self.identifier_param in ("name", "uri")


METHODS = {
    "server/discover": Method(_discover_server, (LATEST_PROTOCOL_VERSION,)),
    "subscriptions/listen": Method(_start_subscription, (LATEST_PROTOCOL_VERSION,)),
    "initialize": Method(_initialize_session, LEGACY_PROTOCOL_VERSIONS),
    "ping": Method(lambda context: {}, LEGACY_PROTOCOL_VERSIONS),
    "tools/list": Method(_list_items),
    "resources/list": Method(_list_items),
    "resources/templates/list": Method(_list_items),
    "prompts/list": Method(_list_items),
    "tools/call": Method(_call_tool, identifier_param="name", item_kind="tool"),
    "prompts/get": Method(_get_prompt, identifier_param="name", item_kind="prompt"),
    "resources/read": Method(_read_resource, identifier_param="uri", item_kind="resource"),
    "completion/complete": Method(_complete_argument),
    "tasks/get": Method(tasks.get_task, (LATEST_PROTOCOL_VERSION,), "taskId"),
    "tasks/update": Method(tasks.update_task, (LATEST_PROTOCOL_VERSION,), "taskId"),
    "tasks/cancel": Method(tasks.cancel_task, (LATEST_PROTOCOL_VERSION,), "taskId"),
}
