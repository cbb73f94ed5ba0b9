"""This app's servers, one for each kind of work."""

from typing import Any

from django.contrib import admin
from django.db.models import F, QuerySet
from rest_framework.serializers import ModelSerializer
from rest_framework.viewsets import ModelViewSet

from benchmarks.site.models import Churn, Few, Foreign, Growing, Ledger, Receipt, Row, Wide
from mcp_pagination import McpRequest, PromptSource, ResourceSource, Server, ToolSource, Upstream

TOOLS = 1_000
SHORT_LIST = 20_000
READ_ONLY = {"readOnlyHint": True}
ORDERINGS = {
    "unique": ["id"],
    "four values": ["status", "id"],
    "mixed": ["status", "-updated", "id"],
    "nullable": ["score", "id"],
    "no index, two keys": ["shelf", "id"],
    "no index, three keys": ["shelf", "-updated", "id"],
}


def create_source(queryset: QuerySet[Any], kind: Any = ResourceSource, **overrides: Any) -> Any:
    attributes = {
        "model": queryset.model,
        "key": "rows",
        "uri": "bench://rows/{id}",
        "name": "{title}" if kind is ResourceSource else "row_{id}",
        "description": "{summary}",
        "text": "{summary}",
        "get_queryset": lambda self, request: queryset,
    }
    return type("Rows", (kind,), attributes | overrides)


def create_public_server(name: str) -> Server:
    return Server(name, authentication_classes=[], permission_classes=[])


def build_tenant_queryset(model: Any) -> Any:
    return lambda self, request: model.objects.filter(tenant=int(request.user.username))


class RowSerializer(ModelSerializer[Any]):
    class Meta:
        model = Row
        fields = ["id", "title", "summary"]


def add(request: McpRequest, a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def find(request: McpRequest, q: str = "") -> QuerySet[Row]:
    """Find rows by title."""
    return Row.objects.filter(title__icontains=q).order_by("id")


def find_by_shelf(request: McpRequest, q: str = "") -> QuerySet[Row]:
    """Find rows by title, in an order that no index has."""
    return find(request, q).order_by(*ORDERINGS["no index, three keys"])


def register_all_features(name: str, queryset: QuerySet[Any]) -> None:
    server = Server(name)
    server.register(
        create_source(
            queryset,
            search_fields=["title"],
            filterset_fields=["status"],
            fields=["status", "score"],
        )
    )
    server.register(create_source(queryset, PromptSource))
    server.register(
        create_source(queryset, ToolSource, call=lambda self, request, obj, arguments: obj.title)
    )
    server.tool(add, annotations=READ_ONLY)
    admin.site.register(queryset.model, list_display=["title", "status"], list_filter=["status"])
    server.register_admin(queryset.model, key="admin", writes=["update"])
    view = type("View", (ModelViewSet,), {"queryset": queryset, "serializer_class": RowSerializer})
    server.register_view(view, key="view", writes=["update"])
    server.paged_tool(name="by_fields", fields=["id", "title", "summary"])(lambda request: queryset)
    server.paged_tool(name="by_serializer", serializer=RowSerializer)(lambda request: queryset)
    long = {"key": "long", "uri": "bench://long/{id}", "listed": False, "search_fields": ["title"]}
    server.register(
        create_source(queryset, read=lambda self, request, obj: obj.summary * 20_000, **long)
    )

    @server.paged_tool(fields=["id", "title", "summary"])
    def fetch_upstream(request: McpRequest, upstream: Upstream) -> Any:
        """The table stands in for another service."""
        after = queryset.filter(id__gt=upstream.token or 0).order_by("id")
        items = list(after.values("id", "title", "summary")[: upstream.size])
        return upstream.page(items, next=items[-1]["id"] if len(items) == upstream.size else None)


Server("signed").register(
    create_source(Row.objects.all(), orderings=ORDERINGS, stable_fields="__all__")
)
Server("snapshot").register(create_source(Row.objects.all(), orderings=ORDERINGS))
Server("hundred").register(create_source(Row.objects.all()))
create_public_server("open").register(create_source(Row.objects.all()))
create_public_server("short").register(create_source(Row.objects.filter(id__lte=SHORT_LIST)))
create_public_server("search").paged_tool(fields=["id", "title", "summary"])(find)
create_public_server("shelves").paged_tool(name="find", fields=["id", "title", "summary"])(
    find_by_shelf
)
create_public_server("calculator").tool(add, annotations=READ_ONLY)
toolbox = create_public_server("toolbox")
toolbox.tool(add)
for number in range(TOOLS):
    toolbox.tool(name=f"tool_{number:04}")(add)

newest = {"newest": ["-updated", "-id"]}
Server("tenant").register(
    create_source(
        Row.objects.all(),
        orderings=newest,
        stable_fields=["updated"],
        get_queryset=build_tenant_queryset(Row),
    )
)
edited = {"by last edit": ["updated", "id"]}
churn = Server("churn")
churn.register(
    create_source(
        Churn.objects.all(),
        name="{tenant}",
        orderings=edited,
        get_queryset=build_tenant_queryset(Churn),
    )
)


@admin.register(Ledger)
class LedgerAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    actions = ["increment"]

    def increment(self, request: Any, queryset: QuerySet[Ledger]) -> None:
        queryset.update(by_action=F("by_action") + 1)


class LedgerSerializer(ModelSerializer[Ledger]):
    class Meta:
        model = Ledger
        fields = "__all__"


class LedgerViewSet(ModelViewSet[Ledger]):
    queryset = Ledger.objects.all()
    serializer_class = LedgerSerializer


churn.register_admin(Ledger, key="admin", writes=["update", "increment"])
admin.site.register(Receipt)
churn.register_site(include=[Receipt._meta.label], writes={Receipt._meta.label: ["create"]})
churn.register_view(LedgerViewSet, key="view", writes=["update"])


@churn.tool(input_serializer=LedgerSerializer, updates=lambda request: Ledger.objects.all())
def update_function(request: McpRequest, serializer: LedgerSerializer) -> None:
    """Update a ledger."""
    serializer.save()


for label, model in {"few": Few, "million": Row, "wide": Wide, "foreign": Foreign}.items():
    register_all_features(label, model._default_manager.all())
Server("records").register_site(include=[Row._meta.label])
Server("growing").register(create_source(Growing.objects.all()))
Server("growing-described").register(
    create_source(
        Growing.objects.all(), description=None, describe=lambda self, o: {"size": len(o.summary)}
    )
)
Server("described").register(
    create_source(Row.objects.all(), describe=lambda self, obj: {"size": len(obj.summary)})
)
many = Server("many")
for number in range(200):
    many.register(
        create_source(Few.objects.all(), key=f"s{number}", uri=f"bench://s{number}/{{id}}")
    )
