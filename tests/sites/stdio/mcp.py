import os
import time

from django.db import connection

from mcp_pagination import Progress, server
from tests.library.models import Tag

print("noise at start-up")


@server.tool(name="noisy")
def write_to_stdout(request):
    print("noise from print", flush=True)
    os.system("echo noise from a child")
    return request.user.username


@server.tool(name="endless")
def report_progress_repeatedly(request, progress: Progress):
    Tag.objects.create(name="partial")
    for step in range(2_000):
        progress(step)
        time.sleep(0.01)


@server.tool(name="stuck")
def write_and_block(request):
    Tag.objects.create(name="partial")
    time.sleep(600)


@server.tool(name="connection_id")
def get_connection_id(request):
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT {'CONNECTION_ID' if connection.vendor == 'mysql' else 'pg_backend_pid'}()"
        )
        return cursor.fetchone()[0]
