"""Checks of the settings, the URLs and each server's access policy."""

import re
from collections.abc import Iterator
from contextlib import suppress

from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.tasks import task_backends
from django.tasks.backends.dummy import DummyBackend
from django.tasks.backends.immediate import ImmediateBackend
from django.urls import Resolver404, URLResolver, get_resolver, resolve
from django.utils.module_loading import import_string

from mcp_pagination import conf
from mcp_pagination.exceptions import get_readable_exceptions
from mcp_pagination.protocol.tasks import has_background_tools
from mcp_pagination.servers import Server, get_servers
from mcp_pagination.subrequests.dispatch import get_server_for_view


def check_settings() -> Iterator[CheckMessage]:
    for message in _iter_setting_errors():
        yield Error(message, id="mcp_pagination.E001")


def _iter_setting_errors() -> Iterator[str]:
    for name, value in conf.get_user_settings().items():
        if name not in conf.DEFAULTS:
            yield f"MCP_PAGINATION[{name!r}] is not one of {', '.join(conf.DEFAULTS)}."
        elif name.endswith(("_CLASSES", "_ORIGINS", "_EXCEPTIONS", "_DATABASES")) and isinstance(
            value, str
        ):
            yield f"MCP_PAGINATION[{name!r}] must be a list, not {value!r}."
        elif name in ("RATE_LIMIT", "QUERY_TIMEOUT", "CALL_LOG_DAYS", "HISTORY_DAYS"):
            if value is not None and (type(value) not in (int, float) or not value > 0):
                yield f"MCP_PAGINATION[{name!r}] must be a positive number or None, not {value!r}."
        elif name == "SEARCH_TIMEOUT":
            if type(value) not in (int, float) or not value > 0:
                yield f"MCP_PAGINATION[{name!r}] must be a positive number, not {value!r}."
        elif name == "NON_ATOMIC_DATABASES":
            for alias in set(value or ()) - settings.DATABASES.keys():
                yield f"MCP_PAGINATION[{name!r}] has {alias!r}, which is not in DATABASES."
        elif type(conf.DEFAULTS[name]) is int and (type(value) is not int or value < 0):
            yield f"MCP_PAGINATION[{name!r}] must be a non-negative integer, not {value!r}."
    try:
        if path := conf.get_setting("CURSOR_SCOPE"):
            import_string(path)
    except (ImportError, AttributeError) as error:
        yield f"MCP_PAGINATION['CURSOR_SCOPE'] must be the dotted path of a function: {error}"
    try:
        issubclass(object, tuple(get_readable_exceptions()))
    except (ImportError, TypeError) as error:
        yield f"MCP_PAGINATION['READABLE_EXCEPTIONS'] must name exception classes: {error}"
    configs = {
        config.list_name: config
        for server in get_servers().values()
        for config in server.get_pagination_configs()
    }
    for name in conf.get_setting("POLICIES"):
        try:
            if name not in configs:
                yield (
                    f"MCP_PAGINATION['POLICIES'] has {name!r}, which is not one of {list(configs)}."
                )
            elif (
                configs[name].get_default_policy().on_expired == "restart"
                and not configs[name].is_tool
            ):
                yield f"MCP_PAGINATION['POLICIES'][{name!r}]: only a paged tool can restart."
        except ImproperlyConfigured as error:
            yield str(error)


def check_access_policy(server: Server) -> Iterator[CheckMessage]:
    try:
        denies_all = server.access_policy.denies_all
    except ImportError as error:
        yield Error(str(error), obj=server, id="mcp_pagination.E001")
        return
    if denies_all and any(mounted_server is server for _, mounted_server in _iter_mounts()):
        yield Error(
            "DRF's default permission classes need a model, and the endpoint has none. "
            "It denies every request.",
            hint="Set MCP_PAGINATION['PERMISSION_CLASSES'], or the server's permission_classes.",
            obj=server,
            id="mcp_pagination.E002",
        )


def uses_oauth(server: Server) -> bool:
    with suppress(ImportError):
        return any(
            hasattr(authentication_class, "resource_metadata")
            for authentication_class in server.access_policy.authentication_classes
        )
    return False


def check_urls() -> Iterator[CheckMessage]:
    for route, server in _iter_mounts():
        if route.endswith("/"):
            yield Warning(
                f"The endpoint is mounted at {route!r}. Without the slash it redirects or is not "
                "found, and a redirect loses the POST.",
                hint=f"Mount it at {route.rstrip('/')!r}: it is served with and without the slash.",
                obj=server,
                id="mcp_pagination.W001",
            )
        elif re.fullmatch(r"[\w/-]+", route) and (
            shadowed_path := _find_shadowed_path(route, server)
        ):
            yield Warning(
                f"An earlier URL pattern matches {shadowed_path!r} before the endpoint does.",
                hint="Move the endpoint ahead of that pattern.",
                obj=server,
                id="mcp_pagination.W001",
            )


def _find_shadowed_path(route: str, server: Server) -> str | None:
    for path in (f"/{route}", f"/{route}/"):
        try:
            if get_server_for_view(resolve(path).func) is not server:
                return path
        except Resolver404:
            return path
    return None


def _iter_mounts(
    resolver: URLResolver | None = None, prefix: str = ""
) -> Iterator[tuple[str, Server]]:
    if getattr(settings, "ROOT_URLCONF", None):
        for entry in (resolver or get_resolver()).url_patterns:
            if isinstance(entry, URLResolver):
                yield from _iter_mounts(entry, prefix + str(entry.pattern))
            elif server := get_server_for_view(entry.callback):
                yield prefix, server


def check_task_backend() -> Iterator[CheckMessage]:
    for server in filter(has_background_tools, get_servers().values()):
        if isinstance(backend := task_backends["default"], ImmediateBackend | DummyBackend):
            effect = (
                "run inside the request" if isinstance(backend, ImmediateBackend) else "never run"
            )
            yield Warning(
                f"With {type(backend).__name__}, background tools {effect}.",
                hint="Set TASKS['default'] to a backend with a worker, such as django-tasks-db.",
                obj=server,
                id="mcp_pagination.W011",
            )
