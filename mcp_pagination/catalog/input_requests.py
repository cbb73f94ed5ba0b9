"""The input that a handler can request from the client, and the parsing of each response."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from mcp_pagination.catalog.content import (
    Audio,
    Content,
    EmbeddedResource,
    Image,
    Message,
    ResourceContents,
    ResourceLink,
    as_messages,
)
from mcp_pagination.schemas.base import Schema
from mcp_pagination.schemas.elicitation import build_elicitation_field
from mcp_pagination.schemas.hints import build_hint_schema
from mcp_pagination.schemas.validation import get_first_error, get_validator
from mcp_pagination.utils.json import drop_none_values


class InputRequest(ABC):
    """A request for input, which a handler sends to the client with `request.mcp.ask`."""

    method: ClassVar[str]
    capability: ClassVar[str]
    params: dict[str, Any]

    def is_supported(self, capabilities: Mapping[str, Any]) -> bool:
        return isinstance(capabilities.get(self.capability), Mapping)

    def get_required_capability(self, capabilities: Mapping[str, Any]) -> dict[str, Any]:
        """Return what a client with these capabilities would have to add to `capability`."""
        return {}

    @abstractmethod
    def parse_response(self, response: Mapping[str, Any]) -> Any:
        """Return the answer for the handler. Raises ValueError if the request must be repeated."""


class Elicit(InputRequest):
    """Asks the user a question: `request.mcp.ask("sure", Elicit("Delete 3 drafts?"))`.

    With no `form`, the answer is True. `form` may be a flat msgspec struct or dataclass, or a
    JSON Schema, and the answer is then an instance or a dict. If the user declines, it is None.
    """

    method, capability = "elicitation/create", "elicitation"

    def __init__(self, message: str, form: type | Schema | None = None) -> None:
        self._form = form
        schema = build_hint_schema(form) if isinstance(form, type) else form or {}
        fields = {
            name: build_elicitation_field(name, field_schema)
            for name, field_schema in schema.get("properties", {}).items()
        }
        self._schema: Schema = {"type": "object", "properties": fields}
        self._schema |= drop_none_values(required=schema.get("required"))
        self.params = {"message": message, "requestedSchema": self._schema}

    def is_supported(self, capabilities: Mapping[str, Any]) -> bool:
        modes = capabilities.get(self.capability)
        return isinstance(modes, Mapping) and (not modes or "form" in modes)

    def get_required_capability(self, capabilities: Mapping[str, Any]) -> dict[str, Any]:
        return {"form": {}} if self.capability in capabilities else {}

    def parse_response(self, response: Mapping[str, Any]) -> Any:
        action, content = response.get("action"), response.get("content") or {}
        if action in ("decline", "cancel"):
            return None
        if action != "accept" or get_first_error(get_validator(self._schema), content):
            raise ValueError(f"The response's action {action!r} or its content is invalid.")
        if isinstance(self._form, type):
            return msgspec.convert(content, self._form, strict=False)
        return content if self._form else True


class Sample(InputRequest):
    """Asks the client's model for a reply of at most `max_tokens`.

    `messages` is what a prompt may return: text, a block, a `Message`, or a list of these. The
    answer is the client's result, a mapping with `content` and `model`.
    """

    method, capability = "sampling/createMessage", "sampling"

    def __init__(
        self, messages: object, *, max_tokens: int, system_prompt: str | None = None
    ) -> None:
        self.params = drop_none_values(
            messages=[
                Message(message.role, _to_sampling_block(message.content))
                for message in as_messages(messages)
            ],
            maxTokens=max_tokens,
            systemPrompt=system_prompt,
        )

    def parse_response(self, response: Mapping[str, Any]) -> Any:
        if not isinstance(response.get("content"), dict | list):
            raise ValueError("The response's content must be an object or an array.")
        return response


class ListRoots(InputRequest):
    """Asks which root directories the client exposes to the server.

    The answer is a list of mappings, each with a `uri`.
    """

    method, capability = "roots/list", "roots"
    params = {}

    def parse_response(self, response: Mapping[str, Any]) -> Any:
        roots = msgspec.convert(response.get("roots"), list[dict[str, Any]])
        if not all(isinstance(root.get("uri"), str) for root in roots):
            raise ValueError("Each root's uri must be a string.")
        return roots


def _to_sampling_block(block: Content | str) -> Content | str:
    """A sampling message may contain only text, an image or audio."""
    match block:
        case ResourceLink():
            return f"{block.name}: {block.uri}"
        case EmbeddedResource(resource=ResourceContents(text=str(text))):
            return text
        case EmbeddedResource(resource=ResourceContents(blob=bytes(data), mime_type=mime_type)):
            if not (
                block_class := {"image": Image, "audio": Audio}.get(
                    str(mime_type).partition("/")[0]
                )
            ):
                raise TypeError(f"Sample() takes text, images and audio, not {mime_type!r}.")
            return block_class(data, str(mime_type))
    return block
