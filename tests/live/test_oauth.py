"""Authentication with django-oauth-toolkit, configured as in docs/authentication.md."""

import asyncio
import base64
import hashlib
import re
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from django.urls import include, path, set_script_prefix
from django.utils import timezone
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.shared.auth import OAuthClientMetadata
from oauth2_provider.models import AccessToken, Application
from oauth2_provider.views import OAuthServerMetadataView

from mcp_pagination import Server
from mcp_pagination.checks import check_servers
from tests.docs_helpers import ROOT, read_examples
from tests.factories import ArticleFactory
from tests.helpers import build_legacy_request, post
from tests.live.sdk import connect

ENDPOINT_URL = "http://testserver/mcp"
ROOT_METADATA_PATTERN = path(
    ".well-known/oauth-authorization-server/<path:issuer_path>", OAuthServerMetadataView.as_view()
)


@pytest.fixture(autouse=True)
def _configure_oauth(server, set_urlpatterns, settings):
    namespace = {"urlpatterns": [], "path": path}
    for code in read_examples(ROOT / "docs/authentication.md")[1:]:
        exec(code, namespace)
    namespace["OAUTH2_PROVIDER"]["SCOPES"]["other"] = "Something else"
    settings.OAUTH2_PROVIDER = namespace["OAUTH2_PROVIDER"]
    settings.MCP_PAGINATION, settings.LOGIN_URL = (
        namespace["MCP_PAGINATION"],
        namespace["LOGIN_URL"],
    )
    set_urlpatterns(path("mcp", server.urls), *namespace["urlpatterns"])


@pytest.mark.parametrize(
    ("token_fields", "expected_status", "expected_error"),
    [
        ({}, 200, None),
        ({"resource": ["http://testserver/other"]}, 401, "invalid_token"),
        ({"resource": ["http://a.example.com/mcp"]}, 401, "invalid_token"),
        ({"resource": []}, 401, "invalid_token"),
        ({"expires": timezone.now()}, 401, "invalid_token"),
        ({"scope": "other"}, 403, "insufficient_scope"),
    ],
)
@pytest.mark.parametrize("request_path", ["/mcp", "/mcp/"])
def test_token_must_match_endpoint_and_scopes(
    user, token_fields, expected_status, expected_error, request_path
):
    valid_fields = {
        "resource": [ENDPOINT_URL],
        "scope": "mcp",
        "expires": timezone.now() + timedelta(1),
    }
    AccessToken.objects.create(user=user, token="t", **valid_fields | token_fields)
    response = post(
        build_legacy_request("ping"), path=request_path, headers={"Authorization": "Bearer t"}
    )
    assert response.status_code == expected_status
    if expected_error:
        challenge = response["WWW-Authenticate"]
        assert f'error="{expected_error}"' in challenge
        assert 'scope="mcp"' in challenge
        assert "resource_metadata=" in challenge


@pytest.mark.parametrize(
    ("parent_route", "resources", "expected_status"),
    [
        ("mcp", [ENDPOINT_URL], 401),
        ("mcp/", [ENDPOINT_URL], 401),
        ("mcp", [f"{ENDPOINT_URL}/"], 401),
        ("mcp", [f"{ENDPOINT_URL}/x/.."], 401),
        ("mcp", [ENDPOINT_URL, "http://a.example.com/mcp/staff"], 401),
        ("", ["http://testserver"], 401),
        ("mcp", [f"{ENDPOINT_URL}/staff"], 200),
        ("mcp", [ENDPOINT_URL, f"{ENDPOINT_URL}/staff"], 200),
        ("mcp", ["http://testserver"], 200),
    ],
)
def test_token_for_one_server_is_rejected_by_server_at_nested_path(
    server, set_urlpatterns, user, parent_route, resources, expected_status
):
    set_urlpatterns(path(parent_route, server.urls), path("mcp/staff", Server("staff").urls))
    valid_fields = {"resource": resources, "scope": "mcp", "expires": timezone.now() + timedelta(1)}
    AccessToken.objects.create(user=user, token="t", **valid_fields)
    response = post(
        build_legacy_request("ping"), path="/mcp/staff", headers={"Authorization": "Bearer t"}
    )
    assert response.status_code == expected_status


def test_token_in_query_string_is_rejected(user):
    tomorrow = timezone.now() + timedelta(1)
    AccessToken.objects.create(
        user=user, token="t", resource=[ENDPOINT_URL], scope="mcp", expires=tomorrow
    )
    assert post(build_legacy_request("ping"), path="/mcp?access_token=t").status_code == 401


@pytest.mark.parametrize(
    ("prefix", "oauth_route", "route", "request_path"),
    [
        ("", "", "mcp", "/mcp"),
        ("", "", "mcp", "/mcp/"),
        ("", "", "", "/"),
        ("", "o/", "mcp", "/mcp"),
        ("/app", "", "mcp", "/mcp"),
    ],
)
def test_resource_metadata_names_requested_url(
    server, set_urlpatterns, client, prefix, oauth_route, route, request_path
):
    set_urlpatterns(path(route, server.urls), path(oauth_route, include("oauth2_provider.urls")))
    set_script_prefix(prefix)
    try:
        challenge = post(build_legacy_request("ping"), path=request_path, SCRIPT_NAME=prefix)[
            "WWW-Authenticate"
        ]
        url = re.search(f'resource_metadata="http://testserver{prefix}(.*?)"', challenge)[1]
        metadata = client.get(url, SCRIPT_NAME=prefix).json()
    finally:
        set_script_prefix("/")
    assert metadata["resource"] == f"http://testserver{prefix}{request_path}"
    assert metadata["authorization_servers"] == [
        f"http://testserver{prefix}/{oauth_route}".rstrip("/")
    ]
    assert client.get(request_path).status_code == 405


@pytest.mark.parametrize(
    "url", ["/mcp?oauth-protected-resource", "/.well-known/oauth-protected-resource/mcp"]
)
def test_resource_metadata_omits_offline_access(client, settings, url):
    scopes = {"mcp": "Use the tools", "offline_access": "Stay connected"}
    settings.OAUTH2_PROVIDER = settings.OAUTH2_PROVIDER | {"SCOPES": scopes}
    assert client.get(url).json()["scopes_supported"] == ["mcp"]


@pytest.mark.parametrize(
    ("redirect_uri", "destination", "is_local"),
    [
        ("cursor://anysphere.cursor-mcp/oauth/callback", "cursor://anysphere.cursor-mcp", True),
        ("https://localhost/callback", "localhost", True),
        ("https://127.0.0.1:8443/callback", "127.0.0.1", True),
        ("https://localhost.example.com/callback", "localhost.example.com", False),
    ],
)
def test_consent_page_shows_destination(client, user, redirect_uri, destination, is_local):
    registration = register_client(
        client, redirect_uris=[redirect_uri], token_endpoint_auth_method="none"
    ).json()
    client.force_login(user)
    query = {
        "client_id": registration["client_id"],
        "redirect_uri": redirect_uri,
        "response_type": "code",
        "scope": "mcp",
        "code_challenge": "a" * 43,
        "code_challenge_method": "S256",
    }
    page = client.get("/authorize/", query).text
    assert f"<strong>{destination}</strong>" in page
    assert ("a program on your own device" in page) is is_local


def register_client(client, **metadata):
    return client.post("/register/", metadata, content_type="application/json")


def get_ping_status(token):
    return post(
        build_legacy_request("ping"), headers={"Authorization": f"Bearer {token}"}
    ).status_code


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("grant_type", ["password", "client_credentials"])
def test_dynamically_registered_client_needs_consent_regardless_of_settings(
    client, user, settings, grant_type
):
    settings.OAUTH2_PROVIDER = settings.OAUTH2_PROVIDER | {
        "COMPLIANT_BCP_RFC9700_PASSWORD_GRANT": False
    }
    settings.MCP_PAGINATION = settings.MCP_PAGINATION | {"PERMISSION_CLASSES": []}
    registration = register_client(
        client, grant_types=[grant_type], token_endpoint_auth_method="client_secret_post"
    ).json()
    token_request = {
        "grant_type": grant_type,
        "username": user.username,
        "password": "secret",
        "scope": "mcp",
        "resource": ENDPOINT_URL,
    }
    token_request |= {key: registration[key] for key in ("client_id", "client_secret")}
    assert client.post("/token/", token_request).json() == {"error": "unauthorized_client"}
    Application.objects.update(registration_source="manual")
    token = client.post("/token/", token_request).json()
    Application.objects.update(registration_source="dcr")
    assert get_ping_status(token["access_token"]) == 401
    Application.objects.update(registration_source="manual", user=user)
    assert get_ping_status(token["access_token"]) == 401
    Application.objects.update(user=None)
    assert get_ping_status(token["access_token"]) == 200
    Application.objects.update(registration_source="dcr")
    update_response = client.put(
        registration["registration_client_uri"],
        {"grant_types": ["authorization_code"], "redirect_uris": ["https://a.example.com/"]},
        content_type="application/json",
        headers={"Authorization": f"Bearer {registration['registration_access_token']}"},
    )
    assert (update_response.status_code, get_ping_status(token["access_token"])) == (200, 401)


@pytest.mark.parametrize(
    ("registered_uri", "requested_uri", "destination"),
    [
        ("https://app.example.com/back", None, "app.example.com"),
        ("cursor://anysphere.cursor-mcp/oauth/callback", None, "cursor://anysphere.cursor-mcp"),
        ("http://localhost:1000/back", "http://localhost:2000/back", "localhost"),
        ("http://127.0.0.1:1000/back", "http://127.0.0.1:2000/back", "127.0.0.1"),
        ("http://app.example.com/back", None, None),
        ("http://app.example.com/back", "", None),
    ],
)
def test_authorization_code_is_sent_only_to_allowed_redirect_uri(
    client, user, registered_uri, requested_uri, destination
):
    metadata = client.get("/.well-known/oauth-authorization-server").json()
    assert metadata["client_id_metadata_document_supported"]
    assert metadata["code_challenge_methods_supported"] == ["S256"]
    # Like VS Code, the client registers for each advertised grant type.
    registration = register_client(
        client,
        redirect_uris=[registered_uri],
        grant_types=metadata["grant_types_supported"],
        token_endpoint_auth_method="none",
    ).json()
    challenge = base64.urlsafe_b64encode(hashlib.sha256(b"v" * 43).digest()).decode().rstrip("=")
    form = {
        "client_id": registration["client_id"],
        "response_type": "code",
        "scope": "mcp",
        "resource": ENDPOINT_URL,
    }
    form |= {"code_challenge": challenge, "code_challenge_method": "S256"}
    form |= {} if requested_uri == "" else {"redirect_uri": requested_uri or registered_uri}
    client.force_login(user)
    response = client.get("/authorize/", form)
    if destination is None:
        assert response.status_code == 400
        return
    assert f"<strong>{destination}</strong>" in response.text
    denial_params = dict(parse_qsl(client.post("/authorize/", form)["Location"].partition("?")[2]))
    assert denial_params == {"error": "access_denied", "iss": metadata["issuer"]}
    callback_params = dict(
        parse_qsl(client.post("/authorize/", form | {"allow": "1"})["Location"].partition("?")[2])
    )
    assert callback_params["iss"] == metadata["issuer"]
    token_request = {
        "grant_type": "authorization_code",
        "code": callback_params["code"],
        "code_verifier": "v" * 43,
    }
    token = client.post(
        "/token/", token_request | {key: form[key] for key in ("client_id", "redirect_uri")}
    ).json()
    assert get_ping_status(token["access_token"]) == 200


def test_system_checks_name_each_missing_oauth_setting(settings, server, set_urlpatterns):
    assert check_servers() == []
    documented_settings = settings.OAUTH2_PROVIDER
    for name in documented_settings:
        settings.OAUTH2_PROVIDER = {
            key: value for key, value in documented_settings.items() if key != name
        }
        assert [name in message.msg for message in check_servers()] == [True], name
    settings.OAUTH2_PROVIDER = documented_settings
    set_urlpatterns(path("mcp", server.urls), path("o/", include("mcp_pagination.oauth.urls")))
    assert "oauth-authorization-server/o" in check_servers()[0].msg
    settings.LOGIN_URL = "/accounts/login/"
    assert "LOGIN_URL" in check_servers()[1].msg


class InMemoryTokenStorage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.parametrize(("oauth_route", "trailing_slash"), [("", ""), ("o/", "/")])
def test_sdk_completes_oauth_flow_from_401_and_lists_resources(
    live_server, client, user, register_source, server, set_urlpatterns, oauth_route, trailing_slash
):
    set_urlpatterns(
        path("mcp", server.urls),
        path(oauth_route, include("mcp_pagination.oauth.urls")),
        ROOT_METADATA_PATTERN,
    )
    register_source()
    article = ArticleFactory(owner=user)
    client.force_login(user)
    cookies, callback_params = {"sessionid": client.cookies["sessionid"].value}, {}

    async def grant_consent(authorization_url):
        async with httpx2.AsyncClient(cookies=cookies, trust_env=False) as browser:
            assert "MCP tools" in (await browser.get(authorization_url)).text
            form = dict(parse_qsl(urlsplit(authorization_url).query))
            form |= {"allow": "Authorize", "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
            redirect = (await browser.post(authorization_url, data=form)).headers["Location"]
        callback_params.update(parse_qsl(urlsplit(redirect).query))

    async def get_authorization_code():
        return AuthorizationCodeResult(**callback_params)

    async def list_resources():
        metadata = OAuthClientMetadata(
            redirect_uris=["http://127.0.0.1/callback"], token_endpoint_auth_method="none"
        )
        auth = OAuthClientProvider(
            f"{live_server.url}/mcp{trailing_slash}",
            metadata,
            InMemoryTokenStorage(),
            grant_consent,
            get_authorization_code,
        )
        async with connect(live_server.url, auth=auth, trailing_slash=trailing_slash) as sdk_client:
            return (await sdk_client.list_resources()).resources

    assert [resource.name for resource in asyncio.run(list_resources())] == [article.title]
    assert AccessToken.objects.get(user=user).resource == [f"{live_server.url}/mcp{trailing_slash}"]


@pytest.mark.parametrize("is_read_only", [True, False])
def test_user_can_grant_read_only_access(client, server, user, is_read_only):
    def list_tool_names(token):
        headers = {"Authorization": f"Bearer {token['access_token']}"}
        result = post(build_legacy_request("tools/list"), headers=headers).json()["result"]
        return [tool["name"] for tool in result["tools"]]

    server.tool(name="read", annotations={"readOnlyHint": True})(lambda request: None)
    server.tool(name="write")(lambda request: None)
    identity = {"redirect_uri": "https://client.example.com/callback"}
    identity["client_id"] = register_client(
        client,
        redirect_uris=[identity["redirect_uri"]],
        grant_types=["authorization_code", "refresh_token"],
        token_endpoint_auth_method="none",
    ).json()["client_id"]
    challenge = base64.urlsafe_b64encode(hashlib.sha256(b"v" * 43).digest()).decode().rstrip("=")
    form = identity | {"response_type": "code", "scope": "mcp", "resource": ENDPOINT_URL}
    form |= {"code_challenge": challenge, "code_challenge_method": "S256"}
    client.force_login(user)
    assert 'name="read_only"' in client.get("/authorize/", form).text
    assert (
        "invalid_scope" in client.get("/authorize/", form | {"scope": "mcp:read-only"})["Location"]
    )
    form |= {"allow": "1"} | ({"read_only": "on"} if is_read_only else {})
    code = dict(parse_qsl(urlsplit(client.post("/authorize/", form)["Location"]).query))["code"]
    grant = {"grant_type": "authorization_code", "code": code, "code_verifier": "v" * 43}
    token = client.post("/token/", identity | grant).json()
    expected = ["read"] if is_read_only else ["read", "write"]
    assert list_tool_names(token) == expected
    grant = identity | {"grant_type": "refresh_token", "refresh_token": token["refresh_token"]}
    if is_read_only:
        assert client.post("/token/", grant | {"scope": "mcp"}).json()["error"] == "invalid_scope"
    assert list_tool_names(client.post("/token/", grant).json()) == expected
