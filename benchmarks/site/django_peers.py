"""The peers that are Django views. PEER names the one to serve."""

import os
from pathlib import Path
from typing import Any

import msgspec
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from django_mcpz.server import MCPServer, public
from rest_framework import generics, pagination, serializers
from rest_framework.authentication import TokenAuthentication
from rest_framework.renderers import JSONRenderer

from benchmarks.site.mcp import ORDERINGS, TOOLS, RowSerializer
from benchmarks.site.models import Row

PAGE_SIZE = int(os.environ.get("PAGE_SIZE", 1_000))


class Item(msgspec.Struct, gc=False):
    uri: str
    name: str
    description: str


@csrf_exempt
def serve_raw_page(request: HttpRequest) -> HttpResponse:
    """The minimum work: no protocol rules, no encryption, no byte budget, no ORM."""
    if authorization := request.META.get("HTTP_AUTHORIZATION"):
        TokenAuthentication().authenticate_credentials(authorization.split()[1])
    message = msgspec.json.decode(request.body)
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT id, title, summary FROM site_row WHERE id > %s ORDER BY id LIMIT %s",
            [int(message["params"].get("cursor", 0)), PAGE_SIZE + 1],
        )
        rows = cursor.fetchall()[:PAGE_SIZE]
    items = [Item(f"bench://rows/{pk}", title, summary) for pk, title, summary in rows]
    result = {"resources": items, "nextCursor": str(rows[-1][0])}
    reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
    return HttpResponse(msgspec.json.encode(reply), content_type="application/json")


class ResourceSerializer(serializers.ModelSerializer[Row]):
    uri = serializers.SerializerMethodField()
    name = serializers.CharField(source="title")
    description = serializers.CharField(source="summary")

    class Meta:
        model = Row
        fields = ["uri", "name", "description"]

    def get_uri(self, row: Row) -> str:
        return f"bench://rows/{row.pk}"


class ByKey(pagination.CursorPagination):
    ordering = "id"
    page_size = PAGE_SIZE


class DrfList(generics.ListAPIView[Row]):
    queryset = Row.objects.only("title", "summary")
    serializer_class = ResourceSerializer
    pagination_class = ByKey
    authentication_classes = permission_classes = ()
    renderer_classes = [JSONRenderer]


class Pair(msgspec.Struct):
    a: int
    b: int


class Sum(msgspec.Struct):
    result: int


@csrf_exempt
def serve_raw_add(request: HttpRequest) -> HttpResponse:
    message = msgspec.json.decode(request.body)
    result = {"structuredContent": {"result": sum(message["params"]["arguments"].values())}}
    reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
    return HttpResponse(msgspec.json.encode(reply), content_type="application/json")


def create_mcpz_view(tools: int) -> Any:
    def add(request: HttpRequest, params: Pair) -> Sum:
        return Sum(params.a + params.b)

    server = MCPServer(name="peer", version="1", auth=public)
    for name in ["add", *(f"tool_{number:04}" for number in range(tools))]:
        server.tool(name=name, description="Add two integers.")(add)
    return server


def create_drf_mcp_urls() -> Any:
    from rest_framework.permissions import AllowAny
    from rest_framework_mcp import MCPServer
    from rest_framework_mcp.auth.backends.allow_any_backend import AllowAnyBackend
    from rest_framework_services import SelectorKind, SelectorSpec

    def find(*, q: str = "") -> Any:
        order = ORDERINGS[os.environ.get("ORDERING", "unique")]
        return Row.objects.filter(title__icontains=q).only("title", "summary").order_by(*order)

    class Query(serializers.Serializer[Any]):
        q = serializers.CharField(required=False)

    server = MCPServer(name="peer", auth_backend=AllowAnyBackend())
    spec: Any = SelectorSpec(
        kind=SelectorKind.LIST,
        selector=find,
        output_serializer=RowSerializer,
        permission_classes=[AllowAny],
    )
    server.register_selector_tool(
        name="find", description="Find rows.", spec=spec, input_serializer=Query, paginate=True
    )
    return server.urls


def create_admin_mcp_view() -> Any:
    from django_admin_mcp import MCPAdminMixin, views
    from django_admin_mcp.models import MCPToken

    call_command("migrate", "django_admin_mcp", verbosity=0)
    token = MCPToken.objects.create(name="benchmark", user=User.objects.get(username="0"))
    token.permissions.set(Permission.objects.filter(codename="view_row"))
    Path(os.environ["TOKEN_FILE"]).write_text(token.get_plaintext_token())
    admin_class = type(admin.site.get_model_admin(Row))
    admin.site.unregister(Row)
    admin.site.register(
        Row, type("Admin", (MCPAdminMixin, admin_class), {"mcp_expose": True, "ordering": ["-id"]})
    )
    return views.mcp_endpoint


VIEWS: dict[str, Any] = {
    "floor": lambda: serve_raw_page,
    "floor-of-add": lambda: serve_raw_add,
    "drf": DrfList.as_view,
    "mcpz": lambda: create_mcpz_view(0),
    "mcpz-toolbox": lambda: create_mcpz_view(TOOLS),
    "drf-mcp": create_drf_mcp_urls,
    "admin-mcp": create_admin_mcp_view,
}
urlpatterns = [path("mcp", VIEWS[os.environ["PEER"]]())]
