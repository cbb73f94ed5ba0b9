"""Background tools, through a server and a real `db_worker` process."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
from django.db import connection
from django.db.models import F
from django_tasks_db.models import DBTaskResult
from rest_framework.authtoken.models import Token

from mcp_pagination.models import Call, Task
from mcp_pagination.protocol.task_store import HEARTBEAT_TIMEOUT, get_heartbeat_path
from tests.helpers import get_error_text, get_structured_content, wait_until
from tests.library.models import Tag
from tests.live.sites import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="gunicorn does not run on Windows")


@pytest.fixture
def start_worker(transactional_db):
    def start_worker(site):
        command = [
            sys.executable,
            "-m",
            "django",
            "db_worker",
            "--interval=0.1",
            "--no-reload",
            "--no-startup-delay",
        ]
        process = stack.enter_context(subprocess.Popen(command, env=site.environment, cwd=ROOT))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start_worker


def start_job(site, **arguments):
    name, wait_for_start, release = site.create_pause()
    task = get_structured_content(site.call_tool("run_job", name=name, **arguments))
    assert (task["status"], task["message"]) == ("working", "Waiting for a worker.")
    return task["taskId"], wait_for_start, release


def wait_for_task(site, task_id, **expected):
    def get_matching_task():
        task = site.call_tool("get_task", task_id=task_id)["structuredContent"]
        return expected.items() <= task.items() and task

    return wait_until(get_matching_task, timeout=60)


@pytest.mark.parametrize(
    "configuration", [{}, {"repeatable_read": True, "atomic_requests": True}], ids=str
)
def test_task_reports_progress_and_completes_once(connect, start_worker, configuration):
    site = connect(**configuration)
    task_id, _, release = start_job(site)
    assert site.token not in str(list(DBTaskResult.objects.values()))
    duplicate = DBTaskResult.objects.get()  # A queue may deliver a message twice.
    DBTaskResult.objects.create(
        **{
            name: getattr(duplicate, name)
            for name in ("args_kwargs", "task_path", "backend_name", "run_after")
        }
    )
    start_worker(site)
    wait_for_task(site, task_id, message="1 of 4: Waiting")
    release()
    task = wait_for_task(site, task_id, status="completed")
    wait_until(lambda: DBTaskResult.objects.successful().count() == 2)
    assert list(Tag.objects.values_list("pk", "name")) == [(task["result"]["id"], "operator")]
    assert list(Call.objects.values_list("tool", "outcome")) == [("run_job", "ok")]


def test_cancelled_task_stops_and_is_rolled_back(connect, start_worker):
    site = connect()
    queued_id, _, release = start_job(site)
    release()
    assert (
        get_structured_content(site.call_tool("cancel_task", task_id=queued_id))["status"]
        == "cancelled"
    )
    task_id, wait_for_start, _ = start_job(site, writes_first=True)
    start_worker(site)
    wait_until(lambda: Task.objects.filter(pk=task_id).exclude(heartbeat_at=None).exists(), 60)
    wait_for_start()
    site.call_tool("cancel_task", task_id=task_id)
    wait_for_task(site, task_id, status="cancelled")
    wait_until(Call.objects.exists)
    assert (Tag.objects.count(), Call.objects.get().outcome) == (0, "interrupted")


def test_task_of_a_dead_worker_fails(connect, start_worker):
    site = connect()
    task_id, wait_for_start, _ = start_job(site, writes_first=connection.vendor != "sqlite")
    worker = start_worker(site)
    wait_for_task(site, task_id, message="1 of 4: Waiting")
    wait_for_start()
    worker.kill()
    worker.wait()
    Task.objects.update(heartbeat_at=F("heartbeat_at") - HEARTBEAT_TIMEOUT)
    if path := get_heartbeat_path(task_id, "default"):
        assert wait_for_task(site, task_id)["status"] == "working"
        path.unlink()
    assert "The worker stopped" in get_error_text(site.call_tool("get_task", task_id=task_id))
    assert not Tag.objects.exists()


def test_worker_checks_the_credential_again(connect, start_worker):
    site = connect()
    task_id, _, release = start_job(site)
    release()
    user = Token.objects.get().user
    Token.objects.all().delete()
    site.token = Token.objects.create(user=user).key
    start_worker(site)
    wait_for_task(site, task_id, status="failed", message="The caller no longer has access.")
    assert not Tag.objects.exists()
