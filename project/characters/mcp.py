"""What the demo exposes. Every user sees the characters, and only their own briefs and searches."""

import unicodedata
from typing import Annotated, Any

from django.db.models import QuerySet
from msgspec import Meta
from rest_framework.request import Request

from mcp_pagination import PromptSource, ResourceSource, ToolSource, server
from project.characters.models import Brief, Character, SavedSearch
from project.characters.views import SavedSearchViewSet

server.register_site(include=["characters"])
server.register_admin(Brief, key="briefs", writes=["create", "update", "delete"])
server.register_view(SavedSearchViewSet, key="searches", writes=["create", "update", "delete"])


@server.register
class Characters(ResourceSource):
    """The named characters of Unicode."""

    model = Character
    uri = "unicode://characters/{code}"
    name = "{name}"
    description = "{glyph} U+{code:04X}"
    text = "{glyph} is {name}, U+{code:04X}, in the general category {category}."
    mime_type = "text/plain"
    orderings = {"code": ["code"], "name": ["name"], "category": ["category"]}
    search_fields = ["name"]
    filterset_fields = {"category": ["exact"], "code": ["gte", "lte"]}
    fields = ["code", "glyph", "name", "category"]

    def get_queryset(self, request: Request) -> QuerySet[Character]:
        return Character.objects.all()


@server.register
class Briefs(PromptSource):
    model = Brief
    notify = True
    name = "{slug}"
    description = "{summary}"
    text = "{body}"

    def get_queryset(self, request: Request) -> QuerySet[Brief]:
        return Brief.objects.filter(owner_id=request.user.pk)


@server.register
class SavedSearches(ToolSource):
    model = SavedSearch
    notify = True
    name = "saved_{slug}"
    description = "{summary}"
    input_schema_field = "schema"

    def get_queryset(self, request: Request) -> QuerySet[SavedSearch]:
        return SavedSearch.objects.filter(owner_id=request.user.pk)

    def describe(self, obj: SavedSearch) -> dict[str, Any]:
        return {"annotations": {"readOnlyHint": True}}

    def call(self, request: Request, obj: SavedSearch, arguments: dict[str, Any]) -> Any:
        matches = Character.objects.filter(name__icontains=obj.words).order_by("code")
        return {"characters": list(matches.values("glyph", "name")[: arguments.get("limit", 10)])}


@server.tool(annotations={"readOnlyHint": True})
def spell(request: Request, text: Annotated[str, Meta(max_length=200)]) -> list[str]:
    """Name each character of a text."""
    return [unicodedata.name(character, f"U+{ord(character):04X}") for character in text]


@server.paged_tool(fields=["code", "glyph", "name"])
def characters_between(request: Request, first: int, last: int) -> QuerySet[Character]:
    """List the named characters in a range of code points."""
    return Character.objects.filter(code__gte=first, code__lte=last)


@server.prompt
def lookalikes(request: Request, character: str) -> str:
    """Find the characters that could be mistaken for one."""
    return f"Use search_characters to find the characters that look like {character}."


@server.resource("unicode://about", mime_type="text/plain")
def about(request: Request) -> str:
    """Where the data comes from."""
    return f"Unicode {unicodedata.unidata_version}, from Python's unicodedata module."


@server.resource("unicode://categories/{category}")
def category(request: Request, category: str) -> dict[str, Any]:
    """How many named characters a general category has."""
    return {"category": category, "characters": Character.objects.filter(category=category).count()}
