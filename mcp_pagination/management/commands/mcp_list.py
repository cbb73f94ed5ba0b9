import os
import sys
from argparse import ArgumentParser
from typing import Any

import msgspec
from django.core.management.base import CommandError

from mcp_pagination.management.base import UserCommand
from mcp_pagination.protocol.batches import handle_message
from mcp_pagination.protocol.client import McpError, build_request, get_result, iter_pages
from mcp_pagination.protocol.context import Transport
from mcp_pagination.subrequests.dispatch import EndpointUnreachable

_METHODS = {
    "tools": "tools/list",
    "resources": "resources/list",
    "templates": "resources/templates/list",
    "prompts": "prompts/list",
}


class Command(UserCommand):
    help = "Walks a list as a client would: JSON lines on stdout, progress on stderr."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("list", choices=[*_METHODS, *_METHODS.values()])
        super().add_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        caller, method = self.get_caller(options), _METHODS.get(options["list"], options["list"])
        server = caller.server

        def fetch_page(params: dict[str, Any]) -> dict[str, Any]:
            message = build_request(method, params)
            response = caller.run(
                lambda request: handle_message(server, request, message, Transport())
            )
            return get_result(msgspec.json.decode(response.body))

        item_count = 0
        try:
            for page_number, page in enumerate(iter_pages(fetch_page), start=1):
                items = page[server.lists.by_method[method].pagination.items_key]
                item_count += len(items)
                self.stdout.write(msgspec.json.Encoder().encode_lines(items).decode(), ending="")
                if options["verbosity"]:
                    self.stderr.write(f"page {page_number}: {item_count:,} items so far", str)
            self.stdout.flush()
        except (McpError, EndpointUnreachable) as error:
            raise CommandError(
                f"The list is incomplete after {item_count:,} items: {error}"
            ) from None
        except BrokenPipeError:
            # The reader, such as `head`, closed the pipe. Avoid a second error at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
