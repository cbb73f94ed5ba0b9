"""Exercises a site with a custom user model, and prints the results as JSON."""

import json
import sys

import django
from django.core.management import call_command
from django.test import Client as Browser


def run_checks():
    from mcp_pagination.models import ListPolicy
    from mcp_pagination.testing import Client, McpError
    from tests.sites.custom.models import Member

    results = {}
    member = Member(handle="one", is_superuser=True)
    try:
        Client(member, raise_request_exception=False).list_all("resources/list")
    except McpError as error:
        results["before migrate"] = error.message
    call_command("check", fail_level="WARNING", verbosity=0, stdout=sys.stderr)
    call_command("migrate", run_syncdb=True, verbosity=0)
    member.save()
    Member.objects.create(handle="two")
    ListPolicy.objects.create(list_name="resources/list", page_size=1)
    client = Client(member)
    results["names"] = [item["name"] for item in client.list_all("resources/list")]
    results["search"] = [
        item["name"] for item in client.list_all("tool:search_members", query="tw")
    ]
    browser = Browser()
    browser.force_login(member)
    policy_url = "/office/mcp_pagination/listpolicy/default/resources/list/change/"
    results["admin"] = browser.post(
        policy_url, {"_preview": "1", "preview-user": "two"}
    ).status_code
    return results


if __name__ == "__main__":
    django.setup()
    print(json.dumps(run_checks()))
