"""Fills the database of the site of many admins, once."""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from rest_framework.authtoken.models import Token

from benchmarks.admins.models import Item
from mcp_pagination.models import ListPolicy

ROWS = 200_000
TOKEN = "0" * 40


def prepare() -> None:
    call_command("migrate", run_syncdb=True, verbosity=0)
    user, _ = User.objects.get_or_create(username="0", is_superuser=True, is_staff=True)
    Token.objects.get_or_create(user=user, key=TOKEN)
    ListPolicy.objects.all().delete()
    if Item.objects.exists():
        return
    generator = random.Random(0)
    items = (
        Item(
            id=number,
            title=f"Article {number}",
            sku=f"{generator.getrandbits(32):08X}",
            summary="A summary of about the length that such a line has.",
            status=generator.randrange(3),
            price=Decimal(generator.randrange(100_000)) / 100,
            quantity=generator.randrange(1_000),
            updated=datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=number),
        )
        for number in range(1, ROWS + 1)
    )
    Item.objects.bulk_create(items, batch_size=2_000)
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"VACUUM ANALYZE {Item._meta.db_table}")
