"""Prepares a queryset for aggregation, so that each object is counted once."""

from collections.abc import Sequence
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery

from mcp_pagination.pagination.errors import PaginationError
from mcp_pagination.pagination.orm.filtering import get_primary_keys
from mcp_pagination.pagination.orm.joins import has_to_many_join
from mcp_pagination.pagination.orm.ordering import get_group_columns, has_windows


class _GroupableSubquery(Subquery):
    def get_group_by_cols(self) -> list[Any]:
        return [self]  # Django would group by the correlated key, that is, by object.


def deduplicate_objects(
    queryset: QuerySet[Any], paths: Sequence[str]
) -> tuple[QuerySet[Any], dict[str, str]]:
    """Return a queryset with one SQL row per object, and the name of each path in it."""
    query = queryset.query
    if get_group_columns(query):
        raise PaginationError("The queryset is already grouped, so it cannot be summarized.")
    if extra_names := query.extra_select.keys() & paths:
        raise PaginationError(
            f"{min(extra_names)!r} comes from extra(), so it cannot be summarized."
        )
    is_derived_table = (
        query.combinator or query.is_sliced or query.distinct_fields or has_windows(query)
    )
    can_repeat_objects = query.distinct or query.group_by is not None or has_to_many_join(query)
    if not (is_derived_table or can_repeat_objects or query.has_select_fields):
        return queryset.order_by(), {path: path for path in paths}
    keys = get_primary_keys(queryset) if is_derived_table else queryset.order_by().values("pk")
    objects = queryset.model._base_manager.using(queryset.db).filter(pk__in=keys).order_by()
    names_by_path = {path: path for path in paths}
    for index, path in enumerate(paths):
        if path.partition("__")[0] in query.annotations:
            if is_derived_table:
                raise PaginationError(
                    f"{path!r} depends on other rows, so it cannot be summarized."
                )
            names_by_path[path] = f"mcp_field_{index}"
            value = queryset.filter(pk=OuterRef("pk")).order_by().values(path)[:1]
            objects = objects.annotate(**{names_by_path[path]: _GroupableSubquery(value)})
    return objects, names_by_path
