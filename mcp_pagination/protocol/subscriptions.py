"""`subscriptions/listen`: a subscription's filter, and the notifications that it may receive."""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Annotated, Any

import msgspec

from mcp_pagination.catalog import access
from mcp_pagination.catalog.collections import ItemCollection
from mcp_pagination.catalog.context import CapabilityRequired, InputRequired, McpRequest
from mcp_pagination.catalog.registry import Catalog
from mcp_pagination.catalog.resources import FunctionResource
from mcp_pagination.catalog.sources.resources import RowResource
from mcp_pagination.changes import table
from mcp_pagination.changes.polling import poller
from mcp_pagination.changes.publishing import LISTS
from mcp_pagination.conf import get_setting
from mcp_pagination.exceptions import AmbiguousIdentifier, UnknownItem, is_client_error
from mcp_pagination.identity import get_tenant_name
from mcp_pagination.protocol import messages
from mcp_pagination.protocol.errors import ErrorCode, RpcError

type AuthenticatedRunner = Callable[[Callable[[McpRequest], Any]], Any]
"""Calls its argument with a new request of the same caller, who is authenticated again."""

_SUBSCRIPTION_ID_KEY = "io.modelcontextprotocol/subscriptionId"
_MAX_SUBSCRIPTIONS = 10_000


class _NotificationFilter(msgspec.Struct, rename="camel"):
    tools_list_changed: bool = False
    prompts_list_changed: bool = False
    resources_list_changed: bool = False
    resource_subscriptions: Annotated[list[str], msgspec.Meta(max_length=200)] = []


class ListenParams(msgspec.Struct):
    notifications: _NotificationFilter


class Subscription:
    def __init__(
        self,
        catalog: Catalog,
        request: McpRequest,
        request_id: messages.RpcId,
        params: ListenParams,
    ) -> None:
        if len(poller.listeners) >= _MAX_SUBSCRIPTIONS:
            raise RpcError(
                ErrorCode.INTERNAL_ERROR,
                f"The limit of {_MAX_SUBSCRIPTIONS:,} subscriptions is reached. Try again later.",
            )
        requested, self.id, self._catalog = params.notifications, request_id, catalog
        self.database, self._tenant = request.mcp_database, get_tenant_name(request)
        self.baseline = table.get_recent_events(self.database.alias)
        self.deadline = time.monotonic() + get_setting("LISTEN_SECONDS")
        self._source_keys_by_topic = {
            topic: _get_visible_source_keys(request, catalog.lists.by_method[f"{topic}/list"])
            for topic in LISTS
            if getattr(requested, f"{topic}_list_changed")
        }
        self._readable_uris = _get_readable_uris(catalog, requested.resource_subscriptions, request)
        self._subscribed_uris = [
            uri
            for uri in dict.fromkeys(requested.resource_subscriptions)
            if uri in self._readable_uris
        ]

    def start(
        self, send: Callable[[bytes, bool], None], run_as_caller: AuthenticatedRunner
    ) -> None:
        """Acknowledge and start listening. Each message is passed to `send(message, is_last)`."""
        self._send, self._run_as_caller = send, run_as_caller
        accepted_filter: dict[str, Any] = {
            f"{topic}ListChanged": True for topic in self._source_keys_by_topic
        }
        accepted_filter |= (
            {"resourceSubscriptions": self._subscribed_uris} if self._subscribed_uris else {}
        )
        self._send_notification("subscriptions/acknowledged", notifications=accepted_filter)
        poller.add_listener(self)

    def handle_changes(self, changes: set[table.ChangeEvent]) -> None:
        events = [
            event
            for event in changes
            if event.server == self._catalog.name
            and event.tenant in ("", self._tenant)
            and event.schema in ("", self.database.schema)
        ]
        for topic, source_keys in self._source_keys_by_topic.items():
            if any(event.topic == topic and event.name in source_keys for event in events):
                self._send_notification(f"{topic}/list_changed")
        if updated_uris := {
            event.name for event in events if event.topic == "updated"
        }.intersection(self._subscribed_uris):
            self._notify_resource_updates(updated_uris)

    def _notify_resource_updates(self, updated_uris: set[str]) -> None:
        """Notify for each of `updated_uris` that is readable now, or was at the previous check."""
        try:
            readable_uris = self._run_as_caller(
                partial(_get_readable_uris, self._catalog, updated_uris)
            )
        except Exception:
            self.close()  # Authentication failed. The client gets the error when it resubscribes.
            return
        for uri in sorted(updated_uris & (readable_uris | self._readable_uris)):
            self._send_notification("resources/updated", uri=uri)
        self._readable_uris = self._readable_uris - updated_uris | readable_uris

    def cancel(self) -> None:
        """Stop without a response, because the client has disconnected or cancelled."""
        poller.listeners.discard(self)

    def close(self) -> None:
        """Stop, and send the final response."""
        if self in poller.listeners:
            self.cancel()
            result = {"resultType": "complete", "_meta": {_SUBSCRIPTION_ID_KEY: self.id}}
            self._send(messages.encode_result(self.id, result), True)

    def _send_notification(self, method: str, **params: object) -> None:
        params["_meta"] = {_SUBSCRIPTION_ID_KEY: self.id}
        self._send(messages.encode_notification(f"notifications/{method}", params), False)


def _get_visible_source_keys(request: McpRequest, collection: ItemCollection[Any]) -> set[str]:
    """Return the keys of the sources that the caller may list, and "" for sourceless events."""
    source_policies = collection.pagination.get_policy(request).sources
    return {""} | {
        bound_source.key
        for bound_source in collection.sources
        if request.mcp_denied_keys.isdisjoint(bound_source.keys)
        and access.check_permissions(request, bound_source.permission_spec)
        and (bound_source.source.listed or "listed" in source_policies.get(bound_source.key, {}))
    }


def _get_readable_uris(catalog: Catalog, uris: Collection[str], request: McpRequest) -> set[str]:
    """A function's resource can only be checked by reading it. The read is rolled back."""

    def read_resource(uri: str, resource: FunctionResource | RowResource) -> None:
        if resource.needs_transaction:
            resource.read(request, uri)

    readable_uris = set()
    for uri in uris:
        try:
            access.run_item_dry(request, catalog.resources, uri, partial(read_resource, uri))
        except InputRequired, CapabilityRequired, UnknownItem, AmbiguousIdentifier:
            continue
        except Exception as error:
            if not is_client_error(error):
                raise
        else:
            readable_uris.add(uri)
    return readable_uris
