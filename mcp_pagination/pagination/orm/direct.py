"""The plan for a queryset of objects to which a condition can be added directly."""

from collections.abc import Iterator, Sequence
from copy import copy
from operator import itemgetter
from typing import Any, Self

from django.db import connections
from django.db.models import QuerySet

from mcp_pagination.db.dialects import get_dialect
from mcp_pagination.pagination.orm import stability
from mcp_pagination.pagination.orm.execution import SelectRewriter, rewrite_select
from mcp_pagination.pagination.orm.joins import has_to_many_join
from mcp_pagination.pagination.orm.keys import CompiledSQL, SortKey
from mcp_pagination.pagination.orm.ordering import Ordering, build_total_ordering
from mcp_pagination.pagination.orm.query_plan import QueryPlan, build_key_condition, stream_keys
from mcp_pagination.pagination.orm.selection import Row, Selection, ValuesSelection


class DirectQuery(QueryPlan):
    def __init__(self, queryset: QuerySet[Any], selection: Selection) -> None:
        self._source_queryset, self.selection = queryset, selection
        self.ordering = build_total_ordering(selection.queryset.query, selection.dialect, None)
        self.key_width = len(self.ordering.identity)
        self._key_indexes = selection.select_keys(self._identity_keys)
        self.get_key = itemgetter(*self._key_indexes)
        self._unstable_reasons: dict[Any, str | None] = {}
        """Keyed by `stable_fields`. Plans with the same cache key share it."""

    def copy_with_conditions(self, queryset: QuerySet[Any]) -> Self:
        """Return a copy of this cached plan with the conditions of `queryset`."""
        plan, selection = copy(self), copy(self.selection)
        selection.queryset = self.selection.queryset.all()
        query, dialect = selection.queryset.query, get_dialect(connections[selection.queryset.db])
        query.where, selection.dialect = queryset.query.where.clone(), dialect
        plan._source_queryset, plan.selection = queryset, selection
        plan.ordering = Ordering(self.ordering.keys, self.ordering.identity, dialect, query)
        return plan

    @property
    def can_repeat_keys(self) -> bool:  # type: ignore[override]
        return has_to_many_join(self.selection.queryset.query)

    @property
    def _identity_keys(self) -> Sequence[SortKey]:
        return [self.ordering.keys[index] for index in self.ordering.identity]

    def get_snapshot_reason(self, stable_fields: stability.StableFields) -> str | None:
        if self.max_row_count is not None:
            return "the order is random"
        query, reasons = self.selection.queryset.query, self._unstable_reasons
        if (field_names := tuple(stable_fields)) not in reasons:
            reasons[field_names] = stability.get_unstable_ordering_reason(
                query, self.ordering, stable_fields
            )
        return reasons[field_names] or stability.get_unseekable_reason(self.ordering)

    def get_identity_definition(self) -> str:
        return " ".join(key.sql for key in self._identity_keys)

    def count(self) -> int:
        queryset = self._source_queryset.using(self.selection.queryset.db).order_by()
        count = (queryset.values("pk").distinct() if self.can_repeat_keys else queryset).count()
        return min(count, self.max_row_count or count)

    def get_ordered_queryset(self) -> QuerySet[Any]:
        """Return a private copy of the queryset, in its total order."""
        queryset = self.selection.queryset.all()
        queryset.query.order_by = self.ordering.get_terms()
        features = self.selection.dialect.connection.features
        if getattr(features, "uses_server_side_binding", False) and any(
            key.params for key in self.ordering.keys
        ):
            # The server cannot match a selected key to its sort term. The paginator deduplicates.
            queryset.query.distinct = False
        return queryset

    def fetch_first(self, limit: int) -> list[Row]:
        return self.selection.fetch_first(self.get_ordered_queryset(), limit)

    def iter_keys(self, limit: int) -> Iterator[list[Any]]:
        names = [field.attname for field in self._source_queryset.model._meta.pk_fields]
        source_queryset = self._source_queryset.using(self.selection.queryset.db)
        key_plan = DirectQuery(
            source_queryset, ValuesSelection(source_queryset, names, is_grouped=False)
        )
        key_columns = key_plan.selection.keys
        queryset = key_plan.get_ordered_queryset()
        queryset.query.set_limits(high=limit)
        compiler: Any = queryset.query.get_compiler(queryset.db)
        rewrite_select(compiler, SelectRewriter(key_plan.selection.dialect, key_columns, 0))
        # DISTINCT appends the ordering's columns after the keys, so use non-negative indexes.
        column_count = len(queryset.query.selected or ()) + len(key_columns)
        return stream_keys(
            compiler.as_sql,
            [index % column_count for index in key_plan._key_indexes],
            self.selection.dialect,
        )

    def fetch_rows_by_key(self, keys: list[Any]) -> list[Row]:
        columns = self._identity_keys
        sql, params = build_key_condition(
            [key.sql for key in columns], keys, self.selection.dialect
        )
        queryset = self.selection.queryset.all()
        sources = tuple(key.expression for key in columns)
        queryset.query.where.add(CompiledSQL(sql, tuple(params), sources), "AND")
        return self.selection.fetch_rows(queryset, len(keys))
