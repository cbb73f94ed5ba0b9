"""`Server`: a catalog, with the access policy and the URL of its endpoint."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.db.models import Model
from django.dispatch import receiver
from django.urls import get_resolver
from django.urls.resolvers import RegexPattern
lazy from django.contrib.admin import AdminSite
lazy from rest_framework.routers import BaseRouter
lazy from rest_framework.views import APIView

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.tools import create_model_tools
from mcp_pagination.catalog.options import AnyText
from mcp_pagination.catalog.pagination import PaginationConfig
from mcp_pagination.catalog.sources.resources import BoundResourceSource
from mcp_pagination.pagination.orm.stability import StableFields
from mcp_pagination.records.registry import ModelRegistry
from mcp_pagination.transports.endpoint import Endpoint
from mcp_pagination.usage.events import LoggedArguments
lazy from mcp_pagination.adapters.admin.adapter import AdminAdapter, build_field_rules
lazy from mcp_pagination.adapters.admin.field_rules import ServerExclusions
lazy from mcp_pagination.adapters.admin.runner import AdminRegistration
lazy from mcp_pagination.adapters.admin.sites import SiteRegistration
lazy from mcp_pagination.adapters.sources.adapter import SourceAdapter
lazy from mcp_pagination.adapters.views.adapter import RouterRegistration, ViewAdapter, ViewOptions
lazy from mcp_pagination.records.base import build_model_pagination
lazy from mcp_pagination.records.tools import create_record_tools
lazy from mcp_pagination.transports.http.disconnects import EndpointPattern
lazy from mcp_pagination.transports.http.views import McpView

SERVERS: dict[str, Server] = {}


class Server(Endpoint):
    """One MCP endpoint: what it exposes, and who may access it.

    Most projects need only the default `mcp_pagination.server`. Mount any server with
    `path("mcp", server.urls)`, and add to it with `register_site`, `register_router`,
    `register_admin`, `register_view`, `register`, `tool`, `paged_tool`, `prompt` and `resource`.

    Args:
        name: Letters, digits, _ and -. It identifies the server in the admin and in commands.
        title: A human-readable name.
        instructions: Instructions for clients on how to use the server.
        authentication_classes: DRF classes, or their dotted paths.
        permission_classes: Likewise. They replace the default requirement of an authenticated user.
        throttle_classes: Likewise.
        required_scopes: The OAuth scopes that every token must have.

    Each of the last four defaults to its key in `MCP_PAGINATION`, and then to DRF's default.
    """

    def __init__(
        self,
        name: str,
        *,
        title: AnyText | None = None,
        instructions: AnyText | None = None,
        authentication_classes: Sequence[Any] | None = None,
        permission_classes: Sequence[Any] | None = None,
        throttle_classes: Sequence[Any] | None = None,
        required_scopes: Sequence[str] | None = None,
    ) -> None:
        self.access_options = {
            "authentication_classes": authentication_classes,
            "permission_classes": permission_classes,
            "throttle_classes": throttle_classes,
            "required_scopes": required_scopes,
        }
        super().__init__(name, title, instructions)
        self.models = ModelRegistry(name)
        self._has_record_tools = False
        if SERVERS.setdefault(name, self) is not self:
            raise ImproperlyConfigured(f"There is already a server named {name!r}.")

    def __repr__(self) -> str:
        return f"<Server {self.name}>"

    def register_site(
        self,
        site: AdminSite | None = None,
        *,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        writes: Mapping[str, Sequence[str]] | None = None,
        fields: Literal["__all__"] | None = None,
        url_rules: bool = True,
    ) -> None:
        """Expose every model of an admin site through the record tools, such as `search_records`.

        A caller can see and do what they could in that admin, and no more. Credential models and
        this app's own are skipped. A model that is registered by itself overrides its entry.

        Args:
            site: The admin site, if not the default one.
            include: The only apps and models to expose, as in `["shop", "auth.User"]`.
            exclude: Apps, models and fields to hide, as in `["auth", "shop.Customer.tax_id"]`.
            writes: For a model's label, what `writes` of `register_admin` takes.
            fields: "__all__" declares that no template, widget or view of the site hides a field.
            url_rules: As for `register_admin`.
        """
        registration = SiteRegistration(
            site,
            self._exclusions,
            include=include,
            exclude=exclude,
            writes=writes or {},
            fields=fields,
            url_rules=url_rules,
        )
        self.models.add_provider(registration)
        self._add_record_tools()

    def register_router(
        self,
        router: BaseRouter,
        *,
        writes: Mapping[str, Sequence[str]] | None = None,
        url_rules: bool = True,
    ) -> None:
        """Expose every viewset of a DRF router through the record tools, named by its basename.

        Args:
            router: The router. A viewset that is registered by itself overrides its entry.
            writes: For a basename, what `writes` of `register_view` takes.
            url_rules: As for `register_view`.
        """
        self.models.add_provider(RouterRegistration(router, writes or {}, url_rules))
        self._add_record_tools()

    def register_admin(
        self,
        model: type[Model],
        *,
        key: str | None = None,
        site: AdminSite | None = None,
        fields: Sequence[str] | Literal["__all__"] | None = None,
        exclude: Sequence[str] = (),
        description: AnyText | None = None,
        listed: bool = True,
        writes: Sequence[str] = (),
        log_arguments: LoggedArguments = (),
        stable_fields: StableFields = (),
        url_rules: bool = True,
    ) -> None:
        """Expose a model's `ModelAdmin` as `search_<key>`, `summarize_<key>` and `read_<key>`.

        The admin's own views run, so a caller can see and do what they could there, and no more.

        Args:
            model: A model that is, or will be, registered with the site.
            key: The suffix of the tools' names. By default, the model's name in lower case.
            site: The admin site, if not the default one.
            fields: The only fields, columns, filters and inlines that the tools expose. "__all__"
                is all that the form and `list_display` have, except secrets. A secret, such as
                `api_key`, is exposed only if it is named: `["__all__", "api_key"]`.
            exclude: Names that the tools do not expose.
            description: What the rows are, for the language model.
            listed: If False, the model has no tools of its own, and only the record tools serve it.
            writes: Any of "create", "update", "delete" and the names of the admin's actions. Each
                adds the tool `<name>_<key>`.
            log_arguments: As for `tool`.
            stable_fields: As on a source.
            url_rules: False skips the middleware and the URLconf's decorators for its own URLs,
                with any access rule or tenant that they would apply.
        """
        if not (isinstance(model, type) and issubclass(model, Model)):
            raise ImproperlyConfigured(
                f"register_admin(): `model` must be a model class, not {model!r}."
            )
        rules = build_field_rules(model, self._exclusions, fields, exclude)
        self._exclusions.admin_names.setdefault(model, rules.exclude)
        key = key or str(model._meta.model_name)
        registration = AdminRegistration(model, key, site, url_rules, rules, description)
        self._add_model(AdminAdapter(registration, writes, stable_fields), listed, log_arguments)

    def register_view(
        self,
        *views: type[APIView] | Sequence[type[APIView]],
        key: str | None = None,
        writes: Sequence[str] = (),
        reads: Sequence[str] = (),
        basename: str | None = None,
        exclude: Sequence[str] = (),
        listed: bool = True,
        query_parameters: Sequence[str] | None = None,
        input_serializers: Mapping[str, Any] | None = None,
        description: AnyText | Mapping[str, AnyText] | None = None,
        log_arguments: LoggedArguments = (),
        stable_fields: StableFields = (),
        url_rules: bool = True,
    ) -> None:
        """Expose a DRF viewset, or generic views of one model, as `search_<key>` and `read_<key>`.

        The views themselves run, with the MCP request's caller. Only their pagination is replaced.

        Args:
            views: A viewset, or generic views such as one for the list and one for the detail.
            key: The suffix of the tools' names. By default, the first view's name in snake case,
                without an ending such as "ViewSet".
            writes: Any of "create", "update", "delete" and the names of a viewset's actions. Each
                adds the tool `<name>_<key>`. "star:delete" selects one method of an action. For a
                plain `APIView`, name its method, such as "post".
            exclude: Keys that the tools neither return nor take, as in `["cost", "lines__cost"]`.
            listed: If False, the view has no tools of its own, and only the record tools serve it.
            query_parameters: Further parameters that the view reads, as text arguments.
            input_serializers: For a name in `writes`, the serializer that its handler takes: a
                class, an instance such as `Line(many=True)`, or None for no input.
            description: Text that replaces the view's docstrings in the tools' descriptions, or a
                mapping to such text from "search", "read" and the names in `writes` and `reads`.
            reads: The names of actions that handle GET. Each adds a paged, read-only tool.
            basename: Selects one of a view's routes by the prefix of its name. By default, the
                route with the fewest URL arguments is used.
            log_arguments: As for `tool`.
            stable_fields: As on a source.
            url_rules: False skips the middleware and the URLconf's decorators for its own URLs,
                with any access rule or tenant that they would apply.
        """
        view_classes = [
            view for entry in views for view in (entry if isinstance(entry, Sequence) else [entry])
        ]
        options = ViewOptions(
            key=key,
            writes=writes,
            reads=reads,
            basename=basename,
            exclude=exclude,
            query_parameters=query_parameters,
            input_serializers=input_serializers,
            description=description,
            stable_fields=stable_fields,
            url_rules=url_rules,
        )
        if not (adapter := ViewAdapter(view_classes, options)).operations:
            raise ImproperlyConfigured(f"{adapter.origin} has neither list() nor retrieve().")
        self._add_model(adapter, listed, log_arguments)

    def add_resource_source(self, bound_source: BoundResourceSource) -> None:
        super().add_resource_source(bound_source)
        self.models.add(adapter := SourceAdapter(self.resources, bound_source))
        if adapter.is_searchable:
            self._add_model_tools(adapter, has_summary=bool(bound_source.source.fields))

    def get_pagination_configs(self) -> list[PaginationConfig]:
        """Return the lists and paged tools, and then the models that the record tools serve."""
        configs = self.lists.get_pagination_configs()
        if self._has_record_tools and (
            tool_config := self.tools.functions["search_records"].pagination
        ):
            configs += [
                build_model_pagination(tool_config, adapter) for adapter in self.models.adapters
            ]
        return configs

    def get_grantable_keys(self) -> set[str]:
        return super().get_grantable_keys() | {adapter.keys[0] for adapter in self.models.adapters}

    @cached_property
    def _exclusions(self) -> ServerExclusions:
        return ServerExclusions()

    def _add_model(
        self, adapter: ModelAdapter, listed: bool, log_arguments: LoggedArguments
    ) -> None:
        adapter.log_arguments, adapter.is_listed = log_arguments, listed
        self.models.add(adapter)
        if listed:
            self._add_model_tools(adapter, has_summary=True)
        else:
            self._add_record_tools()

    def _add_model_tools(self, adapter: ModelAdapter, *, has_summary: bool) -> None:
        for tool in create_model_tools(
            adapter, has_summary=has_summary, has_record_tools=lambda: self._has_record_tools
        ):
            self.tools.add_function(tool)

    def _add_record_tools(self) -> None:
        for tool in () if self._has_record_tools else create_record_tools(self.models):
            self.tools.add_function(tool)
        self._has_record_tools = True

    @property
    def urls(self) -> tuple[list[Any], str, str]:
        """The URLs for `path("mcp", server.urls)`. They match with and without a trailing slash."""
        pattern = RegexPattern(r"^(?:/)?\Z", name="endpoint", is_endpoint=True)
        endpoint = EndpointPattern(pattern, McpView.as_view(server=self), name="endpoint")
        return [endpoint], "mcp_pagination", f"mcp-{self.name}"


def get_servers() -> dict[str, Server]:
    """Return every server, including those defined in a URLconf that is not yet loaded."""
    if getattr(settings, "ROOT_URLCONF", None):
        get_resolver().url_patterns  # noqa: B018
    return SERVERS


@receiver(setting_changed)
def _reset_access_policies(**kwargs: object) -> None:
    for instance in SERVERS.values():
        vars(instance).pop("access_policy", None)


server = Server("default")
"""The default server."""
