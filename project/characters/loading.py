"""Fills the demo's database. Running it again changes nothing."""

import re
import sys
import unicodedata
from itertools import islice
from typing import NamedTuple

from django.contrib.auth.models import User
from django.db import transaction
from django.utils.crypto import salted_hmac
from rest_framework.authtoken.models import Token
from tqdm import tqdm

from project.characters.models import Brief, Character, Decomposition, SavedSearch

TOPICS = {
    "operator": ["arrow", "chess", "currency", "domino", "music", "star"],
    "guest": ["cat", "circle", "face", "heart"],
}
_LIMIT = {"type": "integer", "minimum": 1, "maximum": 100, "description": "How many to return."}
_SCHEMA = {"type": "object", "properties": {"limit": _LIMIT}, "additionalProperties": False}


class Account(NamedTuple):
    name: str
    password: str | None
    """None if someone has changed it."""
    token: str


@transaction.atomic
def load_characters() -> None:
    if Decomposition.objects.exists():
        return
    glyphs = [glyph for glyph in map(chr, range(sys.maxunicode + 1)) if unicodedata.name(glyph, "")]
    rows = (
        Character(ord(glyph), glyph, unicodedata.name(glyph), unicodedata.category(glyph))
        for glyph in tqdm(glyphs, "Loading characters", unit="")
    )
    while batch := list(islice(rows, 5_000)):
        Character.objects.bulk_create(batch, ignore_conflicts=True)
    decompositions = (
        Decomposition(character_id=ord(glyph), position=position, component_id=int(code, 16))
        for glyph in glyphs
        for position, code in enumerate(
            re.findall(r"\b[0-9A-F]+\b", unicodedata.decomposition(glyph)), 1
        )
    )
    Decomposition.objects.bulk_create(decompositions, batch_size=5_000)


@transaction.atomic
def get_account(name: str) -> Account:
    # As random as the secret key, and the same on each run, so that it can be shown again.
    password = salted_hmac("demo password", name, algorithm="sha256").hexdigest()[:20]
    user = User.objects.filter(username=name).first()
    is_new = user is None
    if user is None:
        is_admin = name == "operator"
        user = User.objects.create_user(
            name, None, password, is_staff=is_admin, is_superuser=is_admin
        )
        _add_rows(user)
    token, _ = Token.objects.get_or_create(user=user)
    return Account(name, password if is_new or user.check_password(password) else None, token.key)


def _add_rows(user: User) -> None:
    for topic in TOPICS[user.username]:
        SavedSearch.objects.create(
            owner=user,
            slug=topic,
            summary=f"Characters with {topic!r} in their name.",
            words=topic,
            schema=_SCHEMA,
        )
        Brief.objects.create(
            owner=user,
            slug=f"pick-{topic}",
            summary=f"Choose a {topic} character for a purpose.",
            body=f"Call saved_{topic}, and choose the best character for {{{{ purpose }}}}.",
        )
