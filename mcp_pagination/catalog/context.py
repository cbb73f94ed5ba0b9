"""`request.mcp`: a running handler's interface to the client."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

from rest_framework.request import Request

from mcp_pagination.catalog.input_requests import InputRequest
from mcp_pagination.catalog.state import CallState, MessageCache, PreviewState
from mcp_pagination.exceptions import ToolError
from mcp_pagination.identity import AppDatabase, get_app_database, get_caller_key
from mcp_pagination.policies import StoredPolicies, get_cached, load_disabled_keys
from mcp_pagination.utils.json import drop_none_values, encode


# These are not handler errors, so its `except Exception` must not catch them.
class Cancelled(BaseException):
    """The client has disconnected, or has cancelled the request."""


class InputRequired(BaseException):
    def __init__(self, requests: dict[str, Any]) -> None:
        self.requests = requests


class CapabilityRequired(BaseException):
    def __init__(self, capabilities: dict[str, Any]) -> None:
        self.capabilities = capabilities


class Progress:
    """Annotate a tool's argument with this type, and call it to report the tool's progress.

    The argument is not in the tool's schema. If the client did not request progress, reports are
    discarded.
    """

    def __init__(
        self,
        send: Callable[[dict[str, Any]], None] | None = None,
        is_cancelled: Callable[[bool], bool] | None = None,
    ) -> None:
        self._send, self._is_cancelled = send, is_cancelled
        self._last_done = float("-inf")

    def __call__(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress of `done` out of `total`. If the client has cancelled, stop the tool."""
        self.stop_if_cancelled()
        if self._send and done > self._last_done:  # The protocol requires increasing values.
            self._last_done = done
            self._send(drop_none_values(progress=done, total=total, message=message))

    def stop_if_cancelled(self, *, is_final_check: bool = False) -> None:
        """Stop the tool and roll back its writes, if the client has cancelled or disconnected.

        Cancellations that other workers received are polled only at intervals, unless
        `is_final_check` marks this as the last check before a commit.
        """
        if self._is_cancelled and self._is_cancelled(is_final_check):
            raise Cancelled


class RequestContext:
    """`request.mcp`, with which a handler asks the client for input."""

    def __init__(
        self, capabilities: Mapping[str, Any] | None = None, progress: Progress | None = None
    ) -> None:
        self.client_capabilities = capabilities
        """None if the protocol version has no way to ask the client for input."""
        self.progress = progress or Progress()
        self.responses: dict[str, Any] = {}
        self.request_digests: dict[str, str] = {}
        """A digest of each input request made so far, by key."""

    def can_ask(self, question: InputRequest) -> bool:
        """Return whether this client has the capability that `question` requires."""
        return question.is_supported(self.client_capabilities or {})

    def ask(self, key: str, question: InputRequest) -> Any:
        """Return the client's answer to an `Elicit`, `Sample` or `ListRoots`.

        If there is none yet, the handler stops here and is rolled back. It runs again from the
        start once the client has answered. `key` identifies `question` within the handler.
        """
        return self.ask_all({key: question})[key]

    def ask_all(self, questions: Mapping[str, InputRequest]) -> dict[str, Any]:
        """Like `ask`, for several questions in one round trip."""
        if self.client_capabilities is None:
            raise ToolError(
                "This call needs user input, which requires MCP 2026-07-28. "
                "A background tool cannot ask."
            )
        answers, pending_requests = {}, {}
        for key, question in questions.items():
            request = {"method": question.method, "params": question.params}
            digest = blake2b(encode(request), digest_size=8).hexdigest()
            # A response to "Delete 3 rows?" must not be reused for "Delete 300 rows?".
            response = (
                self.responses.get(key) if self.request_digests.get(key, digest) == digest else None
            )
            self.request_digests[key] = digest
            try:
                if not isinstance(response, dict):
                    raise ValueError(f"There is no response for the key {key!r}.")
                answers[key] = question.parse_response(response)
            except ValueError:
                self.responses.pop(key, None)
                pending_requests[key] = request
        if unsupported := [
            questions[key] for key in pending_requests if not self.can_ask(questions[key])
        ]:
            raise CapabilityRequired(
                {
                    question.capability: question.get_required_capability(self.client_capabilities)
                    for question in unsupported
                }
            )
        if pending_requests:
            raise InputRequired(pending_requests)
        return answers


class McpRequest(Request):
    """The request that every hook and handler gets: DRF's, with `user`, `auth` and `mcp`."""

    mcp: RequestContext
    """The context with which a handler asks the client for input."""

    mcp_call: CallState
    mcp_cache: MessageCache
    mcp_throttles: Sequence[Any] = ()
    """The endpoint's throttles that have counted this request."""
    mcp_denied_keys: frozenset[str] = frozenset()
    """The keys that the credential's own limits disable."""
    mcp_preview: PreviewState | None = None
    """Set while the admin serves pages that no client has requested."""

    def start_message(self, context: RequestContext | None = None, client_name: str = "") -> None:
        """Reset the state that lasts for one JSON-RPC message. A batch has several."""
        self.mcp, self.mcp_cache = context or RequestContext(), MessageCache()
        self.mcp_call = CallState(client_name)

    @cached_property
    def mcp_caller_key(self) -> bytes:
        """Identifies the caller and the tenant, for binding tokens to them."""
        return get_caller_key(self)

    @cached_property
    def mcp_database(self) -> AppDatabase:
        """The database that has the app's tables for this caller."""
        return get_app_database()

    @cached_property
    def mcp_policies(self) -> StoredPolicies:
        """The admin's policies, which stay the same throughout a request."""
        return get_cached(StoredPolicies.load, self._mcp_credentials_key, self.mcp_database)

    @cached_property
    def mcp_disabled_keys(self) -> frozenset[str]:
        """The keys that the admin or the credential disables, the same throughout a request."""
        keys = get_cached(load_disabled_keys, self._mcp_credentials_key, self.mcp_database)
        return keys | self.mcp_denied_keys

    @property
    def _mcp_credentials_key(self) -> Hashable:
        meta = self._request.META
        return self.mcp_caller_key, meta.get("HTTP_AUTHORIZATION"), meta.get("HTTP_COOKIE")
