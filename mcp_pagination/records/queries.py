"""One query of a record tool on one model: its rows, their order and their columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from django.db.models import OrderBy, Q, QuerySet
from django.utils.text import smart_split, unescape_string_literal

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.operations import QuerySetOperation, RowSelection
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.exceptions import ToolError, suggest_names, truncate_repr
from mcp_pagination.pagination.orm.filtering import filter_queryset
from mcp_pagination.pagination.pages import fill_page
from mcp_pagination.pagination.quota import Owner
from mcp_pagination.pagination.segments import Segment
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.policies import Policy
from mcp_pagination.records.filters import FilterBuilder
from mcp_pagination.records.lookups import TEXT_FIELDS, get_lookups
from mcp_pagination.records.paths import FieldPath, UnknownPath, load_values, resolve_value_path
from mcp_pagination.records.registry import ModelRegistry
from mcp_pagination.records.relations import QueryScope, QueryScopes


class RecordQuery:
    """Splits a call's arguments between the model's own search and the app's conditions."""

    def __init__(
        self,
        request: McpRequest,
        registry: ModelRegistry,
        adapter: ModelAdapter,
        query: str = "",
        filters: Mapping[str, Any] | None = None,
    ) -> None:
        assert adapter.search
        self._request, self.adapter, self.search = request, adapter, adapter.search
        self.scope = request.mcp_cache.get_or_compute(QueryScopes, request, registry).get_scope(
            adapter
        )
        self.parser = request.mcp_cache.get_or_compute(self.search.get_argument_parser, request)
        self.condition, parameters = Q(), dict(filters or {})
        reserved_names = {self.parser.query_name, self.parser.ordering_name}
        if self.scope:
            builder = FilterBuilder(
                self.scope, self.parser.schema["properties"].keys() - reserved_names
            )
            self.condition, parameters = builder.build(parameters), builder.parameters
        for name, value in parameters.items():
            if value in (None, "", [], {}):  # The filter would be ignored.
                raise ToolError(f"The filter {truncate_repr(name)} cannot be {value!r}.")
        self._arguments, self._ordering = parameters, list[Any]()
        if query.strip():
            self._add_words(query)

    @property
    def has_own_search(self) -> bool:
        return self.parser.query_name in self.parser.schema["properties"]

    def get_text_paths(self) -> list[str]:
        """Return the text fields that `query` searches if the model has no search of its own."""
        names = self.scope.rows.get_field_names() if self.scope else ()
        matches = (self.scope and self.scope.rows.match_field([name]) for name in names)
        fields = (match[0] for match in matches if match and not match[0].is_relation)
        paths = (
            field.column.path
            for field in fields
            if isinstance(field.column.value_field, TEXT_FIELDS)
        )
        return list(dict.fromkeys(paths))

    def set_ordering(self, terms: Sequence[str]) -> None:
        """Order by fields, or by what the model's own search can order by."""
        name, own_ordering = self.parser.ordering_name, ",".join(terms)
        schema = self.parser.schema["properties"].get(name)
        try:
            if self.scope:
                self._ordering = [self._build_order_by(self.scope, term) for term in terms]
                return
        except UnknownPath as error:
            own_terms = schema.get("enum", ()) if schema else ()
            if own_ordering not in own_terms:
                other_names = [term for term in own_terms if term[0] != "-"]
                if terms[1:] and error.name in other_names:
                    raise ToolError(
                        f"{error.name!r} can only be the sole term of `ordering`."
                    ) from None
                raise ToolError(error.describe(other_names)) from None
        if not (name and schema):
            raise ToolError(f"{self.adapter.name} takes no `ordering`.")
        self._arguments[name] = own_ordering

    def create_segment(
        self,
        names: Sequence[str] | None,
        format_items: Callable[[list[Any]], list[Any]] = list,
    ) -> Segment:
        """Return the rows, each as a dict with the keys in `names`, or with the default columns."""
        own_columns = self.search.get_columns(self._request)
        paths = {
            name: path
            for name in names or own_columns
            if (path := self._find_path(name, own_columns))
        }
        aliases = {name: f"mcp_column_{index}" for index, name in enumerate(paths)}

        def add_path_values(items: list[Any]) -> list[Any]:
            for name, path in paths.items():
                assert self.scope
                values = [item.pop(aliases[name], None) for item in items]
                for item, value in zip(items, load_values(self.scope, path, values), strict=True):
                    item[name] = value
            return format_items(items)

        selection = RowSelection(
            [name for name in names or own_columns if name not in paths]
            if own_columns or names
            else None,
            add_path_values,
            self._apply_condition if self.condition else None,
            self._ordering,
            {aliases[name]: path.expression for name, path in paths.items()},
        )
        return self.search.create_segment(
            self._request, self.parser.parse(self._arguments), selection
        )

    def get_queryset(self) -> QuerySet[Any]:
        assert isinstance(self.search, QuerySetOperation)
        queryset = self.search.get_queryset(self._request, self.parser.parse(self._arguments))
        return filter_queryset(queryset, self._apply_condition) if self.condition else queryset

    def fetch_first(self, item_count: int, names: Sequence[str] | None) -> list[Any]:
        """Return the first items, without a cursor."""
        policy, store = Policy(page_size=item_count), ChunkStore(Owner(b""), b"")
        page = fill_page([self.create_segment(names)], None, policy, store)
        return msgspec.json.decode(page.json, type=list[Any])

    def _apply_condition(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(self.condition)

    def _add_words(self, query: str) -> None:
        if self.has_own_search:
            self._arguments[str(self.parser.query_name)] = query
        elif paths := self.get_text_paths():
            for word in split_words(query):
                self.condition &= Q(
                    *((f"{path}__icontains", word) for path in paths), _connector=Q.OR
                )
        else:
            raise ToolError(f"{self.adapter.name} takes no `query`. Use `filters`.")

    def _find_path(self, name: str, own_columns: Sequence[str]) -> FieldPath | None:
        """Return the path of a column, or None if the model's own search provides its value."""
        if not self.scope:
            if own_columns and name not in own_columns:
                raise ToolError(
                    f"Unknown field {truncate_repr(name)}. {suggest_names(name, own_columns)}"
                )
            return None
        try:
            path = resolve_value_path(self.scope, name)
        except ToolError as error:
            if name in own_columns or (name == "label" and self.scope.rows.has_label):
                return None
            if isinstance(error, UnknownPath):
                raise ToolError(error.describe(own_columns)) from None
            raise
        return None if name in own_columns and not path.relations else path

    @staticmethod
    def _build_order_by(scope: QueryScope, term: str) -> Any:
        path = resolve_value_path(scope, term.lstrip("+-"))
        if get_lookups(path.column.value_field) == ("isnull",):
            raise ToolError(f"The values of {path.text!r} have no order.")
        nulls_last = path.column.is_nullable or None
        return OrderBy(path.expression, descending=term[0] == "-", nulls_last=nulls_last)


def split_words(query: str) -> list[str]:
    """Return the words and the quoted phrases of a query, as the admin reads them."""
    return [
        unescape_string_literal(word) if len(word) > 1 and word[0] == word[-1] in "\"'" else word
        for word in smart_split(query)
    ]
