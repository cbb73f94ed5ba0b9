import random
from datetime import UTC, datetime, timedelta

import pytest

from mcp_pagination.pagination.paginators import snapshot, stages
from tests.library.models import Article, Author, Tag


@pytest.fixture
def small_stages(monkeypatch):
    """Lower the size limits so that a few rows span several stages, and a stage several chunks."""
    monkeypatch.setattr(snapshot, "_MIN_STAGE_ROWS", 2)
    monkeypatch.setattr(stages, "KEYS_PER_CHUNK", 4)


@pytest.fixture
def articles(db, small_stages):
    """Thirty rows with ties and NULLs in every column."""
    choose = random.Random(1).choice
    authors = [
        Author.objects.create(name=choose("abB"), rank=choose([None, 1, 2])) for _ in range(6)
    ]
    tags = [Tag.objects.create(name=name) for name in ("red", "green", "grey")]
    start = datetime(2026, 1, 1, tzinfo=UTC)
    for _ in range(30):
        article = Article.objects.create(
            author=choose([None, *authors]),
            editor=choose([None, *authors]),
            title=choose(["a", "A", "a ", "b", "é", "", "red fox", "red red fox"]),
            summary=choose([None, "x", "y"]),
            body=choose(["x" * 1_100 + "a", "x" * 1_100 + "b", "short"]),
            status=choose([0, 1, 2]),
            score=choose([None, -1, 1, 2, 7]),
            published=choose(
                [None, start, start + timedelta(microseconds=1), start + timedelta(3)]
            ),
            schema=choose([None, {"n": 1}, {"n": 10}, {"n": "2"}, {}]),
        )
        article.tags.set({choose(tags) for _ in range(choose([0, 1, 3, 5]))})
    return Article.objects.all()
