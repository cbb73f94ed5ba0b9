"""Aggregates, such as counts and sums, of a queryset's declared fields, with optional groups."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal, localcontext
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from django.conf import settings
from django.db import connections
from django.db.models import (
    Avg,
    BinaryField,
    CharField,
    Count,
    DateField,
    DateTimeField,
    DecimalField,
    DurationField,
    F,
    FloatField,
    Func,
    IntegerField,
    JSONField,
    Max,
    Min,
    QuerySet,
    Sum,
    TextField,
    TimeField,
)
from django.db.models.functions import Cast, Round, Trunc
from django.utils import timezone

from mcp_pagination.exceptions import ToolError, truncate_repr
from mcp_pagination.pagination.orm.aggregates import deduplicate_objects
from mcp_pagination.pagination.orm.querysets import Column
from mcp_pagination.pagination.paginators import create_paginator
from mcp_pagination.pagination.paginators.base import BasePaginator, Row
from mcp_pagination.pagination.segments import ItemSizeEstimator, RowSegment
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.fields import describe_column
from mcp_pagination.schemas.values import to_json_value

SUMMARY_ITEM_SCHEMA: Schema = {"type": "object", "description": "Keyed by the groups and metrics."}

_PERIODS = ("day", "week", "month", "quarter", "year")
_SUMMABLE_FIELDS = (
    IntegerField,
    FloatField,
    DecimalField,
    DurationField,
)
_COMPARABLE_FIELDS = (
    *_SUMMABLE_FIELDS,
    DateField,
    TimeField,
    CharField,
    TextField,
)
_UNGROUPABLE_FIELDS = (JSONField, BinaryField)
MAX_GROUP_KEYS = 4
_AVERAGE_EXTRA_DIGITS = 6


class _SummaryColumn(NamedTuple):
    """One key of an item: its expressions, and a converter for their values. The first sorts it."""

    expressions: list[Any]
    convert: Callable[..., Any] = to_json_value


class Summary:
    def __init__(
        self, columns: Mapping[str, Column], expressions: Mapping[str, Any] | None = None
    ) -> None:
        """`expressions` has a column's value, if that is not simply the one at its ORM path."""
        self._expressions = expressions or {}
        # Grouping or aggregating across a to-many relation would count one object several times.
        self._columns = {
            path: column for path, column in columns.items() if not column.has_many_values
        }

    def build_parameter_schemas(self) -> Schema:
        """Return the schemas of `group_by`, `metrics` and `ordering`."""
        groups, metrics = list(self.iter_group_keys()), list(self.iter_metric_keys())
        field_descriptions = " ".join(
            f"{path}: {describe_column(column)}" for path, column in self._columns.items()
        )
        group_by = {
            "type": "array",
            "items": {"type": "string", "enum": groups},
            "maxItems": MAX_GROUP_KEYS,
            "description": "One item for each combination of these. With none, one item in all. "
            f"A period is named by its first day. {field_descriptions}",
        }
        return ({"group_by": group_by} if groups else {}) | {
            "metrics": {
                "type": "array",
                "items": {"type": "string", "enum": metrics},
                "default": ["count"],
                "description": "What each item gives.",
            },
            "ordering": {
                "type": "string",
                "description": 'One of the chosen metrics or groups. "-" before it is descending.',
            },
        }

    def create_segment(
        self,
        queryset: QuerySet[Any],
        arguments: Mapping[str, Any],
        selected_fields: Sequence[str] | None,
        format_items: Callable[[list[Any]], list[Any]] = list,
    ) -> RowSegment:
        groups = list(dict.fromkeys(arguments.get("group_by", ())))
        metrics = list(dict.fromkeys(arguments.get("metrics") or ["count"]))
        terms = [term.strip() for term in arguments.get("ordering", "").split(",") if term.strip()]
        _validate_choices([*groups, *metrics], "ordering", [term.lstrip("-") for term in terms])
        _validate_choices([*groups, *metrics], "fields", selected_fields or ())
        paths = [key.partition(":")[0] for key in groups]
        paths += [key.partition(":")[2] for key in metrics if key != "count"]
        orm_paths = {
            path: self._columns[path].path for path in paths if path not in self._expressions
        }
        objects, aliases = deduplicate_objects(queryset, list(orm_paths.values()))
        values = {path: F(aliases[orm_path]) for path, orm_path in orm_paths.items()}
        values |= self._expressions
        connection = connections[objects.db]
        summary_columns = {key: self._build_group_column(key, values, connection) for key in groups}
        summary_columns |= {
            key: self._build_metric_column(key, values, connection) for key in metrics
        }

        def get_alias(key: str, expression_index: int = 0) -> str:
            return f"mcp_{list(summary_columns).index(key)}_{expression_index}"

        def get_annotations(keys: list[str]) -> dict[str, Any]:
            return {
                get_alias(key, index): expression
                for key in keys
                for index, expression in enumerate(summary_columns[key].expressions)
            }

        def build_order_by(term: str) -> Any:
            value = F(get_alias(term.lstrip("-")))
            return value.desc(nulls_last=True) if term[0] == "-" else value.asc(nulls_last=True)

        def open_paginator(ordering: str | None) -> BasePaginator:
            keys, totals = get_annotations(groups), get_annotations(metrics)
            if not groups:
                return create_paginator([objects.aggregate(**totals)], list(totals))
            grouped = objects.annotate(**keys).values(*keys).annotate(**totals)
            return create_paginator(
                grouped.order_by(*map(build_order_by, [*terms, *groups])), [*keys, *totals]
            )

        def build_item(row: Row) -> dict[str, Any]:
            row_values = iter(row)
            converted = {
                key: column.convert(*islice(row_values, len(column.expressions)))
                for key, column in summary_columns.items()
            }
            return {key: converted[key] for key in selected_fields or converted}

        return RowSegment(
            "summary",
            [None],
            open_paginator,
            lambda rows: format_items(list(map(build_item, rows))),
            ItemSizeEstimator(),
        )

    def iter_group_keys(self) -> Iterator[str]:
        for path, column in self._columns.items():
            if column.value_field and not isinstance(column.value_field, _UNGROUPABLE_FIELDS):
                yield path
            if isinstance(column.value_field, DateField):
                yield from (f"{path}:{period}" for period in _PERIODS)

    def iter_metric_keys(self) -> Iterator[str]:
        yield "count"
        for path, column in self._columns.items():
            field = column.field
            is_categorical = field and (field.is_relation or field.primary_key or field.choices)
            if isinstance(column.value_field, _SUMMABLE_FIELDS) and not is_categorical:
                yield from (f"sum:{path}", f"avg:{path}")
            if isinstance(column.value_field, _COMPARABLE_FIELDS):
                yield from (f"min:{path}", f"max:{path}")

    def _build_group_column(
        self, key: str, values: Mapping[str, Any], connection: Any
    ) -> _SummaryColumn:
        path, _, period = key.partition(":")
        if not period:
            # django-tree-queries, for example, drops a second alias of one of its annotations.
            is_column = self._columns[path].field
            value = values[path]
            return _SummaryColumn(
                [value if is_column else Func(value, template="%(expressions)s")],
                partial(to_stored_value, self._columns[path].value_field),
            )
        if isinstance(self._columns[path].value_field, DateTimeField):
            check_time_zone_support(connection, f"group_by: {key!r}")
        return _SummaryColumn([Trunc(values[path], period, output_field=DateField())])

    def _build_metric_column(
        self, key: str, values: Mapping[str, Any], connection: Any
    ) -> _SummaryColumn:
        function, _, path = key.partition(":")
        if function == "count":
            return _SummaryColumn([Count("*")])
        field, value = self._columns[path].value_field, values[path]
        decimal_places = getattr(field, "decimal_places", None)
        if function in ("min", "max"):
            extreme = (Min if function == "min" else Max)(value)
            return _SummaryColumn([extreme], partial(to_stored_value, field))
        total: Any = Sum(value)
        scale = 0
        if decimal_places is not None and connection.vendor == "sqlite":
            # SQLite adds decimals as floats, which is exact only for integers.
            total, scale = (
                Sum(Round(Cast(value, FloatField()) * 10**decimal_places)),
                decimal_places,
            )

        def restore_decimal(number: Any) -> Any:
            return number if decimal_places is None else _to_decimal(number, decimal_places, scale)

        if function == "sum":
            return _SummaryColumn([total], restore_decimal)
        is_duration = isinstance(field, DurationField)
        sort_expression = Avg(
            value if is_duration or connection.vendor == "mysql" else Cast(value, FloatField())
        )
        # Databases round averages differently, so compute the result from the sum and the count.
        return _SummaryColumn(
            [sort_expression, total, Count(value)],
            lambda _, sum_value, count: _compute_average(restore_decimal(sum_value), count),
        )


def check_time_zone_support(connection: Any, subject: str) -> None:
    """Raise if the database cannot convert to the current time zone. It would return NULL."""
    is_converted = (
        settings.USE_TZ and timezone.get_current_timezone_name() != connection.timezone_name
    )
    if is_converted and not connection.features.has_zoneinfo_database:
        raise ToolError(f"{subject} needs the database's time zone tables, which are not loaded.")


def to_stored_value(field: object, value: Any) -> Any:
    """Return an expression's value as the field would. SQLite loses a decimal's scale."""
    is_decimal = isinstance(field, DecimalField) and field.decimal_places is not None
    return _to_decimal(value, field.decimal_places) if is_decimal else to_json_value(value)  # type: ignore[attr-defined]


def _validate_choices(choices: list[str], argument_name: str, values: Sequence[str]) -> None:
    for value in values:
        if value not in choices:
            raise ToolError(
                f"{argument_name}: {truncate_repr(value)} is not one of: {', '.join(choices)}."
            )


def _to_decimal(
    number: Decimal | float | None, decimal_places: int, scale: int = 0
) -> Decimal | None:
    if number is None:
        return None
    with localcontext(prec=1_000):
        return Decimal(number).scaleb(-scale).quantize(Decimal(1).scaleb(-decimal_places))


def _compute_average(total: Any, count: int) -> Any:
    if not isinstance(total, Decimal):
        return total / count if count else None
    with localcontext(prec=1_000):
        exponent = int(total.as_tuple().exponent)
        average = (total / count).quantize(Decimal(1).scaleb(exponent - _AVERAGE_EXTRA_DIGITS))
        rounded_average = average.quantize(Decimal(1).scaleb(exponent))
        return rounded_average if rounded_average == average else average.normalize()
