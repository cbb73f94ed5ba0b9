"""The operations on a model's rows. Per-model tools and record tools both call these."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple, cast

from django.db.models import QuerySet
from django.http import HttpRequest

from mcp_pagination.adapters.changes import WriteResult
from mcp_pagination.adapters.scopes import RowScope
from mcp_pagination.adapters.url_rules import (
    DeniedByMiddleware,
    has_custom_middleware,
    run_in_middleware,
)
from mcp_pagination.catalog.content import Content, Text
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import PermissionSpec
from mcp_pagination.pagination.orm.filtering import Filter
from mcp_pagination.pagination.orm.querysets import Column
from mcp_pagination.pagination.segments import Segment
from mcp_pagination.schemas.arguments import ArgumentParser, BaseSchemaParser, SchemaArgumentParser
from mcp_pagination.schemas.base import Schema, build_object_schema
from mcp_pagination.utils.json import encode

_WITHHELD_RESULT = {
    "content": [Text("Done, and committed. The site's middleware then withheld the response.")]
}


class Operation[V = Any](ABC):
    """A search, a read, a write or an action, with its permission and its parser of a `V`."""

    verb: str
    method = "get"
    """The closest HTTP method. Any other than "get" may write."""
    permission_required: str | Sequence[str] = ()
    keys: Sequence[str] = ()
    """The keys of the switches that disable it."""
    has_url_rules = False
    """Whether custom middleware, if there is any, runs for the URL of the admin or view."""

    @property
    def is_read_only(self) -> bool:
        return self.method == "get"

    @property
    def permission_spec(self) -> PermissionSpec:
        return self

    @property
    def uses_subrequest(self) -> bool:
        return has_custom_middleware() and self.has_url_rules

    @property
    def subrequest_key(self) -> object:
        """Operations with the same key have their permissions checked at the same URL."""
        return self

    def get_configuration_errors(self) -> Iterable[str]:
        """Return the errors that make the operation unusable."""
        return ()

    def get_warnings(self) -> Iterable[tuple[str, str]]:
        """Return the id and the message of each warning for the system checks."""
        return ()

    def has_permission(self, request: McpRequest) -> bool:
        if error := self._get_configuration_error(request):
            request.mcp_call.record_skipped_item("", str(self), error)
            return False
        try:
            return self.run_in_context(request, None, partial(self.is_allowed, request))
        except DeniedByMiddleware:
            return False

    def run_in_context[T](
        self,
        request: McpRequest,
        arguments: Mapping[str, Any] | None,
        callback: Callable[[], T],
    ) -> T:
        """Call `callback` inside the middleware for the URL that `arguments` select.

        `arguments` is None if `callback` only checks permissions or builds a schema.
        """
        is_active = arguments is None and request.mcp_call.subrequest_key is self.subrequest_key
        if is_active or not self.uses_subrequest or self._get_configuration_error(request):
            return callback()
        target = self.build_target_request(request, arguments)
        is_write = arguments is not None and not self.is_read_only
        try:
            return run_in_middleware(
                request,
                target,
                callback,
                key=self.subrequest_key,
                rollback=arguments is None,
                committed_result=cast("T", _WITHHELD_RESULT) if is_write else None,
            )
        except DeniedByMiddleware as denial:
            reason = f"middleware returned {denial.status} for {target.method}. See `url_rules`."
            request.mcp_call.record_skipped_item("", target.path, reason)
            raise

    def build_target_request(
        self, request: McpRequest, arguments: Mapping[str, Any] | None
    ) -> HttpRequest:
        """Return a request with the call's method and URL, if the operation `has_url_rules`."""
        raise NotImplementedError

    @abstractmethod
    def is_allowed(self, request: McpRequest) -> bool:
        """Return whether the caller may use it on any row. A call checks the specific row."""

    @abstractmethod
    def get_description(self, request: McpRequest) -> str:
        """Return the description of its per-model tool."""

    @abstractmethod
    def get_argument_parser(self, request: McpRequest) -> ArgumentParser[V]: ...

    def build_id_arguments(self, request: McpRequest, record_id: Any) -> dict[str, Any]:
        """Return the raw arguments that select the row with this id."""
        return {"id": record_id}

    def get_record_id(self, request: McpRequest, arguments: Mapping[str, Any]) -> Any:
        """Return the id of the row that the raw arguments select."""
        return arguments.get("id")

    def get_result_schema(self, request: McpRequest) -> Schema:
        """Return the schema of one row in a result, or {} if it is unknown."""
        return {}

    def _get_configuration_error(self, request: McpRequest) -> str | None:
        return request.mcp_cache.get_or_compute(_find_configuration_error, self)


def _find_configuration_error(operation: Operation) -> str | None:
    return next(iter(operation.get_configuration_errors()), None)


class FilterParser[V](BaseSchemaParser[V]):
    """Parses the arguments that select a search's rows."""

    query_name: str | None = "query"
    ordering_name: str | None = "ordering"


@dataclass(frozen=True)
class RowSelection:
    """What a search returns. All but `fields` and `format_items` need a `RowScope`."""

    fields: Sequence[str] | None = None
    """The columns to return, or None for all of them."""
    format_items: Callable[[list[Any]], list[Any]] = list
    """Converts a batch of items. It keeps each None, which is a row to omit."""
    filter: Filter | None = None
    ordering: Sequence[Any] = ()
    """Arguments for `order_by()`, which replace the search's own ordering."""
    expressions: Mapping[str, Any] = field(default_factory=dict)
    """Annotations, whose values each item has under the same names."""


class SearchOperation[V = Any](Operation[V]):
    verb = "search"
    id_column = "id"
    """The column whose value identifies a row in a read."""

    @abstractmethod
    def get_argument_parser(self, request: McpRequest) -> FilterParser[V]: ...

    @abstractmethod
    def get_columns(self, request: McpRequest) -> Sequence[str]:
        """Return the keys of an item, or nothing if they are not known in advance."""

    @abstractmethod
    def create_segment(self, request: McpRequest, arguments: V, selection: RowSelection) -> Segment:
        """Return the rows that match `arguments`."""


class QuerySetOperation[V = Any](SearchOperation[V]):
    """A search whose queryset the app may filter, order and aggregate itself."""

    @abstractmethod
    def get_scope(self, request: McpRequest) -> RowScope: ...

    @abstractmethod
    def get_filter_parser(self, request: McpRequest, properties: Schema) -> FilterParser[V]:
        """Return a parser of `query`, the filters and `properties`, with no ordering."""

    @abstractmethod
    def get_queryset(self, request: McpRequest, arguments: V) -> QuerySet[Any]:
        """Return the rows that match `arguments`."""

    @abstractmethod
    def get_summary_columns(self, request: McpRequest) -> Mapping[str, Column]:
        """Return the columns that `summarize_<key>` offers."""

    @abstractmethod
    def get_summary_description(self) -> str: ...

    def get_summary_warnings(self) -> Iterable[tuple[str, str]]:
        """Return the warnings about `summarize_<key>`."""
        return ()

    def get_scope_warnings(self) -> Iterable[tuple[str, str]]:
        """Return the warnings about what the record tools can filter by."""
        return ()


class Record(NamedTuple):
    """One row, as a read returns it."""

    values: Any = None
    title: str | None = None
    stable_values: Any = None
    """`values` without those that are computed or belong to other rows, if these are known."""
    blocks: list[Content] | None = None
    """A file or a text, in place of `values`."""
    notices: Sequence[Content] = ()

    @property
    def json_values(self) -> Any:
        """`values`, or for a text or a file, an object with the one key `text`."""
        if self.blocks is None:
            return self.values
        blocks = [*self.blocks, *self.notices]
        texts = (block.text if isinstance(block, Text) else "[A binary file.]" for block in blocks)
        return {"text": "\n\n".join(texts)}

    @property
    def etag(self) -> str:
        data = self.blocks or (self.values if self.stable_values is None else self.stable_values)
        return blake2b(encode(data), digest_size=8).hexdigest()


class ReadOperation[V = Any](Operation[V]):
    verb = "read"

    @abstractmethod
    def read(self, request: McpRequest, arguments: V) -> Record: ...

    def read_by_id(self, request: McpRequest, record_id: Any) -> Record:
        """Read one row, inside the middleware for its own URL."""
        raw_arguments = self.build_id_arguments(request, record_id)
        return self.run_in_context(
            request,
            raw_arguments,
            lambda: self.read(request, self.get_argument_parser(request).parse(raw_arguments)),
        )

    @abstractmethod
    def get_url(self, request: McpRequest, record_id: Any) -> str:
        """Return the absolute URL at which a person can open the row."""


class WriteOperation[V = Any](Operation[V]):
    method = "post"
    selection: str | None = "id"
    """For an action, the argument that selects its rows: "id", "ids" or None."""
    has_result_envelope = False
    """Whether the result of a create or an update is the app's own object, with an `id`."""
    has_savepoint = False
    """Whether a write that validation rejects leaves the enclosing transaction usable."""

    @abstractmethod
    def write(self, request: McpRequest, arguments: V, *, is_dry_run: bool = False) -> WriteResult:
        """Run the write inside the call's transaction. A dry run validates it and stops."""

    @abstractmethod
    def lock_rows(self, request: McpRequest, ids: Sequence[Any]) -> Collection[str]:
        """Lock the caller's rows with these ids, in key order. Return the ids that were found."""

    @abstractmethod
    def get_dry_run_obstacle(self) -> str | None:
        """Return why a dry run could have side effects, or None if it has none."""

    def create_writer(self, request: McpRequest, ids: Sequence[Any]) -> BatchWriter:
        """Return the writer of one batch, whose rows with these `ids` are already locked."""
        return BatchWriter(self, request)

    def get_summary(self, request: McpRequest) -> str:
        """Return what an action does, without referring to a per-model tool."""
        return self.get_description(request)

    def is_deleted(self, record_id: Any) -> bool:
        """Return whether a row that `lock_rows()` found no longer exists."""
        return False

    def has_field(self, name: str) -> bool:
        """Return whether the model has a field of this name, which then hides an option."""
        return False

    def complete_arguments(
        self, request: McpRequest, raw_arguments: dict[str, Any]
    ) -> dict[str, Any]:
        """Add the stored values that an update requires although they do not change."""
        return raw_arguments


class BatchWriter:
    """Writes the records of one batch. A subclass shares work between them."""

    def __init__(self, operation: WriteOperation, request: McpRequest) -> None:
        self.operation, self.request = operation, request

    def write(self, arguments: Any, *, is_dry_run: bool) -> WriteResult:
        return self.operation.write(self.request, arguments, is_dry_run=is_dry_run)

    def finish(self) -> None:
        """Complete the writes and their results, after all have succeeded."""


def parse_path_arguments(schemas: Schema, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated path parameters, which are the `arguments` named in `schemas`."""
    raw_arguments = {name: arguments[name] for name in schemas if name in arguments}
    return SchemaArgumentParser(build_object_schema(schemas, list(schemas))).parse(raw_arguments)
