from typing import Any

from django.conf import settings
from django.contrib import admin

from benchmarks.admins.models import SMALL_MODELS, Item

bases: Any = (admin.ModelAdmin,)
if settings.PEER == "admin-mcp":  # type: ignore[misc]
    from django_admin_mcp import MCPAdminMixin

    bases = (MCPAdminMixin, *bases)

COLUMNS = [field.name for field in Item._meta.fields]
item_options = {"list_display": COLUMNS, "search_fields": ["title"], "ordering": ["-id"]}
admin.site.register(Item, type("ItemAdmin", bases, {"mcp_expose": True, **item_options}))
for model in SMALL_MODELS[: settings.ADMIN_COUNT - 1]:  # type: ignore[misc]
    admin.site.register(model, type("SmallAdmin", bases, {"mcp_expose": True}))
