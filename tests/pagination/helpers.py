"""Paginates querysets with the real paginators, cursors and chunk store, without the protocol."""

import json

from mcp_pagination.pagination import cursors
from mcp_pagination.pagination.pages import fill_page
from mcp_pagination.pagination.paginators import create_paginator
from mcp_pagination.pagination.quota import Owner
from mcp_pagination.pagination.segments import ItemSizeEstimator, RowSegment
from mcp_pagination.pagination.store import ChunkStore
from mcp_pagination.policies import Policy


def create_segment(source, paths=("pk",), name="rows", **options):
    """`source` is a queryset, a sequence, or a function that returns one for each page."""

    def open_paginator(ordering):
        return create_paginator(source() if callable(source) else source, paths, **options)

    def format_rows(batch):
        return [format_values(row[: len(paths)]) for row in batch]

    return RowSegment(name, [None], open_paginator, format_rows, ItemSizeEstimator())


def format_values(values):
    return "|".join(
        str(bytes(value) if isinstance(value, memoryview) else value) for value in values
    )


def get_next_page(segments, token, **limits):
    policy, store = Policy(**limits), ChunkStore(Owner(b"owner"), b"scope")
    start = (
        cursors.validate_cursor(cursors.decode_cursor(token, b"scope", store), policy)
        if token
        else None
    )
    page = fill_page(segments, start, policy, store)
    token = page.next and cursors.encode_cursor(page.next, b"scope", policy, store)
    store.save(policy)
    return page, token


def iter_pages(segments, **limits):
    token = None
    for _ in range(5_000):
        page, token = get_next_page(segments, token, **limits)
        yield page
        if not token:
            return
        assert len(token) <= 200
    raise AssertionError("Pagination did not end within 5,000 pages.")


def collect_items(source, page_size, paths=("pk",), **options):
    pages = iter_pages([create_segment(source, paths, **options)], page_size=page_size)
    return [item for page in pages for item in json.loads(page.json)]


def get_unpaged_items(queryset, paths=("pk",)):
    return list(dict.fromkeys(map(format_values, queryset.values_list(*paths))))


def assert_paginates(source, expected, kind=None, paths=("pk",)):
    """Assert that `source` yields `expected`, with no `stable_fields` and with "__all__".

    `kind`, if not None, is the paginator kind that "__all__" must select.
    """
    assert len(expected) > 2
    stable_fields_by_kind = {
        create_paginator(source, paths, stable_fields=fields).kind: fields
        for fields in ((), "__all__")
    }
    assert kind in (None, create_paginator(source, paths, stable_fields="__all__").kind)
    for stable_fields in stable_fields_by_kind.values():
        for page_size in (1, 3, 7, len(expected)):
            assert collect_items(source, page_size, paths, stable_fields=stable_fields) == expected
        assert (
            collect_items(source, 2, paths, stable_fields=stable_fields, with_objects=True)
            == expected
        )
