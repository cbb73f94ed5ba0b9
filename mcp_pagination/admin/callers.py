"""Forms that select the user, tenant and arguments with which a list is run."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.core.exceptions import DisallowedHost
from django.http import HttpRequest
from django.utils.translation import gettext, gettext_lazy as _

from mcp_pagination.admin.impersonation import run_as_user
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.pagination import PaginationConfig
from mcp_pagination.exceptions import UnknownItem
from mcp_pagination.protocol.errors import RpcError
from mcp_pagination.protocol.messages import decode
from mcp_pagination.servers import SERVERS
from mcp_pagination.subrequests.dispatch import EndpointUnreachable


class CallerForm(forms.Form):
    user = forms.CharField(label=_("As user"), required=False)
    host = forms.CharField(label=_("Host"), required=False, help_text=_("Defaults to this host."))
    path = forms.CharField(
        label=_("Endpoint path"),
        required=False,
        help_text=_("Only needed if the path identifies the tenant, as in /acme/mcp."),
    )
    arguments = forms.CharField(
        label=_("Tool arguments"),
        required=False,
        widget=forms.Textarea({"rows": 2, "placeholder": "{}"}),
        help_text=_(
            "A JSON object, as a client would send it. The catalog has each tool's schema."
        ),
    )

    def __init__(self, request: HttpRequest, data: Mapping[str, Any] | None, **kwargs: Any) -> None:
        super().__init__(data, **kwargs)
        self._request, self._url_path = request, ""

    def clean_host(self) -> str:
        """Accept a URL too, and take the endpoint's path from it unless one is given."""
        if not (text := self.cleaned_data["host"]):
            return ""
        probe = HttpRequest()
        try:
            url = urlsplit(text if "://" in text else f"//{text}")
            probe.META["HTTP_HOST"] = url.netloc
            probe.get_host()
        except ValueError, DisallowedHost:
            raise forms.ValidationError(gettext("That host is not in ALLOWED_HOSTS.")) from None
        self._url_path = url.path if url.path != "/" else ""
        return url.netloc

    def clean_path(self) -> str:
        return self.cleaned_data["path"] or self._url_path

    def clean_arguments(self) -> Any:
        try:
            arguments = decode(self.cleaned_data["arguments"].encode(errors="replace") or b"{}")
        except RpcError as error:
            raise forms.ValidationError(str(error)) from None
        if not isinstance(arguments, dict):
            raise forms.ValidationError(gettext('Enter a JSON object, as in {"name": "value"}.'))
        return arguments

    def run_as[T](
        self,
        pagination: PaginationConfig,
        username: str | None,
        callback: Callable[[McpRequest], T],
    ) -> T | None:
        """Call `callback` as `username`. If the list is denied or unreachable, add a form error."""
        data = self.cleaned_data
        try:
            return run_as_user(
                self._request,
                SERVERS[pagination.server],
                username,
                data.get("host"),
                data.get("path"),
                callback,
            )
        except EndpointUnreachable as error:
            self.add_error(None, str(error))
        except UnknownItem:
            self.add_error(None, gettext("This caller may not use this tool."))
        return None


class PreviewForm(CallerForm):
    prefix = "preview"

    def __init__(
        self, request: HttpRequest, pagination: PaginationConfig, *, should_validate: bool
    ) -> None:
        """Keep the submitted values for any button. Validate them only if `should_validate`."""
        submitted = {name: request.POST.get(f"{self.prefix}-{name}") for name in self.base_fields}
        super().__init__(request, request.POST if should_validate else None, initial=submitted)
        self.fields["user"].widget.attrs["placeholder"] = request.user.get_username()
        if not getattr(request.user, "is_superuser", False):
            del self.fields["user"], self.fields["host"], self.fields["path"]
        if not pagination.is_tool:
            del self.fields["arguments"]
