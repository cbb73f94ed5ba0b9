"""A list's effective limits: defaults from code, and the admin's overrides and switches."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models.signals import post_delete, post_save, pre_save
from django.dispatch import receiver

from mcp_pagination.identity import AppDatabase
from mcp_pagination.models import RANGES, ListPolicy, OnExpired, Revocation, Switch

_CACHE_TTL_SECONDS = 0.5  # A change must reach every worker within one second.


@dataclass(frozen=True, slots=True)
class Policy:
    page_size: int = 1_000
    max_page_bytes: int = 1024 * 1024
    cursor_lifetime: timedelta = timedelta(hours=1)
    on_expired: str = OnExpired.REJECT.value
    cache_ttl: timedelta = timedelta(0)
    time_limit: timedelta = timedelta(seconds=20)
    delta_lifetime: timedelta = timedelta(days=7)
    revoked_at: datetime | None = None
    sources: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def revocation(self) -> int:
        """Identifies the latest revocation. Cursors carry it, so no two clocks are compared."""
        return max(int(self.revoked_at.timestamp() * 1000), 1) if self.revoked_at else 0

    @property
    def ttl_ms(self) -> int:
        # Clients cache a page with its cursor, which must outlive the cache.
        return int(min(self.cache_ttl, self.cursor_lifetime / 2).total_seconds() * 1000)

    def with_settings(self, settings: Mapping[str, Any], origin: str) -> Policy:
        """Return a copy with `settings` applied. A duration may be a number of seconds."""
        changes = {}
        for name, value in settings.items():
            if name not in ListPolicy.OVERRIDABLE_FIELDS:
                raise ImproperlyConfigured(
                    f"{origin}: {name!r} is not one of {', '.join(ListPolicy.OVERRIDABLE_FIELDS)}."
                )
            if isinstance(getattr(self, name), timedelta) and isinstance(value, int | float):
                value = timedelta(seconds=value)
            if value is None:
                continue
            if name in RANGES:
                if not RANGES[name].contains(value):
                    low, high = RANGES[name]
                    raise ImproperlyConfigured(
                        f"{origin}: {name} must be from {low} to {high}, not {value!r}."
                    )
            elif value not in OnExpired.values:
                raise ImproperlyConfigured(
                    f"{origin}: {name} must be one of {OnExpired.values}, not {value!r}."
                )
            changes[name] = value
        return replace(self, **changes)

    def with_row(self, row: ListPolicy) -> Policy:
        changes = row.get_overrides()
        for name in changes.keys() & RANGES.keys():
            # save() validates nothing, and a page must never be empty.
            changes[name] = RANGES[name].clamp(changes[name])
        return replace(self, **changes, sources=row.sources or {})


@dataclass(frozen=True, slots=True)
class StoredPolicies:
    """The policy rows and revocations of one database, by server and list."""

    rows: Mapping[tuple[str, str], ListPolicy] = field(default_factory=dict)
    revocations: Mapping[tuple[str, str], datetime] = field(default_factory=dict)

    @classmethod
    def load(cls, alias: str) -> StoredPolicies:
        return cls(
            {(row.server, row.list_name): row for row in ListPolicy.objects.using(alias)},
            {
                (row.server, row.list_name): row.revoked_at
                for row in Revocation.objects.using(alias)
            },
        )

    def apply_overrides(self, default: Policy, server: str, list_name: str) -> Policy:
        row = self.rows.get((server, list_name))
        policy = default.with_row(row) if row else default
        revocation_times = (
            default.revoked_at,
            self.revocations.get((server, list_name)),
            row.revoked_at if row else None,
        )
        return (
            replace(policy, revoked_at=max(filter(None, revocation_times)))
            if any(revocation_times)
            else policy
        )


def load_disabled_keys(alias: str) -> frozenset[str]:
    return frozenset(Switch.objects.using(alias).values_list("key", flat=True))


_cache: tuple[float, dict[Hashable, Any]] = (0.0, {})


def get_cached[T](load: Callable[[str], T], caller: Hashable, database: AppDatabase) -> T:
    """Return the result of `load`, cached briefly for this `caller` and `database`.

    Callers do not share an entry, because middleware can switch tenants in ways that cannot be
    detected here, such as by setting PostgreSQL's search path.
    """
    global _cache
    created_at, entries = _cache
    if time.monotonic() - created_at > _CACHE_TTL_SECONDS:
        created_at, entries = _cache = (time.monotonic(), {})
    key = (load, caller, database)
    if key not in entries:
        entries[key] = load(database.alias)
    result: T = entries[key]
    return result


def clear_policy_cache() -> None:
    global _cache
    _cache = (time.monotonic(), {})


@receiver(pre_save, sender=ListPolicy)
def _ensure_revocation_order(instance: ListPolicy, using: str, raw: bool, **kwargs: Any) -> None:
    """A new revocation must come after the last, even from a worker whose clock is behind."""
    if instance.revoked_at and not raw:
        stored, key = StoredPolicies.load(using), (instance.server, instance.list_name)
        is_new = key not in stored.rows or stored.rows[key].revoked_at != instance.revoked_at
        # A cursor carries the later of two lists' revocations: a record tool's and a model's.
        times = [*stored.revocations.values(), *(row.revoked_at for row in stored.rows.values())]
        if is_new and (latest := max(filter(None, times), default=None)):
            instance.revoked_at = max(instance.revoked_at, latest + timedelta(milliseconds=2))


@receiver([post_save, post_delete], sender=ListPolicy)
@receiver([post_save, post_delete], sender=Switch)
def _handle_row_change(instance: ListPolicy | Switch, using: str, **kwargs: Any) -> None:
    if isinstance(instance, ListPolicy) and instance.revoked_at:
        Revocation.record(instance, using)
    clear_policy_cache()
    transaction.on_commit(clear_policy_cache, using)
