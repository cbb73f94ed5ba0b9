"""The store's admins, and random rows for them."""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from django.contrib import admin

from tests.records.models import (
    Account,
    Category,
    Customer,
    Item,
    Placement,
    Product,
    Region,
    Sale,
    Tag,
)

WORDS = ["ash", "bay", "elm", "fir", "oak"]
FIRST_MOMENT = datetime(2026, 3, 27, 22, 30, tzinfo=UTC)
MODELS = [Region, Customer, Account, Tag, Category, Product, Placement, Sale, Item]


class StoreAdmin(admin.ModelAdmin):
    exclude = ["is_hidden"]

    def get_queryset(self, request):
        return super().get_queryset(request).filter(is_hidden=False)


class ItemInline(admin.TabularInline):
    model = Item
    fields = ["product", "quantity"]
    extra = 0

    def get_queryset(self, request):
        return super().get_queryset(request).filter(is_hidden=False)


class SizeFilter(admin.SimpleListFilter):
    title = parameter_name = "size"

    def lookups(self, request, model_admin):
        return [("large", "Ten or more")]

    def queryset(self, request, queryset):
        return queryset.filter(total__gte=10) if self.value() else None


class SaleAdmin(StoreAdmin):
    list_display = ["name", "customer", "status", "shout"]
    list_filter = ["status", SizeFilter]
    search_fields = ["name"]
    exclude = ["is_hidden", "margin"]
    inlines = [ItemInline]
    actions = ["pay"]

    @admin.action(description="Mark as paid", permissions=["change"])
    def pay(self, request, queryset):
        self.message_user(request, f"Paid {queryset.update(status='p')}.")

    @admin.display(ordering="name")
    def shout(self, sale):
        return sale.name.upper()


WRITES = {model._meta.label: ["create", "update", "delete"] for model in MODELS}
WRITES["records.Sale"].append("pay")
ADMINS = dict.fromkeys(MODELS, StoreAdmin) | {Sale: SaleAdmin}


def create_rows(seed):
    generator = random.Random(seed)

    def choose(values):
        return generator.choice([None, *values])

    def create(model, row_count, build_fields=lambda index: {}):
        return [
            model.objects.create(
                is_hidden=generator.random() < 0.3,
                **({"name": generator.choice(WORDS)} if hasattr(model, "name") else {}),
                **build_fields(index),
            )
            for index in range(row_count)
        ]

    amounts = [Decimal("1.50"), Decimal("2.00"), Decimal("10.25")]
    moments = [FIRST_MOMENT + timedelta(days=days, hours=days % 2) for days in range(7)]
    regions, tags, categories = (create(model, 4) for model in (Region, Tag, Category))
    customers = create(
        Customer,
        8,
        lambda index: {
            "region": choose(regions),
            "credit": choose(amounts),
            "tax_id": f"tax-no-{index}",
        },
    )
    create(Account, 5, lambda index: {"customer": customers[index]})
    products = create(
        Product, 6, lambda index: {"sku": f"s{index}", "price": generator.choice(amounts)}
    )
    for product in products:
        product.tags.set(generator.sample(tags, generator.randrange(3)))
    create(
        Placement,
        9,
        lambda index: {
            "product": generator.choice(products),
            "category": generator.choice(categories),
        },
    )
    sales = create(
        Sale,
        24,
        lambda index: {
            "customer": choose(customers),
            "status": generator.choice("np"),
            "total": choose(amounts),
            "placed": choose(moments),
        },
    )
    create(
        Item,
        40,
        lambda index: {
            "sale": generator.choice(sales),
            "product": choose(products),
            "quantity": choose([1, 2, 3]),
        },
    )
