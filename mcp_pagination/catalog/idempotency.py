"""Runs a call once for each `idempotency_key`. The key commits or rolls back with the call."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import msgspec
from django.db import DatabaseError, IntegrityError, connections, transaction
from django.utils import timezone

from mcp_pagination.catalog.content import Text
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.tools.results import Result, build_error_result, build_structured_result
from mcp_pagination.db.isolation import read_latest_commits
from mcp_pagination.db.locks import StaleSnapshot
from mcp_pagination.db.transactions import get_atomic_aliases, is_conflict
from mcp_pagination.exceptions import ToolError
from mcp_pagination.identity import encode_canonical_json, get_account_key
from mcp_pagination.models import IdempotencyKey
from mcp_pagination.schemas.arguments import SchemaArgumentParser
from mcp_pagination.schemas.base import build_object_schema
from mcp_pagination.usage.history import MIN_ROW_BYTES, can_store, hash_identity
from mcp_pagination.utils.json import encode

ARGUMENT_NAME = "idempotency_key"
KEY_SCHEMA = {
    "type": "string",
    "maxLength": 200,
    "description": "A new unique text for each write. Send it again only to retry the same call, "
    "which then runs only once.",
}
_LIFETIME = timedelta(hours=24)


def run_once(
    request: McpRequest,
    scope: str,
    raw_arguments: Mapping[str, Any],
    run: Callable[[dict[str, Any]], Result],
) -> Result:
    """Return `run(other arguments)`, or the result of the earlier call with the same key.

    `scope` identifies the server and the tool.
    """
    arguments = dict(raw_arguments)
    raw_key = {ARGUMENT_NAME: arguments.pop(ARGUMENT_NAME, None)}
    parser = SchemaArgumentParser(build_object_schema({ARGUMENT_NAME: KEY_SCHEMA}, []))
    if not (key := parser.parse(raw_key).get(ARGUMENT_NAME)):
        return run(arguments)
    row = IdempotencyKey(
        id=hash_identity(scope.encode(), request.mcp_caller_key, key.encode()),
        owner=hash_identity(get_account_key(request)),
        arguments=hash_identity(encode_canonical_json(arguments)),
        size=MIN_ROW_BYTES,
        expires=timezone.now() + _LIFETIME,
    )
    alias, usage_event = request.mcp_database.alias, request.mcp_call.usage_event
    if earlier_row := _reserve_key(row, alias):
        replayed_result = _build_replayed_result(earlier_row, row.arguments)
        if usage_event:
            usage_event.log_entry = None  # The log already has the call that did the work.
        return replayed_result
    stored_rows = IdempotencyKey.objects.using(alias).filter(pk=row.pk)
    try:
        result = run(arguments)
    except BaseException:
        if alias not in get_atomic_aliases():  # It is in NON_ATOMIC_DATABASES.
            stored_rows.delete()
        raise
    if not can_store(len(data := encode(result))):
        data = encode(
            build_error_result("This call has already run. Its result was too large to keep.")
        )
    if not connections[alias].needs_rollback:
        size = max(len(data), MIN_ROW_BYTES)
        stored_rows.update(result=data.decode(), size=size)
        request.mcp_call.record_stored_bytes(row.owner, size)
    return result


def _reserve_key(row: IdempotencyKey, alias: str) -> IdempotencyKey | None:
    """Insert the row, or return the one that has its id. This waits for a concurrent insert."""
    rows = IdempotencyKey.objects.filter(pk=row.pk)
    for _ in range(3):
        try:
            with transaction.atomic(alias):
                row.save(using=alias, force_insert=True)
        except IntegrityError:
            with read_latest_commits(alias):
                earlier_row = rows.using(alias).first()
            if earlier_row and earlier_row.expires > timezone.now():
                return earlier_row
            rows.using(alias).filter(expires__lte=timezone.now()).delete()
        except DatabaseError as error:
            # MySQL reports a deadlock if the call that two others waited for has failed.
            if is_conflict(error) and connections[alias].vendor != "sqlite":
                raise StaleSnapshot from error
            raise
        else:
            return None
    raise StaleSnapshot


def _build_replayed_result(row: IdempotencyKey, arguments_digest: str) -> Result:
    if row.arguments != arguments_digest:
        raise ToolError(f"This `{ARGUMENT_NAME}` was used with other arguments. Use a new one.")
    if not row.result:
        raise ToolError(f"A call with this `{ARGUMENT_NAME}` has not finished.")
    result: Result = msgspec.json.decode(row.result)
    if "structuredContent" not in result:
        return result | {"content": [*result["content"], Text('{"replayed":true}')]}
    data = encode(result["structuredContent"] | {"replayed": True})
    return build_structured_result(data, data)
