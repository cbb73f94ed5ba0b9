"""Applies `fields`, `exclude` and the default secret rules to an admin's field names."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any
from uuid import UUID

from django.contrib.auth.base_user import AbstractBaseUser
from django.core.exceptions import FieldDoesNotExist
from django.db.models import Model

from mcp_pagination.adapters.secrets import (
    REDACTED,
    has_secret_name,
    is_secret_field,
    redact_json_secrets,
)

ALL_FIELDS = "__all__"
_MIN_REDACTED_LENGTH = 6
"""A shorter value is redacted only if it is the whole string: a substring could match by chance."""


class ServerExclusions:
    """The exclusions that also hold where another model's admin shows a model's values."""

    def __init__(self) -> None:
        self.models: set[type[Model]] = set()
        self.site_names: dict[type[Model], set[str]] = defaultdict(set)
        """From `register_site()`. They apply to every registration of the model."""
        self.admin_names: dict[type[Model], frozenset[str]] = {}
        """From a model's first `register_admin()`. They apply wherever it is a related model."""

    def get_names(self, model: type[Model], *, is_related: bool) -> frozenset[str]:
        """Return the excluded names of `model`, and of the models that it inherits from."""
        mappings: list[Any] = (
            [self.site_names, self.admin_names] if is_related else [self.site_names]
        )
        return frozenset({*names.get(base, ()) for names in mappings for base in model.__mro__})


@dataclass(frozen=True)
class FieldRules:
    """Which of one model's fields, columns and filters the tools expose."""

    model: type[Model]
    server_exclusions: ServerExclusions
    fields: frozenset[str] | None = None
    """None if the project has not declared them."""
    exclude: frozenset[str] = frozenset()

    @property
    def is_declared(self) -> bool:
        return self.fields is not None

    def is_selected(self, name: str) -> bool:
        """Return whether `fields` and `exclude` allow `name`, ignoring the secret rules."""
        if self._is_excluded(name):
            return False
        return self.fields is None or ALL_FIELDS in self.fields or self._is_listed(name)

    def is_readable(self, name: str, *, is_text: bool = True) -> bool:
        """Return whether a value may be read, searched, filtered, ordered or grouped by.

        `is_text` applies only if `name` is not a model field, such as a ModelAdmin method.
        """
        return self.is_selected(name) and not self.is_hidden(name, is_text=is_text)

    def is_hidden(self, name: str, *, is_text: bool = True) -> bool:
        """Return whether `name` is excluded, or is a secret that is not listed in `fields`."""
        field = next(reversed(resolve_path(self.model, name)), None)
        if field and field.name == "password" and issubclass(field.model, AbstractBaseUser):
            return True  # A user's password hash, even if it is listed in `fields`.
        is_secret = is_secret_field(field) if field else is_text and has_secret_name(name)
        return self._is_excluded(name) or (is_secret and not self._is_listed(name))

    def get_inline_rules(self, prefix: str, model: type[Model]) -> FieldRules | None:
        """Return the rules for an inline's rows, or None if the inline is not exposed."""

        def get_inline_names(names: Iterable[str]) -> frozenset[str]:
            path_prefix = f"{prefix}__"
            return frozenset(
                name.removeprefix(path_prefix) for name in names if name.startswith(path_prefix)
            )

        fields = None if self.fields is None else get_inline_names(self.fields)
        if fields is not None and not {prefix, ALL_FIELDS}.isdisjoint(self.fields or ()):
            fields |= {ALL_FIELDS}
        is_excluded = prefix in self._excluded_names or model in self.server_exclusions.models
        if is_excluded or fields == frozenset():
            return None
        exclude = get_inline_names(self._excluded_names) | self.get_related_rules(model).exclude
        return FieldRules(model, self.server_exclusions, fields, exclude)

    def get_related_rules(self, model: type[Model]) -> FieldRules:
        """Return the rules for a related model's rows, as in a label."""
        if model not in self._related_rules:
            exclude = self.server_exclusions.get_names(model, is_related=True)
            self._related_rules[model] = FieldRules(model, self.server_exclusions, None, exclude)
        return self._related_rules[model]

    def has_selected_path(self, name: str) -> bool:
        """Return whether `fields` and `exclude` allow `name`, or a path that starts with it."""
        has_path = any(path.startswith(f"{name}__") for path in self.fields or ())
        return self.is_selected(name) or (has_path and not self._is_excluded(name))

    def get_hidden_values(self, obj: Model) -> list[str]:
        """Return the secret and excluded values of `obj` as strings, to redact from its labels."""
        fields = self._hidden_fields
        if type(obj) is not self.model and isinstance(obj, self.model):  # A polymorphic child.
            inherited_fields = self.model._meta.concrete_fields
            fields = fields + [
                field
                for field in self.get_related_rules(obj._meta.model)._hidden_fields
                if field not in inherited_fields
            ]
        values = (vars(obj).get(field.attname) for field in fields)
        return [
            str(value) for value in values if value and not isinstance(value, bool | dict | list)
        ]

    def redact_json(self, name: str, value: Any) -> Any:
        """Redact the secrets inside a JSON `value`, unless `name` is listed in `fields`."""
        is_json = isinstance(value, dict | list)
        return redact_json_secrets(value) if is_json and not self._is_listed(name) else value

    def has_visible_id(self, obj: Model) -> bool:
        """Return False if the object's id is the value of a secret or excluded field."""
        pk_field = self.model._meta.pk
        return pk_field not in self._hidden_fields or obj.pk != vars(obj).get(pk_field.attname)

    def _is_listed(self, name: str) -> bool:
        return self._normalize_path(name) in self._listed_paths

    def _is_excluded(self, name: str) -> bool:
        if self._excluded_paths:
            prefixes = accumulate(self._normalize_path(name).split("__"), "{}__{}".format)
            if not self._excluded_paths.isdisjoint(prefixes):
                return True
        if "__" not in name or len(fields := resolve_path(self.model, name)) < 2:
            return False
        related_model = fields[0].related_model
        return related_model in self.server_exclusions.models or self.get_related_rules(
            related_model
        )._is_excluded(name.partition("__")[2])

    @cached_property
    def _related_rules(self) -> dict[type[Model], FieldRules]:
        return {}

    @cached_property
    def _excluded_names(self) -> frozenset[str]:
        return self.exclude | self.server_exclusions.get_names(self.model, is_related=False)

    @cached_property
    def _hidden_fields(self) -> list[Any]:
        return [field for field in self.model._meta.concrete_fields if self.is_hidden(field.name)]

    @cached_property
    def _listed_paths(self) -> frozenset[str]:
        return frozenset(map(self._normalize_path, self.fields or ()))

    @cached_property
    def _excluded_paths(self) -> frozenset[str]:
        # An inline's prefix, such as `line_set`, also excludes the relation `line`.
        query_names = {
            relation.accessor_name: relation.name for relation in self.model._meta.related_objects
        }
        parts = (name.partition("__") for name in self._excluded_names)
        paths = {
            query_names.get(first, first) + separator + rest for first, separator, rest in parts
        }
        return frozenset(map(self._normalize_path, paths | self._excluded_names))

    def _normalize_path(self, name: str) -> str:
        """Return the canonical path: `customer` for `customer_id`, `name` for `name__iexact`."""
        path = "__".join(field.name for field in resolve_path(self.model, name))
        return path or ("label" if name == "__str__" else name)


@lru_cache(maxsize=8_192)
def resolve_path(model: Any, path: str) -> tuple[Any, ...]:
    """Return the model fields along an ORM path, up to its first lookup or unknown name."""
    fields = []
    with suppress(FieldDoesNotExist):
        for name in path.split("__"):
            if model is None:
                break
            fields.append(model._meta.pk if name == "pk" else model._meta.get_field(name))
            model = fields[-1].related_model
    return tuple(fields)


def redact_values(value: Any, hidden_values: list[str]) -> Any:
    """Return JSON data with each of the `hidden_values` replaced in its strings."""
    match value:
        case _ if not hidden_values:
            return value
        case str() | UUID() if str(value) in hidden_values:
            return REDACTED
        case str():
            for hidden_value in hidden_values:
                if len(hidden_value) >= _MIN_REDACTED_LENGTH:
                    value = value.replace(hidden_value, REDACTED)
        case list():
            return [redact_values(item, hidden_values) for item in value]
        case dict():
            return {key: redact_values(item, hidden_values) for key, item in value.items()}
    return value
