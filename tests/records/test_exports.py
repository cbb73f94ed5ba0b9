"""Exports: their rows, their formats, and when their links stop working."""

import csv
import json
import threading
from io import StringIO
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.test import AsyncClient
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication
from rest_framework.authtoken.models import Token

from mcp_pagination.models import AccessToken, Switch
from mcp_pagination.records import exports
from mcp_pagination.subrequests.dispatch import EndpointUnreachable
from tests.helpers import build_token_headers
from tests.records.helpers import RecordClient
from tests.records.models import Sale, Tag
from tests.records.store import create_rows

thread_state = threading.local()


def tenant_middleware(get_response):
    def middleware(request):
        thread_state.tenant = request.headers.get("X-Tenant", "root")
        try:
            return get_response(request)
        finally:
            thread_state.tenant = None

    return middleware


def get_no_tenant(request):
    return None


@pytest.fixture(autouse=True)
def _use_small_pages(monkeypatch):
    monkeypatch.setitem(exports._PAGE_LIMITS, "page_size", 2)


def get_url(mcp_client, model=Tag, **arguments):
    return mcp_client.call("export_records", model, **arguments)["url"]


def read_csv(response):
    return list(csv.reader(StringIO(response.getvalue().decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("interface", ["wsgi", "wsgi, unstreamed", "asgi"])
def test_export_has_the_rows_of_the_same_search(
    register_store, mcp_client, client, settings, interface
):
    async def download(url):
        response = await AsyncClient().get(url.removeprefix("https://testserver"))
        return response, b"".join([chunk async for chunk in response.streaming_content])

    settings.MCP_PAGINATION = {"STREAM_UNDER_WSGI": interface == "wsgi"}
    register_store()
    create_rows(1)
    arguments = {
        "filters": '{"status": "p"}',
        "ordering": ["-total"],
        "fields": "total, customer, customer__name",
    }
    result = mcp_client.call_tool(
        "export_records", {"model": "sale", "format": "jsonl", **arguments}
    )
    url = result["structuredContent"]["url"]
    assert (result["content"][1]["type"], result["content"][1]["uri"]) == ("resource_link", url)
    response, body = (
        async_to_sync(download)(url)
        if interface == "asgi"
        else (each := client.get(url), each.getvalue())
    )
    expected = mcp_client.search(Sale, **arguments)
    assert (list(map(json.loads, body.splitlines())), len(expected) > 4) == (expected, True)
    assert response["Cache-Control"] == "no-store"
    assert response["Content-Disposition"] == 'attachment; filename="records.Sale.jsonl"'


def test_csv_runs_no_formula_and_keeps_negative_numbers(register_store, mcp_client, client):
    register_store()
    formulas = ["=1+1", "+49 30", "-2+3", "@SUM(A1)", "\t=1", " =1", "\uff1d1"]
    texts = ['a "b",\nc', "é😀", "a;=1"]
    Sale.objects.bulk_create(Sale(name=name, total="-5.25") for name in formulas + texts)
    url = get_url(mcp_client, Sale, fields=["name", "total", "placed"], ordering="id")
    assert client.get(url).getvalue().startswith(b"\xef\xbb\xbf")
    header, *rows = read_csv(client.get(url))
    assert header == ["id", "name", "total", "placed"]
    assert [row[1:] for row in rows] == [
        [name, "-5.25", ""] for name in [*(f"'{text}" for text in formulas), *texts]
    ]


def test_invalid_arguments_are_rejected_by_the_tool(register_store, mcp_client):
    register_store()
    for arguments, expected in [
        ({"fields": ["margin"]}, "margin"),
        ({"format": "xlsx"}, "jsonl"),
        ({"filters": {"id__in": [pow(7, n, 2**31) for n in range(900)]}}, "too long for a link"),
    ]:
        assert expected in mcp_client.get_error("export_records", Sale, **arguments)


@pytest.mark.parametrize(
    "revoke",
    [
        lambda users: users.update(is_active=False),
        lambda users: users.update(is_superuser=False),
        lambda users: (
            AccessToken.objects.update(revoked_at=timezone.now()),
            Token.objects.all().delete(),
        ),
        lambda users: Switch.objects.create(key="site/model/records.Tag"),
        lambda users: Switch.objects.create(key="site/tool/export_records"),
    ],
)
@pytest.mark.parametrize("kind", ["access token", "DRF token"])
def test_link_stops_working_with_the_callers_access(
    register_store, server, user, client, revoke, kind
):
    register_store()
    is_drf_token = kind == "DRF token"
    headers = (
        {"Authorization": f"Bearer {Token.objects.create(user=user)}"}
        if is_drf_token
        else build_token_headers(user)
    )
    url = get_url(RecordClient(server=server, headers=headers))
    export = exports.Export.decrypt(url.partition("=")[2], "site")
    assert headers["Authorization"][7:] not in repr(export)
    assert read_csv(client.get(url)) == [["id", "label"]]
    revoke(type(user).objects.filter(pk=user.pk))
    assert client.get(url).status_code == 403


def test_link_expires_and_is_not_logged(register_store, mcp_client, client, monkeypatch, caplog):
    register_store()
    url, now = get_url(mcp_client), exports.time.time()
    assert client.get(url[:-2]).status_code == 410
    monkeypatch.setattr(exports, "time", SimpleNamespace(time=lambda: now + 901))
    assert client.get(url).status_code == 410
    assert [record.request.get_full_path() for record in caplog.records] == ["/mcp", "/mcp"]


def test_failure_midway_does_not_look_complete(register_store, mcp_client, client, user):
    register_store()
    Tag.objects.bulk_create(Tag(name="a") for _ in range(5))
    chunks = iter(client.get(get_url(mcp_client)).streaming_content)
    type(user).objects.update(is_active=False)
    assert b"this file is incomplete" in [next(chunks) for _ in range(3)][-1]
    with pytest.raises(EndpointUnreachable):
        next(chunks)


def test_export_runs_in_the_callers_tenant(register_store, server, user, client, settings):
    settings.MIDDLEWARE = [f"{__name__}.tenant_middleware", *settings.MIDDLEWARE]
    register_store(
        {Tag: {"get_queryset": lambda *args: Tag.objects.filter(name=thread_state.tenant)}}
    )
    Tag.objects.bulk_create(Tag(name=name) for name in ["root", "acme", "globex"] * 3)
    url = get_url(RecordClient(user, server=server, headers={"X-Tenant": "acme"}))
    rows = read_csv(client.get(url, headers={"X-Tenant": "globex"}))
    assert [row[1] for row in rows[1:]] == ["acme"] * 3


def test_projects_own_authentication_needs_a_declared_tenant(
    register_store, server, user, settings
):
    class OwnAuthentication(BaseAuthentication):
        def authenticate(self, request):
            return user, None

    register_store()
    settings.MCP_PAGINATION = {"AUTHENTICATION_CLASSES": [OwnAuthentication]}
    assert "CURSOR_SCOPE" in RecordClient(server=server).get_error("export_records", Tag)
    settings.MCP_PAGINATION = settings.MCP_PAGINATION | {
        "CURSOR_SCOPE": f"{__name__}.get_no_tenant"
    }
    assert get_url(RecordClient(server=server))
