"""Checks that a value is within the range that every database accepts."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from ipaddress import ip_address
from typing import Any

from django.db.models import GenericIPAddressField


def is_invalid_ip_address(field: object, value: Any) -> bool:
    """Return whether `value` is invalid for an IP address field, which fails on PostgreSQL."""
    if not isinstance(field, GenericIPAddressField):
        return False
    try:
        return bool(getattr(ip_address(value), "scope_id", None))
    except ValueError:
        return True


def get_range_error(value: object) -> str | None:
    """Return why some database would reject the value, or None if none would."""
    match value:
        case str() if "\0" in value:
            return "must not contain a NUL character"
        case int() if not -(2**63) <= value < 2**63:
            return "must fit in 64 bits"
        case float() if not math.isfinite(value):
            return "must be a finite number"
        case Decimal() if not value.is_finite() or abs(value.adjusted()) > 1_000:
            return "must be a finite number with an exponent from -1000 to 1000"
        case timedelta() if abs(value.days) > 100_000_000:
            return "must be a duration of at most 100,000,000 days"
        case datetime() if value.tzinfo:
            try:
                value.astimezone(UTC)
            except OverflowError:
                return "is outside the years 1 to 9999"
    return None
