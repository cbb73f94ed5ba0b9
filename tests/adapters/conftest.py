import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.urls import path

from mcp_pagination.testing import Client
from tests.factories import UserFactory


@pytest.fixture
def site(server, set_urlpatterns):
    site = admin.AdminSite(name="shop")
    site.mount = lambda: set_urlpatterns(path("mcp", server.urls), path("shop/", site.urls))
    return site


@pytest.fixture
def staff(server):
    """Returns a factory that creates a staff user with permissions, and an MCP client for it."""

    def create_staff(*codenames, **attributes):
        user = UserFactory(**{"is_staff": True} | attributes)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return user, Client(user, server=server)

    return create_staff
