"""The scope of a call's transaction, and the outcome that the call log records."""

from contextlib import closing, suppress
from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied
from django.db import IntegrityError, connection, connections, transaction
from django.db.transaction import TransactionManagementError
from django.utils import timezone

from mcp_pagination import Text, ToolError
from mcp_pagination.checks import check_servers
from mcp_pagination.models import Call
from mcp_pagination.testing import Client
from mcp_pagination.usage import log
from tests.factories import UserFactory
from tests.helpers import assert_rpc_error, get_error_text, get_text, skip_unless_vendor
from tests.library.models import Order, Review, Tag

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])


def create_in_autocommit():
    Tag.objects.using("other").create()


def create_in_atomic():
    with transaction.atomic("other"), transaction.atomic("other"):
        Tag.objects.using("other").create()


def create_child_row():
    Review.objects.using("other").create(stars=1)  # Django opens atomic(savepoint=False) for it.
    Review.objects.using("other").all().delete()
    create_in_autocommit()


def create_after_a_caught_error():
    with suppress(IntegrityError), transaction.atomic("other"):
        Review.objects.using("other").create(stars=None)
    create_in_autocommit()


@pytest.mark.parametrize(
    "create",
    [create_in_autocommit, create_in_atomic, create_child_row, create_after_a_caught_error],
)
def test_second_database_joins_transaction_on_any_first_use(server, mcp_client, create):
    @server.tool
    def write(request, should_fail: bool):
        create()
        if should_fail:
            raise ToolError("No.")

    get_error_text(mcp_client.call_tool("write", {"should_fail": True}))
    assert Tag.objects.using("other").count() == 0
    mcp_client.call_tool("write", {"should_fail": False})
    assert (Tag.objects.using("other").count(), connections["other"].in_atomic_block) == (1, False)


def test_unused_database_is_not_connected(server, mcp_client):
    server.tool(name="write")(lambda request: Tag.objects.create().pk)
    connections["other"].close()
    mcp_client.call_tool("write")
    assert connections["other"].connection is None


def test_a_non_atomic_database_keeps_the_writes_of_a_failed_call(server, mcp_client, settings):
    settings.MCP_PAGINATION = {"NON_ATOMIC_DATABASES": ["other"]}

    @server.tool
    def write(request):
        Tag.objects.create()
        create_in_autocommit()
        raise ToolError("No.")

    get_error_text(mcp_client.call_tool("write"))
    assert [Tag.objects.using(alias).count() for alias in ("default", "other")] == [0, 1]


@pytest.mark.parametrize(
    ("name", "value"),
    [("NON_ATOMIC_DATABASES", ["audit"]), ("QUERY_TIMEOUT", "5"), ("CALL_LOG_DAYS", 0)],
)
def test_an_invalid_setting_fails_the_checks(settings, name, value):
    settings.MCP_PAGINATION = {name: value}
    (error,) = check_servers()
    assert (error.id, name in error.msg) == ("mcp_pagination.E001", True)


def test_a_swallowed_database_error_is_not_reported_as_success(server, mcp_client):
    @server.tool
    def write(request):
        Order.objects.create(code="a")
        with suppress(IntegrityError):
            Order.objects.create(code="a")
        return "Saved."

    with pytest.raises(TransactionManagementError, match="was rolled back"):
        mcp_client.call_tool("write")
    assert (Order.objects.count(), Call.objects.get().outcome) == (0, "failed")


def test_tool_can_roll_back_and_succeed(server, mcp_client):
    @server.tool
    def write_and_roll_back(request):
        Tag.objects.create()
        transaction.set_rollback(True)
        return "It would work."

    assert get_text(mcp_client.call_tool("write_and_roll_back")) == "It would work."
    assert (Tag.objects.count(), Call.objects.get().outcome) == (0, "ok")


def test_a_result_that_cannot_be_encoded_commits_nothing(server, mcp_client):
    server.tool(name="write")(lambda request: Tag.objects.create() and Text("\ud800"))
    with pytest.raises(UnicodeEncodeError):
        mcp_client.call_tool("write")
    assert (Tag.objects.count(), Call.objects.get().outcome) == (0, "failed")


@skip_unless_vendor("postgresql", "sqlite")
def test_a_commit_that_fails_is_logged_once_as_failed(server, mcp_client):
    server.tool(name="write")(lambda request: Order.objects.create(customer_id=999).pk)
    with pytest.raises(IntegrityError):
        mcp_client.call_tool("write")
    assert Call.objects.get().outcome == "failed"


def test_call_commits_if_log_write_fails(server, mcp_client, caplog):
    def fail_log_queries(execute, sql, *args):
        return execute("SELECT no_such_column" if "mcp_pagination_call" in sql else sql, *args)

    server.tool(name="write")(lambda request: Tag.objects.create(name="kept").name)
    with connection.execute_wrapper(fail_log_queries):
        assert get_text(mcp_client.call_tool("write")) == "kept"
    assert (Tag.objects.count(), "call log could not be" in caplog.text) == (1, True)


@skip_unless_vendor("sqlite")
def test_a_tool_holds_no_write_lock_before_its_first_query(server, mcp_client):
    @server.tool
    def wait(request):
        with (
            closing(connections.create_connection("default")) as other_connection,
            other_connection.cursor() as cursor,
        ):
            cursor.execute("PRAGMA busy_timeout = 0")
            cursor.execute("INSERT INTO library_tag (name) VALUES ('parallel')")

    mcp_client.call_tool("wait")
    assert Tag.objects.count() == 1


def create_log_row(**fields):
    return Call.objects.create(at=timezone.now() - timedelta(days=40), outcome="refused", **fields)


def test_only_each_users_newest_denied_calls_are_kept(server, mcp_client, user, monkeypatch):
    monkeypatch.setattr(log, "MAX_DENIED_ROWS", 3)
    server.tool(name="restricted", permission_required="library.add_tag")(
        lambda request, id=0: None
    )

    @server.tool
    def deny(request):
        raise PermissionDenied

    @server.tool
    def reject(request):
        raise ToolError("No.")

    create_log_row(tool="of an earlier release", user_id=user.pk)
    with assert_rpc_error(match="Unknown tool"):
        Client(UserFactory(), server=server).call_tool("restricted")
    for number in range(6):
        mcp_client.call_tool("reject")
        mcp_client.call_tool("deny")
        with assert_rpc_error(match="Unknown tool"):
            mcp_client.call_tool("restricted", {"id": number})
    denied = Call.objects.filter(is_denied=True, user_id=user.pk).order_by("pk")
    assert [(row.tool, row.row_ids) for row in denied] == [
        ("restricted", ["4"]),
        ("deny", []),
        ("restricted", ["5"]),
    ]
    assert Call.objects.count() == 3 + 6 + 2


@pytest.mark.parametrize(("days", "row_count"), [(None, 2), (60, 2), (30, 1)])
def test_old_log_rows_are_deleted_only_by_the_setting(
    server, mcp_client, settings, days, row_count
):
    settings.MCP_PAGINATION = {"CALL_LOG_DAYS": days}
    log._next_prune_at.clear()
    create_log_row()
    server.tool(name="write")(lambda request: None)
    mcp_client.call_tool("write")
    assert Call.objects.count() == row_count
