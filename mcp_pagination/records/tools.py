"""The set of record tools."""

from mcp_pagination.records.base import RecordTool
from mcp_pagination.records.exports import ExportRecordsTool
from mcp_pagination.records.models import DescribeModelTool, ListModelsTool
from mcp_pagination.records.reads import ReadRecordsTool
from mcp_pagination.records.registry import ModelRegistry
from mcp_pagination.records.site_search import FetchTool, SiteSearchTool
from mcp_pagination.records.tables import SearchRecordsTool, SummarizeRecordsTool
from mcp_pagination.records.undo import UndoChangesTool
from mcp_pagination.records.writes import (
    CreateRecordsTool,
    DeleteRecordsTool,
    RunActionTool,
    UpdateRecordsTool,
)

_TOOL_CLASSES: list[type[RecordTool]] = [
    ListModelsTool,
    DescribeModelTool,
    SearchRecordsTool,
    SummarizeRecordsTool,
    ReadRecordsTool,
    ExportRecordsTool,
    SiteSearchTool,
    FetchTool,
    CreateRecordsTool,
    UpdateRecordsTool,
    DeleteRecordsTool,
    RunActionTool,
    UndoChangesTool,
]


def create_record_tools(registry: ModelRegistry) -> list[RecordTool]:
    return [tool_class(registry) for tool_class in _TOOL_CLASSES]
