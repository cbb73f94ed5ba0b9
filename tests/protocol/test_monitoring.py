import logging

import pytest

from mcp_pagination import signals
from tests.factories import ArticleFactory
from tests.helpers import assert_rpc_error, set_policy


@pytest.fixture
def received_signals(caplog):
    caplog.set_level(logging.INFO, "mcp_pagination")
    received_signals = []

    def record_signal(signal, sender, **kwargs):
        received_signals.append(kwargs)

    for signal in (signals.page_served, signals.cursor_refused, signals.tool_called):
        signal.connect(record_signal)
    yield received_signals  # noqa: PT022  # The signals hold `record_signal` only weakly.


def test_pages_rejected_cursors_and_calls_are_signalled_and_logged_without_secrets(
    mcp_client, server, register_source, user, received_signals, caplog
):
    register_source(search_fields=["title"])
    ArticleFactory.create_batch(3, owner=user)
    set_policy(page_size=2)
    cursor = next(iter(list(mcp_client.pages("resources/list"))))["nextCursor"]
    with assert_rpc_error():
        mcp_client.request("prompts/list", cursor=cursor)
    mcp_client.call_tool("search_articles", {"query": "confidential"})

    first_page, second_page, rejection, search_page, tool_call = received_signals
    assert {kwargs["user"] for kwargs in received_signals} == {user}
    assert (first_page["list_name"], first_page["items"], first_page["ended_by"]) == (
        "resources/list",
        2,
        "page_size",
    )
    assert first_page["bytes"] > second_page["bytes"] > 0 < first_page["duration"]
    assert (first_page["cursor_age"], second_page["cursor_age"] >= 0) == (None, True)
    assert (rejection["list_name"], rejection["reason"]) == ("prompts/list", "invalid")
    assert (search_page["list_name"], tool_call["tool"], tool_call["outcome"]) == (
        "tool:search_articles",
        "search_articles",
        "ok",
    )
    records = [record.mcp for record in caplog.records]
    assert [record["event"] for record in records] == ["page_served"] * 2 + [
        "cursor_refused",
        "page_served",
        "tool_called",
    ]
    assert records[0] == {**first_page, "event": "page_served", "user": user.pk}
    assert not any(
        secret in repr([received_signals, records, caplog.text])
        for secret in (cursor, "confidential")
    )
