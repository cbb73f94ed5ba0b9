"""The access token pages: the list, the form, and the one page that shows a new token."""

import json
import shlex
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import router
from django.db.models import F, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import get_script_prefix
from django.utils import timezone
from django.utils.translation import gettext as _

from mcp_pagination.admin.base import PagesAdmin, build_admin_form
from mcp_pagination.admin.catalog_entries import ItemKey
from mcp_pagination.admin.impersonation import get_tenant_endpoint_path
from mcp_pagination.identity import get_app_database, hash_account
from mcp_pagination.models import AccessToken
from mcp_pagination.servers import Server
from mcp_pagination.tokens.forms import MANAGE_PERMISSION, TokenForm
from mcp_pagination.usage.buffer import usage_buffer
from mcp_pagination.utils.parsing import parse_integer

_TOKENS_PER_PAGE = 50


class AccessTokenAdmin(PagesAdmin):
    """The admin for `AccessToken`.

    Every member of staff manages their own tokens. `manage_accesstoken` adds those of others.
    """

    def has_module_permission(self, request: HttpRequest) -> bool:
        return request.user.is_authenticated and self.admin_site.has_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: AccessToken | None = None) -> bool:
        return self.has_module_permission(request)

    has_add_permission = has_module_permission

    def has_change_permission(self, request: HttpRequest, obj: AccessToken | None = None) -> bool:
        return False

    has_delete_permission = has_change_permission

    def get_queryset(self, request: HttpRequest) -> QuerySet[AccessToken]:
        tokens, operator = AccessToken.objects.using(router.db_for_write(AccessToken)), request.user
        is_manager = operator.has_perm(MANAGE_PERMISSION)
        return tokens if is_manager else tokens.filter(account=hash_account(operator))

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        self.require_view_permission(request)
        if request.method == "POST":
            return self._revoke_token(request)
        usage_buffer.flush(get_app_database())
        tokens = self.get_queryset(request).order_by(F("revoked_at").desc(nulls_first=True), "-pk")
        page = Paginator(tokens, _TOKENS_PER_PAGE).get_page(request.GET.get("p"))
        rows = [(token, [ItemKey(key).name for key in token.only]) for token in page]
        return self.render_page(
            request, "tokens", _("Access tokens"), page=page, rows=rows, now=timezone.now()
        )

    def add_view(
        self, request: HttpRequest, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = TokenForm(request.POST if request.method == "POST" else None, request.user)
        if not form.is_valid():
            return self.render_page(
                request,
                "token_form",
                _("Create an access token"),
                form=build_admin_form(form, (None, list(form.fields))),
                has_servers=bool(form.fields["server"].widget.choices),
            )
        token, secret = form.save()
        self.log_addition(request, token, _("Created for %s.") % token.username)
        url = _get_endpoint_url(request, form.cleaned_data["server"])
        name = "django" if token.server == "default" else token.server
        return self.render_page(
            request,
            "token_created",
            _("Connect a client"),
            token=token,
            secret=secret,
            url=url,
            configurations=_build_configurations(name, url or "ENDPOINT_URL", secret),
        )

    def _revoke_token(self, request: HttpRequest) -> HttpResponse:
        token_id = parse_integer(request.POST.get("revoke", ""))
        tokens = self.get_queryset(request).filter(pk=token_id or 0)
        if (token := tokens.first()) is None:
            raise Http404
        if tokens.filter(revoked_at=None).update(revoked_at=timezone.now()):
            self.log_change(request, token, _("Revoked."))
        self.message_user(request, _("Revoked the token %s.") % token, messages.SUCCESS)
        return HttpResponseRedirect(request.get_full_path())


def _get_endpoint_url(request: HttpRequest, server: Server) -> str | None:
    path = get_tenant_endpoint_path(request, server)
    return path and request.build_absolute_uri(get_script_prefix() + path[1:])


def _build_configurations(name: str, url: str, secret: str) -> dict[str, str]:
    """Return each client's configuration, by a title that says where it goes."""
    authorization = f"Bearer {secret}"
    headers = {"headers": {"Authorization": authorization}}

    def format_json(key: str, **entry: Any) -> str:
        return json.dumps({key: {name: entry | headers}}, indent=2)

    command = ["claude", "mcp", "add", "--transport", "http", name, url, "--header"]
    return {
        _("Claude Code, in a terminal"): shlex.join([*command, f"Authorization: {authorization}"]),
        _("Cursor, in ~/.cursor/mcp.json"): format_json("mcpServers", url=url),
        _("VS Code, in mcp.json"): format_json("servers", type="http", url=url),
        _("Gemini CLI, in ~/.gemini/settings.json"): format_json("mcpServers", httpUrl=url),
        _("Codex, in ~/.codex/config.toml"): f"[mcp_servers.{name}]\nurl = {json.dumps(url)}\n"
        f'http_headers = {{ Authorization = "{authorization}" }}',
    }
