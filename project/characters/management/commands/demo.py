import json
from argparse import ArgumentParser
from typing import Any

from django.core.management import call_command
from django.core.management.base import BaseCommand

from project.characters import loading
from project.characters.traffic import make_traffic


class Command(BaseCommand):
    help = "Sets up the demo site and serves it on 127.0.0.1."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--no-serve", action="store_true", help="Only set it up.")
        parser.add_argument(
            "--traffic",
            action="store_true",
            help="First make some requests, so that there is usage to see.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        call_command("migrate", verbosity=0)
        loading.load_characters()
        operator, guest = map(loading.get_account, loading.TOPICS)
        if options["traffic"]:
            make_traffic(operator, guest)
        address = f"127.0.0.1:{options['port']}"
        entry = {
            "type": "http",
            "url": f"http://{address}/mcp",
            "headers": {"Authorization": f"Bearer {operator.token}"},
        }
        self.stdout.write(
            f"\nAdmin:     http://{address}/admin/mcp_pagination/listpolicy/\n"
            f"Sign in:   {operator.name} / {operator.password or '(the password you set)'}\n"
            f"Endpoint:  {entry['url']}\n"
            f"Tokens:    {operator.name} {operator.token}\n"
            f"           {guest.name} {guest.token} (sees other tools and prompts)\n\n"
            f"Client configuration:\n{json.dumps({'mcpServers': {'unicode': entry}}, indent=2)}\n"
        )
        self.stdout.flush()
        if not options["no_serve"]:
            call_command("runserver", address, use_reloader=False, skip_checks=True)
