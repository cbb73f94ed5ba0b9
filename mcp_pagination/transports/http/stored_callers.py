"""Runs code as a stored caller, inside the project's middleware and under the current rules."""

import math
import time
from collections.abc import Callable
from typing import Any

from django.apps import apps
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import PermissionDenied
from django.db import router
from django.http import Http404
from django.utils import timezone
from rest_framework.exceptions import APIException
from rest_framework.request import ForcedAuthentication

from mcp_pagination.catalog.callers import StoredCaller, get_credential_key, hash_caller
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import build_read_only_key
from mcp_pagination.identity import find_user
from mcp_pagination.models import AccessToken
from mcp_pagination.subrequests.builder import build_subrequest, create_snapshot
from mcp_pagination.subrequests.dispatch import EndpointUnreachable, InternalDispatch
from mcp_pagination.transports.endpoint import Endpoint
from mcp_pagination.transports.http.base import AuthenticatingView
from mcp_pagination.transports.http.tokens import get_active_tokens

_DENIED_MESSAGE = "The caller, their credential or their tenant no longer has access."


def run_as_stored_caller[T](
    server: Endpoint,
    caller: StoredCaller,
    callback: Callable[[McpRequest], T],
    on_denied: Callable[[EndpointUnreachable], None] = lambda error: None,
) -> T:
    """Return `callback(request)`, or raise EndpointUnreachable if the caller has lost access.

    `on_denied` is called first, while the middleware's tenant is still active.
    """

    def run_in_view(view: AuthenticatingView) -> T:
        try:
            _authenticate(view, caller)
        except EndpointUnreachable as error:
            on_denied(error)
            raise
        return callback(view.request)

    snapshot = create_snapshot(caller.host, caller.url, caller.meta)
    return InternalDispatch(server, run_in_view).run(build_subrequest(snapshot))


def _authenticate(view: AuthenticatingView, caller: StoredCaller) -> None:
    request, user = view.request, find_user(*caller.user) if caller.user else AnonymousUser()
    credential: Any = (
        _find_credential(*caller.credential, user) if caller.credential and user else caller.claims
    )
    is_expired = caller.claims and caller.claims.get("exp", math.inf) <= time.time()
    if user is None or is_expired or (caller.credential and credential is None):
        raise EndpointUnreachable(_DENIED_MESSAGE)
    request.authenticators = [ForcedAuthentication(user, credential)]
    try:
        view.check_permissions(request)
    except APIException, PermissionDenied, Http404:
        raise EndpointUnreachable(_DENIED_MESSAGE) from None
    if hash_caller(request) != caller.caller:
        raise EndpointUnreachable(_DENIED_MESSAGE)
    view.apply_credential_limits()
    if caller.is_read_only:
        request.mcp_denied_keys |= {build_read_only_key(view.server.name)}


def _find_credential(label: str, key: int | str, user: Any) -> Any:
    """Return the row of an access token, or of DRF's, knox's or an OAuth token, if it is valid."""
    model = apps.get_model(label)
    rows: Any = (
        get_active_tokens()
        if model is AccessToken
        else model._default_manager.using(router.db_for_write(model))
    )
    if isinstance(key, int):
        rows = rows.filter(pk=key)
    elif hasattr(model, "user") and user.is_authenticated:
        rows = rows.filter(user=user)
    for row in rows:
        if get_credential_key(row) == key:
            expires_at = getattr(row, "expires", None) or getattr(row, "expiry", None)
            return None if expires_at and expires_at <= timezone.now() else row
    return None
