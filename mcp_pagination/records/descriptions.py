"""Describes what a caller can select, filter and order one model by, and write to it."""

from collections.abc import Sequence
from typing import Any

from mcp_pagination.adapters.operations import WriteOperation
from mcp_pagination.adapters.search_terms import build_query_schema
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.exceptions import ToolError
from mcp_pagination.records.lookups import get_lookups
from mcp_pagination.records.paths import resolve_field_path
from mcp_pagination.records.queries import RecordQuery
from mcp_pagination.records.relations import QueryScope, Relation
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.fields import build_column_schema
from mcp_pagination.utils.json import drop_none_values


def describe_search(request: McpRequest, query: RecordQuery) -> dict[str, Any]:
    """Return the keys of `describe_model` for a model's search."""
    search, parser, scope = query.search, query.parser, query.scope
    columns = search.get_result_schema(request).get("properties", {})
    parameters = dict(parser.client_schema["properties"])
    query_schema, ordering_schema = (
        parameters.pop(name, {}) for name in (parser.query_name, parser.ordering_name)
    )
    description = {
        "columns": search.get_columns(request),
        "idColumn": None if search.id_column == "id" else search.id_column,
        "query": query_schema.get("description"),
    }
    if not scope:
        return description | {
            "fields": columns,
            "filters": parameters,
            "requiredFilters": parser.schema.get("required"),
            "ordering": ordering_schema.get("description"),
            "note": "`filters` takes only these filters, with no other lookup and no or/not.",
        }
    text_query = build_query_schema(query.get_text_paths()).get("query", {})
    names = scope.get_names()
    other_columns = {
        name: columns.get(name) for name in search.get_columns(request) if name not in names
    }
    if scope.rows.has_label and "label" not in names:
        other_columns["label"] = {"description": "The row's display name."}
    steps_by_name = {name: steps for name in names if (steps := scope.find_steps(name))}
    return description | {
        "query": description["query"] or text_query.get("description"),
        "fields": {
            name: _describe_field(scope, name) for name in names if name not in steps_by_name
        },
        "relations": {name: _describe_relation(steps) for name, steps in steps_by_name.items()},
        "displayOnlyFields": other_columns,
        "otherFilters": {
            name: schema for name, schema in parameters.items() if not _is_path(scope, name)
        },
        "otherOrderings": [
            term for term in ordering_schema.get("enum", ()) if term[0] != "-" and term not in names
        ],
    }


def describe_write(request: McpRequest, operation: WriteOperation) -> dict[str, Any]:
    """Return the fields of a create or an update, or the arguments of an action."""
    schema = operation.get_argument_parser(request).client_schema
    selection = None if operation.verb == "create" else operation.selection
    is_action = operation.verb not in ("create", "update", "delete")
    description = {
        "description": is_action and operation.get_summary(request),
        "takesIds": is_action and bool(selection),
        "arguments" if is_action else "fields": {
            name: subschema for name, subschema in schema["properties"].items() if name != selection
        },
        "required": [name for name in schema.get("required", ()) if name != selection],
        "noDryRun": not is_action and bool(operation.get_dry_run_obstacle()),
    }
    return {key: value for key, value in description.items() if value}


def _describe_field(scope: QueryScope, name: str) -> Schema:
    column = resolve_field_path(scope, name).column
    schema = build_column_schema(column)
    if schema["description"].casefold() == f"{name.replace('_', ' ')}.":
        del schema["description"]
    if get_lookups(column.value_field) == ("isnull",):
        schema["lookups"] = ["isnull"]
    return schema


def _describe_relation(steps: Sequence[Relation]) -> dict[str, Any]:
    target = steps[-1].target
    return drop_none_values(
        model=target and target.adapter.name,
        many=any(step.is_to_many for step in steps) or None,
        fields=_get_forward_names(target) if target else ["id"],
    )


def _get_forward_names(scope: QueryScope) -> list[str]:
    """Reverse relations are left out: finding them would run the admins of a third model."""
    many_to_many = [field.name for field in scope.rows.model._meta.many_to_many]
    return list(
        dict.fromkeys([*scope.rows.get_field_names(), *filter(scope.find_steps, many_to_many)])
    )


def _is_path(scope: QueryScope, name: str) -> bool:
    try:
        path = resolve_field_path(scope, name)
    except ToolError:
        return False
    return "__".join(path.lookups) in ("", *get_lookups(path.column.value_field))
