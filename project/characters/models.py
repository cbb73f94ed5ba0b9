from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models

from mcp_pagination.exceptions import InvalidDefinition
from mcp_pagination.schemas.validation import get_validator


class Category(models.Model):
    code = models.CharField(max_length=2, primary_key=True)
    name = models.CharField(max_length=40)

    class Meta:
        verbose_name_plural = "categories"

    def __str__(self) -> str:
        return self.name


class Character(models.Model):
    code = models.PositiveIntegerField(primary_key=True)
    glyph = models.CharField(max_length=1)
    name = models.CharField(max_length=120)
    category = models.ForeignKey(Category, models.PROTECT, db_column="category", db_index=False)

    class Meta:
        indexes = [
            models.Index(fields=["name", "code"], name="character_by_name"),
            models.Index(fields=["category", "code"], name="character_by_category"),
        ]

    def __str__(self) -> str:
        return self.name


class Decomposition(models.Model):
    """One of the characters that another is composed of, as e and an acute accent are of é."""

    character = models.ForeignKey(Character, models.CASCADE, related_name="decomposition")
    position = models.PositiveSmallIntegerField()
    component = models.ForeignKey(Character, models.CASCADE, related_name="uses")

    def __str__(self) -> str:
        return f"Part {self.position} of U+{self.character_id:04X}"


class Owned(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    slug = models.SlugField()
    summary = models.CharField(max_length=200)
    edited = models.DateTimeField(auto_now=True)

    class Meta:
        abstract = True
        constraints = [models.UniqueConstraint(fields=["owner", "slug"], name="%(class)s_slug")]

    def __str__(self) -> str:
        return self.slug


class Brief(Owned):
    body = models.TextField(help_text="Each {{ name }} is an argument of the prompt.")


def validate_input_schema(schema: Any) -> None:
    try:
        get_validator(schema)
    except InvalidDefinition as error:
        raise ValidationError(f"No client could use this tool, as {error}.") from None


class SavedSearch(Owned):
    words = models.CharField(max_length=100)
    schema = models.JSONField(null=True, blank=True, validators=[validate_input_schema])

    class Meta(Owned.Meta):
        verbose_name_plural = "saved searches"
