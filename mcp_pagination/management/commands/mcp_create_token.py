from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from mcp_pagination.tokens.forms import DEFAULT_LIFETIME, TokenForm


class Command(BaseCommand):
    help = "Creates an access token, and prints it on the last line. It cannot be shown again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("user", metavar="USERNAME")
        parser.add_argument("--name", default="command line", help="Where it will be used.")
        parser.add_argument("--server", default="default", help="The server's name.")
        parser.add_argument("--expires", default=DEFAULT_LIFETIME, help="Its lifetime, such as 7d.")
        parser.add_argument(
            "--allow-writes", action="store_true", help="Without this, it is read-only."
        )
        parser.add_argument(
            "--only",
            action="append",
            metavar="NAME",
            help="A model, source or function to limit it to. It can be repeated.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        only = "".join(f"{name}," for name in options["only"] or ())
        form = TokenForm(options | {"only": only, "allows_writes": options["allow_writes"]})
        if not form.is_valid():
            errors = (f"{name}: {error}" for name in form.errors for error in form.errors[name])
            raise CommandError(" ".join(errors))
        token, secret = form.save()
        access = "may write" if token.allows_writes else "is read-only"
        self.stdout.write(
            f"Created the token {token.name!r} for {token.username}. It {access}, and expires on "
            f"{token.expires_at:%Y-%m-%d}.\n{secret}"
        )
