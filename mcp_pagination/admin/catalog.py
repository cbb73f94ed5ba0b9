"""The catalog page, which lists every exposed item with its switch."""

from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import router
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.translation import gettext as _

from mcp_pagination.admin import catalog_entries
from mcp_pagination.admin.base import PagesAdmin
from mcp_pagination.catalog.items import build_read_only_key
from mcp_pagination.db.routing import get_write_aliases
from mcp_pagination.db.transactions import Transaction
from mcp_pagination.models import Switch, Usage
from mcp_pagination.servers import get_servers
from mcp_pagination.usage.reports import PERIODS, Report

_ENTRIES_PER_PAGE = 50


class SwitchAdmin(PagesAdmin):
    """The admin for `Switch`, which is the catalog page.

    The view permission opens it, and the change permission toggles its switches.
    """

    def has_delete_permission(self, request: HttpRequest, obj: Switch | None = None) -> bool:
        return False

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        self.require_view_permission(request)
        servers = get_servers()
        entries_by_server = {
            name: list(catalog_entries.iter_catalog_entries(server))
            for name, server in servers.items()
        }
        if request.method == "POST":
            labels = {
                entry.key: f"{entry.name} ({entry.server})"
                for group in entries_by_server.values()
                for entry in group
            }
            labels |= {
                build_read_only_key(name): _("the tools of %s that may write") % name
                for name in servers
            }
            return self._toggle_switch(request, labels)
        switches = {row.key: row for row in Switch.objects.using(router.db_for_write(Switch))}
        query = request.GET.get("q", "").strip()
        all_entries = [entry for group in entries_by_server.values() for entry in group]
        for entry in all_entries:
            catalog_entries.mark_switches(entry, switches)
        create_paginator = partial(Paginator, per_page=_ENTRIES_PER_PAGE)
        # A search matches definitions, so it needs the definition of every item.
        entries_to_describe = (
            all_entries if query else create_paginator(all_entries).get_page(request.GET.get("p"))
        )
        errors = {
            name: catalog_entries.describe_entries(request, servers[name], list(group), query)
            for name, group in groupby(entries_to_describe, attrgetter("server"))
        }
        search_terms = query.casefold().split()
        page = create_paginator(
            [entry for entry in all_entries if not search_terms or entry.matches(search_terms)]
        ).get_page(request.GET.get("p"))
        summaries = [
            {
                "name": name,
                "key": (key := build_read_only_key(name)),
                "read_only_switch": switches.get(key),
                "error": errors.get(name),
            }
            for name in servers
            if entries_by_server[name]
        ]
        if can_view_usage := self.can_view(request, Usage):
            metrics_by_item = Report(PERIODS["week"]).get_metrics_by_item()
            for entry in page:
                entry.metrics = metrics_by_item[entry.key]
        return self.render_page(
            request,
            "catalog",
            _("Catalog"),
            servers=summaries,
            entries=page,
            query=query,
            can_view_usage=can_view_usage,
        )

    def _toggle_switch(self, request: HttpRequest, labels: dict[str, str]) -> HttpResponse:
        if not self.has_change_permission(request):
            raise PermissionDenied
        is_off, key = "off" in request.POST, request.POST.get("off") or request.POST.get("on", "")
        if key not in labels:
            self.message_user(request, _("That item is no longer in the code."), messages.WARNING)
            return HttpResponseRedirect(request.get_full_path())
        message = _("Switched off %s.") if is_off else _("Switched on %s.")
        queryset = Switch.objects.using(router.db_for_write(Switch)).filter(key=key)
        # MySQL's comparison ignores case.
        stored_rows = [row for row in queryset if row.key == key]
        with Transaction(get_write_aliases()):
            if is_off and not stored_rows:
                self.log_change(
                    request,
                    queryset.create(
                        key=key, switched_at=timezone.now(), switched_by=request.user.get_username()
                    ),
                    message % labels[key],
                )
            for row in () if is_off else stored_rows:
                self.log_change(request, row, message % labels[key])
                row.delete()
        self.message_user(request, message % labels[key], messages.SUCCESS)
        return HttpResponseRedirect(
            f"{request.get_full_path()}#{catalog_entries.ItemKey(key).anchor}"
        )
