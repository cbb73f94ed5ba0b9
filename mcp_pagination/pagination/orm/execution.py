"""Executes a queryset's SQL with extra columns, and within a memory limit.

A row's size is unknown before it is fetched. The database therefore returns NULL for each value
that exceeds its share of the limit, and returns its size in an additional column.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import BinaryField, CharField, GeneratedField, JSONField, QuerySet, TextField
from django.db.models.expressions import Col

from mcp_pagination.db.dialects import Dialect
from mcp_pagination.db.fields import get_value_field
from mcp_pagination.pagination.errors import RowsTooLarge
from mcp_pagination.pagination.orm.joins import iter_columns
from mcp_pagination.pagination.orm.keys import CompiledSQL

MAX_FETCH_BYTES = 8 * 1024 * 1024
_FETCH_CHUNK_SIZE = 20_000

type SelectEntry = tuple[Any, tuple[str, Any], str | None]
"""One entry of a compiler's select list: the expression, its SQL and parameters, and its alias."""


class _OversizedBytes(CompiledSQL):
    """The total size of a row's oversized values, which were replaced by NULL."""


class SelectRewriter(NamedTuple):
    """Adds size limits and `extra_columns` to a select list."""

    dialect: Dialect
    extra_columns: Sequence[CompiledSQL]
    max_row_bytes: int
    """The size limit of one row, or 0 for no limit."""

    def __call__(self, select: list[SelectEntry]) -> list[SelectEntry]:
        limited = (
            _add_size_limits(select, self.dialect, self.max_row_bytes)
            if self.max_row_bytes
            else select
        )
        return [
            *limited,
            *((column, (column.sql, column.params), None) for column in self.extra_columns),
        ]


type CompilerHook = Callable[[Any, SelectRewriter], None]
"""Makes a compiler pass its select list through `SelectRewriter`."""


class QueryResult:
    """The rows of one statement, after Django's converters. The extra columns come last."""

    def __init__(self, queryset: QuerySet[Any], compiler: Any, rows: list[Any]) -> None:
        self._queryset, self.compiler, self.rows = queryset, compiler, rows

    @cached_property
    def field_indexes(self) -> dict[Any, int]:
        """The column index of each field of the queryset's model."""
        select, indexes = self.compiler.select, self.compiler.klass_info["select_fields"]
        return {getattr(select[index][0], "target", None): index for index in indexes}

    def build_objects(self) -> list[Any]:
        """Return the objects that the queryset builds from these rows, including prefetches."""
        if not self.rows:
            return []
        queryset: Any = self._queryset.all()
        if hasattr(queryset, "nocache"):  # django-cacheops would return cached objects.
            queryset = queryset.nocache()
        queryset.query.get_compiler = lambda *args, **kwargs: self.compiler
        self.compiler.execute_sql = lambda *args, **kwargs: [self.rows]
        self.compiler.results_iter = lambda *args, **kwargs: iter(self.rows)
        try:
            return list(queryset)
        finally:  # Break the reference cycle, which would hold the rows until a GC run.
            del self.compiler.execute_sql, self.compiler.results_iter


def rewrite_select(compiler: Any, rewriter: SelectRewriter) -> None:
    """The default `CompilerHook`: apply `rewriter` to the compiler's own select list."""
    get_select = compiler.get_select

    def get_rewritten_select(*args: Any, **kwargs: Any) -> Any:
        select, *others = get_select(*args, **kwargs)
        return rewriter(select), *others

    compiler.get_select = get_rewritten_select


def compile_once(select_cache: dict[Any, Any], compiler: Any, rewriter: SelectRewriter) -> None:
    """Like `rewrite_select`, but caches the select list of a plan that all callers share.

    Django still compiles the tables and conditions each time, because they may name a tenant.
    """
    if (
        key := (rewriter.max_row_bytes, *(column.sql for column in rewriter.extra_columns))
    ) not in select_cache:
        select, *others = compiler.get_select()
        select_cache[key] = (rewriter(select), *others)
    compiler.get_select = lambda *args, **kwargs: select_cache[key]
    if compiler.query.standard_ordering:  # The plan's terms are already resolved.
        terms = [(term, (*compiler.compile(term), False)) for term in compiler.query.order_by]
        compiler.get_order_by = lambda: terms


def execute(
    queryset: QuerySet[Any],
    dialect: Dialect,
    extra_columns: Sequence[CompiledSQL],
    row_count: int,
    prepare: CompilerHook = rewrite_select,
) -> QueryResult:
    """Execute a statement that returns about `row_count` rows. Raises RowsTooLarge."""
    compiler: Any = queryset.query.get_compiler(connection=dialect.connection, using=queryset.db)
    prepare(
        compiler,
        SelectRewriter(
            dialect,
            extra_columns,
            # Divide by a power of two, so that pages of similar size use the same statement.
            MAX_FETCH_BYTES >> row_count.bit_length() if row_count > 1 else 0,
        ),
    )
    chunks = list(compiler.execute_sql(chunk_size=_FETCH_CHUNK_SIZE))
    if not chunks:
        return QueryResult(queryset, compiler, [])
    if isinstance(compiler.select[index := -len(extra_columns) - 1][0], _OversizedBytes):
        oversized_bytes = sum(filter(None, map(itemgetter(index), chain(*chunks))))
        if oversized_bytes > MAX_FETCH_BYTES:
            raise RowsTooLarge(sum(map(len, chunks)) * MAX_FETCH_BYTES // (2 * oversized_bytes))
        if oversized_bytes:
            return execute(queryset, dialect, extra_columns, 1, prepare)
    return QueryResult(queryset, compiler, list(compiler.results_iter(chunks, tuple_expected=True)))


def _add_size_limits(
    select: list[SelectEntry], dialect: Dialect, max_row_bytes: int
) -> list[SelectEntry]:
    size_sql_by_index = {
        index: size_sql
        for index, (expression, (sql, params), _) in enumerate(select)
        if not params and _can_be_large(expression)
        if (size_sql := dialect.get_size_sql(sql, get_value_field(expression)))
    }
    if not size_sql_by_index:
        return select
    max_value_bytes, select = max_row_bytes // len(size_sql_by_index), list(select)
    for index, size_sql in size_sql_by_index.items():
        expression, (sql, _), alias = select[index]
        # Without an alias, GROUP BY and HAVING still refer to the column itself.
        alias = None if isinstance(expression, Col) else alias
        select[index] = (
            expression,
            (f"CASE WHEN {size_sql} <= {max_value_bytes} THEN {sql} END", ()),
            alias,
        )
    oversized_sql = " OR ".join(
        f"{size_sql} > {max_value_bytes}" for size_sql in size_sql_by_index.values()
    )
    total_sql = " + ".join(f"COALESCE({size_sql}, 0)" for size_sql in size_sql_by_index.values())
    size_column = _OversizedBytes(
        f"CASE WHEN {oversized_sql} THEN {total_sql} END",
        (),
        tuple(select[index][0] for index in size_sql_by_index),
    )
    return [*select, (size_column, (size_column.sql, ()), None)]


def _can_be_large(expression: Any) -> bool:
    if isinstance(expression, Col):
        return is_unbounded(expression.target)
    if isinstance(expression, CompiledSQL) or not is_unbounded(get_value_field(expression)):
        return False
    # The size check repeats the SQL, which would evaluate an aggregate or a subquery again.
    parts = expression.flatten() if hasattr(expression, "flatten") else [expression]
    is_costly = expression.contains_aggregate or any(
        getattr(part, "subquery", False) for part in parts
    )
    return not is_costly and any(is_unbounded(column.target) for column in iter_columns(expression))


def is_unbounded(field: object) -> bool:
    field = field.output_field if isinstance(field, GeneratedField) else field
    if isinstance(field, CharField):
        return (field.max_length or MAX_FETCH_BYTES) > 1_000
    is_array = hasattr(field, "base_field")
    return is_array or isinstance(field, TextField | JSONField | BinaryField)
