"""Generated data, orderings, limits and segment boundaries, compared with the unpaged query."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise

import pytest
from django.db import connection, transaction
from django.db.models import Count, F, Min
from hypothesis import given, settings, strategies as st

from mcp_pagination.pagination.segments import FixedSegment
from mcp_pagination.utils.json import encode
from tests.helpers import format_test_id, skip_unless_vendor
from tests.library.models import Sample
from tests.pagination.helpers import (
    assert_paginates,
    collect_items,
    create_segment,
    get_unpaged_items,
    iter_pages,
)

pytestmark = pytest.mark.usefixtures("small_stages")

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=40)
SIMILAR_STRINGS = st.sampled_from(
    ["", " ", "a", "A", "a ", "a\t", "á", "ß", "ss", "😀", "😁", "1", "01"]
)
# Daylight saving time ends on this date, so 02:30 occurs twice in Europe/Berlin.
AMBIGUOUS_DST_TIMES = [
    datetime(2026, 10, 25, hour, 30, 0, microsecond, UTC)
    for hour in (0, 1)
    for microsecond in (0, 1)
]
MAX_DURATION = timedelta(days=10_000_000)
VALUE_STRATEGIES = {
    "big": st.integers(-(2**63), 2**63 - 1),
    "binary": st.binary(max_size=8),
    "boolean": st.booleans(),
    "char": SIMILAR_STRINGS | TEXT,
    "date": st.dates(),
    "decimal": st.decimals(-(10**14), 10**14, places=12)
    | st.sampled_from([Decimal(f"1234567890123.00000000000{n}") for n in range(3)]),
    "duration": st.timedeltas(-MAX_DURATION, MAX_DURATION),
    "real": st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False)
    | st.sampled_from([0.1 + 0.2, 0.3, -0.0, 0.0]),
    "address": st.ip_addresses().map(str),
    "json": st.integers(0, 20) | st.sampled_from(["a", [1], {"a": 1}]),
    "moment": st.sampled_from(AMBIGUOUS_DST_TIMES)
    | st.datetimes(datetime(1000, 1, 2), datetime(9999, 1, 1), timezones=st.just(UTC)),
    "text": SIMILAR_STRINGS | TEXT.map(lambda text: "long " * 30 + text),
    "time": st.times(),
    "uuid": st.uuids(version=4),  # MariaDB rejects some other bit patterns.
}


@st.composite
def generate_scenario(draw):
    names = draw(
        st.lists(st.sampled_from(list(VALUE_STRATEGIES)), min_size=1, max_size=3, unique=True)
    )
    value_pools = {
        n: [None, *draw(st.lists(VALUE_STRATEGIES[n], min_size=1, max_size=4))] for n in names
    }
    row_strategy = st.fixed_dictionaries(
        {n: st.sampled_from(pool) for n, pool in value_pools.items()}
    )
    ordering = []
    for name in names:
        key = F(draw(st.sampled_from(["real", "third"])) if name == "real" else name)
        nulls = draw(st.sampled_from([{}, {}, {"nulls_first": True}, {"nulls_last": True}]))
        ordering.append(draw(st.sampled_from([key.asc, key.desc]))(**nulls))
    return draw(st.lists(row_strategy, min_size=3, max_size=14)), ordering


@pytest.mark.django_db
@settings(max_examples=400)
@given(
    scenario=generate_scenario(),
    page_size=st.integers(1, 6),
    max_page_bytes=st.integers(1, 50),
    boundaries=st.lists(st.integers(0, 14), max_size=2).map(sorted),
    function_count=st.integers(0, 3),
    stable_fields=st.sampled_from([(), "__all__"]),
)
def test_pagination_matches_unpaged_query(
    scenario, page_size, max_page_bytes, boundaries, function_count, stable_fields
):
    rows, ordering = scenario
    with transaction.atomic():
        Sample.objects.bulk_create(Sample(pk=n, **row) for n, row in enumerate(rows, 1))
        pk_bounds = [0, *boundaries, 99]
        querysets = [
            Sample.objects.filter(pk__gt=low, pk__lte=high).order_by(*ordering)
            for low, high in pairwise(pk_bounds)
        ]
        names = [f"f{n}" for n in range(function_count)]
        fixed_segment = FixedSegment(
            "", [(n,) for n in names], [json.dumps(n).encode() for n in names]
        )
        segments = [
            fixed_segment,
            *(
                create_segment(queryset, name=str(n), stable_fields=stable_fields)
                for n, queryset in enumerate(querysets)
            ),
        ]
        tiebreaker = "-pk" if ordering[-1].descending else "pk"
        expected = names + [
            pk
            for queryset in querysets
            for pk in get_unpaged_items(queryset.order_by(*ordering, tiebreaker))
        ]

        pages = list(iter_pages(segments, page_size=page_size, max_page_bytes=max_page_bytes))

        transaction.set_rollback(True)
    assert [item for page in pages for item in json.loads(page.json)] == expected
    for page, next_page in zip(pages, [*pages[1:], None], strict=True):
        assert 1 <= page.count <= page_size
        assert len(page.json) <= max_page_bytes or page.count == 1
        if next_page and page.count < page_size:
            assert len(page.json) + 1 + len(encode(json.loads(next_page.json)[0])) > max_page_bytes


@pytest.mark.django_db
@settings(max_examples=200)
@given(scenario=generate_scenario(), page_size=st.integers(1, 3), is_computed=st.booleans())
def test_groups_by_any_column_type_are_returned_once(scenario, page_size, is_computed):
    rows, ordering = scenario
    keys = {f"key{n}": term.expression for n, term in enumerate(ordering)}
    if is_computed:
        keys = {
            n: key / 7 if key.name in ("big", "decimal", "real") else key for n, key in keys.items()
        }
    with transaction.atomic():
        Sample.objects.bulk_create(Sample(pk=n, **row) for n, row in enumerate(rows, 1))
        groups = Sample.objects.values(**keys).annotate(min_pk=Min("pk"), n=Count("pk"))
        expected = get_unpaged_items(groups.order_by("min_pk"), ["min_pk", "n"])
        items = collect_items(groups.order_by("min_pk"), page_size, ["min_pk", "n"])
        transaction.set_rollback(True)
    assert items == expected


@pytest.mark.django_db
@pytest.mark.parametrize("use_tz", [True, False])
def test_ambiguous_dst_times_are_paginated(settings, use_tz):
    Sample.objects.bulk_create(
        Sample(moment=timestamp) for timestamp in AMBIGUOUS_DST_TIMES[::-1] * 2
    )
    settings.USE_TZ = use_tz
    queryset = Sample.objects.order_by("moment", "pk")
    assert_paginates(queryset, get_unpaged_items(queryset))


@skip_unless_vendor("postgresql")
@pytest.mark.django_db
def test_nan_and_infinite_floats_are_paginated():
    values = [float("nan"), float("inf"), float("-inf"), 1.0, None] * 2
    Sample.objects.bulk_create(Sample(real=value) for value in values)
    queryset = Sample.objects.order_by("real", "pk")
    assert_paginates(queryset, get_unpaged_items(queryset))


@skip_unless_vendor("postgresql")
@pytest.mark.django_db
@pytest.mark.parametrize("key", ["real", F("real") / 3], ids=format_test_id)
def test_floats_are_paginated_when_server_rounds_text_output(key):
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL extra_float_digits = 0")
    values = [0.1 + 0.2, 0.3, 0.7 + 0.1, 0.8, 1 / 3] * 2
    Sample.objects.bulk_create(Sample(real=value) for value in values)
    queryset = Sample.objects.order_by(key, "pk")
    assert_paginates(queryset, get_unpaged_items(queryset))
    groups = Sample.objects.values(key=F(key) if key == "real" else key).annotate(n=Min("pk"))
    assert_paginates(
        groups.order_by("n"), get_unpaged_items(groups.order_by("n"), ["n"]), paths=["n"]
    )
