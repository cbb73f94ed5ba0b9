"""A call's changes to the rows of one inline."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import AutoField, Model
from django.forms.formsets import DEFAULT_MAX_NUM
from django.utils.text import capfirst

from mcp_pagination.adapters.admin import forms
from mcp_pagination.adapters.admin.edits import FormEdit
from mcp_pagination.adapters.admin.field_rules import FieldRules
from mcp_pagination.adapters.admin.pages import iter_inline_prefixes
from mcp_pagination.adapters.admin.runner import AdminViewRunner
from mcp_pagination.adapters.admin.values import serialize_form
from mcp_pagination.adapters.changes import RecordChange, to_client_json
from mcp_pagination.db.dependents import count_dependents
from mcp_pagination.exceptions import AccessDenied, ToolError, get_error_message, truncate_repr
from mcp_pagination.schemas.base import JSON_FORMAT, Schema, build_object_schema
from mcp_pagination.schemas.coercion import normalize_value
from mcp_pagination.schemas.fields import build_id_schema
from mcp_pagination.schemas.forms import FormArgument
from mcp_pagination.utils.json import get_unchanged_names

_DELETE_SCHEMA = {"type": "boolean"}


class _RowEdit(NamedTuple):
    argument_index: int
    form_index: int
    edit: FormEdit
    pk: Any = None
    """None for a new row."""
    is_deleted: bool = False
    is_reversible: bool = True


class InlineEdit:
    """Checks the rows in an argument against the inline's permissions and limits."""

    def __init__(self, inline: Any, rules: FieldRules, raw_rows: Any, parent: Model | None) -> None:
        """`inline` is the page's `InlineAdminFormSet`. `parent` is None on the add page."""
        self._inline, self._rules, self.formset = inline, rules, inline.formset
        self.prefix, self._admin_forms = self.formset.prefix, list(inline)
        self._initial_count = self.form_count = self.formset.initial_form_count()
        self._indexes_by_pk = {
            str(form.instance.pk): index for index, form in enumerate(self.formset.initial_forms)
        }
        self.rows: list[_RowEdit] = []
        raw_rows = (
            normalize_value(raw_rows, {"format": JSON_FORMAT}, self.prefix)
            if isinstance(raw_rows, str)
            else raw_rows
        )
        if not (isinstance(raw_rows, list) and all(isinstance(row, dict) for row in raw_rows)):
            raise ToolError(
                f"{self.prefix}: must be a list of objects, not {truncate_repr(raw_rows)}."
            )
        for index, raw_row in enumerate(raw_rows):
            with _prefix_errors(f"{self.prefix}[{index}]"):
                if row := self._parse_row(index, dict(raw_row)):
                    self.rows.append(row)
        self._check_row_count(parent)

    def get_values_by_index(self) -> dict[int, dict[str, Any]]:
        return {
            row.form_index: {"DELETE": True} if row.is_deleted else row.edit.values
            for row in self.rows
        }

    def get_row_name(self, form_index: int) -> str:
        """Return how an error refers to one of the formset's forms."""
        for row in self.rows:
            if row.form_index == form_index:
                return f"{self.prefix}[{row.argument_index}]"
        return f"{self.prefix} (id {self.formset.forms[form_index].instance.pk})"

    def add_to_change(self, change: RecordChange, bound_formset: Any, saved_inline: Any) -> None:
        """Add the rows' old and new values. `saved_inline` is None if they cannot be read back."""
        saved_forms = {form.original.pk: form for form in saved_inline or () if form.original}
        old_rows, new_rows, undo_rows, expected_rows = [], [], [], []
        for row in self.rows:
            form, edit = bound_formset.forms[row.form_index], row.edit
            if row.is_deleted:
                old_rows.append({"id": row.pk, **edit.get_old_values()})
                undo_rows.append(edit.get_old_values())
                continue
            saved_form = saved_forms.get(form.instance.pk)
            identity = {"id": form.instance.pk} if row.pk is not None or saved_form else {}
            values = (
                edit.get_saved_values(saved_form, edit.names)
                if saved_form
                else edit.get_cleaned_values(form)
            )
            new_rows.append(identity | values)
            if not saved_form:
                change.undo_values = None
            elif row.pk is None:
                expected_rows.append(identity | edit.get_saved_values(saved_form, edit.fields))
                undo_rows.append(identity | {"delete": True})
                change.created_rows.append((self._rules.model._meta.label, form.instance.pk))
            if row.pk is not None:
                old_rows.append(identity | edit.get_old_values())
                expected_rows.append(new_rows[-1])
                undo_rows.append(old_rows[-1])
        change.fields[self.prefix] = to_client_json([old_rows, new_rows])
        change.expected[self.prefix] = to_client_json(expected_rows)
        change.inline_names.append(self.prefix)
        if not all(row.is_reversible for row in self.rows):
            change.undo_values = None
        elif change.undo_values is not None:
            change.undo_values[self.prefix] = to_client_json(undo_rows)

    def _parse_row(self, index: int, arguments: dict[str, Any]) -> _RowEdit | None:
        raw_id = arguments.pop("id", None)
        is_deleted = normalize_value(
            arguments.pop("delete", None) or False, _DELETE_SCHEMA, "delete"
        )
        if not isinstance(is_deleted, bool) or (is_deleted and raw_id is None):
            raise ToolError('To delete a row, give its `id` and "delete": true.')
        if raw_id is None:
            self._require_permission("add")
            admin_form = copy(self._admin_forms[-1])
            admin_form.form = self.formset.empty_form  # A new form calls each default again.
            self.form_count += 1
            edit = FormEdit(admin_form, self._rules, arguments, is_new=True)
            return _RowEdit(index, self.form_count - 1, edit)
        form_index = self._find_form_index(raw_id)
        admin_form = self._admin_forms[form_index]
        obj = admin_form.form.instance
        if is_deleted:
            self._require_permission("delete")
            edit = FormEdit(admin_form, self._rules, {}, is_new=False)
            edit.names, edit.old_values = list(edit.fields), serialize_form(admin_form, self._rules)
            return _RowEdit(index, form_index, edit, obj.pk, True, self._can_recreate(obj, edit))
        stored_values = serialize_form(admin_form, self._rules, arguments)
        if arguments.keys() <= get_unchanged_names(arguments, stored_values):
            return None
        self._require_permission("change")
        edit = FormEdit(admin_form, self._rules, arguments, is_new=False)
        return _RowEdit(index, form_index, edit, obj.pk, False, edit.can_restore(edit.names))

    def _find_form_index(self, raw_id: Any) -> int:
        key = None
        with suppress(ValidationError, TypeError):
            key = (
                str(self._rules.model._meta.pk.to_python(raw_id))
                if type(raw_id) in (int, str)
                else None
            )
        if key not in self._indexes_by_pk:
            raise ToolError(
                f"There is no row with the id {truncate_repr(raw_id)}. It may have been deleted."
            )
        if any(row.form_index == self._indexes_by_pk[key] for row in self.rows):
            raise ToolError(f"The id {truncate_repr(raw_id)} is named twice.")
        return self._indexes_by_pk[key]

    def _require_permission(self, verb: str) -> None:
        is_allowed = getattr(self._inline, f"has_{verb}_permission")
        if not is_allowed or (verb == "delete" and not self.formset.can_delete):
            raise AccessDenied(f"You may not {verb} {self._inline.opts.verbose_name_plural} here.")

    def _check_row_count(self, parent: Model | None) -> None:
        """In a browser, JavaScript enforces these limits."""
        added_count = self.form_count - self._initial_count
        deleted_count = sum(row.is_deleted for row in self.rows)
        row_count, formset = self.form_count - deleted_count, self.formset
        is_created = parent is None and self._inline.has_add_permission
        if (deleted_count > added_count or is_created) and row_count < formset.min_num:
            raise ToolError(
                f"{self.prefix}: needs at least {formset.min_num} rows, not {row_count}."
            )
        has_maximum = formset.max_num != DEFAULT_MAX_NUM or self._inline.opts.max_num is not None
        if added_count > deleted_count and has_maximum and row_count > formset.max_num:
            raise ToolError(
                f"{self.prefix}: takes at most {formset.max_num} rows, not {row_count}."
            )

    def _can_recreate(self, obj: Model, edit: FormEdit) -> bool:
        """Return whether a new row from the form would equal `obj`, apart from its id."""
        parent_field = getattr(self.formset, "fk", None)
        has_other_values = any(
            getattr(obj, field.attname) != field.get_default()
            for field in obj._meta.concrete_fields
            if not (
                field.name in edit.fields
                or field is parent_field
                or (field.primary_key and not field.editable)
                or isinstance(field, AutoField)
            )
        )
        return not (has_other_values or count_dependents(type(obj), [obj.pk])) and edit.can_restore(
            edit.names
        )


def build_inline_schemas(runner: AdminViewRunner, obj: Model | None) -> Schema:
    """Return the schema of each inline that the caller may edit. `obj` is None for a create."""
    schemas, request = {}, runner.request
    pairs = runner.admin.get_formsets_with_inlines(request, obj)
    for prefix, formset_class, inline in iter_inline_prefixes(pairs):
        verbs = ["add"] if obj is None else ["add", "change", "delete"]
        verbs = [verb for verb in verbs if getattr(inline, f"has_{verb}_permission")(request, obj)]
        if not (verbs and (rules := runner.rules.get_inline_rules(prefix, inline.model))):
            continue
        parent_name = getattr(getattr(formset_class, "fk", None), "name", None)
        properties = {
            **FormArgument(name, field, inline.model).build_schemas()
            for name, field in formset_class.form.base_fields.items()
            if name != parent_name and forms.is_field_editable(name, field, rules)
        }
        description = f"{capfirst(inline.verbose_name_plural)}."
        if obj is not None:
            properties = {"id": build_id_schema(inline.model), **properties}
            properties |= {"delete": _DELETE_SCHEMA} if "delete" in verbs else {}
            description += " A row without an id is added. Rows that are not named stay."
        if formset_class.min_num:
            description += f" There must be at least {formset_class.min_num}."
        schemas[prefix] = {
            "type": "array",
            "items": build_object_schema(properties, []),
            "description": description,
        }
    return schemas


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except (ToolError, ValidationError) as error:
        error_class = AccessDenied if isinstance(error, AccessDenied) else ToolError
        raise error_class(f"{prefix}: {get_error_message(error)}") from None
