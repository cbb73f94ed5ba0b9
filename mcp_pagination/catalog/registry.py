"""Everything that one server exposes, and the decorators that add to it."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Unpack, overload

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS

from mcp_pagination.catalog.collections import ItemCollection
from mcp_pagination.catalog.items import ItemProvider
from mcp_pagination.catalog.options import (
    AnyText,
    PagedToolOptions,
    PromptOptions,
    ResourceOptions,
    ToolOptions,
)
from mcp_pagination.catalog.pagination import PaginationConfig
from mcp_pagination.catalog.prompts import FunctionPrompt
from mcp_pagination.catalog.resources import (
    FunctionResource,
    ResourceList,
    SourceTemplate,
    TemplateList,
)
from mcp_pagination.catalog.sources.base import PromptSource, ResourceSource, Source, ToolSource
from mcp_pagination.catalog.sources.prompts import BoundPromptSource, RowPrompt
from mcp_pagination.catalog.sources.resources import BoundResourceSource
from mcp_pagination.catalog.tools.base import Tool
from mcp_pagination.catalog.tools.functions import FunctionTool, PagedFunctionTool
from mcp_pagination.catalog.tools.rows import BoundToolSource
from mcp_pagination.changes.publishing import LISTS, publish, scope_to_tenant
from mcp_pagination.changes.table import ChangeEvent
from mcp_pagination.identity import format_tenant
from mcp_pagination.models import ListPolicy


class Catalog:
    """A server's tools, prompts and resources."""

    def __init__(self, name: str, title: AnyText | None, instructions: AnyText | None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ImproperlyConfigured(
                f"A server's name must be 1 to 64 letters, digits, _ or -, not {name!r}."
            )
        self.name, self.title, self.instructions = name, title, instructions
        self.tools = ItemCollection[Tool](name, "tools/list", "tools", "tool")
        self.prompts = ItemCollection[FunctionPrompt | RowPrompt](
            name, "prompts/list", "prompts", "prompt"
        )
        self.templates = TemplateList(name)
        self.resources = ResourceList(name, self.templates)
        self.lists = ListRegistry(name, [self.tools, self.resources, self.templates, self.prompts])

    def register[S: type[Source]](self, source_class: S) -> S:
        """Expose the rows of a `ResourceSource`, `PromptSource` or `ToolSource` subclass.

        Use it as a class decorator. The class is instantiated once, with no arguments.
        """
        match source := source_class():
            case ResourceSource():
                self.add_resource_source(
                    BoundResourceSource(source, self.resources.get_reserved_names)
                )
            case PromptSource():
                self.prompts.add_source(BoundPromptSource(source, self.prompts.get_reserved_names))
            case ToolSource():
                self.tools.add_source(
                    BoundToolSource(self.name, source, self.tools.get_reserved_names)
                )
            case _:
                raise ImproperlyConfigured(
                    f"{source_class.__name__} is not a ResourceSource, PromptSource or ToolSource "
                    "subclass."
                )
        return source_class

    def add_resource_source(self, bound_source: BoundResourceSource) -> None:
        self.resources.add_source(bound_source)
        self.templates.source_templates.setdefault(bound_source.key, SourceTemplate(bound_source))

    def notify(self, *changed: str, tenant: object = None, using: str = DEFAULT_DB_ALIAS) -> None:
        """Notify subscribed clients of changes, from any process, once the transaction commits.

        Args:
            changed: "tools", "prompts" or "resources" for a list, or the URI of a resource whose
                contents have changed. By default, all three lists.
            tenant: The tenant to notify, as a source's `get_tenant()` returns it.
            using: The alias of the database whose transaction must commit first.
        """
        for topic in changed:
            if not isinstance(topic, str) or (topic not in LISTS and ":" not in topic):
                raise ValueError(f"{topic!r} is neither a URI nor one of {', '.join(LISTS)}.")
        events = (
            ChangeEvent(self.name, topic)
            if topic in LISTS
            else ChangeEvent(self.name, "updated", topic)
            for topic in changed or LISTS
        )
        publish((scope_to_tenant(event, format_tenant(tenant)) for event in events), using)

    @overload
    def tool[C: Callable[..., Any]](self, function: C, /, **options: Unpack[ToolOptions]) -> C: ...
    @overload
    def tool[C: Callable[..., Any]](
        self, /, **options: Unpack[ToolOptions]
    ) -> Callable[[C], C]: ...
    def tool(
        self, function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]
    ) -> Any:
        """Expose a function as a tool. Use it as a decorator, with or without options.

        The function takes the request and then its arguments, whose type hints become the input
        schema. It may be `async`. It runs in a transaction, which any exception rolls back.

        Options:
            name: The name by which clients call it. By default, the function's name.
            title: A human-readable name.
            description: The description for the model. By default, the function's docstring.
            icons: Icons, as the specification describes them.
            permission_required: A Django permission, or a list of them that must all be held.
            has_permission: An additional check, as a function of the request. A caller who fails
                either check neither sees the tool nor can call it.
            annotations: Hints for the client, such as `{"readOnlyHint": True}`.
            log_arguments: The arguments whose values go in the call log, or "__all__". The log has
                each call of a tool that is not read-only.
            input_serializer: A DRF serializer that describes and validates the arguments, in
                place of type hints. The function gets its `validated_data` as keyword arguments.
            input_schema: A JSON Schema that does the same.
            updates: With `input_serializer`, a function of the request that returns the rows which
                the caller may change. The tool then takes `id` and only the changed fields,
                and the function gets the validated `serializer`, to save.
            output_schema: A JSON Schema for the result, in place of the return type.
            query_timeout: The timeout for each query, in seconds. By default, QUERY_TIMEOUT.
            idempotency_key: If True, the tool takes an optional `idempotency_key`. A call that
                repeats an earlier one with the same key gets its result, and does not run.
            background: If True, a call returns a task at once, and a `django.tasks` worker runs
                the function.
        """
        if options.get("background"):
            self.add_task_tools()
        return _decorate(function, self.tools, partial(FunctionTool, **options))

    def add_task_tools(self) -> None:
        """Add the tools with which any client follows a background tool's task."""
        raise NotImplementedError

    def paged_tool[C: Callable[..., Any]](
        self, function: None = None, /, **options: Unpack[PagedToolOptions]
    ) -> Callable[[C], C]:
        """Expose a function that returns a queryset or a sequence as a paged tool.

        The tool gains the arguments `cursor`, `limit`, `count` and `fields`, but not where the
        function has a parameter of that name. To proxy another service's pages, give the
        function an `Upstream` argument.

        It takes the options of `tool`, except `updates`, `output_schema`, `query_timeout`,
        `idempotency_key` and `background`. It also takes these:

        Options:
            fields: The ORM paths that each item contains.
            model: The model that types and describes `fields`. It is needed unless the return
                hint names it, as `QuerySet[Article]` does.
            serializer: A DRF serializer that serializes each item. Pass either this or `fields`.
            stable_fields: The ORM paths of columns that never change, or "__all__". An ordering
                by these alone uses keyset pagination, which stores nothing.
            track_changes: If True, the tool takes `track_changes`, for deltas. Its items need `id`.
            delta_lifetime: A timedelta, or seconds. Seven days by default.
            page_size: The maximum number of items on a page. 50 by default.
            max_page_bytes: The maximum size of a page's JSON, in bytes. 20,000 by default.
            cursor_lifetime: A timedelta, or seconds. An hour by default.
            on_expired: "reject" (the default), "resume" or "restart".
            time_limit: The timeout for all of a page's queries: a timedelta, or seconds. 20 seconds
                by default.

        The last six are defaults, which the settings and the admin can override.
        """
        tool_options: dict[str, Any] = dict(options)
        limits = {
            name: tool_options.pop(name)
            for name in ListPolicy.OVERRIDABLE_FIELDS
            if name in tool_options
        }
        create_item = partial(PagedFunctionTool, server=self.name, limits=limits, **tool_options)
        decorator: Callable[[C], C] = _decorate(function, self.tools, create_item)
        return decorator

    @overload
    def prompt[C: Callable[..., Any]](
        self, function: C, /, **options: Unpack[PromptOptions]
    ) -> C: ...
    @overload
    def prompt[C: Callable[..., Any]](
        self, /, **options: Unpack[PromptOptions]
    ) -> Callable[[C], C]: ...
    def prompt(
        self, function: Callable[..., Any] | None = None, /, **options: Unpack[PromptOptions]
    ) -> Any:
        """Expose a function as a prompt. Use it as a decorator, with or without options.

        The function takes the request and then its arguments. It returns text, a content block,
        a `Message`, or a list of these.

        Options:
            name, title, description, icons, permission_required, has_permission: As for `tool`.
            completions: For each argument, its values, or a function of the request that returns
                them or a `values_list()` queryset.
        """
        return _decorate(function, self.prompts, partial(FunctionPrompt, **options))

    def resource[C: Callable[..., Any]](
        self, uri: str, **options: Unpack[ResourceOptions]
    ) -> Callable[[C], C]:
        """Expose a function as a resource, or as a template if the URI has {variables}.

        The function takes the request and then the variables. It returns text, bytes, data for
        JSON, or one or more `ResourceContents`.

        Options:
            name, title, description, icons, permission_required, has_permission: As for `tool`.
            mime_type: The MIME type of the contents.
            annotations: Hints for the client, such as `{"audience": ["user"]}`.
            completions: As for `prompt`, by variable.
        """
        if not isinstance(uri, str):
            raise ImproperlyConfigured(
                f'Give the URI as a string, as in @server.resource("news://about"), not {uri!r}.'
            )
        collection = self.templates if "{" in uri else self.resources
        create_item = partial(FunctionResource, uri=uri, **options)
        decorator: Callable[[C], C] = _decorate(None, collection, create_item)
        return decorator


class ListRegistry:
    """The `ItemRegistry` of a server's protocol lists and paged tools, by list name."""

    kind = "list"

    def __init__(self, server: str, lists: list[ItemCollection[Any]]) -> None:
        self.server = server
        self.by_method = {collection.pagination.list_name: collection for collection in lists}
        self._tools = self.by_method["tools/list"].functions

    def get_pagination_configs(self) -> list[PaginationConfig]:
        items = [*self.by_method.values(), *self._tools.values()]
        return [item.pagination for item in items if item.pagination]

    def get_providers(self, identifier: str) -> Iterable[ItemProvider[ItemCollection[Any] | Tool]]:
        item = self.by_method.get(identifier) or self._tools.get(identifier.removeprefix("tool:"))
        return [item] if item and item.pagination else []


def _decorate(
    function: Callable[..., Any] | None,
    collection: ItemCollection[Any],
    create_item: Callable[..., Any],
) -> Any:
    def register_function[C: Callable[..., Any]](function: C) -> C:
        if not callable(function):
            raise ImproperlyConfigured(
                f"Pass options as keyword arguments, as in name={function!r}."
            )
        collection.add_function(create_item(function=function))
        return function

    return register_function if function is None else register_function(function)
