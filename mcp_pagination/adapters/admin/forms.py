"""Binds values to an admin's forms. They go directly to the fields, bypassing widget parsing."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib.admin.helpers import AdminForm
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.forms.models import InlineForeignKeyField
from django.utils.text import slugify

from mcp_pagination.adapters.admin.field_rules import FieldRules
from mcp_pagination.adapters.admin.values import (
    get_initial_key_name,
    is_password_input,
    iter_visible_fields,
)
from mcp_pagination.exceptions import truncate_repr
from mcp_pagination.schemas.form_converters import CompressedParts
from mcp_pagination.schemas.forms import FormArgument


@dataclass
class _CleanedValue:
    """A value that goes to `cleaned_data` without the field's validation."""

    value: object

    def __str__(self) -> str:
        return ""  # As in the POST data of a field that is left blank.


@dataclass
class ExactText:
    """A text field's earlier value, which is validated but not normalized."""

    text: str | None

    def __str__(self) -> str:
        return self.text or ""


def get_editable_fields(admin_form: AdminForm, rules: FieldRules) -> dict[str, Any]:
    """Return the form fields that are editable in a browser, and that `rules` exposes."""
    bound_fields = (
        field.field for field in iter_visible_fields(admin_form) if not field.is_readonly
    )
    return {
        bound_field.name: bound_field.field
        for bound_field in bound_fields
        if is_field_editable(bound_field.name, bound_field.field, rules)
    }


def is_field_editable(name: str, field: forms.Field, rules: FieldRules) -> bool:
    is_read_only = field.widget.attrs.get("readonly") or field.widget.attrs.get("disabled")
    is_editable = not (field.disabled or field.widget.is_hidden or is_read_only)
    return is_editable and is_field_exposed(name, field, rules)


def is_field_exposed(name: str, field: forms.Field, rules: FieldRules) -> bool:
    """Return whether `fields`, `exclude` and the secret rules allow a tool to set the field."""
    # A password input is write-only by design, as in the user creation form.
    is_write_only = is_password_input(field.widget)
    return rules.is_selected(name) if is_write_only else rules.is_readable(name, is_text=False)


def get_initial_value(bound_field: forms.BoundField) -> Any:
    """Return the value that a browser submits if the field is left unchanged."""
    field, widget = bound_field.field, bound_field.field.widget
    if isinstance(field, forms.FileField) or (
        is_password_input(widget) and not getattr(widget, "render_value", True)
    ):
        return None
    value = field.prepare_value(bound_field.initial)
    needs_decompress = isinstance(widget, forms.MultiWidget) and not isinstance(value, list | tuple)
    return widget.decompress(value) if needs_decompress else value


def get_default_value(bound_field: forms.BoundField, model: type[Model]) -> Any:
    """Return the value for a field that a create omits. The add page shows no `db_default`."""
    argument = FormArgument(bound_field.name, bound_field.field, model)
    if not argument.has_database_default or bound_field.initial is not None:
        return get_initial_value(bound_field)
    model_field = argument.model_field
    default = model_field.db_default
    if model_field.is_relation:
        related_objects = model_field.related_model._base_manager
        return _CleanedValue(related_objects.get(**{model_field.target_field.name: default}))
    return _CleanedValue(
        model_field.get_default() if hasattr(default, "resolve_expression") else default
    )


def has_initial_value(bound_field: forms.BoundField) -> bool:
    value, empty_values = get_initial_value(bound_field), bound_field.field.empty_values
    parts = value if isinstance(bound_field.field, forms.MultiValueField) and value else [value]
    return not any(part in empty_values for part in parts)


def fill_prepopulated_fields(admin_form: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Populate the empty slugs in `values`, as the add page's JavaScript does."""
    for entry in admin_form.prepopulated_fields:
        name, field = entry["field"].name, entry["field"].field
        source_text = " ".join(
            str(values.get(source.name) or "") for source in entry["dependencies"]
        )
        slug = slugify(source_text, getattr(field, "allow_unicode", False))[: field.max_length]
        values[name] = values.get(name) or slug.rstrip("-")
    return values


def bind_values(form: Any, values: Mapping[str, Any]) -> None:
    stored_values = () if form.instance._state.adding else form.initial
    for name, field in form.fields.items() if form.is_bound else ():
        # The field may be shared with other forms.
        field = form.fields[name] = form[name].field = copy(field)
        field.widget, field.show_hidden_initial = copy(field.widget), False
        if name in values:
            _bind_argument(field, values[name])
            continue
        field.widget.supports_microseconds = True
        _set_widget_value(field, value := get_initial_value(form[name]))
        if name in stored_values and is_password_input(field.widget) and value is None:
            _preserve_stored_password(form, name)
        elif name in stored_values and not is_inline_key(form, name):
            _preserve_stored_value(form[name])


def _bind_argument(field: Any, value: object) -> None:
    if isinstance(value, ExactText):
        field.strip, field.empty_value, value = False, value.text, value.text
    _set_widget_value(field, value)
    original_clean = field.clean

    def clean(*args: Any) -> Any:
        if isinstance(value, _CleanedValue):
            return value.value
        try:
            return original_clean(*args)
        except TypeError, AttributeError, ValueError, LookupError:
            if isinstance(value, str | None):
                raise
            # The field's class was written for a browser's text.
            raise ValidationError(f"This field does not accept {truncate_repr(value)}.") from None

    field.clean = clean
    if isinstance(value, CompressedParts):
        field.compress = lambda parts: value.value
    if isinstance(value, _CleanedValue):
        field.has_changed = lambda *args: False


def is_inline_key(form: forms.ModelForm[Any], name: str) -> bool:
    is_parent_key = isinstance(form.fields[name], InlineForeignKeyField)
    return is_parent_key or name == form.instance._meta.pk.name


def _set_widget_value(field: forms.Field, value: object) -> None:
    field.widget.value_from_datadict = lambda *args: value
    field.widget.value_omitted_from_data = lambda *args: False


def _preserve_stored_value(bound_field: Any) -> None:
    """Cleaning a stored value again would trim it, round it, or drop related rows."""
    field, stored_value, original_clean = (
        bound_field.field,
        bound_field.initial,
        bound_field.field.clean,
    )

    def clean(*args: Any) -> Any:
        if field.required and stored_value in field.empty_values:
            raise ValidationError(field.error_messages["required"], code="required")
        if stored_value == "" and not _is_builtin_field(
            bound_field.form.instance, bound_field.name
        ):
            return original_clean(*args)  # A custom field may have loaded NULL as "".
        if not isinstance(field, forms.ModelChoiceField):
            return stored_value
        choices: Any = field.queryset
        queryset, key_name = (
            choices.model._base_manager.using(choices.db),
            get_initial_key_name(bound_field),
        )
        if isinstance(field, forms.ModelMultipleChoiceField):
            return queryset.filter(**{f"{key_name}__in": field.prepare_value(stored_value or [])})
        return (
            None
            if stored_value is None
            else queryset.get(**{key_name: field.prepare_value(stored_value)})
        )

    field.clean, field.has_changed = clean, lambda *args: False


def _is_builtin_field(instance: Model, name: str) -> bool:
    field_classes = (type(field) for field in instance._meta.fields if field.name == name)
    return all(field_class.__module__.startswith("django.") for field_class in field_classes)


def _preserve_stored_password(form: Any, name: str) -> None:
    """The form receives an empty password input, as from a browser, but keeps the stored value."""
    full_clean, stored_password = form.full_clean, getattr(form.instance, name, None)

    def clean_and_restore_password() -> None:
        full_clean()
        if not getattr(form.instance, name, True):
            setattr(form.instance, name, stored_password)

    form.full_clean, form.fields[name].has_changed = clean_and_restore_password, lambda *args: False
