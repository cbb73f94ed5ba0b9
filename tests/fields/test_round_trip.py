"""Properties that hold for every kind of field, through an admin and through a view."""

import base64
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import jsonschema
import pytest
from django.apps import apps
from django.db import models, transaction
from djmoney.money import Money
from hypothesis import given, settings, strategies as st

from tests.fields.models import HAS_POSTGRES, Member, Record
from tests.helpers import get_structured_content, get_text, get_tool

CHARACTERS = st.characters(exclude_categories=["Cs"], exclude_characters="\0")
TEXT = st.text(CHARACTERS, max_size=8) | st.sampled_from(
    [" a ", "a\r\nb", "<b>a</b>", "a,b", "[1]"]
)
# A form and a serializer both trim text, as they do for any other client.
TRIMMED_TEXT = TEXT.map(str.strip)
DATES = st.dates(date(1900, 1, 1), date(2200, 1, 1))
DATETIMES = st.datetimes(
    datetime(1950, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC)
) | st.sampled_from(
    [datetime(2027, 10, 31, hour, 30, tzinfo=UTC) for hour in (0, 1)]  # Both 02:30 in Berlin.
)
DECIMALS = st.decimals(-99_999, 99_999, places=3)
SMALL_INTEGERS = st.integers(0, 30_000)
JSON = st.recursive(
    st.booleans() | st.integers(-(2**53), 2**53) | st.sampled_from([0.5, "", " a ", "é"]),
    lambda items: (
        st.lists(items | st.none(), max_size=2) | st.dictionaries(st.sampled_from("ab"), items)
    ),
    max_leaves=4,
)
TAGS = st.lists(st.sampled_from(["saw", "hand tools", "a,b", "[", "é"]), unique=True, max_size=3)
VALUES = {
    "big_integer": st.integers(-(2**63), 2**63 - 1),
    "binary": st.binary(min_size=1, max_size=5),
    "boolean": st.booleans(),
    "char": TEXT,
    "choice": st.sampled_from([1, 2]),
    "country": st.sampled_from(["DE", "NZ"]),
    "date": DATES,
    "date_time": DATETIMES,
    "decimal": DECIMALS,
    "document": JSON,
    "duration": st.timedeltas(timedelta(-9_999), timedelta(9_999)),
    "email": st.just("Ada@example.com"),
    "file": st.just("notes.txt"),
    "file_path": st.just(apps.get_app_config("fields").models_module.__file__),
    "image": st.just("photo.png"),
    "integer": SMALL_INTEGERS,
    "ip_address": st.ip_addresses().map(str),
    "json": JSON,
    "member_id": st.sampled_from([1, 2]),
    "null_boolean": st.booleans(),
    "owner_id": st.sampled_from([1, 2]),
    "positive_big": st.integers(0, 2**63 - 1),
    "positive": SMALL_INTEGERS,
    "positive_small": SMALL_INTEGERS,
    "price": st.builds(Money, st.decimals(0, 999, places=2), st.sampled_from(["EUR", "USD"])),
    "real": st.floats(-1e300, 1e300, allow_subnormal=False),
    "slug": st.just("a-b"),
    "small_integer": SMALL_INTEGERS,
    "text": TEXT,
    "time": st.times(),
    "url": st.just("https://example.com/a"),
    "uuid": st.uuids(version=4),
    "zone": st.sampled_from([ZoneInfo("Asia/Tokyo"), ZoneInfo("UTC")]),
}
if HAS_POSTGRES:
    from django.db.backends.postgresql.psycopg_any import Range

    def build_ranges(bounds, brackets=("[)", "[]", "()", "(]")):
        pairs = st.lists(bounds, min_size=2, max_size=2, unique=True).map(sorted)
        pairs |= bounds.map(lambda lower: [lower, None])
        return st.builds(lambda pair, kind: Range(*pair, kind), pairs, st.sampled_from(brackets))

    VALUES |= {
        "array": st.lists(SMALL_INTEGERS, max_size=3),
        "big_range": build_ranges(st.integers(-(2**60), 2**60), ["[)"]),
        "date_range": build_ranges(DATES, ["[)"]),
        "date_time_range": build_ranges(DATETIMES).filter(lambda value: value.upper),
        "decimal_range": build_ranges(DECIMALS).filter(lambda value: value.upper is not None),
        "hstore": st.dictionaries(st.sampled_from("ab"), TRIMMED_TEXT | st.none(), min_size=1),
        "integer_range": build_ranges(SMALL_INTEGERS, ["[)"]),
        "text_array": st.lists(TRIMMED_TEXT.filter(bool), max_size=3),
    }
ANY_ARGUMENT = (
    JSON
    | TRIMMED_TEXT
    | st.none()
    | st.sampled_from(
        [2**63, 1e300, "1e9", "P9999999999D", "2027-02-30", "[5,1)", "10:00:00+02:00"]
    )
)


def load_state(pk):
    record = Record.objects.get(pk=pk)
    state = Record.objects.filter(pk=pk).values().get()
    state |= {"tags": sorted(record.tags.names()), "members": set(record.members.all())}
    return state | {name: json.dumps(state[name], sort_keys=True) for name in ("json", "document")}


def to_argument(name, value, key):
    """Returns the arguments with which a client asks for `value`."""
    match value:
        case Money():
            return {name: str(value.amount), f"{name}_currency": value.currency.code}
        case bytes():
            value = base64.b64encode(value).decode()
        case timedelta():
            value = f"{value.days} {timedelta(0, value.seconds, value.microseconds)}"
        case date() | time():
            value = value.isoformat()
        case Decimal() | UUID() | ZoneInfo():
            value = str(value)
        case _ if name.endswith("range"):
            bounds = ("" if bound is None else str(bound) for bound in (value.lower, value.upper))
            value = "(["[value.lower_inc] + ",".join(bounds) + ")]"[value.upper_inc]
        case _ if name == "member_id" and key == "admin":
            value = Member.objects.get(number=value).pk
    return {name.removesuffix("_id"): value}


@pytest.fixture
def validator(mcp_client, key):
    return jsonschema.Draft202012Validator(get_tool(mcp_client, f"update_{key}")["inputSchema"])


def test_every_field_class_is_covered():
    modules = [models]
    if HAS_POSTGRES:
        from django.contrib.postgres import fields

        modules.append(fields)
    field_classes = {
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, models.Field)
        if not value.system_check_removed_details
    }
    missing_classes = field_classes - {type(field) for field in Record._meta.get_fields()}
    assert {cls.__name__ for cls in missing_classes} <= {
        *("AutoField", "SmallAutoField", "CompositePrimaryKey", "OrderWrt"),  # Never an argument.
        *("Field", "ForeignObject", "RangeField", "ContinuousRangeField"),  # Base classes.
    }


@settings(max_examples=25)
@given(values=st.fixed_dictionaries({}, optional=VALUES), tags=TAGS, has_members=st.booleans())
def test_writing_back_a_read_changes_nothing(mcp_client, key, members, values, tags, has_members):
    with transaction.atomic():
        record = Record.objects.create(**values)
        record.tags.set(tags)
        record.members.set(members if has_members else [])
        state = load_state(record.pk)
        data = get_structured_content(mcp_client.call_tool(f"read_{key}", {"id": record.pk}))
        get_structured_content(mcp_client.call_tool(f"update_{key}", data))
        assert load_state(record.pk) == state
        transaction.set_rollback(True)


@pytest.mark.parametrize("name", sorted(VALUES.keys() - {"file", "image"}))
@settings(max_examples=4)
@given(data=st.data())
def test_valid_value_is_stored_exactly(mcp_client, key, members, validator, name, data):
    value = data.draw(
        TRIMMED_TEXT if name in ("char", "text") else VALUES[name].filter(lambda value: value != "")
    )
    with transaction.atomic():
        expected_state = load_state(Record.objects.create(**{name: value}).pk)
        Record.objects.all().delete()
        record = Record.objects.create()
        arguments = {"id": record.pk} | to_argument(name, value, key)
        if not (isinstance(value, list) and any(isinstance(item, list) for item in value)):
            validator.validate(arguments)
        get_structured_content(mcp_client.call_tool(f"update_{key}", arguments))
        assert load_state(record.pk) == expected_state | {"id": record.pk}
        transaction.set_rollback(True)


@settings(max_examples=100)
@given(data=st.data())
def test_arbitrary_value_is_stored_or_rejected_by_name(mcp_client, key, members, data):
    names = sorted({name.removesuffix("_id") for name in VALUES} | {"tags", "members"})
    name, value = data.draw(st.sampled_from(names)), data.draw(ANY_ARGUMENT)
    with transaction.atomic():
        record = Record.objects.create()
        state = load_state(record.pk)
        result = mcp_client.call_tool(f"update_{key}", {"id": record.pk, name: value})
        changed_names = {
            column for column, stored in load_state(record.pk).items() if stored != state[column]
        }
        if result.get("isError"):
            assert name in get_text(result)
            assert not changed_names
        else:
            assert changed_names <= {name, f"{name}_id", f"{name}_currency", "generated"}
        transaction.set_rollback(True)
