"""Seeded fuzzing of subscription requests and cancellation notifications."""

import json
from io import BytesIO

import pytest
from hypothesis import example, given, settings, strategies as st

from mcp_pagination.changes.polling import poller
from mcp_pagination.management.commands import mcp_stdio
from tests.factories import ArticleFactory
from tests.helpers import build_current_request, post
from tests.robustness.strategies import EDGE_VALUES, JSON_VALUES, URIS

REQUEST_IDS = EDGE_VALUES | st.integers(0, 2) | JSON_VALUES
FILTERS = st.fixed_dictionaries(
    {},
    optional={
        "toolsListChanged": st.booleans() | st.booleans() | JSON_VALUES,
        "resourcesListChanged": st.booleans(),
        "resourceSubscriptions": st.lists(URIS | st.just("news://1/a") | EDGE_VALUES, max_size=3),
    },
)
LISTEN_REQUESTS = st.builds(
    lambda notifications, request_id: (
        build_current_request("subscriptions/listen", notifications=notifications)[0]
        | {"id": request_id}
    ),
    FILTERS | FILTERS | JSON_VALUES,
    st.integers(0, 2) | REQUEST_IDS,
)
CANCELLATIONS = st.builds(
    lambda params: {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params},
    st.fixed_dictionaries(
        {"requestId": REQUEST_IDS}, optional={"reason": JSON_VALUES, "_meta": JSON_VALUES}
    )
    | JSON_VALUES,
)


@pytest.mark.django_db(transaction=True)
def test_stdio_session_returns_no_internal_error_and_leaks_no_listener(register_source, user):
    register_source(uri="news://{id}/{slug}")
    ArticleFactory(pk=1, owner=user, slug="a")
    subscribed_uris = set()
    readable_filter = {"resourceSubscriptions": ["news://1/a"]}

    @settings(max_examples=300)
    @example([build_current_request("subscriptions/listen", notifications=readable_filter)[0]] * 2)
    @given(st.lists(LISTEN_REQUESTS | CANCELLATIONS, min_size=1, max_size=3))
    def check_session(messages):
        command = mcp_stdio.Command()
        command._input_stream = BytesIO("\n".join(map(json.dumps, messages)).encode())
        command._output_stream = BytesIO()
        command.handle(user=user.username, server="site", host="testserver", path=None, header=[])
        for response in map(json.loads, command._output_stream.getvalue().splitlines()):
            assert response.get("error", {}).get("code") != -32603
            acknowledged = response.get("params", {}).get("notifications", {})
            subscribed_uris.update(acknowledged.get("resourceSubscriptions", ()))
        assert not poller.listeners

    check_session()
    assert subscribed_uris == {"news://1/a"}


def test_http_cancellation_returns_202_or_400(server, user, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    @settings(max_examples=300)
    @given(CANCELLATIONS)
    def check_cancellation(message):
        assert post(message, user).status_code in (202, 400)

    check_cancellation()
