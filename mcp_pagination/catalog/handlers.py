"""Calls a project's sync or async code, and injects the arguments that the app supplies."""

import inspect
import re
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, get_type_hints

from asgiref.sync import async_to_sync
from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Model

from mcp_pagination.catalog.context import McpRequest, Progress
from mcp_pagination.exceptions import InvalidDefinition
from mcp_pagination.pagination.paginators.upstream import Upstream

_SCALAR_HINTS = (int, float, str, bool, "int", "float", "str", "bool")


class CallableWrapper:
    """A callable whose first `leading_count` arguments, such as the request, the app supplies."""

    def __init__(self, function: Callable[..., Any], leading_count: int = 1) -> None:
        self.function, self._leading_count = function, leading_count

    @cached_property
    def _layers(self) -> list[Any]:
        """The callable, followed by the target of each partial, decorator or callable object."""
        layers: list[Any] = [self.function]
        while True:
            if isinstance(outer := layers[-1], partial):
                layers.append(outer.func)
            elif hasattr(outer, "__wrapped__"):
                layers.append(outer.__wrapped__)
            elif not inspect.isroutine(outer):
                layers.append(outer.__call__)
            else:
                return layers

    @property
    def innermost(self) -> Any:
        return self._layers[-1]

    @property
    def name(self) -> str:
        named_layer = next(layer for layer in self._layers if not _is_bare_partial(layer))
        return str(getattr(named_layer, "__name__", type(named_layer).__name__))

    @property
    def docstring(self) -> str | None:
        docstrings = (layer.__doc__ for layer in self._layers if not _is_bare_partial(layer))
        return inspect.cleandoc(next(filter(None, docstrings), "")) or None

    @cached_property
    def _signature(self) -> inspect.Signature:
        function = self.function
        if isinstance(function, partial):  # update_wrapper() would hide its bound arguments.
            function = partial(function.func, *function.args, **function.keywords)
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

    @cached_property
    def _unbound_parameters(self) -> list[inspect.Parameter]:
        # A caller must not override a keyword argument that a partial has bound.
        bound_names = {
            name for layer in self._layers if isinstance(layer, partial) for name in layer.keywords
        }
        parameters = [
            parameter
            for parameter in self._signature.parameters.values()
            if parameter.name not in bound_names
        ]
        first_parameter = parameters[0] if parameters else None
        is_client_argument = first_parameter and (
            first_parameter.default is not first_parameter.empty
            or first_parameter.annotation in _SCALAR_HINTS
        )
        if is_client_argument or len(parameters) < self._leading_count:
            raise InvalidDefinition("it must take the request as its first argument")
        return parameters[self._leading_count :]

    @cached_property
    def hints(self) -> dict[str, Any]:
        # The request's type and the return type are often imported for type checkers only.
        try:
            hints = self._resolve_hints(
                {parameter.name: parameter.annotation for parameter in self._unbound_parameters}
            )
        except NameError as error:
            raise InvalidDefinition(f"a type hint cannot be resolved: {error}") from None
        with suppress(NameError, TypeError):
            hints |= self._resolve_hints({"return": self._signature.return_annotation})
        return hints

    @cached_property
    def returned_model(self) -> type[Model] | None:
        """The model in a return hint such as `QuerySet[Article]`."""
        function = self.innermost
        # As text, because Django drops a queryset's type argument when the hint is evaluated.
        hint = get_annotations(function, format=Format.STRING).get("return", "")
        if not (match := re.match(r"[\w.]*QuerySet\[['\"]?([\w.]+)", hint)):
            return None
        annotate = getattr(function, "__annotate__", None)
        closure = inspect.getclosurevars(annotate).nonlocals if inspect.isfunction(annotate) else {}
        model = ForwardRef(match[1], owner=function).evaluate(
            locals=closure, format=Format.FORWARDREF
        )
        return model if isinstance(model, type) and issubclass(model, Model) else None

    def _resolve_hints(self, hints: dict[str, Any]) -> dict[str, Any]:
        declared_hints = {
            name: hint for name, hint in hints.items() if hint is not inspect.Parameter.empty
        }
        annotated_object: Any = SimpleNamespace(__annotations__=declared_hints)
        global_namespace = getattr(self.innermost, "__globals__", {})
        return get_type_hints(annotated_object, global_namespace, include_extras=True)

    @cached_property
    def progress_parameter(self) -> str | None:
        return self._find_parameter(Progress)

    @cached_property
    def upstream_parameter(self) -> str | None:
        return self._find_parameter(Upstream)

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """The parameters that the client supplies."""
        injected_names = (self.progress_parameter, self.upstream_parameter)
        return [
            parameter
            for parameter in self._unbound_parameters
            if parameter.name not in injected_names
        ]

    def _find_parameter(self, hint_type: type) -> str | None:
        return next((name for name, hint in self.hints.items() if hint is hint_type), None)

    def __call__(self, request: McpRequest, /, *args: Any, **kwargs: Any) -> Any:
        if self.progress_parameter:
            kwargs[self.progress_parameter] = request.mcp.progress
        try:
            return resolve_awaitable(self.function(request, *args, **kwargs))
        except Exception as error:
            request.mcp_call.handler_error = error
            raise


def _is_bare_partial(layer: object) -> bool:
    return isinstance(layer, partial) and not hasattr(layer, "__name__")


def resolve_awaitable(result: Any) -> Any:
    """Return `result`, after awaiting it if it is awaitable.

    async_to_sync runs the ORM's async calls in this thread, so inside its transaction.
    """

    async def resolve_result() -> Any:
        return await result

    return async_to_sync(resolve_result)() if inspect.isawaitable(result) else result


@contextmanager
def reraise_does_not_exist(hook_name: str) -> Iterator[None]:
    """Reraise `DoesNotExist` as a server error, because the caller did not request that row."""
    try:
        yield
    except ObjectDoesNotExist as error:
        raise RuntimeError(f"{hook_name} raised {type(error).__qualname__}: {error}") from error
