"""Runs a subrequest through the project's middleware chain."""

from collections.abc import Callable
from functools import cache
from typing import Any

from django.conf import settings
from django.core.handlers.base import BaseHandler
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpResponseBase
from django.urls import ResolverMatch, set_script_prefix, set_urlconf


def run_middleware_chain(
    request: Any,
    resolve_view: Callable[[Callable[[], ResolverMatch]], ResolverMatch],
    view_override: Callable[[], HttpResponseBase | None] = lambda: None,
) -> HttpResponseBase:
    """Return the response. `resolve_view` selects the view, and receives Django's default resolver.

    `view_override` runs after all view middleware. If it returns a response, the view is skipped.
    """
    request.mcp_resolve_view, request.mcp_view_override = resolve_view, view_override
    set_script_prefix(request.META["SCRIPT_NAME"])
    set_urlconf(getattr(settings, "ROOT_URLCONF", None))  # A stdio server may have none.
    response: HttpResponseBase = _get_handler()._middleware_chain(request)
    return response


class _SubrequestHandler(BaseHandler):
    def resolve_request(self, request: Any) -> Any:
        resolve = super().resolve_request
        request.resolver_match = request.mcp_resolve_view(lambda: resolve(request))
        return request.resolver_match


@cache
def _get_handler() -> Any:
    handler: Any = _SubrequestHandler()
    handler.load_middleware()
    handler._view_middleware.append(lambda request, *args: request.mcp_view_override())
    return handler


@receiver(setting_changed)
def _reload_middleware(**kwargs: object) -> None:
    _get_handler.cache_clear()
