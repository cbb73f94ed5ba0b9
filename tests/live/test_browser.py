"""The admin in a real browser, and an MCP client, against a server with two worker processes."""

import math
import os
import re
import shutil
import sys
import time

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM_PATH = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(
        not CHROMIUM_PATH and "CI" not in os.environ, reason="no Chromium is on PATH"
    ),
    pytest.mark.skipif(sys.platform == "win32", reason="gunicorn does not run on Windows"),
]


@pytest.fixture(scope="module")
def url(loaded_demo):
    with loaded_demo.serve("gunicorn") as url:
        yield url


@pytest.fixture
def page(demo, url):
    with sync_playwright() as playwright:
        page = (
            playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=OFFLINE_FLAGS)
            .new_context()
            .new_page()
        )
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(f"{url}/admin/mcp_pagination/listpolicy/")
        page.get_by_label("Username").fill("operator")
        page.get_by_label("Password").first.fill(demo.password)
        page.get_by_role("button", name="Log in").click()
        yield page
        assert all(requested_url.startswith(url) for requested_url in requested_urls)


def test_policy_is_previewed_saved_and_revoked_on_both_workers(demo, url, page):
    def list_resources_repeatedly(**params):
        """Each request is a new connection, so both workers handle some of them."""
        body = {"jsonrpc": "2.0", "id": 1, "method": "resources/list", "params": params}
        headers = {"Authorization": f"Bearer {demo.tokens['guest']}"}
        with httpx2.Client(headers=headers, trust_env=False) as client:
            return [client.post(f"{url}/mcp", json=body).json() for _ in range(12)]

    def get_page_sizes():
        return {len(response["result"]["resources"]) for response in list_resources_repeatedly()}

    page.get_by_role("link", name="resources/list").click()
    page.get_by_label("Page size").fill("1,000")
    page.get_by_role("button", name="Preview").click()
    preview = page.locator("#preview")
    expect(preview).to_contain_text("The whole list fails past 64 pages")
    expect(preview.locator("rect").first).to_be_visible()
    page.get_by_role("button", name="Next page").click()
    expect(preview).to_contain_text("Page 2, as a client gets it")
    expect(page.locator("#page")).to_contain_text(demo.get_resource_uris()[1_000])
    assert page.locator("script:not([src])").count() == 0
    assert get_page_sizes() == {5_000}

    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_role("row", name="resources/list")).to_contain_text("1,000 override")
    time.sleep(1)
    assert get_page_sizes() == {1_000}
    cursor = list_resources_repeatedly()[0]["result"]["nextCursor"]

    page.get_by_label("Select resources/list").check()
    page.get_by_role("button", name="Revoke cursors").click()
    assert all("result" in response for response in list_resources_repeatedly(cursor=cursor))
    page.get_by_role("button", name="Yes").click()
    expect(page.get_by_text("Revoked the cursors")).to_be_visible()
    time.sleep(1)
    assert {
        response["error"]["data"]["reason"] for response in list_resources_repeatedly(cursor=cursor)
    } == {"stale"}

    page.get_by_role("link", name="Inspect a cursor").click()
    page.get_by_label("Cursor:").fill(cursor)
    page.get_by_label("List:").select_option("default/resources/list")
    page.get_by_label("User:").fill("guest")
    page.get_by_role("button", name="Inspect").click()
    expect(page.locator("#finding")).to_contain_text("Revoked.")
    cursor = list_resources_repeatedly()[0]["result"]["nextCursor"]
    for label, text, expected in [
        ("Cursor:", f"{cursor} ", "Rejected as pasted."),
        ("Cursor:", f"cursor={cursor} status=200", "Valid."),
        ("Host:", f"{url}/mcp", "Valid."),
        ("User:", "", "Enter the user."),
    ]:
        page.get_by_label(label).fill(text)
        page.get_by_role("button", name="Inspect").click()
        expect(page.locator("#finding")).to_contain_text(expected)


def test_markup_in_row_is_escaped(demo, page):
    markup = "</pre><img src=x id=injected>"
    update_sql = "UPDATE characters_savedsearch SET slug = ?, summary = ? WHERE slug = ?"
    demo.execute_sql(update_sql, markup, "", "star")
    demo.execute_sql(update_sql, "music", markup, "music")
    page.get_by_role("link", name="tools/list").click()
    page.get_by_label("Page size").press("Enter")
    expect(page.locator("#page")).to_contain_text(markup)
    expect(page.locator("#preview li code")).to_contain_text(markup)
    assert page.locator("#injected").count() == 0


def call_tool_repeatedly(demo, url, tool, call_count=12, **arguments):
    """Each request is a new connection, so both workers handle some of them."""
    body = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": tool, "arguments": arguments},
    }
    headers = {"Authorization": f"Bearer {demo.tokens['guest']}", "User-Agent": "browser-test/1"}
    with httpx2.Client(headers=headers, trust_env=False) as client:
        return {"result" in client.post(f"{url}/mcp", json=body).json() for _ in range(call_count)}


def test_switches_apply_to_both_workers_and_usage_is_displayed(demo, url, page):
    page.get_by_role("link", name="Catalog").click()
    page.get_by_label("Search the catalog").fill("spell")
    page.keyboard.press("Enter")
    assert call_tool_repeatedly(demo, url, "spell", text="a") == {True}
    for button, expected in (("Switch off spell", False), ("Switch on spell", True)):
        page.get_by_role("button", name=button).click()
        expect(page.get_by_text("spell (default).")).to_be_visible()
        time.sleep(1)
        assert call_tool_repeatedly(demo, url, "spell", text="a") == {expected}
    for button, expected in (("Make read-only", False), ("Allow writes", True)):
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("button", name=button)).to_have_count(0)
        time.sleep(1)
        assert call_tool_repeatedly(demo, url, "update_searches", id=987) == {expected}

    time.sleep(11)  # Each worker flushes its usage buffer on a timer.
    page.goto(f"{url}/admin/mcp_pagination/usage/?period=day")
    page.locator("#items").get_by_role("link", name="Refused").click()
    expect(page.locator("#items th[aria-sort]")).to_have_text("Refused")
    page.get_by_role("link", name="spell").click()
    expect(page.get_by_role("row", name="browser-test")).to_contain_text(re.compile(r"36\s+12\s+0"))
    expect(page.get_by_role("row", name="guest")).to_be_visible()
    assert page.locator("svg rect.mcp-calls").last.bounding_box()["height"] > 0
    assert page.locator("script:not([src])").count() == 0
    page.get_by_role("link", name="Call log").click()
    expect(page.get_by_role("row", name="update_searches")).to_have_count(24)
    results = page.locator("#changelist .results")
    assert results.evaluate("element => element.scrollWidth <= element.clientWidth")


def test_errors_are_in_viewport_and_form_input_is_preserved(page):
    page.set_viewport_size({"width": 390, "height": 700})
    page.get_by_role("link", name="tool:search_characters").click()
    size_input, arguments_input = (
        page.get_by_label("Page size"),
        page.get_by_label("Tool arguments"),
    )
    arguments_input.fill('{"query": "arrow"}')
    size_input.fill("7")
    size_input.press("Enter")
    expect(page.get_by_text("Nothing has been saved: press Save")).to_be_in_viewport()
    size_input.fill("10³")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("Enter a value from 1 to")).to_be_visible()
    size_input.fill("1.000")
    for button in ("Save", "Preview"):
        page.get_by_role("button", name=button, exact=True).click()
        expect(page.locator(".errornote", has_text="Nothing was").last).to_be_in_viewport()
        expect(page.get_by_text("is ambiguous").first).to_be_visible()
        expect(arguments_input).to_have_value('{"query": "arrow"}')
    size_input.fill("7")
    page.get_by_role("button", name="Revoke cursors").click()
    page.get_by_role("button", name="Yes").click()
    expect(page.get_by_text("Revoked the cursors")).to_be_in_viewport()
    expect(size_input).to_have_value("7")
    page.reload()
    expect(page.get_by_text("already been revoked")).to_be_visible()
    page.get_by_role("button", name="Today").click()
    expect(page.get_by_role("button", name="Today")).to_have_attribute("aria-current", "true")
    expect(size_input).to_have_value("7")
    arguments_input.fill('{"query": "\\ud83d"}')
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#preview .errornote")).to_contain_text("not valid JSON")


def test_concurrent_save_is_detected_and_history_has_both_values(page):
    page.get_by_role("link", name="prompts/list").click()
    other_page = page.context.new_page()
    other_page.goto(page.url)
    for tab, size in ((other_page, "7"), (page, "9")):
        tab.get_by_label("Page size").fill(size)
        tab.get_by_role("button", name="Save and continue").click()
        tab.wait_for_load_state()
    expect(page.get_by_text("someone else has saved")).to_be_in_viewport()
    expect(page.get_by_role("row", name="Page size 7 9")).to_be_visible()
    for button in ("Preview", "Save and continue"):
        page.get_by_role("button", name=button).click()
    expect(page.get_by_role("row", name="Page size 7 9")).to_be_visible()
    page.get_by_role("button", name="Replace their values").click()
    page.get_by_role("link", name="History").click()
    expect(page.get_by_text("Page size: 7 → 9.")).to_be_visible()


def test_next_page_button_reaches_last_page(demo, page):
    page.get_by_role("link", name="tool:search_characters").click()
    page.get_by_label("Tool arguments").fill('{"query": "chess king", "ordering": "name"}')
    page.get_by_label("Page size").fill("4")
    page.get_by_role("button", name="Preview").click()
    ((row_count,),) = demo.execute_sql(
        "SELECT COUNT(*) FROM characters_character WHERE name LIKE '%%CHESS%%KING%%'"
    )
    for page_number in range(2, math.ceil(row_count / 4) + 1):
        page.get_by_role("button", name="Next page").click()
        expect(page.get_by_text(f"Page {page_number}, as a client gets it")).to_be_in_viewport()
    expect(page.get_by_text("This is the last page.")).to_be_visible()


def test_back_and_save_keeps_a_colleagues_choice(page):
    page.get_by_role("link", name="resources/templates/list").click()
    other_page, label = page.context.new_page(), "Expired cursor"
    other_page.goto(page.url)
    page.get_by_label(label).select_option("reject")
    page.get_by_role("link", name="Catalog").click()
    other_page.get_by_label(label).select_option("resume")
    other_page.get_by_role("button", name="Save and continue").click()
    expect(other_page.get_by_text("Saved the policy")).to_be_visible()
    page.go_back()
    page.get_by_role("button", name="Save and continue").click()
    page.wait_for_load_state()
    other_page.goto(other_page.url)
    expect(other_page.get_by_label(label)).to_have_value("resume")


def test_switch_keeps_its_row_in_the_viewport(page):
    page.get_by_role("link", name="Catalog").click()
    for action, reverse_action in (("off", "on"), ("on", "off")):
        page.get_by_role("button", name=f"Switch {action} lookalikes").click()
        expect(
            page.get_by_role("button", name=f"Switch {reverse_action} lookalikes")
        ).to_be_in_viewport()
        expect(page.get_by_text("By operator, on")).to_have_count(int(action == "off"))


def test_token_is_created_shown_once_used_and_revoked(page):
    def list_tools():
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        headers = {"Authorization": f"Bearer {secret}"}
        return httpx2.post(endpoint, json=body, headers=headers, trust_env=False)

    page.get_by_role("link", name="Access tokens").click()
    page.get_by_role("link", name="Create a token").click()
    page.get_by_label("Name:").fill("laptop")
    page.get_by_label("Limit to").fill("spell, nothing")
    page.get_by_role("button", name="Create").click()
    expect(page.get_by_text("No model, source or function is named 'nothing'")).to_be_visible()
    page.get_by_label("Limit to").fill("spell")
    page.get_by_role("button", name="Create").click()
    secret, endpoint = (page.locator(name).inner_text() for name in ("#secret", "#endpoint"))
    assert [tool["name"] for tool in list_tools().json()["result"]["tools"]] == ["spell"]
    page.reload()
    expect(page.get_by_text("already has a token of that name")).to_be_visible()
    page.get_by_role("link", name="Access tokens").first.click()
    expect(page.get_by_role("row", name="laptop")).to_contain_text("only spell")
    assert secret not in page.content()
    page.get_by_role("button", name="Revoke laptop").click()
    expect(page.get_by_role("row", name="laptop")).to_contain_text("Revoked")
    assert {list_tools().status_code for _ in range(8)} == {401}
