"""Posts a call's values to an admin's add or change view."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from django.forms import BaseForm
from django.http import HttpRequest, HttpResponseBase

from mcp_pagination.adapters.admin.edits import FormEdit
from mcp_pagination.adapters.admin.field_rules import FieldRules
from mcp_pagination.adapters.admin.forms import bind_values, get_initial_value
from mcp_pagination.adapters.admin.inlines import InlineEdit
from mcp_pagination.adapters.admin.pages import FormHooks, FormPage
from mcp_pagination.adapters.admin.runner import AdminViewRunner
from mcp_pagination.adapters.changes import (
    DryRunComplete,
    RecordChange,
    build_field_changes,
    deny_writes,
    to_client_json,
)
from mcp_pagination.exceptions import ToolError, format_error_detail


class _SubmitHooks(FormHooks):
    """Binds the submission's values to the forms, and stops a dry run before it saves."""

    mcp_submission: Submission

    def mcp_handle_form(self, form: BaseForm) -> None:
        self.mcp_submission.bound_form = form
        bind_values(form, self.mcp_submission.edit.values)

    def mcp_handle_formset(self, formset: Any) -> None:
        submission = self.mcp_submission
        submission.bound_formsets[formset.prefix] = formset
        inline_edit = submission.inline_edits.get(formset.prefix)
        values_by_index = inline_edit.get_values_by_index() if inline_edit else {}
        for index, form in enumerate(formset.forms if formset.is_bound else ()):
            bind_values(form, values_by_index.get(index, {}))
            if index in values_by_index and index >= formset.initial_form_count():
                form.has_changed = lambda: True  # Django would skip a row that has only defaults.

    def _create_formsets(self, *args: Any, **kwargs: Any) -> Any:
        formsets, inlines = super()._create_formsets(*args, **kwargs)  # type: ignore[misc]
        for formset in formsets:
            if getattr(formset, "is_nested", False):  # django-nested-admin adds these.
                self.mcp_handle_formset(formset)
        return formsets, inlines

    def save_form(self, request: HttpRequest, form: Any, *args: Any, **kwargs: Any) -> Any:
        if self.mcp_submission.is_dry_run:
            return form.instance
        self.mcp_runner.saved_object = super().save_form(request, form, *args, **kwargs)
        return self.mcp_runner.saved_object

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        if self.mcp_submission.is_dry_run:
            raise DryRunComplete
        super().save_model(*args, **kwargs)

    def save_related(self, *args: Any, **kwargs: Any) -> None:
        super().save_related(*args, **kwargs)
        self.mcp_submission.has_saved = True


class Submission:
    """A create or an update: its edits to the page's form and inlines."""

    bound_form: Any = None

    def __init__(
        self,
        page: FormPage,
        rules: FieldRules,
        raw_arguments: Mapping[str, Any],
        *,
        is_new: bool,
        is_dry_run: bool,
    ) -> None:
        self.page, self._rules, self._is_new, self.is_dry_run = page, rules, is_new, is_dry_run
        self.bound_formsets: dict[str, Any] = {}
        self.has_saved = False
        self.inline_edits: dict[str, InlineEdit] = {}
        arguments, parent = dict(raw_arguments), None if is_new else page.admin_form.form.instance
        for inline in page.inlines:
            prefix = inline.formset.prefix
            inline_rules = rules.get_inline_rules(prefix, inline.opts.model)
            if inline_rules and prefix not in page.admin_form.form.fields:
                raw_rows = arguments.pop(prefix, None)
                inline_edit = InlineEdit(
                    inline, inline_rules, [] if raw_rows in (None, "") else raw_rows, parent
                )
                if inline_edit.rows:
                    self.inline_edits[prefix] = inline_edit
        self.edit = FormEdit(page.admin_form, rules, arguments, is_new=is_new)
        # These must be read before the form is bound, which changes the instance.
        self._is_reversible = is_new or self.edit.can_restore(self.edit.names)

    def post(self, runner: AdminViewRunner, history: list[tuple[Any, Any]] | None = None) -> None:
        """Run the view. An update includes only the inlines that it changes.

        `history` receives the object and the message of an entry that the caller is to write.
        """
        admin = runner.install_hooks(_SubmitHooks)
        admin.mcp_submission = self
        run_view = (
            partial(self._run_default_view, runner, history) if self.page.is_rebuilt else None
        )
        admin.mcp_inline_names = None if self._is_new else self.inline_edits.keys()
        try:
            with deny_writes() if self.is_dry_run else nullcontext():
                response = runner.post(self._build_post_data(), run_view)
        except DryRunComplete:
            return
        if not self.has_saved:
            raise self._build_error(runner, response)

    def build_change(self, saved_page: FormPage | None) -> RecordChange:
        """Return what has changed. `saved_page` is None if the row cannot be read back."""
        edit, old_values = self.edit, self.edit.get_old_values()
        change = RecordChange()
        if saved_page is None:
            new_values = edit.get_cleaned_values(self.bound_form)
        else:
            new_values = edit.get_saved_values(saved_page.admin_form, edit.names)
            change.undo_values = {} if self._is_reversible else None
        change.fields = build_field_changes(old_values, new_values)
        change.expected = {name: pair[1] for name, pair in change.fields.items()}
        if change.undo_values is not None:
            change.undo_values = {name: pair[0] for name, pair in change.fields.items()}
            if not new_values.keys() >= old_values.keys():
                change.undo_values = None
        change.fields |= edit.get_hidden_changes()
        saved_inlines = {
            inline.formset.prefix: inline for inline in (saved_page.inlines if saved_page else ())
        }
        for prefix, inline_edit in self.inline_edits.items():
            inline_edit.add_to_change(
                change, self.bound_formsets[prefix], saved_inlines.get(prefix)
            )
        if self._is_new and saved_page:
            change.expected |= to_client_json(
                edit.get_saved_values(saved_page.admin_form, edit.fields)
            )
            change.undo_values = {}
            change.created_rows.append(
                (self._rules.model._meta.label, saved_page.admin_form.form.instance.pk)
            )
        return change

    def _run_default_view(
        self, runner: AdminViewRunner, history: list[tuple[Any, Any]] | None
    ) -> None:
        """Run the steps of Django's `change_view()` that validate and save a form."""
        admin, request, unbound_form = runner.admin, runner.request, self.page.admin_form.form
        form = type(unbound_form)(request.POST, request.FILES, instance=unbound_form.instance)
        admin.mcp_handle_form(form)
        if not form.is_valid():
            return
        obj = admin.save_form(request, form, change=True)
        admin.save_model(request, obj, form, True)
        admin.save_related(request, form, [], True)
        message = admin.construct_change_message(request, form, [], False)
        if history is None:
            admin.log_change(request, obj, message)
            admin.response_change(request, obj)
        else:
            history.append((obj, message))

    def _build_post_data(self) -> dict[str, Any]:
        """Include the inlines' management forms, and the values for code that reads POST."""
        values = self.edit.values
        data = {
            field.html_name: values[field.name]
            if field.name in values
            else get_initial_value(field)
            for field in self.page.admin_form.form
        }
        for formset in (inline.formset for inline in self.page.inlines):
            data |= _build_management_form_data(formset)
            if inline_edit := self.inline_edits.get(formset.prefix):
                data[formset.add_prefix("TOTAL_FORMS")] = inline_edit.form_count
                for index in range(formset.initial_form_count(), inline_edit.form_count):
                    data |= _build_new_row_data(formset, index)
                for index, row_values in inline_edit.get_values_by_index().items():
                    data |= {
                        f"{formset.add_prefix(index)}-{name}": value
                        for name, value in row_values.items()
                    }
        data = {
            name: "on" if value is True else value
            for name, value in data.items()
            if value is not False
        }
        return data | {"_save": "Save"}

    def _build_error(self, runner: AdminViewRunner, response: HttpResponseBase | None) -> ToolError:
        context = getattr(response, "context_data", None) or {}
        form_errors = self.bound_form.errors if self.bound_form else {}
        errors: dict[str, Any] = {name: list(messages) for name, messages in form_errors.items()}
        for formset in (inline.formset for inline in context.get("inline_admin_formsets", ())):
            inline_edit = self.inline_edits.get(formset.prefix)
            for index, form in enumerate(formset.forms):
                if form.errors:
                    name = (
                        inline_edit.get_row_name(index)
                        if inline_edit
                        else f"{formset.prefix}[{index}]"
                    )
                    errors[name] = {
                        field: list(messages) for field, messages in form.errors.items()
                    }
            errors[formset.prefix] = list(formset.non_form_errors())
        return runner.build_tool_error(f"{format_error_detail(errors)} Nothing was saved.".lstrip())


def _build_management_form_data(formset: Any) -> dict[str, Any]:
    initial_form_count = formset.initial_form_count()
    data = {
        formset.add_prefix("INITIAL_FORMS"): initial_form_count,
        formset.add_prefix("TOTAL_FORMS"): max(initial_form_count, formset.min_num),
    }
    for form in formset.initial_forms:
        data[form.add_prefix(formset.model._meta.pk.name)] = form.instance.pk
        for nested_formset in getattr(form, "nested_formsets", ()):
            data |= _build_management_form_data(nested_formset)
    return data


def _build_new_row_data(formset: Any, index: int) -> dict[str, int]:
    """django-nested-admin expects a management form for each inline inside a new row."""
    prefixes = (
        nested_formset.prefix.replace(formset.add_prefix("empty"), formset.add_prefix(index), 1)
        for nested_formset in getattr(formset, "nested_formsets", ())
    )
    return {f"{prefix}-{name}_FORMS": 0 for prefix in prefixes for name in ("INITIAL", "TOTAL")}
