"""Detects the model fields that hold secrets. No tool exposes one unless `fields` lists it."""

import re
from functools import cache, lru_cache
from typing import Any

from django.db import models

from mcp_pagination.utils.parsing import to_snake_case

REDACTED = "[hidden]"
_SECRET_NAME = re.compile(
    r"(?<![a-z])(password|passwd|pass|passphrase|secret|token|credential"
    r"|(api|private|access|secret|certificate|signing|encryption)_?key)s?(?![a-z])"
)
_CREDENTIAL_FIELDS = {
    "rest_framework.authtoken.": {"key"},
    "rest_framework_api_key.": {"id", "hashed_key"},
    "knox.": {"digest"},
    "oauth2_provider.": {"code", "code_challenge", "device_code", "user_code", "jti"},
    "django.contrib.sessions.": {"session_key", "session_data"},
    "django_otp.": {"key"},
    "allauth.": {"key", "hash", "session_key"},
    "allauth.mfa.": {"data"},
}
"""Keyed by the package of a model or its base class. Other secret fields match `_SECRET_NAME`."""
_NON_TEXT_FIELDS = (
    models.BooleanField,
    models.DateField,
    models.DecimalField,
    models.DurationField,
    models.FloatField,
    models.IntegerField,
    models.TimeField,
)


@lru_cache(maxsize=4_096)
def has_secret_name(name: str) -> bool:
    """Return whether `name` contains a word such as "password", "token" or "api_key"."""
    return bool(_SECRET_NAME.search(to_snake_case(name)))


@cache
def is_secret_field(field: Any) -> bool:
    """Return whether the field holds a secret, or is a relation whose id is one."""
    if field.is_relation:
        target_field = getattr(field, "target_field", None) if field.related_model else None
        return bool(target_field and is_secret_field(target_field))
    if isinstance(getattr(field, "output_field", field), _NON_TEXT_FIELDS):
        return False
    return has_secret_name(field.name) or field.name in get_credential_fields(field.model)


@cache
def get_credential_fields(model: type[models.Model]) -> frozenset[str]:
    """Return the key field names of a known credential model, or an empty set for other models."""
    field_names = {field.name for field in model._meta.concrete_fields}
    return frozenset(
        name
        for package, key_names in _CREDENTIAL_FIELDS.items()
        if any(base.__module__.startswith(package) for base in model.__mro__)
        for name in key_names & field_names
    )


def is_credential_model(model: type[models.Model]) -> bool:
    """Return whether the model comes from a known authentication package, and holds a secret."""
    is_known = any(base.__module__.startswith(tuple(_CREDENTIAL_FIELDS)) for base in model.__mro__)
    return is_known and any(map(is_secret_field, model._meta.concrete_fields))


def redact_json_secrets(value: object) -> Any:
    """Return JSON data with the values of keys such as "access_token" redacted, at any depth."""
    if isinstance(value, list):
        return list(map(redact_json_secrets, value))
    if not isinstance(value, dict):
        return value
    return {
        key: REDACTED if _is_secret_member(key, member) else redact_json_secrets(member)
        for key, member in value.items()
    }


def restore_json_secrets(value: object, stored: object) -> Any:
    """Return the caller's JSON `value`, with each redacted member restored from `stored`.

    Raises ValueError if a redacted member has no unambiguous counterpart in `stored`.
    """
    if isinstance(value, list):
        # List items have no keys, so an item is matched only if it is unchanged.
        stored_items = stored if isinstance(stored, list) else []
        redacted_items = redact_json_secrets(stored_items)
        if value == redacted_items:
            return stored_items
        return [
            stored_items[redacted_items.index(member)]
            if redacted_items.count(member) == 1
            else restore_json_secrets(member, None)
            for member in value
        ]
    if not isinstance(value, dict):
        return value
    stored = stored if isinstance(stored, dict) else {}
    restored = {}
    for key, member in value.items():
        if member != REDACTED or not has_secret_name(key):
            restored[key] = restore_json_secrets(member, stored.get(key))
        elif key in stored:
            restored[key] = stored[key]
        else:
            raise ValueError(f"{key!r} is {REDACTED!r}, which matches no stored value.")
    return restored


def _is_secret_member(key: str, value: object) -> bool:
    return bool(value) and isinstance(value, str | list | dict) and has_secret_name(key)
