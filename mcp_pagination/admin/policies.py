"""The policy pages: the overview, a list's form with its preview, and the cursor inspector."""

from collections.abc import Callable
from copy import copy
from datetime import datetime
from functools import partial
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import router
from django.forms import BaseForm
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils import timezone
from django.utils.translation import gettext as _

from mcp_pagination.admin.base import PagesAdmin, build_admin_form
from mcp_pagination.admin.callers import PreviewForm
from mcp_pagination.admin.forms import (
    PolicyForm,
    describe_overrides,
    diff_overrides,
    get_policy_version,
)
from mcp_pagination.admin.inspector import InspectorForm
from mcp_pagination.admin.pagination_report import PaginationReport
from mcp_pagination.admin.policy_entries import PolicyEntry, get_policy_entries
from mcp_pagination.admin.preview import PageSelection, Preview
from mcp_pagination.admin.usage import PERIOD_LABELS, get_period
from mcp_pagination.catalog.pagination import PaginationConfig
from mcp_pagination.db.routing import get_write_aliases
from mcp_pagination.db.transactions import Transaction
from mcp_pagination.models import ListPolicy, Usage
from mcp_pagination.policies import StoredPolicies


class _ConcurrentUpdateError(Exception):
    def __init__(self, row: ListPolicy) -> None:
        self.row = row


class ListPolicyAdmin(PagesAdmin):
    """The admin for `ListPolicy`. It can also be registered on a custom `AdminSite`.

    Each list has a page whether or not it has a row, so there is no add view. The view permission
    opens the pages, and the change permission saves, resets and revokes.
    """

    def get_extra_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.render_inspector)
        return [path("inspect/", view, name="mcp_pagination_inspect")]

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        self.require_view_permission(request)
        entries = get_policy_entries()
        if request.method == "POST":
            selected_entries = [
                entries[key] for key in request.POST.getlist("list") if key in entries
            ]
            return self._run_action(request, request.POST.get("action", ""), selected_entries)
        return self.render_page(
            request, "overview", _("Lists and their policies"), entries=entries.values()
        )

    def change_view(
        self,
        request: HttpRequest,
        object_id: str,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        self.require_view_permission(request)
        entry = next(
            (
                entry
                for entry in get_policy_entries().values()
                if object_id in (entry.key, str(entry.row.pk))
            ),
            None,
        )
        if entry is None:
            raise Http404
        if (pagination := entry.pagination) is None:
            return self.render_page(request, "orphan", str(entry.row), entry=entry)
        data = request.POST if request.method == "POST" else None
        is_editable = self.has_change_permission(request, entry.row)
        form = PolicyForm(pagination, entry.row, data, is_editable=is_editable)
        requested_page, revoke_step = request.POST.get("_preview"), request.POST.get("_revoke")
        caller_form = PreviewForm(request, pagination, should_validate=bool(requested_page))
        context: dict[str, Any] = {
            "version": request.POST.get("version", get_policy_version(entry.row))
        }
        is_saving = not (revoke_step or "_period" in request.POST)
        if requested_page:
            context["preview"] = _build_preview(
                request, entry.row, pagination, form, caller_form, requested_page
            )
        elif data is not None and not is_editable and (is_saving or revoke_step):
            raise PermissionDenied
        elif revoke_step == "confirmed":
            # A reload sends this POST again, with the revocation that it has since replaced.
            if request.POST.get("revocation", "") == _format_revocation(pagination):
                self._revoke_cursors(request, [entry])
            else:
                self.message_user(request, _("The cursors have already been revoked."))
        elif data is not None and is_saving and form.is_valid():
            try:
                version = data.get("_overwrite", data.get("version"))
                self._update_policy(request, entry.row, form.apply_to_row, version)
            except _ConcurrentUpdateError as conflict:
                stored_row, submitted_row = conflict.row, form.apply_to_row(conflict.row)
                context["conflicts"] = diff_overrides(
                    describe_overrides(stored_row), describe_overrides(submitted_row)
                )
                context["stored_version"] = get_policy_version(stored_row)
            else:
                self.message_user(
                    request, _("Saved the policy of %s.") % entry.row, messages.SUCCESS
                )
                return HttpResponseRedirect(
                    request.path
                    if data.keys() & {"_continue", "_overwrite"}
                    else self.get_overview_url()
                )
        if self.can_view(request, Usage):
            policy, period = (
                pagination.get_default_policy().with_row(entry.row),
                get_period(request),
            )
            context |= {
                "report": PaginationReport(pagination, policy, period),
                "period": period,
                "periods": PERIOD_LABELS,
            }
        return self.render_page(
            request,
            "policy",
            str(entry.row),
            entry=entry,
            revoked_at=_get_revocation_time(pagination),
            revocation=_format_revocation(pagination),
            should_confirm_revocation=revoke_step == "ask",
            is_unsaved=form.is_bound and form.has_changed(),
            errors=_format_errors(form, caller_form) if requested_page else [],
            form=build_admin_form(
                form, (None, form.limit_field_names), (_("Sources"), form.source_field_names)
            ),
            caller_form=build_admin_form(caller_form, (_("Preview"), list(caller_form.fields))),
            **context,
        )

    def render_inspector(self, request: HttpRequest) -> HttpResponse:
        self.require_view_permission(request)
        form = InspectorForm(request, request.POST if request.method == "POST" else None)
        report = form.inspect_cursor()
        return self.render_page(
            request,
            "inspector",
            _("Inspect a cursor"),
            form=build_admin_form(form, (None, list(form.fields))),
            report=report,
            errors=_format_errors(form),
        )

    def _run_action(
        self, request: HttpRequest, action: str, selected_entries: list[PolicyEntry]
    ) -> HttpResponse:
        if not all(self.has_change_permission(request, entry.row) for entry in selected_entries):
            raise PermissionDenied
        if not selected_entries or action not in ("reset", "revoke"):
            self.message_user(request, _("Select one or more lists first."), messages.WARNING)
        elif "confirmed" not in request.POST:
            title = _("Revoke cursors?") if action == "revoke" else _("Reset to defaults?")
            return self.render_page(
                request, "confirm", title, entries=selected_entries, action=action
            )
        elif action == "revoke":
            self._revoke_cursors(request, selected_entries)
        else:
            for entry in selected_entries:
                self._update_policy(request, entry.row, _reset_overrides)
            self.message_user(
                request, _("Reset %s.") % _format_list_names(selected_entries), messages.SUCCESS
            )
        return HttpResponseRedirect(self.get_overview_url())

    def _revoke_cursors(self, request: HttpRequest, selected_entries: list[PolicyEntry]) -> None:
        for entry in selected_entries:
            self._update_policy(request, entry.row, _mark_revoked)
        self.message_user(
            request,
            _("Revoked the cursors of %s.") % _format_list_names(selected_entries),
            messages.SUCCESS,
        )

    def _update_policy(
        self,
        request: HttpRequest,
        row: ListPolicy,
        update: Callable[[ListPolicy], ListPolicy],
        version: str | None = None,
    ) -> None:
        """Save the result of `update` for a copy of the current row, and log the changes."""
        lookup = {"server": row.server, "list_name": row.list_name}
        queryset = ListPolicy.objects.using(router.db_for_write(ListPolicy)).filter(**lookup)
        queryset.bulk_create([ListPolicy(**lookup)], ignore_conflicts=True)
        with Transaction(get_write_aliases()):
            queryset.update(**lookup)  # Locks the row, on SQLite too.
            new_row = update(copy(old_row := queryset.select_for_update().get()))
            changes = diff_overrides(describe_overrides(old_row), describe_overrides(new_row))
            if changes and version not in (None, get_policy_version(old_row)):
                raise _ConcurrentUpdateError(old_row)
            new_row.save()
            history = [f"{label}: {before} → {after}." for label, before, after in changes]
            if new_row.revoked_at != old_row.revoked_at:
                history.append(_("Revoked the outstanding cursors."))
            self.log_change(request, new_row, " ".join(history) or [])


def _reset_overrides(row: ListPolicy) -> ListPolicy:
    for name in (*row.OVERRIDABLE_FIELDS, "sources"):
        setattr(row, name, row._meta.get_field(name).get_default())  # type: ignore[union-attr]
    return row


def _mark_revoked(row: ListPolicy) -> ListPolicy:
    row.revoked_at = timezone.now()
    return row


def _format_list_names(selected_entries: list[PolicyEntry]) -> str:
    return ", ".join(str(entry.row) for entry in selected_entries)


def _build_preview(
    request: HttpRequest,
    row: ListPolicy,
    pagination: PaginationConfig,
    form: PolicyForm,
    caller_form: PreviewForm,
    requested_page: str,
) -> Preview | None:
    if (form.is_bound and not form.is_valid()) or not caller_form.is_valid():
        return None
    row = form.apply_to_row(row) if form.is_bound else row
    raw_arguments = caller_form.cleaned_data.get("arguments", {})
    username = caller_form.cleaned_data.get("user") or request.user.get_username()
    return caller_form.run_as(
        pagination,
        username,
        partial(Preview, pagination, row, raw_arguments, PageSelection.parse(requested_page)),
    )


def _format_errors(*forms: BaseForm) -> list[str]:
    """Return the forms' formatted errors, to display at the anchor that the browser scrolls to."""
    return [
        f"{form[name].label}: {error}" if name in form.fields else str(error)
        for form in forms
        for name, errors in form.errors.items()
        for error in errors
    ]


def _format_revocation(pagination: PaginationConfig) -> str:
    revoked_at = _get_revocation_time(pagination)
    return revoked_at.isoformat() if revoked_at else ""


def _get_revocation_time(pagination: PaginationConfig) -> datetime | None:
    stored_policies = StoredPolicies.load(router.db_for_write(ListPolicy))
    return stored_policies.apply_overrides(
        pagination.built_in_policy, pagination.server, pagination.list_name
    ).revoked_at
