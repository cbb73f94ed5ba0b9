"""A store with each kind of relation. Its admins hide the rows that have `is_hidden`."""

from django.db import models

OPTIONAL = {"null": True, "blank": True}


class Named(models.Model):
    name = models.CharField(max_length=40)
    is_hidden = models.BooleanField(default=False)

    class Meta:
        abstract = True

    def __str__(self):
        return self.name


class Region(Named):
    pass


class Customer(Named):
    region = models.ForeignKey(Region, models.SET_NULL, **OPTIONAL)
    credit = models.DecimalField(max_digits=8, decimal_places=2, **OPTIONAL)
    tax_id = models.CharField(max_length=40, blank=True)
    api_key = models.CharField(max_length=40, blank=True)

    def __str__(self):
        return f"{self.name} {self.tax_id}".strip()


class Account(Named):
    customer = models.OneToOneField(Customer, models.SET_NULL, **OPTIONAL)


class Tag(Named):
    """The library app has a model of the same name."""


class Category(Named):
    pass


class Product(Named):
    sku = models.CharField(max_length=40, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, default=0)
    tags = models.ManyToManyField(Tag, blank=True)
    categories = models.ManyToManyField(Category, through="Placement")
    details = models.JSONField(**OPTIONAL)
    manual = models.FileField(blank=True)
    text = models.TextField(blank=True)


class Placement(models.Model):
    product = models.ForeignKey(Product, models.CASCADE)
    category = models.ForeignKey(Category, models.CASCADE)
    is_hidden = models.BooleanField(default=False)


class Sale(Named):
    customer = models.ForeignKey(Customer, models.SET_NULL, **OPTIONAL)
    status = models.CharField(max_length=1, choices={"n": "New", "p": "Paid"}, default="n")
    total = models.DecimalField(max_digits=8, decimal_places=2, **OPTIONAL)
    placed = models.DateTimeField(**OPTIONAL)
    margin = models.IntegerField(default=0, help_text="No page shows it.")


class Item(models.Model):
    sale = models.ForeignKey(Sale, models.CASCADE, related_name="items")
    product = models.ForeignKey(Product, models.SET_NULL, to_field="sku", **OPTIONAL)
    quantity = models.IntegerField(**OPTIONAL)
    is_hidden = models.BooleanField(default=False)
