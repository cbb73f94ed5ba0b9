"""Mounts the package that PEER names. A peer writes its token to TOKEN_FILE."""

import os
from pathlib import Path
from typing import Any

from django.contrib import admin
from django.core.management import call_command
from django.urls import path


def pass_through(get_response: Any) -> Any:
    """A project's own middleware, which makes each call run inside a subrequest."""
    return lambda request: get_response(request)


def create_app_urls() -> Any:
    from mcp_pagination import server

    server.register_site(writes={"admins.Item": ["update"]})
    return server.urls


def create_admin_mcp_view() -> Any:
    from django.contrib.auth.models import Permission, User
    from django_admin_mcp import views
    from django_admin_mcp.models import MCPToken

    call_command("migrate", "django_admin_mcp", verbosity=0, skip_checks=True)
    token = MCPToken.objects.create(name="benchmark", user=User.objects.get(username="0"))
    token.permissions.set(Permission.objects.all())
    Path(os.environ["TOKEN_FILE"]).write_text(token.get_plaintext_token())
    return views.mcp_endpoint


_FACTORIES = {"": create_app_urls, "admin-mcp": create_admin_mcp_view}
urlpatterns: list[Any] = [path("admin/", admin.site.urls)]
if factory := _FACTORIES.get(os.environ.get("PEER", "")):
    urlpatterns.insert(0, path("mcp", factory()))
