"""Stores the changes of a call, for the call log and for undoing it."""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta
from hashlib import blake2b
from itertools import batched
from typing import Any

import msgspec
from django.apps import apps
from django.db.models import Model, QuerySet
from django.utils import timezone

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.changes import RecordChange, is_history_enabled
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.conf import get_setting
from mcp_pagination.db.dependents import count_dependents
from mcp_pagination.identity import get_account_key, get_tenant_name
from mcp_pagination.models import ChangeSet
from mcp_pagination.usage.history import MIN_ROW_BYTES, can_store, hash_identity
from mcp_pagination.usage.log import sanitize_text
from mcp_pagination.utils.json import encode


class ChangeData(msgspec.Struct):
    records: list[RecordChange]
    dependents: dict[str, int]
    """How many rows referred to the created rows when the call ended, by foreign key."""
    digest: str
    """Identifies the values in all columns of the created rows."""

    @property
    def is_reversible(self) -> bool:
        return all(record.undo_values is not None for record in self.records)


def store_changes(
    request: McpRequest, adapter: ModelAdapter, verb: str, changes: Sequence[RecordChange]
) -> str | None:
    """Store the changes in the call's transaction. Return their id, if they can be undone."""
    usage_event = request.mcp_call.usage_event
    if usage_event:
        usage_event.result_id = [change.id for change in changes]
    if not (changes and is_history_enabled()):
        return None
    data = ChangeData(list(changes), count_created_dependents(changes), hash_created_rows(changes))
    text = encode(data)
    labels = "\n".join(sanitize_text(change.label, 200) for change in changes if change.label)
    if not can_store(size := max(len(text) + len(labels), MIN_ROW_BYTES)):
        return None
    change_set = ChangeSet.objects.using(request.mcp_database.alias).create(
        id=secrets.token_hex(10),
        owner=hash_identity(get_account_key(request)),
        size=size,
        expires=timezone.now() + timedelta(days=get_setting("HISTORY_DAYS")),
        server=adapter.server,
        model=adapter.name,
        verb=verb,
        caller=hash_identity(request.mcp_caller_key),
        tenant=get_tenant_name(request),
        labels=labels,
        data=text.decode(),
    )
    request.mcp_call.record_stored_bytes(change_set.owner, size)
    if usage_event:
        usage_event.change_id = change_set.id
    return change_set.id if data.is_reversible else None


def get_change_sets(alias: str) -> QuerySet[ChangeSet]:
    """Return the change sets that have not expired."""
    change_sets = ChangeSet.objects.using(alias).filter(expires__gt=timezone.now())
    return change_sets if is_history_enabled() else change_sets.none()


def decode_changes(change_set: ChangeSet) -> ChangeData:
    return msgspec.json.decode(change_set.data, type=ChangeData)


def count_created_dependents(changes: Iterable[RecordChange]) -> dict[str, int]:
    return {**count_dependents(model, keys) for model, keys in _group_created_keys(changes).items()}


def hash_created_rows(changes: Iterable[RecordChange]) -> str:
    """Return a digest of the stored rows. An `auto_now` column changes even with an undone edit."""
    digest = blake2b(digest_size=16)
    for model, keys in _group_created_keys(changes).items():
        fields = model._meta.concrete_fields
        names = [field.attname for field in fields if not getattr(field, "auto_now", False)]
        for batch in batched(keys, 900, strict=False):
            for row in model._base_manager.filter(pk__in=batch).order_by("pk").values_list(*names):
                digest.update(_encode_row(row))
    return digest.hexdigest()


def _encode_row(row: Sequence[object]) -> bytes:
    # The default repr() of an object has its address.
    return msgspec.json.encode(row, enc_hook=lambda value: re.sub(r" at 0x\w+", "", str(value)))


def _group_created_keys(changes: Iterable[RecordChange]) -> dict[type[Model], list[Any]]:
    keys_by_model = defaultdict(list)
    for label, key in (*change.created_rows for change in changes):
        keys_by_model[apps.get_model(label)].append(key)
    return keys_by_model
