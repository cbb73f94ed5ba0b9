"""Builds requests for a project's views from the caller's request, and reads response bodies."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from django.conf import settings
from django.contrib.messages.storage.base import BaseStorage
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, QueryDict
from django.urls import get_script_prefix, resolve
from django.utils.datastructures import MultiValueDict

from mcp_pagination.catalog.content import Content, EmbeddedResource, ResourceContents
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.sources.base import ResourceSource
from mcp_pagination.catalog.tools.text_files import to_content_blocks
from mcp_pagination.exceptions import ToolError
from mcp_pagination.subrequests.builder import build_subrequest, set_query

_MAX_RESPONSE_BYTES = 100_000


class _InMemoryMessageStorage(BaseStorage):
    """In-memory storage, so that a view's messages do not reach the caller's cookies or session."""

    def _get(self, *args: object, **kwargs: object) -> tuple[list[Any], bool]:
        return [], True


def build_view_request(
    request: McpRequest, method: str, url: str | None, urlconf: Any = None, body: bytes = b""
) -> HttpRequest:
    """Return a copy of the caller's request for `url`, with the attributes that middleware set."""
    path_info = get_path_info(url) if url else None
    view_request: Any = build_subrequest(
        request.mcp_call.subrequest or request._request,
        method=method,
        path_info=path_info,
        script_prefix=get_script_prefix(),
        body=body,
    )
    set_query(view_request, QueryDict())
    view_request.user, view_request.mcp = request.user, request.mcp
    view_request._messages = _InMemoryMessageStorage(view_request)
    view_request.csrf_processing_done = True  # The endpoint has checked the CSRF token.
    if path_info:
        view_request.resolver_match = request.mcp_cache.get_or_compute(resolve, path_info, urlconf)
    return view_request  # type: ignore[no-any-return]


def get_path_info(url: str) -> str:
    return "/" + unquote(url).removeprefix(get_script_prefix())


def build_query_dict(values: Mapping[str, object]) -> QueryDict:
    """Return `values` as strings in a QueryDict, as in a query string or form data."""
    query = QueryDict(mutable=True)
    for name, value in values.items():
        items = value if isinstance(value, list | tuple) else [value]
        query.setlist(name, list(map(_format_query_value, items)))
    return query


def get_files(values: Mapping[str, object]) -> MultiValueDict[str, UploadedFile[Any]]:
    """Return the uploads among `values`, as in `request.FILES`."""
    return MultiValueDict(
        {name: [value] for name, value in values.items() if isinstance(value, UploadedFile)}
    )


def _format_query_value(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def read_response_body(response: Any) -> Content:
    """Return the body of a response without `data`, such as a file, as a content block."""
    body = b""
    chunks: Iterator[bytes] = iter(response.render() if hasattr(response, "render") else response)
    for chunk in chunks:
        if len(body := body + chunk) > _MAX_RESPONSE_BYTES:
            raise ToolError(
                f"The response body exceeds the limit of {_MAX_RESPONSE_BYTES:,} bytes."
            )
    mime_type = response.get("Content-Type", "").partition(";")[0]
    contents = ResourceContents("download:file", blob=body, mime_type=mime_type)
    with suppress(ToolError, ValueError):  # The file's encoding must not fail the call.
        is_default_charset = response.charset == settings.DEFAULT_CHARSET
        return to_content_blocks(
            contents, ResourceSource.legacy_encoding if is_default_charset else response.charset
        )[0]
    return EmbeddedResource(contents)
