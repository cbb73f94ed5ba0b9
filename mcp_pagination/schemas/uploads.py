"""Files as arguments: a name, and the contents in base64."""

import base64
import mimetypes

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import SimpleUploadedFile

from mcp_pagination.schemas.base import Schema, build_object_schema

_MAX_UPLOAD_BYTES = 5_000_000
_MESSAGE_OVERHEAD_BYTES = 20_000


def get_max_upload_bytes() -> int:
    """Return the maximum file size that fits in one request, after base64 adds a third."""
    max_body_bytes = settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 2 * _MAX_UPLOAD_BYTES
    return min(
        max(max_body_bytes - _MESSAGE_OVERHEAD_BYTES, 0) * 3 // 4 // 1_000 * 1_000,
        _MAX_UPLOAD_BYTES,
    )


def build_upload_schema() -> Schema:
    description = (
        f"The file's bytes in base64. At most {get_max_upload_bytes():,} bytes before encoding."
    )
    properties = {
        "name": {"type": "string", "description": "The file's name, with its extension."},
        "base64": {"type": "string", "description": description},
    }
    return build_object_schema(properties, ["name", "base64"])


def to_uploaded_file(value: object) -> SimpleUploadedFile:
    """Return the uploaded file for a {"name", "base64"} object, or raise ValidationError."""
    match value:
        case {"name": str(name), "base64": str(text)} if name.strip(" ./\\"):
            text = "".join(text.rpartition(";base64,")[2].split()).rstrip("=")
        case _:
            raise ValidationError("A file must be an object with `name` and `base64`.")
    try:
        data = base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise ValidationError("The file's contents are not valid base64.") from None
    if len(data) > get_max_upload_bytes():
        raise ValidationError(f"The file is over the limit of {get_max_upload_bytes():,} bytes.")
    return SimpleUploadedFile(
        name, data, mimetypes.guess_type(name)[0] or "application/octet-stream"
    )
