"""Checks of a source's attributes that inspect only its class."""

import codecs
import inspect
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from django.utils.functional import Promise

from mcp_pagination.catalog.access import normalize_permissions
from mcp_pagination.catalog.sources.base import Source
from mcp_pagination.catalog.sources.bound import BoundSource
from mcp_pagination.pagination.orm.indexes import get_unique_fields

_FORMAT_ATTRIBUTES = ("uri", "name", "title", "description", "text", "mime_type")


def get_errors(source: Any) -> Iterator[str]:
    if not hasattr(source, "model"):
        yield "The source needs a `model`."
    for name in _FORMAT_ATTRIBUTES:
        if not isinstance(getattr(source, name, None), str | Promise | None):
            yield (
                f"`{name}` must be a format string, such as '{{title}}', "
                f"not {getattr(source, name)!r}."
            )
    orderings = source.orderings
    if not isinstance(orderings, Mapping) or not all(
        _is_list(ordering) for ordering in orderings.values()
    ):
        yield f"`orderings` must name lists, as in {{'newest': ['-published']}}, not {orderings!r}."
    if source.stable_fields != "__all__" and not _is_list(source.stable_fields):
        yield (
            "`stable_fields` must be a list of ORM paths or '__all__', "
            f"not {source.stable_fields!r}."
        )
    for name in ("search_fields", "fields"):
        paths = getattr(source, name, ())
        if not _is_list(paths) or not all(isinstance(path, str) for path in paths):
            yield f"`{name}` must be a list of ORM paths, not {paths!r}."
    try:
        codecs.lookup(encoding := getattr(source, "legacy_encoding", "utf-8"))
    except LookupError, TypeError:
        yield f"`legacy_encoding` must name an encoding, such as 'cp1252', not {encoding!r}."
    try:
        inspect.signature(source.get_queryset).bind("request")
    except TypeError:
        yield "get_queryset() must take the request."


def get_warnings(bound_source: BoundSource[Any, Any]) -> Iterator[str]:
    source = bound_source.source
    builtin_base = next(
        base for base in type(source).__mro__ if base.__module__ == Source.__module__
    )
    known_names = [name for name in (*dir(builtin_base), "uri") if not name.startswith("_")]
    for name, value in vars(type(source)).items():
        is_unknown = name not in known_names and not name.startswith("_") and not callable(value)
        if is_unknown and (close_matches := get_close_matches(name, known_names, 1, 0.9)):
            yield f"`{name}` is not an attribute of a source. Did you mean `{close_matches[0]}`?"
    fields = {field.name: field for field in source.model._meta.concrete_fields}
    for name in _FORMAT_ATTRIBUTES:
        if (value := getattr(source, name, None)) in fields:
            yield f"`{name}` is the literal {value!r} for every row. Did you mean '{{{value}}}'?"
    template_fields = [fields.get(path) for path in bound_source.name_template.paths]
    if (
        template_fields
        and None not in template_fields
        and get_unique_fields(source.model).isdisjoint(template_fields)
    ):
        yield (
            f"{bound_source.name_template.template!r} may not be unique, and rows with the same "
            "value cannot be fetched. Add the primary key to it, or a unique constraint to the "
            "model."
        )


def get_permission_warnings(owner: Any) -> Iterator[str]:
    for permission in normalize_permissions(owner.permission_required):
        if "." not in permission:
            yield f"The permission {permission!r} lacks its app label, as in 'news.view_article'."


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)
