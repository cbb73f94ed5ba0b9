"""Converts a file's contents to text for a tool's result."""

import re

lazy import chardet

from mcp_pagination.catalog.content import Content, EmbeddedResource, ResourceContents, Text
from mcp_pagination.exceptions import ToolError

_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_TEXT_TYPES = re.compile(r"text/|application/([\w.-]+\+)?(json|xml|yaml|csv|sql)\b")
_UNKNOWN_TYPES = (None, "", "application/octet-stream")


def to_content_blocks(contents: ResourceContents, legacy_encoding: str) -> list[Content]:
    """Return `contents` as one block, followed by a notice if `legacy_encoding` was assumed.

    The block is `Text` if the contents are text, and otherwise embeds them. Raises ToolError for
    a file whose type is text, but which is in neither Unicode nor `legacy_encoding`.
    """
    if contents.blob is None:
        return [Text(contents.text or "")]
    is_text_type = _TEXT_TYPES.match(contents.mime_type or "")
    if not (is_text_type or contents.mime_type in _UNKNOWN_TYPES):
        return [EmbeddedResource(contents)]
    detection = chardet.detect(
        contents.blob,
        max_bytes=len(contents.blob) + 1,
        compat_names=False,
        include_encodings=[*_UNICODE_ENCODINGS, legacy_encoding],
        no_match_encoding=None,
    )
    if (encoding := detection["encoding"]) is None:
        if is_text_type and not detection["confidence"]:  # It is not known to be binary.
            raise ToolError(
                f"The file is in neither Unicode nor {legacy_encoding}. A developer must set the "
                "source's `legacy_encoding`."
            )
        return [EmbeddedResource(contents)]
    notice = f"The file is not Unicode, and was read as {legacy_encoding}. Characters may be wrong."
    blocks: list[Content] = [Text(contents.blob.decode(encoding, "replace"))]
    return blocks if encoding in _UNICODE_ENCODINGS else [*blocks, Text(notice)]
