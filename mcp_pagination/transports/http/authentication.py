"""Selects a server's DRF classes. By default, unauthenticated requests are denied."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.utils.module_loading import import_string
from rest_framework import exceptions, permissions
from rest_framework.request import Request
from rest_framework.settings import api_settings, perform_import

from mcp_pagination.conf import get_setting
from mcp_pagination.models import AccessToken
from mcp_pagination.transports.http.tokens import AccessTokenAuthentication

READ_ONLY_SUFFIX = ":read-only"
"""A scope with this suffix stands for the scope without it, but allows no writes."""

_TOKEN_CLASSES = {
    "rest_framework.authtoken": "rest_framework.authentication.TokenAuthentication",
    "knox": "knox.auth.TokenAuthentication",
}


class InsufficientScope(exceptions.PermissionDenied):
    default_detail = "The token lacks a scope that this server requires."


class _DenyAll(permissions.BasePermission):
    message = "This server requires explicit permission_classes. See `manage.py check`."

    def has_permission(self, request: Request, view: object) -> bool:
        return False


class _BearerKeywordMixin:
    """MCP clients send every credential as `Bearer`."""

    keyword = "Bearer"

    def authenticate_header(self, request: Request) -> str:
        return self.keyword  # django-rest-knox's class also expects what this returns.

    def authenticate(self, request: Request) -> Any:
        try:
            return super().authenticate(request)  # type: ignore[misc]
        except exceptions.AuthenticationFailed, UnicodeError:
            return None  # It may be an OAuth token or a JWT, for a later class.


@dataclass(frozen=True, slots=True)
class AccessPolicy:
    """The DRF classes and the required scopes that apply to each request."""

    authentication_classes: Sequence[Any]
    permission_classes: Sequence[Any]
    throttle_classes: Sequence[Any]
    required_scopes: Sequence[str]

    @classmethod
    def build(cls, options: Mapping[str, Any]) -> AccessPolicy:
        """Use each value in `options`, else the setting of that name, else DRF's default."""
        resolved_options = {
            name: get_setting(name.upper()) if value is None else value
            for name, value in options.items()
        }
        scopes = resolved_options.pop("required_scopes") or ()
        classes = {
            name: value if value is None else _import_classes(value, name)
            for name, value in resolved_options.items()
        }
        throttle_classes = classes["throttle_classes"]
        is_default = classes["authentication_classes"] is None and not scopes
        return cls(
            [
                *([AccessTokenAuthentication] if is_default else []),
                *_build_authentication_classes(classes["authentication_classes"]),
            ],
            _build_permission_classes(classes["permission_classes"]),
            _get_drf_default_classes("THROTTLE") if throttle_classes is None else throttle_classes,
            scopes.split() if isinstance(scopes, str) else scopes,
        )

    @property
    def denies_all(self) -> bool:
        return _DenyAll in self.permission_classes

    @property
    def accepts_access_tokens(self) -> bool:
        return any(
            isinstance(cls, type) and issubclass(cls, AccessTokenAuthentication)
            for cls in self.authentication_classes
        )

    def check_scopes(self, credential: Any) -> None:
        if not self.required_scopes or isinstance(credential, AccessToken):
            return
        read_only_scopes = [scope + READ_ONLY_SUFFIX for scope in self.required_scopes]
        if not any(
            _has_scopes(credential, each) for each in (self.required_scopes, read_only_scopes)
        ):
            raise InsufficientScope if credential else exceptions.NotAuthenticated


def is_read_only_credential(credential: Any) -> bool:
    if isinstance(credential, AccessToken):
        return not credential.allows_writes
    return any(scope.endswith(READ_ONLY_SUFFIX) for scope in _get_scopes(credential))


def _has_scopes(credential: Any, scopes: Sequence[str]) -> bool:
    if hasattr(credential, "allow_scopes"):
        return bool(credential.allow_scopes(scopes))
    return set(scopes) <= set(_get_scopes(credential))


def _get_scopes(credential: Any) -> list[str]:
    has_claims = hasattr(credential, "get")
    return str(
        credential.get("scope", "") if has_claims else getattr(credential, "scope", "")
    ).split()


def _import_classes(entries: Iterable[object], option_name: str) -> list[Any]:
    return [
        perform_import(entry, option_name.upper()) if isinstance(entry, str) else entry
        for entry in entries
    ]


def _get_drf_default_classes(kind: str) -> list[Any]:
    return list(getattr(api_settings, f"DEFAULT_{kind}_CLASSES"))


def _build_authentication_classes(explicit_classes: list[Any] | None) -> list[Any]:
    classes = (
        _get_drf_default_classes("AUTHENTICATION") if explicit_classes is None else explicit_classes
    )
    bearer_classes = []
    for app_name, class_path in _TOKEN_CLASSES.items():
        is_installed = apps.is_installed(app_name)
        token_class = import_string(class_path) if is_installed or app_name != "knox" else None
        # Subclass the project's class, so that its rules, such as expiry, also apply to Bearer.
        configured_classes = [
            cls
            for cls in classes
            if token_class and isinstance(cls, type) and issubclass(cls, token_class)
        ]
        bases: list[Any] = configured_classes or (
            [token_class] if is_installed and explicit_classes is None else []
        )
        bearer_classes += [
            type(cls.__name__, (_BearerKeywordMixin, cls), {})
            for cls in bases
            if getattr(cls, "keyword", "") != "Bearer"
        ]
    return [*bearer_classes, *classes]


def _build_permission_classes(explicit_classes: list[Any] | None) -> list[Any]:
    if explicit_classes is not None:
        return explicit_classes
    classes = _get_drf_default_classes("PERMISSION")
    return [
        permissions.IsAuthenticated,
        *([_DenyAll] if any(map(_uses_model_permissions, classes)) else classes),
    ]


def _uses_model_permissions(permission: object) -> bool:
    if isinstance(permission, type):
        return issubclass(permission, permissions.DjangoModelPermissions)
    operands = (getattr(permission, name, None) for name in ("op1_class", "op2_class"))
    return any(_uses_model_permissions(operand) for operand in operands if operand)
