"""Serves one page under its policy, for protocol lists and paged tools alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from rest_framework.throttling import BaseThrottle

from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.page_metrics import PageMetricsRecorder
from mcp_pagination.catalog.sources.base import Source
from mcp_pagination.catalog.state import PreviewState
from mcp_pagination.conf import get_setting
from mcp_pagination.identity import encode_canonical_json, get_account_key
from mcp_pagination.pagination import cursors
from mcp_pagination.pagination.deltas import DeltaPageBuilder, Tracking
from mcp_pagination.pagination.errors import CursorError, SnapshotMissing
from mcp_pagination.pagination.pages import Page, fill_page
from mcp_pagination.pagination.quota import Owner
from mcp_pagination.pagination.segments import Position, Segment
from mcp_pagination.pagination.shortening import limit_item_sizes
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.policies import Policy

# The other keys of a protocol list's item are identifiers and schemas, which must not be truncated.
_LABEL_KEYS = ("title", "description")
_TRUNCATABLE_KEYS = {"resources": ("name", *_LABEL_KEYS)}


@dataclass(frozen=True, eq=False)
class PaginationConfig:
    """The name and default policy of a protocol list or a paged tool, the same for all callers."""

    server: str
    list_name: str
    items_key: str
    """The key of the page's items in a result."""
    built_in_policy: Policy
    sources: Sequence[Source] = ()
    """The sources whose ordering and visibility the policy sets."""
    unused_policy_fields: Sequence[str] = ("delta_lifetime",)
    """The policy's fields that do not apply to this list."""
    parent: PaginationConfig | None = None
    """For a model's policy, that of the record tool, which supplies its defaults."""
    fixed_arguments: Mapping[str, Any] = field(default_factory=dict)
    """For a model's policy, the arguments that make the tool serve that model."""

    model_key: str = ""
    """For a model's policy, the key of the model in the usage counts."""

    @property
    def served_name(self) -> str:
        """The name of the list or the tool that serves the pages."""
        return (self.parent or self).list_name

    @property
    def usage_key(self) -> str:
        """The key under which its pages are counted."""
        kind, name = "tool" if self.is_tool else "list", self.list_name.removeprefix("tool:")
        return self.model_key or f"{self.server}/{kind}/{name}"

    @property
    def is_tool(self) -> bool:
        return self.served_name.startswith("tool:")

    def get_default_policy(self) -> Policy:
        """Return the policy from the code and the settings, without the admin's overrides."""
        return self._apply_settings(self.built_in_policy)

    def _apply_settings(self, policy: Policy) -> Policy:
        if not (configured_values := get_setting("POLICIES").get(self.list_name)):
            return policy
        origin = f"MCP_PAGINATION['POLICIES'][{self.list_name!r}]"
        return policy.with_settings(configured_values, origin)

    def get_policy(self, request: McpRequest) -> Policy:
        """Return the effective policy, including the admin's overrides."""
        default = self.parent.get_policy(request) if self.parent else self.built_in_policy
        policy = request.mcp_policies.apply_overrides(
            self._apply_settings(default), self.server, self.list_name
        )
        if policy.on_expired == "restart" and not self.is_tool:
            return replace(policy, on_expired="reject")  # A list result cannot report a restart.
        return policy


class PageResult(NamedTuple):
    items: bytes
    next_cursor: str | None
    restarted: bool
    policy: Policy
    segments: Sequence[Segment]
    is_first: bool
    notice: str | None
    removed: bytes | None
    delta_cursor: str | None


class ListPaginator:
    """Paginates a list, or a paged tool with the `arguments` that select its rows, for a caller."""

    def __init__(
        self,
        config: PaginationConfig,
        request: McpRequest,
        arguments: Mapping[str, Any],
        get_segments: Callable[[Policy], Sequence[Segment]],
        tracking: Tracking | None = None,
    ) -> None:
        self._tracking = tracking
        self.pagination, self._request, self._get_segments = config, request, get_segments
        self._preview = request.mcp_preview or PreviewState()
        self._scope = (
            encode_canonical_json([config.server, config.served_name, arguments])
            + request.mcp_caller_key
            + self._preview.scope
        )
        self._store = ChunkStore(_get_owner(request), self._scope, self._preview.chunks)

    def get_policy(self) -> Policy:
        policy = self.pagination.get_policy(self._request)
        if self._tracking:  # A restart would omit the removed items.
            return replace(policy, cursor_lifetime=policy.delta_lifetime, on_expired="reject")
        return policy

    def decode_cursor(self, token: object) -> cursors.Cursor:
        """Decode `token`. Raises CursorError unless it was issued for this paginator's scope."""
        return cursors.decode_cursor(token, self._scope, self._store)

    def _fill_page(
        self, segments: Sequence[Segment], start: Position | None, policy: Policy
    ) -> Page:
        self._preview.segments = segments
        if self._tracking:
            page = DeltaPageBuilder(
                segments[0], start, policy, self._store, self._tracking
            ).build_page()
        else:
            page = fill_page(segments, start, policy, self._store)
        truncatable_keys = (
            None
            if self.pagination.is_tool
            else _TRUNCATABLE_KEYS.get(self.pagination.items_key, _LABEL_KEYS)
        )
        return limit_item_sizes(page, policy.max_page_bytes, truncatable_keys)

    def get_page(self, token: object, limit: int | None = None) -> PageResult:
        """Return the page that follows the cursor `token`, or the first page. Raises CursorError.

        `limit` can only lower the policy's page size.
        """
        policy = self.get_policy()
        limited_policy = (
            replace(policy, page_size=min(limit, policy.page_size)) if limit else policy
        )
        metrics = PageMetricsRecorder(
            self._request, self.pagination.server, self.pagination.served_name
        )
        cursor, restarted = None, False
        try:
            cursor = None if token is None or token == "" else self.decode_cursor(token)
            start = cursor and cursors.validate_cursor(cursor, policy)
            page = self._fill_page(segments := self._get_segments(policy), start, limited_policy)
        except CursorError as error:
            if isinstance(error, SnapshotMissing) and cursor and cursor.is_past_lifetime(policy):
                error = CursorError("expired")
            if (error.reason, policy.on_expired) != ("expired", "restart"):
                metrics.record_cursor_error(error, cursor)
                raise error from None
            page = self._fill_page(segments := self._get_segments(policy), None, limited_policy)
            restarted = True
        is_first, new_cursor = restarted or not cursor, None
        if position := page.next or page.delta:
            new_cursor = cursors.encode_cursor(position, self._scope, policy, self._store, cursor)
            # A failed save fails only a later page, whose cursor the client can send again.
            save = partial(self._store.save, policy, is_required=not is_first)
            self._request.mcp_call.after_transaction.append(save)
        next_cursor, delta_cursor = (new_cursor, None) if page.next else (None, new_cursor)
        is_expired = restarted or bool(cursor and cursor.is_expired(policy))
        metrics.record_page(page, cursor, is_first=is_first, is_expired=is_expired)
        self._preview.page, self._preview.next_cursor = page, next_cursor
        return PageResult(
            page.json,
            next_cursor,
            restarted,
            policy,
            segments,
            is_first,
            page.notice,
            page.removed,
            delta_cursor,
        )


def _get_owner(request: McpRequest) -> Owner:
    if account := get_account_key(request):
        return Owner(account)
    return Owner(str(BaseThrottle().get_ident(request)).encode(errors="replace"), is_anonymous=True)
