"""Queries a queryset as a derived table, if adding a condition directly would change its rows.

This covers slices, windows, DISTINCT ON, groups, distinct values and combined querysets.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from django.db.models import (
    BooleanField,
    DateField,
    IntegerField,
    OrderBy,
    QuerySet,
    TextField,
    UUIDField,
)
from django.db.models.expressions import ColPairs

from mcp_pagination.db.fields import get_value_field
from mcp_pagination.pagination.orm.execution import SelectEntry, SelectRewriter, is_unbounded
from mcp_pagination.pagination.orm.joins import iter_columns
from mcp_pagination.pagination.orm.keys import CompiledSQL
from mcp_pagination.pagination.orm.ordering import has_custom_compiler
from mcp_pagination.pagination.orm.query_plan import QueryPlan, build_key_condition, stream_keys
from mcp_pagination.pagination.orm.selection import Row, Selection
from mcp_pagination.pagination.orm.stability import StableFields

_TABLE_ALIAS = "mcp_rows"
_DIGEST_LENGTH = 32
"""In a group's key, a digest of this length replaces each value that is as long or longer."""
_CANONICAL_FIELD_TYPES = (
    IntegerField,
    BooleanField,
    DateField,
    UUIDField,
)


class DerivedTableQuery(QueryPlan):
    def __init__(
        self,
        selection: Selection,
        identity: dict[str, Any],
        order: list[tuple[str, OrderBy]],
        reason: str,
        *,
        has_object_rows: bool,
    ) -> None:
        """`identity` holds the key's columns and `order` the sort terms, both by alias."""
        self.selection, self._order, self._reason = selection, order, reason
        self._quote = selection.dialect.connection.ops.quote_name
        self._identity = {
            self._get_column_sql(alias): expression for alias, expression in identity.items()
        }
        self._digests = {
            column: f"SUBSTR({sql}, 1, {_DIGEST_LENGTH})"
            for column, expression in self._identity.items()
            if not has_object_rows and is_unbounded(get_value_field(expression))
            if (
                sql := selection.dialect.get_digest_sql(
                    column, expression, list(iter_columns(expression))
                )
            )
        }
        selection.keys = [
            CompiledSQL(self._get_key_sql(column), (), ()) for column in self._identity
        ]
        self.key_width = len(identity)
        self.get_key = itemgetter(*range(-self.key_width, 0))
        query = selection.queryset.query
        self.has_duplicate_rows = not has_object_rows and query.combinator_all
        self.has_canonical_keys = has_object_rows or (
            not self.has_duplicate_rows
            and all(
                isinstance(get_value_field(expression), _CANONICAL_FIELD_TYPES)
                for expression in identity.values()
            )
        )

    def get_snapshot_reason(self, stable_fields: StableFields) -> str:
        return self._reason

    def get_identity_definition(self) -> str:
        field_types = [
            type(get_value_field(expression)).__name__ for expression in self._identity.values()
        ]
        targets = [str(getattr(expression, "target", "")) for expression in self._identity.values()]
        return f"{self.selection.queryset.model._meta.label} {field_types} {targets}" + (
            " with digests" if self._digests else ""
        )

    def count(self) -> int:
        def build_statement() -> tuple[str, Any]:
            sql, params = self.build_keys_sql()
            sql = sql if self.has_duplicate_rows else sql.replace("SELECT", "SELECT DISTINCT", 1)
            return f"SELECT COUNT(*) FROM ({sql}) {self._quote('mcp_keys')}", params

        counts = stream_keys(build_statement, [0], self.selection.dialect)
        count = int(sum(map(sum, counts)))
        return min(count, self.max_row_count or count)

    def fetch_first(self, limit: int) -> list[Row]:
        return self.selection.fetch_rows(
            self._copy_with_limit(limit),
            limit,
            partial(self._wrap_in_derived_table, self._build_order_by_sql(), []),
        )

    def iter_keys(self, limit: int) -> Iterator[list[Any]]:
        columns = [key.sql for key in self.selection.keys]
        build_statement = partial(
            self._build_outer_select, columns, limit, self._build_order_by_sql()
        )
        return stream_keys(build_statement, range(self.key_width), self.selection.dialect)

    def build_keys_sql(self) -> tuple[str, Any]:
        """Return SQL that selects the undigested keys of all rows, for use as a subquery."""
        return self._build_outer_select(list(self._identity), None, "")

    def fetch_rows_by_key(self, keys: list[Any]) -> list[Row]:
        dialect, queryset = self.selection.dialect, self.selection.queryset.all()
        # A custom compiler may replace a cleared ordering with its own.
        if not has_custom_compiler(queryset):
            queryset.query.clear_ordering(force=False)  # Kept for a slice or DISTINCT ON.
        keys_by_digested_columns = defaultdict(list)
        for key in keys:
            keys_by_digested_columns[self._get_digested_columns(key)].append(key)
        if any(keys_by_digested_columns) or any(
            map(dialect.is_rounded_in_result, self._identity.values())
        ):
            # A LIMIT prevents the database from pushing the condition into the derived table.
            queryset.query.set_limits(high=sys.maxsize)
        conditions, params = [], []
        for digested, key_group in keys_by_digested_columns.items():
            columns = [
                self._digests[column]
                if column in digested
                else dialect.get_comparison_sql(column, expression)
                for column, expression in self._identity.items()
            ]
            condition, values = build_key_condition(columns, key_group, dialect)
            conditions.append(condition)
            params += values
        prepare = partial(self._wrap_in_derived_table, f" WHERE {' OR '.join(conditions)}", params)
        return self.selection.fetch_rows(queryset, len(keys), prepare)

    def _get_key_sql(self, column: str) -> str:
        dialect, expression = self.selection.dialect, self._identity[column]
        sql = dialect.get_select_sql(column, expression)
        if column not in self._digests:
            return sql
        size = dialect.get_size_sql(column, TextField())
        return f"CASE WHEN {size} >= {_DIGEST_LENGTH} THEN {self._digests[column]} ELSE {sql} END"

    def _get_digested_columns(self, key: Any) -> tuple[str, ...]:
        values = zip(self._identity, key if self.key_width > 1 else [key], strict=True)
        return tuple(
            column
            for column, value in values
            if column in self._digests and isinstance(value, str | bytes)
            if len(value) == _DIGEST_LENGTH
        )

    def _build_order_by_sql(self) -> str:
        """Some databases, such as MariaDB, do not preserve the order of a derived table."""
        queryset, terms = self.selection.queryset, []
        compiler = queryset.query.get_compiler(queryset.db)
        for alias, order in self._order:
            outer_term: Any = order.copy()
            outer_term.expression = CompiledSQL(self._get_column_sql(alias), (), ())
            terms.append(compiler.compile(outer_term)[0])
        return f" ORDER BY {', '.join(terms)}"

    def _copy_with_limit(self, limit: int | None) -> QuerySet[Any]:
        queryset = self.selection.queryset.all()
        queryset.query.set_limits(high=limit)
        return queryset

    def _build_outer_select(
        self, columns: Sequence[str], limit: int | None, suffix: str
    ) -> tuple[str, Any]:
        queryset = self._copy_with_limit(limit)
        inner_sql, params = queryset.query.get_compiler(queryset.db).as_sql(with_col_aliases=True)
        return (
            f"SELECT {', '.join(columns)} FROM ({inner_sql}) {self._quote(_TABLE_ALIAS)}{suffix}",
            params,
        )

    def _wrap_in_derived_table(
        self, suffix: str, suffix_params: list[Any], compiler: Any, rewriter: SelectRewriter
    ) -> None:
        compile_inner = compiler.as_sql

        def as_sql() -> tuple[str, Any]:
            del compiler.as_sql  # A copy of the compiler must return the inner statement.
            inner_sql, params = compile_inner(with_col_aliases=True)
            compiler.select = rewriter(list(map(self._to_outer_entry, compiler.select)))
            compiler.col_count, compiler.has_extra_select = len(compiler.select), False
            columns = ", ".join(sql for _, (sql, _), _ in compiler.select)
            sql = f"SELECT {columns} FROM ({inner_sql}) {self._quote(_TABLE_ALIAS)}{suffix}"
            compiler.as_sql = lambda: (sql, (*params, *suffix_params))
            return compiler.as_sql()  # type: ignore[no-any-return]

        compiler.as_sql = as_sql

    def _to_outer_entry(self, entry: SelectEntry) -> SelectEntry:
        expression, _, alias = entry
        if isinstance(expression, CompiledSQL):
            return expression, ("NULL", ()), None  # A sort key, which only ORDER BY needs.
        # Django gives the alias of a composite key to its last column.
        leading_columns = expression.get_cols()[:-1] if isinstance(expression, ColPairs) else []
        names = [*(column.target.column for column in leading_columns), alias]
        return expression, (", ".join(self._get_column_sql(str(name)) for name in names), ()), None

    def _get_column_sql(self, alias: str) -> str:
        return f"{self._quote(_TABLE_ALIAS)}.{self._quote(alias)}"
