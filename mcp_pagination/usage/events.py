"""The usage event that `catalog/access.py` records for each call of an item."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

LoggedArguments = Sequence[str] | Literal["__all__"]

AGE_BOUNDS = (1, 10, 60, 300, 900, 3_600, 6 * 3_600, 86_400, 7 * 86_400, 30 * 86_400)
"""The inclusive upper bounds, in seconds, of the buckets for a cursor's age."""
_BUCKETS_PER_DOUBLING = 4


class CallLogEntry(NamedTuple):
    """The call log's data about a call that may write."""

    server: str
    tool: str
    raw_arguments: Mapping[str, Any]
    logged_arguments: LoggedArguments


@dataclass(slots=True)
class UsageEvent:
    item: str
    """The key of its function, source or list. It comes from the code, never from the caller."""
    outcome: str = "interrupted"
    seconds: float = 0.0
    counts: dict[str, int] = field(default_factory=dict)
    """Additional counters, such as which limit ended the page."""
    model_item: str | None = None
    """The key of its model. The call is counted there too, but only once in the total."""
    log_entry: CallLogEntry | None = None
    token: str = ""
    """The name and id of the caller's access token, if it has one."""
    model_name: str = ""
    result_id: Any = None
    """The id, or the list of ids, of the rows that the call wrote."""
    change_id: str = ""
    stored_bytes: dict[str, int] = field(default_factory=dict)
    """What the call has added to the history, by owner."""
    is_denied: bool = False
    """Whether the caller was not allowed to make the call."""
    is_logged: bool = False
    """Whether its row in the call log was written in the call's own transaction."""


def get_age_bucket(seconds: float) -> int:
    return AGE_BOUNDS[min(bisect_left(AGE_BOUNDS, seconds), len(AGE_BOUNDS) - 1)]


def get_latency_bucket(seconds: float) -> int:
    """Return the histogram bucket for a duration. Each bucket is about 19% above the last."""
    return round(_BUCKETS_PER_DOUBLING * math.log2(seconds * 1e6 + 1))


def get_bucket_milliseconds(bucket: int) -> float:
    return float(2 ** (bucket / _BUCKETS_PER_DOUBLING) / 1000)
