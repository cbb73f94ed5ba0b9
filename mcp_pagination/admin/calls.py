"""The call log: a standard changelist, and a page for each call."""

import json
from contextlib import suppress
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.utils import quote
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import NoReverseMatch
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator
from django.utils.translation import gettext, gettext_lazy as _

from mcp_pagination.adapters.admin.adapter import AdminAdapter
from mcp_pagination.adapters.changes import RecordChange
from mcp_pagination.adapters.history import decode_changes, get_change_sets
from mcp_pagination.adapters.search_terms import MAX_QUERY_LENGTH
from mcp_pagination.admin import call_changes
from mcp_pagination.admin.base import PagesAdmin
from mcp_pagination.admin.call_changes import RowReport
from mcp_pagination.exceptions import ClientError, UnknownItem
from mcp_pagination.identity import get_app_database
from mcp_pagination.models import Call, ChangeSet
from mcp_pagination.servers import get_servers
from mcp_pagination.subrequests.dispatch import EndpointUnreachable
from mcp_pagination.usage.history import prune_history

_MAX_LINKED_ROWS = 3


class CallAdmin(PagesAdmin):
    """The admin for `Call`, the log of the calls that may write. Its rows cannot be edited.

    The view permission opens it. Old and new values, and undoing, also need permission on the row.
    """

    list_display = ("at", "format_tool", "format_rows", "outcome", "format_caller")
    list_filter = ("outcome", "at", "tool", "model", "username", "client", "token")
    search_fields = ("tool", "model", "username", "client", "token")
    search_help_text = _(
        "By tool, model, user, client or token, or by a row's exact id or its label."
    )
    ordering = ("-id",)
    show_full_result_count = False

    class Media:
        css = {"all": ["mcp_pagination/admin.css"]}

    def has_change_permission(self, request: HttpRequest, obj: Call | None = None) -> bool:
        return False

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        try:
            return super().get_changelist_instance(request)
        except OverflowError as error:  # A date in the URL is out of range when converted to UTC.
            raise IncorrectLookupParameters from error

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Call], search_term: str
    ) -> Any:
        if len(search_term) > MAX_QUERY_LENGTH:
            self.message_user(request, _("The search term is too long."), messages.ERROR)
            return queryset.none(), False
        matches, _has_duplicates = super().get_search_results(request, queryset, search_term)
        if not (text := search_term.strip().strip('"')):
            return matches, False
        # The ids are a JSON array of strings, whose text SQLite stores with escapes.
        id_texts = {json.dumps(text, ensure_ascii=is_escaped) for is_escaped in (True, False)}
        condition = Q(*(("row_ids__icontains", id_text) for id_text in id_texts), _connector=Q.OR)
        change_sets = get_change_sets(queryset.db).filter(labels__icontains=text)
        if not getattr(request.user, "is_superuser", False):
            change_sets = change_sets.filter(model__in=_get_viewable_names(request))
        return matches | queryset.filter(
            condition | Q(change_id__in=change_sets.values("pk"))
        ), False

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        self.require_view_permission(request)
        prune_history(get_app_database())
        return super().changelist_view(request, extra_context)

    def change_view(
        self,
        request: HttpRequest,
        object_id: str,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        self.require_view_permission(request)
        if (call := self.get_object(request, object_id)) is None:
            raise Http404
        change_set = get_change_sets(get_app_database().alias).filter(pk=call.change_id).first()
        data, adapter = (
            change_set and decode_changes(change_set),
            call_changes.find_call_adapter(call),
        )
        can_undo = bool(
            adapter and change_set and data and data.is_reversible and not change_set.is_undone
        )
        if request.method == "POST":
            if "undo" not in request.POST:
                raise PermissionDenied
            self._undo_call(request, change_set if adapter else None)
            return HttpResponseRedirect(request.path)
        changes = data.records if data else [RecordChange(row_id) for row_id in call.row_ids]
        page = Paginator(changes, call_changes.ROWS_PER_PAGE).get_page(request.GET.get("p"))
        rows, error = [RowReport(str(change.id)) for change in page], None
        try:
            if adapter and rows:
                rows = call_changes.build_row_reports(request, adapter, change_set, list(page))
        except (EndpointUnreachable, UnknownItem, ClientError) as exception:
            error = str(exception)
        return self.render_page(
            request,
            "call",
            str(call),
            call=call,
            arguments=self._get_arguments(call),
            change_set=change_set,
            rows=rows,
            page=page,
            error=error,
            can_undo=can_undo and any(row.is_visible for row in rows),
            is_confirming=can_undo and "undo" in request.GET,
        )

    def _undo_call(self, request: HttpRequest, change_set: ChangeSet | None) -> None:
        try:
            error = (
                call_changes.undo_change(request, change_set)
                if change_set
                else gettext("This call cannot be undone.")
            )
        except EndpointUnreachable as exception:
            error = str(exception)
        if error:
            self.message_user(request, error, messages.ERROR)
        else:
            self.message_user(request, gettext("The call was undone."), messages.SUCCESS)

    def _get_arguments(self, call: Call) -> str:
        return ", ".join(
            f"{name} = {call.values[name]}" if name in call.values else name
            for name in call.arguments
        )

    @admin.display(description=_("tool"), ordering="tool")
    def format_tool(self, call: Call) -> str:
        return _format_lines(call.tool, call.model)

    @admin.display(description=_("caller"), ordering="username")
    def format_caller(self, call: Call) -> str:
        return _format_lines(call.username, call.client, call.token)

    @admin.display(description=_("rows"))
    def format_rows(self, call: Call) -> str:
        adapter, links = call_changes.find_call_adapter(call), []
        for row_id in call.row_ids[:_MAX_LINKED_ROWS]:
            text, url = Truncator(row_id).chars(16), None
            if isinstance(adapter, AdminAdapter):
                with suppress(NoReverseMatch):
                    url = adapter.registration.get_url("change", quote(row_id))
            links.append(format_html('<a href="{}">{}</a>', url, text) if url else text)
        if other_count := len(call.row_ids[_MAX_LINKED_ROWS:]):
            links.append(gettext("and %d more") % other_count)
        return format_html_join(", ", "{}", zip(links))


def _format_lines(first_line: str, *details: str) -> str:
    lines = format_html_join("", ' <div class="mcp-default">{}</div>', zip(filter(None, details)))
    return format_html("{}{}", first_line, lines)


def _get_viewable_names(request: HttpRequest) -> list[str]:
    """Return the models all of whose rows the operator may view, so that no label is revealed."""
    return [
        adapter.name
        for server in get_servers().values()
        for adapter in server.models.adapters
        if isinstance(adapter, AdminAdapter) and adapter.shows_all_rows(request)
    ]
