"""Compatibility with host projects' settings, middleware and database routers."""

import gzip
import json
import os
import subprocess
import sys
from datetime import datetime

import pytest
from django.db import connection
from django.test import RequestFactory
from django.utils import timezone
from rest_framework.authtoken.models import Token
from rest_framework.views import APIView

from mcp_pagination import policies
from mcp_pagination.models import ListPolicy, StoredChunk
from tests.factories import ArticleFactory
from tests.helpers import (
    assert_rpc_error,
    build_legacy_request,
    post,
    set_policy,
    skip_unless_vendor,
)
from tests.library.models import Article, Tag


@pytest.fixture
def fetch_page(server, register_source, user):
    register_source(orderings={"by": ["published"]}, description="{body}")
    ArticleFactory.create_batch(3, owner=user, body="x" * 300)
    set_policy(page_size=2)
    auth_headers = {"Authorization": f"Bearer {Token.objects.create(user=user).key}"}

    def fetch_page(cursor=None, headers=None, **extra):
        return post(
            build_legacy_request("resources/list", cursor=cursor),
            headers=auth_headers | (headers or {}),
            **extra,
        )

    return fetch_page


def assert_two_pages(fetch_page, **options):
    first_page = fetch_page(**options).json()["result"]
    second_page = fetch_page(first_page["nextCursor"], **options).json()["result"]
    assert (len(first_page["resources"]), len(second_page["resources"])) == (2, 1)


def test_endpoint_works_with_login_required_middleware(fetch_page, settings):
    settings.MIDDLEWARE = [
        *settings.MIDDLEWARE,
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ]
    assert_two_pages(fetch_page)
    assert post(build_legacy_request("ping")).status_code == 401


@pytest.mark.parametrize("path", ["/mcp", "/mcp/"])
def test_endpoint_works_with_append_slash_and_csrf_checks(fetch_page, settings, path):
    settings.APPEND_SLASH = settings.DEBUG = True
    assert_two_pages(fetch_page, path=path)


def test_response_is_compressed_by_gzip_middleware(fetch_page, settings):
    settings.MIDDLEWARE = ["django.middleware.gzip.GZipMiddleware", *settings.MIDDLEWARE]
    content = fetch_page(headers={"Accept-Encoding": "gzip"}).content
    assert len(json.loads(gzip.decompress(content))["result"]["resources"]) == 2


def test_endpoint_works_under_script_prefix(fetch_page):
    assert_two_pages(fetch_page, SCRIPT_NAME="/site")


def test_origin_check_uses_headers_of_tls_terminating_proxy(fetch_page, settings):
    settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    settings.SECURE_SSL_REDIRECT = settings.USE_X_FORWARDED_HOST = True
    forwarded_headers = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "a.example.com"}
    assert_two_pages(fetch_page, headers=forwarded_headers | {"Origin": "https://a.example.com"})
    assert (
        fetch_page(headers=forwarded_headers | {"Origin": "http://a.example.com"}).status_code
        == 403
    )


def test_cursors_and_revocation_work_without_use_tz(fetch_page, settings):
    settings.USE_TZ = False
    Article.objects.update(published=datetime(2026, 10, 25, 2, 30))
    assert_two_pages(fetch_page)
    cursor = fetch_page().json()["result"]["nextCursor"]
    set_policy(revoked_at=timezone.now())
    assert fetch_page(cursor).json()["error"]["data"] == {"reason": "stale"}
    assert_two_pages(fetch_page)


def fail_if_called(*args, **kwargs):
    raise AssertionError("One of the project's DRF defaults was used.")


def test_endpoint_ignores_drf_renderers_parsers_and_exception_handler(
    fetch_page, settings, monkeypatch
):
    settings.REST_FRAMEWORK = {
        "EXCEPTION_HANDLER": f"{__name__}.fail_if_called",
        "UNAUTHENTICATED_USER": None,
    }
    # DRF copies these settings to its view when it is imported.
    monkeypatch.setattr(APIView, "renderer_classes", [fail_if_called])
    monkeypatch.setattr(APIView, "parser_classes", [fail_if_called])
    monkeypatch.setattr(APIView, "versioning_class", fail_if_called)
    monkeypatch.setattr(APIView, "content_negotiation_class", fail_if_called)
    with pytest.raises(AssertionError, match="DRF defaults"):
        APIView.as_view()(RequestFactory().post("/"))
    assert_two_pages(fetch_page)
    assert post(build_legacy_request("ping")).status_code == 401


@pytest.mark.django_db(transaction=True)
def test_failed_batch_entry_keeps_earlier_writes_under_atomic_requests(
    fetch_page, server, register_source, user, monkeypatch, client
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert_two_pages(fetch_page)
    server.tool(name="tag")(lambda request: Tag.objects.create(name="kept").name)
    broken_queryset = Article.objects.extra(where=["no_such_column = 1"])
    register_source(
        class_name="Broken", uri="broken://{id}", get_queryset=lambda *_: broken_queryset
    )
    batch = [
        build_legacy_request("tools/call", name="tag"),
        build_legacy_request("resources/read", uri="broken://1"),
    ]
    client.force_login(user)
    client.raise_request_exception = False
    assert ["error" in response for response in post(batch, client=client).json()] == [False, True]
    assert Tag.objects.exists()


class LaggingReplica:
    """Every read goes to a database that no write reaches."""

    def db_for_read(self, model, **hints):
        return "other"

    def db_for_write(self, model, **hints):
        return "default"


@pytest.mark.django_db(databases=["default", "other"])
def test_read_replica_serves_rows_but_not_policies_or_chunks(mcp_client, register_source, settings):
    Article.objects.using("other").bulk_create(Article(slug=f"{'x' * 200}{n}") for n in range(3))
    settings.DATABASE_ROUTERS = [LaggingReplica()]
    register_source(orderings={"by": ["slug"]}, get_queryset=lambda *_: Article.objects.all())
    set_policy(page_size=1)
    pages = list(mcp_client.pages("resources/list"))
    assert (len(pages), StoredChunk.objects.using("default").count()) == (3, 2)
    set_policy(revoked_at=timezone.now())
    with assert_rpc_error(reason="stale"):
        mcp_client.request("resources/list", cursor=pages[0]["nextCursor"])


def run_site_script(site, **environment):
    environment = os.environ | environment
    environment["DJANGO_SETTINGS_MODULE"] = f"tests.sites.{site}.settings"
    command = [sys.executable, "-m", f"tests.sites.{site}.run_checks"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@skip_unless_vendor("postgresql")
@pytest.mark.django_db(transaction=True)
def test_django_tenants_schemas_are_isolated():
    name = f"{connection.settings_dict['NAME']}_tenants"
    with connection.cursor() as cursor:
        cursor.execute(f"DROP DATABASE IF EXISTS {name}")
        cursor.execute(f"CREATE DATABASE {name}")
        try:
            report = run_site_script("tenants", TENANTS_DATABASE=name)
        finally:
            cursor.execute(f"DROP DATABASE {name} WITH (FORCE)")
    assert report == {
        "acme": {
            "pages": [["acme 0"], ["acme 1"]],
            "streamed": True,
            "command": 3,
            "pages counted": 6,
        },
        "globex": {
            "pages": [["globex 0", "globex 1"], ["globex 2"]],
            "streamed": True,
            "command": 3,
            "pages counted": 4,
        },
        "preview": {"own": True, "other": False, "refused": True, "schema afterwards": "acme 0"},
        "access token": {"acme": 200, "globex": 401},
    }


def search_path_middleware(get_response):
    """Sets `search_path` without setting any attribute on the request or the connection."""

    def middleware(request):
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT set_config('search_path', %s, true)", [request.headers["Schemas"]]
            )
        return get_response(request)

    return middleware


@skip_unless_vendor("postgresql")
def test_cached_policy_is_not_shared_between_callers(fetch_page, user, settings, monkeypatch):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.search_path_middleware"]
    monkeypatch.setattr(policies, "_CACHE_TTL_SECONDS", 3_600)
    table = ListPolicy._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE SCHEMA acme CREATE TABLE {table} (LIKE public.{table})")
    assert len(fetch_page(headers={"Schemas": "public"}).json()["result"]["resources"]) == 2
    other_response = post(
        build_legacy_request("resources/list"), user, headers={"Schemas": "acme, public"}
    )
    assert len(other_response.json()["result"]["resources"]) == 3


@pytest.mark.live
@pytest.mark.parametrize("admin", ["custom", "none"])
def test_site_works_with_custom_user_model_and_admin(admin):
    """These settings need a separate process. The script also sends a request before `migrate`."""
    assert run_site_script("custom", ADMIN=admin) == {
        "before migrate": "A table is missing. Run `manage.py migrate`.",
        "names": ["one", "two"],
        "search": ["two"],
        "admin": 200 if admin == "custom" else 404,
    }
