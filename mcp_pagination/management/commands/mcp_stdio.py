import os
from functools import partial
from typing import Any

from mcp_pagination.management.base import UserCommand
from mcp_pagination.transports.stdio import StdioSession


class Command(UserCommand):
    help = "Serves MCP over standard input and output, as one user."
    _force_exit: Any = None

    def execute(self, *args: Any, **options: Any) -> Any:
        # Reserve the real streams for the protocol, and redirect print() and child processes.
        self._input_stream, self._output_stream = (
            os.fdopen(os.dup(0), "rb"),
            os.fdopen(os.dup(1), "wb"),
        )
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._force_exit = partial(os._exit, 0)  # The database rolls back any open transaction.
        return super().execute(*args, **options)

    def handle(self, *args: Any, **options: Any) -> None:
        caller = self.get_caller(options)
        StdioSession(
            caller.server, caller.run, self._input_stream, self._output_stream, self._force_exit
        ).run()
