"""The classes that a project subclasses to expose a model's rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from django.db.models import Model, QuerySet

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.options import AnyText
from mcp_pagination.utils.parsing import to_snake_case


class Source(ABC):
    """The base class of all sources. One instance serves every request, so keep no state on it.

    A *format string* names ORM paths or annotations in braces, as in "{author__name}: {title}".
    It may be lazy, and is then translated for each request.
    """

    model: ClassVar[type[Model]]
    """The model of the rows."""

    key: ClassVar[str]
    """Identifies the source in the admin, in cursors and in its tools.

    By default it is the class's name in snake case.
    """

    name: ClassVar[AnyText | None] = None
    """A format string for each row's name. A tool or a prompt is looked up by it."""

    title: ClassVar[AnyText | None] = None
    """A format string for a human-readable name."""

    description: ClassVar[AnyText | None] = None
    """A format string for each row's description, which the model reads."""

    orderings: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """Named lists of `order_by()` terms, as in `{"newest": ["-published"]}`.

    The first is the default, and the admin can choose another. If it is empty, rows are ordered by
    the `order_by()` of `get_queryset()`, or else by primary key.
    """

    stable_fields: ClassVar[Sequence[str] | Literal["__all__"]] = ()
    """The ORM paths of columns that never change once a row exists, or "__all__".

    An ordering by these and the primary key uses keyset pagination, which stores nothing. Any
    other ordering uses a snapshot. If such a column does change, a walk in progress can miss or
    repeat that row.
    """

    listed: ClassVar[bool] = True
    """If False, the list omits the rows. Reads, calls and searches still find them."""

    permission_required: ClassVar[str | Sequence[str]] = ()
    """A Django permission, or a list of them, that a caller must hold to use the source."""

    notify: ClassVar[bool] = False
    """If True, subscribed clients are notified when a save or a delete of a row commits.

    For bulk writes, which send no signal, call `server.notify()`.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "key" not in vars(cls):
            cls.key = to_snake_case(cls.__name__)

    @abstractmethod
    def get_queryset(self, request: McpRequest) -> QuerySet[Any]:
        """Return the rows that this caller may list, search, read and call.

        It is called on every request. A row outside the queryset is treated as nonexistent.
        """

    def has_permission(self, request: McpRequest) -> bool:
        """Return whether the caller may use the source, in addition to `permission_required`."""
        return True

    def get_tenant(self, obj: Any) -> Any:
        """Return the only tenant whose subscribers are notified when `obj` changes.

        It must match the tenant of their requests: from `CURSOR_SCOPE`, `request.tenant` or the
        endpoint's URL. None means the tenant of the MCP call or the schema that made the change,
        or else all tenants.
        """
        return None

    def describe(self, obj: Any) -> Mapping[str, Any]:
        """Return additional keys for the row's entry in its list, by their MCP names.

        Overriding it makes each page build model instances. It cannot set `uri` or `name`.
        """
        return {}


class ResourceSource(Source):
    """Exposes rows as resources. Subclass it, and decorate the class with `server.register`.

    It needs `model`, `uri`, `get_queryset()`, and one of `text`, `file`, `serializer` and `read()`.
    The class's docstring describes its URI template and its search tool.
    """

    uri: ClassVar[str]
    """A format string for each row's URI, as in "news://articles/{id}".

    A read parses the URI with it to find the row. Values are percent-encoded; `{+path}` keeps
    slashes.
    """

    mime_type: ClassVar[str | None] = None
    """A format string for the MIME type of the contents."""

    text: ClassVar[AnyText | None] = None
    """A format string for the contents."""

    file: ClassVar[str | None] = None
    """The ORM path of a `FileField` that holds the contents."""

    max_file_bytes: ClassVar[int] = 10 * 1024 * 1024
    """A read of a larger file is rejected."""

    legacy_encoding: ClassVar[str] = "cp1252"
    """The encoding in which `read_<key>` reads a text file that is not in Unicode."""

    search_fields: ClassVar[Sequence[str]] = ()
    """As on a `ModelAdmin`. This, or any filter, adds the tools `search_<key>` and `read_<key>`."""

    track_changes: ClassVar[bool] = False
    """If True, `search_<key>` takes `track_changes`, with which a client can request a delta."""

    filterset_fields: ClassVar[Sequence[str] | Mapping[str, Sequence[str]]] = ()
    """Fields, or fields with their lookups, that the search tool filters by with django-filter."""

    filterset_class: ClassVar[Any] = None
    """A django-filter `FilterSet`, in place of `filterset_fields`. It is built for each request."""

    fields: ClassVar[Sequence[str]] = ()
    """The ORM paths or annotations that a search returns, and that a caller may select from.

    A searchable source that has them also gains `summarize_<key>`, which groups by them and
    aggregates them.
    """

    serializer: ClassVar[Any] = None
    """A DRF serializer whose data `read_<key>` returns as structured content.

    It is also the resource's contents, as JSON, if `read()`, `file` and `text` provide none.
    """

    def read(self, request: McpRequest, obj: Any) -> Any:
        """Return a row's contents: text, bytes, data for JSON, or one or more `ResourceContents`.

        Return None to fall back to `text` or `file`.
        """
        return None


class PromptSource(Source):
    """Exposes rows as prompts. Subclass it, and decorate the class with `server.register`.

    It needs `model`, `name`, `get_queryset()`, and `text` or `render()`.
    """

    text: ClassVar[AnyText | None] = None
    """A format string for the prompt. Each `{{ word }}` in a row's text is a required argument."""

    completions: ClassVar[Mapping[str, str]] = {}
    """For each argument, the ORM path whose values complete it."""

    def render(self, request: McpRequest, obj: Any, arguments: dict[str, str]) -> Any:
        """Return a row's prompt: text, a content block, a `Message`, or a list of these.

        Return None to fall back to `text`.
        """
        return None


class ToolSource(Source):
    """Exposes rows as tools. Subclass it, and decorate the class with `server.register`.

    It needs `model`, `name`, `get_queryset()` and `call()`.
    """

    input_schema_field: ClassVar[str | None] = None
    """The ORM path of a `JSONField` with each row's JSON Schema. If None, it has no arguments."""

    log_arguments: ClassVar[Sequence[str] | Literal["__all__"]] = ()
    """The arguments whose values go in the call log, or "__all__"."""

    @abstractmethod
    def call(self, request: McpRequest, obj: Any, arguments: dict[str, Any]) -> Any:
        """Run a row's tool with its validated arguments, in a transaction.

        It returns and raises what a function tool may.
        """
