"""Resolves a path such as `customer__country` to the steps and the field that a caller may use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any

from django.db.models import Case, F, Q, When

from mcp_pagination.adapters.scopes import ExposedField, RowScope
from mcp_pagination.exceptions import ToolError, suggest_names, truncate_repr
from mcp_pagination.pagination.orm.querysets import Column, resolve_column
from mcp_pagination.records.relations import QueryScope, Relation
from mcp_pagination.schemas.fields import has_alternate_key
from mcp_pagination.schemas.values import to_json_value
from mcp_pagination.utils.json import drop_none_values
lazy from mcp_pagination.adapters.admin.field_rules import resolve_path

MAX_RELATION_STEPS = 4
_RELATION_LOOKUPS = ("exact", "in", "isnull", "gt", "gte", "lt", "lte", "range")


class UnknownPath(ToolError):
    """The caller has no such field. A hidden field gets the same message as a nonexistent one."""

    def __init__(self, text: str, scope: QueryScope | None, name: str) -> None:
        self._text, self._scope, self.name = text, scope, name

    def describe(self, other_names: Iterable[str] = ()) -> str:
        """Return the message. `other_names` are valid too, if the path has no relation."""
        subject = f"Unknown field {truncate_repr(self.name)}"
        if self._scope is None:
            return f"{subject} in {truncate_repr(self._text)}. This relation has only an id."
        names = self._scope.get_names()
        if self._text.startswith(self.name):
            names += other_names
        if self._text != self.name:
            subject += f" in {truncate_repr(self._text)}"
        return f"{subject}, for {self._scope.adapter.name}. {suggest_names(self.name, names)}"

    def __str__(self) -> str:
        return self.describe()


@dataclass(frozen=True)
class FieldPath:
    text: str
    relations: Sequence[Relation]
    field: ExposedField
    """A field of the last model. For a path that ends at a relation, its primary key."""
    lookups: Sequence[str]
    """The names that follow the field."""
    is_relation: bool = False
    """Whether the path ends at a relation, whose value is an id and a label."""

    @property
    def is_to_many(self) -> bool:
        return any(relation.is_to_many for relation in self.relations)

    @cached_property
    def column(self) -> Column:
        column = self.field.column
        if not self.relations:
            return column
        return column._replace(
            path="__".join([*(relation.field.name for relation in self.relations), column.path]),
            field=self.relations[-1].field if self.is_relation else column.field,
            is_nullable=True,
            has_many_values=self.is_to_many,
        )

    @cached_property
    def expression(self) -> Any:
        """The value of a to-one path. It is NULL if the caller cannot see a row on the way."""
        condition, prefix = Q(), ""
        for relation in self.relations:
            if not relation.is_joinable:
                condition &= relation.build_condition(prefix, Q(), is_correlated=True)
            prefix += f"{relation.field.name}__"
        value = F(self.column.path)
        return Case(When(condition, then=value)) if condition else value


def resolve_field_path(root: QueryScope, text: str) -> FieldPath:
    """Return the path in `text`, which may end in lookups. Raises UnknownPath."""
    names: Sequence[str] = text.split("__")
    scope: QueryScope | None = root
    relations: list[Relation] = []
    visited: list[tuple[RowScope, Sequence[str]]] = []
    while scope:
        # Each model on the way may hide a path that continues into the next.
        visited.append((scope.rows, names))
        if any(
            rows.is_hidden("__".join(path[: len(path) - len(names) + 1])) for rows, path in visited
        ):
            break
        match = scope.rows.match_field(names)
        if match and not match[0].is_relation:
            return FieldPath(text, relations, *match)
        steps, is_id = scope.find_steps(names[0]), False
        if not steps and names[0].endswith("_id"):
            steps, is_id = scope.find_steps(names[0].removesuffix("_id")), True
            steps = [] if steps and has_alternate_key(steps[0].field) else steps
        if not steps:
            break
        relations, scope, names = [*relations, *steps], steps[-1].target, names[1:]
        if len(relations) > MAX_RELATION_STEPS:
            raise ToolError(
                f"{truncate_repr(text)} crosses more than {MAX_RELATION_STEPS} relations."
            )
        model = relations[-1].field.related_model
        if not is_id and names and names[0] in ("id", "pk"):
            names, is_id = names[1:], True
        if (
            is_id
            or not names
            or (names[0] in _RELATION_LOOKUPS and not resolve_path(model, names[0]))
        ):
            key = resolve_column(model._base_manager.all(), model._meta.pk.attname or "pk")
            return FieldPath(text, relations, ExposedField(key), names, is_relation=not is_id)
    raise UnknownPath(text, scope, names[0])


def resolve_value_path(root: QueryScope, text: str) -> FieldPath:
    """Like `resolve_field_path()`, for a path that must have one value for each row."""
    path = resolve_field_path(root, text)
    if path.lookups:
        field_text = text.removesuffix("__" + "__".join(path.lookups))
        raise ToolError(
            f"{truncate_repr(text)} is not a field. {field_text!r} is. Lookups belong in "
            f'`filters`, and a group by period is written as "{field_text}:month".'
        )
    if path.is_to_many:
        raise ToolError(
            f"{truncate_repr(text)} has several values for one row, so it can only be filtered by. "
            "Query the related model instead."
        )
    return path


def load_values(root: QueryScope, path: FieldPath, values: Sequence[Any]) -> list[Any]:
    """Return the values of `path.expression` as a result has them."""
    if not path.is_relation:
        return list(map(path.field.convert, values))
    relation, labels = path.relations[-1], dict[Any, str | None]()
    if relation.has_label:
        for keys in batched(set(values) - {None}, 900, strict=False):
            objects = relation.queryset.filter(pk__in=keys).prefetch_related(None)
            labels |= {obj.pk: root.rows.get_label(obj) for obj in objects}
    return [
        None if key is None else drop_none_values(id=to_json_value(key), label=labels.get(key))
        for key in values
    ]
