"""A sort key, compiled once so that ORDER BY, WHERE and SELECT use identical SQL."""

from typing import Any, NamedTuple

from django.db.models import Expression, Field, OrderBy

from mcp_pagination.db.dialects import Dialect

_UNCONVERTED_FIELD: Field[Any, Any] = Field()


class CompiledSQL(Expression):
    """Compiled SQL that groups and aggregates like its source expressions."""

    output_field = _UNCONVERTED_FIELD
    contains_over_clause = False

    def __init__(self, sql: str, params: tuple[Any, ...], sources: tuple[Any, ...]) -> None:
        self.sql, self.params, self.sources = sql, params, sources
        self.contains_aggregate = any(source.contains_aggregate for source in sources)

    # Compare by identity. That is cheaper than Django's comparison, and prevents Django from
    # ordering by column number, which it miscounts after a composite primary key.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def resolve_expression(self, *args: Any, **kwargs: Any) -> CompiledSQL:
        return self

    def as_sql(self, compiler: object, connection: object) -> tuple[str, Any]:
        return self.sql, self.params

    def get_group_by_cols(self) -> list[Any]:
        return [column for source in self.sources for column in source.get_group_by_cols()]


class GroupKey(CompiledSQL):
    """A selected grouping value, which GROUP BY refers to by column number."""

    def get_group_by_cols(self) -> list[Any]:
        return [self]  # For a subquery, Django would return its correlated columns.


class SortKey(NamedTuple):
    expression: Any
    sql: str
    params: tuple[Any, ...]
    descending: bool
    nullable: bool = False
    nulls_first: bool = False
    has_nulls_modifier: bool = False
    """Whether ORDER BY needs NULLS FIRST or NULLS LAST."""

    def build_select(self, dialect: Dialect) -> CompiledSQL:
        """Return SQL that selects a table column's value without loss."""
        return CompiledSQL(
            dialect.get_select_sql(self.sql, self.expression), (), (self.expression,)
        )

    def build_condition(self, condition: str, *values: object) -> CompiledSQL:
        return CompiledSQL(f"{self.sql} {condition}", (*self.params, *values), (self.expression,))

    def build_order_by(
        self, value: CompiledSQL | None = None, *, can_order_nulls: bool = True
    ) -> OrderBy:
        has_modifier = self.has_nulls_modifier and can_order_nulls
        return OrderBy(
            value or CompiledSQL(self.sql, self.params, (self.expression,)),
            descending=self.descending,
            nulls_first=(has_modifier and self.nulls_first) or None,
            nulls_last=(has_modifier and not self.nulls_first) or None,
        )
