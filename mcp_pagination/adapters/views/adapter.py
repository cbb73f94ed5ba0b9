"""The adapter of a DRF viewset, or of the generic views of one model."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model
from rest_framework.fields import empty
from rest_framework.routers import BaseRouter
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSetMixin

from mcp_pagination.adapters.base import ModelAdapter, validate_name_list
from mcp_pagination.adapters.operations import Operation
from mcp_pagination.adapters.views.actions import ViewAction
from mcp_pagination.adapters.views.exclusions import ViewExclusions
from mcp_pagination.adapters.views.reads import ViewRead, ViewSearch
from mcp_pagination.adapters.views.writes import ViewWrite
from mcp_pagination.catalog.options import AnyText
from mcp_pagination.pagination.orm.stability import StableFields
from mcp_pagination.utils.parsing import to_snake_case

_STANDARD_ACTIONS = [
    ("search", "list", "get"),
    ("read", "retrieve", "get"),
    ("create", "create", "post"),
    ("update", "partial_update", "patch"),
    ("update", "update", "put"),
    ("delete", "destroy", "delete"),
]
_METHOD_PRIORITY = ("post", "patch", "put", "delete", "get")
"""An action with several HTTP methods uses the first of these, unless its name specifies one."""
_CLASS_NAME_SUFFIX = re.compile(
    r"(List|Create|Retrieve|Update|Destroy|Detail|Model)*(API)?(View(Set)?|Viewset)?$"
)


@dataclass(frozen=True, kw_only=True)
class ViewOptions:
    """The options of `register_view()`."""

    key: str | None = None
    writes: Sequence[str] = ()
    reads: Sequence[str] = ()
    basename: str | None = None
    exclude: Sequence[str] = ()
    query_parameters: Sequence[str] | None = None
    input_serializers: Mapping[str, Any] | None = None
    description: AnyText | Mapping[str, AnyText] | None = None
    stable_fields: StableFields = ()
    url_rules: bool = True


class ViewAdapter(ModelAdapter):
    def __init__(self, views: Sequence[Any], options: ViewOptions) -> None:
        if not (
            views and all(isinstance(view, type) and issubclass(view, APIView) for view in views)
        ):
            raise ImproperlyConfigured(f"register_view() takes DRF view classes, not {views!r}.")
        self.views, self.basename, view = views, options.basename, views[0]
        key = options.key or to_snake_case(_CLASS_NAME_SUFFIX.sub("", view.__name__, 1))
        description = options.description
        if description is None or isinstance(description, Mapping):
            description = inspect.cleandoc(view.__doc__ or "") or None
        super().__init__(
            key,
            view.__name__,
            _create_operations(views, key, options),
            [key, f"{view.__module__}.{view.__name__}"],
            description,
        )

    @property
    def model(self) -> type[Model] | None:
        operations: Any = self.operations.values()
        actions = (operation.view_action for operation in operations)
        return next((action.model for action in actions if action.route), None)

    def replaces(self, other: ModelAdapter) -> bool:
        is_same_view = isinstance(other, ViewAdapter) and other.views[0] in self.views
        return is_same_view and self.basename in (None, other.key)


class RouterRegistration:
    """The viewsets of a DRF router, each named by its basename."""

    def __init__(
        self, router: BaseRouter, writes: Mapping[str, Sequence[str]], url_rules: bool
    ) -> None:
        if not isinstance(router, BaseRouter):
            raise ImproperlyConfigured(f"register_router() takes a DRF router, not {router!r}.")
        if not isinstance(writes, Mapping):
            raise ImproperlyConfigured('`writes` must be a mapping, as in {"order": ["update"]}.')
        _check_keys(writes, [basename for _, _, basename in router.registry], "writes")
        self._router, self._writes, self._url_rules = router, writes, url_rules
        list(self.create_adapters())  # An invalid name in `writes` raises here.

    def create_adapters(self) -> Iterator[ViewAdapter]:
        for _, view, name in self._router.registry:
            writes = self._writes.get(name, ())
            yield ViewAdapter(
                [view],
                ViewOptions(key=name, basename=name, writes=writes, url_rules=self._url_rules),
            )

    def get_configuration_errors(self) -> Iterable[str]:
        return ()


def _create_operations(views: Sequence[Any], key: str, options: ViewOptions) -> Iterator[Operation]:
    actions = [pair for view in views for pair in _iter_view_actions(view, options)]
    standard_names = [name for name in ("search", "read") if name in dict(actions)]
    reads = [*standard_names, *validate_name_list(options.reads, "reads")]
    writes = validate_name_list(options.writes, "writes")
    descriptions: Any = options.description
    input_serializers = options.input_serializers or {}
    if not isinstance(descriptions, Mapping):
        descriptions = dict.fromkeys([*reads, *writes], descriptions)
    _check_keys(descriptions, [*reads, *writes], "description")
    _check_keys(input_serializers, writes, "input_serializers")
    read = None
    for name in reads:
        action = _select_action(
            name, [pair for pair in actions if pair[1].method == "get"], "reads"
        )
        operation = (
            ViewRead(name, key, action)
            if name == "read"
            else ViewSearch(name, key, action, options.stable_fields)
        )
        operation.query_parameters = options.query_parameters and validate_name_list(
            options.query_parameters, "query_parameters"
        )
        operation.description = descriptions.get(name)
        read = operation if isinstance(operation, ViewRead) else read
        yield operation
    write_actions = [pair for pair in actions if pair[0] not in standard_names]
    for name in writes:
        write = ViewWrite(
            name.replace(":", "_"), key, _select_action(name, write_actions, "writes")
        )
        write.description, write.read = descriptions.get(name), read
        write.input_serializer = input_serializers.get(name, empty)
        yield write


def _check_keys(option: Mapping[str, Any], names: Sequence[str], option_name: str) -> None:
    if unknown_names := option.keys() - names:
        raise ImproperlyConfigured(
            f"`{option_name}` has {min(unknown_names)!r}, which is not one of {list(names)}."
        )


def _iter_view_actions(view: Any, options: ViewOptions) -> Iterator[tuple[str, ViewAction]]:
    """Yield each of the view's actions, with the name that `writes` and `reads` use for it."""
    if is_viewset := issubclass(view, ViewSetMixin):
        extra_actions = [
            (handler_name, handler_name, method)
            for extra_action in view.get_extra_actions()
            for method, handler_name in extra_action.mapping.items()
        ]
    else:
        extra_actions = [(method, method, method) for method in _METHOD_PRIORITY]
    exclusions = ViewExclusions(frozenset(validate_name_list(options.exclude, "exclude")))
    standard_actions = [entry for entry in _STANDARD_ACTIONS if hasattr(view, entry[1])]
    for name, action, method in [
        *standard_actions,
        *(extra_actions if is_viewset or not standard_actions else ()),
    ]:
        if (is_viewset or hasattr(view, method)) and method in {*view.http_method_names} & {
            *_METHOD_PRIORITY
        }:
            yield (
                name,
                ViewAction(view, action, method, options.basename, options.url_rules, exclusions),
            )


def _select_action(
    name: str, available_actions: list[tuple[str, ViewAction]], option_name: str
) -> ViewAction:
    candidates = [
        candidate
        for action_name, candidate in available_actions
        if name in (action_name, f"{action_name}:{candidate.method}")
    ]
    if not candidates:
        names = ", ".join(dict(available_actions)) or "none"
        raise ImproperlyConfigured(
            f"`{option_name}` cannot contain {name!r}. Available actions: {names}."
        )

    def get_sort_key(view_action: ViewAction) -> tuple[bool, int]:
        # If a list view and a detail view both have the action, only the detail view takes an id.
        is_other_view = hasattr(view_action.view_class, "retrieve") == (
            name in ("search", "create")
        )
        return is_other_view, _METHOD_PRIORITY.index(view_action.method)

    return min(candidates, key=get_sort_key)
