import os
import signal
import time
from pathlib import Path

from django.contrib import admin
from django.contrib.contenttypes.models import ContentType
from django.core.signals import request_started
from django.db import transaction
from django.db.models import F
from django.dispatch import receiver
from django.urls import include, path
from rest_framework import routers, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from mcp_pagination import Progress, ToolSource, server
from tests.library.models import Note, Order, Tag
from tests.sites.races.hooks import delay_write, wait_for_release


@receiver(request_started)
def clear_content_type_cache(**kwargs):
    ContentType.objects.clear_cache()  # The tables are flushed between tests.


@server.tool(background=True)
def run_job(request, name: str, progress: Progress, writes_first: bool = False):
    """Reports progress until the test releases it, and creates a tag."""
    if writes_first:
        Tag.objects.create(name="first")
    directory = Path(os.environ["RACES_DIRECTORY"])
    (directory / f"{name}.started").touch()
    while not (directory / f"{name}.released").exists():
        progress(1, 4, "Waiting")
        time.sleep(0.02)
    return {"id": Tag.objects.create(name=request.user.username).pk}


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    fields = ["code", "status", "quantity", "tags"]
    actions = ["increment", "resave"]

    def save_model(self, *args):
        delay_write()
        super().save_model(*args)

    def increment(self, request, queryset):
        queryset.update(quantity=F("quantity") + 1)

    def resave(self, request, queryset):
        for order in queryset:
            order.quantity += 1
            delay_write()
            order.save()


class OrderSerializer(serializers.ModelSerializer):
    class Meta:
        model = Order
        fields = ["id", "code", "status", "quantity", "tags"]

    def update(self, *args):
        delay_write()
        return super().update(*args)


class OrderViewSet(viewsets.ModelViewSet):
    queryset = Order.objects.prefetch_related("tags").order_by("pk")
    serializer_class = OrderSerializer

    @action(["post"], detail=True)
    def resave(self, request, pk):
        order = Order.objects.get(pk=pk)
        order.quantity += 1
        delay_write()
        order.save()
        return Response(status=204)


server.register_site(include=[])
server.register_admin(
    Order, key="admin", writes=["create", "update", "delete", "increment", "resave"]
)
server.register_view(OrderViewSet, key="view", writes=["update", "delete", "resave"])


@server.tool(input_serializer=OrderSerializer, updates=lambda request: Order.objects.all())
def update_function(request, serializer):
    return {"id": serializer.save().pk}


@server.register
class Counters(ToolSource):
    model, name = Order, "resave_row_{id}"

    def get_queryset(self, request):
        return Order.objects.all()

    def call(self, request, order, arguments):
        order.quantity += 1
        delay_write()
        order.save()


@server.tool
def fail_after_commit(request):
    Tag.objects.create(name="before")
    transaction.on_commit(lambda: 1 / 0)
    transaction.on_commit(lambda: Tag.objects.create(name="after"))
    return "Saved."


@server.tool
def kill_worker_after_commit(request):
    Tag.objects.create(name="committed")
    transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))


@server.tool
def write_twice(request, should_fail: bool):
    Tag.objects.create(name="default")
    with transaction.atomic("other"):
        Tag.objects.using("other").create(name="other")
    if should_fail:
        raise Tag.DoesNotExist


@server.tool
def write_and_pause(request, name: str):
    Tag.objects.create(name=name)
    wait_for_release(name)


def wait_if_header_is_set(request):
    if name := request.headers.get("Pause-Permission"):
        wait_for_release(name)
    return True


@server.tool(has_permission=wait_if_header_is_set)
def write_if_permitted(request):
    Tag.objects.create(name="permitted")


@server.paged_tool(fields=["id"], page_size=5)
def find_notes(request, q: str):
    return Note.objects.order_by("text")


router = routers.SimpleRouter()
router.register("orders", OrderViewSet)
urlpatterns = [
    path("mcp", server.urls),
    path("admin/", admin.site.urls),
    path("api/", include(router.urls)),
]
