"""A call's changes to one of an admin's forms: the main form, or an inline's row."""

import json
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from django.db.models import Model
from django.forms import (
    CharField,
    ChoiceField,
    FileField,
    JSONField,
    ModelChoiceField,
    ModelMultipleChoiceField,
)

from mcp_pagination.adapters.admin import forms
from mcp_pagination.adapters.admin.field_rules import FieldRules
from mcp_pagination.adapters.admin.values import is_password_input, serialize_form, serialize_value
from mcp_pagination.adapters.changes import is_undoing
from mcp_pagination.adapters.secrets import REDACTED, redact_json_secrets, restore_json_secrets
from mcp_pagination.catalog.tools.summaries import to_stored_value
from mcp_pagination.exceptions import ToolError, truncate_repr
from mcp_pagination.schemas.forms import FormArgument, FormArgumentParser
from mcp_pagination.utils.json import get_unchanged_names


class FormEdit:
    """Parses raw arguments against an unbound form, and later compares old and new values."""

    def __init__(
        self, admin_form: Any, rules: FieldRules, raw_arguments: Mapping[str, Any], *, is_new: bool
    ) -> None:
        self._form, self._rules = admin_form.form, rules
        self.fields = forms.get_editable_fields(admin_form, rules)
        arguments, self.old_values = dict(raw_arguments), {}
        if not is_new:
            self.fields = exclude_primary_key(self.fields, rules.model)
            self.old_values = serialize_form(admin_form, rules, arguments)
            # A value that a read returned is left as stored, even if it is not editable.
            for name in get_unchanged_names(arguments, self.old_values):
                del arguments[name]
        self.values = _parse_form_values(self._form, self.fields, arguments, self.old_values)
        """What the form's fields receive, by name."""
        self.names = list(self.values)
        """The fields that the arguments set."""
        for name in self.names if is_undoing.get() else ():
            if type(self.fields[name]).to_python is CharField.to_python and isinstance(
                arguments[name], str | None
            ):
                self.values[name] = forms.ExactText(arguments[name])
        if is_new:
            defaults = {
                bound_field.name: forms.get_default_value(bound_field, rules.model)
                for bound_field in self._form
                if not forms.is_inline_key(self._form, bound_field.name)
                or bound_field.name in self.fields
            }
            self.values = forms.fill_prepopulated_fields(admin_form, defaults | self.values)
            self.names += [
                name
                for entry in admin_form.prepopulated_fields
                if (name := entry["field"].name) in self.fields and name not in self.names
            ]
        for name in () if is_new else self.names:
            if isinstance(self.fields[name], JSONField) and REDACTED in (self.values[name] or ""):
                self.values[name] = _restore_secrets(
                    name, self.values[name], self._form[name].initial
                )

    def get_old_values(self) -> dict[str, Any]:
        """Return the earlier values of the fields that the arguments set."""
        return self._select_values(self.old_values, self.names)

    def get_cleaned_values(self, form: Any) -> dict[str, Any]:
        """Return the values that the validated `form` would store."""
        values: dict[str, Any] = {}
        for name in self.names:
            field, value = self.fields[name], form.cleaned_data.get(name)
            argument = FormArgument(name, field, self._rules.model)
            if isinstance(field, ModelMultipleChoiceField):
                values[name] = [{"id": obj.pk} for obj in value or ()]
            elif isinstance(field, ModelChoiceField):
                values[name] = value and {"id": value.pk}
            elif isinstance(field, FileField):
                values[name] = value.name if value else ""
            elif isinstance(value, Decimal):
                values[name] = to_stored_value(argument.model_field, value)
            else:
                values |= argument.serialize(value, partial(serialize_value, rules=self._rules))
        return self._select_values(values, self.names)

    def get_saved_values(self, admin_form: Any, names: Collection[str]) -> dict[str, Any]:
        """Return these fields' values on a page that was loaded after the write."""
        return self._select_values(serialize_form(admin_form, self._rules, names), names)

    def can_restore(self, names: Iterable[str]) -> bool:
        """Return whether writing the old values of these fields back would restore them exactly."""
        for name in names:
            field, old_value, bound_field = (
                self.fields[name],
                self.old_values.get(name),
                self._form[name],
            )
            if self._is_secret(name) or name not in self.old_values:
                return False
            if isinstance(field, FileField) and bound_field.initial:
                return False
            if isinstance(field, ModelChoiceField):  # A read omits rows outside the choices.
                is_multiple = isinstance(field, ModelMultipleChoiceField)
                keys = bound_field.value() or () if is_multiple else {bound_field.value()} - {None}
                if len(keys) != (len(old_value or ()) if is_multiple else old_value is not None):
                    return False
            elif isinstance(field, ChoiceField):  # A stored choice may have been retired.
                choices = old_value if isinstance(old_value, list) else [old_value]
                if not all(
                    value in field.empty_values or field.valid_value(value) for value in choices
                ):
                    return False
            if isinstance(field, JSONField) and not self._keeps_json_secrets(name):
                return False
        return True

    def _keeps_json_secrets(self, name: str) -> bool:
        stored_value = self._form[name].initial
        new_value = json.loads(text) if isinstance(text := self.values.get(name), str) else None
        try:
            return bool(
                restore_json_secrets(redact_json_secrets(stored_value), new_value) == stored_value
            )
        except ValueError:
            return False

    def _is_secret(self, name: str) -> bool:
        """A secret is never stored, even if `fields` exposes it."""
        is_password = is_password_input(self.fields[name].widget)
        return is_password or self._rules.get_related_rules(self._rules.model).is_hidden(name)

    def _select_values(self, values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        """Return these fields' values without secrets, and with each related row as its id."""
        selected_values = {}
        for name in names:
            if self._is_secret(name):
                continue
            field = self.fields[name]
            for key in values.keys() & FormArgument(name, field, self._rules.model).converters:
                value = values[key]
                if isinstance(field, ModelMultipleChoiceField):
                    value = sorted((item.get("id") for item in value), key=str)
                elif isinstance(field, ModelChoiceField):
                    value = value and value.get("id")
                selected_values[key] = redact_json_secrets(value)
        return selected_values

    def get_hidden_changes(self) -> dict[str, list[str]]:
        """Return a placeholder for the change of each secret that the arguments set."""
        return {name: [REDACTED, REDACTED] for name in self.names if self._is_secret(name)}


def exclude_primary_key(fields: Mapping[str, Any], model: type[Model]) -> dict[str, Any]:
    """Saving with a different primary key would create a copy of the row."""
    return {
        name: field for name, field in fields.items() if name not in ("id", model._meta.pk.name)
    }


def _parse_form_values(
    form: Any,
    fields: Mapping[str, Any],
    raw_arguments: Mapping[str, Any],
    readable_names: Collection[str] = (),
) -> dict[str, Any]:
    """Null for a name that is neither editable nor readable means an omitted argument."""
    # A field's arguments are its name, and for django-money also NAME_currency.
    names = {*raw_arguments, *(name.removesuffix("_currency") for name in raw_arguments)}
    parser = FormArgumentParser(
        {name: field for name, field in fields.items() if name in names},
        form._meta.model,
        lambda name: forms.get_initial_value(form[name]),
    )
    editable_names = parser.schema["properties"]
    for name in raw_arguments:
        if name not in editable_names and (
            raw_arguments[name] is not None or name in readable_names
        ):
            raise ToolError(
                f"{truncate_repr(name)} cannot be set. "
                f"Editable fields: {', '.join(fields) or 'none'}."
            )
    return parser.parse(
        {name: raw_arguments[name] for name in raw_arguments if name in editable_names}
    )


def _restore_secrets(name: str, text: str, stored: object) -> str:
    try:
        return json.dumps(restore_json_secrets(json.loads(text), stored))
    except ValueError as error:
        raise ToolError(f"{name}: {error} Nothing was saved.") from None
