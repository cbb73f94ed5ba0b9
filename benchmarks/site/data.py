"""Fills the benchmark's database, once."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, transaction
from rest_framework.authtoken.models import Token
from tqdm import tqdm

from benchmarks.site.models import Few, Foreign, Growing, Row, Wide
from mcp_pagination.models import ListPolicy, StoredChunk

ROWS = 1_000_000
TENANTS = 4
START = datetime(2026, 1, 1, tzinfo=UTC)


def get_token(tenant: int = 0) -> str:
    return str(tenant) * 40


def prepare() -> None:
    call_command("migrate", run_syncdb=True, verbosity=0)
    for tenant in range(TENANTS):
        user, _ = User.objects.get_or_create(username=str(tenant), is_superuser=True, is_staff=True)
        Token.objects.get_or_create(user=user, key=get_token(tenant))
    ListPolicy.objects.all().delete()
    StoredChunk.objects.all().delete()
    sentence = "A summary of about the length that such a line has."
    _fill(Few, 10, sentence)
    _fill(Wide, 5_000, sentence * 200)
    _fill(Foreign, 20_000, "この行の要約です。 Краткое описание строки. 😀")
    if not Growing.objects.exists():
        for row in _generate_rows(Growing, 1_010, sentence):
            row.summary *= 1 if row.id <= 10 else 20_000
            row.save()
    _fill(Row, ROWS, sentence)


def _fill(model: Any, count: int, summary: str) -> None:
    if model.objects.exists():
        return
    rows = iter(tqdm(_generate_rows(model, count, summary), model.__name__, total=count))
    with transaction.atomic():
        while batch := list(islice(rows, 500)):
            model.objects.bulk_create(batch)
    verb = {"postgresql": "VACUUM ANALYZE", "mysql": "ANALYZE TABLE", "sqlite": "ANALYZE"}
    with connection.cursor() as cursor:
        cursor.execute(f"{verb[connection.vendor]} {model._meta.db_table}")


def _generate_rows(model: Any, count: int, summary: str) -> Iterator[Any]:
    generator = random.Random(0)
    for number in range(1, count + 1):
        yield model(
            id=number,
            tenant=generator.randrange(TENANTS),
            status=generator.randrange(4),
            updated=START + timedelta(seconds=number // 3),
            score=None if generator.random() < 0.3 else number // 1_500,
            shelf=generator.randrange(4),
            title=f"Article {number}",
            summary=summary,
        )
