"""What pagination adds to a tool: a policy, arguments such as `cursor`, and page results."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any

import msgspec

from mcp_pagination.catalog.pagination import PageResult, PaginationConfig
from mcp_pagination.catalog.tools.results import OutputSchema, Result, build_structured_result
from mcp_pagination.exceptions import InvalidDefinition, ToolError
from mcp_pagination.pagination.segments import Segment
from mcp_pagination.policies import Policy
from mcp_pagination.schemas.base import Schema
from mcp_pagination.utils.json import drop_none_values, encode

type SegmentFactory = Callable[[Sequence[str] | None], Segment]
"""What a paged tool's `call` returns. It takes the fields that the caller selected, if any."""

PAGINATION_PARAMETERS = ("limit", "count", "fields")
"""These do not affect which rows match, so they may change between pages."""
NEXT_CURSOR_SCHEMA = {"type": "string", "description": "Absent on the last page."}
RESTARTED_NOTICE = "The cursor had expired, so this is the first page again."

_TOOL_POLICY = Policy(page_size=50, max_page_bytes=20_000)
_CURSOR_SCHEMA = {
    "type": "string",
    "description": "The nextCursor of the previous result. Leave it out for the first page.",
}
_DELTA_PROPERTIES = {
    "removed": {"type": "array", "items": {"description": "An id."}},
    "deltaCursor": {"type": "string"},
}
_PAGINATION_INSTRUCTIONS = (
    "Results come in pages. While a result has nextCursor, call again with the same arguments "
    "and that value as cursor. A cursor lasts {lifetime}."
)
_UNCOUNTABLE_NOTICE = "These items cannot be counted without reading every page."


def build_pagination_config(
    server: str,
    tool_name: str,
    limits: Mapping[str, Any],
    unused: Collection[str] = (),
    *,
    tracks_changes: bool = False,
) -> PaginationConfig:
    """Return a tool's pagination config, with `limits` as the policy's defaults."""
    default_policy = _TOOL_POLICY.with_settings(limits, tool_name)
    return PaginationConfig(
        server,
        f"tool:{tool_name}",
        "items",
        default_policy,
        unused_policy_fields=(
            "cache_ttl",
            *unused,
            *([] if tracks_changes else ["delta_lifetime"]),
        ),
    )


def build_page_schema(item_schema: Schema, **other_properties: Schema) -> OutputSchema:
    """Return the output schema of a page whose items match `item_schema`."""
    properties = {
        **other_properties,
        "items": {"type": "array", "items": item_schema},
        "total": {"type": "integer", "description": "The items on all pages, if count is true."},
        "nextCursor": NEXT_CURSOR_SCHEMA,
        "notice": {"type": "string"},
    }
    return OutputSchema({"type": "object", "properties": properties, "required": ["items"]})


def build_parameter_schemas(names: Collection[str], selectable_fields: Sequence[str]) -> Schema:
    """Return the schemas of the pagination parameters in `names`."""
    field_schema = (
        {"type": "string", "enum": list(selectable_fields)}
        if selectable_fields
        else {"type": "string"}
    )
    schemas = {
        "limit": {"type": "integer", "minimum": 1, "description": "The most items on this page."},
        "count": {
            "type": "boolean",
            "description": "Also give the total on all pages. For only that, set limit to 1.",
        },
        "fields": {
            "type": "array",
            "items": field_schema,
            "description": "Show only these of each item.",
        },
        "track_changes": {
            "type": "boolean",
            "description": "The last page gets a deltaCursor. Send it later as cursor, with the "
            "same arguments, for only the new or changed items and the ids in `removed`.",
        },
    }
    return {name: schemas[name] for name in names}


def add_pagination(
    definition: Mapping[str, Any], parameter_schemas: Schema, policy: Policy
) -> dict[str, Any]:
    """Return `definition` with the pagination parameters, and instructions for using `cursor`."""
    schema = definition["inputSchema"]
    if "cursor" in (properties := schema.get("properties", {})):
        raise InvalidDefinition("a paged tool cannot declare an argument named 'cursor'")
    instructions = _PAGINATION_INSTRUCTIONS.format(
        lifetime=_format_duration(policy.cursor_lifetime)
    )
    if "track_changes" in parameter_schemas:
        output_schema = definition["outputSchema"]
        output_properties = output_schema["properties"] | _DELTA_PROPERTIES
        definition = {
            **definition,
            "outputSchema": output_schema | {"properties": output_properties},
        }
    return {
        **definition,
        "description": f"{definition.get('description', '')}\n\n{instructions}".lstrip(),
        "inputSchema": schema
        | {"properties": {**properties, **parameter_schemas, "cursor": _CURSOR_SCHEMA}},
        "annotations": {"readOnlyHint": True, **definition.get("annotations", {})},
    }


def get_item_key(names: Sequence[str], item: object) -> Any:
    """Return the item's value for the first of `names` that it has."""
    for name in names:
        if isinstance(item, dict) and name in item:
            return item[name]
    raise ToolError(f"With `track_changes`, the fields must include {names[0]!r}.")


def apply_defaults(arguments: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Add the defaults, so that omitted and explicit defaults have the same cursor scope."""
    defaults = {
        name: argument["default"]
        for name, argument in schema.get("properties", {}).items()
        if "default" in argument and arguments.get(name, argument["default"]) == argument["default"]
    }
    return {**arguments, **defaults}


def build_page_result(
    page_result: PageResult,
    *,
    is_counted: bool,
    columns: Sequence[str] | None = None,
    notice: str | None = None,
) -> Result:
    segment: Any = page_result.segments[0]
    total = segment.count() if is_counted else None
    notices = [RESTARTED_NOTICE] if page_result.restarted else []
    notices += filter(None, [page_result.notice, notice])
    notices += [_UNCOUNTABLE_NOTICE] if is_counted and total is None else []
    page = drop_none_values(
        notice=" ".join(notices) or None,
        columns=columns,
        items=msgspec.Raw(page_result.items),
        removed=page_result.removed and msgspec.Raw(page_result.removed),
        total=total,
        nextCursor=page_result.next_cursor,
        deltaCursor=page_result.delta_cursor,
    )
    data = encode(page)
    return build_structured_result(data, data)


def _format_duration(duration: timedelta) -> str:
    seconds = int(duration.total_seconds())
    units = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
    unit = next(name for name, size in units.items() if seconds % size == 0)
    count = seconds // units[unit]
    return f"{count} {unit}" if count == 1 else f"{count} {unit}s"
