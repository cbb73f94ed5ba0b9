"""The fixtures that the official conformance suite requires, using only the public API."""

import io
import struct
import time
import wave
import zlib
from typing import Annotated

from msgspec import Meta

from mcp_pagination import (
    Audio,
    Elicit,
    EmbeddedResource,
    Image,
    ListRoots,
    Progress,
    ResourceContents,
    Sample,
    ToolError,
    server,
)


def build_png():
    def build_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    pixel = b"IDAT" + zlib.compress(b"\0\xff\0\0")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(build_chunk, [header, pixel, b"IEND"]))


def build_silent_wav():
    file = io.BytesIO()
    with wave.open(file, "wb") as wav_writer:
        wav_writer.setparams((1, 1, 8_000, 0, "NONE", ""))
        wav_writer.writeframes(b"\x80" * 80)
    return file.getvalue()


def build_embedded_resource(uri, text, mime_type="text/plain"):
    return EmbeddedResource(ResourceContents(uri, text, mime_type=mime_type))


def build_form_schema(name, json_type="string"):
    return {"properties": {name: {"type": json_type}}, "required": [name]}


def register_tool(name, function, **options):
    server.tool(name=name, description=f"The fixture {name}.", **options)(function)


def register_prompt(name, function, **options):
    server.prompt(name=name, description=f"The fixture {name}.", **options)(function)


IMAGE = Image(build_png(), "image/png")
NAME_REQUEST = Elicit("What is your name?", build_form_schema("name"))
CONFIRMATION_REQUEST = Elicit("Please confirm.", build_form_schema("ok", "boolean"))
GREETING_REQUEST = Sample("Generate a greeting.", max_tokens=50)

TOOL_RESULTS = {
    "test_simple_text": "This is a simple text response for testing.",
    "test_logging_tool": "Done.",
    "test_image_content": IMAGE,
    "test_audio_content": Audio(build_silent_wav(), "audio/wav"),
    "test_embedded_resource": build_embedded_resource(
        "test://embedded-resource", "This is an embedded resource content."
    ),
    "test_multiple_content_types": [
        "Multiple content types test:",
        IMAGE,
        build_embedded_resource(
            "test://mixed-content-resource", '{"test":"data","value":123}', "application/json"
        ),
    ],
}


def build_constant_handler(result):
    return lambda request: result


for tool_name, result in TOOL_RESULTS.items():
    register_tool(tool_name, build_constant_handler(result))


@server.tool
def test_error_handling(request):
    """Always fails."""
    raise ToolError("This tool intentionally returns an error for testing")


@server.tool
def test_tool_with_progress(request, progress: Progress):
    """Reports three steps."""
    for percent in (0, 50, 100):
        progress(percent, 100)
        time.sleep(0.05)
    return "Done."


@server.tool
def test_custom_header(
    request, region: Annotated[str, Meta(extra_json_schema={"x-mcp-header": "Region"})]
):
    """Has its argument repeated in a header."""
    return region


CONTACT_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {
            "$anchor": "addressDef",
            "type": "object",
            "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
        }
    },
    "properties": {
        "name": {"type": "string"},
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        "phone": {"type": "string"},
        "email": {"type": "string"},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
register_tool(
    "json_schema_2020_12_tool", lambda request, **contact: contact, input_schema=CONTACT_SCHEMA
)


def greet_user(request):
    answer = request.mcp.ask("user_name", NAME_REQUEST)
    return f"Hello, {answer['name']}!" if answer else "Hello!"


def request_sampling(request):
    input_request = Sample("What is the capital of France?", max_tokens=100)
    return str(request.mcp.ask("capital_question", input_request)["content"])


def request_confirmation(request):
    return f"state-ok: {request.mcp.ask('confirm', CONFIRMATION_REQUEST)}"


def request_three_inputs(request):
    return str(
        request.mcp.ask_all(
            {"user_name": NAME_REQUEST, "greeting": GREETING_REQUEST, "client_roots": ListRoots()}
        )
    )


def request_inputs_in_two_rounds(request):
    name = request.mcp.ask("step1", NAME_REQUEST)
    color = request.mcp.ask(
        "step2", Elicit("What is your favorite color?", build_form_schema("color"))
    )
    return f"{name} {color}"


def request_supported_inputs(request):
    input_requests = {"user_name": NAME_REQUEST, "greeting": GREETING_REQUEST}
    supported = {key: value for key, value in input_requests.items() if request.mcp.can_ask(value)}
    return str(request.mcp.ask_all(supported))


register_tool("test_missing_capability", request_sampling)
register_tool("test_streaming_elicitation", greet_user)
for suffix, function in {
    "elicitation": greet_user,
    "sampling": request_sampling,
    "list_roots": lambda request: str(request.mcp.ask("client_roots", ListRoots())),
    "request_state": request_confirmation,
    "tampered_state": request_confirmation,
    "multiple_inputs": request_three_inputs,
    "multi_round": request_inputs_in_two_rounds,
    "capabilities": request_supported_inputs,
}.items():
    register_tool(f"test_input_required_result_{suffix}", function)

register_prompt("test_simple_prompt", lambda request: "This is a simple prompt for testing.")
register_prompt(
    "test_prompt_with_image", lambda request: [IMAGE, "Please analyze the image above."]
)
register_prompt(
    "test_prompt_with_arguments",
    lambda request, arg1, arg2: f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'",
    completions={"arg1": ["paris", "park", "party"]},
)
register_prompt(
    "test_prompt_with_embedded_resource",
    lambda request, resourceUri: [
        build_embedded_resource(resourceUri, "Embedded resource content for testing."),
        "Please process the embedded resource above.",
    ],
)
register_prompt(
    "test_input_required_result_prompt",
    lambda request: str(
        request.mcp.ask("user_context", Elicit("What context?", build_form_schema("context")))
    ),
)


@server.resource("test://static-text", name="static_text", mime_type="text/plain")
def get_static_text(request):
    """Some text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", name="static_binary", mime_type="image/png")
def get_static_binary(request):
    """One red pixel."""
    return IMAGE.data


@server.resource("test://template/{id}/data", name="template_data")
def get_template_data(request, id: str):
    """Data for any id."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@server.tool
def greet(request, name: str):
    """Greets a person."""
    return f"Hello, {name}!"


@server.tool(background=True)
def slow_compute(request, progress: Progress, seconds: float = 0, label: str = ""):
    """Waits for that many seconds."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        progress.stop_if_cancelled()
        time.sleep(0.05)
    return f"Computed {label}."


@server.tool(background=True)
def failing_job(request):
    """Ends with a tool error."""
    raise ToolError("The job failed.")


@server.tool(background=True)
def protocol_error_job(request):
    """Ends with an exception."""
    raise RuntimeError("The job crashed.")
