"""Shortens or omits an item that is too large for any page, so that its list can continue."""

from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from typing import Any

import msgspec

from mcp_pagination.conf import get_setting
from mcp_pagination.exceptions import truncate_repr
from mcp_pagination.pagination.pages import Page
from mcp_pagination.utils.json import encode

MIN_ITEM_BYTES = 40_000
"""An item up to this size is sent whole regardless of the byte budget, as clients accept it."""
_MIN_LENGTH = 16
_IDENTIFYING_KEYS = ("id", "uri")


def limit_item_sizes(page: Page, max_page_bytes: int, keys: Collection[str] | None) -> Page:
    """Return the page with its oversized items shortened, and a notice that names them.

    `keys` are the keys of an item whose values may be shortened. None allows all but its id and
    URI. An item that is still over `MAX_RESULT_BYTES` is omitted.
    """
    max_result_bytes = max(get_setting("MAX_RESULT_BYTES"), max_page_bytes)
    max_bytes = min(max(max_page_bytes, MIN_ITEM_BYTES), max_result_bytes)
    if len(page.json) <= max_bytes:
        return page
    items, notices, item_count = [], [], page.count
    for raw_item in msgspec.json.decode(page.json, type=list[msgspec.Raw]):
        if len(raw_item) <= max_bytes:
            items.append(raw_item)
            continue
        item = msgspec.json.decode(raw_item)
        subject = f"{_describe_item(item)} has {len(raw_item):,} bytes"
        if shortened := _truncate_item(item, max_bytes - len("[]"), keys):
            items.append(msgspec.Raw(shortened))
            notices.append(
                f"{subject}, so its long values were shortened to fit {max_bytes:,}. "
                "Do not write them back."
            )
        elif len(raw_item) <= max_result_bytes:
            items.append(raw_item)
        else:
            item_count = max(item_count - 1, 0)
            notices.append(f"{subject}, which is over {max_result_bytes:,}, so it was left out.")
    return replace(page, json=encode(items), count=item_count, notice=" ".join(notices) or None)


def _describe_item(item: Any) -> str:
    for key in (*_IDENTIFYING_KEYS, "name") if isinstance(item, dict) else ():
        if key in item:
            return f"The item with {key} {truncate_repr(item[key])}"
    return "An item"


def _truncate_item(item: Any, max_bytes: int, keys: Collection[str] | None) -> bytes | None:
    max_length = max_bytes * 9 // 10
    while max_length >= _MIN_LENGTH:
        if isinstance(item, dict):
            shortenable_keys = item.keys() - _IDENTIFYING_KEYS if keys is None else keys
            shortened = item | {
                key: _truncate_value(item[key], max_length)
                for key in shortenable_keys
                if key in item
            }
        else:
            shortened = _truncate_value(item, max_length)
        if len(encoded := encode(shortened)) <= max_bytes:
            return encoded
        max_length //= 2
    return None


def _truncate_value(value: object, max_length: int) -> Any:
    """Return `value` with strings truncated to `max_length`, and lists and dicts in proportion."""
    max_element_count = max(max_length // _MIN_LENGTH, 1)
    match value:
        case str() if len(value) > max(max_length, 64):
            return f"{value[:max_length]}... [shortened from {len(value):,} characters]"
        case list():
            return [_truncate_value(element, max_length) for element in value[:max_element_count]]
        case dict():
            entries = islice(value.items(), max(max_element_count, 64))
            return {key: _truncate_value(element, max_length) for key, element in entries}
    return value
