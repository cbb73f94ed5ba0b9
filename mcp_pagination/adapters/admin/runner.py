"""Runs a ModelAdmin's views for a caller, and reads their template context without rendering."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import lru_cache, partial
from inspect import isfunction
from typing import Any, cast

from django.contrib import admin, messages
from django.contrib.admin.utils import quote
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import Http404, HttpRequest, HttpResponseBase, QueryDict
from django.urls import NoReverseMatch, URLResolver, get_resolver, get_urlconf, reverse
from django.utils.functional import SimpleLazyObject

from mcp_pagination.adapters.admin.field_rules import FieldRules, redact_values
from mcp_pagination.adapters.requests import (
    build_query_dict,
    build_view_request,
    get_files,
    get_path_info,
)
from mcp_pagination.adapters.secrets import get_credential_fields
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.handlers import reraise_does_not_exist
from mcp_pagination.catalog.options import AnyText
from mcp_pagination.db.connections import is_write_statement, wrap_all_connections
from mcp_pagination.exceptions import ToolError
from mcp_pagination.subrequests.builder import set_query
from mcp_pagination.utils.classes import create_subclass
from mcp_pagination.utils.html import convert_html_to_text

_BUILTIN_WRAPPERS = (
    ".get_urls.",
    ".admin_view.",
    "django.views.decorators.",
    "django.utils.decorators.",
)
_MESSAGE_PREFIXES = {messages.WARNING: "Warning: ", messages.ERROR: "Error: "}


@dataclass(frozen=True, eq=False)
class AdminRegistration:
    """A model on an admin site. Its admin may be registered later than its tools."""

    model: type[Model]
    key: str
    custom_site: admin.AdminSite | None
    url_rules: bool
    rules: FieldRules
    description: AnyText | None = None

    @property
    def site(self) -> Any:
        return self.custom_site or admin.site

    @property
    def admin(self) -> Any:
        return self.site.get_model_admin(self.model)

    def get_url(self, view_name: str, *args: str) -> str:
        meta = self.model._meta
        url_name = f"admin:{meta.app_label}_{meta.model_name}_{view_name}"
        return reverse(url_name, args=args, current_app=self.site.name)

    def get_configuration_error(self) -> str | None:
        if not self.site.is_registered(self.model):
            return f"{self.model._meta.label} is not registered with the site {self.site.name!r}."
        try:
            self.get_url("changelist")
        except NoReverseMatch:
            return f"the admin site {self.site.name!r} must be in the URLconf."
        if self.url_rules and _is_decorated(self, get_resolver(get_urlconf())):
            return (
                "the URLconf decorates the admin's views, and a tool would bypass the decorator. "
                "Apply it in the site's admin_view(), or pass url_rules=False."
            )
        return None


def describe_custom_template(name: str) -> str:
    return (
        f"the template {name!r} replaces the blocks that render fields or rows, so it may hide "
        'some. Pass fields=[...] or fields="__all__" to register_admin().'
    )


@lru_cache(maxsize=1_024)
def _is_decorated(registration: AdminRegistration, resolver: URLResolver) -> bool:
    for url_arguments in (["changelist"], ["add"], ["change", "0"], ["delete", "0"]):
        with suppress(NoReverseMatch):
            view: Any = resolver.resolve(get_path_info(registration.get_url(*url_arguments))).func
            while isfunction(view) and hasattr(view, "__wrapped__"):
                wrapper_name = f"{view.__globals__['__name__']}.{view.__code__.co_qualname}"
                if not any(part in wrapper_name for part in _BUILTIN_WRAPPERS):
                    return True
                view = view.__wrapped__
            if isfunction(view) and view.__closure__:  # A decorator that does not use wraps().
                return True
    return False


def _defer_app_list(site: Any) -> None:
    """Make the site's app list lazy in a tool's requests, as no page is rendered with it.

    A copy of the site would not do: a project's rules may compare `admin_site` by identity.
    """
    if not hasattr(site, "mcp_has_lazy_app_list"):
        site.get_app_list = partial(_get_app_list, site.get_app_list)
        site.mcp_has_lazy_app_list = True


def _get_app_list(get_app_list: Any, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
    build_list = partial(get_app_list, request, *args, **kwargs)
    return SimpleLazyObject(build_list) if hasattr(request, "mcp") else build_list()


class AdminHooks(admin.ModelAdmin):  # type: ignore[type-arg]
    """Overrides that are mixed into a copy of the project's ModelAdmin, for one request."""

    mcp_runner: AdminViewRunner
    mcp_rules: FieldRules

    def get_object(self, *args: Any, **kwargs: Any) -> Model:
        get_object, locks = partial(super().get_object, *args, **kwargs), self.mcp_runner.locks
        obj: Model | None = locks.get_locked_object(get_object) if locks else get_object()
        if obj is None:
            raise Http404
        self.mcp_runner.record_hidden_values(obj)
        return obj

    def get_search_fields(self, *args: Any, **kwargs: Any) -> list[str]:
        """Searching a hidden field would reveal its value one character at a time."""
        fields = super().get_search_fields(*args, **kwargs) or ()
        return [name for name in fields if self.mcp_rules.is_readable(str(name).lstrip("^=@"))]


class AdminViewRunner:
    """Runs one of a ModelAdmin's views for one request, on a copy of the ModelAdmin."""

    admin: Any

    def __init__(
        self,
        registration: AdminRegistration,
        request: McpRequest,
        view_name: str,
        pk: object = None,
        *,
        should_lock_row: bool = False,
    ) -> None:
        self.locks = request.mcp_call.locks if should_lock_row else None
        self._mcp_request, self.rules = request, registration.rules
        self.original_admin, self._site, self._view_method_name = (
            registration.admin,
            registration.site,
            f"{view_name}_view",
        )
        self._view_arguments = {} if pk is None else {"object_id": quote(str(pk))}
        if pk == "":
            raise Http404
        url = request.mcp_cache.get_or_compute(
            registration.get_url, view_name, *self._view_arguments.values()
        )
        self.request: Any = build_view_request(request, "GET", url)
        self.saved_object: Model | None = None
        self.forms: list[Any] = []
        """The forms that this ModelAdmin has built. A polymorphic parent delegates to a child."""
        self.cache = request.mcp_cache
        self.write_count = 0
        """The number of statements that have written during a POST."""
        self._hidden_values: list[str] = []
        self.install_hooks(AdminHooks)
        _defer_app_list(self._site)

    @property
    def uses_default_view(self) -> bool:
        """Whether the view, and the site's wrapper around it, are Django's defaults."""
        pairs = (
            (self.admin, admin.ModelAdmin, self._view_method_name),
            (self._site, admin.AdminSite, "admin_view"),
        )
        return all(
            getattr(getattr(instance, name), "__func__", None) is getattr(default_class, name)
            for instance, default_class, name in pairs
        )

    def has_site_permission(self) -> bool:
        """Return whether the admin site allows the caller."""
        try:
            return bool(self._site.has_permission(self.request))
        except AttributeError as error:
            # django-otp's site reads an attribute that its middleware sets only on session users.
            if error.obj is not self.request.user:
                raise
            reason = f"the admin site requires `user.{error.name}`, which this caller lacks."
            self._mcp_request.mcp_call.record_skipped_item("", self.request.path, reason)
            return False

    def install_hooks[H: AdminHooks](self, hooks: type[H]) -> H:
        """Replace `admin` with a new copy that has `hooks` mixed in, and return it."""
        admin_copy, base = copy(self.original_admin), type(self.original_admin)
        # A method that the project set on the instance would otherwise shadow its override.
        if names := [
            name
            for name, value in vars(admin_copy).items()
            if callable(value) and hasattr(hooks, name)
        ]:
            base = type(
                base.__name__,
                (base,),
                {name: staticmethod(vars(admin_copy).pop(name)) for name in names},
            )
        admin_copy.__class__ = create_subclass((hooks, base))  # type: ignore[arg-type]
        admin_copy.mcp_runner, admin_copy.mcp_rules, self.admin = self, self.rules, admin_copy
        return cast("H", admin_copy)

    def get(self, query: Mapping[str, Any] | None = None) -> Any:
        self.reset_request()
        set_query(self.request, build_query_dict(query or {}))
        return self._run_view()

    def build_changelist(self, query: Mapping[str, Any]) -> Any:
        """Run the steps of Django's `changelist_view()` that build the changelist."""
        set_query(self.request, build_query_dict(query))
        if not self.admin.has_view_or_change_permission(self.request):
            raise PermissionDenied
        with reraise_does_not_exist(f"{type(self.admin).__name__}.{self._view_method_name}"):
            return self.admin.get_changelist_instance(self.request)

    def reset_request(self) -> None:
        """Make the request a GET again after a POST."""
        if self.request.method != "GET":
            self.request.method = self.request.META["REQUEST_METHOD"] = "GET"
            self.request.POST, self.request._files = QueryDict(), get_files({})

    def post(self, data: Mapping[str, Any], run_view: Callable[[], Any] | None = None) -> Any:
        """Post `data` to the view, or to `run_view`, which has the steps of Django's own view."""
        self.request.method = self.request.META["REQUEST_METHOD"] = "POST"
        self.request.POST, self.request._files = build_query_dict(data), get_files(data)
        with wrap_all_connections(self._record_writes):
            return self._run_view(run_view)

    def get_context(self, response: HttpResponseBase, required_key: str) -> Mapping[str, Any]:
        """Return the template context, or raise ToolError if it lacks `required_key`."""
        context = getattr(response, "context_data", None) or {}
        if required_key not in context:
            raise self.build_tool_error(
                f"The admin's {self._view_method_name}() did not return the expected page "
                "for this user."
            )
        return context

    def get_messages(self, min_level: int = 0) -> list[str]:
        """Return the admin's messages, redacted because they contain object labels."""
        hidden_values = self._hidden_values
        if saved_object := self.saved_object:
            hidden_values = [*hidden_values, *self.rules.get_hidden_values(saved_object)]
            # django-rest-knox shows a new token in a message, and stores only its digest.
            if not all(map(self.rules.is_readable, get_credential_fields(self.rules.model))):
                return []
        return [
            _MESSAGE_PREFIXES.get(message.level, "")
            + redact_values(convert_html_to_text(message.message), hidden_values)
            for message in messages.get_messages(self.request)
            if message.level >= min_level
        ]

    def record_hidden_values(self, obj: Model) -> None:
        """Record the secret and excluded values of `obj`, for `get_messages()` to redact."""
        self._hidden_values += self.rules.get_hidden_values(obj)

    def reject_custom_template(self, template_name: str | None) -> None:
        """Raise if the view chose a template that replaces the fields or rows of the page."""
        if template_name:
            raise self.build_tool_error(
                f"This tool cannot be served: {describe_custom_template(template_name)}"
            )

    def build_tool_error(self, reason: str) -> ToolError:
        return ToolError(" ".join([reason, *self.get_messages(messages.WARNING)]))

    def _run_view(self, run_view: Callable[[], Any] | None = None) -> Any:
        with reraise_does_not_exist(f"{type(self.admin).__name__}.{self._view_method_name}"):
            if run_view:
                return run_view()
            view = self._site.admin_view(getattr(self.admin, self._view_method_name))
            return view(self.request, *self._view_arguments.values())

    def _record_writes(
        self,
        execute: Callable[..., Any],
        sql: object,
        params: object,
        many: bool,
        context: dict[str, Any],
    ) -> Any:
        self.write_count += is_write_statement(sql, context)
        return execute(sql, params, many, context)
