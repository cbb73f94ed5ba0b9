import pytest

from mcp_pagination import Upstream
from mcp_pagination.testing import Client
from tests.factories import ArticleFactory, UserFactory
from tests.library.models import Article


@pytest.fixture
def call_tool(server, register_source):
    """Registers the tools of every release. Recorded cursors depend on their definitions.

    Add tools if necessary, but do not rename or change these.
    """
    orderings = {
        "keyset": lambda queryset: queryset.order_by("status", "-title"),
        "offset": lambda queryset: queryset.order_by("id")[:10],
        "stored": lambda queryset: queryset.order_by("slug"),
        "by id": lambda queryset: queryset.order_by("-id"),
        "a list": lambda queryset: list(queryset.order_by("id")),
    }

    def find(request, kind: str):
        return orderings[kind](Article.objects.all())

    def relay(request, upstream: Upstream, kind: str):
        start, padding = upstream.token or (0, "x" * (300 if kind == "a long token" else 0))
        return upstream.page([{"id": start}, {"id": start + 1}], next=[start + 2, padding])

    def note(request, id: int, text: str):
        server.notify("tools")

    server.paged_tool(fields=["id"])(find)
    server.paged_tool(fields=["id"], page_size=2)(relay)
    server.tool(note, log_arguments=["text"])
    register_source(
        search_fields=["title"], get_queryset=lambda self, request: Article.objects.all()
    )
    for pk in range(1, 6):
        ArticleFactory(pk=pk, status=pk // 3, title=str(9 - pk), slug=f"{'x' * 200}{pk}")
    Article.objects.filter(pk=1).update(body="".join(map(str, range(12_000))))
    client = Client(UserFactory(pk=1), server=server)
    return client.call_tool
