from django.urls import path

from mcp_pagination import server

urlpatterns = [path("mcp", server.urls)]
