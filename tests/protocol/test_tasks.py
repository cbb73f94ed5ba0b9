"""Background tools with Django's own backends: the extension, the tools and the admin page."""

import threading

import pytest
from django.core.checks import run_checks
from django.tasks import default_task_backend
from django.utils import timezone

from mcp_pagination import Image, Progress, ToolError
from mcp_pagination.background.worker import run_task
from mcp_pagination.models import Call, Switch, Task, TaskOutcome
from mcp_pagination.protocol import task_store
from mcp_pagination.testing import Client
from tests.admin.pages import get_page_text
from tests.factories import UserFactory
from tests.helpers import (
    assert_rpc_error,
    build_token_headers,
    get_error_text,
    get_structured_content,
    get_tool,
)
from tests.library.models import Tag

pytestmark = pytest.mark.django_db(transaction=True)

CAPABILITIES = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
TASKS = "/admin/mcp_pagination/task/"
thread_state = threading.local()


def tenant_middleware(get_response):
    def middleware(request):
        thread_state.tenant = request.headers.get("X-Tenant", "root")
        return get_response(request)

    return middleware


@pytest.fixture(autouse=True)
def _register_tool(server):
    @server.tool(background=True, idempotency_key=True)
    def add_tag(request, name: str, progress: Progress) -> dict[str, str]:
        progress(1, 2)
        Tag.objects.create(name=name)
        if name == "taken":
            raise ToolError("That name is taken.")
        return {"name": name, "tenant": getattr(thread_state, "tenant", "")}


@pytest.fixture
def task_client(server, user):
    return Client(user, server=server, capabilities=CAPABILITIES)


@pytest.fixture
def run_queue(settings):
    """Makes tasks wait in a queue, and returns a function that runs them."""
    settings.TASKS = {"default": {"BACKEND": "django.tasks.backends.dummy.DummyBackend"}}
    return lambda: [run_task.call(*entry.args) for entry in default_task_backend.results]


def test_default_backend_runs_inline_and_the_deploy_check_says_so(task_client, mcp_client):
    assert (
        task_client.request("server/discover")["capabilities"]["extensions"]
        == CAPABILITIES["extensions"]
    )
    task = task_client.call_tool("add_tag", {"name": "a"})
    assert (task["resultType"], task["status"]) == ("task", "completed")
    result = task_client.request("tasks/get", taskId=task["taskId"])["result"]
    assert get_structured_content(result)["name"] == "a"
    assert "outputSchema" not in get_tool(mcp_client, "add_tag")
    for _ in range(2):
        task = get_structured_content(
            mcp_client.call_tool("add_tag", {"name": "b", "idempotency_key": "k"})
        )
        assert (task["status"], task["result"]["name"]) == ("completed", "b")
    assert Tag.objects.count() == Call.objects.count() == 2
    messages = run_checks(tags=["mcp_pagination"], include_deployment_checks=True)
    assert "mcp_pagination.W011" in [message.id for message in messages]


def test_errors_and_content_reach_each_kind_of_client(server, task_client, mcp_client):
    assert "name" in get_error_text(task_client.call_tool("add_tag"))
    assert not Task.objects.exists()
    task_id = task_client.call_tool("add_tag", {"name": "taken"})["taskId"]
    task = task_client.request("tasks/get", taskId=task_id)
    assert (task["status"], get_error_text(task["result"])) == ("completed", "That name is taken.")
    result = mcp_client.call_tool("get_task", {"task_id": task_id})
    assert (result["isError"], result["content"][1]["text"]) == (True, "That name is taken.")
    assert not Tag.objects.exists()
    server.tool(name="draw", background=True)(lambda request: Image(b"x", "image/png"))
    assert mcp_client.call_tool("draw")["content"][1]["type"] == "image"


def test_only_the_caller_can_see_or_cancel_a_task(server, user, task_client, mcp_client, run_queue):
    task_id = task_client.call_tool("add_tag", {"name": "a"})["taskId"]
    other_client = Client(UserFactory(), server=server, capabilities=CAPABILITIES)
    reader = Client(server=server, capabilities=CAPABILITIES, headers=build_token_headers(user))
    for method in ("tasks/get", "tasks/cancel", "tasks/update"):
        with assert_rpc_error(-32021):
            mcp_client.request(method, taskId=task_id)
        for denied_client in (other_client, reader):
            with assert_rpc_error(match="You have no task"):
                denied_client.request(method, taskId=task_id)
    assert "no task" in get_error_text(other_client.call_tool("cancel_task", {"task_id": task_id}))
    assert reader.list_all("tools/list") == []
    run_queue()
    task_client.request("tasks/cancel", taskId=task_id)
    assert task_client.request("tasks/get", taskId=task_id)["status"] == "completed"


def test_worker_uses_the_callers_tenant_and_the_current_switches(server, user, settings, run_queue):
    settings.MIDDLEWARE = [f"{__name__}.tenant_middleware", *settings.MIDDLEWARE]
    acme_client = Client(user, server=server, headers={"X-Tenant": "acme"})
    task = get_structured_content(acme_client.call_tool("add_tag", {"name": "a"}))
    thread_state.tenant = "other"
    run_queue()
    task = get_structured_content(acme_client.call_tool("get_task", {"task_id": task["taskId"]}))
    assert task["result"]["tenant"] == "acme"
    acme_client.call_tool("add_tag", {"name": "b"})
    Switch.objects.create(key="site/server/writes")
    run_queue()
    assert sorted(TaskOutcome.objects.values_list("status", flat=True)) == ["completed", "failed"]
    assert Tag.objects.count() == 1


def test_task_that_ends_while_its_tool_runs_saves_nothing(server, mcp_client, run_queue):
    @server.tool(background=True)
    def overrun(request):
        Tag.objects.create(name="late")
        task_store.end_task(Task.objects.get().pk, "default", "cancelled")

    mcp_client.call_tool("overrun")
    run_queue()
    assert (Tag.objects.count(), TaskOutcome.objects.get().status) == (0, "cancelled")


def test_tasks_expire_and_are_limited(task_client, run_queue, monkeypatch):
    monkeypatch.setattr(task_store, "MAX_WORKING_TASKS", 1)
    task_id = task_client.call_tool("add_tag", {"name": "a"})["taskId"]
    assert "unfinished tasks" in get_error_text(task_client.call_tool("add_tag", {"name": "b"}))
    run_queue()
    Task.objects.update(expires_at=timezone.now())
    with assert_rpc_error(match="may have expired"):
        task_client.request("tasks/get", taskId=task_id)
    task_client.call_tool("add_tag", {"name": "b"})
    assert (Task.objects.count(), TaskOutcome.objects.count()) == (1, 0)


def test_admin_lists_and_cancels_a_task(task_client, admin_client, client, run_queue):
    task_id = task_client.call_tool("add_tag", {"name": "secret"})["taskId"]
    Task.objects.update(progress={"progress": 1_500, "total": 3_000, "message": "<b>Rows"})
    text = get_page_text(admin_client.get(TASKS))
    assert ("1,500 of 3,000: &lt;b&gt;Rows Working" in text, "secret" in text) == (True, False)
    client.force_login(UserFactory(is_staff=True))
    assert client.post(TASKS, {"cancel": task_id}).status_code == 403
    admin_client.post(TASKS, {"cancel": task_id})
    run_queue()
    assert ("Cancelled" in get_page_text(admin_client.get(TASKS)), Tag.objects.count()) == (True, 0)
