"""JSON-RPC errors, and the reporting of unexpected exceptions."""

import re
from enum import IntEnum

from django.db import Error as DatabaseError
from django.http import HttpRequest

from mcp_pagination.exceptions import ClientError
from mcp_pagination.signals import report_exception

_MISSING_TABLE_PATTERN = re.compile(
    r"no such table|relation .* does not exist|Table .* doesn't exist"
)


class ErrorCode(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    RESOURCE_NOT_FOUND_2025 = -32002
    HEADER_MISMATCH = -32020
    MISSING_CAPABILITY = -32021
    UNSUPPORTED_VERSION = -32022
    CANCELLED = -32800


class RpcError(ClientError):
    def __init__(self, code: ErrorCode, message: str, data: object = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data


def report_internal_error(error: Exception, request: HttpRequest) -> RpcError:
    """Report `error` to the project, and return an RpcError that reveals none of its details."""
    report_exception(error, request)
    if isinstance(error, DatabaseError) and _MISSING_TABLE_PATTERN.search(str(error)):
        return RpcError(ErrorCode.INTERNAL_ERROR, "A table is missing. Run `manage.py migrate`.")
    return RpcError(ErrorCode.INTERNAL_ERROR, "Internal error.")
