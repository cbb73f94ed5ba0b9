"""The content blocks of tool results, prompt messages and resource reads."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from django.utils.functional import Promise

from mcp_pagination.conf import get_setting
from mcp_pagination.exceptions import ToolError
from mcp_pagination.utils.json import as_text


class _WireStruct(msgspec.Struct, rename="camel", omit_defaults=True):
    pass


class Content(_WireStruct, tag_field="type", kw_only=True):
    """The base of all content blocks. Each takes MCP's `annotations` as a keyword."""

    annotations: dict[str, Any] | None = None


class Text(Content, tag="text"):
    """A block of text: `Text("Done.")`. A plain string in a list of blocks means the same."""

    text: str

    def __post_init__(self) -> None:
        self.text = as_text(self.text)


class Image(Content, tag="image"):
    """An image: `Image(data, "image/png")`. `data` is raw bytes, sent as base64."""

    data: bytes
    mime_type: str


class Audio(Content, tag="audio"):
    """Audio: `Audio(data, "audio/wav")`. `data` is raw bytes, sent as base64."""

    data: bytes
    mime_type: str


class ResourceLink(Content, tag="resource_link"):
    """A link to a resource that the client may read: `ResourceLink(uri, name)`.

    `description` and `mime_type` are optional. With protocol version 2025-03-26 it is sent as text.
    """

    uri: str
    name: str
    description: str | None = None
    mime_type: str | None = None


class ResourceContents(_WireStruct):
    """A read's result: `ResourceContents(uri, text=...)` or `ResourceContents(uri, blob=...)`.

    Return a list of them if one read has several parts. `mime_type` is optional.
    """

    uri: str
    text: str | None = None
    blob: bytes | None = None
    mime_type: str | None = None

    def __post_init__(self) -> None:
        if (self.text is None) == (self.blob is None):
            raise TypeError(
                f"ResourceContents for {self.uri!r} needs either text or blob, not both."
            )
        if self.text is not None:
            self.text = as_text(self.text)


class EmbeddedResource(Content, tag="resource"):
    """A resource's contents inside a result or a message: `EmbeddedResource(contents)`."""

    resource: ResourceContents


class Message(_WireStruct):
    """One turn of a prompt: `Message("assistant", "Where shall we begin?")`.

    `role` is "user" or "assistant". `content` is text or one content block.
    """

    role: Literal["user", "assistant"]
    content: Content | str

    def __post_init__(self) -> None:
        if self.role not in ("user", "assistant"):
            raise ValueError(f"Message.role must be 'user' or 'assistant', not {self.role!r}.")
        content: Any = self.content
        is_structured = isinstance(content, Content | ResourceContents | dict | list)
        self.content = as_block(content) if is_structured else Text(str(content))


def as_block(value: Any) -> Content:
    """Return `value` as a content block. Data that is not a block is encoded as JSON text."""
    if isinstance(value, ResourceContents):
        return EmbeddedResource(value)
    return value if isinstance(value, Content) else Text(value)


def as_messages(value: Any) -> list[Message]:
    """Convert a prompt's return value (text, a block, a message or a list of them) to messages."""
    parts = value if isinstance(value, list | tuple | Iterator) else [value]
    return check_result_size(
        [part if isinstance(part, Message) else Message("user", part) for part in parts]
    )


def as_contents(value: object, uri: str, mime_type: str | None) -> list[ResourceContents]:
    """Convert a read's return value (text, bytes, data, or one or more contents) to contents."""
    return check_result_size(_build_contents(value, uri, mime_type))


def check_result_size[T](result: T) -> T:
    """Return `result`, or raise ToolError if it exceeds MAX_RESULT_BYTES, before it is copied."""
    if (size := _measure_size(result)) > (limit := get_setting("MAX_RESULT_BYTES")):
        raise ToolError(f"The result has {size:,} bytes, which is over the limit of {limit:,}.")
    return result


def _measure_size(part: object) -> int:
    match part:
        case str():
            return len(part) if part.isascii() else len(part.encode(errors="replace"))
        case bytes() | bytearray() | memoryview():
            return len(part)
        case list():
            return sum(map(_measure_size, part))
        case _WireStruct():
            return sum(map(_measure_size, msgspec.structs.astuple(part)))
    return 0


def _build_contents(value: object, uri: str, mime_type: str | None) -> list[ResourceContents]:
    match value:
        case ResourceContents():
            return [value]
        case list() | tuple() if any(isinstance(part, ResourceContents) for part in value):
            return [
                contents for part in value for contents in _build_contents(part, uri, mime_type)
            ]
        case bytes() | bytearray() | memoryview():
            return [ResourceContents(uri, blob=bytes(value), mime_type=mime_type)]
        case str() | Promise() | None:
            return [ResourceContents(uri, str(value or ""), mime_type=mime_type)]
    return [ResourceContents(uri, as_text(value), None, mime_type or "application/json")]
