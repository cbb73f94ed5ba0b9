"""Exercises a django-tenants site, and prints the results as JSON."""

import json
from contextlib import suppress
from io import StringIO
from threading import Thread

import django
from django.core.management import CommandError, call_command
from django.db import connection
from django.test import Client as Browser


def run_checks():
    from django.contrib.auth.models import Group, User
    from django_tenants.utils import tenant_context
    from rest_framework.authtoken.models import Token

    from mcp_pagination import policies
    from mcp_pagination.models import ListPolicy, Usage
    from mcp_pagination.usage.buffer import usage_buffer
    from tests.sites.tenants.models import Customer, Domain

    with connection.schema_editor() as editor:
        editor.create_model(Customer)
        editor.create_model(Domain)
    browsers = {}
    for page_size, name in enumerate(["acme", "globex"], start=1):
        (tenant := Customer(schema_name=name)).save(verbosity=0)
        Domain.objects.create(tenant=tenant, domain=f"{name}.example.com")
        with tenant_context(tenant):
            user = User.objects.create_superuser("admin", password="the same")
            Token.objects.create(user=user, key="k")
            Group.objects.bulk_create(Group(name=f"{name} {index}") for index in range(3))
            ListPolicy.objects.create(list_name="resources/list", page_size=page_size)
            browsers[name] = Browser(headers={"Host": f"{name}.example.com"})
            browsers[name].force_login(user)
    policies._CACHE_TTL_SECONDS = 3_600

    def post_to_tenant(name, method, /, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"Host": f"{name}.example.com", "Authorization": "Bearer k"}
        headers["Accept"] = "text/event-stream"
        return Browser().post("/mcp", body, "application/json", headers=headers)

    results = {}
    for name in browsers:
        first_page = post_to_tenant(name, "resources/list").json()["result"]
        second_page = post_to_tenant(
            name, "resources/list", cursor=first_page["nextCursor"]
        ).json()["result"]
        stream = post_to_tenant(
            name, "tools/call", name="get_first_group", _meta={"progressToken": 1}
        )
        options = {"user": "admin", "host": f"{name}.example.com", "verbosity": 0}
        call_command("mcp_list", "resources", stdout=(output := StringIO()), **options)
        results[name] = {
            "pages": [
                [item["name"] for item in page["resources"]] for page in (first_page, second_page)
            ],
            "streamed": f'"{name} 0"' in b"".join(stream.streaming_content).decode(),
            "command": output.getvalue().count(name),
        }
    post_to_tenant("acme", "resources/list")
    (writer := Thread(target=usage_buffer.flush_all)).start()
    writer.join()
    for customer in Customer.objects.all():
        with tenant_context(customer):
            usage_rows = Usage.objects.filter(span="day", by="", item="default/list/resources/list")
            results[customer.schema_name]["pages counted"] = sum(row.calls for row in usage_rows)
    with tenant_context(tenant), suppress(CommandError):
        call_command("mcp_list", "resources", user="admin", host="acme.example.com")
        results["a command left the schema that it was called in"] = True
    policy_url = "/admin/mcp_pagination/listpolicy/default/resources/list/change/"
    same_tenant_html = browsers["acme"].post(policy_url, {"_preview": "1"}).text
    other_tenant_response = browsers["acme"].post(
        policy_url, {"_preview": "1", "preview-host": "globex.example.com"}
    )
    results["preview"] = {
        "own": "acme 2" in same_tenant_html,
        "other": "globex 0" in other_tenant_response.text,
        "refused": "you are not one of them" in other_tenant_response.text,
        "schema afterwards": Group.objects.order_by("name")[0].name,
    }
    with tenant_context(Customer.objects.get(schema_name="acme")):
        call_command("mcp_create_token", "admin", stdout=(output := StringIO()))
    headers = {"Authorization": f"Bearer {output.getvalue().splitlines()[-1]}"}
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    results["access token"] = {
        name: Browser()
        .post("/mcp", ping, "application/json", headers=headers | {"Host": f"{name}.example.com"})
        .status_code
        for name in browsers
    }
    return results


if __name__ == "__main__":
    django.setup()
    print(json.dumps(run_checks()))
