"""Validates a new access token, for the admin and for the management command."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist
from django.utils import timezone
from django.utils.translation import gettext, gettext_lazy as _

from mcp_pagination.exceptions import suggest_names, truncate_repr
from mcp_pagination.identity import hash_account
from mcp_pagination.models import AccessToken
from mcp_pagination.servers import Server, get_servers
from mcp_pagination.transports.http.tokens import create_token, get_active_tokens
from mcp_pagination.utils import units
from mcp_pagination.utils.parsing import normalize_unicode

DEFAULT_LIFETIME = "90d"
MANAGE_PERMISSION = "mcp_pagination.manage_accesstoken"
_MIN_LIFETIME, _MAX_LIFETIME = timedelta(minutes=1), timedelta(days=3_650)


class TokenForm(forms.Form):
    name = forms.CharField(
        label=_("Name"), max_length=40, help_text=_("Where it will be used, such as “laptop”.")
    )
    user = forms.CharField(
        label=_("User"),
        required=False,
        help_text=_("Blank for yourself. Another user must have no more rights than you."),
    )
    server = forms.CharField(label=_("Server"))
    expires = forms.CharField(
        label=_("Expires after"),
        initial=DEFAULT_LIFETIME,
        max_length=100,
        help_text=_("Such as 8 hours, 7d or 52 weeks."),
    )
    allows_writes = forms.BooleanField(
        label=_("Allow writes"),
        required=False,
        help_text=_("Without this, the token can use only the tools that read."),
    )
    only = forms.CharField(
        label=_("Limit to"),
        required=False,
        widget=forms.Textarea({"rows": 2, "placeholder": "shop.Product, shop.Order"}),
        help_text=_("Models, sources, tools, prompts or resources, by name. Blank for all."),
    )

    def __init__(self, data: Mapping[str, Any] | None, operator: Any = None) -> None:
        """`operator` is the member of staff who creates the token, or None for a command."""
        super().__init__(data)
        self._operator = operator
        self._servers = {
            name: server
            for name, server in get_servers().items()
            if server.access_policy.accepts_access_tokens
        }
        self.fields["server"].widget = forms.Select(
            choices=[(name, name) for name in self._servers]
        )
        if operator and not operator.has_perm(MANAGE_PERMISSION):
            self.fields["user"].widget = forms.HiddenInput()

    def clean_name(self) -> str:
        if not (name := " ".join(self.cleaned_data["name"].split())).isprintable():
            raise forms.ValidationError(gettext("The name has a control character."))
        return name

    def clean_user(self) -> Any:
        username, operator = self.cleaned_data["user"], self._operator
        if operator and username in ("", operator.get_username()):
            return operator
        if operator and not operator.has_perm(MANAGE_PERMISSION):
            raise forms.ValidationError(gettext("You may create tokens only for yourself."))
        try:
            user = get_user_model()._default_manager.get_by_natural_key(username)
        except ObjectDoesNotExist, forms.ValidationError:
            user = None
        if not (user and user.is_active):
            message = gettext("No active user is named %s.")
            raise forms.ValidationError(message % truncate_repr(username))
        if operator and _has_more_rights(user, operator):
            raise forms.ValidationError(
                gettext("That user has a permission or a group that you do not have.")
            )
        return user

    def clean_server(self) -> Server:
        if (name := self.cleaned_data["server"]) in self._servers:
            return self._servers[name]
        if name in get_servers():
            message = gettext(
                "The server %s accepts no access tokens. Add "
                "mcp_pagination.tokens.AccessTokenAuthentication to its authentication classes."
            )
            raise forms.ValidationError(message % truncate_repr(name))
        message = gettext("No server is named %s.") % truncate_repr(name)
        raise forms.ValidationError(f"{message} {suggest_names(name, self._servers)}")

    def clean_expires(self) -> timedelta:
        text = self.cleaned_data["expires"]
        # A bare number could mean days as well as seconds.
        lifetime = None if text.replace(".", "").isdigit() else units.parse_duration(text)
        if lifetime is None or not _MIN_LIFETIME <= lifetime <= _MAX_LIFETIME:
            raise forms.ValidationError(
                gettext("Enter a time from 1 minute to 3,650 days with its unit, such as 7d.")
            )
        return lifetime

    def clean_only(self) -> list[str]:
        text = normalize_unicode(self.cleaned_data["only"])
        names = text.replace(",", " ").replace(";", " ").split()
        if text and not names:  # No limit would be the opposite of what was meant.
            raise forms.ValidationError(gettext("Enter one or more names, or nothing."))
        server = self.cleaned_data.get("server")
        return sorted({self._find_key(server, name) for name in names}) if server else []

    def clean(self) -> None:
        data = self.cleaned_data
        if not self.errors and (
            get_active_tokens()
            .filter(
                account=hash_account(data["user"]), server=data["server"].name, name=data["name"]
            )
            .exists()
        ):
            message = gettext(
                "This user already has a token of that name. Revoke it, or use another."
            )
            self.add_error("name", message)

    def save(self) -> tuple[AccessToken, str]:
        """Return the new token and its secret."""
        data = self.cleaned_data
        return create_token(
            data["user"],
            name=data["name"],
            server=data["server"].name,
            expires_at=timezone.now() + data["expires"],
            allows_writes=data["allows_writes"],
            only=data["only"],
            created_by=self._operator.get_username() if self._operator else "",
        )

    def _find_key(self, server: Server, name: str) -> str:
        keys = sorted(server.get_grantable_keys())
        # A key is SERVER/KIND/NAME. KIND/NAME tells two items of one name apart.
        matches = [key for key in keys if name in (key.split("/", 1)[1], key.split("/", 2)[2])]
        for adapters in server.models.get_candidates(name):
            matches = matches or [adapter.keys[0] for adapter in adapters]
        if len(matches) == 1:
            return matches[0]
        if matches:
            values = {"name": name, "names": ", ".join(key.split("/", 1)[1] for key in matches)}
            raise forms.ValidationError(
                gettext("%(name)s is ambiguous. Use one of: %(names)s.") % values
            )
        message = gettext("No model, source or function is named %s.") % truncate_repr(name)
        if self._operator is None or getattr(self._operator, "is_superuser", False):
            message += " " + suggest_names(name, (key.split("/", 2)[2] for key in keys))
        raise forms.ValidationError(message)


def _has_more_rights(user: Any, operator: Any) -> bool:
    """A project's rules may test a group by name, so groups count as rights too."""
    if getattr(operator, "is_superuser", False):
        return False
    if getattr(user, "is_superuser", False) or not hasattr(user, "get_all_permissions"):
        return True
    has_other_groups = hasattr(user, "groups") and set(user.groups.all()) - set(
        operator.groups.all()
    )
    return bool(has_other_groups) or not operator.has_perms(user.get_all_permissions())
