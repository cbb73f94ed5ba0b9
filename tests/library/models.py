import uuid

from django.conf import settings
from django.db import models
from django_countries.fields import CountryField
from polymorphic.models import PolymorphicModel
from timezone_field import TimeZoneField
from tree_queries.models import TreeNode

OPTIONAL = {"null": True, "blank": True}


class Author(models.Model):
    name = models.CharField(max_length=50)
    rank = models.IntegerField(**OPTIONAL)

    class Meta:
        ordering = ["-rank", "name"]


class Tag(models.Model):
    name = models.CharField(max_length=50)


class Article(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, **OPTIONAL)
    author = models.ForeignKey(Author, models.CASCADE, **OPTIONAL)
    editor = models.ForeignKey(Author, models.CASCADE, related_name="edited", **OPTIONAL)
    tags = models.ManyToManyField(Tag)
    slug = models.CharField(max_length=250, default="")
    title = models.CharField(max_length=50, default="")
    summary = models.CharField(max_length=200, **OPTIONAL)
    body = models.TextField(default="")
    status = models.IntegerField(default=0)
    score = models.IntegerField(**OPTIONAL)
    published = models.DateTimeField(**OPTIONAL)
    featured = models.BooleanField(default=False)
    schema = models.JSONField(**OPTIONAL)
    attachment = models.FileField(blank=True)

    class Meta:
        indexes = [models.Index(fields=["status", "-score", "id"], name="article_by_status")]


class Review(Article):
    stars = models.IntegerField()


class Sample(models.Model):
    """A column of each built-in type."""

    big = models.BigIntegerField(**OPTIONAL)
    binary = models.BinaryField(**OPTIONAL)
    boolean = models.BooleanField(**OPTIONAL)
    char = models.CharField(max_length=40, **OPTIONAL)
    date = models.DateField(**OPTIONAL)
    decimal = models.DecimalField(max_digits=30, decimal_places=12, **OPTIONAL)
    duration = models.DurationField(**OPTIONAL)
    real = models.FloatField(**OPTIONAL)
    address = models.GenericIPAddressField(**OPTIONAL)
    json = models.JSONField(**OPTIONAL)
    moment = models.DateTimeField(**OPTIONAL)
    text = models.TextField(**OPTIONAL)
    time = models.TimeField(**OPTIONAL)
    uuid = models.UUIDField(**OPTIONAL)
    third = models.GeneratedField(
        expression=models.F("real") / 3, output_field=models.FloatField(), db_persist=True
    )


class TextKeyed(models.Model):
    key = models.CharField(max_length=60, primary_key=True)
    group = models.IntegerField(default=0)


class UuidKeyed(models.Model):
    key = models.UUIDField(primary_key=True, default=uuid.uuid4)
    group = models.IntegerField(default=0)


class Pair(models.Model):
    pk = models.CompositePrimaryKey("left", "right")
    left = models.IntegerField()
    right = models.CharField(max_length=10)
    group = models.IntegerField(default=0)


class Note(models.Model):
    created = models.DateTimeField(auto_now_add=True)
    updated = models.DateTimeField(auto_now=True)
    text = models.CharField(max_length=20, default="")

    class Meta:
        ordering = ["-updated"]


class Phrase(models.Model):
    """Translated by django-modeltranslation."""

    title = models.CharField(max_length=50)


class Shape(PolymorphicModel):
    size = models.IntegerField(default=0)


class Circle(Shape):
    radius = models.IntegerField(default=1)


class Padlock(Shape):
    secret = models.CharField(max_length=50)

    def __str__(self):
        return f"Padlock {self.secret}"


class Order(models.Model):
    class Status(models.TextChoices):
        NEW = "n", "New"
        PAID = "p", "Paid"
        SENT = "s", "Sent"

    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, **OPTIONAL)
    customer = models.ForeignKey(Author, models.PROTECT, **OPTIONAL)
    tags = models.ManyToManyField(Tag, blank=True)
    code = models.CharField(max_length=20, unique=True, **OPTIONAL)
    status = models.CharField(max_length=1, choices=Status, default=Status.NEW)
    total = models.DecimalField(
        "amount due", max_digits=14, decimal_places=2, help_text="With tax", **OPTIONAL
    )
    quantity = models.IntegerField(default=1)
    is_gift = models.BooleanField(default=False)
    placed = models.DateTimeField(**OPTIONAL)
    updated = models.DateTimeField(auto_now=True)
    zone = TimeZoneField(default="Europe/London")
    secret = models.CharField(max_length=20, default="hidden-value")

    def __str__(self):
        return f"Order {self.code}"


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    item = models.CharField(max_length=20, default="")
    price = models.DecimalField(max_digits=8, decimal_places=2, default=0)

    def __str__(self):
        return self.item


class Topic(TreeNode):
    """django-tree-queries orders these while it compiles their SQL."""

    title = models.CharField(max_length=20, default="")
    body = models.TextField(default="")
    countries = CountryField(multiple=True, blank=True)


class Mailbox(models.Model):
    name = models.CharField(max_length=50)
    box_pass = models.CharField(max_length=50, blank=True)
    apiKey = models.CharField(max_length=50, blank=True)
    credentials = models.JSONField(**OPTIONAL)
    token_count = models.IntegerField(default=0)
    passenger = models.CharField(max_length=50, blank=True)
    session = models.ForeignKey("sessions.Session", models.SET_NULL, **OPTIONAL)
    fallback = models.ForeignKey("self", models.SET_NULL, related_name="dependents", **OPTIONAL)

    def __str__(self):
        return f"{self.name}:{self.box_pass}"


# Django 6.0 has no DB_CASCADE.
DB_CASCADE = getattr(models, "DB_CASCADE", models.CASCADE)


class Cabinet(models.Model):
    pass


class Drawer(models.Model):
    cabinet = models.ForeignKey(Cabinet, DB_CASCADE)


class Sheet(models.Model):
    drawer = models.ForeignKey(Drawer, DB_CASCADE)
