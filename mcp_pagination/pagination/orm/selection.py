"""Prepares a private copy of a queryset that selects a page's columns, and builds the rows."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from django.db import connections
from django.db.models import (
    AutoField,
    BigAutoField,
    BigIntegerField,
    F,
    Func,
    IntegerField,
    QuerySet,
)
from django.db.models.expressions import Col
from django.db.models.query import ValuesIterable, ValuesListIterable
from django.db.models.sql import Query

from mcp_pagination.db.dialects import get_dialect
from mcp_pagination.pagination.errors import PaginationConfigError
from mcp_pagination.pagination.orm.cache_keys import uses_default_methods
from mcp_pagination.pagination.orm.execution import (
    CompilerHook,
    QueryResult,
    execute,
    rewrite_select,
)
from mcp_pagination.pagination.orm.joins import has_many_values
from mcp_pagination.pagination.orm.keys import CompiledSQL, SortKey
from mcp_pagination.pagination.orm.ordering import get_group_columns, has_windows
from mcp_pagination.pagination.paths import read_path

type Row = tuple[Any, ...]

ALIAS_PREFIX = "_mcp_"
_UNCONVERTED_FIELDS = (AutoField, BigAutoField, IntegerField, BigIntegerField)


class _DistinctExpression(Func):
    """With a filter on a window, Django merges equal expressions, which shifts later columns."""

    template = "%(expressions)s"


class Selection:
    """A row contains the values of `paths`, then the object if `with_objects`, then the keys."""

    def __init__(self, queryset: QuerySet[Any], paths: Sequence[str], with_objects: bool) -> None:
        self.queryset, self.paths, self.with_objects = queryset, paths, with_objects
        self.keys: list[CompiledSQL] = []
        self.prepare: CompilerHook = rewrite_select
        # A router may choose another replica for each query, but a page must use one database.
        queryset._db = queryset.db  # type: ignore[attr-defined]
        self.dialect = get_dialect(connections[queryset.db])

    def select_keys(self, keys: Sequence[SortKey]) -> list[int]:
        """Select the values of `keys`, and return the index of each in a row."""
        indexes = [self._find_column_index(key) for key in keys]
        self.keys = [
            key.build_select(self.dialect)
            for key, index in zip(keys, indexes, strict=True)
            if index is None
        ]
        extra_indexes = iter(range(-len(self.keys), 0))
        return [next(extra_indexes) if index is None else index for index in indexes]

    def fetch_first(self, queryset: QuerySet[Any], limit: int) -> list[Row]:
        """Apply `limit` to a private queryset derived from this selection's, and execute it."""
        queryset.query.set_limits(high=limit)
        return self.fetch_rows(queryset, limit)

    def fetch_rows(
        self, queryset: QuerySet[Any], row_count: int, prepare: CompilerHook | None = None
    ) -> list[Row]:
        """Return one row per SQL row. `row_count` is the approximate number of rows."""
        result = execute(queryset, self.dialect, self.keys, row_count, prepare or self.prepare)
        return self._build_rows(result) if result.rows else []

    def exclude_dropped_rows(self, rows: list[Row]) -> list[Row]:
        """Omit rows that have no object, as when django-polymorphic finds an orphan."""
        object_index = len(self.paths)
        return [row for row in rows if row[object_index] is not None] if self.with_objects else rows

    def _find_column_index(self, key: SortKey) -> int | None:
        return None

    def _build_rows(self, result: QueryResult) -> list[Row]:
        """Read `paths` from the queryset's objects, because no column can be added to it."""
        objects = self._build_objects(result)
        columns = [[obj and read_path(obj, path) for obj in objects] for path in self.paths]
        return self._combine_with_keys(result, *columns, *([objects] if self.with_objects else []))

    def _combine_with_keys(self, result: QueryResult, *columns: Any) -> list[Row]:
        keys = (map(itemgetter(index), result.rows) for index in range(-len(self.keys), 0))
        return list(zip(*columns, *keys, strict=True))

    def _build_objects(self, result: QueryResult) -> list[Any]:
        """Return the object of each SQL row, or None where the queryset drops the row."""
        objects = result.build_objects()
        if len(objects) == len(result.rows):
            return objects
        get_pk = itemgetter(
            *(result.field_indexes[field] for field in self.queryset.model._meta.pk_fields)
        )
        objects_by_pk = {obj.pk: obj for obj in objects}
        return [objects_by_pk.get(get_pk(row)) for row in result.rows]


class ValuesSelection(Selection):
    """Selects only `paths`, and builds no model instances."""

    def __init__(self, queryset: QuerySet[Any], paths: Sequence[str], is_grouped: bool) -> None:
        super().__init__(queryset.values_list(*paths), paths, with_objects=False)
        query = self.queryset.query
        # A package such as django-modeltranslation selects other columns, and maps them later.
        self._has_default_iterable = self.queryset._iterable_class is ValuesListIterable
        self._columns = [_get_selected_expression(query, name) for name in query.selected or ()]
        if query.where.contains_over_clause and len(set(self._columns)) < len(self._columns):
            raise PaginationConfigError(
                f"Two of the paths {list(paths)} refer to the same column. Use only one of them."
            )
        if not is_grouped:
            _require_single_valued(
                dict(zip(query.selected or (), self._columns, strict=True)), query
            )

    def _find_column_index(self, key: SortKey) -> int | None:
        expression = key.expression
        if (
            self._has_default_iterable
            and isinstance(expression, Col)
            and type(expression.target) in _UNCONVERTED_FIELDS
        ):
            for index, column in enumerate(self._columns):
                is_same_field = isinstance(column, Col) and column.target is expression.target
                if is_same_field and column.alias == expression.alias:
                    return index
        return None

    def _build_rows(self, result: QueryResult) -> list[Row]:
        if self._has_default_iterable:
            return result.rows
        return self._combine_with_keys(result, *zip(*result.build_objects(), strict=True))


class ObjectSelection(Selection):
    """Selects instances, or mappings for a `values()` queryset, together with `paths`."""

    def __init__(self, queryset: QuerySet[Any], paths: Sequence[str], is_grouped: bool) -> None:
        super().__init__(as_object_queryset(queryset), paths, with_objects=True)
        query = self.queryset.query
        selectable = _get_selectable_paths(queryset, paths)
        self._loaded_fields = _get_loaded_fields(self.queryset, selectable)
        other_paths = (path for path in selectable if path not in self._loaded_fields)
        self._aliases = {
            path: f"{ALIAS_PREFIX}column_{index}" for index, path in enumerate(other_paths)
        }
        has_window_filter = query.where.contains_over_clause
        for path, alias in self._aliases.items():
            query.add_annotation(_DistinctExpression(path) if has_window_filter else F(path), alias)
        if not is_grouped:
            _require_single_valued(
                {path: query.annotations[alias] for path, alias in self._aliases.items()}, query
            )

    def _build_rows(self, result: QueryResult) -> list[Row]:
        objects, annotation_indexes = (
            self._build_objects(result),
            result.compiler.annotation_col_map,
        )
        for alias in [alias for alias in annotation_indexes if alias.startswith(ALIAS_PREFIX)]:
            for obj in filter(None, objects):
                (obj if isinstance(obj, dict) else vars(obj)).pop(alias, None)
        indexes = {
            path: annotation_indexes[alias]
            for path, alias in self._aliases.items()
            if alias in annotation_indexes
        }
        field_indexes = result.field_indexes if self._loaded_fields else {}
        indexes |= {
            path: field_indexes[field]
            for path, field in self._loaded_fields.items()
            if field in field_indexes
        }
        columns = [
            map(itemgetter(indexes[path]), result.rows)
            if path in indexes
            else [obj and read_path(obj, path) for obj in objects]
            for path in self.paths
        ]
        return self._combine_with_keys(result, *columns, objects)


def create_selection(
    queryset: QuerySet[Any], paths: Sequence[str], with_objects: bool
) -> tuple[Selection, list[Any] | None]:
    """Return the selection, and the group columns if the rows are not objects."""
    if group_columns := get_group_columns(queryset.query):
        require_selected(paths, queryset)
    return (ObjectSelection if with_objects else ValuesSelection)(
        queryset, paths, bool(group_columns)
    ), group_columns


def as_object_queryset(queryset: QuerySet[Any]) -> QuerySet[Any]:
    """Return a copy that yields instances, or mappings for a `values()` or `values_list()`."""
    queryset = queryset.all()
    if queryset._fields is not None and not issubclass(queryset._iterable_class, ValuesIterable):  # type: ignore[attr-defined]
        queryset._iterable_class = ValuesIterable
    return queryset


def get_values_names(queryset: QuerySet[Any]) -> list[str]:
    query = queryset.query
    return [*query.extra_select, *query.values_select, *query.annotation_select]


def require_selected(paths: Sequence[str], queryset: QuerySet[Any]) -> None:
    names = get_values_names(queryset)
    for path in paths:
        if path not in names:
            raise PaginationConfigError(
                f"{path!r} is not among the queryset's values() {names}, and selecting it would "
                "change the queryset's rows."
            )


def _get_selectable_paths(queryset: QuerySet[Any], paths: Sequence[str]) -> list[str]:
    """Omit paths that `extra()` or a custom `values()` redefines. They are read from instances."""
    paths = [path for path in paths if path not in queryset.query.extra_select]
    if uses_default_methods(type(queryset)) or not paths:
        return paths
    values_query = queryset.all().values_list(*paths).query
    added_annotations = values_query.annotations.keys() - queryset.query.annotations.keys()
    return [
        path
        for path in paths
        if path in (values_query.selected or ()) and path not in added_annotations
    ]


def _get_loaded_fields(queryset: QuerySet[Any], paths: Sequence[str]) -> dict[str, Any]:
    """Return the fields of `paths` that instances already load, so as not to select them twice."""
    query = queryset.query
    if not query.default_cols or query.deferred_loading[0] or has_windows(query):
        return {}
    fields = {field.attname: field for field in queryset.model._meta.concrete_fields}
    return {path: fields[path] for path in paths if path in fields}


def _require_single_valued(columns: dict[str, Any], query: Query) -> None:
    for path, column in columns.items():
        if has_many_values(column, query):
            raise PaginationConfigError(
                f"{path!r} crosses a to-many relation, so one object has several values of it. "
                "Use an aggregate, describe() or a serializer."
            )


def _get_selected_expression(query: Any, name: str) -> Any:
    index = query.selected[name]
    return query.select[index] if isinstance(index, int) else query.annotations.get(name)
