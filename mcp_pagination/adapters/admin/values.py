"""Serializes the values that an admin's pages display, as typed values and plain text."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, time
from functools import partial
from itertools import takewhile
from typing import Any

from django import forms
from django.contrib.admin import ModelAdmin
from django.contrib.admin.utils import lookup_field
from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Manager, Model

from mcp_pagination.adapters.admin.field_rules import (
    FieldRules,
    redact_values,
    resolve_path,
)
from mcp_pagination.adapters.admin.origins import has_custom_rendering
from mcp_pagination.adapters.operations import Record
from mcp_pagination.schemas.forms import FormArgument
from mcp_pagination.schemas.values import SCALAR_TYPES, to_json_value
from mcp_pagination.utils.html import convert_html_to_text


def serialize_id(obj: Model, rules: FieldRules) -> dict[str, Any]:
    """Return `{"id": ...}`, or `{}` if the id is a secret, such as a session key."""
    return {"id": serialize_value(obj.pk, rules)} if rules.has_visible_id(obj) else {}


def is_entry_readable(
    rules: FieldRules, name: str, entry: object, model_admin: ModelAdmin[Any]
) -> bool:
    """Return whether a column or a read-only field, whose key is `name`, is exposed."""
    if isinstance(entry, str):
        entry = getattr(model_admin, entry, None) or getattr(rules.model, entry, None)
    is_boolean = getattr(getattr(entry, "fget", entry), "boolean", False)
    return rules.is_readable(name, is_text=is_boolean is not True)


def get_display_value(
    name: Any, obj: Model, model_admin: ModelAdmin[Any], rules: FieldRules
) -> Any:
    """Return the value that a column or a read-only field displays for `obj`."""
    try:
        field, _, value = lookup_field(name, obj, model_admin)
    except ObjectDoesNotExist:
        return None
    value = serialize_value(
        list(value.all()) if field and isinstance(value, Manager) else value, rules
    )
    value = rules.redact_json(name if isinstance(name, str) else "", value)
    return value if field else redact_values(value, rules.get_hidden_values(obj))


def build_record(context: Mapping[str, Any], rules: FieldRules) -> Record:
    """Return the fields of a change page, and the rows of each inline under its prefix."""
    values = serialize_form(context["adminform"], rules)
    stable_values = _get_stable_values(values, rules)
    for inline in context["inline_admin_formsets"]:
        if inline_rules := rules.get_inline_rules(
            prefix := inline.formset.prefix, inline.opts.model
        ):
            inline_forms = takewhile(lambda form: form.original is not None, inline)
            values[prefix] = [serialize_form(form, inline_rules) for form in inline_forms]
            stable_values[prefix] = [
                _get_stable_values(row, inline_rules) for row in values[prefix]
            ]
    return Record(values, get_label(context["adminform"].form.instance, rules), stable_values)


def get_label(obj: Model, rules: FieldRules) -> str | None:
    """Return the label of one of the admin's own rows, if the rules expose it."""
    if not rules.is_readable("label"):
        return None
    return str(redact_values(convert_html_to_text(obj), rules.get_hidden_values(obj)))


def _get_stable_values(values: Mapping[str, Any], rules: FieldRules) -> dict[str, Any]:
    """Return the values of model fields, with each related row reduced to its id."""
    stable_values = {}
    for name, value in values.items():
        if fields := resolve_path(rules.model, "pk" if name == "id" else name):
            if fields[-1].is_relation:
                items = value if isinstance(value, list) else [value]
                value = sorted(
                    str(item.get("id") if isinstance(item, dict) else item) for item in items
                )
            stable_values[name] = value
    return stable_values


def iter_visible_fields(admin_form: Any) -> Iterator[Any]:
    """Yield the `AdminField`s and `AdminReadonlyField`s that are visible in a browser."""
    for fieldset in admin_form:
        if "hidden" not in fieldset.classes.split():
            for field in (field for line in fieldset for field in line):
                if not (field.field["is_hidden"] if field.is_readonly else field.field.is_hidden):
                    yield field


def get_initial_key_name(bound_field: Any) -> str:
    """Return the related model's field that a `ModelChoiceField`'s initial value refers to.

    Django takes that value from the foreign key, even if `to_field_name` names another field.
    """
    instance = bound_field.form.instance
    for model_field in instance._meta.concrete_fields:
        is_same_field = model_field.name == bound_field.name and model_field.is_relation
        if is_same_field and bound_field.initial == model_field.value_from_object(instance):
            return str(model_field.target_field.name)
    return bound_field.field.to_field_name or "pk"


def is_password_input(widget: forms.Widget | None) -> bool:
    return getattr(widget, "input_type", None) == "password"


def serialize_value(value: object, rules: FieldRules) -> Any:
    """Return a value of a row that `rules` apply to, as JSON data."""
    if type(value) in SCALAR_TYPES:
        return value
    return to_json_value(value, partial(_convert_displayed_object, rules))


def _convert_displayed_object(rules: FieldRules, value: object) -> Any:
    """Convert a non-JSON type to its display text only, as the admin's page does."""
    if isinstance(value, Model):
        related_rules = rules.get_related_rules(value._meta.model)
        return serialize_id(value, related_rules) | {"label": redact_label(value, value, rules)}
    return (
        f"{len(value):,} bytes"
        if isinstance(value, bytes | memoryview)
        else convert_html_to_text(value)
    )


def redact_label(label: object, obj: Model, rules: FieldRules) -> str:
    """Return the text of the label of `obj`, which is related to a row that `rules` apply to."""
    hidden_values = rules.get_related_rules(type(obj)).get_hidden_values(obj)
    return str(redact_values(convert_html_to_text(label), hidden_values))


def serialize_form(
    admin_form: Any, rules: FieldRules, names: Collection[str] | None = None
) -> dict[str, Any]:
    """Return the values that a form displays, or only those with one of `names`."""
    form = admin_form.form
    data = serialize_id(form.instance, rules)
    for admin_field in iter_visible_fields(admin_form):
        name = admin_field.field["name"] if admin_field.is_readonly else admin_field.field.name
        if name and not (names is None or name in names or f"{name}_currency" in names):
            continue
        widget = form.fields[name].widget if name in form.fields else None
        # A `read_only` widget renders a summary instead of the value, as for a password hash.
        if name == "id" or getattr(widget, "read_only", False) or is_password_input(widget):
            continue
        if admin_field.is_readonly:
            key = name or str(admin_field.field["label"])
            if is_entry_readable(rules, key, admin_field.field["field"], admin_field.model_admin):
                data[key] = _serialize_readonly_field(admin_field, rules)
        elif rules.is_readable(name) and not _is_masked(admin_field.field, rules):
            data |= _serialize_editable_field(admin_field.field, rules)
            data[name] = rules.redact_json(name, data[name])
            if not resolve_path(rules.model, name):  # The form computes its value.
                data[name] = redact_values(data[name], rules.get_hidden_values(form.instance))
    return data


def _serialize_readonly_field(admin_field: Any, rules: FieldRules) -> Any:
    try:
        return get_display_value(
            admin_field.field["field"], admin_field.form.instance, admin_field.model_admin, rules
        )
    except AttributeError, ValueError:
        return None  # The admin also displays an empty value for these errors.


def _serialize_editable_field(bound_field: forms.BoundField, rules: FieldRules) -> dict[str, Any]:
    name, field = bound_field.name, bound_field.field
    if not isinstance(field, forms.ModelChoiceField):
        # A page omits microseconds, which a search returns and a filter compares.
        stored_value = bound_field.form.initial.get(name)
        value = stored_value if isinstance(stored_value, datetime | time) else bound_field.initial
        return FormArgument(name, field, rules.model).serialize(
            value, partial(serialize_value, rules=rules)
        )
    is_multiple = isinstance(field, forms.ModelMultipleChoiceField)
    keys = [
        key
        for key in (bound_field.value() or () if is_multiple else [bound_field.value()])
        if key is not None
    ]
    choices: Any = field.queryset  # The page displays only related objects in this queryset.
    selected_objects = choices.filter(**{f"{get_initial_key_name(bound_field)}__in": keys})
    items = [
        serialize_id(obj, rules.get_related_rules(obj._meta.model))
        | {"label": redact_label(field.label_from_instance(obj), obj, rules)}
        for obj in dict.fromkeys(selected_objects)
    ]
    return {name: items if is_multiple else next(iter(items), None)}


def _is_masked(bound_field: forms.BoundField, rules: FieldRules) -> bool:
    """A custom field or widget may display something other than its value."""
    field, value = bound_field.field, bound_field.initial
    is_builtin = all(type(part).__module__.startswith("django.") for part in (field, field.widget))
    if is_builtin or not (isinstance(field, forms.CharField) and isinstance(value, str)):
        return False
    if not rules.is_declared and has_custom_rendering(type(field.widget), rules.model):
        return True
    return value not in str(field.widget.format_value(bound_field.value()) or "")
