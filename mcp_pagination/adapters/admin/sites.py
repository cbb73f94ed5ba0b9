"""Selects the models of an admin site, for `register_site()`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from django.apps import apps
from django.contrib import admin
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model

from mcp_pagination.adapters.admin.adapter import AdminAdapter, build_field_rules
from mcp_pagination.adapters.admin.field_rules import ALL_FIELDS, ServerExclusions
from mcp_pagination.adapters.admin.runner import AdminRegistration
from mcp_pagination.adapters.admin.warnings import describe_unknown_name
from mcp_pagination.adapters.base import validate_name_list
from mcp_pagination.adapters.secrets import is_credential_model
from mcp_pagination.exceptions import suggest_names


class SiteRegistration:
    """An admin site, whose models may be registered with it later."""

    def __init__(
        self,
        site: admin.AdminSite | None,
        server_exclusions: ServerExclusions,
        *,
        include: Sequence[str] | None,
        exclude: Sequence[str],
        writes: Mapping[str, Sequence[str]],
        fields: Literal["__all__"] | None,
        url_rules: bool,
    ) -> None:
        if site is not None and not hasattr(site, "is_registered"):
            raise ImproperlyConfigured(
                f"register_site(): `site` must be an AdminSite, not {site!r}."
            )
        if fields not in (None, ALL_FIELDS):
            raise ImproperlyConfigured(
                f'register_site(): `fields` can only be "__all__", not {fields!r}.'
            )
        if not isinstance(writes, Mapping):
            raise ImproperlyConfigured(
                '`writes` must be a mapping, as in {"shop.Product": ["update"]}.'
            )
        self._site, self._server_exclusions = site, server_exclusions
        self._fields, self._url_rules = fields, url_rules
        self._models = set(apps.get_models())
        if include is not None:
            labels = validate_name_list(include, "include")
            self._models = {*_find_models(label, "include") for label in labels}
        self._writes = {
            _find_model(label, "writes"): validate_name_list(names, "writes")
            for label, names in writes.items()
        }
        for label in validate_name_list(exclude, "exclude"):
            if label.count(".") < 2:
                self._models -= (models := set(_find_models(label, "exclude")))
                server_exclusions.models |= models
            else:
                model_label, _, name = label.rpartition(".")
                server_exclusions.site_names[_find_model(model_label, "exclude")].add(name)

    def create_adapters(self) -> Iterator[AdminAdapter]:
        for model in filter(self._is_served, apps.get_models()):
            rules = build_field_rules(model, self._server_exclusions, self._fields)
            registration = AdminRegistration(
                model, str(model._meta.model_name), self._site, self._url_rules, rules
            )
            yield AdminAdapter(registration, self._writes.get(model, ()))

    def get_configuration_errors(self) -> Iterator[str]:
        site = self._site or admin.site
        for model in self._writes:
            if not self._is_served(model):
                yield f"`writes` has {model._meta.label}, which register_site() does not serve."
        for model, names in self._server_exclusions.site_names.items():
            model_admin = site.get_model_admin(model) if site.is_registered(model) else None
            for name in sorted(names):
                if problem := describe_unknown_name(name, model, model_admin):
                    yield f"`exclude`, for {model._meta.label}, {problem}"

    def _is_served(self, model: type[Model]) -> bool:
        return (
            model in self._models
            and (self._site or admin.site).is_registered(model)
            and model._meta.app_label != "mcp_pagination"
            and not is_credential_model(model)
        )


def _find_models(label: str, option_name: str) -> list[type[Model]]:
    """Return the model with this label, or the models of the app with this label."""
    if "." in label:
        return [_find_model(label, option_name)]
    try:
        return list(apps.get_app_config(label).get_models())
    except LookupError:
        raise _build_label_error(label, option_name, apps.app_configs) from None


def _find_model(label: str, option_name: str) -> type[Model]:
    try:
        return apps.get_model(label)
    except LookupError, ValueError:
        labels = (model._meta.label for model in apps.get_models())
        raise _build_label_error(label, option_name, labels) from None


def _build_label_error(label: str, option_name: str, labels: Iterable[str]) -> ImproperlyConfigured:
    return ImproperlyConfigured(
        f"register_site(): `{option_name}` has the unknown label {label!r}. "
        f"{suggest_names(label, labels)}"
    )
