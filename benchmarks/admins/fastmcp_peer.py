"""django-admin-fastmcp's server. It needs the 1.x SDK, so it runs in an environment of its own."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import django
from django.core.management import call_command


def create_app() -> Any:
    django.setup()
    from django_admin_fastmcp.server import build_server

    with ThreadPoolExecutor(1) as pool:  # uvicorn calls this inside its event loop.
        pool.submit(_issue_token).result()
    return build_server().http_app(stateless_http=True, json_response=True, path="/mcp")


def _issue_token() -> None:
    from django.contrib.auth.models import User
    from django_admin_fastmcp.models import McpClient, McpToken

    call_command("migrate", "django_admin_fastmcp", verbosity=0, skip_checks=True)
    user, client = User.objects.get(username="0"), McpClient.objects.create(name="benchmark")
    _, token, _ = McpToken.issue(user=user, client=client, scopes=["admin"])
    Path(os.environ["TOKEN_FILE"]).write_text(token)
