"""The query parameters of a DRF view."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import QueryDict
from rest_framework.filters import OrderingFilter, SearchFilter

from mcp_pagination.adapters.requests import build_query_dict
from mcp_pagination.adapters.search_terms import build_query_schema
from mcp_pagination.adapters.views.actions import ViewAction, dispatch_view
from mcp_pagination.adapters.views.inputs import get_openapi_schema
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.exceptions import ToolError, truncate_repr
from mcp_pagination.schemas.base import Schema
from mcp_pagination.subrequests.builder import set_query
from mcp_pagination.utils.json import drop_none_values
lazy from mcp_pagination.schemas.filters import Filters

_PAGINATION_PARAMETERS = ("cursor", "page", "page_size", "limit", "offset", "format")


class _RecordingQueryDict(QueryDict):
    """Removes a name from `unread_names` when the view reads that parameter."""

    unread_names: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.unread_names.discard(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.unread_names.discard(str(key))
        return super().__contains__(key)

    def getlist(self, key: str, default: Any = None) -> Any:
        self.unread_names.discard(key)
        return super().getlist(key, default)

    def items(self) -> Any:
        self.unread_names.clear()
        return super().items()

    def lists(self) -> Any:
        self.unread_names.clear()
        return super().lists()

    def __copy__(self) -> Any:
        return QueryDict(self.urlencode(), mutable=True)

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()


class QueryParameters:
    """The query parameters of a view's filter backends, and those that the project declares."""

    def __init__(
        self, view_action: ViewAction, request: McpRequest, declared_names: Sequence[str]
    ) -> None:
        view = view_action.build_introspection_view(request)
        is_list = view_action.action != "retrieve" and not view_action.is_detail
        backends = [backend() for backend in getattr(view, "filter_backends", ()) if is_list]
        self.properties: Schema = {name: {"type": "string"} for name in declared_names}
        self.properties |= get_openapi_parameters(view_action)
        self._backend_parameter_names: set[str] = set()
        self._orderings: dict[str, list[str]] = {}
        self._filters: Any = None
        self._exclusions, self._excluded_names = view_action.exclusions, set[str]()
        self.query_name: str | None = None
        self.ordering_name: str | None = None
        queryset = (
            view_action.introspect_view(request, lambda view: view.get_queryset())
            if backends
            else None
        )
        if queryset is None and backends:
            model = view_action.model
            queryset = model and model._base_manager.none()
        for backend in backends:
            backend_properties = self._build_backend_properties(backend, view, queryset)
            self._backend_parameter_names |= backend_properties.keys() - self.properties.keys()
            self.properties |= backend_properties
        self._excluded_names.update(filter(self._exclusions.matches_path, self.properties))
        for name in self._excluded_names:
            del self.properties[name]
        # An extra action need not apply the view's filters, so they are accepted but not listed.
        route = view_action.route
        has_filters = view_action.action == "list" or (route and "filter_backends" in route.options)
        self.unlisted_names = set() if has_filters else self._backend_parameter_names

    def _build_backend_properties(
        self, backend: Any, view: Any, queryset: QuerySet[Any] | None
    ) -> Schema:
        if isinstance(backend, SearchFilter):
            fields = backend.get_search_fields(view, view.request) or ()
            self.query_name = backend.search_param if fields else self.query_name
            return {backend.search_param: build_query_schema(fields)["query"]} if fields else {}
        if isinstance(backend, OrderingFilter) and queryset is not None:
            field_names = [
                name
                for name, _ in backend.get_valid_fields(queryset, view, {"request": view.request})
                if not self._exclusions.matches_path(name)
            ]
            self.ordering_name = backend.ordering_param
            self._orderings[backend.ordering_param] = field_names
            description = f'Comma-separated, with "-" for descending: {", ".join(field_names)}.'
            return (
                {backend.ordering_param: {"type": "string", "description": description}}
                if field_names
                else {}
            )
        if hasattr(backend, "get_filterset_class"):
            if queryset is not None and (
                filterset_class := backend.get_filterset_class(view, queryset)
            ):
                self._filters = Filters(filterset_class, queryset, view.request)
                self._excluded_names |= self._filters.get_argument_names(
                    self._exclusions.matches_path
                )
            return self._filters.properties if self._filters else {}
        parameters = getattr(backend, "get_schema_operation_parameters", lambda view: ())(view)
        return {
            parameter["name"]: parameter.get("schema", {"type": "string"})
            | {"description": str(parameter.get("description", parameter["name"]))}
            for parameter in parameters
            if parameter.get("in") == "query"
        }

    def expand_date_bounds(self, raw_arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._filters.expand_date_bounds(raw_arguments) if self._filters else raw_arguments

    def run_view(self, view: Any, arguments: Mapping[str, Any]) -> Any:
        """Run the view with the arguments in its query string, and return its data.

        An argument that is not declared is an error unless the view reads it, as a misspelled
        filter would otherwise match every row.
        """
        undeclared_names = arguments.keys() - self.properties.keys()
        reserved_names = {*_PAGINATION_PARAMETERS, *self._excluded_names}
        reserved_names.update(filter(self._exclusions.matches_path, undeclared_names))
        self._reject_unknown(undeclared_names & reserved_names)
        query_values = dict(arguments)
        for name, valid_fields in self._orderings.items():
            for term in filter(None, query_values.get(name, "").split(",")):
                if term.strip().removeprefix("-") not in valid_fields:  # DRF would ignore the term.
                    raise ValidationError(
                        {
                            name: f"Invalid term {truncate_repr(term)}. "
                            f"Valid fields: {', '.join(valid_fields)}."
                        }
                    )
        http_request = view.request
        query = _RecordingQueryDict(build_query_dict(query_values).urlencode(), mutable=True)
        set_query(http_request, query)
        query.unread_names = undeclared_names
        http_request.META["QUERY_STRING"] += "&mcp"  # Bypasses the page cache.
        unapplied_names = sorted(self._backend_parameter_names.intersection(query_values))

        def apply_filters(filter_queryset: Callable[[Any], Any], queryset: QuerySet[Any]) -> Any:
            unapplied_names.clear()
            if not (self._filters and query_values.keys() & self._filters.properties):
                return filter_queryset(queryset)
            filterset, is_empty = self._filters.bind_known_values(queryset, query_values)
            for name, values in filterset.data.lists():
                http_request.GET.setlist(name, values)
            filtered_queryset = filter_queryset(queryset)
            return filtered_queryset.none() if is_empty else filtered_queryset

        view.mcp_filter = apply_filters if unapplied_names else None
        data = dispatch_view(view)
        self._reject_unknown(query.unread_names)
        if unapplied_names:
            raise ValidationError(
                dict.fromkeys(unapplied_names, "The view does not apply this filter.")
            )
        return data

    def _reject_unknown(self, names: set[str]) -> None:
        if names:
            raise ToolError(
                f"Unknown argument {truncate_repr(min(names))}. "
                f"Known: {', '.join(self.properties) or 'none'}."
            )


def get_openapi_parameters(view_action: ViewAction) -> Schema:
    """Return the query parameters that drf-spectacular's `extend_schema` declares."""
    schema = get_openapi_schema(view_action)
    return {
        parameter.name: (
            {"type": "array", "items": {"type": "string"}} if parameter.many else {"type": "string"}
        )
        | drop_none_values(description=str(parameter.description) or None)
        for parameter in (schema.get_override_parameters() if schema else ())
        if getattr(parameter, "location", None) == "query" and not parameter.exclude
        if parameter.name not in _PAGINATION_PARAMETERS
    }
