"""The access rule: which relations a caller can follow, and which related rows exist for them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import Any

from django.db.models import (
    Exists,
    ForeignKey,
    ForeignObjectRel,
    ManyToManyField,
    ManyToManyRel,
    ManyToOneRel,
    Model,
    OuterRef,
    Q,
    QuerySet,
)

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import QuerySetOperation
from mcp_pagination.adapters.scopes import RowScope
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.pagination.orm.aggregates import deduplicate_objects
from mcp_pagination.pagination.orm.querysets import has_all_rows, use_same_database
from mcp_pagination.records.registry import ModelRegistry
from mcp_pagination.records.visibility import is_permitted, skip_if_broken
lazy from mcp_pagination.adapters.admin.field_rules import resolve_path


@dataclass(eq=False)
class Relation:
    """One step from a model to the related rows that the caller can see."""

    field: Any
    """A relation field, or a reverse relation."""
    querysets: list[QuerySet[Any]]
    """A related row exists for the caller only if it is in all of these."""
    target: QueryScope | None
    """None if the related model is not served to the caller, so that only the id is known."""
    has_label: bool
    origin: QuerySet[Any]
    """The rows from which the step may start."""

    @property
    def is_to_many(self) -> bool:
        return bool(self.field.one_to_many or self.field.many_to_many)

    @cached_property
    def is_joinable(self) -> bool:
        """Whether a plain join gives at most one row, and only rows that the caller can see."""
        return not self.is_to_many and all(map(has_all_rows, self.querysets))

    @cached_property
    def queryset(self) -> QuerySet[Any]:
        first, *others = (deduplicate_objects(queryset, [])[0] for queryset in self.querysets)
        for other in filterfalse(has_all_rows, others):
            first = first.filter(pk__in=other.values("pk"))
        return first

    def build_condition(self, prefix: str, condition: Q, *, is_correlated: bool) -> Q:
        """Return the condition that a visible related row matches `condition`.

        `prefix` is the ORM path to the row that the step starts from. An uncorrelated subquery
        lets every database start from the related rows, but under OR it can be quadratic.
        """
        field, matches = self.field, self.queryset.filter(condition)
        if isinstance(field, ForeignKey):
            outer_key, inner_key = field.attname, field.target_field.attname
        elif isinstance(field, ManyToOneRel):
            outer_key, inner_key = field.field.target_field.attname, field.field.attname
        else:
            outer_key = inner_key = "pk"
            matches = self.origin.filter((f"{field.name}__pk__in", matches.values("pk")))
        if is_correlated:
            return Q(Exists(matches.filter((inner_key, OuterRef(prefix + outer_key)))))
        return Q((f"{prefix}{outer_key}__in", matches.values(inner_key)))


class QueryScope:
    """What one caller can query on one model, including the steps to other models."""

    def __init__(self, scopes: QueryScopes, adapter: ModelAdapter, rows: RowScope) -> None:
        self.adapter, self.rows, self._scopes = adapter, rows, scopes
        self._relations: dict[Any, Relation | None] = {}

    def get_names(self) -> list[str]:
        """Return the names that a path can start with."""
        fields = self.rows.model._meta.get_fields()
        relation_names = [field.name for field in fields if self.find_steps(field.name)]
        return list(dict.fromkeys([*self.rows.get_field_names(), *relation_names]))

    def find_steps(self, name: str) -> list[Relation]:
        """Return the relation with this name, or nothing if the caller cannot follow it.

        A many-to-many relation that no page shows is two steps, if its `through` model is served.
        """
        field = next(iter(resolve_path(self.rows.model, name)), None)
        if not (field and field.name == name and field.related_model) or self.rows.is_hidden(name):
            return []
        if relation := self._get_relation(field):
            return [relation]
        many_to_many = field.field if isinstance(field, ManyToManyRel) else field
        if not (isinstance(many_to_many, ManyToManyField) and self.rows.can_follow(field)):
            return []
        through: Any = many_to_many.remote_field.through
        names = [many_to_many.m2m_field_name(), many_to_many.m2m_reverse_field_name()]
        near_name, far_name = names if field is many_to_many else reversed(names)
        first = self._build_reverse_relation(through._meta.get_field(near_name).remote_field)
        second = first.target.find_steps(far_name) if first and first.target else []
        return [first, *second] if first and second else []

    def _get_relation(self, field: Any) -> Relation | None:
        if field not in self._relations:
            if not isinstance(field, ForeignObjectRel):
                self._relations[field] = self._build_forward_relation(field)
            elif self.rows.can_follow(field):
                self._relations[field] = self._build_reverse_relation(field)
        return self._relations.get(field)

    def _build_forward_relation(self, field: Any) -> Relation | None:
        match = self.rows.match_field([field.name])
        if not (match and match[0].is_relation):
            return None
        target, exposed_field = self._scopes.find_related(self, field.related_model), match[0]
        querysets = [target.rows.queryset if target else self._get_all_rows(field.related_model)]
        querysets += [] if exposed_field.choices is None else [exposed_field.choices]
        has_label = exposed_field.has_label or bool(target and target.rows.has_label)
        return Relation(field, querysets, target, has_label, self._get_all_rows(self.rows.model))

    def _build_reverse_relation(self, relation: Any) -> Relation | None:
        """The relation is known only if the related model's own pages show its forward field."""
        target = self._scopes.find_related(self, relation.related_model)
        match = target and target.rows.match_field([relation.field.name])
        if not (target and match and match[0].is_relation):
            return None
        querysets, origin = [target.rows.queryset], self._get_all_rows(self.rows.model)
        if (choices := match[0].choices) is not None and not has_all_rows(choices):
            keys = choices.order_by().values("pk")
            origin = origin.filter(pk__in=keys)
            all_rows = self._get_all_rows(relation.related_model)
            querysets.append(all_rows.filter((f"{relation.field.name}__pk__in", keys)))
        return Relation(relation, querysets, target, target.rows.has_label, origin)

    def _get_all_rows(self, model: type[Model]) -> QuerySet[Any]:
        return use_same_database(model._base_manager.all(), self.rows.queryset)


class QueryScopes:
    """One caller's scope on each model of a server, each built on first use."""

    def __init__(self, request: McpRequest, registry: ModelRegistry) -> None:
        self._request, self._registry = request, registry
        self._scopes: dict[ModelAdapter, QueryScope | None] = {}

    def get_scope(self, adapter: ModelAdapter) -> QueryScope | None:
        """Return the scope of an authorized model, inside its context. A view has none."""
        if adapter not in self._scopes:
            search = adapter.search
            rows = (
                search.get_scope(self._request) if isinstance(search, QuerySetOperation) else None
            )
            self._scopes[adapter] = QueryScope(self, adapter, rows) if rows else None
        return self._scopes[adapter]

    def find_related(self, origin: QueryScope, model: type[Model]) -> QueryScope | None:
        """Return the scope of `model`, if it is registered, switched on and visible."""
        adapter, request = self._registry.get_related_adapter(origin.adapter, model), self._request
        if not (adapter and (search := adapter.search)):
            return None

        def build_scope() -> None:
            if is_permitted(request, search):
                self.get_scope(adapter)

        if adapter not in self._scopes and request.mcp_disabled_keys.isdisjoint(search.keys):
            with skip_if_broken(request, adapter.name):
                search.run_in_context(request, None, build_scope)
        return self._scopes.setdefault(adapter, None)
