from django.conf import settings
from django.urls import path

from mcp_pagination import server

urlpatterns = [path("mcp", server.urls)]

if settings.HAS_ADMIN:
    from django.contrib.admin import AdminSite

    from mcp_pagination.admin import ListPolicyAdmin
    from mcp_pagination.models import ListPolicy

    site = AdminSite("office")
    site.register(ListPolicy, ListPolicyAdmin)
    urlpatterns.append(path("office/", site.urls))
