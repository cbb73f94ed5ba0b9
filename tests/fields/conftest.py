import pytest
from django.contrib import admin
from django.urls import include, path
from django_countries.serializers import CountryFieldMixin
from rest_framework import routers, serializers, viewsets
from taggit.serializers import TaggitSerializer, TagListSerializerField
from timezone_field.rest_framework import TimeZoneSerializerField

from mcp_pagination.testing import Client
from tests.factories import UserFactory
from tests.fields.models import Member, Record


class RecordSerializer(TaggitSerializer, CountryFieldMixin, serializers.ModelSerializer):
    tags = TagListSerializerField(required=False)
    zone = TimeZoneSerializerField(required=False)

    class Meta:
        model = Record
        fields = "__all__"


@pytest.fixture(autouse=True)
def _use_memory_storage(settings):
    storage = {"BACKEND": "django.core.files.storage.InMemoryStorage"}
    settings.STORAGES = settings.STORAGES | {"default": storage}


@pytest.fixture
def mcp_client(server):
    return Client(UserFactory(is_staff=True, is_superuser=True), server=server)


@pytest.fixture
def members(db):
    """Each one's number is the other's primary key."""
    ada = Member.objects.create(pk=1, number=2, name="Ada")
    return ada, Member.objects.create(pk=2, number=1, name="Bob")


@pytest.fixture
def register_admin(server, set_urlpatterns):
    """Registers an admin with the key "admin". Keyword arguments are its attributes."""

    def register_admin(model=Record, writes=("create", "update"), **attributes):
        site = admin.AdminSite(name="fields")
        site.register(model, type("Admin", (admin.ModelAdmin,), attributes))
        server.register_admin(model, key="admin", site=site, writes=writes)
        set_urlpatterns(path("mcp", server.urls), path("fields/", site.urls))

    return register_admin


@pytest.fixture
def register_view(server, set_urlpatterns):
    """Registers a viewset with the key "view". Keyword arguments are its attributes."""

    def register_view(serializer_class=RecordSerializer, options=None, **attributes):
        queryset = serializer_class.Meta.model.objects.order_by("pk")
        attributes |= {"queryset": queryset, "serializer_class": serializer_class}
        view, router = type("View", (viewsets.ModelViewSet,), attributes), routers.SimpleRouter()
        router.register("rows", view)
        set_urlpatterns(path("mcp", server.urls), path("api/", include(router.urls)))
        server.register_view(
            view, **{"key": "view", "writes": ["create", "update"]} | (options or {})
        )

    return register_view


@pytest.fixture(params=["admin", "view"])
def key(request):
    """Registers `Record` through an admin or through a view, and returns the tools' key."""
    request.getfixturevalue(f"register_{request.param}")()
    return request.param
