"""The paginator classes, and the selection of one for a queryset or a sequence."""

from collections.abc import Mapping, Sequence

from django.db.models import QuerySet

from mcp_pagination.db.routing import get_primary_alias
from mcp_pagination.pagination.errors import PaginationConfigError
from mcp_pagination.pagination.orm.direct import DirectQuery
from mcp_pagination.pagination.orm.planning import create_plan
from mcp_pagination.pagination.orm.querysets import is_routed
from mcp_pagination.pagination.orm.stability import StableFields
from mcp_pagination.pagination.paginators.base import BasePaginator
from mcp_pagination.pagination.paginators.keyset import KeysetPaginator
from mcp_pagination.pagination.paginators.offset import OffsetPaginator
from mcp_pagination.pagination.paginators.snapshot import SnapshotPaginator


def create_paginator(
    source: object,
    paths: Sequence[str],
    *,
    with_objects: bool = False,
    stable_fields: StableFields = (),
) -> BasePaginator:
    """Return a paginator that selects the ORM `paths` from `source`, a queryset or a sequence."""
    if not isinstance(source, QuerySet):
        if not hasattr(source, "__getitem__") or isinstance(source, str | bytes | Mapping):
            raise PaginationConfigError(
                f"Expected a queryset or a sequence, not {type(source).__name__}."
            )
        return OffsetPaginator(source, paths, with_objects)
    plan = create_plan(source, paths, with_objects)
    reason = plan.get_snapshot_reason(stable_fields)
    if isinstance(plan, DirectQuery) and reason is None:
        return KeysetPaginator(plan)
    primary_alias = get_primary_alias(source.model) if is_routed(source) else None
    if primary_alias in (None, plan.selection.queryset.db):
        return SnapshotPaginator(plan, reason)
    return SnapshotPaginator(
        plan, reason, lambda: create_plan(source.using(primary_alias), paths, with_objects)
    )
