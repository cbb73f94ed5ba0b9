"""Serve a Django project's querysets as paged MCP tools, resources and prompts."""

from mcp_pagination.conf import VERSION

# Lazy, as Django imports this module before models can be defined, and these names need models.
lazy from mcp_pagination.catalog.content import (
    Audio,
    EmbeddedResource,
    Image,
    Message,
    ResourceContents,
    ResourceLink,
    Text,
)
lazy from mcp_pagination.catalog.context import McpRequest, Progress
lazy from mcp_pagination.catalog.input_requests import Elicit, ListRoots, Sample
lazy from mcp_pagination.catalog.sources.base import PromptSource, ResourceSource, ToolSource
lazy from mcp_pagination.exceptions import ToolError
lazy from mcp_pagination.pagination.paginators.upstream import Upstream
lazy from mcp_pagination.servers import Server, server

__version__ = VERSION
__all__ = [
    "Audio",
    "Elicit",
    "EmbeddedResource",
    "Image",
    "ListRoots",
    "McpRequest",
    "Message",
    "Progress",
    "PromptSource",
    "ResourceContents",
    "ResourceLink",
    "ResourceSource",
    "Sample",
    "Server",
    "Text",
    "ToolError",
    "ToolSource",
    "Upstream",
    "server",
]
