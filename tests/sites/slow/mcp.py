import time

from django.contrib.auth.models import Group

from mcp_pagination import server


@server.tool
def write_slowly(request, name: str):
    Group.objects.create(name=name)
    time.sleep(2)
