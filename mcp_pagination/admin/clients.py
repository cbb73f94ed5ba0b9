"""The known clients' limits on lists, and the settings that keep a list within them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from django.utils.translation import gettext as _

from mcp_pagination.models import RANGES
from mcp_pagination.policies import Policy
from mcp_pagination.utils import units

_MAX_PAGES_BY_CLIENT = {"TypeScript SDK 2, MCP Inspector": 64, "Codex": 100, "FastMCP": 250}
_FIRST_PAGE_ONLY_CLIENTS = {
    "tools/list": "claude.ai, Gemini CLI, older Claude Code and Codex",
    "prompts/list": "Gemini CLI",
}
_CODEX_MAX_ITEMS = 1_024
_CODEX_TIMEOUT_SECONDS = 30
_SLOW_STARTUP_ITEM_COUNT = 10_000


class ListSizeEstimate(NamedTuple):
    page_count: int
    item_count: int
    item_bytes: float
    seconds: float
    max_page_count: int
    """An upper bound. It exceeds `page_count` in an estimate, as later items may be larger."""
    largest_source: str | None


class ClientLimitWarning(NamedTuple):
    client: str
    message: str
    remedy: str


def check_client_limits(
    list_name: str, estimate: ListSizeEstimate, policy: Policy
) -> Iterator[ClientLimitWarning]:
    shortening_advice = _suggest_shorter_list(list_name, estimate.largest_source)
    is_too_long_for_codex = (
        estimate.item_count > _CODEX_MAX_ITEMS or estimate.seconds > _CODEX_TIMEOUT_SECONDS
    )
    if list_name in _FIRST_PAGE_ONLY_CLIENTS and estimate.page_count > 1:
        message = _("Only the first page is read.")
        yield ClientLimitWarning(
            _FIRST_PAGE_ONLY_CLIENTS[list_name],
            message,
            _suggest_limits_for_page_count(1, estimate, policy) or shortening_advice,
        )
    for client, max_pages in _MAX_PAGES_BY_CLIENT.items():
        if estimate.max_page_count > max_pages and not (
            client == "Codex" and is_too_long_for_codex
        ):
            message = _("The whole list fails past %(max_pages)d pages.") % {"max_pages": max_pages}
            if estimate.page_count <= max_pages:
                message += " " + _("The estimate is too close to that limit.")
            yield ClientLimitWarning(
                client,
                message,
                _suggest_limits_for_page_count(max_pages, estimate, policy) or shortening_advice,
            )
    if is_too_long_for_codex:
        message = _(
            "The whole list fails past 1,024 items (2,048 in some versions) or 30 seconds, "
            "whatever the page size."
        )
        yield ClientLimitWarning("Codex", message, shortening_advice)
    if list_name == "resources/list" and estimate.item_count > _SLOW_STARTUP_ITEM_COUNT:
        message = _("They load every page. Gemini CLI does so as it starts, and may hang.")
        yield ClientLimitWarning("VS Code, Gemini CLI", message, shortening_advice)


def suggest_limits(item_count: int, size: float, policy: Policy) -> str:
    """Return advice on the policy fields to raise so that a page fits `item_count` and `size`."""
    suggestions, byte_budget = [], math.ceil(size / 1000) * 1000
    if item_count > policy.page_size:
        suggestions.append(_("Set “Page size” to at least %s.") % units.format_count(item_count))
    if byte_budget > policy.max_page_bytes:
        suggestions.append(_("Set “Byte budget” to at least %s.") % units.format_bytes(byte_budget))
    return " ".join(suggestions)


def _suggest_shorter_list(list_name: str, source: str | None) -> str:
    if source is None:
        return _("Switch off in the catalog what these clients do not need.")
    suggestion = _("Set “List %s” to No.") % source
    if list_name == "resources/list":
        return f"{suggestion} " + _(
            "Its rows can still be read, and found by its search tool if it has one."
        )
    return f"{suggestion} {_('Its rows can still be used by name.')}"


def _suggest_limits_for_page_count(
    page_count: int, estimate: ListSizeEstimate, policy: Policy
) -> str | None:
    item_count = math.ceil(estimate.item_count / page_count)
    size = item_count * estimate.item_bytes * 1.3
    if item_count > RANGES["page_size"].high or size > RANGES["max_page_bytes"].high:
        return None
    return suggest_limits(item_count, size, policy)
