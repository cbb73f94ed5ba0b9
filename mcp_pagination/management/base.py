"""The base class for commands that send requests to a server as one user."""

from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.db import connection
from django.http.request import HttpHeaders

from mcp_pagination.servers import get_servers
from mcp_pagination.subrequests.dispatch import EndpointUnreachable
from mcp_pagination.transports.internal import InternalCaller


class UserCommand(BaseCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--user", required=True, help="The username to act as.")
        parser.add_argument("--server", default="default", help="The server's name.")
        parser.add_argument(
            "--host", default="localhost", help="The host, if it selects the tenant."
        )
        parser.add_argument(
            "--path", help="The endpoint's path, if it selects the tenant: /acme/mcp."
        )
        parser.add_argument(
            "--header", action="append", help="A header for middleware: 'X-Tenant: acme'."
        )

    def get_caller(self, options: dict[str, Any]) -> InternalCaller:
        """Return the caller that `options` selects, after checking that the server allows it."""
        servers = get_servers()
        if options["server"] not in servers:
            raise CommandError(f"No server is named {options['server']!r}. Known: {list(servers)}.")
        meta = {}
        for header in options["header"] or ():
            name, separator, value = header.partition(":")
            if not separator:
                raise CommandError(f"--header must have the form 'Name: value', not {header!r}.")
            meta[HttpHeaders.to_wsgi_name(name.strip())] = value.strip()
        caller = InternalCaller(
            servers[options["server"]], options["user"], options["host"], options["path"], meta
        )
        hint, expected_schema = "See --user, --host, --path and --header.", _get_schema_name()
        try:
            actual_schema = caller.run(lambda request: _get_schema_name())
        except EndpointUnreachable as error:
            raise CommandError(f"{error} {hint}") from None
        if expected_schema not in (
            actual_schema,
            getattr(settings, "PUBLIC_SCHEMA_NAME", "public"),
        ):
            raise CommandError(
                f"Middleware selects the schema {actual_schema!r}, not {expected_schema!r}. {hint}"
            )
        return caller

    def execute(self, *args: Any, **options: Any) -> Any:
        # django-tenants' middleware leaves its tenant active, so restore the calling code's.
        tenant_connection: Any = connection
        tenant = getattr(tenant_connection, "tenant", None)
        try:
            return super().execute(*args, **options)
        finally:
            if tenant is not None:
                tenant_connection.set_tenant(tenant)


def _get_schema_name() -> Any:
    return getattr(connection, "schema_name", None)
