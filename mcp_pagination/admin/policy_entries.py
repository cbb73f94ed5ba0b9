"""Pairs each list in the code with its policy row in the database."""

from dataclasses import replace
from typing import NamedTuple

from django.db import router

from mcp_pagination.admin.forms import describe_overrides, format_policy_value, get_field_label
from mcp_pagination.catalog.pagination import PaginationConfig
from mcp_pagination.models import ListPolicy
from mcp_pagination.servers import get_servers

COLUMNS = ("page_size", "max_page_bytes", "cursor_lifetime", "on_expired")


class Cell(NamedTuple):
    label: str
    text: str
    is_override: bool


class PolicyEntry(NamedTuple):
    key: str
    row: ListPolicy
    """Unsaved if the list has no stored policy."""
    pagination: PaginationConfig | None
    """None if the policy's list was removed from the code."""

    def get_cells(self) -> list[Cell]:
        overrides = self.row.get_overrides()
        values = (
            self.pagination.get_default_policy().with_row(self.row) if self.pagination else self.row
        )
        return [
            Cell(
                get_field_label(name),
                format_policy_value(name, value) if (value := getattr(values, name)) else "",
                name in overrides,
            )
            for name in COLUMNS
        ]

    def format_other_overrides(self) -> list[str]:
        """Return the formatted overrides that are not in `COLUMNS`."""
        columns = set(map(get_field_label, COLUMNS))
        return [
            f"{label}: {text}"
            for label, text in describe_overrides(self.row).items()
            if label not in columns
        ]


def get_pagination_configs() -> dict[str, PaginationConfig]:
    servers = get_servers().values()
    return {
        f"{config.server}/{config.list_name}": config
        for server in servers
        for config in server.get_pagination_configs()
    }


def get_policy_entries() -> dict[str, PolicyEntry]:
    queryset = ListPolicy.objects.using(router.db_for_write(ListPolicy))  # A replica may lag.
    rows = {f"{row.server}/{row.list_name}": row for row in queryset}
    entries: dict[str, PolicyEntry] = {}
    for key, pagination in get_pagination_configs().items():
        row = rows.pop(key, None) or ListPolicy(
            server=pagination.server, list_name=pagination.list_name
        )
        if parent := pagination.parent:  # A model's defaults are the record tool's values.
            parent_row = entries[f"{parent.server}/{parent.list_name}"].row
            pagination = replace(
                pagination, built_in_policy=parent.get_default_policy().with_row(parent_row)
            )
        entries[key] = PolicyEntry(key, row, pagination)
    return entries | {key: PolicyEntry(key, row, None) for key, row in rows.items()}
