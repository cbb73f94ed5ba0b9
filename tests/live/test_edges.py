"""Edge cases that the demo's data does not cover, through the official SDK and a live server."""

import asyncio

import pytest
from mcp import MCPError
from rest_framework.authtoken.models import Token

from tests.factories import ArticleFactory, UserFactory
from tests.helpers import set_policy
from tests.live.sdk import collect_pages, connect


@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
def test_sdk_reads_full_and_empty_last_pages_and_is_denied_foreign_cursor_and_row(
    live_server, register_source, user, mode
):
    register_source()
    ArticleFactory.create_batch(4, owner=user)
    other_users_article = ArticleFactory(owner=UserFactory())
    set_policy(page_size=2)
    token = Token.objects.create(user=user).key

    async def run_client():
        async with connect(live_server.url, token, mode) as client:
            assert [
                len(page) for page in await collect_pages(client.list_resources, "resources")
            ] == [2, 2]
            assert await collect_pages(client.list_prompts, "prompts") == [[]]
            with pytest.raises(MCPError, match="cursor is invalid"):
                await client.list_prompts(cursor=(await client.list_resources()).next_cursor)
            with pytest.raises(MCPError, match="Unknown resource"):
                await client.read_resource(f"news://articles/{other_users_article.pk}")

    asyncio.run(run_client())
