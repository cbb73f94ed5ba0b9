"""Tests each kind of access rule, through each entry point, for each kind of item."""

import json
import threading
from dataclasses import dataclass, field
from io import BytesIO, StringIO

import pytest
from django.contrib.auth.models import Permission
from django.core.management import call_command
from django.db import connection
from django.test import Client as Browser
from django.urls import path
from django.utils.decorators import async_only_middleware
from rest_framework.authtoken.models import Token

from mcp_pagination import Progress, PromptSource, ToolSource
from mcp_pagination.management.commands import mcp_stdio
from tests.admin.pages import INSPECTOR, get_page_text, get_policy_url
from tests.factories import ArticleFactory, UserFactory
from tests.helpers import build_legacy_request, build_token_headers, set_policy
from tests.library.models import Article

pytestmark = pytest.mark.django_db(transaction=True)

SECRET = "s3cret"
thread_state = threading.local()


def tenant_middleware(get_response):
    """Strips /t/NAME from the path. Stores the tenant in a thread-local, not on the request."""

    def middleware(request):
        thread_state.tenant = request.headers.get("X-Tenant", "root")
        if request.path_info.startswith("/t/"):
            _, _, thread_state.tenant, remaining_path = request.path_info.split("/", 3)
            request.path = request.path_info = f"/{remaining_path}"
        try:
            return get_response(request)
        finally:
            del thread_state.tenant

    return middleware


@dataclass
class RequestTarget:
    host: str = "localhost"
    prefix: str = ""
    path: str = "/mcp"
    headers: dict = field(default_factory=dict)


@dataclass
class AccessRule:
    options: dict = field(default_factory=dict)
    """Keyword arguments for each function's decorator, and attributes for each source."""
    get_filters: object = lambda request: {}
    """Returns the `filter()` arguments that select the caller's rows."""
    allowed_target: RequestTarget = field(default_factory=RequestTarget)
    denied_target: RequestTarget = field(default_factory=RequestTarget)
    revoke_access: object = lambda user: None


def is_member(*self_and_request):
    return self_and_request[-1].user.groups.exists()


def get_tenant_filters(request):
    return {"summary": thread_state.tenant}


ACCESS_RULES = {
    "permission": AccessRule(
        {"permission_required": "library.view_article"},
        revoke_access=lambda user: user.user_permissions.clear(),
    ),
    "has_permission": AccessRule(
        {"has_permission": is_member}, revoke_access=lambda user: user.groups.clear()
    ),
    "row filter": AccessRule(
        get_filters=lambda request: {"owner": request.user},
        revoke_access=lambda user: Article.objects.update(owner=UserFactory()),
    ),
    "tenant by host": AccessRule(
        get_filters=lambda request: {"summary": request.get_host().partition(".")[0]},
        allowed_target=RequestTarget(host="acme.example.com"),
        denied_target=RequestTarget(host="globex.example.com"),
    ),
    "tenant by URL argument": AccessRule(
        get_filters=lambda request: {"summary": request.resolver_match.kwargs.get("tenant")},
        allowed_target=RequestTarget(path="/acme/mcp"),
        denied_target=RequestTarget(path="/globex/mcp"),
    ),
    "tenant by middleware, from the path": AccessRule(
        get_filters=get_tenant_filters, allowed_target=RequestTarget(prefix="/t/acme")
    ),
    "tenant by middleware, from a header": AccessRule(
        get_filters=get_tenant_filters, allowed_target=RequestTarget(headers={"X-Tenant": "acme"})
    ),
}


def build_tool_call(name, **arguments):
    return build_legacy_request("tools/call", name=name, arguments=arguments)


def build_completion_request(kind, **reference):
    argument = {"name": "title", "value": ""}
    return build_legacy_request(
        "completion/complete", ref={"type": f"ref/{kind}", **reference}, argument=argument
    )


LIST_METHODS = ["tools/list", "resources/list", "prompts/list"]
PAGED_TOOLS = ["tool:list_articles", "tool:search_articles"]
REQUESTS = {
    **{method: build_legacy_request(method) for method in LIST_METHODS},
    "function tool": build_tool_call("get_titles"),
    "paged tool": build_tool_call("list_articles"),
    "search tool": build_tool_call("search_articles"),
    "read tool": build_tool_call("read_articles", uri="news://articles/a"),
    "row tool": build_tool_call("run_a"),
    "function prompt": build_legacy_request("prompts/get", name="brief"),
    "row prompt": build_legacy_request("prompts/get", name="a"),
    "function resource": build_legacy_request("resources/read", uri="news://fixed"),
    "function template": build_legacy_request("resources/read", uri="news://titles/x"),
    "row resource": build_legacy_request("resources/read", uri="news://articles/a"),
    "function prompt's completion": build_completion_request("prompt", name="brief"),
    "row prompt's completion": build_completion_request("prompt", name="a"),
    "function template's completion": build_completion_request(
        "resource", uri="news://titles/{title}"
    ),
    "source template's completion": build_completion_request("resource", uri="news://by/{title}"),
}
STREAMED_REQUESTS = {"function tool", "paged tool", "row tool"}


@pytest.fixture(params=ACCESS_RULES)
def access_rule(request, server, register_source, set_urlpatterns, settings, user):
    """Registers an item of each kind under the rule. Each returns SECRET from the caller's rows."""
    access_rule = ACCESS_RULES[request.param]
    settings.MIDDLEWARE = [f"{__name__}.tenant_middleware", *settings.MIDDLEWARE]
    set_urlpatterns(path("mcp", server.urls), path("<tenant>/mcp", server.urls))
    user.user_permissions.add(Permission.objects.get(codename="view_article"))
    user.groups.create(name="members")
    for slug in "ab":
        ArticleFactory(owner=user, slug=slug, title=SECRET + slug, body=SECRET, summary="acme")
    for name in (*LIST_METHODS, *PAGED_TOOLS):
        set_policy(name, page_size=1)

    def get_articles(*self_and_request):
        return Article.objects.filter(**access_rule.get_filters(self_and_request[-1]))

    def join_titles(request, title: str = ""):
        return " ".join(row.title for row in get_articles(request))

    def get_titles(request, progress: Progress):
        return join_titles(request)

    def list_articles(request, progress: Progress):
        return get_articles(request)

    def get_row_title(self, request, obj, arguments, progress: Progress):
        return obj.title

    options = access_rule.options
    completion_options = {
        "completions": {"title": lambda request: get_articles(request).values_list("title")}
    }
    server.tool(get_titles, **options)
    server.paged_tool(fields=["title"], **options)(list_articles)
    server.prompt(join_titles, name="brief", **completion_options, **options)
    server.resource("news://fixed", name="titles", **options)(join_titles)
    server.resource("news://titles/{title}", name="titles", **completion_options, **options)(
        join_titles
    )
    source_attributes = {"get_queryset": get_articles, "description": "{title}", **options}
    register_source(uri="news://articles/{slug}", search_fields=["title"], **source_attributes)
    register_source(class_name="ByTitle", uri="news://by/{title}", **source_attributes)
    register_source(PromptSource, completions={"title": "title"}, **source_attributes)
    register_source(ToolSource, call=get_row_title, **source_attributes)
    return access_rule


def post_to_target(user, target, body, **headers):
    key = Token.objects.get_or_create(user=user)[0].key
    headers |= {"Authorization": f"Bearer {key}", "Host": target.host, **target.headers}
    return Browser().post(target.prefix + target.path, body, "application/json", headers=headers)


def clear_page_sizes():
    for name in LIST_METHODS:
        set_policy(name, page_size=None)


def fetch_over_http(user, target):
    clear_page_sizes()
    return {name: post_to_target(user, target, body).text for name, body in REQUESTS.items()}


def post_with_progress_token(user, target):
    """Returns the text of each response, and the names of the requests that were streamed."""
    responses, streamed_names = {}, set()
    for name, body in REQUESTS.items():
        body = {**body, "params": {**body["params"], "_meta": {"progressToken": 1}}}
        response = post_to_target(user, target, body, Accept="text/event-stream")
        responses[name] = response.getvalue().decode()
        if response.streaming:
            streamed_names.add(name)
    return responses, streamed_names


def fetch_as_stream(user, target):
    clear_page_sizes()
    return post_with_progress_token(user, target)[0]


def fetch_as_batch(user, target):
    clear_page_sizes()
    responses = post_to_target(user, target, list(REQUESTS.values())).json()
    return dict(zip(REQUESTS, map(json.dumps, responses), strict=True))


def build_command_options(user, target):
    return {
        "user": user.username,
        "server": "site",
        "host": target.host,
        "path": target.prefix + target.path,
        "header": [f"{name}: {value}" for name, value in target.headers.items()],
    }


def fetch_over_stdio(user, target):
    clear_page_sizes()
    command = mcp_stdio.Command()
    command._input_stream = BytesIO("\n".join(map(json.dumps, REQUESTS.values())).encode())
    command._output_stream = BytesIO()
    command.handle(**build_command_options(user, target))
    return dict(zip(REQUESTS, command._output_stream.getvalue().decode().splitlines(), strict=True))


def fetch_with_list_command(user, target):
    outputs = {method: StringIO() for method in LIST_METHODS}
    for method, output in outputs.items():
        call_command(
            "mcp_list", method, stdout=output, verbosity=0, **build_command_options(user, target)
        )
    return {method: output.getvalue() for method, output in outputs.items()}


def create_admin_client(target, staff_user):
    browser = Browser(headers=target.headers)
    browser.force_login(staff_user)
    return browser


def create_superuser():
    return UserFactory(is_staff=True, is_superuser=True)


def fetch_superuser_preview(user, target):
    # The preview stops after one second, which a busy machine may need for one page.
    clear_page_sizes()
    browser = create_admin_client(target, create_superuser())
    data = {"preview-user": user.username, "preview-host": target.host, "page_size": ""}
    data |= {"preview-path": target.prefix + target.path, "_preview": "1"}
    return {
        name: get_page_text(browser.post(get_policy_url(name), data))
        for name in (*LIST_METHODS, *PAGED_TOOLS)
    }


def fetch_staff_preview(user, target):
    """Previews as a staff user with only the view permission, in the admin of `target`'s tenant."""
    clear_page_sizes()
    type(user).objects.filter(pk=user.pk).update(is_staff=True)
    user.user_permissions.add(Permission.objects.get(codename="view_listpolicy"))
    browser = create_admin_client(target, user)
    return {
        name: get_page_text(
            browser.post(
                target.prefix + get_policy_url(name), {"_preview": "1"}, HTTP_HOST=target.host
            )
        )
        for name in (*LIST_METHODS, *PAGED_TOOLS)
    }


ENTRY_POINTS = [
    fetch_over_http,
    fetch_as_stream,
    fetch_as_batch,
    fetch_over_stdio,
    fetch_with_list_command,
    fetch_superuser_preview,
    fetch_staff_preview,
]


@pytest.mark.parametrize("fetch_responses", ENTRY_POINTS)
def test_secret_is_returned_only_to_authorized_caller(access_rule, fetch_responses, user):
    def find_secret(target):
        responses = fetch_responses(user, target)
        assert not any("Internal error" in response for response in responses.values())
        return {name for name, response in responses.items() if SECRET in response}, set(responses)

    names_with_secret, requested_names = find_secret(access_rule.allowed_target)
    # Only a superuser can set the endpoint's path in a preview.
    is_unreachable = (
        fetch_responses is fetch_staff_preview and access_rule.allowed_target.path != "/mcp"
    )
    assert names_with_secret == (set() if is_unreachable else requested_names)
    access_rule.revoke_access(user)
    assert find_secret(access_rule.denied_target)[0] == set()


def test_call_is_streamed_only_if_tool_is_permitted(access_rule, user):
    assert post_with_progress_token(user, access_rule.allowed_target)[1] == STREAMED_REQUESTS
    access_rule.revoke_access(user)
    # A permission hides the tools. A row filter applies during the call, so the stream starts.
    expected = set() if access_rule.options else STREAMED_REQUESTS
    assert post_with_progress_token(user, access_rule.denied_target)[1] == expected


def test_inspector_and_endpoint_accept_the_same_cursors(access_rule, user):
    operator = create_superuser()

    def inspect_cursors(target):
        validity = {}
        for name, cursor in cursors.items():
            data = {"cursor": cursor, "list_key": f"site/{name}", "user": user.username}
            data |= {"host": target.host, "path": target.prefix + target.path}
            text = get_page_text(create_admin_client(target, operator).post(INSPECTOR, data))
            assert SECRET not in text
            validity[name] = "Valid." in text
        return validity

    def fetch_page(name, target, **cursor):
        body = (
            build_legacy_request(name, **cursor)
            if name in LIST_METHODS
            else build_tool_call(name[5:], **cursor)
        )
        result = post_to_target(user, target, body).json().get("result", {"isError": True})
        return result.get("structuredContent", result)

    cursors = {
        name: fetch_page(name, access_rule.allowed_target)["nextCursor"]
        for name in (*LIST_METHODS, *PAGED_TOOLS)
    }
    assert all(inspect_cursors(access_rule.allowed_target).values())
    access_rule.revoke_access(user)
    pages = {
        name: fetch_page(name, access_rule.denied_target, cursor=cursor)
        for name, cursor in cursors.items()
    }
    assert SECRET not in json.dumps(pages)
    assert inspect_cursors(access_rule.denied_target) == {
        name: "isError" not in result for name, result in pages.items()
    }
    if access_rule.options:
        assert "isError" in pages["tool:list_articles"]


def test_inspector_reveals_nothing_about_other_users_to_staff(server, client, user):
    for name, permissions in (("open", ()), ("restricted", "library.view_article")):
        server.paged_tool(name=name, fields=["id"], permission_required=permissions)(
            lambda request: []
        )
    staff = UserFactory(is_staff=True)
    staff.user_permissions.add(Permission.objects.get(codename="view_listpolicy"))
    client.force_login(staff)

    def inspect_cursor(tool, username):
        data = {"cursor": "mcp2" + "x" * 60, "list_key": f"site/tool:{tool}", "user": username}
        return get_page_text(client.post(INSPECTOR, data))

    assert inspect_cursor("open", user.username) == inspect_cursor("open", "nobody")
    assert inspect_cursor("restricted", user.username) == inspect_cursor(
        "restricted", create_superuser().username
    )
    assert "may not use this tool" in inspect_cursor("restricted", "nobody")


@async_only_middleware
def await_user_middleware(get_response):
    async def middleware(request):
        request.tenant = f"{request.GET.get('tenant')} of {(await request.auser()).username}"
        return await get_response(request)

    return middleware


def close_connection_middleware(get_response):
    def middleware(request):
        connection.close()
        return get_response(request)

    return middleware


def test_commands_and_previews_run_async_and_connection_closing_middleware(
    server, settings, user, monkeypatch
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    extra_middleware = [
        f"{__name__}.{name}" for name in ("close_connection_middleware", "await_user_middleware")
    ]
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, *extra_middleware]
    tenants = []
    server.tool(name="t", has_permission=lambda request: tenants.append(request.tenant))(
        lambda request: None
    )
    target = RequestTarget(path="/mcp?tenant=acme")
    call_command("mcp_list", "tools", verbosity=0, **build_command_options(user, target))
    data = {"preview-user": user.username, "preview-path": target.path, "_preview": "1"}
    assert "0 items" in get_page_text(
        create_admin_client(target, create_superuser()).post(get_policy_url("tools/list"), data)
    )
    assert (set(tenants), len(tenants) > 1) == ({f"acme of {user.username}"}, True)


WRITING_REQUESTS = {"function tool", "row tool"}
TOKEN_LIMITS = {
    "none": ({"allow_writes": True}, set(REQUESTS)),
    "read-only": ({}, set(REQUESTS) - WRITING_REQUESTS - {"tools/list"}),
    "one tool": ({"allow_writes": True, "only": ["get_titles"]}, {"function tool"}),
    "one prompt": ({"only": ["brief"]}, {"function prompt", "function prompt's completion"}),
    "one source": (
        {"only": ["resource-source/articles"]},
        {"resources/list", "search tool", "read tool", "row resource"},
    ),
}


@pytest.mark.parametrize("access_rule", ["permission"], indirect=True)
@pytest.mark.parametrize("limit", TOKEN_LIMITS)
@pytest.mark.parametrize("fetch_responses", [fetch_over_http, fetch_as_stream, fetch_as_batch])
def test_access_token_only_narrows_what_its_user_may_do(access_rule, limit, fetch_responses, user):
    options, expected = TOKEN_LIMITS[limit]
    target = RequestTarget(headers=build_token_headers(user, **options))
    assert {
        name for name, text in fetch_responses(user, target).items() if SECRET in text
    } == expected
    access_rule.revoke_access(user)
    assert SECRET not in str(fetch_responses(user, target))
