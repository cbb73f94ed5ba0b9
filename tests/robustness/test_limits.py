"""Exceeds each documented limit tenfold, with bounds on memory and time."""

import faulthandler
import json
import tracemalloc

import pytest

from mcp_pagination.catalog.sources.name_templates import MAX_URI_LENGTH
from mcp_pagination.pagination.cursors import MAX_LENGTH
from mcp_pagination.protocol.messages import MAX_MESSAGE_BYTES
from mcp_pagination.utils.json import MAX_DEPTH
from tests.helpers import build_legacy_request, post

MEGABYTE = 1_000_000


@pytest.fixture
def post_rejected(server, register_source, user):
    register_source(uri="news://{slug}-{title}-{summary}-{body}")
    post(build_legacy_request("ping"), user)

    def post_rejected(body, **extra):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        faulthandler.dump_traceback_later(60, exit=True)  # Stops a hang; it does not assert speed.
        tracemalloc.start()
        try:
            response = post(body, user, **extra)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            faulthandler.cancel_dump_traceback_later()
        # The test client itself holds one copy of the body.
        assert peak_bytes < 1.2 * len(body) + 20 * MEGABYTE
        assert response["Content-Type"] == "application/json"
        return response.status_code, response.json()["error"]["message"]

    return post_rejected


@pytest.mark.parametrize(("setting", "limit"), [(2_621_440, 2_621_440), (None, MAX_MESSAGE_BYTES)])
def test_oversized_body_is_rejected(post_rejected, settings, setting, limit):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = setting
    assert post_rejected(b" " * 10 * limit) == (413, f"The request body is over {limit:,} bytes.")


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 10 * MAX_DEPTH, 500_000])
@pytest.mark.parametrize("delimiters", [(b"[", b"]"), (b'{"":', b"}")])
def test_deeply_nested_json_is_rejected(post_rejected, depth, delimiters):
    body = delimiters[0] * depth + b"1" + delimiters[1] * depth
    assert post_rejected(body) == (400, "The JSON is nested more than 64 deep.")


def test_wide_json_is_accepted(server, user):
    assert post(build_legacy_request("ping", wide=[[[]]] * 1_000), user).json()["result"] == {}


def test_overlong_cursor_is_rejected(post_rejected):
    assert (
        "cursor is invalid"
        in post_rejected(
            build_legacy_request("resources/list", cursor="mcp2" + "A" * 10 * MAX_LENGTH)
        )[1]
    )


def test_overlong_uri_is_rejected(post_rejected):
    uri = "news://" + "-" * 10 * MAX_URI_LENGTH
    assert "longer than 8,192" in post_rejected(build_legacy_request("resources/read", uri=uri))[1]


def test_uri_with_many_template_matches_is_rejected_in_bounded_memory(post_rejected):
    uri = "news://" + "-" * (MAX_URI_LENGTH - 7)
    assert post_rejected(build_legacy_request("resources/read", uri=uri))[1].startswith(
        "Unknown resource"
    )


@pytest.mark.parametrize("length", ["x", "-1", "9" * 5_000])
def test_invalid_content_length_is_rejected(post_rejected, length):
    assert post_rejected(build_legacy_request("ping"), CONTENT_LENGTH=length)[0] in (400, 413)
