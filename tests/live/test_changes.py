"""Subscriptions and cancellation across processes, through the official Python SDK."""

import asyncio
import sys
from contextlib import ExitStack, suppress

import pytest

from tests.live.sdk import connect

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(sys.platform == "win32", reason="gunicorn does not run on Windows"),
]


def test_sdk_receives_change_from_another_worker_and_stream_ends_at_shutdown(demo, demo_url):
    async def run_client(url, shut_down):
        token = demo.tokens["guest"]
        async with connect(url, token) as client, client.listen(tools_list_changed=True) as events:
            async with connect(demo_url, token) as other_client:
                search_result = await other_client.call_tool("search_searches", {"limit": 1})
                await other_client.call_tool(
                    "update_searches", {"id": search_result.structured_content["items"][0]["id"]}
                )
            event = await asyncio.wait_for(anext(events), 10)
            assert type(event).__name__ == "ToolsListChanged"
            await asyncio.wait_for(asyncio.to_thread(shut_down), 20)
            assert [event async for event in events] == []  # An aborted stream would raise.

    with ExitStack() as stack:
        asyncio.run(run_client(stack.enter_context(demo.serve("uvicorn")), stack.close))


@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
@pytest.mark.parametrize("server_type", ["gunicorn", "uvicorn"])
def test_sdk_cancellation_rolls_back_write(demo, server_type, mode):
    async def abort_call(url):
        async with connect(url, demo.tokens["guest"], mode) as client:
            await client.list_tools()
            with suppress(TimeoutError):
                await asyncio.wait_for(client.call_tool("write_slowly", {"name": "partial"}), 1)
            has_rolled_back = await asyncio.to_thread(demo.has_rolled_back_slow_call)
            # The SDK raises if the cancelled call's response arrives while the client closes.
            await asyncio.sleep(2)
            return has_rolled_back

    with demo.serve_slow_tool(server_type) as url:
        assert asyncio.run(abort_call(url))
