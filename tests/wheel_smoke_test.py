"""Run by .ci/wheel in an empty directory. Creates a project from the README and tests it."""

import re
import subprocess
import sys
from pathlib import Path

MODELS = """
from django.conf import settings
from django.db import models

class Article(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    title = models.CharField(max_length=100)
    summary = models.TextField()
    body = models.TextField()

class Order(models.Model):
    code = models.CharField(max_length=20)
"""
ADMIN = """
from news.models import Order

admin.site.register(Order, list_display=["code"], search_fields=["code"])
"""
VIEWS = """
from rest_framework import decorators, response, serializers, viewsets
from news.models import Order

class OrderSerializer(serializers.ModelSerializer):
    class Meta:
        model = Order
        fields = ["id", "code"]

class OrderViewSet(viewsets.ModelViewSet):
    queryset = Order.objects.order_by("id")
    serializer_class = OrderSerializer

    @decorators.action(detail=True, methods=["post"])
    def cancel(self, request, pk):
        self.get_object().delete()
        return response.Response(status=204)
"""
TESTS = """
from django.contrib.auth.models import User
from django.contrib.staticfiles import finders
from django.core.management import call_command
from django.test import TestCase
from io import StringIO

from mcp_pagination.testing import Client
from news.models import Article, Order

class SmokeTests(TestCase):
    def test_admin_and_view_tools_read_and_write(self):
        mcp = Client(User.objects.create_superuser("operator"))
        order = Order.objects.create(code="a1")
        mcp.call_tool("update_my_orders", {"id": order.pk, "code": "b2"})
        for tool in ("search_order", "search_my_orders"):
            self.assertEqual([row["code"] for row in mcp.list_all(f"tool:{tool}")], ["b2"])
        rows = mcp.list_all("tool:search_records", model="news.Order", filters={"code": "b2"})
        self.assertEqual(rows, [[order.pk, "b2"]])
        mcp.call_tool("cancel_my_orders", {"id": order.pk})
        self.assertFalse(Order.objects.exists())

    def test_admin_policy_paginates_list_and_token_authenticates(self):
        user = User.objects.create_superuser("operator")
        Article.objects.bulk_create(Article(owner=user, title=str(n)) for n in range(5))
        self.client.force_login(user)
        url = "/admin/mcp_pagination/listpolicy/default/resources/list/change/"
        self.assertContains(self.client.post(url, {"page_size": "2", "_preview": "1"}), "3 pages")
        self.client.post(url, {"page_size": "2"})
        self.assertEqual(len(list(Client(user).pages("resources/list"))), 3)
        self.assertEqual(len(Client(user).list_all("tool:search_articles", query="3")), 1)
        self.assertTrue(finders.find("mcp_pagination/admin.css"))
        self.client.logout()
        call_command("mcp_create_token", "operator", stdout=(output := StringIO()))
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        headers = {"Authorization": f"Bearer {output.getvalue().split()[-1]}"}
        response = self.client.post("/mcp", ping, "application/json", headers=headers)
        self.assertContains(response, "result")
"""


def run_python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, cwd="project")


def append_to_file(relative_path, text):
    with open(Path("project", relative_path), "a") as file:
        file.write(text)


if __name__ == "__main__":
    Path("project").mkdir()
    run_python("-m", "django", "startproject", "mysite", ".")
    run_python("manage.py", "startapp", "news")
    append_to_file("mysite/settings.py", 'INSTALLED_APPS += ["news"]\n')
    append_to_file("news/models.py", MODELS)
    append_to_file("news/admin.py", ADMIN)
    append_to_file("news/views.py", VIEWS)
    append_to_file("news/tests.py", TESTS)
    readme = Path(sys.argv[1]).read_text(encoding="utf-8")
    for relative_path, code in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", readme, re.DOTALL):
        append_to_file(relative_path, code)
    run_python("manage.py", "makemigrations", "news", "--verbosity", "0")
    run_python("manage.py", "migrate", "--verbosity", "0")
    run_python("manage.py", "check", "--fail-level", "WARNING")
    run_python("manage.py", "test")
