import base64
from datetime import timedelta
from functools import wraps

import pytest
from django.core.cache import cache
from django.db.models import Manager, OneToOneField
from django.db.models.expressions import RawSQL
from knox.models import AuthToken
from rest_framework import authentication, exceptions, permissions, throttling
from rest_framework.authtoken.models import Token
from rest_framework.test import APIClient

from mcp_pagination.testing import Client
from tests.factories import ArticleFactory, UserFactory
from tests.helpers import build_legacy_request, post, set_policy
from tests.library.models import Article

PING = build_legacy_request("ping")


def get_status(authorization=None, body=PING):
    return post(body, headers={"Authorization": authorization} if authorization else {}).status_code


@pytest.fixture
def token_key(user):
    return Token.objects.create(user=user).key


@pytest.mark.parametrize(
    "authorization", [None, "Bearer wrong", "Bearer", "Bearer a b", "Bearer é", "Basic !"]
)
def test_unauthenticated_request_gets_bearer_challenge_by_default(server, authorization):
    response = post(PING, headers={"Authorization": authorization} if authorization else {})
    assert (response.status_code, response.json()["id"]) == (401, PING["id"])
    assert response["WWW-Authenticate"].startswith("Bearer ")
    assert response.json()["error"]["code"] == -32600


def test_bearer_and_basic_authenticate_only_active_users(server, user, token_key):
    basic_header = "Basic " + base64.b64encode(f"{user.username}:secret".encode()).decode()
    assert (
        get_status(f"Bearer {token_key}")
        == get_status(f"bearer {token_key}")
        == get_status(basic_header)
        == 200
    )
    user.is_active = False
    user.save()
    assert (
        get_status(f"Bearer {token_key}")
        == get_status(basic_header)
        == post(PING, user).status_code
        == 401
    )


def test_session_authentication_requires_csrf_token(server, user):
    client = APIClient(enforce_csrf_checks=True)
    client.force_login(user)
    assert post(PING, client=client).status_code == 403
    client.cookies["csrftoken"] = csrf_token = "a" * 32
    assert post(PING, client=client, headers={"X-CSRFToken": csrf_token}).status_code == 200
    assert (
        post(b"{", client=client, headers={"X-CSRFToken": csrf_token}).json()["error"]["code"]
        == -32700
    )


class StaffTokenAuthentication(authentication.TokenAuthentication):
    def authenticate_credentials(self, token_key):
        user, token = super().authenticate_credentials(token_key)
        if not user.is_staff:
            raise exceptions.AuthenticationFailed
        return user, token


def test_bearer_applies_rules_of_custom_token_class(server, settings, token_key):
    settings.REST_FRAMEWORK = {
        "DEFAULT_AUTHENTICATION_CLASSES": [f"{__name__}.StaffTokenAuthentication"]
    }
    staff_key = Token.objects.create(user=UserFactory(is_staff=True)).key
    assert get_status(f"Bearer {staff_key}") == get_status(f"Token {staff_key}") == 200
    assert get_status(f"Bearer {token_key}") == get_status(f"Token {token_key}") == 401


def test_bearer_applies_patch_of_drf_token_class(server, token_key, monkeypatch):
    original = authentication.TokenAuthentication.authenticate_credentials

    @wraps(original)
    def reject_credentials(self, token_key):
        raise exceptions.AuthenticationFailed

    assert get_status(f"Bearer {token_key}") == 200
    monkeypatch.setattr(
        authentication.TokenAuthentication, "authenticate_credentials", reject_credentials
    )
    assert get_status(f"Bearer {token_key}") == 401


def test_token_lookup_applies_current_join_restriction(server, token_key, monkeypatch):
    other_token, tenant = Token.objects.create(user=UserFactory()), {}

    def get_extra_restriction(self, alias, related_alias):
        return tenant and RawSQL(f"{alias}.id = {tenant['user']}", ())

    monkeypatch.setattr(OneToOneField, "get_extra_restriction", get_extra_restriction)
    assert get_status(f"Bearer {token_key}") == 200
    tenant["user"] = other_token.user_id
    assert (get_status(f"Bearer {token_key}"), get_status(f"Bearer {other_token.key}")) == (
        401,
        200,
    )


def test_token_lookup_uses_custom_manager(server, token_key, monkeypatch):
    class StaffTokenManager(Manager):
        def select_related(self, *fields):
            return super().select_related(*fields).filter(user__is_staff=True)

    monkeypatch.setattr(manager := StaffTokenManager(), "model", Token)
    monkeypatch.setattr(Token, "objects", manager)
    assert get_status(f"Bearer {token_key}") == 401


def test_token_lookup_uses_custom_model(server, token_key, monkeypatch):
    class StaffTokenModel:
        objects, DoesNotExist = Token.objects.filter(user__is_staff=True), Token.DoesNotExist

    staff_key = Token.objects.create(user=UserFactory(is_staff=True)).key
    monkeypatch.setattr(
        authentication.TokenAuthentication, "get_model", lambda self: StaffTokenModel
    )
    assert (get_status(f"Bearer {token_key}"), get_status(f"Bearer {staff_key}")) == (401, 200)


def test_token_is_looked_up_on_each_request(server, token_key, user, django_assert_num_queries):
    @server.tool(annotations={"readOnlyHint": True})
    def get_identity(request) -> str:
        with django_assert_num_queries(0):
            return f"{request.user.username} {request.auth.key} {request.auth.user.pk}"

    other_token = Token.objects.create(user=UserFactory())
    for owner, token in [(user, token_key), (other_token.user, other_token.key)] * 2:
        mcp_client = Client(server=server, headers={"Authorization": f"Bearer {token}"})
        assert (
            mcp_client.call_tool("get_identity")["content"][0]["text"]
            == f"{owner.username} {token} {owner.pk}"
        )
    Token.objects.filter(pk=token_key).delete()
    assert (get_status(f"Bearer {token_key}"), get_status(f"Bearer {other_token.key}")) == (
        401,
        200,
    )


def test_explicit_authentication_classes_are_not_extended(make_server, token_key):
    make_server(authentication_classes=[authentication.BasicAuthentication])
    response = post(PING, headers={"Authorization": f"Bearer {token_key}"})
    assert (response.status_code, response["WWW-Authenticate"]) == (401, 'Basic realm="api"')


def test_drf_default_permission_classes_also_apply(server, settings, token_key):
    settings.REST_FRAMEWORK = {
        "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"]
    }
    assert get_status(f"Bearer {token_key}") == 403


def test_public_server_allows_anonymous_but_rejects_invalid_token(server, settings):
    settings.MCP_PAGINATION = {"PERMISSION_CLASSES": ["rest_framework.permissions.AllowAny"]}
    assert (get_status(), get_status("Bearer wrong")) == (200, 401)


ModelsOrAdmin = permissions.DjangoModelPermissionsOrAnonReadOnly | permissions.IsAdminUser


@pytest.mark.parametrize(
    "permission_path",
    ["rest_framework.permissions.DjangoModelPermissions", f"{__name__}.ModelsOrAdmin"],
)
def test_default_model_permissions_deny_all_requests(server, settings, admin_user, permission_path):
    settings.REST_FRAMEWORK = {"DEFAULT_PERMISSION_CLASSES": [permission_path]}
    assert post(PING, admin_user).status_code == 403


class ApiKeyAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request):
        scope = request.headers.get("X-Scope", "")
        return None, {"key": request.headers["X-Key"], "scope": scope}


def test_cursor_is_bound_to_credential_without_user(make_server, register_source):
    server = make_server(authentication_classes=[ApiKeyAuthentication], permission_classes=[])
    register_source(to=server, get_queryset=lambda *_: Article.objects.all())
    ArticleFactory.create_batch(2)
    set_policy(page_size=1)

    def list_resources(api_key, **params):
        return post(
            build_legacy_request("resources/list", **params), headers={"X-Key": api_key}
        ).json()

    cursor = list_resources("a")["result"]["nextCursor"]
    assert len(list_resources("a", cursor=cursor)["result"]["resources"]) == 1
    assert list_resources("b", cursor=cursor)["error"]["data"] == {"reason": "invalid"}


def test_required_scopes_are_checked_against_scope_claim(make_server, user):
    server = make_server(
        authentication_classes=[ApiKeyAuthentication],
        permission_classes=[],
        required_scopes=["a", "b"],
    )
    assert post(PING, headers={"X-Key": "k", "X-Scope": "b c a"}).status_code == 200
    response = post(PING, headers={"X-Key": "k", "X-Scope": "a"})
    assert response.status_code == 403
    assert response["WWW-Authenticate"].endswith('error="insufficient_scope", scope="a b"')
    assert Client(user, server=server).list_all("tools/list") == []


class ThreePerMinuteThrottle(throttling.UserRateThrottle):
    rate = "3/minute"


def test_throttles_count_each_message_of_a_batch(make_server, user):
    cache.clear()
    make_server(throttle_classes=[ThreePerMinuteThrottle])
    assert post([PING, PING], user).status_code == post(PING, user).status_code == 200
    response = post(PING, user)
    assert response.status_code == 429
    assert 0 < int(response["Retry-After"]) <= 60


@pytest.mark.parametrize("authentication_classes", [None, ["knox.auth.TokenAuthentication"]])
def test_knox_tokens_work_as_bearer_until_they_expire(make_server, user, authentication_classes):
    make_server(authentication_classes=authentication_classes)
    valid_key, expired_key = (
        AuthToken.objects.create(user, timedelta(days))[1] for days in (1, -1)
    )
    assert [get_status(f"Bearer {token_key}") for token_key in (valid_key, expired_key, "é")] == [
        200,
        401,
        401,
    ]
