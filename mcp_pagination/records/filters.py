"""Converts the argument `filters` to a condition that refers only to what the caller can see."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from django.db import connections
from django.db.models import Case, Q, When

from mcp_pagination.exceptions import ToolError, truncate_repr
from mcp_pagination.records.lookups import Lookup, UnknownLookup, parse_lookups
from mcp_pagination.records.paths import UnknownPath, resolve_field_path
from mcp_pagination.records.relations import QueryScope, Relation
from mcp_pagination.schemas.base import JSON_FORMAT
from mcp_pagination.schemas.coercion import normalize_value

MAX_DEPTH = 5
MAX_CONDITIONS = 50
MAX_VALUES = 1_000
_OPERATORS = ("and", "or", "not")


class _Condition(NamedTuple):
    relations: Sequence[Relation]
    """The steps that remain to the model of the field."""
    field_path: str
    lookups: list[Lookup]
    is_key: bool

    @property
    def matches_absent_row(self) -> bool:
        return self.lookups == [("isnull", True)]


class FilterBuilder:
    """Builds one call's condition. A key that is not a field may be one of `parameter_names`."""

    def __init__(self, scope: QueryScope, parameter_names: Collection[str]) -> None:
        self._scope, self._parameter_names = scope, parameter_names
        self._connection = connections[scope.rows.queryset.db]
        self._condition_count = self._value_count = 0
        self.parameters: dict[str, Any] = {}
        """The values for the admin's or the source's own filters."""

    def build(self, filters: Mapping[str, Any], depth: int = 1) -> Q:
        if depth > MAX_DEPTH:
            raise ToolError(f"`filters` is nested more than {MAX_DEPTH} deep.")
        condition, conditions = Q(), []
        for name, value in filters.items():
            if name.lower().lstrip("$") in _OPERATORS and not self._scope.rows.match_field([name]):
                condition &= self._apply_operator(name.lower().lstrip("$"), value, depth)
            elif parsed_condition := self._parse_condition(name, value, depth):
                conditions.append(parsed_condition)
        return condition & _combine(conditions, "", is_correlated=depth > 1)

    def _apply_operator(self, operator: str, value: Any, depth: int) -> Q:
        operands = [value] if operator == "not" else value
        if not (
            isinstance(operands, list)
            and operands
            and all(isinstance(o, dict) and o for o in operands)
        ):
            expected = "an object" if operator == "not" else "a list of objects"
            raise ToolError(
                f"{operator!r} takes {expected} with conditions, not {truncate_repr(value)}."
            )
        conditions = [self.build(operand, depth + 1) for operand in operands]
        if operator == "not":
            # SQL's NOT would omit the rows for which the condition is NULL.
            return Q(Case(When(conditions[0], then=False), default=True))
        return Q(*conditions, _connector=Q.OR if operator == "or" else Q.AND)

    def _parse_condition(self, name: str, value: Any, depth: int) -> _Condition | None:
        self._condition_count += 1
        if isinstance(value, str) and name.endswith(("__in", "__range")):
            value = normalize_value(value, {"format": JSON_FORMAT}, name)
        self._value_count += len(value) if isinstance(value, list) else 1
        if self._condition_count > MAX_CONDITIONS or self._value_count > MAX_VALUES:
            raise ToolError(
                f"`filters` has over {MAX_CONDITIONS} conditions or {MAX_VALUES:,} values."
            )
        try:
            path = resolve_field_path(self._scope, name)
            lookups = parse_lookups(path, value, self._connection)
        except ToolError as error:
            is_unknown = isinstance(error, UnknownPath | UnknownLookup)
            if not (is_unknown and name in self._parameter_names):
                if isinstance(error, UnknownPath):
                    raise ToolError(error.describe(self._parameter_names)) from None
                raise
            if depth > 1:
                raise ToolError(
                    f"The filter {name!r} cannot be inside 'and', 'or' or 'not'."
                ) from None
            self.parameters[name] = value
            return None
        column = path.field.column
        is_key = bool(column.field and column.field.primary_key)
        return _Condition(path.relations, column.path, lookups, is_key)


def _combine(conditions: Sequence[_Condition], prefix: str, *, is_correlated: bool) -> Q:
    """Return the conjunction. The conditions on one relation hold for the same related row."""
    combined, groups = Q(), defaultdict[Any, list[_Condition]](list)
    relations: dict[Any, Relation] = {}
    for condition in conditions:
        if condition.relations:
            first, *others = condition.relations
            relations[first.field] = first
            groups[first.field].append(condition._replace(relations=others))
        else:
            path = prefix + condition.field_path
            combined &= Q(*((f"{path}__{lookup}", value) for lookup, value in condition.lookups))
    for field, group in groups.items():
        relation = relations[field]
        if relation.is_joinable:
            combined &= _combine(group, f"{prefix}{field.name}__", is_correlated=is_correlated)
            continue
        matches_absent_row = all(condition.matches_absent_row for condition in group)
        is_under_or = is_correlated or matches_absent_row
        match = relation.build_condition(
            prefix, _combine(group, "", is_correlated=is_under_or), is_correlated=is_under_or
        )
        if matches_absent_row:  # As in Django, `isnull` holds if there is no related row.
            is_absent = ~relation.build_condition(prefix, Q(), is_correlated=True)
            is_only_absent = any(
                condition.is_key and not condition.relations for condition in group
            )
            match = is_absent if is_only_absent else match | is_absent
        combined &= match
    return combined
