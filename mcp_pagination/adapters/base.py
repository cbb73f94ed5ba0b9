"""The one interface to a model that is served by an admin, a view or a source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model

from mcp_pagination.adapters.operations import (
    Operation,
    ReadOperation,
    SearchOperation,
    WriteOperation,
)
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.items import build_item_key, build_read_only_key
from mcp_pagination.catalog.options import AnyText
from mcp_pagination.usage.events import LoggedArguments


class ModelAdapter:
    """A model's names and operations. The same instance serves every request."""

    server = ""
    name = ""
    """What the record tools call it. The registry assigns the first free of `candidate_names`."""
    keys: Sequence[str] = ()
    """The keys of the switches that disable it. The first identifies it in the usage counts."""
    is_automatic = False
    """Whether it comes from `register_site()` or `register_router()`."""
    is_listed = False
    """Whether it comes from `register_admin()` or `register_view()` with tools of its own."""
    tracks_changes = False
    """Whether its own search tool takes `track_changes`."""
    log_arguments: LoggedArguments = ()

    def __init__(
        self,
        key: str,
        origin: str,
        operations: Iterable[Operation],
        candidate_names: Sequence[str],
        description: AnyText | None,
    ) -> None:
        self.key, self.origin, self.description = key, origin, description
        self.candidate_names = candidate_names
        self.operations = {operation.verb: operation for operation in operations}
        self.aliases = [key]

    @property
    def model(self) -> type[Model] | None:
        """The Django model, if it is known."""
        return None

    @property
    def title(self) -> str:
        model = self.model
        return str(model._meta.verbose_name_plural) if model else self.key.replace("_", " ")

    @property
    def search(self) -> SearchOperation | None:
        operation = self.operations.get("search")
        return operation if isinstance(operation, SearchOperation) else None

    @property
    def read(self) -> ReadOperation | None:
        operation = self.operations.get("read")
        return operation if isinstance(operation, ReadOperation) else None

    def get_write(self, verb: str) -> WriteOperation | None:
        operation = self.operations.get(verb)
        return operation if isinstance(operation, WriteOperation) else None

    def assign_name(self, server: str, name: str) -> None:
        self.server, self.name, self.keys = server, name, self.build_keys(server, name)
        for operation in self.operations.values():
            write_keys = () if operation.is_read_only else [build_read_only_key(server)]
            operation.keys = [*self.keys, *write_keys]

    def build_keys(self, server: str, name: str) -> Sequence[str]:
        return [build_item_key(server, "model", name)]

    def replaces(self, other: ModelAdapter) -> bool:
        """Return whether this registration overrides `other`, which is automatic."""
        return False

    def get_verbs_by_error(self) -> dict[str, list[str]]:
        """Return each reason why operations cannot be served, with those operations."""
        if not self.operations:
            return {f"{self.origin} has neither list() nor retrieve().": ["search", "read"]}
        verbs_by_error = defaultdict(list)
        for verb, operation in self.operations.items():
            try:
                error = next(iter(operation.get_configuration_errors()), None)
            except Exception as exception:
                error = f"{type(exception).__name__}: {exception}"
            if error:
                verbs_by_error[error].append(verb)
        return verbs_by_error

    def check_queryset(self, request: McpRequest) -> None:
        """Build the model's queryset, so that a system check can report an invalid one."""
        return

    def describe_inlines(self, request: McpRequest) -> dict[str, Any]:
        """Return the related rows that a read includes, by their key in its values."""
        return {}


def validate_name_list(names: Sequence[str], option_name: str) -> list[str]:
    if isinstance(names, str):
        raise ImproperlyConfigured(f"`{option_name}` must be a list, as in [{names!r}].")
    return list(dict.fromkeys(names))
