from django.contrib import admin

from project.characters.models import Brief, Category, Character, Decomposition, SavedSearch

admin.site.register(
    [Brief, SavedSearch],
    list_display=["slug", "owner", "summary", "edited"],
    list_filter=["owner"],
    search_fields=["slug", "summary"],
)
admin.site.register(Category, list_display=["code", "name"], search_fields=["name"])
admin.site.register(
    Character,
    list_display=["glyph", "name", "category"],
    list_filter=["category"],
    search_fields=["name"],
    ordering=["code"],
)
admin.site.register(
    Decomposition,
    list_display=["character", "position", "component"],
    raw_id_fields=["character", "component"],
)
