"""Seeded fuzzing: 100,000 inputs to the parsers, and 1,000 to the whole endpoint."""

import json
import random

import pytest
from hypothesis import given, settings, strategies as st

from mcp_pagination import PromptSource, ToolSource
from mcp_pagination.protocol.methods import METHODS
from mcp_pagination.transports.http.headers import encode_header_value
from tests.factories import ArticleFactory
from tests.helpers import build_current_request, post
from tests.robustness import targets
from tests.robustness.strategies import EDGE_VALUES, JSON_VALUES, URIS

SEED_INPUTS = {
    targets.check_message: json.dumps(
        build_current_request("tools/call", name="t", arguments={"a": [1.5, None]})[0]
    ),
    targets.check_header: "=?base64?w6kgYQ==?=",
    targets.check_cursor: "mcp2" + "A" * 50,
    targets.check_uri: "a-b-%C3%A9/c.d.e",
}
SPECIAL_BYTES = [*b'{}[]",:\\%/-.=? \0\n0e', 0xFF, 0xED]


@pytest.mark.parsers
@pytest.mark.parametrize("target", targets.TARGETS)
@settings(max_examples=250)
@given(random_bytes=st.binary(max_size=60), seed=st.integers())
def test_parser_invariants_hold_for_mutated_input(target, random_bytes, seed):
    """Generating an example costs far more than parsing it, so each yields 100 mutated inputs."""
    generator = random.Random(seed)
    target(random_bytes)
    for _ in range(100):
        data = bytearray(SEED_INPUTS[target].encode())
        for _ in range(generator.randint(1, 3)):
            index = generator.randrange(len(data) + 1)
            patch = generator.choice(
                [
                    random_bytes[: generator.randrange(9)],
                    bytes([generator.choice(SPECIAL_BYTES)]),
                    b"",
                ]
            )
            data[index : index + generator.randrange(4)] = patch
        target(bytes(data))


ARGUMENT_NAMES = [
    "query",
    "cursor",
    "ordering",
    "uri",
    "topic",
    "status",
    "status__in",
    "published__gte",
    "author",
    "title",
]
ARGUMENTS = st.dictionaries(st.sampled_from(ARGUMENT_NAMES), EDGE_VALUES | JSON_VALUES, max_size=2)
ITEM_NAMES = st.sampled_from(
    ["search_articles"] * 4 + ["read_articles", "run_a", "a", "run_\0", "\0"]
)
PARAMS = st.fixed_dictionaries(
    {
        "name": ITEM_NAMES,
        "uri": URIS,
        "arguments": ARGUMENTS,
        "ref": st.fixed_dictionaries(
            {
                "type": st.sampled_from(["ref/resource", "ref/prompt"]),
                "uri": URIS,
                "name": ITEM_NAMES,
            }
        ),
        "argument": st.fixed_dictionaries(
            {"name": st.sampled_from(["id", "slug", "topic"]), "value": EDGE_VALUES}
        ),
        "context": st.fixed_dictionaries(
            {"arguments": st.dictionaries(st.sampled_from(["id", "slug"]), EDGE_VALUES)}
        ),
    }
)
INVALID_PARAMS = st.dictionaries(
    st.sampled_from(["name", "arguments", "cursor", "requestState", "inputResponses", "ref"]),
    JSON_VALUES,
    max_size=1,
)


def test_endpoint_never_returns_internal_error(register_source, user):
    filters = {
        "status": ["exact", "in"],
        "published": ["gte"],
        "author": ["exact"],
        "title": ["exact"],
    }
    register_source(
        uri="news://{id}/{slug}", search_fields=["title", "=id"], filterset_fields=filters
    )
    register_source(PromptSource, completions={"topic": "title"})
    register_source(ToolSource)
    ArticleFactory(owner=user, slug="a", body="{{ topic }}")

    @settings(max_examples=1_000)
    @given(st.sampled_from(["tools/call"] * 6 + list(METHODS)), PARAMS, INVALID_PARAMS)
    def check_request(method, params, invalid_params):
        params = {**params, **invalid_params}
        body, headers = build_current_request(method, **params)
        name_or_uri = params.get(METHODS[method].identifier_param)
        headers["Mcp-Name"] = encode_header_value(
            str(name_or_uri).encode(errors="replace").decode()
        )
        response = post(body, user, headers=headers)
        assert response.status_code in (200, 400, 404)
        assert response.json().get("error", {}).get("code") != -32603

    check_request()
