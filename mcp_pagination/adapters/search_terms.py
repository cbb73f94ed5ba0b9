"""The `query` argument of a search."""

from collections.abc import Sequence

from mcp_pagination.schemas.base import Schema

MAX_QUERY_LENGTH = 200  # Each word adds a condition for each field.


def build_query_schema(search_fields: Sequence[str]) -> Schema:
    """Return the schema of `query` for an admin-style search, or {} without `search_fields`."""
    fields = ", ".join(field.lstrip("^=@$") for field in search_fields)
    query = {
        "type": "string",
        "description": f'Words or "quoted phrases" that must each match one of: {fields}.',
        "maxLength": MAX_QUERY_LENGTH,
        "default": "",
    }
    return {"query": query} if search_fields else {}
