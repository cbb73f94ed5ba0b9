"""A registered source: lists its rows, and looks up a row by its name or URI."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.db import Error as DatabaseError
from django.db.models import Manager, QuerySet

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.handlers import CallableWrapper, reraise_does_not_exist
from mcp_pagination.catalog.items import PermissionSpec
from mcp_pagination.catalog.sources.base import Source
from mcp_pagination.catalog.sources.formats import Columns, Format
from mcp_pagination.catalog.sources.matching import filter_candidates
from mcp_pagination.catalog.sources.name_templates import NameTemplate
from mcp_pagination.exceptions import ToolError
from mcp_pagination.pagination.orm import querysets
from mcp_pagination.pagination.orm.filtering import Filter, filter_queryset
from mcp_pagination.pagination.paginators import create_paginator
from mcp_pagination.pagination.paginators.base import BasePaginator, Row
from mcp_pagination.pagination.segments import ItemSizeEstimator, RowSegment
from mcp_pagination.signals import logger
from mcp_pagination.utils.json import drop_none_values, encode_lines

type ReservedNamesGetter = Callable[[NameTemplate, Sequence[str | None]], Collection[str]]
"""Returns those of a source's names or URIs that belong to registered functions."""

_WIRE_NAMES = {
    "mime_type": "mimeType",
    "input_schema": "inputSchema",
    "output_schema": "outputSchema",
}
_SPECIAL_KEYS = frozenset({"uri", "name", *_WIRE_NAMES})


class Formats(NamedTuple):
    """A source's format strings, in one language."""

    name_template: NameTemplate
    labels: dict[str, Format]
    text: Format | None
    list_paths: list[str]
    """The ORM paths that a list selects."""


class MatchedRow(NamedTuple):
    values: Mapping[str, Any]
    """The row's values, by ORM path."""
    obj: Any
    """The instance, if a hook needs one."""
    entry: dict[str, Any]
    """The row's list entry."""


class ExtraColumns(NamedTuple):
    """ORM paths to select in addition to a list's, and the callback that builds the items."""

    paths: Sequence[str]
    build_items: Callable[[list[Any], list[Row], dict[str, int]], list[Any]]
    """Takes each row's entry or None, the rows, and the column index of each path."""
    encode: Callable[[list[Any]], bytes] = encode_lines


class BoundSource[S: Source, T](ABC):
    """The base class of bound resource, prompt and tool sources. `T` is a row's item type."""

    identifier_attribute: ClassVar[str] = "name"
    template_class: ClassVar[type[NameTemplate]] = NameTemplate
    label_attributes: ClassVar[tuple[str, ...]] = ("title", "description")
    hook_argument_count: ClassVar[int]
    hook_name: ClassVar[str]
    """The name of the source's method that reads, renders or calls one row."""

    def __init__(self, source: S, get_reserved_names: ReservedNamesGetter) -> None:
        self.source, self.key, self._get_reserved_names = source, source.key, get_reserved_names
        self.permission_spec: PermissionSpec = source
        self.keys: Sequence[str] = ()
        self._size_estimator = ItemSizeEstimator()
        self._get_name_template = lru_cache(maxsize=64)(self.template_class)
        self._get_formats = lru_cache(maxsize=64)(self._parse_formats)

    def __str__(self) -> str:
        return type(self.source).__name__

    @cached_property
    def handler(self) -> CallableWrapper:
        return CallableWrapper(getattr(self.source, self.hook_name), self.hook_argument_count)

    @property
    def docstring(self) -> str:
        return str(self.source.__doc__ or "").strip()

    def has_override(self, hook_name: str) -> bool:
        """Hooks take instances, which cost more than columns, so only overrides are called."""
        return bool(getattr(type(self.source), hook_name).__module__ != Source.__module__)

    @property
    def needs_object(self) -> bool:
        """Whether reading, rendering or calling a row requires its model instance."""
        return self.has_override(self.hook_name)

    @property
    def name_template(self) -> NameTemplate:
        """The format of each row's name or URI."""
        if not (template := getattr(self.source, self.identifier_attribute, None)):
            raise ImproperlyConfigured(f"{self} needs a `{self.identifier_attribute}`.")
        return self._get_name_template(str(template))

    @property
    def formats(self) -> Formats:
        """The format strings in the current language, as any of them may be lazy."""
        names = (self.identifier_attribute, "text", *self.label_attributes)
        return self._get_formats(*(str(getattr(self.source, name, "") or "") for name in names))

    def _parse_formats(self, identifier: str, text: str, *labels: str) -> Formats:
        named_labels = zip(self.label_attributes, labels, strict=True)
        label_formats = {name: Format(label) for name, label in named_labels if label}
        name_template, text_format = self.name_template, Format(text) if text else None
        paths = [
            path
            for format_string in (name_template, *label_formats.values())
            for path in format_string.paths
        ]
        paths += self.get_extra_list_paths(text_format)
        return Formats(name_template, label_formats, text_format, list(dict.fromkeys(paths)))

    def get_extra_list_paths(self, text: Format | None) -> list[str]:
        return []

    def get_detail_paths(self) -> list[str]:
        """Return the ORM paths to select for reading, rendering or calling one row."""
        formats = self.formats
        text_paths = formats.text.paths if formats.text else []
        return list(dict.fromkeys([*formats.list_paths, *text_paths]))

    def get_queryset(self, request: McpRequest, ordering: str | None = None) -> QuerySet[Any]:
        """Return the caller's queryset, in the declared `ordering` or else in its original one."""
        with reraise_does_not_exist(f"{self}.get_queryset"):
            queryset: Any = self.source.get_queryset(request)
        if not isinstance(queryset, QuerySet | Manager):
            raise ImproperlyConfigured(
                f"{self}.get_queryset() must return a queryset, not {type(queryset).__name__}."
            )
        return self.apply_ordering(
            queryset.all() if isinstance(queryset, Manager) else queryset, ordering
        )

    def apply_ordering(self, queryset: QuerySet[Any], ordering: str | None) -> QuerySet[Any]:
        if ordering is None:
            return querysets.clear_default_ordering(queryset)
        if querysets.is_order_dependent(queryset):
            raise ImproperlyConfigured(
                f"{self} has `orderings`, but {ordering!r} cannot be applied, because the "
                "queryset's order determines which rows it returns."
            )
        return querysets.apply_ordering(queryset, self.source.orderings[ordering])

    def create_segment(
        self,
        request: McpRequest,
        preferred_ordering: str | None,
        row_filter: Filter | None = None,
        extra_columns: ExtraColumns | None = None,
        ordering_terms: Sequence[Any] = (),
    ) -> RowSegment:
        """Return the caller's rows as a segment. A cursor may be in any declared ordering.

        `ordering_terms` are arguments for `order_by()`, which replace the declared ordering.
        """
        formats, has_describe_hook = self.formats, self.has_override("describe")
        paths = formats.list_paths
        paths = list(dict.fromkeys([*paths, *extra_columns.paths])) if extra_columns else paths

        def open_paginator(ordering: str | None) -> BasePaginator:
            queryset = self.get_queryset(request, ordering)
            if ordering_terms:
                if querysets.is_order_dependent(queryset):
                    raise ToolError("ordering: these rows have a fixed order.")
                queryset = querysets.apply_ordering(queryset, ordering_terms)
            return create_paginator(
                filter_queryset(queryset, row_filter) if row_filter else queryset,
                paths,
                with_objects=has_describe_hook,
                stable_fields=self.source.stable_fields,
            )

        def serialize_rows(rows: list[Row]) -> list[Any]:
            columns = [
                [row[index] for row in rows] for index in range(len(paths) + has_describe_hook)
            ]
            entries = self._render_entries(
                formats,
                dict(zip(paths, columns, strict=False)),
                columns[-1] if has_describe_hook else [None] * len(rows),
                partial(request.mcp_call.record_skipped_item, self.key),
            )
            if extra_columns is None:
                return entries
            column_indexes = {path: paths.index(path) for path in extra_columns.paths}
            return extra_columns.build_items(self.as_dicts(entries), rows, column_indexes)

        orderings = sorted(self.source.orderings, key=lambda name: name != preferred_ordering)
        encode = extra_columns.encode if extra_columns else encode_lines
        return RowSegment(
            self.key,
            orderings or [None],
            open_paginator,
            serialize_rows,
            self._size_estimator,
            encode,
        )

    def _render_entries(
        self,
        formats: Formats,
        columns: Columns,
        objects: Sequence[Any],
        record_skipped: Callable[[str | None, str], None],
    ) -> list[Any]:
        """Return each row's entry in the list, or None where clients could not use the row."""
        identifiers = formats.name_template.render(columns, len(objects))
        labels = {
            name: _replace_empty_with_none(label.render(columns, len(objects)))
            for name, label in formats.labels.items()
        }
        entries = self.build_entries(identifiers, labels, columns)
        if self.has_override("describe"):
            entries = list(
                map(self._apply_describe_hook, self.as_dicts(entries), objects, strict=True)
            )
        for index, reason in self.iter_invalid_entries(identifiers, entries):
            if entries[index] is not None:
                record_skipped(identifiers[index], reason)
                entries[index] = None
        return entries

    def as_dicts(self, entries: list[Any]) -> list[Any]:
        """Return entries as dicts, for a subclass that builds them as a faster type."""
        return entries

    def build_entries(
        self, identifiers: Sequence[str | None], labels: Columns, columns: Columns
    ) -> list[Any]:
        """Return an entry for each row, from its rendered columns."""
        entries: list[dict[str, str | None]] = [{"name": name} for name in identifiers]
        for key, texts in labels.items():
            for entry, text in zip(entries, texts, strict=True):
                if text is not None:
                    entry[key] = text
        return entries

    def iter_invalid_entries(
        self, identifiers: Sequence[str | None], entries: list[Any]
    ) -> Iterator[tuple[int, str]]:
        """Yield the index of each row that clients could not use, and the reason."""
        reserved_names = self._get_reserved_names(self.name_template, identifiers)
        if reserved_names or not all(identifiers):
            for index, identifier in enumerate(identifiers):
                if not identifier:
                    yield index, f"its {self.identifier_attribute} is empty or has a NULL field"
                elif identifier in reserved_names:
                    yield index, f"a function has the same {self.identifier_attribute}"

    def _apply_describe_hook(self, entry: dict[str, Any], obj: Any) -> dict[str, Any]:
        try:
            extra_fields = self.source.describe(obj)
        except DatabaseError:
            raise
        except Exception:
            # One failing row, such as one whose file is missing, must not hide the rows after it.
            logger.exception(
                "%s.describe() failed for %.200r", self, entry[self.identifier_attribute]
            )
            return entry
        if _SPECIAL_KEYS.isdisjoint(extra_fields) and None not in extra_fields.values():
            entry.update(extra_fields)
            return entry
        for key, value in extra_fields.items():
            if key in ("uri", "name"):
                raise ImproperlyConfigured(f"{self}.describe() cannot set {key!r}.")
            entry[_WIRE_NAMES.get(key, key)] = value
        return drop_none_values(**entry)

    def matches_template(self, identifier: str) -> bool:
        """Return whether `identifier` matches `name_template`. This runs no query."""
        try:
            return self.name_template.matches(identifier)
        except ImproperlyConfigured:
            logger.exception("%s is skipped, because its format strings are invalid", self)
            return False

    def find(self, request: McpRequest, identifier: str) -> Iterable[T]:
        """Return at most two of the caller's items whose name or URI is exactly `identifier`."""
        formats, paths = self.formats, self.get_detail_paths()
        queryset = filter_candidates(
            self.get_queryset(request), list(formats.name_template.iter_matches(identifier))
        )
        if queryset is None:
            return []
        needs_object = self.needs_object or self.has_override("describe")
        paginator = create_paginator(
            queryset if querysets.is_order_dependent(queryset) else queryset.order_by(),
            paths,
            with_objects=needs_object,
        )

        def iter_matched_rows() -> Iterator[MatchedRow]:
            for row in paginator.iter_rows(20):
                values = dict(zip(paths, row, strict=False))
                obj = row[len(paths)] if needs_object else None
                # Collations compare loosely: in MariaDB, "ABC " equals "abc".
                if formats.name_template.render_one(values) == identifier:
                    columns = {path: [values[path]] for path in formats.list_paths}
                    (entry,) = self.as_dicts(
                        self._render_entries(formats, columns, [obj], lambda *_: None)
                    )
                    if entry is not None:
                        yield MatchedRow(values, obj, entry)

        return [self.create_item(row) for row in islice(iter_matched_rows(), 2)]

    @abstractmethod
    def create_item(self, row: MatchedRow) -> T: ...


def _replace_empty_with_none(texts: Sequence[str | None]) -> Sequence[str | None]:
    return texts if all(texts) else [text or None for text in texts]
