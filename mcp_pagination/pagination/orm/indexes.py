"""Compares an ordering with the indexes that its model declares."""

from functools import cache
from typing import Any, NamedTuple

from django.db.migrations.serializer import serializer_factory
from django.db.models import F, Field, Index, IntegerField, Model, OrderBy, UniqueConstraint
from django.db.models.expressions import Col
from django.db.models.lookups import Exact
from django.db.models.sql import Query

from mcp_pagination.pagination.orm.joins import iter_columns
from mcp_pagination.pagination.orm.keys import SortKey
from mcp_pagination.pagination.orm.ordering import Ordering


class _DeclaredIndex(NamedTuple):
    terms: list[OrderBy]
    is_unique: bool


@cache
def _get_declared_indexes(model: type[Model]) -> list[_DeclaredIndex]:
    meta = (model._meta.concrete_model or model)._meta
    declarations: list[tuple[Any, bool]] = [([field.name for field in meta.pk_fields], True)]
    for field in meta.local_concrete_fields:
        if field.unique or field.db_index:  # type: ignore[attr-defined]
            declarations.append(([field.name], field.unique))
    declarations += [(names, True) for names in meta.unique_together]
    for index in (*meta.indexes, *meta.constraints):
        if isinstance(index, Index | UniqueConstraint):
            is_unique = isinstance(index, UniqueConstraint) and index.condition is None
            declarations.append((index.fields or index.expressions, is_unique))
    return [
        _DeclaredIndex([_resolve_term(model, term) for term in terms], is_unique)
        for terms, is_unique in declarations
    ]


def _resolve_term(model: type[Model], term: Any) -> OrderBy:
    if isinstance(term, str):
        term = OrderBy(F(term.removeprefix("-")), descending=term.startswith("-"))
    order: OrderBy = term if isinstance(term, OrderBy) else term.asc()
    return order.resolve_expression(Query(model))


def _get_implicit_terms(model: type[Model], has_trailing_pk: bool) -> list[OrderBy]:
    """SQLite and InnoDB append the row's key to every index. An integer primary key is that key."""
    return (
        [_resolve_term(model, "pk")]
        if has_trailing_pk and isinstance(model._meta.pk, IntegerField)
        else []
    )


def should_split_into_ranges(ordering: Ordering) -> bool:
    """Return False if three or more range queries would each scan the whole table."""
    keys, first_expression = ordering.keys, ordering.keys[0].expression
    if len(keys) <= 2:
        return True
    return any(_can_be_indexed(column.target) for column in iter_columns(first_expression))


@cache
def _can_be_indexed(field: Field[Any, Any]) -> bool:
    terms = (term for index in _get_declared_indexes(field.model) for term in index.terms)
    is_declared = any(column.target == field for term in terms for column in iter_columns(term))
    return is_declared or not field.model._meta.managed


def get_unique_fields(model: type[Model]) -> set[Any]:
    """Return the fields that are part of a unique index of `model` or of its parents."""
    indexes = (
        index
        for owner in (model, *model._meta.all_parents)
        for index in _get_declared_indexes(owner)
        if index.is_unique
    )
    return {
        column.target for index in indexes for term in index.terms for column in iter_columns(term)
    }


def suggest_index(ordering: Ordering) -> str | None:
    """Return a suggestion if no declared index covers the first key of `ordering`."""
    query = ordering.query
    meta, keys = query.get_meta(), ordering.keys
    model: Any = meta.concrete_model
    first_column = next(iter_columns(keys[0].expression), None)
    has_trailing_pk = getattr(keys[-1].expression, "target", None) is meta.pk
    if first_column and first_column.target.model in meta.all_parents and has_trailing_pk:
        # An inherited column is in the parent's table, as is the key.
        model = first_column.target.model
        keys = [*keys[:-1], keys[-1]._replace(expression=model._meta.pk.cached_col)]
    equality_columns = [
        field.cached_col for field in get_equality_filters(query) if field.model is model
    ]
    keys = [key for key in keys if key.expression not in equality_columns]
    if not keys or any(
        _is_leading_key(index, keys[0], equality_columns, ordering, model)
        for index in _get_declared_indexes(model)
    ):
        return None
    tables = {column.alias for key in keys for column in iter_columns(key.expression)}
    is_computed_per_query = any(
        key.expression.contains_aggregate or key.expression.contains_subquery for key in keys
    )
    if is_computed_per_query or tables != {model._meta.db_table}:
        return (
            "No index can cover this ordering, because it has an aggregate or a subquery, or reads "
            "more than one table. Store the sort keys in one table."
        )

    can_order_nulls = ordering.dialect.indexes_null_placement
    names = [column.target.name for key in keys for column in iter_columns(key.expression)]
    prefix = [column.target.name for column in equality_columns]
    index_name = "_".join([model._meta.model_name[:10], *prefix, *names])[:26].rstrip("_") + "_idx"
    if all(
        isinstance(key.expression, Col) and not (key.has_nulls_modifier and can_order_nulls)
        for key in keys
    ):
        terms = [
            f"-{name}" if key.descending else name for key, name in zip(keys, names, strict=True)
        ]
        columns = f"fields={prefix + terms!r}"
    else:
        columns = ", ".join(
            [*map(repr, prefix), *(_format_index_expression(key, can_order_nulls) for key in keys)]
        )
    return f"Add models.Index({columns}, name={index_name!r}) to {model.__name__}.Meta.indexes."


def get_equality_filters(query: Query) -> dict[Any, Any]:
    """Return the `exact` lookups on the query's base table, by field."""
    conditions: list[Any] = query.where.children
    if query.where.connector != "AND" or query.where.negated:
        return {}
    return {
        condition.lhs.target: condition
        for condition in conditions
        if isinstance(condition, Exact)
        and condition.rhs_is_direct_value()
        and isinstance(condition.lhs, Col)
        if condition.lhs.alias == query.get_meta().db_table
    }


@cache
def get_index_prefix(
    equality_fields: frozenset[Any], first_field: Field[Any, Any], has_trailing_pk: bool
) -> list[tuple[Any, bool]]:
    """Return the longest index prefix of `equality_fields` that directly precedes `first_field`.

    Each field is paired with whether its direction is opposite to that of `first_field`.
    """
    prefixes: list[list[tuple[Any, bool]]] = [[]]
    for index in _get_declared_indexes(first_field.model):
        terms = [*index.terms, *_get_implicit_terms(first_field.model, has_trailing_pk)]
        fields = [getattr(term.expression, "target", None) for term in terms]
        if first_field in fields and equality_fields.issuperset(
            prefix := fields[: fields.index(first_field)]
        ):
            is_descending = terms[len(prefix)].descending
            prefixes.append(
                [
                    (field, term.descending != is_descending)
                    for field, term in zip(prefix, terms, strict=False)
                ]
            )
    return max(prefixes, key=len)


def _is_leading_key(
    index: _DeclaredIndex,
    key: SortKey,
    equality_columns: list[Col],
    ordering: Ordering,
    model: type[Model],
) -> bool:
    """Return whether `index` starts with `key`, ignoring `equality_columns`."""
    terms = [term for term in index.terms if term.expression not in equality_columns]
    terms += _get_implicit_terms(model, ordering.dialect.ends_indexes_with_key)
    compile_expression = Query(model).get_compiler(connection=ordering.dialect.connection).compile
    if not terms:
        return False
    sql, params = compile_expression(terms[0].expression)
    if key.sql not in (sql, f"({sql})") or tuple(params) != key.params:
        return False
    return (
        not ordering.dialect.indexes_null_placement
        or _has_nulls_modifier(terms[0]) == key.has_nulls_modifier
    )


def _has_nulls_modifier(term: OrderBy) -> bool:
    return bool(term.nulls_last if term.descending else term.nulls_first)


def _format_index_expression(key: SortKey, can_order_nulls: bool) -> str:
    expression = key.expression
    code = (
        f"models.F({expression.target.name!r})"
        if isinstance(expression, Col)
        else serializer_factory(_to_serializable_expression(expression)).serialize()[0]
    )
    nulls = "nulls_first=True" if key.nulls_first else "nulls_last=True"
    direction = "desc" if key.descending else "asc"
    return f"{code}.{direction}({nulls if key.has_nulls_modifier and can_order_nulls else ''})"


def _to_serializable_expression(expression: Any) -> Any:
    """Replace `Col` with `F`, so that a transform such as `created__date` can be serialized."""
    if isinstance(expression, Col):
        return F(expression.target.name)
    if not hasattr(expression, "deconstruct") or not hasattr(expression, "flatten"):
        return expression
    _, args, kwargs = expression.deconstruct()
    return type(expression)(*map(_to_serializable_expression, args), **kwargs)
