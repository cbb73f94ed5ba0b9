"""Reports why a cursor is accepted or rejected, without revealing any row data."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils.translation import gettext, gettext_lazy as _

from mcp_pagination.admin.callers import CallerForm
from mcp_pagination.admin.policy_entries import get_pagination_configs
from mcp_pagination.admin.preview import run_list_dry
from mcp_pagination.catalog import access
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.pagination import ListPaginator, PaginationConfig
from mcp_pagination.catalog.state import PreviewState
from mcp_pagination.exceptions import UnknownItem, is_client_error
from mcp_pagination.pagination.cursors import MAX_LENGTH, PREFIX
from mcp_pagination.pagination.errors import CursorError
from mcp_pagination.servers import SERVERS

_CURSOR_PATTERN = re.compile(r"mcp\d[A-Za-z0-9_\s-]{30,}")
_MIN_CURSOR_LENGTH = 34
_MAX_CURSOR_LINES = 12
_RESTART_ADVICE = _("The client must start again without a cursor.")
_PREVIEW_ADVICE = _("Open the list's preview, which shows why.")
# For each status: its description, and the recommended action.
_STATUS_MESSAGES = {
    "valid": (
        _("Valid. The next page would be served."),
        _("If the client got an error, check that it sent exactly this cursor and arguments."),
    ),
    "padded": (
        _("Rejected as pasted. The cursor has a space or a line break beside it."),
        _("Without that it is valid. A client must send the cursor exactly as it received it."),
    ),
    "reject": (
        _("Expired. The server would reject it."),
        _("The client must start again. If that is common, raise the list's “Cursor lifetime”."),
    ),
    "resume": (
        _("Expired. The server would resume from it, and log a warning."),
        _("To stop the warnings, raise the list's “Cursor lifetime”."),
    ),
    "restart": (
        _("Expired. The server would return the first page, marked as a restart."),
        _("If that is common, raise the list's “Cursor lifetime”."),
    ),
    "revoked": (
        _("Revoked. It was issued before the list's cursors were revoked."),
        _RESTART_ADVICE,
    ),
    "stale": (
        _("Stale. Its source or ordering was removed or changed after it was issued."),
        _RESTART_ADVICE,
    ),
    "invalid": (
        _("Mismatched. The cursor was issued for a different request, or was altered."),
        _("Check the user, the list, the host and the arguments, and that it is not truncated."),
    ),
    "older": (_("From another release. This release cannot decode it."), _RESTART_ADVICE),
    "none": (
        _("Not a cursor. The text is not in this server's cursor format."),
        _("Paste a nextCursor or a whole response. A client must not construct cursors."),
    ),
    "unreadable": (_("The list fails before it reads a cursor."), _PREVIEW_ADVICE),
    "broken": (
        _("The cursor belongs to this user and has not expired, but the list fails."),
        _PREVIEW_ADVICE,
    ),
}


@dataclass(frozen=True)
class CursorReport:
    status: str
    issued: datetime | None = None
    expires: datetime | None = None
    kind: str | None = None
    has_surrounding_text: bool = False
    """Whether the pasted text contained other text around the cursor."""

    @property
    def description(self) -> Any:
        return _STATUS_MESSAGES[self.status][0]

    @property
    def advice(self) -> Any:
        return _STATUS_MESSAGES[self.status][1]


class InspectorForm(CallerForm):
    cursor = forms.CharField(label=_("Cursor"), strip=False, widget=forms.Textarea({"rows": 2}))
    list_key = forms.ChoiceField(label=_("List"))
    field_order = ["cursor", "list_key"]

    def __init__(self, request: HttpRequest, data: Mapping[str, Any] | None) -> None:
        super().__init__(request, data)
        self._pagination_configs = get_pagination_configs()
        self.fields["list_key"].choices = [  # type: ignore[attr-defined]
            (key, f"{config.list_name} ({config.server})")
            for key, config in self._pagination_configs.items()
        ]
        self.fields["user"].label = gettext("User")
        self.fields["user"].help_text = gettext(
            "Who received the cursor. Blank means an anonymous caller."
        )

    def inspect_cursor(self) -> CursorReport | None:
        if not self.is_valid():
            return None
        data, report = self.cleaned_data, CursorReport("none")
        if not data["user"] and not self._allows_anonymous_callers():
            return None
        for token in _iter_candidates(text := data["cursor"]):
            result = (
                self._inspect_token(token) if token.startswith(PREFIX) else CursorReport("older")
            )
            if result is None:
                return None
            if result.status == "valid" and token != text and token == text.strip():
                return replace(result, status="padded")
            report = replace(result, has_surrounding_text=token != text)
            if report.status != "invalid":
                break
        return report

    def _allows_anonymous_callers(self) -> bool:
        pagination = self._pagination_configs[self.cleaned_data["list_key"]]
        if self.run_as(pagination, None, lambda request: True):
            return True
        self.errors.clear()
        self.add_error(
            "user", gettext("Enter the user. No anonymous caller can have a cursor here.")
        )
        return False

    def _inspect_token(self, token: str) -> CursorReport | None:
        data = self.cleaned_data
        pagination = self._pagination_configs[data["list_key"]]
        build_report = partial(_build_report, pagination, token, data["arguments"])
        operator: Any = self._request.user
        if operator.is_superuser:
            return self.run_as(pagination, data["user"] or None, build_report)
        if not self.run_as(pagination, operator.get_username(), partial(_can_use_list, pagination)):
            return None
        report = self.run_as(pagination, data["user"] or None, build_report)
        self.errors.clear()  # The errors would reveal which accounts exist and their permissions.
        return report or CursorReport("invalid")


def _iter_candidates(text: str) -> Iterator[str]:
    """Yield the cursor in a response or a log line, and then its forms if it was line-wrapped."""
    labelled_match = re.search(r"[cC]ursor\W*(mcp\d.*)", text, re.DOTALL)
    if match := _CURSOR_PATTERN.search(labelled_match[1] if labelled_match else text):
        for token in accumulate(match[0].split()[:_MAX_CURSOR_LINES]):
            if _MIN_CURSOR_LENGTH <= len(token) <= MAX_LENGTH:
                yield token
        if len(token := match[0].split()[0]) > MAX_LENGTH:
            yield token


def _can_use_list(pagination: PaginationConfig, request: McpRequest) -> bool:
    lists = SERVERS[pagination.server].lists
    return access.run_item_dry(
        request,
        lists,
        pagination.served_name,
        lambda item: True,
        pagination.fixed_arguments or None,
    )


def _build_report(
    pagination: PaginationConfig, token: str, raw_arguments: dict[str, Any], request: McpRequest
) -> CursorReport:
    report: CursorReport | None = None

    request.mcp_preview = PreviewState()

    def inspect_cursor(item: Any, arguments: dict[str, Any]) -> CursorReport:
        nonlocal report
        paginator: ListPaginator = item.get_paginator(request, arguments)
        cursor, policy = paginator.decode_cursor(token), paginator.get_policy()
        issued = datetime.fromtimestamp(cursor.issued, UTC)
        lifetime = timedelta(seconds=cursor.get_lifetime(policy))
        report = CursorReport("valid", issued, issued + lifetime, cursor.position.kind)
        if cursor.is_revoked(policy):
            return replace(report, status="revoked")
        if cursor.is_expired(policy):
            report = replace(report, status=policy.on_expired)
            if policy.on_expired != "resume":
                return report
            if not cursor.position.values:
                return replace(report, status="reject")
        paginator.get_page(token, limit=1)
        return report

    try:
        return run_list_dry(request, pagination, raw_arguments, inspect_cursor)
    except UnknownItem:
        raise
    except Exception as error:
        if report:
            status: str = error.reason if isinstance(error, CursorError) else "broken"
            if status == "expired":  # Its stored chunks have been deleted.
                status = (
                    "restart"
                    if pagination.get_policy(request).on_expired == "restart"
                    and report.kind != "delta"
                    else "reject"
                )
            return replace(report, status=status)
        # An argument error could reveal another user's schema.
        return CursorReport("invalid" if is_client_error(error) else "unreadable")
