"""Serves an export's URL. Each page is authorized again, in its own pass through the middleware."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import chain
from tempfile import TemporaryFile

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import (
    FileResponse,
    HttpRequest,
    HttpResponse,
    HttpResponseBase,
    QueryDict,
    StreamingHttpResponse,
)
from django.utils.http import content_disposition_header

from mcp_pagination.catalog import access
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.conf import get_setting
from mcp_pagination.exceptions import UnknownItem, get_error_message, is_client_error
from mcp_pagination.protocol.errors import report_internal_error
from mcp_pagination.records.export_formats import format_failure, iter_file_chunks
from mcp_pagination.records.exports import (
    MEDIA_TYPES,
    QUERY_PARAMETER,
    Export,
    ExportPage,
    ExportRecordsTool,
)
from mcp_pagination.subrequests.builder import set_query
from mcp_pagination.subrequests.dispatch import EndpointUnreachable
from mcp_pagination.transports.endpoint import Endpoint
from mcp_pagination.transports.http.stored_callers import run_as_stored_caller

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}
_ADDRESS_KEYS = ("REMOTE_ADDR", "HTTP_X_FORWARDED_FOR", "HTTP_X_REAL_IP", "HTTP_FORWARDED")


def serve_export(server: Endpoint, request: HttpRequest) -> HttpResponseBase:
    export = Export.decrypt(request.GET[QUERY_PARAMETER], server.name)
    set_query(request, QueryDict())  # Django's record of an error response has the request.
    for key in ("RAW_URI", "REQUEST_URI"):
        request.META.pop(key, None)
    if export is None:
        return _build_text_response("This link is invalid or has expired. Ask for a new one.", 410)
    for key in _ADDRESS_KEYS:  # A rule about addresses applies to whoever downloads the file.
        export.caller.meta.pop(key, None)
        export.caller.meta |= {key: request.META[key]} if key in request.META else {}
    try:
        return _build_file_response(
            request, export, iter_file_chunks(_iter_pages(server, export), export.format)
        )
    except EndpointUnreachable, UnknownItem:
        return _build_text_response("The user who made this link no longer has access.", 403)
    except Exception as error:
        if is_client_error(error):
            return _build_text_response(get_error_message(error), 403)
        return _build_text_response(str(report_internal_error(error, request)), 500)


def _iter_pages(server: Endpoint, export: Export) -> Iterator[ExportPage]:
    def fetch_page(cursor: str | None, request: McpRequest) -> ExportPage:
        def fetch_with_tool(tool: object) -> ExportPage:
            assert isinstance(tool, ExportRecordsTool)
            return tool.fetch_page(request, export.arguments, cursor)

        return access.run_item(
            request, server.tools, ExportRecordsTool.name, fetch_with_tool, export.arguments
        )

    cursor = None
    while True:
        yield (page := run_as_stored_caller(server, export.caller, partial(fetch_page, cursor)))
        if (cursor := page.next_cursor) is None:
            return


def _build_file_response(
    request: HttpRequest, export: Export, chunks: Iterator[bytes]
) -> HttpResponseBase:
    response: StreamingHttpResponse
    if isinstance(request, ASGIRequest) or get_setting("STREAM_UNDER_WSGI"):
        # The first page is fetched now, so that its error gets a status.
        content = _mark_failure(chain([next(chunks)], chunks), export.format)
        is_asgi = isinstance(request, ASGIRequest)
        response = StreamingHttpResponse(_iter_async(content) if is_asgi else content)
    else:
        # A WSGI wrapper may have cleared its tenant by the time that a response is iterated.
        file = TemporaryFile()  # noqa: SIM115
        try:
            file.writelines(chunks)
        except BaseException:
            file.close()
            raise
        file.seek(0)
        response = FileResponse(file)
    headers = _HEADERS | {
        "Content-Type": f"{MEDIA_TYPES[export.format]}; charset=utf-8",
        "Content-Disposition": str(content_disposition_header(True, export.file_name)),
    }
    for name, value in headers.items():
        response[name] = value
    return response


def _mark_failure(chunks: Iterator[bytes], file_format: str) -> Iterator[bytes]:
    try:
        yield from chunks
    except Exception:
        yield format_failure(file_format)
        raise  # The server then closes the connection without ending the response.


async def _iter_async(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Django would load the whole of a sync iterator into memory."""
    fetch_chunk = sync_to_async(lambda: next(chunks, None))
    while (chunk := await fetch_chunk()) is not None:
        yield chunk


def _build_text_response(text: str, status: int) -> HttpResponse:
    return HttpResponse(text, "text/plain; charset=utf-8", status, headers=_HEADERS)
