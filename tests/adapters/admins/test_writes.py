import json
from datetime import UTC, datetime

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.db import models
from django.http import HttpResponseRedirect
from nested_admin import NestedModelAdmin, NestedTabularInline

from mcp_pagination.checks import check_servers
from tests.adapters.shop import OrderAdmin
from tests.factories import AuthorFactory
from tests.helpers import get_error_text, get_structured_content, get_text, get_tool, set_policy
from tests.library.models import Article, Author, Line, Order


def test_update_changes_only_supplied_fields(register_admin, mcp_client, order):
    register_admin()
    before = Order.objects.values().get()
    result = get_structured_content(
        mcp_client.call_tool("update_order", {"id": order.pk, "quantity": "4"})
    )
    assert "changed successfully" in result["messages"][0]
    after = Order.objects.values().get()
    assert {name for name in after if after[name] != before[name]} == {"quantity", "updated"}
    assert (order.tags.count(), order.lines.get().item) == (2, "pen")
    assert LogEntry.objects.get().get_change_message() == "Changed Quantity."
    get_structured_content(mcp_client.call_tool("update_order", {"id": order.pk, "placed": None}))
    assert Order.objects.get().placed is None
    changes = {"placed": "2026-05-01T10:00:00.5Z", "customer": None, "is_gift": True, "secret": "s"}
    get_structured_content(
        mcp_client.call_tool("update_order", {"id": order.pk, "tags": [], **changes})
    )
    order.refresh_from_db()
    assert order.placed == datetime(2026, 5, 1, 10, 0, 0, 500_000, tzinfo=UTC)
    assert (order.customer, order.is_gift, order.secret, order.tags.count()) == (None, True, "s", 0)


def test_rejected_update_reports_reason_and_saves_nothing(
    register_admin, mcp_client, order, other_users_order
):
    register_admin()
    excluded_author = AuthorFactory(name="barred")
    for changes, expected_message in [
        ({"code": "foreign"}, "code: Order with this Code already exists."),
        ({"customer": excluded_author.pk}, "customer: Select a valid choice."),
        ({"is_gift": True, "quantity": 6}, "five items"),
        ({"owner": other_users_order.owner_id}, "'owner' cannot be set"),
        ({"code": {"a": 1}}, "code"),
        ({"total": "1.234"}, "total: Ensure"),
    ]:
        assert expected_message in get_error_text(
            mcp_client.call_tool("update_order", {"id": order.pk, **changes})
        )
    Order.objects.update(status="p")
    assert "'total' cannot" in get_error_text(
        mcp_client.call_tool("update_order", {"id": order.pk, "total": 1})
    )
    assert not LogEntry.objects.exists()


def test_create_uses_initial_values_of_add_form(register_admin, staff_login, mcp_client):
    register_admin()
    assert "required" not in get_tool(mcp_client, "create_order")["inputSchema"]
    order = Order.objects.get(
        pk=get_structured_content(mcp_client.call_tool("create_order", {"code": "n1"}))["id"]
    )
    assert (order.quantity, order.status, order.owner) == (3, "n", staff_login[0])
    assert LogEntry.objects.get().is_addition()


def test_create_and_update_handle_slug_file_and_json_fields(
    register_admin, staff, settings, tmp_path
):
    settings.MEDIA_ROOT = tmp_path
    fields = ["title", "slug", "schema", "attachment"]
    register_admin(
        Article,
        admin.ModelAdmin,
        ["create", "update"],
        fields=fields,
        prepopulated_fields={"slug": ["title"]},
    )
    mcp_client = staff("add_article", "change_article")[1]
    assert get_tool(mcp_client, "create_article")["inputSchema"]["required"] == ["title"]
    file = {"name": "a.txt", "base64": "aGk="}
    created = get_structured_content(
        mcp_client.call_tool(
            "create_article", {"title": "Hé you", "schema": {"a": [1]}, "attachment": file}
        )
    )
    get_structured_content(
        mcp_client.call_tool("update_article", {"id": created["id"], "title": "New"})
    )
    article = get_structured_content(mcp_client.call_tool("read_article", {"id": created["id"]}))
    assert article == {
        "id": created["id"],
        "title": "New",
        "slug": "he-you",
        "schema": {"a": [1]},
        "attachment": "a.txt",
    }
    get_structured_content(
        mcp_client.call_tool(
            "update_article", {"id": created["id"], "attachment": None, "schema": None}
        )
    )
    assert list(Article.objects.values_list("attachment", "schema")) == [("", None)]


def test_delete_enforces_protected_relations_and_permissions(
    register_admin, site, staff, mcp_client, order
):
    site.register(Line)
    register_admin()
    register_admin(Author, admin.ModelAdmin, ["delete"])
    order.owner, other_client = staff("delete_order", "delete_author")
    order.save()
    assert "permission to delete these related models: line." in get_error_text(
        other_client.call_tool("delete_order", {"id": order.pk})
    )
    assert "Protected related objects: Order: Order  a1" in get_error_text(
        other_client.call_tool("delete_author", {"id": order.customer_id})
    )
    Line.objects.all().delete()
    assert (
        "deleted"
        in get_structured_content(other_client.call_tool("delete_order", {"id": order.pk}))[
            "messages"
        ][0]
    )
    assert (Order.objects.count(), LogEntry.objects.get().is_deletion()) == (0, True)


def test_action_runs_only_on_accessible_rows_and_without_intermediate_page(
    register_admin, mcp_client, order, other_users_order
):
    register_admin()
    assert "The action did not run" in get_error_text(
        mcp_client.call_tool("pay_order", {"ids": [order.pk, other_users_order.pk]})
    )
    for action in ("confirm", "wizard"):
        result = mcp_client.call_tool(f"{action}_order", {"ids": [order.pk]})
        assert get_error_text(result).startswith(f"Action {action!r} failed")
    assert set(Order.objects.values_list("status", "quantity")) == {("n", 1)}
    assert get_text(mcp_client.call_tool("export_order", {"ids": [order.pk]})) == " a1 "
    assert get_structured_content(mcp_client.call_tool("pay_order", {"ids": [order.pk]})) == {
        "messages": ["Warning: 1 <paid>."]
    }
    assert Order.objects.get(status="p") == order


def test_overridden_views_run(register_admin, mcp_client, order):
    def changelist_view(self, request, extra_context=None):
        if "status__exact" not in request.GET:
            return HttpResponseRedirect(f"{request.path}?status__exact=p")
        return OrderAdmin.changelist_view(self, request, extra_context)

    register_admin(
        changelist_view=changelist_view, change_view=lambda *args: HttpResponseRedirect("/")
    )
    assert mcp_client.list_all("tool:search_order") == []
    assert len(mcp_client.list_all("tool:search_order", status="n")) == 1
    assert "did not return the expected page" in get_error_text(
        mcp_client.call_tool("read_order", {"id": order.pk})
    )


def test_each_row_is_returned_once_when_updates_change_the_sort_key(
    register_admin, staff_login, mcp_client
):
    register_admin()
    orders = [Order.objects.create(owner=staff_login[0]) for _ in range(12)]
    set_policy("tool:search_order", max_page_bytes=500)
    updated_ids = []
    for page in mcp_client.pages("tool:search_order", ordering="updated"):
        assert len(json.dumps(page["items"], separators=",:")) <= 500
        for item in page["items"]:
            updated_ids.append(
                get_structured_content(
                    mcp_client.call_tool("update_order", {"id": item["id"], "quantity": 2})
                )["id"]
            )
    assert updated_ids == [order.pk for order in orders]


@pytest.mark.parametrize(
    ("attributes", "writes", "expected_message"),
    [
        ({}, ["publish"], "has no action 'publish'"),
        ({}, ["delete_selected"], '"delete"'),
    ],
)
def test_check_reports_unsupported_write_tool(register_admin, attributes, writes, expected_message):
    register_admin(writes=writes, **attributes)
    (error,) = (message for message in check_servers() if message.id.endswith("E007"))
    assert f"{writes[0]}_order" in error.msg
    assert expected_message in error.msg


def test_update_preserves_null_in_field_that_loads_null_as_empty_string(
    register_admin, staff_login, mcp_client, monkeypatch
):
    class NullCharField(models.CharField):
        """Loads NULL as "", like django-oscar's NullCharField."""

        def from_db_value(self, value, *args):
            return value or ""

        def get_prep_value(self, value):
            return value or None

    monkeypatch.setattr(Order._meta.get_field("code"), "__class__", NullCharField)
    register_admin()
    orders = [Order.objects.create(owner=staff_login[0]) for _ in range(2)]
    get_structured_content(
        mcp_client.call_tool("update_order", {"id": orders[0].pk, "quantity": 2})
    )
    assert Order.objects.filter(code__isnull=True).count() == 2


def test_update_preserves_nested_inlines(register_admin, staff, order):
    line_inline = type("Lines", (NestedTabularInline,), {"model": Line})
    inline_attributes = {"model": Order, "fields": ["code", "total"], "inlines": [line_inline]}
    order_inline = type("Orders", (NestedTabularInline,), inline_attributes)
    register_admin(Author, NestedModelAdmin, ["update"], inlines=[order_inline])
    before = [list(model.objects.values()) for model in (Order, Line)]
    mcp_client = staff(is_superuser=True)[1]
    get_structured_content(
        mcp_client.call_tool("update_author", {"id": order.customer_id, "name": "Ada"})
    )
    assert Author.objects.get().name == "Ada"
    assert [list(model.objects.values()) for model in (Order, Line)] == before
