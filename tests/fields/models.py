"""A column of each of Django's field classes, and of some packages' too."""

from django.apps import apps
from django.db import models
from django.db.models.functions import Now
from django.db.models.signals import pre_migrate
from django_countries.fields import CountryField
from djmoney.models.fields import MoneyField
from taggit.managers import TaggableManager
from timezone_field import TimeZoneField

OPTIONAL = {"null": True, "blank": True}
HAS_POSTGRES = apps.is_installed("django.contrib.postgres")
REQUIRED_VENDOR = "postgresql" if HAS_POSTGRES else None  # The alias "other" is always SQLite.


class Member(models.Model):
    number = models.IntegerField(unique=True)
    name = models.CharField(max_length=20)

    def __str__(self):
        return self.name


class Record(models.Model):
    big_integer = models.BigIntegerField(**OPTIONAL)
    binary = models.BinaryField(editable=True, **OPTIONAL)
    boolean = models.BooleanField(default=False)
    char = models.CharField(max_length=20, blank=True)
    choice = models.IntegerField(choices=[(1, "One"), (2, "Two")], **OPTIONAL)
    country = CountryField(blank=True)
    date = models.DateField(**OPTIONAL)
    date_time = models.DateTimeField(**OPTIONAL)
    decimal = models.DecimalField(max_digits=12, decimal_places=3, **OPTIONAL)
    document = models.JSONField(default=dict, blank=True)
    duration = models.DurationField(**OPTIONAL)
    email = models.EmailField(blank=True)
    file = models.FileField(blank=True)
    file_path = models.FilePathField(
        path=__file__.removesuffix("models.py"), match="models", blank=True, max_length=250
    )
    generated = models.GeneratedField(
        expression=models.F("integer"), output_field=models.IntegerField(null=True), db_persist=True
    )
    image = models.ImageField(blank=True)
    integer = models.IntegerField(**OPTIONAL)
    ip_address = models.GenericIPAddressField(**OPTIONAL)
    json = models.JSONField(**OPTIONAL)
    member = models.ForeignKey(Member, models.CASCADE, to_field="number", **OPTIONAL)
    members = models.ManyToManyField(Member, related_name="shared_records", blank=True)
    null_boolean = models.BooleanField(**OPTIONAL)
    owner = models.OneToOneField(Member, models.CASCADE, related_name="owned_record", **OPTIONAL)
    positive_big = models.PositiveBigIntegerField(**OPTIONAL)
    positive = models.PositiveIntegerField(**OPTIONAL)
    positive_small = models.PositiveSmallIntegerField(**OPTIONAL)
    price = MoneyField(max_digits=10, decimal_places=2, default_currency="USD", **OPTIONAL)
    real = models.FloatField(**OPTIONAL)
    slug = models.SlugField(blank=True)
    small_integer = models.SmallIntegerField(**OPTIONAL)
    tags = TaggableManager(blank=True)
    text = models.TextField(blank=True)
    time = models.TimeField(**OPTIONAL)
    url = models.URLField(blank=True)
    uuid = models.UUIDField(**OPTIONAL)
    zone = TimeZoneField(default="UTC")

    if HAS_POSTGRES:
        from django.contrib.postgres import fields as _fields

        array = _fields.ArrayField(models.IntegerField(), default=list, blank=True)
        big_range = _fields.BigIntegerRangeField(**OPTIONAL)
        date_range = _fields.DateRangeField(**OPTIONAL)
        date_time_range = _fields.DateTimeRangeField(**OPTIONAL)
        decimal_range = _fields.DecimalRangeField(**OPTIONAL)
        hstore = _fields.HStoreField(**OPTIONAL)
        integer_range = _fields.IntegerRangeField(**OPTIONAL)
        text_array = _fields.ArrayField(models.CharField(max_length=10), **OPTIONAL)

    class Meta:
        required_db_vendor = REQUIRED_VENDOR


class Part(models.Model):
    record = models.ForeignKey(Record, models.CASCADE, related_name="parts")
    name = models.CharField(max_length=20)
    parent = models.ForeignKey("self", models.CASCADE, related_name="children", **OPTIONAL)

    class Meta:
        required_db_vendor = REQUIRED_VENDOR


class Setting(models.Model):
    name = models.CharField(max_length=20)
    is_active = models.BooleanField(db_default=True)
    label = models.CharField(max_length=20, db_default="none", blank=True)
    retries = models.IntegerField(db_default=3, blank=True)
    weight = models.IntegerField(db_default=7)
    member = models.ForeignKey(Member, models.CASCADE, db_default=1)
    created = models.DateTimeField(db_default=Now())


def create_hstore_extension(using, **kwargs):
    from django.contrib.postgres.signals import get_hstore_oids, register_type_handlers
    from django.db import connections

    if (connection := connections[using]).vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("CREATE EXTENSION IF NOT EXISTS hstore")
        get_hstore_oids.cache_clear()
        register_type_handlers(connection)


if HAS_POSTGRES:
    pre_migrate.connect(create_hstore_extension)
