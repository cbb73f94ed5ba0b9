"""Runs one write operation on many records, which succeed or fail together."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from django.db import connections

from mcp_pagination.adapters.changes import RecordChange, WriteResult
from mcp_pagination.adapters.operations import BatchWriter, Operation, WriteOperation
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.db.transactions import Transaction, WriteConflict, get_atomic_aliases
from mcp_pagination.exceptions import (
    NOT_FOUND,
    AccessDenied,
    ToolError,
    get_error_message,
    is_client_error,
    is_denial,
    truncate_repr,
)
from mcp_pagination.schemas.arguments import ArgumentParser
from mcp_pagination.utils.json import drop_none_values, encode

MAX_RESULT_BYTES = 30_000
"""The byte budget of a dry run's changes, and of a batch's errors."""
_REPEATED_SENTENCES = (" Nothing was saved.", "Nothing was deleted. ")


class BatchItem(NamedTuple):
    name: str
    """How an error refers to it, such as "records[3]"."""
    record_id: Any
    """None for a create."""
    values: Mapping[str, Any] = {}
    check: Callable[[], None] | None = None
    """Raises if the locked row is not in the expected state."""


class Batch:
    def __init__(
        self,
        request: McpRequest,
        operation: WriteOperation,
        items: Sequence[BatchItem],
        *,
        is_dry_run: bool = False,
    ) -> None:
        self._request, self._operation, self._items = request, operation, items
        self._is_dry_run, self._errors = is_dry_run, dict[int, str]()
        self._is_denied = True
        if is_dry_run and (obstacle := operation.get_dry_run_obstacle()):
            raise ToolError(f"`dry_run` is not possible, because {obstacle}.")

    def run(self) -> list[WriteResult]:
        """Return each item's result, or raise ToolError with the errors of all items."""
        request, operation, results = self._request, self._operation, []
        ids = [item.record_id for item in self._items if item.record_id is not None]
        locked_ids = operation.lock_rows(request, ids) if ids and not self._is_dry_run else ()
        can_stop_early = operation.get_dry_run_obstacle() is None
        if can_stop_early and not self._is_dry_run and self._items[1:] and _has_upload(self._items):
            # A rollback would not remove the files of the records before an invalid one.
            Batch(request, operation, self._items, is_dry_run=True).run()
        for index, item in enumerate(self._items):
            if item.check:  # Before any write, which may have effects outside the database.
                with self._collect_errors(index, has_savepoint=False):
                    item.check()
        parser, writer = (
            operation.get_argument_parser(request),
            operation.create_writer(request, ids),
        )
        for index, item in enumerate(self._items):
            if index in self._errors:
                continue
            if self._errors and any(
                connections[alias].needs_rollback for alias in get_atomic_aliases()
            ):
                break  # A record was rejected while it was being saved.
            request.mcp.progress.stop_if_cancelled()
            # Once the batch has failed, the remaining items are only validated.
            is_dry_run = self._is_dry_run or (bool(self._errors) and can_stop_early)
            with self._collect_errors(index, has_savepoint=operation.has_savepoint):
                try:
                    results.append(self._write_item(index, parser, writer, is_dry_run))
                except NOT_FOUND:
                    # An earlier item's deletion may have cascaded to this row.
                    if not (
                        operation.verb == "delete"
                        and index
                        and str(item.record_id) in locked_ids
                        and operation.is_deleted(item.record_id)
                    ):
                        raise
                    results.append(WriteResult(None, [RecordChange(item.record_id)]))
        if self._errors:
            raise (AccessDenied if self._is_denied else ToolError)(self._format_errors())
        writer.finish()
        return results

    def _write_item(
        self, index: int, parser: ArgumentParser, writer: BatchWriter, is_dry_run: bool
    ) -> WriteResult:
        request, operation = self._request, self._operation
        raw_arguments = build_item_arguments(request, operation, self._items[index])

        def parse_and_write() -> WriteResult:
            arguments = parser.parse(operation.complete_arguments(request, raw_arguments))
            return writer.write(arguments, is_dry_run=is_dry_run)

        # The whole call already runs inside the middleware for the first item's URL.
        return (
            operation.run_in_context(request, raw_arguments, parse_and_write)
            if index
            else parse_and_write()
        )

    @contextmanager
    def _collect_errors(self, index: int, *, has_savepoint: bool) -> Iterator[None]:
        try:
            with nullcontext() if has_savepoint else Transaction(get_atomic_aliases()):
                yield
        except WriteConflict as error:
            # After a write, the call cannot be retried without repeating that write's effects.
            raise WriteConflict if index else error from None
        except Exception as error:
            if not is_client_error(error):
                raise
            self._is_denied &= is_denial(error)
            self._errors[index] = get_error_message(error)

    def _format_errors(self) -> str:
        lines, byte_count = list[str](), 0
        for index, message in sorted(self._errors.items()):
            item = self._items[index]
            for sentence in _REPEATED_SENTENCES:
                message = message.replace(sentence, "")
            subject = (
                item.name
                if item.record_id is None
                else f"{item.name} (id {truncate_repr(item.record_id)})"
            )
            byte_count += len((line := f"{subject}: {message}"[:MAX_RESULT_BYTES]).encode())
            if lines and byte_count > MAX_RESULT_BYTES:
                lines.append(f"{len(self._errors) - len(lines):,} more errors are not shown.")
                break
            lines.append(line)
        summary = f"Nothing was changed. {len(self._errors):,} of {len(self._items):,} failed:"
        return "\n".join([summary, *lines])


def _has_upload(items: Sequence[BatchItem]) -> bool:
    return b"base64" in encode([item.values for item in items])


def build_item_arguments(
    request: McpRequest, operation: Operation, item: BatchItem
) -> dict[str, Any]:
    id_arguments = (
        {} if item.record_id is None else operation.build_id_arguments(request, item.record_id)
    )
    return {**item.values, **id_arguments}


def format_dry_run(changes: Sequence[RecordChange]) -> dict[str, Any]:
    """Return as many of the changes as fit the byte budget, and totals for all of them."""
    items, byte_count = [], 0
    for change in changes:
        item = drop_none_values(
            id=change.id, label=(change.cascade is not None and change.label) or None
        )
        item |= {"fields": change.fields} if change.cascade is None else {"deletes": change.cascade}
        if (byte_count := byte_count + len(encode(item))) > MAX_RESULT_BYTES:
            break
        items.append(item)
    if len(items) == len(changes):
        return {"changes": items}
    totals: Counter[str] = Counter()
    for change in changes:
        totals.update(change.cascade or list(change.fields))
    notice = (
        f"Only the first {len(items):,} of {len(changes):,} changes are shown. `totals` counts all."
    )
    return {"changes": items, "total": len(changes), "totals": totals, "notice": notice}
