"""Builds the conditions that select the rows after a position.

`a > x OR (a = x AND b > y)` makes databases scan from the start of the index. Each branch of the OR
is a single index range, so each runs as a separate query: a `KeysetRange`.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.db.models import OrderBy, QuerySet

from mcp_pagination.pagination.orm.equalities import get_leading_equalities
from mcp_pagination.pagination.orm.indexes import should_split_into_ranges
from mcp_pagination.pagination.orm.keys import CompiledSQL, SortKey
from mcp_pagination.pagination.orm.ordering import Ordering


class KeysetRange(NamedTuple):
    conditions: list[CompiledSQL]
    order: list[OrderBy]


class KeysetQueryBuilder:
    """Builds the querysets for keyset pagination."""

    def __init__(self, queryset: QuerySet[Any], ordering: Ordering) -> None:
        self._queryset, self._ordering = queryset, ordering
        self._keys, self._dialect = ordering.keys, ordering.dialect
        self._equalities, self._other_filters = get_leading_equalities(queryset.query, ordering)

    def iter_querysets(self, after: Sequence[Any] | None) -> Iterator[QuerySet[Any]]:
        """Yield private querysets that, in sequence, return the rows after the position `after`."""
        if after is None:
            ranges = self._iter_initial_ranges()
        else:
            ranges = (
                self._iter_ranges_after(after)
                if should_split_into_ranges(self._ordering)
                else self._iter_merged_range(after)
            )
        for keyset_range in ranges:
            queryset = self._queryset.all()
            queryset.query.where.children = list(self._other_filters)
            for condition in keyset_range.conditions:
                queryset.query.where.add(condition, "AND")
            queryset.query.order_by = tuple(keyset_range.order)
            yield queryset

    def get_queryset_before_last(self, count: int) -> QuerySet[Any]:
        """Return the reversed queryset without the last `count` rows of the original order."""
        queryset = self._queryset.all()
        queryset.query.order_by = self._ordering.get_terms()
        queryset.query.standard_ordering = False
        return queryset[count:]

    def _iter_initial_ranges(self) -> Iterator[KeysetRange]:
        """Yield the ranges for the start of a walk."""
        key = self._keys[0]
        if key.has_nulls_modifier and not self._dialect.indexes_null_placement:
            ranges = [
                self._build_range([None]),
                self._build_range([], key.build_condition("IS NOT NULL")),
            ]
            yield from ranges if key.nulls_first else reversed(ranges)
        else:
            yield self._build_range([])

    def _iter_ranges_after(self, values: Sequence[Any]) -> Iterator[KeysetRange]:
        """Yield the ranges of the rows after `values`, nearest first."""
        for depth in reversed(range(len(self._keys))):
            key, value, tied_values = self._keys[depth], values[depth], values[:depth]
            if value is not None:
                bound_sql = (
                    self._dialect.get_bound_sql(value) if tied_values or self._equalities else "%s"
                )
                yield self._build_range(
                    tied_values,
                    key.build_condition(f"{'<' if key.descending else '>'} {bound_sql}", value),
                )
                if key.nullable and not key.nulls_first:
                    yield self._build_range([*tied_values, None])
            elif key.nulls_first:
                yield self._build_range(tied_values, key.build_condition("IS NOT NULL"))

    def _iter_merged_range(self, values: Sequence[Any]) -> Iterator[KeysetRange]:
        """Yield the ranges after `values` as one OR, for a single scan if no index applies."""
        if branches := [
            _join_conditions(keyset_range.conditions, " AND ")
            for keyset_range in self._iter_ranges_after(values)
        ]:
            yield KeysetRange(
                [_join_conditions(branches, " OR ")], [key.build_order_by() for key in self._keys]
            )

    def _build_range(
        self, tied_values: Sequence[Any], condition: CompiledSQL | None = None
    ) -> KeysetRange:
        """Return the range whose leading keys equal `tied_values` and that meets `condition`."""
        equalities = [*self._equalities, *zip(self._keys, tied_values, strict=False)]
        conditions = [
            self._build_equality(*equality, is_last=equality is equalities[-1])
            for equality in equalities
        ]
        # An index without NULL ordering still covers a key that is always NULL, or never.
        can_order_nulls = self._dialect.indexes_null_placement
        order = [
            key.build_order_by(can_order_nulls=can_order_nulls)
            for key, _ in equalities
            if self._dialect.ties_as_ranges
        ]
        for index, key in enumerate(self._keys[len(tied_values) :]):
            order.append(
                key.build_order_by(
                    can_order_nulls=can_order_nulls or index > 0 or condition is None
                )
            )
        return KeysetRange([*conditions, condition] if condition else conditions, order)

    def _build_equality(self, key: SortKey, value: object, *, is_last: bool) -> CompiledSQL:
        range_mode = self._dialect.ties_as_ranges
        if value is None:
            null_condition = key.build_condition("IS NULL")
            return (
                _join_conditions([null_condition, key.build_condition("< NULL")], " OR ")
                if range_mode == "all"
                else null_condition
            )
        if range_mode == "all" or (range_mode == "last" and is_last):
            return _join_conditions(
                [key.build_condition(">= %s", value), key.build_condition("<= %s", value)], " AND "
            )
        return key.build_condition("= %s", value)


def _join_conditions(parts: list[CompiledSQL], operator: str) -> CompiledSQL:
    return CompiledSQL(
        f"({operator.join(part.sql for part in parts)})",
        tuple(param for part in parts for param in part.params),
        tuple(source for part in parts for source in part.sources),
    )
