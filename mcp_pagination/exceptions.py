"""The app's exceptions, and the rules for which error messages a caller may see."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from django.core import exceptions as django
from django.http import Http404
from django.utils.module_loading import import_string
from rest_framework import exceptions as drf

from mcp_pagination.conf import get_setting


class ClientError(Exception):
    """The request is rejected, and the message tells the caller why."""


class ToolError(ClientError):
    """Raise this to fail a call with a message that the client and its model will see.

    From a tool it becomes an error result. From a prompt or a read it becomes JSON-RPC error
    -32602. The call's writes are rolled back, and nothing is reported as a bug.
    """


class AccessDenied(ToolError):
    """Middleware or a view denied the caller access."""


class UnknownItem(Exception):
    """There is no such tool, prompt or resource, or none that this caller may use."""


class AmbiguousIdentifier(Exception):
    """Several rows match one name or URI."""


class InvalidDefinition(Exception):
    """An item has a name or a schema for which clients would reject its whole list."""


_MAX_LISTED_NAMES = 30
NOT_FOUND = (Http404, django.ObjectDoesNotExist, drf.NotFound)
_CLIENT_ERRORS = (*NOT_FOUND, ClientError, django.ValidationError, django.PermissionDenied)


def is_client_error(error: BaseException) -> bool:
    """Return whether `error` is a deliberate rejection, like a 4xx response from a view."""
    if isinstance(error, drf.APIException):
        return error.status_code < 500
    return isinstance(error, (*_CLIENT_ERRORS, *get_readable_exceptions()))


def is_denial(error: BaseException) -> bool:
    """Return whether `error` means that the caller may not use the item."""
    denials = (django.PermissionDenied, drf.PermissionDenied, drf.NotAuthenticated)
    return isinstance(error, (UnknownItem, AccessDenied, *denials))


def get_readable_exceptions() -> list[Any]:
    """Return the classes in `READABLE_EXCEPTIONS`, whose messages a caller may see."""
    entries = get_setting("READABLE_EXCEPTIONS")
    return [import_string(entry) if isinstance(entry, str) else entry for entry in entries]


def get_error_message(error: Exception) -> str:
    """Return the message that the caller gets for a client error."""
    match error:
        case django.ValidationError():
            detail = error.message_dict if hasattr(error, "error_dict") else error.messages
            return format_error_detail(detail)
        case drf.APIException():
            return format_error_detail(error.detail)
        # Django shows these exceptions' messages only to developers.
        case Http404() | django.ObjectDoesNotExist():
            return "Not found."
        case django.PermissionDenied():
            return str(error) or "Permission denied."
    return str(error) or type(error).__name__


def format_error_detail(detail: object) -> str:
    """Flatten nested validation messages into one string, each prefixed by its argument's path."""
    return " ".join(_iter_messages(detail))


def truncate_repr(value: object) -> str:
    """Return `repr(value)`, truncated for use in an error message."""
    text = repr(value)
    return text if len(text) <= 100 else f"{text[:100]}..."


def truncate_message(message: str) -> str:
    """Keep the end of a validator's message, as it may start with a huge value."""
    return message if len(message) < 300 else f"...{message[-200:]}"


def _iter_messages(detail: object, path: str = "") -> Iterator[str]:
    if isinstance(detail, Mapping):
        for name, nested_detail in detail.items():
            is_non_field_error = name in (django.NON_FIELD_ERRORS, "non_field_errors", "detail")
            yield from _iter_messages(
                nested_detail, path if is_non_field_error else f"{path}.{name}".lstrip(".")
            )
    elif isinstance(detail, list):
        for index, nested_detail in enumerate(detail):
            yield from _iter_messages(
                nested_detail, f"{path}[{index}]" if isinstance(nested_detail, Mapping) else path
            )
    else:
        yield f"{path}: {detail}" if path else str(detail)


@contextmanager
def name_errors(name: str) -> Iterator[None]:
    """Attribute the block's ValidationError to the argument `name`."""
    try:
        yield
    except django.ValidationError as error:
        raise django.ValidationError({name: error.messages}) from None


def suggest_names(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the valid names nearest to `name`, or with the first few of them."""
    names = {valid_name.casefold(): valid_name for valid_name in valid_names}
    text = name[:100].casefold()
    matches = get_close_matches(text, names, 3)
    matches += [key for key in names if len(text) > 2 and text in key and key not in matches]
    if matches and len(names) > _MAX_LISTED_NAMES:
        return f"Nearest: {', '.join(names[key] for key in matches[:5])}."
    keys = list(dict.fromkeys([*matches, *names]))
    suffix = f", and {len(keys) - _MAX_LISTED_NAMES:,} more" if keys[_MAX_LISTED_NAMES:] else ""
    return f"Valid: {', '.join(names[key] for key in keys[:_MAX_LISTED_NAMES]) or 'none'}{suffix}."
