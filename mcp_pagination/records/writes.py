"""The record tools that create, update and delete rows, and run actions."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.changes import WriteResult, is_history_enabled
from mcp_pagination.adapters.history import store_changes
from mcp_pagination.adapters.operations import Operation, WriteOperation
from mcp_pagination.adapters.preconditions import ETAG_SCHEMA, check_etag
from mcp_pagination.catalog import idempotency
from mcp_pagination.catalog.content import Content
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.tools.results import Result
from mcp_pagination.exceptions import ToolError, suggest_names, truncate_repr
from mcp_pagination.records.base import MODEL_SCHEMA, ModelRecordTool
from mcp_pagination.records.batches import (
    MAX_RESULT_BYTES,
    Batch,
    BatchItem,
    build_item_arguments,
    format_dry_run,
)
from mcp_pagination.records.reads import ID_SCHEMA, IDS_SCHEMA, MAX_IDS, normalize_ids
from mcp_pagination.records.visibility import is_permitted
from mcp_pagination.schemas.arguments import ArgumentParser
from mcp_pagination.schemas.base import JSON_FORMAT, Schema, build_object_schema
from mcp_pagination.utils.json import drop_none_values, encode

_STANDARD_VERBS = ("create", "update", "delete")
_VALUES_SCHEMA = {
    "type": "object",
    "format": JSON_FORMAT,
    "description": "The fields that describe_model lists under writes.",
}
_DRY_RUN_SCHEMA = {
    "type": "boolean",
    "description": "Validate and show the changes, but save nothing.",
}


def _build_records_schema(item_schema: Schema) -> Schema:
    return {
        "type": "array",
        "format": JSON_FORMAT,
        "items": item_schema,
        "minItems": 1,
        "maxItems": MAX_IDS,
    }


class BatchTool(ModelRecordTool):
    """Runs one operation on up to `MAX_IDS` records, in one transaction."""

    needs_transaction = True
    verb: str
    arguments: dict[str, Any]
    operation: WriteOperation
    items: list[BatchItem]
    requires_idempotency_key = False
    annotations = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True}

    def get_operations(self, adapter: ModelAdapter) -> Iterable[Operation | None]:
        return [adapter.get_write(self.verb)]

    def takes_idempotency_key(self, parser: ArgumentParser) -> bool:
        return True

    def get_definition(self, request: McpRequest) -> dict[str, Any]:
        definition = super().get_definition(request)
        if self.requires_idempotency_key:
            definition["inputSchema"]["required"] = [*self.required, idempotency.ARGUMENT_NAME]
        return definition

    def bind(self, request: McpRequest, raw_arguments: Mapping[str, Any]) -> Self:
        tool = super().bind(request, raw_arguments)
        if usage_event := request.mcp_call.usage_event:  # Invalid arguments are logged too.
            usage_event.model_name = tool.model_name
        other_arguments = {
            name: value
            for name, value in normalize_ids(raw_arguments).items()
            if name != idempotency.ARGUMENT_NAME
        }
        tool.arguments = tool.get_argument_parser(request).parse(other_arguments)
        tool.operation = tool.find_operation(request)
        tool.items = tool.build_items(request)
        is_key_missing = raw_arguments.get(idempotency.ARGUMENT_NAME) in (None, "")
        if self.requires_idempotency_key and is_key_missing and not tool.arguments.get("dry_run"):
            raise ToolError(
                f"Argument {idempotency.ARGUMENT_NAME!r} is required, so that a retry cannot do "
                "the work twice. Send any new unique text."
            )
        return tool

    def find_operation(self, request: McpRequest) -> WriteOperation:
        operation = self.adapter.get_write(self.verb)
        assert operation
        return operation

    @abstractmethod
    def build_items(self, request: McpRequest) -> list[BatchItem]:
        """Return the records in this bound tool's `arguments`."""

    def run_in_context[T](
        self, request: McpRequest, arguments: Mapping[str, Any] | None, callback: Callable[[], T]
    ) -> T:
        if arguments is None:
            return callback()
        first_arguments = build_item_arguments(request, self.operation, self.items[0])
        return self.operation.run_in_context(request, first_arguments, callback)

    def run(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> Result:
        # A dry run neither uses a key up nor replays one. Any name of the model is the same call.
        arguments = dict(self.arguments, model=self.adapter.name)
        if not arguments.pop("dry_run", False):
            arguments[idempotency.ARGUMENT_NAME] = raw_arguments.get(idempotency.ARGUMENT_NAME)
        return super().run(request, parser, arguments)

    def parse_and_call(
        self, request: McpRequest, parser: ArgumentParser, raw_arguments: Mapping[str, Any]
    ) -> Any:
        return self.call(request, self.arguments)

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> Any:
        is_dry_run = arguments.get("dry_run", False)
        if is_dry_run and (usage_event := request.mcp_call.usage_event):
            usage_event.log_entry = None  # It changes nothing.
        results = Batch(request, self.operation, self.items, is_dry_run=is_dry_run).run()
        changes = [*result.changes for result in results]
        if is_dry_run:
            return format_dry_run(changes)
        change_id = store_changes(request, self.adapter, self.operation.verb, changes)
        notice = None
        if not change_id and self.operation.verb in ("create", "update") and is_history_enabled():
            notice = (
                "Saved. This cannot be undone: a value cannot be read back, or restored exactly."
            )
        return drop_none_values(
            ids=[change.id for change in changes],
            changeId=change_id,
            notice=notice,
            messages=list(dict.fromkeys([*result.warnings for result in results]))[:20] or None,
        ) | self.describe_results(results)

    def describe_results(self, results: Sequence[WriteResult]) -> dict[str, Any]:
        return {}


class CreateRecordsTool(BatchTool):
    name, verb = "create_records", "create"
    description = "Add rows to one model, all or none. A field that is left out takes its default."
    annotations = BatchTool.annotations | {"destructiveHint": False}
    properties = {
        "model": MODEL_SCHEMA,
        "records": _build_records_schema(_VALUES_SCHEMA),
        "dry_run": _DRY_RUN_SCHEMA,
    }
    required, requires_idempotency_key = ["model", "records"], True

    def build_items(self, request: McpRequest) -> list[BatchItem]:
        records = enumerate(self.arguments["records"])
        return [BatchItem(f"records[{index}]", None, values) for index, values in records]


class UpdateRecordsTool(BatchTool):
    name, verb = "update_records", "update"
    description = "Change rows of one model, all or none. `values` has only what changes."
    annotations = BatchTool.annotations | {"idempotentHint": False}  # It can add inline rows.
    properties = {
        "model": MODEL_SCHEMA,
        "records": _build_records_schema(
            build_object_schema(
                {"id": ID_SCHEMA, "etag": ETAG_SCHEMA, "values": _VALUES_SCHEMA}, ["id", "values"]
            )
        ),
        "dry_run": _DRY_RUN_SCHEMA,
    }
    required = ["model", "records"]

    def build_items(self, request: McpRequest) -> list[BatchItem]:
        items: dict[str, BatchItem] = {}
        is_id_in_values = not self.adapter.search or self.adapter.search.id_column == "id"
        for index, record in enumerate(self.arguments["records"]):
            name, record_id, values = f"records[{index}]", record["id"], record["values"]
            if (key := str(record_id)) in items:
                raise ToolError(f"{name} has the same id as {items[key].name}. Merge their values.")
            if is_id_in_values and str(values.get("id", key)) not in (key, key.rpartition("/")[2]):
                raise ToolError(f"{name}: a row's id cannot be changed.")
            etag = record.get("etag")
            check = partial(check_etag, request, self.adapter, record_id, etag) if etag else None
            items[key] = BatchItem(name, record_id, values, check)
        return list(items.values())


class DeleteRecordsTool(BatchTool):
    name, verb = "delete_records", "delete"
    description = (
        "Delete rows of one model, and whatever is deleted with them. It cannot be undone."
    )
    properties = {"model": MODEL_SCHEMA, "ids": IDS_SCHEMA, "dry_run": _DRY_RUN_SCHEMA}
    required = ["model", "ids"]

    def build_items(self, request: McpRequest) -> list[BatchItem]:
        return _build_id_items(self.arguments["ids"], {})


class RunActionTool(BatchTool):
    name = "run_action"
    description = "Run one of a model's actions on rows, all or none. It cannot be undone."
    properties = {
        "model": MODEL_SCHEMA,
        "action": {"type": "string", "description": "As describe_model lists it under writes."},
        "ids": IDS_SCHEMA,
        "arguments": _VALUES_SCHEMA,
    }
    required, requires_idempotency_key = ["model", "action"], True

    def get_operations(self, adapter: ModelAdapter) -> list[WriteOperation]:
        return [
            operation
            for verb in adapter.operations
            if verb not in _STANDARD_VERBS and (operation := adapter.get_write(verb))
        ]

    def find_operation(self, request: McpRequest) -> WriteOperation:
        name, operations = self.arguments["action"], self.get_operations(self.adapter)
        for operation in operations:
            if operation.verb.casefold() == name.strip().casefold().replace(
                ":", "_"
            ) and is_permitted(request, operation):
                return operation
        names = (operation.verb for operation in operations if is_permitted(request, operation))
        raise ToolError(f"Unknown action {truncate_repr(name)}. {suggest_names(name, names)}")

    def build_items(self, request: McpRequest) -> list[BatchItem]:
        ids, values, selection = (
            self.arguments.get("ids"),
            self.arguments.get("arguments", {}),
            self.operation.selection,
        )
        if (selection is None) != (ids is None):
            raise ToolError("This action takes no `ids`." if ids else "This action needs `ids`.")
        if selection in values:
            raise ToolError(f"`arguments` cannot have {selection!r}. Use `ids`.")
        if selection == "id" and ids:
            return _build_id_items(ids, values)
        return [BatchItem("arguments", None, values | drop_none_values(ids=ids))]

    def call(self, request: McpRequest, arguments: dict[str, Any]) -> Any:
        self._blocks: list[Content] = []
        value = super().call(request, arguments)
        return [value, *self._blocks] if self._blocks else value

    def describe_results(self, results: Sequence[WriteResult]) -> dict[str, Any]:
        values = []
        for value, _, _ in results:
            parts = value if isinstance(value, list) else [value]
            if blocks := [part for part in parts if isinstance(part, Content)]:  # A file.
                self._blocks += blocks
                value = [part for part in parts if not isinstance(part, Content)]
            values.append(value)
        if len(encode(values)) > MAX_RESULT_BYTES and values[1:]:
            return {"results": values[:1], "notice": "Done. Only the first row's result is shown."}
        return {"results": values}


def _build_id_items(ids: Sequence[Any], values: Mapping[str, Any]) -> list[BatchItem]:
    items: dict[str, BatchItem] = {}
    for index, record_id in enumerate(ids):
        items.setdefault(str(record_id), BatchItem(f"ids[{index}]", record_id, values))
    return list(items.values())
