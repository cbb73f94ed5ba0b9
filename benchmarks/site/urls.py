import os

from django.contrib import admin
from django.urls import include, path

from mcp_pagination.servers import SERVERS

# A worker serves one endpoint where that is named, so that all pay the same for routing.
if os.environ.get("PEER"):
    urlpatterns = [path("", include("benchmarks.site.django_peers"))]
elif name := os.environ.get("SERVER"):
    urlpatterns = [path(name, SERVERS[name].urls), path("admin/", admin.site.urls)]
else:
    urlpatterns = [path(name, server.urls) for name, server in SERVERS.items()]
    urlpatterns.append(path("admin/", admin.site.urls))
