"""Access tokens: their pages, their command, their authentication, and the rate limit."""

import json
import re
import shlex
import tomllib
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Permission
from django.core.management import CommandError
from django.urls import path
from django.utils import timezone
from rest_framework.response import Response
from rest_framework.views import APIView

from mcp_pagination import PromptSource, Server
from mcp_pagination.models import AccessToken, Call
from mcp_pagination.tokens import AccessTokenAuthentication
from mcp_pagination.transports.http import rate_limit
from tests.admin.pages import CALLS, TOKENS, USAGE, get_page_text
from tests.factories import UserFactory
from tests.helpers import build_legacy_request, build_token_headers, post

FORM_DATA = {"name": "laptop", "server": "site", "expires": "90d"}


def get_ping_status(headers, path="/mcp"):
    return post(build_legacy_request("ping"), headers=headers, path=path).status_code


def create_staff(*codenames, **fields):
    user = UserFactory(is_staff=True, **fields)
    user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
    return user


def test_staff_create_use_and_revoke_their_own_token(client, admin_client, server):
    server.tool(name="write")(lambda request: "done")
    client.force_login(create_staff())
    data = FORM_DATA | {"name": "<b>laptop", "allows_writes": "on", "only": "write"}
    response = client.post(f"{TOKENS}add/", data)
    secret, url = response.context["secret"], "http://testserver/mcp"
    headers = {"Authorization": f"Bearer {secret}"}
    command, *json_texts, toml_text = response.context["configurations"].values()
    assert shlex.split(command)[-3:] == [url, "--header", f"Authorization: Bearer {secret}"]
    assert tomllib.loads(toml_text) == {
        "mcp_servers": {"site": {"url": url, "http_headers": headers}}
    }
    for text in json_texts:
        (servers,) = json.loads(text).values()
        assert (servers["site"]["headers"], url in servers["site"].values()) == (headers, True)
    assert "no-store" in response["Cache-Control"]
    assert "already has a token of that name" in get_page_text(client.post(f"{TOKENS}add/", data))
    assert secret[6:] not in str(list(AccessToken.objects.values())) + client.get(TOKENS).text
    assert re.search("may write only write .* Never", get_page_text(client.get(TOKENS)))

    post(build_legacy_request("tools/call", name="write"), headers=headers)
    token = AccessToken.objects.get()
    assert Call.objects.get().token == f"<b>laptop #{token.pk}"
    for page in (TOKENS, CALLS, USAGE):
        assert f"&lt;b&gt;laptop #{token.pk}" in get_page_text(admin_client.get(page))
    assert "Never" not in get_page_text(client.get(TOKENS))
    for _ in range(2):
        assert client.post(TOKENS, {"revoke": token.pk}).status_code == 302
    assert get_ping_status(headers) == 401


def test_other_users_tokens_need_the_permission(client, server, user):
    headers = build_token_headers(user, name="theirs")
    token = AccessToken.objects.get()
    client.force_login(create_staff())
    assert "theirs" not in get_page_text(client.get(TOKENS))
    for token_id in (token.pk, "x", "9" * 30):
        assert client.post(TOKENS, {"revoke": token_id}).status_code == 404
    assert client.get(f"{TOKENS}{token.pk}/history/").status_code == 302
    assert client.post(f"{TOKENS}{token.pk}/delete/", {"post": "yes"}).status_code != 200
    client.post(f"{TOKENS}add/", FORM_DATA | {"user": user.username})
    assert (AccessToken.objects.count(), get_ping_status(headers)) == (1, 200)
    client.force_login(create_staff("manage_accesstoken"))
    client.post(TOKENS, {"revoke": token.pk})
    assert get_ping_status(headers) == 401
    client.force_login(user)
    assert client.post(f"{TOKENS}add/", FORM_DATA).status_code == 302


@pytest.mark.parametrize(
    ("grant", "is_allowed"),
    [
        (lambda: create_staff("view_article"), True),
        (lambda: create_staff("change_article"), False),
        (lambda: create_staff(is_superuser=True), False),
        (lambda: create_staff(is_active=False), False),
        (lambda: (user := create_staff()).groups.create(name="owners") and user, False),
    ],
)
def test_token_for_another_user_gives_no_more_rights(client, server, grant, is_allowed):
    client.force_login(create_staff("manage_accesstoken", "view_article"))
    client.post(f"{TOKENS}add/", FORM_DATA | {"user": (other_user := grant()).username})
    assert AccessToken.objects.filter(user_id=other_user.pk).exists() is is_allowed


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda users: AccessToken.objects.update(expires_at=timezone.now()),
        lambda users: users.update(is_active=False),
        lambda users: users.delete(),
        lambda users: users.update(date_joined=timezone.now() + timedelta(1)),
    ],
)
def test_token_ends_with_its_lifetime_or_its_account(server, user, invalidate):
    headers, users = build_token_headers(user), type(user).objects.filter(pk=user.pk)
    users.update(username="renamed", password="changed")
    assert get_ping_status(headers) == 200
    invalidate(users)
    assert get_ping_status(headers) == 401


def test_token_authenticates_only_at_its_own_endpoint(server, set_urlpatterns, user):
    class WhoView(APIView):
        authentication_classes = [AccessTokenAuthentication]

        def post(self, request):
            return Response(request.user.is_authenticated)

    set_urlpatterns(
        path("mcp", server.urls),
        path("other", Server("other").urls),
        path("who", WhoView.as_view()),
    )
    headers = build_token_headers(user)
    assert [get_ping_status(headers, url) for url in ("/mcp", "/other")] == [200, 401]
    assert post({}, headers=headers, path="/who").json() is False
    assert get_ping_status({"Authorization": headers["Authorization"][:-1]}) == 401


@pytest.mark.parametrize("options", [{"authentication_classes": []}, {"required_scopes": ["mcp"]}])
def test_server_with_its_own_authentication_must_opt_in(make_server, user, options):
    make_server()
    headers = build_token_headers(user)
    make_server(**options)
    assert get_ping_status(headers) in (401, 403)
    with pytest.raises(CommandError, match="accepts no access tokens"):
        build_token_headers(user, name="second")
    make_server(**options | {"authentication_classes": [AccessTokenAuthentication]})
    assert get_ping_status(headers) == 200


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"expires": "7"}, "with its unit"),
        ({"expires": "99999 weeks"}, "with its unit"),
        ({"server": "sight"}, "Valid: site"),
        ({"only": ["article"]}, "Valid: articles"),
        ({"only": [""]}, "one or more names"),
        ({"only": ["search_articles"]}, "No model, source or function"),
        ({"only": ["articles"]}, "prompt-source/articles, resource-source/articles"),
        ({"name": "a\x1b"}, "control character"),
    ],
)
def test_command_names_an_invalid_option(register_source, user, options, expected):
    register_source(search_fields=["title"])
    register_source(PromptSource)
    with pytest.raises(CommandError, match=expected):
        build_token_headers(user, **options)
    assert not AccessToken.objects.exists()


def test_tool_calls_are_limited_for_each_user(server, user, settings, monkeypatch):
    settings.MCP_PAGINATION = {"RATE_LIMIT": 3}
    server.tool(name="t")(lambda request: None)
    monkeypatch.setattr(rate_limit, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    call = build_legacy_request("tools/call", name="t")
    assert post([call, call | {"id": 2}], user).status_code == post(call, user).status_code == 200
    clock.monotonic = lambda: 15.5
    response = post(call, headers=build_token_headers(user))
    assert (response.status_code, response["Retry-After"]) == (429, "45")
    assert post(call, UserFactory()).status_code == 200
    assert post(build_legacy_request("tools/list"), user).status_code == 200
    clock.monotonic = lambda: 60
    assert post(call, user).status_code == 200
