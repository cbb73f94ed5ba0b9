from django.contrib import admin
from django.contrib.auth.models import Group
from django.urls import path

from mcp_pagination import Progress, ResourceSource, server


@server.register
class Groups(ResourceSource):
    model, uri, name, text = Group, "groups://{id}", "{name}", "{name}"
    orderings = {"name": ["name"]}

    def get_queryset(self, request):
        return Group.objects.all()


@server.tool
def get_first_group(request, progress: Progress):
    return Group.objects.order_by("name")[0].name


urlpatterns = [path("mcp", server.urls), path("admin/", admin.site.urls)]
