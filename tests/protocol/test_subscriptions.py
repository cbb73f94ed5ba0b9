"""`subscriptions/listen` and cancellation, over real sockets."""

import asyncio
import gc
import http.client
import json
import queue
import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest
import uvicorn
from django.core.asgi import get_asgi_application
from django.db import connections, transaction
from django.urls import path
from django.utils.decorators import async_only_middleware
from mcp_types.methods import parse_server_notification
from rest_framework.authtoken.models import Token

from mcp_pagination import Progress, PromptSource
from mcp_pagination.changes import cancellations
from mcp_pagination.changes.polling import poller
from mcp_pagination.models import Call, Switch
from mcp_pagination.transports.http.streams import Stream
from tests.factories import ArticleFactory, UserFactory
from tests.helpers import (
    assert_rpc_error,
    build_current_request,
    build_legacy_request,
    build_token_headers,
    set_policy,
    skip_unless_vendor,
    wait_until,
)
from tests.library.models import Cabinet, Drawer, Review, Sheet, Tag

pytestmark = pytest.mark.django_db(transaction=True)
ALL_LISTS = {f"{topic}ListChanged": True for topic in ("tools", "prompts", "resources")}


def sync_middleware(get_response):
    return lambda request: get_response(request)


@async_only_middleware
def slow_middleware(get_response):
    async def middleware(request):
        response = await get_response(request)
        await asyncio.sleep(0.5)
        return response

    return middleware


@pytest.fixture
def middleware():
    return []


@pytest.fixture
def send_message(server, user, settings, middleware):
    """Sends a message on a new connection to a uvicorn server, and returns that connection."""
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, *middleware]
    web_server = uvicorn.Server(
        uvicorn.Config(get_asgi_application(), lifespan="off", log_config=None, ws="none")
    )
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        thread = threading.Thread(target=web_server.run, args=[[server_socket]])
        thread.start()
        with ExitStack() as stack:

            def send_message(body, headers=(), caller=user, url_path="/mcp"):
                http_connection = http.client.HTTPConnection(
                    *server_socket.getsockname(), timeout=20
                )
                token_key = Token.objects.get_or_create(user=caller)[0].key
                default_headers = {
                    "Content-Type": "application/json",
                    "Authorization": f"Bearer {token_key}",
                }
                http_connection.request(
                    "POST", url_path, json.dumps(body), default_headers | dict(headers)
                )
                stack.callback(close_connection, http_connection)
                return http_connection

            yield send_message
        web_server.should_exit = True
        thread.join()
    wait_until(lambda: "mcp-changes" not in [thread.name for thread in threading.enumerate()])


def close_connection(http_connection):
    with suppress(OSError, AttributeError):
        http_connection.sock.shutdown(socket.SHUT_RDWR)
    http_connection.close()


class SubscriptionClient:
    def __init__(self, http_connection):
        self.http_connection, self._messages = http_connection, queue.Queue()
        threading.Thread(
            target=self._read_events,
            args=[http_connection.getresponse()],
            name="subscription-reader",
        ).start()
        self.accepted_filter = self.receive_message()["params"]["notifications"]

    def _read_events(self, response):
        with suppress(OSError, ValueError, AttributeError, http.client.HTTPException):
            for line in response:
                if line.startswith(b"data:"):
                    self._messages.put(json.loads(line[5:]))

    def receive_message(self):
        message = self._messages.get(timeout=20)
        assert message.get("params", message.get("result"))["_meta"] == {
            "io.modelcontextprotocol/subscriptionId": 1
        }
        if "method" in message:
            parse_server_notification(message["method"], "2026-07-28", message["params"])
        return message

    def collect_notifications(self):
        """Returns the topic or URI of each notification within the maximum delay of 2 seconds."""
        time.sleep(2)
        messages = [self.receive_message() for _ in range(self._messages.qsize())]
        return sorted(
            message["params"].get("uri", message["method"].split("/")[1]) for message in messages
        )


@pytest.fixture
def subscribe(send_message):
    gc.collect()  # Earlier tests' sources keep notifying until they are garbage-collected.
    return lambda notifications=ALL_LISTS, **options: SubscriptionClient(
        send_message(
            *build_current_request("subscriptions/listen", notifications=notifications), **options
        )
    )


def test_subscriptions_are_advertised_and_served_only_under_asgi(send_message, mcp_client):
    assert mcp_client.request("server/discover")["capabilities"]["tools"] == {}
    with assert_rpc_error(-32601, "ASGI"):
        mcp_client.request("subscriptions/listen", notifications=ALL_LISTS)
    capabilities = json.load(send_message(*build_current_request("server/discover")).getresponse())[
        "result"
    ]["capabilities"]
    assert capabilities["resources"] == {"listChanged": True, "subscribe": True}


def test_switch_and_source_policy_changes_send_notifications(subscribe):
    all_lists_client, tools_client = subscribe(), subscribe({"toolsListChanged": True})
    assert tools_client.accepted_filter == {"toolsListChanged": True}
    Switch.objects.create(key="site/prompt/brief")
    Switch.objects.create(key="another/tool/add")
    set_policy(sources={"articles": {"listed": False}})
    set_policy("tools/list", page_size=5)
    assert all_lists_client.collect_notifications() == ["prompts", "resources"]
    Switch.objects.create(key="site/server/writes").delete()
    assert tools_client.collect_notifications() == ["tools"]


def test_saves_notify_on_commit_and_bursts_are_coalesced(subscribe, server, register_source, user):
    register_source(notify=True)
    register_source(PromptSource, notify=True, permission_required="library.view_article")
    subscriber = subscribe()
    with transaction.atomic():
        ArticleFactory(owner=user)
        transaction.set_rollback(True)
    server.notify("prompts")
    assert subscriber.collect_notifications() == ["prompts"]
    for _ in range(10):
        Review.objects.create(owner=user, stars=1)
    server.notify("tools")
    assert subscriber.collect_notifications() == ["resources", "tools"]
    with pytest.raises(ValueError, match="neither"):
        server.notify("tool")


def test_subscriber_is_notified_only_of_readable_resources(
    subscribe, server, register_source, user
):
    register_source(notify=True)
    articles = [ArticleFactory(owner=owner) for owner in (user, user, UserFactory())]
    owned_uri, reassigned_uri, foreign_uri = uris = [
        f"news://articles/{article.pk}" for article in articles
    ]
    subscriber = subscribe({"resourceSubscriptions": [*uris, "news://articles/0"]})
    assert subscriber.accepted_filter == {"resourceSubscriptions": [owned_uri, reassigned_uri]}
    articles[1].owner = articles[2].owner
    for article in articles:
        article.save()
    assert subscriber.collect_notifications() == sorted([owned_uri, reassigned_uri])
    articles[0].delete()
    server.notify(reassigned_uri, foreign_uri)
    assert subscriber.collect_notifications() == [owned_uri]


def test_limited_token_is_notified_only_of_its_sources(send_message, register_source, user):
    register_source(notify=True)
    register_source(PromptSource, notify=True)
    article = ArticleFactory(owner=user)
    notifications = ALL_LISTS | {"resourceSubscriptions": [f"news://articles/{article.pk}"]}
    body, headers = build_current_request("subscriptions/listen", notifications=notifications)
    headers |= build_token_headers(user, only=["prompt-source/articles"])
    subscriber = SubscriptionClient(send_message(body, headers))
    article.delete()
    assert (subscriber.accepted_filter, subscriber.collect_notifications()) == (
        ALL_LISTS,
        ["prompts"],
    )


def test_database_level_cascade_delete_sends_notifications(subscribe, register_source):
    attributes = {"uri": "sheets://{id}", "name": "{id}", "text": "{id}", "notify": True}
    register_source(model=Sheet, get_queryset=lambda *_: Sheet.objects.all(), **attributes)
    drawers = [Drawer.objects.create(cabinet=Cabinet.objects.create()) for _ in range(3)]
    sheets = Sheet.objects.bulk_create(Sheet(pk=drawer.pk, drawer=drawer) for drawer in drawers)
    uris = [f"sheets://{sheet.pk}" for sheet in sheets]
    subscriber = subscribe({"resourcesListChanged": True, "resourceSubscriptions": uris})
    with transaction.atomic():
        drawers[0].delete()
        Cabinet.objects.filter(pk=drawers[1].cabinet_id).delete()
    assert subscriber.collect_notifications() == ["resources", *uris[:2]]


def test_changed_uri_and_tenant_notify_previous_subscribers(
    subscribe, server, register_source, set_urlpatterns, user
):
    set_urlpatterns(path("<tenant>/mcp", server.urls))
    register_source(
        notify=True, uri="news://{slug}", get_tenant=lambda self, article: article.summary
    )
    article = ArticleFactory(owner=user, slug="old", summary="acme")
    subscriber = subscribe(
        ALL_LISTS | {"resourceSubscriptions": ["news://old"]}, url_path="/acme/mcp"
    )
    article.slug, article.summary = "new", "globex"
    article.save()
    assert subscriber.collect_notifications() == ["news://old", "resources"]


def test_subscriber_is_not_notified_of_other_tenants_changes(
    subscribe, send_message, server, register_source, set_urlpatterns, user
):
    set_urlpatterns(path("<tenant>/mcp", server.urls))
    register_source(notify=True, get_tenant=lambda self, article: article.summary)
    server.tool(name="notify_prompts")(lambda request: server.notify("prompts"))
    acme, globex = subscribe(url_path="/acme/mcp"), subscribe(url_path="/globex/mcp")
    ArticleFactory(owner=user, summary="acme")
    server.notify("tools", tenant="globex")
    send_message(
        *build_current_request("tools/call", name="notify_prompts"), url_path="/acme/mcp"
    ).getresponse().read()
    assert (acme.collect_notifications(), globex.collect_notifications()) == (
        ["prompts", "resources"],
        ["tools"],
    )


def test_subscription_completes_on_timeout_or_revoked_token(
    subscribe, register_source, user, settings
):
    register_source(notify=True)
    article = ArticleFactory(owner=user)
    revoked_subscriber = subscribe({"resourceSubscriptions": [f"news://articles/{article.pk}"]})
    settings.MCP_PAGINATION = {"LISTEN_SECONDS": 1}
    expiring_subscriber = subscribe({})
    Token.objects.all().delete()
    article.save()
    assert [
        subscriber.receive_message()["result"]["resultType"]
        for subscriber in (revoked_subscriber, expiring_subscriber)
    ] == ["complete"] * 2


@pytest.mark.parametrize("middleware", [[], [f"{__name__}.sync_middleware"]])
def test_subscriptions_hold_no_thread_and_poller_stops_after_last(subscribe, middleware):
    def get_thread_names():
        return [
            thread.name for thread in threading.enumerate() if thread.name != "subscription-reader"
        ]

    initial_thread_count, subscribers = len(get_thread_names()), [subscribe() for _ in range(20)]
    wait_until(lambda: len(get_thread_names()) <= initial_thread_count + 2)
    assert get_thread_names().count("mcp-changes") == 1
    for subscriber in subscribers:
        close_connection(subscriber.http_connection)
    wait_until(lambda: not poller.listeners and "mcp-changes" not in get_thread_names())


@pytest.fixture
def interrupt_tool(server):
    """Registers a tool that writes and blocks. Returns a function that interrupts its call."""
    tool_started, tool_released = threading.Event(), threading.Event()

    @server.tool
    def write_and_wait(request, progress: Progress):
        Tag.objects.create()
        tool_started.set()
        progress(1)
        tool_released.wait(20)

    def get_outcome(interrupt):
        assert tool_started.wait(20)
        interrupt()
        time.sleep(1)  # Exceeds the cancellation poll interval.
        tool_released.set()
        wait_until(Call.objects.exists)
        return Call.objects.get().outcome, Tag.objects.exists()

    return get_outcome


@pytest.mark.parametrize("middleware", [[], [f"{__name__}.sync_middleware"]])
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("is_latest_version", [False, True])
def test_disconnect_cancels_call_only_in_latest_version(
    send_message, interrupt_tool, is_latest_version, is_streamed, middleware
):
    body, headers = (
        build_current_request("tools/call", name="write_and_wait")
        if is_latest_version
        else (build_legacy_request("tools/call", name="write_and_wait"), {})
    )
    if is_streamed:
        body["params"].setdefault("_meta", {})["progressToken"] = 1
    http_connection = send_message(body, headers | {"Accept": "text/event-stream"})
    assert interrupt_tool(lambda: close_connection(http_connection)) == (
        ("interrupted", False) if is_latest_version else ("ok", True)
    )


@pytest.mark.parametrize("outer_middleware", [[], ["sync"]])
def test_disconnect_before_stream_starts_cancels_call(
    request, settings, interrupt_tool, outer_middleware
):
    added_middleware = [f"{__name__}.{name}_middleware" for name in [*outer_middleware, "slow"]]
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, *added_middleware]
    body, headers = build_current_request("tools/call", name="write_and_wait")
    body["params"]["_meta"]["progressToken"] = 1
    http_connection = request.getfixturevalue("send_message")(
        body, headers | {"Accept": "text/event-stream"}
    )
    assert interrupt_tool(lambda: (time.sleep(0.2), close_connection(http_connection))) == (
        "interrupted",
        False,
    )


@pytest.mark.parametrize("loop_iterations", range(6))
def test_disconnect_concurrent_with_progress_is_detected(loop_iterations):
    async def cancel_stream():
        stream, stream_started = Stream(None, None), asyncio.Event()

        async def consume_stream():
            async for _ in stream.iter_events_async():
                stream_started.set()

        task = asyncio.create_task(consume_stream())
        await stream_started.wait()
        stream.queue_notification("notifications/progress", {})
        for _ in range(loop_iterations):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=5)
        return stream.is_abandoned()

    assert asyncio.run(cancel_stream())


@pytest.mark.parametrize(
    ("difference", "is_cancelled"),
    [("nothing", True), ("user", False), ("session", False), ("id", False)],
)
def test_cancellation_requires_same_user_session_and_request_id(
    send_message, interrupt_tool, user, difference, is_cancelled
):
    caller = UserFactory() if difference == "user" else user
    Token.objects.get_or_create(user=caller)
    session_headers = {"Mcp-Session-Id": f"{time.time()}"}
    http_connection = send_message(
        build_legacy_request("tools/call", name="write_and_wait"), session_headers
    )
    message = {
        "jsonrpc": "2.0",
        "method": "notifications/cancelled",
        "params": {"requestId": 2 if difference == "id" else 1},
    }

    def send_cancellation():
        headers = {"Mcp-Session-Id": "another"} if difference == "session" else session_headers
        assert send_message(message, headers, caller).getresponse().status == 202

    assert interrupt_tool(send_cancellation) == (
        ("interrupted", False) if is_cancelled else ("ok", True)
    )
    response = http_connection.getresponse()
    error_code = json.load(response).get("error", {}).get("code")
    assert (response.status, error_code) == (200, -32800 if is_cancelled else None)


def test_earlier_cancellation_does_not_affect_call_that_reuses_id(send_message, interrupt_tool):
    message = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    send_message(message).getresponse().read()
    time.sleep(0.1)  # Makes the cancellation older than the call.
    send_message(build_legacy_request("tools/call", name="write_and_wait"))
    assert interrupt_tool(lambda: None) == ("ok", True)


@skip_unless_vendor("sqlite")
def test_cancellation_does_not_affect_site_with_different_database(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setitem(connections["other"].settings_dict, "NAME", "another.sqlite3")
    since = time.monotonic() - 60
    cancellations.record_cancellation(b"call", "default")
    assert cancellations.is_cancelled(b"call", since, "default")
    assert not cancellations.is_cancelled(b"call", since, "other")


@pytest.mark.django_db
def test_a_slow_lookup_finds_a_cancellation_only_if_it_followed_the_start():
    def delay_query(execute, *args):
        time.sleep(0.3)
        return execute(*args)

    started_at = time.monotonic()
    time.sleep(0.02)
    cancellations.record_cancellation(b"slow", "default")
    with connections["default"].execute_wrapper(delay_query):
        assert cancellations.is_cancelled(b"slow", started_at, "default")
    assert not cancellations.is_cancelled(b"slow", time.monotonic() + 60, "default")
