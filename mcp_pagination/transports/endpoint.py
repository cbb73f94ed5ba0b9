"""What a transport serves: a catalog and its access policy."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from mcp_pagination.catalog.registry import Catalog
lazy from mcp_pagination.adapters.tools import ModelTool
lazy from mcp_pagination.protocol.tasks import CancelTaskTool, GetTaskTool, has_background_tools
lazy from mcp_pagination.records.base import RecordTool
lazy from mcp_pagination.transports.http.authentication import AccessPolicy


class Endpoint(Catalog):
    """The base of `Server`, which sets `access_options` to its DRF classes and required scopes."""

    access_options: Mapping[str, Sequence[Any] | None]

    @cached_property
    def access_policy(self) -> AccessPolicy:
        return AccessPolicy.build(self.access_options)

    def add_task_tools(self) -> None:
        for tool_class in () if has_background_tools(self) else (GetTaskTool, CancelTaskTool):
            self.tools.add_function(tool_class(self))

    def get_grantable_keys(self) -> set[str]:
        """Return the keys of the items to which an access token can be limited.

        The other tools are available with the models or the background tools that they serve.
        """
        return {
            provider.keys[0]
            for collection in self.lists.by_method.values()
            for provider in (*collection.functions.values(), *collection.sources)
            if not isinstance(provider, ModelTool | RecordTool | GetTaskTool)
        }
