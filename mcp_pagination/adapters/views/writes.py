"""The operations that run a DRF view's actions that write."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any, NamedTuple

from django.db.models import Model
from rest_framework.fields import empty

from mcp_pagination.adapters.changes import (
    DryRunComplete,
    RecordChange,
    WriteResult,
    deny_writes,
    is_history_enabled,
    to_client_json,
)
from mcp_pagination.adapters.operations import WriteOperation, parse_path_arguments
from mcp_pagination.adapters.views.actions import ViewAction, dispatch_view
from mcp_pagination.adapters.views.base import ViewOperation
from mcp_pagination.adapters.views.changes import (
    build_view_change,
    get_cascading_names,
    get_validated_values,
    read_saved_values,
    remove_secrets,
)
from mcp_pagination.adapters.views.hooks import stop_before_saving
from mcp_pagination.adapters.views.inputs import (
    BodyInput,
    get_body_input,
    get_declared_serializer,
    has_action_serializer,
)
from mcp_pagination.adapters.views.reads import ViewRead
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.exceptions import ToolError
from mcp_pagination.schemas.arguments import BaseSchemaParser
from mcp_pagination.schemas.base import build_object_schema
from mcp_pagination.schemas.serializer_arguments import (
    Update,
    get_writable_values,
    split_update,
    to_serializer_data,
)
from mcp_pagination.schemas.serializers import (
    build_input_schema,
)

_GENERIC_HANDLERS = {
    "create": ["create"],
    "update": ["update", "partial_update"],
    "delete": ["destroy"],
}


class _BodyArguments(NamedTuple):
    values: dict[str, Any]
    body: Any
    update: Update | None = None
    serializer: Any = None
    """For an update, the view's serializer of the row as it is stored."""


class _BodyArgumentParser(BaseSchemaParser[_BodyArguments]):
    """Validates only the path parameters. The view validates the body, with its own messages."""

    def __init__(self, operation: ViewWrite, request: McpRequest, body_input: BodyInput) -> None:
        super().__init__(
            operation.add_path_parameters(request, {"type": "object", "properties": {}})
        )
        self._operation, self._request, self._serializer = operation, request, body_input.serializer
        self._path_schemas = self.schema["properties"]
        body = (
            build_object_schema({}, [])
            if self._serializer is None
            else build_input_schema(self._serializer)
        )
        body = operation.view_action.exclusions.filter_schema(body)
        if is_list := body.get("type") == "array":
            body = build_object_schema({"items": body}, ["items"])
        if not body_input.is_complete:
            body = {
                "type": "object",
                "properties": body["properties"],
                "additionalProperties": True,
            }
        self._is_list = is_list
        self._path_only_names = self._path_schemas.keys() - (body["properties"].keys() - {"id"})
        self.schema = operation.add_path_parameters(request, body)

    def parse(self, raw_arguments: Mapping[str, Any]) -> _BodyArguments:
        self._operation.view_action.exclusions.check_arguments(raw_arguments)
        if self._operation.verb != "update" or self._serializer is None or self._is_list:
            return super().parse(raw_arguments)
        path_arguments = parse_path_arguments(self._path_schemas, raw_arguments)
        body = self._get_body(raw_arguments)
        serializer, record = self._operation.load_record(self._request, path_arguments, body.keys())
        if serializer is None:
            return super().parse(raw_arguments)
        update = split_update(body, serializer, record)
        values, changed_body, *_ = super().parse(path_arguments | update.changed_arguments)
        return _BodyArguments(values, changed_body | update.unchanged_arguments, update, serializer)

    def validate_arguments(self, arguments: dict[str, Any]) -> _BodyArguments:
        self.validate_against_schema(arguments)
        if self._is_list:
            return _BodyArguments(
                arguments, to_serializer_data(self._serializer, arguments.get("items"), "items")
            )
        body = self._get_body(arguments)
        has_fields = self._serializer is not None
        return _BodyArguments(
            arguments, to_serializer_data(self._serializer, body) if has_fields else body
        )

    def _get_body(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value for name, value in arguments.items() if name not in self._path_only_names
        }


class ViewWrite(ViewOperation[_BodyArguments], WriteOperation[_BodyArguments]):
    input_serializer: Any = empty
    """Its entry in `input_serializers`."""
    read: ViewRead | None = None
    """The read of the same registration."""

    def __init__(self, verb: str, key: str, view_action: ViewAction) -> None:
        super().__init__(verb, key, view_action)
        self.method = "post" if self.method == "get" else self.method  # It is listed in `writes`.

    @property
    def selection(self) -> str | None:  # type: ignore[override]
        return "id" if self.view_action.is_detail else None

    def get_warnings(self) -> Iterator[tuple[str, str]]:
        view_action = self.view_action
        if (
            view_action.handlers
            and view_action.method not in ("get", "delete")
            and get_declared_serializer(view_action, self.input_serializer) is empty
            and not has_action_serializer(view_action.view_class(), view_action.action)
        ):
            yield (
                "W008",
                (
                    f"{view_action.view_class.__name__} has its own handler, "
                    "whose input is not declared. Pass "
                    f"input_serializers={{{self.verb!r}: ...}}, with None for no input."
                ),
            )

    def load_record(
        self, request: McpRequest, arguments: Mapping[str, Any], names: Set[str]
    ) -> tuple[Any, Any]:
        """Return the update's serializer for the row, and what a read returns for `names`.

        A read-only value counts only if the caller can read it, or an error would confirm a guess.
        """
        serializer = self.view_action.load_serializer(request, arguments)
        if serializer is None:
            return None, None
        record = get_writable_values(serializer)
        read_action = self.read and self.read.view_action
        if read_action and not read_action.handlers and names - record.keys():
            record |= getattr(read_action.load_serializer(request, arguments), "data", {})
        return serializer, record

    def get_argument_parser(self, request: McpRequest) -> _BodyArgumentParser:
        view_action, is_standard = self.view_action, self.verb in ("create", "update")
        if self.input_serializer is empty and (
            view_action.method == "get" or self.verb == "delete"
        ):
            body_input = BodyInput(None, is_complete=not view_action.handlers)
        else:
            body_input = get_body_input(
                view_action, request, self.input_serializer, is_standard=is_standard
            )
        return _BodyArgumentParser(self, request, body_input)

    def get_dry_run_obstacle(self) -> str | None:
        view_class = self.view_action.view_class
        if self.verb not in _GENERIC_HANDLERS:
            return "it is an action"
        for name in ("dispatch", self.view_action.method, *_GENERIC_HANDLERS[self.verb]):
            handler = getattr(view_class, name, None)
            if handler and not inspect.unwrap(handler).__module__.startswith("rest_framework."):
                return f"{view_class.__name__}.{name}() is the view's own handler"
        return None

    def has_field(self, name: str) -> bool:
        model = self.view_action.model
        return bool(model) and any(field.name == name for field in model._meta.fields)

    def lock_rows(self, request: McpRequest, ids: Sequence[Any]) -> Collection[str]:
        if self.view_action.is_detail and (id_arguments := self._parse_ids(request, ids)):
            keys = [arguments.get("id") for arguments in id_arguments]
            self.view_action.lock_rows(request, id_arguments[0], keys)
        return ()

    def complete_arguments(
        self, request: McpRequest, raw_arguments: dict[str, Any]
    ) -> dict[str, Any]:
        if (self.verb, self.method) != ("update", "put"):
            return raw_arguments
        serializer = self.view_action.load_serializer(request, raw_arguments)
        values = (
            self.view_action.exclusions.filter_data(get_writable_values(serializer))
            if serializer
            else {}
        )
        return to_client_json(values) | raw_arguments  # type: ignore[no-any-return]

    def write(
        self, request: McpRequest, arguments: _BodyArguments, *, is_dry_run: bool = False
    ) -> WriteResult:
        view = self.view_action.build_view(request, arguments.values, arguments.body)
        view.mcp_update = arguments.update
        record_id = (
            self.get_record_id(request, arguments.values) if self.view_action.is_detail else None
        )
        if is_dry_run:
            return WriteResult(None, [self._run_dry(view, arguments, record_id)])
        view.mcp_locks = request.mcp_call.locks
        data = self.view_action.exclusions.filter_data(dispatch_view(view))
        changes = [] if record_id is None else [RecordChange(record_id)]
        if self.verb in ("create", "update"):
            changes = [self._build_change(request, arguments, data, record_id)]
        return WriteResult("Done." if data is None else data, changes)

    def _parse_ids(self, request: McpRequest, ids: Sequence[Any]) -> list[dict[str, Any]]:
        parameters, id_arguments = self.view_action.get_path_parameters(request), []
        schemas = {name: schema for name, (_, schema) in parameters.items()}
        for record_id in ids:
            with suppress(ToolError):  # The write itself reports an invalid id.
                id_arguments.append(
                    parse_path_arguments(schemas, self.build_id_arguments(request, record_id))
                )
        return id_arguments

    def _run_dry(self, view: Any, arguments: _BodyArguments, record_id: Any) -> RecordChange:
        stop_before_saving(view)
        try:
            with deny_writes():
                dispatch_view(view)
        except DryRunComplete as signal:
            (target,) = signal.args
            if isinstance(target, Model):
                return RecordChange(record_id, cascade=get_cascading_names(type(target)))
            names = _get_changed_names(arguments)
            return build_view_change(
                record_id, names, arguments.serializer, get_validated_values(target, names)
            )
        raise ToolError("`dry_run` is not possible: the view responded without saving.")

    def _build_change(
        self, request: McpRequest, arguments: _BodyArguments, data: Any, record_id: Any
    ) -> RecordChange:
        data, read = data if isinstance(data, Mapping) else {}, self.read
        lookup_field = self.view_action.lookup_field
        if (key := data.get("id" if lookup_field == "pk" else lookup_field)) is not None:
            record_id = read.get_record_id(request, arguments.values | {"id": key}) if read else key
        names, record = _get_changed_names(arguments), None
        if read and record_id is not None and is_history_enabled():
            record = read_saved_values(request, read, record_id)
        change = build_view_change(record_id, names, arguments.serializer, data, record)
        if self.verb == "create" and record is not None and (model := self.view_action.model):
            rows = model._base_manager.filter((lookup_field, key))
            change.created_rows = [
                (model._meta.label, pk) for pk in rows.values_list("pk", flat=True)[:1]
            ]
            change.expected, change.undo_values = remove_secrets(record, names), {}
        return change


def _get_changed_names(arguments: _BodyArguments) -> list[str]:
    names = arguments.update.changed_arguments if arguments.update else arguments.body
    return list(names) if isinstance(names, Mapping) else []
