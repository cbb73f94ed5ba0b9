"""Real requests to the demo's endpoint, so that the admin has some usage to show."""

import json
from typing import Any

from django.test import Client

from mcp_pagination.identity import get_app_database
from mcp_pagination.usage.buffer import usage_buffer
from project.characters.loading import TOPICS, Account


class _DemoClient:
    def __init__(self, account: Account, client: str) -> None:
        headers = {
            "Authorization": f"Bearer {account.token}",
            "User-Agent": client,
            "Host": "127.0.0.1",
        }
        self._http = Client(headers=headers)

    def request(self, method: str, **params: Any) -> Any:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return (
            self._http.post("/mcp", json.dumps(message), "application/json")
            .json()
            .get("result", {})
        )

    def call(self, tool: str, **arguments: Any) -> Any:
        return self.request("tools/call", name=tool, arguments=arguments).get(
            "structuredContent", {}
        )


def make_traffic(operator: Account, guest: Account) -> None:
    operator_client, guest_client = (
        _DemoClient(operator, "demo-thorough"),
        _DemoClient(guest, "demo-hasty"),
    )
    page = operator_client.request("resources/list")
    while "nextCursor" in page:
        page = operator_client.request("resources/list", cursor=page["nextCursor"])
    guest_client.request("resources/list", cursor="page-2")
    for client, account in ((operator_client, operator), (guest_client, guest)):
        for topic in TOPICS[account.name]:
            client.request("tools/list")
            client.request("prompts/get", name=f"pick-{topic}", arguments={"purpose": "a card"})
            client.call("summarize_characters", query=topic, group_by=["category"])
            client.call("search_characters", category=topic, limit="many")
            for item in client.call("search_characters", query=topic, limit=5).get("items", ()):
                client.request("resources/read", uri=item["uri"])
            client.call(f"saved_{topic}", limit=3)
        guest_client.request("resources/list")
        for search in client.call("search_searches", limit=2).get("items", ()):
            client.call("update_searches", id=search["id"], words=search["words"])
    operator_client.call(
        "summarize_records",
        model="characters.Character",
        filters={"decomposition__component__name": "COMBINING ACUTE ACCENT"},
        group_by=["category"],
    )
    guest_client.call("delete_briefs", id=1)
    usage_buffer.flush(get_app_database())
