"""Handlers that ask the client for input."""

from datetime import timedelta
from decimal import Decimal
from typing import Literal
from uuid import UUID

import msgspec
import pytest
from mcp.types import CreateMessageRequestParams

from mcp_pagination import Elicit, ListRoots, ResourceContents, ResourceLink, Sample
from mcp_pagination.exceptions import InvalidDefinition
from mcp_pagination.protocol import request_state
from mcp_pagination.testing import Client
from tests.factories import UserFactory
from tests.helpers import assert_rpc_error, build_legacy_request, get_error_text, get_text, post
from tests.library.models import Tag

ACCEPT = {"action": "accept"}


class Reason(msgspec.Struct):
    why: str


@pytest.fixture
def elicitation_client(server, user):
    @server.tool
    def purge_tags(request, name: str = "a"):
        deleted_count, _ = Tag.objects.filter(name=name).delete()
        if not request.mcp.ask("sure", Elicit(f"Delete {deleted_count} rows?")):
            return "Kept."
        return request.mcp.ask("reason", Elicit("Why?", Reason)).why

    Tag.objects.create(name="a")
    return Client(user, server=server, capabilities={"elicitation": {}})


def retry_purge(client, input_required, arguments=None, **responses):
    return client.call_tool(
        "purge_tags",
        arguments,
        requestState=input_required["requestState"],
        inputResponses=responses,
    )


def test_each_round_rolls_back_and_request_state_keeps_earlier_responses(elicitation_client):
    first_result = elicitation_client.call_tool("purge_tags")
    assert first_result["resultType"] == "input_required"
    assert first_result["inputRequests"]["sure"]["params"]["message"] == "Delete 1 rows?"
    second_result = retry_purge(elicitation_client, first_result, sure=ACCEPT)
    assert list(second_result["inputRequests"]) == ["reason"]
    assert Tag.objects.exists()
    assert (
        get_text(
            retry_purge(
                elicitation_client, second_result, reason={**ACCEPT, "content": {"why": "Old."}}
            )
        )
        == "Old."
    )
    assert not Tag.objects.exists()


@pytest.mark.parametrize("action", ["decline", "cancel"])
def test_declined_or_cancelled_elicitation_returns_none(elicitation_client, action):
    assert (
        get_text(
            retry_purge(
                elicitation_client,
                elicitation_client.call_tool("purge_tags"),
                sure={"action": action},
            )
        )
        == "Kept."
    )


@pytest.mark.parametrize("response", [None, 5, {}, ACCEPT, {**ACCEPT, "content": {"why": 5}}])
def test_invalid_response_repeats_input_request(elicitation_client, response):
    second_result = retry_purge(
        elicitation_client, elicitation_client.call_tool("purge_tags"), sure=ACCEPT
    )
    assert list(
        retry_purge(elicitation_client, second_result, reason=response)["inputRequests"]
    ) == ["reason"]


def test_changed_input_request_is_sent_again(elicitation_client):
    first_result = elicitation_client.call_tool("purge_tags")
    Tag.objects.create(name="a")
    second_result = retry_purge(elicitation_client, first_result, sure=ACCEPT)
    assert second_result["inputRequests"]["sure"]["params"]["message"] == "Delete 2 rows?"


def test_request_state_is_bound_to_caller_arguments_and_lifetime(
    elicitation_client, server, monkeypatch
):
    input_required = elicitation_client.call_tool("purge_tags")
    monkeypatch.setattr(request_state, "_LIFETIME_SECONDS", -1)
    other_client = Client(UserFactory(), server=server, capabilities={"elicitation": {}})
    for client, state, arguments in [
        (other_client, input_required, None),
        (elicitation_client, input_required, {"name": "b"}),
        (elicitation_client, {"requestState": input_required["requestState"] + "A"}, None),
        (elicitation_client, elicitation_client.call_tool("purge_tags"), None),
    ]:
        with assert_rpc_error(match="requestState"):
            retry_purge(client, state, arguments, sure=ACCEPT)


def test_sample_sends_only_text_images_and_audio():
    blocks = [
        ResourceLink("x:a", "A"),
        ResourceContents("x:b", text="B"),
        ResourceContents("x:c", blob=b"C", mime_type="image/png"),
    ]
    params = msgspec.to_builtins(Sample(blocks, max_tokens=5).params)
    CreateMessageRequestParams.model_validate(params)
    assert [message["content"].get("text") for message in params["messages"]] == [
        "A: x:a",
        "B",
        None,
    ]
    with pytest.raises(TypeError, match="application/pdf"):
        Sample(ResourceContents("x:d", blob=b"D", mime_type="application/pdf"), max_tokens=5)


@pytest.mark.parametrize(
    ("capabilities", "required"), [({}, {}), ({"elicitation": {"url": {}}}, {"form": {}})]
)
def test_input_request_requires_client_capability(
    elicitation_client, server, user, capabilities, required
):
    with assert_rpc_error(-32021, requiredCapabilities={"elicitation": required}):
        Client(user, server=server, capabilities=capabilities).call_tool("purge_tags")
    assert "2026-07-28" in get_error_text(
        post(build_legacy_request("tools/call", name="purge_tags"), user).json()["result"]
    )
    assert Tag.objects.exists()


def test_prompts_and_resources_can_request_input(server, user):
    def request_inputs(request):
        responses = request.mcp.ask_all({"model": Sample("Hi", max_tokens=5), "roots": ListRoots()})
        return f"{responses['model']['content']['text']} {responses['roots'][0]['uri']}"

    server.prompt(request_inputs)
    server.resource("x:y")(request_inputs)
    client = Client(user, server=server, capabilities={"sampling": {}, "roots": {}})
    input_required = client.read_resource("x:y")
    assert "ttlMs" not in input_required
    assert input_required["inputRequests"] == client.get_prompt("request_inputs")["inputRequests"]
    assert [
        input_request["method"] for input_request in input_required["inputRequests"].values()
    ] == [
        "sampling/createMessage",
        "roots/list",
    ]
    responses = {
        "model": {"content": {"type": "text", "text": "Yo"}},
        "roots": {"roots": [{"uri": "f:"}]},
    }
    assert client.read_resource("x:y", inputResponses=responses)["contents"][0]["text"] == "Yo f:"


class Booking(msgspec.Struct):
    key: UUID
    price: Decimal
    length: timedelta
    seats: Literal[1, 2] = 1
    meals: list[Literal["hot", "cold"]] = []
    note: str | None = None


def test_form_field_types_are_mapped_to_elicitation_schema_types(server, user):
    @server.tool
    def create_booking(request):
        return repr(request.mcp.ask("form", Elicit("Details?", Booking)))

    mcp_client = Client(user, server=server, capabilities={"elicitation": {}})
    fields = mcp_client.call_tool("create_booking")["inputRequests"]["form"]["params"][
        "requestedSchema"
    ]["properties"]
    assert not any("format" in field for field in fields.values())
    assert fields["seats"] == {"type": "string", "enum": ["1", "2"], "default": "1"}
    content = {
        "key": str(UUID(int=1)),
        "price": "1.50",
        "length": "PT1H",
        "seats": "2",
        "meals": ["hot"],
    }
    result = mcp_client.call_tool(
        "create_booking", inputResponses={"form": {"action": "accept", "content": content}}
    )
    assert get_text(result) == repr(
        Booking(UUID(int=1), Decimal("1.50"), timedelta(hours=1), 2, ["hot"])
    )


@pytest.mark.parametrize("annotation", [list[str], int | str, dict[str, int], Booking])
def test_form_with_unsupported_field_type_is_rejected(annotation):
    with pytest.raises(InvalidDefinition, match="cannot ask for 'odd'"):
        Elicit("Details?", msgspec.defstruct("Form", [("odd", annotation)]))
