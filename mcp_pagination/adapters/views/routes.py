"""Finds a view's routes in the URLconf. A route determines its options, URL kwargs and path."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from django.contrib.admindocs.views import simplify_regex
from django.http import Http404
from django.urls import (
    NoReverseMatch,
    URLPattern,
    URLResolver,
    get_resolver,
    get_urlconf,
    path,
    reverse,
)
from django.urls.converters import IntConverter
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ViewSetMixin


@dataclass(frozen=True, eq=False)
class Route:
    includes: Sequence[URLResolver]
    pattern: URLPattern
    is_mounted: bool = True

    @property
    def callback(self) -> Any:
        return self.pattern.callback

    @property
    def options(self) -> dict[str, Any]:
        """The kwargs that the URLconf, the router or `@action` passed to `as_view()`."""
        return dict(self.callback.initkwargs)

    @property
    def actions(self) -> dict[str, str]:
        """The name of a viewset's handler for each method."""
        return dict(getattr(self.callback, "actions", None) or {})

    @cached_property
    def arguments(self) -> dict[str, str]:
        """The JSON type of each of the URL's arguments."""
        parts: list[Any] = [*(resolver.pattern for resolver in self.includes), self.pattern.pattern]
        return {
            name: "integer" if isinstance(part.converters.get(name), IntConverter) else "string"
            for part in parts
            for name in part.regex.groupindex
        }

    @cached_property
    def template(self) -> str:
        """The human-readable path, such as /baskets/<pk>/lines/."""
        parts = [*(resolver.pattern for resolver in self.includes), self.pattern.pattern]
        return simplify_regex("".join(str(part).removeprefix("^") for part in parts))

    @cached_property
    def is_decorated(self) -> bool:
        """Whether the URLconf wraps the view in a decorator, which a tool call would skip."""
        actions = [self.actions] if self.actions else []
        return _count_wrappers(self.callback) > _count_wrappers(
            self.callback.cls.as_view(*actions, **self.options)
        )

    @cached_property
    def urlconf(self) -> tuple[Any, ...]:
        """A URLconf with only this route, so that `reverse()` works even if it is unnamed."""
        pattern = self.pattern
        entry: Any = URLPattern(
            pattern.pattern, pattern.callback, pattern.default_args, pattern.name or "view"
        )
        for resolver in reversed(self.includes):
            entry = URLResolver(
                resolver.pattern,
                [entry],
                resolver.default_kwargs,
                resolver.app_name,
                resolver.namespace,
            )
        return (entry,)

    def build_url(self, url_kwargs: Mapping[str, Any]) -> str:
        """Return the route's URL. Raises Http404 if `url_kwargs` do not match the pattern."""
        names = [
            *filter(None, (resolver.namespace for resolver in self.includes)),
            self.pattern.name or "view",
        ]
        try:
            return reverse(":".join(names), self.urlconf, kwargs=dict(url_kwargs))  # type: ignore[arg-type]
        except NoReverseMatch:
            raise Http404 from None


def get_routes(view: type, basename: str | None) -> list[Route]:
    """Return the view's routes, those with the fewest arguments first."""
    return _find_routes(view, basename, get_resolver(get_urlconf()))


@lru_cache(maxsize=1024)
def _find_routes(view: type, basename: str | None, resolver: URLResolver) -> list[Route]:
    routes = [
        route
        for route in _iter_routes(resolver.url_patterns, [])
        if getattr(route.callback, "cls", None) is view
    ]
    if basename:
        routes = [
            route
            for route in routes
            if route.options.get("basename", (route.pattern.name or "")[: len(basename)])
            == basename
        ]
    elif not routes:
        routes = [Route([], pattern, is_mounted=False) for pattern in _build_default_patterns(view)]
    return sorted(routes, key=lambda route: len(route.arguments))


def _iter_routes(
    patterns: Sequence[URLPattern | URLResolver], includes: list[URLResolver]
) -> Iterator[Route]:
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from _iter_routes(pattern.url_patterns, [*includes, pattern])
        else:
            yield Route(includes, pattern)


def _build_default_patterns(view: Any) -> Sequence[Any]:
    """Return conventional URL patterns for a view that is not in the URLconf."""
    if issubclass(view, ViewSetMixin):
        router = SimpleRouter()
        router.register("view", view, basename=view.__name__)
        return router.urls
    is_detail = any(hasattr(view, name) for name in ("retrieve", "update", "destroy"))
    lookup = f"<{view.lookup_url_kwarg or view.lookup_field}>/" if is_detail else ""
    return [path(f"view/{lookup}", view.as_view())]


def _count_wrappers(function: object) -> int:
    return 1 + _count_wrappers(function.__wrapped__) if hasattr(function, "__wrapped__") else 0
