from django.contrib import admin
from django.contrib.staticfiles.views import serve
from django.urls import include, path
from django.views.generic import TemplateView
from rest_framework.routers import SimpleRouter

from mcp_pagination import server
from project.characters.views import SavedSearchViewSet

api = SimpleRouter()
api.register("searches", SavedSearchViewSet, basename="search")

urlpatterns = [
    path("", TemplateView.as_view(template_name="home.html")),
    path("admin/", admin.site.urls),
    path("api/", include(api.urls)),
    path("mcp", server.urls),
    # So that the demo needs no collectstatic. A real site serves these from its web server.
    path("static/<path:path>", serve, {"insecure": True}),
]
