"""Identifies a request's caller and tenant. Cursors and caches are bound to both."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import connections, router
from django.db.models import Model
from django.utils.module_loading import import_string
from rest_framework.request import Request

from mcp_pagination.conf import get_setting
from mcp_pagination.db.connections import open_separate_connection
from mcp_pagination.models import ListPolicy
from mcp_pagination.subrequests.snapshot import get_stripped_path_prefix


def get_caller_key(request: Request) -> bytes:
    """Return bytes that are equal for two requests only if their caller and tenant are."""
    return encode_canonical_json([_get_user_identity(request), _get_tenant_identity(request)])


def get_account_key(request: Request) -> bytes | None:
    """Return bytes that identify the caller across tenants, or None for an anonymous caller."""
    kind, identity = _get_user_identity(request)
    return None if identity is None else encode_canonical_json([kind, identity])


def hash_account(user: Any) -> str:
    """Return a digest that differs for two users with the same id, as in two tenants' tables."""
    joined_at = getattr(user, "date_joined", None)
    # The admin's user form drops the microseconds.
    origin = int(joined_at.timestamp()) if isinstance(joined_at, datetime) else user.get_username()
    schema = getattr(connections[router.db_for_write(get_user_model())], "schema_name", None)
    return blake2b(repr((str(user.pk), origin, schema)).encode(), digest_size=16).hexdigest()


def find_user(user_id: str, account: str) -> Any:
    """Return the user who has this id and this `hash_account()`, or None."""
    user_model = get_user_model()
    try:
        user = user_model._default_manager.get(pk=user_id)
    except user_model.DoesNotExist, ValidationError, ValueError:
        return None
    return user if hash_account(user) == account else None


def get_validated_host(request: Any) -> str:
    """Return the host of a Django request, or raise if it is not allowed. The result is cached."""
    if "mcp_host" not in vars(request):
        request.mcp_host = request.get_host().lower()
    return str(request.mcp_host)


class AppDatabase(NamedTuple):
    alias: str
    name: Any
    schema: str | None

    @contextmanager
    def connect(self) -> Iterator[None]:
        """Connect a background thread, which has run no middleware, to this database and schema."""
        with open_separate_connection(self.alias, NAME=self.name) as connection:
            if self.schema:
                connection.set_schema(self.schema)
            yield


def get_app_database() -> AppDatabase:
    """Return the alias, database name and schema that currently hold the app's tables.

    It is the write database, as a replica may lag. Tenancy packages switch any of the three.
    """
    connection = connections[router.db_for_write(ListPolicy)]
    schema = getattr(connection, "schema_name", None)
    return AppDatabase(connection.alias, connection.settings_dict["NAME"], schema)


def get_tenant_name(request: Request) -> str:
    """Return the request's explicit tenant name, or "". The host is not used as a name."""
    if get_setting("CURSOR_SCOPE"):
        return format_tenant(_get_tenant_identity(request))
    _, url_kwargs, prefix, tenant = _get_tenant_identity(request)
    return str(tenant or "/".join(url_kwargs.values()) or prefix.rpartition("/")[2])


def format_tenant(tenant: object) -> str:
    return "" if tenant is None else _format_identifier(tenant)


def _get_user_identity(request: Request) -> tuple[str, Any]:
    user, credential = request.user, request.auth
    if user is not None and user.is_authenticated:
        return "user", str(getattr(user, "pk", None) or user)
    if isinstance(credential, Model | str | bytes | dict | None):
        return "credential", credential
    return "header", request.META.get("HTTP_AUTHORIZATION")


def _get_tenant_identity(request: Request) -> Any:
    if path := get_setting("CURSOR_SCOPE"):
        return import_string(path)(request)
    http_request = request._request
    url_kwargs = http_request.resolver_match.kwargs if http_request.resolver_match else {}
    tenant = getattr(http_request, "tenant", None)
    return (
        get_validated_host(http_request),
        {name: _format_identifier(value) for name, value in url_kwargs.items()},
        get_stripped_path_prefix(http_request),
        # Any other object's string form may differ between processes.
        _format_identifier(tenant) if isinstance(tenant, Model | str | int | UUID) else None,
    )


def _format_identifier(value: object) -> str:
    # Two tenants may share a display name, but not a primary key.
    return (
        f"{value._meta.label}:{value.pk}" if isinstance(value, Model) else str.__str__(str(value))
    )


encode_canonical_json = msgspec.json.Encoder(
    enc_hook=_format_identifier, order="deterministic"
).encode
"""Encodes a value as the same bytes in every process."""
