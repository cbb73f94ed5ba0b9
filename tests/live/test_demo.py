"""The demo site, as `manage.py demo` serves it, through the official SDK."""

import asyncio
import json
import re
import sys
import time
import unicodedata
from collections import Counter
from contextlib import closing

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.live.sdk import collect_items, collect_pages, connect
from tests.live.sites import ROOT

pytestmark = pytest.mark.live
TOOL_VERBS = ["search", "read", "create", "update", "delete"]


def save_policy(demo, url, list_name, **fields):
    """Logs in to the admin and submits the list's policy form."""
    with closing(httpx2.Client(base_url=url, trust_env=False)) as browser:

        def submit_form(path, data):
            token = re.search(r'csrfmiddlewaretoken" value="(\w+)', browser.get(path).text)[1]
            assert (
                browser.post(path, data={"csrfmiddlewaretoken": token, **data}).status_code == 302
            )

        submit_form("/admin/login/", {"username": "operator", "password": demo.password})
        submit_form(f"/admin/mcp_pagination/listpolicy/default/{list_name}/change/", fields)


def test_demo_command_is_idempotent_and_home_page_shows_endpoint_url(demo, demo_url):
    second_run = demo.run_command("demo", "--no-serve")
    assert (second_run.stdout, second_run.stderr) == (demo.setup_output, "")
    configuration = json.loads(second_run.stdout.partition("configuration:")[2])
    assert (
        demo.tokens["operator"]
        in configuration["mcpServers"]["unicode"]["headers"]["Authorization"]
    )
    assert f"{demo_url}/mcp" in httpx2.get(demo_url, trust_env=False).text


@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
def test_sdk_paginates_every_list_and_uses_items_from_later_pages(demo, demo_url, mode):
    for name in ("tools/list", "prompts/list", "resources/templates/list"):
        save_policy(demo, demo_url, name, page_size="1")

    async def run_client():
        async with connect(demo_url, demo.tokens["guest"], mode) as client:
            resource_pages = await collect_pages(client.list_resources, "resources")
            assert 1 < len(resource_pages) <= 64
            assert [
                item.uri for page in resource_pages for item in page
            ] == demo.get_resource_uris()
            templates = await collect_items(client.list_resource_templates, "resource_templates")
            assert [template.name for template in templates] == ["category", "characters"]
            topics = ["cat", "circle", "face", "heart"]
            prompts = [
                prompt.name for prompt in await collect_items(client.list_prompts, "prompts")
            ]
            assert prompts == ["lookalikes", *(f"pick-{topic}" for topic in topics)]
            tools = [tool.name for tool in await collect_items(client.list_tools, "tools")]
            function_tools = ["characters_between", "read_characters", "search_characters", "spell"]
            function_tools += ["summarize_characters", *(f"{verb}_searches" for verb in TOOL_VERBS)]
            function_tools += ["list_models", "describe_model", "search", "fetch"]
            function_tools += [
                "search_records",
                "summarize_records",
                "read_records",
                "export_records",
            ]
            function_tools += ["create_records", "update_records", "delete_records", "undo_changes"]
            assert tools == [
                *sorted(function_tools),
                *(f"saved_{topic}" for topic in topics),
            ]

            last_resource = resource_pages[-1][-1]
            assert (
                last_resource.name
                in (await client.read_resource(last_resource.uri)).contents[0].text
            )
            prompt = await client.get_prompt(prompts[-1], {"purpose": "a card"})
            assert prompt.messages[0].content.text.endswith("for a card.")
            result = await client.call_tool(tools[-1], {"limit": 3})
            assert [
                "HEART" in item["name"] for item in result.structured_content["characters"]
            ] == [True] * 3

            with pytest.raises(MCPError, match="Unknown tool"):
                await client.call_tool("saved_chess")
            with pytest.raises(MCPError, match="Unknown prompt"):
                await client.get_prompt("pick-chess", {"purpose": "the operator's"})

    asyncio.run(run_client())


def test_policy_change_resizes_next_page_and_expires_issued_cursor(demo, demo_url):
    async def run_client():
        async with connect(demo_url, demo.tokens["guest"]) as client:
            first_page = await client.list_resources()
            save_policy(demo, demo_url, "resources/list", page_size="7")
            second_page = await client.list_resources(cursor=first_page.next_cursor)
            uris = [item.uri for item in first_page.resources + second_page.resources]
            assert uris == demo.get_resource_uris()[:5_007]
            save_policy(demo, demo_url, "resources/list", cursor_lifetime="1 second")
            time.sleep(1)
            with pytest.raises(MCPError) as exc_info:
                await client.list_resources(cursor=second_page.next_cursor)
            assert (exc_info.value.code, exc_info.value.data) == (-32602, {"reason": "expired"})

    asyncio.run(run_client())


def test_another_process_accepts_cursor_issued_before_key_rotation(demo, demo_url):
    old_key = (demo.directory / "secret_key").read_text()

    async def run_client(rotated_url):
        async with connect(demo_url, demo.tokens["guest"]) as client:
            cursor = (await client.list_resources()).next_cursor
        host_header = {"Host": demo_url.removeprefix("http://")}

        def fetch_page(username, cursor, headers):
            body = {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "resources/list",
                "params": {"cursor": cursor},
            }
            headers = {"Authorization": f"Bearer {demo.tokens[username]}", **headers}
            return httpx2.post(
                f"{rotated_url}/mcp", json=body, headers=headers, trust_env=False
            ).json()

        assert (
            fetch_page("guest", cursor, host_header)["result"]["resources"][0]["uri"]
            == demo.get_resource_uris()[5_000]
        )
        for attempt in [
            ("operator", cursor, host_header),
            ("guest", cursor, {}),
            ("guest", "2", host_header),
            ("guest", cursor.swapcase(), host_header),
        ]:
            assert fetch_page(*attempt)["error"]["data"] == {"reason": "invalid"}

    with demo.serve("uvicorn", SECRET_KEY="new", SECRET_KEY_FALLBACKS=old_key) as url:
        asyncio.run(run_client(url))


def test_sdk_paginates_all_search_results(demo, demo_url):
    """The SDK itself checks each result against the tool's output schema."""
    arguments = {"query": "latin letter", "category": "Ll", "ordering": "name"}
    save_policy(demo, demo_url, "tool:search_characters", page_size="500", max_page_bytes="8 KB")

    async def run_client():
        async with connect(demo_url, demo.tokens["guest"]) as client:
            pages = [(await client.call_tool("search_characters", arguments)).structured_content]
            while cursor := pages[-1].get("nextCursor"):
                result = await client.call_tool(
                    "search_characters", {**arguments, "cursor": cursor}
                )
                pages.append(result.structured_content)
            read_result = await client.call_tool(
                "read_characters", {"uri": pages[-1]["items"][-1]["uri"]}
            )
            return [page["items"] for page in pages], read_result.content[0].text

    pages, text = asyncio.run(run_client())
    query = "Character.objects.filter(category='Ll', name__icontains='latin')"
    query += ".filter(name__icontains='letter')"
    script = f"print(*{query}.order_by('name').values_list('name', flat=True), sep=',')"
    expected = demo.run_command("shell", "-v0", "-c", script).stdout.strip().split(",")
    assert [item["name"] for page in pages for item in page] == expected
    assert len(pages) > 5
    assert (
        max(len(json.dumps(page, ensure_ascii=False, separators=",:").encode()) for page in pages)
        <= 8_000
    )
    assert text.startswith(unicodedata.lookup(expected[-1]))


@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
def test_sdk_lists_all_resources_over_stdio(demo, mode):
    arguments = ["manage.py", "mcp_stdio", "--user", "guest"]
    server = StdioServerParameters(
        command=sys.executable, args=arguments, env=demo.environment, cwd=ROOT
    )

    async def run_client():
        async with Client(server, mode=mode, cache=None) as client:
            return [item.uri for item in await collect_items(client.list_resources, "resources")]

    assert asyncio.run(run_client()) == demo.get_resource_uris()


def test_mcp_list_prints_all_items_and_rejects_invalid_options(demo):
    process = demo.run_command("mcp_list", "resources", "--user", "guest")
    assert [
        json.loads(line)["uri"] for line in process.stdout.split("\n")[:-1]
    ] == demo.get_resource_uris()
    assert process.stderr.startswith("page 1: 5,000 items so far\n")
    for options, message in [
        (["--user", "nobody"], "No user is named 'nobody'"),
        (["--user", "guest", "--server", "x"], "No server is named 'x'"),
        (["--user", "guest", "--path", "/admin/"], "does not answer at"),
    ]:
        process = demo.run_command("mcp_list", "tools", *options)
        assert (process.returncode, process.stdout, message in process.stderr) == (1, "", True)


def test_count_summary_and_field_selection_each_take_one_small_call(demo, demo_url):
    names_by_glyph = {
        chr(code): unicodedata.name(chr(code), "") for code in range(sys.maxunicode + 1)
    }
    hearts = [glyph for glyph, name in names_by_glyph.items() if "HEART" in name]
    categories = Counter(
        unicodedata.category(glyph) for glyph, name in names_by_glyph.items() if name
    )

    async def call_tool(tool, **arguments):
        async with connect(demo_url, demo.tokens["operator"]) as client:
            result = await client.call_tool(tool, arguments)
        assert len(result.model_dump_json(by_alias=True, exclude_none=True).encode()) < 2_000
        return result.structured_content

    count_result = asyncio.run(call_tool("search_characters", query="heart", count=True, limit=1))
    assert count_result["total"] == len(hearts)
    top_categories = asyncio.run(
        call_tool("summarize_characters", group_by=["category"], ordering="-count", limit=5)
    )
    assert [tuple(item.values()) for item in top_categories["items"]] == categories.most_common(5)
    accented = asyncio.run(
        call_tool(
            "summarize_records",
            model="characters.Character",
            filters={"decomposition__component__name": "COMBINING ACUTE ACCENT"},
            group_by=["category__name"],
        )
    )
    assert dict(accented["items"])["Lowercase letter"] == sum(
        unicodedata.category(glyph) == "Ll" and "0301" in unicodedata.decomposition(glyph).split()
        for glyph in names_by_glyph
    )
    columns = ["code", "glyph", "category"]
    search_result = asyncio.run(
        call_tool("search_characters", query="heart", fields=columns, limit=5)
    )
    assert [[item[name] for name in columns] for item in search_result["items"]] == [
        [ord(glyph), glyph, unicodedata.category(glyph)] for glyph in hearts[:5]
    ]


@pytest.mark.parametrize("ordering", ["edited", "-edited"])
@pytest.mark.parametrize("key", ["briefs", "searches"])
def test_sdk_receives_each_row_once_while_updating_the_sort_key(demo, demo_url, key, ordering):
    async def run_client():
        async with connect(demo_url, demo.tokens["operator"]) as client:

            async def call_tool(verb, **arguments):
                result = await client.call_tool(f"{verb}_{key}", arguments)
                assert not result.is_error, result.content
                return result.structured_content

            original_items = (await call_tool("search", ordering=ordering))["items"]
            updated_ids, page = [], {"nextCursor": ""}
            while "nextCursor" in page:
                page = await call_tool(
                    "search", ordering=ordering, limit=2, cursor=page["nextCursor"]
                )
                for item in page["items"]:
                    await call_tool("update", id=item["id"], summary=f"{item['summary']}.")
                    updated_ids.append(item["id"])
            assert len(updated_ids) >= 6
            assert updated_ids == [item["id"] for item in original_items]
            assert (await call_tool("read", id=updated_ids[0]))[
                "summary"
            ] == f"{original_items[0]['summary']}."

    asyncio.run(run_client())


def test_saved_search_with_invalid_schema_fails_validation(demo):
    script = (
        "SavedSearch(schema={'type': 'list'}).clean_fields(['owner', 'slug', 'summary', 'words'])"
    )
    assert "No client could use this tool" in demo.run_command("shell", "-v0", "-c", script).stderr


def test_demo_traffic_option_records_usage(demo):
    assert demo.run_command("demo", "--no-serve", "--traffic").returncode == 0
    clients = demo.execute_sql(
        "SELECT DISTINCT who FROM mcp_pagination_usage WHERE who LIKE 'demo-%%'"
    )
    assert sorted(clients) == [("demo-hasty",), ("demo-thorough",)]
