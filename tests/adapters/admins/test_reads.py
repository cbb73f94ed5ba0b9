import json
from datetime import datetime
from functools import wraps

import pytest
from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.contrib.auth.models import Group, Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.decorators import method_decorator
from django.views.decorators.cache import never_cache
from jsonschema_rs import validate
from polymorphic.admin import PolymorphicChildModelAdmin, PolymorphicParentModelAdmin
from rest_framework.authtoken.models import Token, TokenProxy

from mcp_pagination.checks import check_servers
from tests.adapters.admins.helpers import WRITE_PERMISSIONS
from tests.adapters.shop import OrderAdmin
from tests.admin.pages import get_page_text, get_policy_url
from tests.factories import AuthorFactory
from tests.helpers import assert_rpc_error, get_error_text, get_structured_content, get_tool
from tests.library.models import Circle, Order, Shape, Tag


def get_tool_verbs(mcp_client):
    return {tool["name"].removesuffix("_order") for tool in mcp_client.list_all("tools/list")}


def test_permissions_determine_listed_tools(register_admin, staff):
    register_admin(writes=["create", "update", "delete", "pay"])
    read_verbs = {"search", "summarize", "read"}
    assert get_tool_verbs(staff("view_order")[1]) == read_verbs
    assert get_tool_verbs(staff("change_order")[1]) == read_verbs | {"update", "pay"}
    assert get_tool_verbs(staff("add_order")[1]) == {"create"}
    non_staff_client = staff(*WRITE_PERMISSIONS, is_staff=False)[1]
    assert get_tool_verbs(non_staff_client) == get_tool_verbs(staff()[1]) == set()
    with assert_rpc_error(match="Unknown tool"):
        non_staff_client.call_tool("search_order")


def test_object_level_permission_enables_tool_and_is_checked_per_row(register_admin, staff):
    register_admin(
        has_change_permission=lambda self, request, obj=None: bool(obj and obj.quantity > 1)
    )
    user, mcp_client = staff("view_order")
    editable_order, read_only_order = (Order.objects.create(owner=user, quantity=n) for n in (2, 1))
    assert (
        get_structured_content(
            mcp_client.call_tool("update_order", {"id": editable_order.pk, "code": "x"})
        )["id"]
        == editable_order.pk
    )
    assert (
        get_error_text(
            mcp_client.call_tool("update_order", {"id": read_only_order.pk, "code": "y"})
        )
        == "Permission denied."
    )


def test_tool_annotations_match_each_operation(register_admin, mcp_client):
    register_admin(writes=["create", "update", "delete", "pay"])
    hints = {
        tool["name"]: tuple(tool["annotations"].values())
        for tool in mcp_client.list_all("tools/list")
    }
    assert hints == {
        **dict.fromkeys(["search_order", "summarize_order", "read_order"], (True, False, True)),
        "create_order": (False, False, False),
        **dict.fromkeys(["update_order", "delete_order"], (False, True, True)),
        "pay_order": (False, True, False),
    }
    assert get_tool(mcp_client, "pay_order")["description"].startswith("Mark orders as paid.")


def test_search_returns_columns_as_typed_values_and_plain_text(
    register_admin, mcp_client, order, other_users_order
):
    register_admin()
    page = get_structured_content(mcp_client.call_tool("search_order", {"count": True}))
    validate(get_tool(mcp_client, "search_order")["outputSchema"], page)
    assert datetime.fromisoformat(page["items"][0].pop("updated")) == order.updated
    customer = {"id": order.customer_id, "label": str(order.customer)}
    columns = {"code": " a1 ", "status": "n", "total": "5.50", "customer": customer}
    assert page == {"items": [{"id": order.pk, **columns, "badge": "1 & up"}], "total": 1}
    assert mcp_client.list_all("tool:search_order", fields=["total"]) == [
        {"id": order.pk, "total": "5.50"}
    ]
    summary = mcp_client.list_all("tool:summarize_order", query="pen", metrics=["sum:total"])
    assert summary == [{"sum:total": "5.50"}]
    assert "cannot be" in get_error_text(
        mcp_client.call_tool("summarize_order", {"group_by": ["secret"]})
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["b", " a1 "]),
        ({"query": "pen"}, [" a1 "]),
        ({"status": "p"}, ["b"]),
        ({"status__exact": "p"}, ["b"]),
        ({"is_gift": False}, [" a1 "]),
        ({"customer": 999_999}, []),
        ({"customer__isnull": True}, ["b"]),
        ({"tags__isnull": False}, [" a1 "]),
        ({"placed__gte": "2026-10-25"}, [" a1 "]),
        ({"size": "bulk"}, ["b"]),
        ({"ordering": "badge"}, [" a1 ", "b"]),
        ({"ordering": "-badge"}, ["b", " a1 "]),
        ({"size": "huge"}, "bulk"),
        ({"status": "paid"}, "n, p, s"),
        ({"placed__gte": "soon"}, "placed__gte"),
        ({"secret__startswith": "h"}, "Unknown argument"),
        ({"ordering": "secret"}, "ordering"),
    ],
)
def test_search_applies_valid_filters_and_ordering_and_rejects_invalid_ones(
    register_admin, staff_login, mcp_client, order, other_users_order, arguments, expected
):
    register_admin()
    Order.objects.create(owner=staff_login[0], code="b", status="p", quantity=10, is_gift=True)
    if isinstance(expected, str):
        assert expected in get_error_text(mcp_client.call_tool("search_order", arguments))
    else:
        items = mcp_client.list_all("tool:search_order", limit=1, **arguments)
        assert [item["code"] for item in items] == expected


def test_read_returns_only_visible_change_form_fields(register_admin, mcp_client, order, staff):
    register_admin()
    data = get_structured_content(mcp_client.call_tool("read_order", {"id": order.pk}))
    assert data["tags"] == [{"id": (tag := Tag.objects.get(name="open")).pk, "label": str(tag)}]
    assert data["lines"] == [{"id": order.lines.get().pk, "item": "pen", "price": "2.00"}]
    assert (data["total"], data["is_gift"], data["badge"]) == ("5.50", False, "1 & up")
    assert data["owner"]["id"] == order.owner_id
    assert not {"secret", "zone", "updated"} & data.keys()
    assert "hidden-value" not in json.dumps([data, mcp_client.list_all("tools/list")])
    order.owner, viewer_client = staff("view_order")
    order.save()
    assert "lines" not in get_structured_content(
        viewer_client.call_tool("read_order", {"id": order.pk})
    )


def test_values_masked_by_widget_or_changelist_are_not_exposed(register_admin, mcp_client, order):
    class MaskedValueInput(forms.TextInput):
        def format_value(self, value):
            return "***"

    class MaskingChangeList(ChangeList):
        def get_results(self, request):
            super().get_results(request)
            for row in self.result_list:
                row.code = "***"

    form = type("Form", (forms.ModelForm,), {"code": forms.CharField(widget=MaskedValueInput)})
    register_admin(form=form, get_changelist=lambda self, request: MaskingChangeList)
    assert "code" not in get_structured_content(
        mcp_client.call_tool("read_order", {"id": order.pk})
    )
    assert mcp_client.list_all("tool:search_order")[0]["code"] == "***"
    assert get_error_text(mcp_client.call_tool("summarize_order", {"metrics": ["max:code"]}))


def mask_codes(changelist):
    for row in changelist.result_list:
        row.code = "***"
    return changelist


def mask_view_codes(view):
    @wraps(view)
    def call_view_and_mask(*args, **kwargs):
        response = view(*args, **kwargs)
        mask_codes(response.context_data["cl"])
        return response

    return call_view_and_mask


class ViewMaskingAdmin(OrderAdmin):
    def changelist_view(self, request):
        response = super().changelist_view(request)
        mask_codes(response.context_data["cl"])
        return response


class InstanceMaskingAdmin(OrderAdmin):
    def get_changelist_instance(self, request):
        return mask_codes(super().get_changelist_instance(request))


class DecoratorMaskingAdmin(OrderAdmin):
    @mask_view_codes
    def changelist_view(self, request):
        return super().changelist_view(request)


class MethodDecoratorMaskingAdmin(OrderAdmin):
    changelist_view = method_decorator(mask_view_codes)(OrderAdmin.changelist_view)


class ExtraContextAdmin(OrderAdmin):
    @method_decorator(never_cache)
    def changelist_view(self, request):
        return super().changelist_view(request, {"title": "Mine"})


@pytest.mark.parametrize(
    "base",
    [
        ViewMaskingAdmin,
        InstanceMaskingAdmin,
        DecoratorMaskingAdmin,
        MethodDecoratorMaskingAdmin,
        ExtraContextAdmin,
    ],
)
def test_changelist_override_limits_summary_to_count(register_admin, mcp_client, order, base):
    register_admin(base=base)
    displayed_code = mcp_client.list_all("tool:search_order")[0]["code"]
    summary = mcp_client.call_tool("summarize_order", {"group_by": ["code"]})
    assert displayed_code == (" a1 " if base is ExtraContextAdmin else "***")
    assert "group_by" in get_error_text(summary)
    assert mcp_client.list_all("tool:summarize_order") == [{"count": 1}]
    (warning,) = check_servers()
    assert (warning.id, "fields=" in warning.msg) == ("mcp_pagination.W006", True)


def test_declared_fields_can_be_summarized_despite_an_override(register_admin, mcp_client, order):
    register_admin(base=ExtraContextAdmin, options={"fields": "__all__"})
    assert mcp_client.list_all("tool:summarize_order", group_by=["code"]) == [
        {"code": " a1 ", "count": 1}
    ]
    assert check_servers() == []


@pytest.mark.parametrize("fields", [None, "__all__"])
def test_text_field_with_custom_widget_requires_declared_fields(
    register_admin, mcp_client, order, fields
):
    class MaskedRenderInput(forms.TextInput):
        def render(self, *args, **kwargs):
            return "***"

    form = type("Form", (forms.ModelForm,), {"code": forms.CharField(widget=MaskedRenderInput)})
    register_admin(form=form, options={"fields": fields})
    assert (
        "code" in get_structured_content(mcp_client.call_tool("read_order", {"id": order.pk}))
    ) == bool(fields)
    assert [warning.id for warning in check_servers()] == (
        [] if fields else ["mcp_pagination.W006"]
    )


@pytest.mark.parametrize("tool", ["read", "update", "delete", "pay"])
def test_inaccessible_row_gives_same_error_as_missing_row(
    register_admin, mcp_client, other_users_order, tool
):
    register_admin()

    def get_normalized_error(pk):
        arguments = {"ids": [pk]} if tool == "pay" else {"id": pk}
        return get_error_text(mcp_client.call_tool(f"{tool}_order", arguments)).replace(
            str(pk), "N"
        )

    assert get_normalized_error(other_users_order.pk) == get_normalized_error(987_654)
    assert get_normalized_error(other_users_order.pk).startswith("Not found")


def test_search_runs_no_more_queries_than_changelist_view(
    register_admin, staff_login, mcp_client, client
):
    register_admin()
    Order.objects.bulk_create(
        Order(owner=staff_login[0], customer=AuthorFactory()) for _ in range(120)
    )
    client.force_login(staff_login[0])
    mcp_client.call_tool("search_order", {"ordering": "total", "limit": 1})
    with CaptureQueriesContext(connection) as admin_queries:
        assert client.get("/shop/library/order/?o=3").status_code == 200
    max_query_count, cursor = len(admin_queries), None
    for _ in range(3):
        with CaptureQueriesContext(connection) as tool_queries:
            page = get_structured_content(
                mcp_client.call_tool("search_order", {"ordering": "total", "cursor": cursor})
            )
        assert (
            len([query for query in tool_queries if "SAVEPOINT" not in query["sql"]])
            <= max_query_count
        )
        cursor = page.get("nextCursor")


def test_check_reports_unregistered_model_and_missing_admin_url(server, site):
    server.register_admin(Order, site=site)
    assert "not registered" in check_servers()[0].msg
    site.register(Order)
    assert "URLconf" in check_servers()[0].msg


def test_user_and_group_admins_are_supported(server, staff):
    server.register_admin(User, writes=["create", "update", "delete"])
    server.register_admin(Group, writes=["create", "update"])
    assert check_servers() == []
    _, mcp_client = staff(is_superuser=True)
    permission = Permission.objects.first()
    group = get_structured_content(
        mcp_client.call_tool("create_group", {"name": "Clerks", "permissions": [permission.pk]})
    )
    arguments = {"username": "ada", "password1": "a long phrase", "password2": "a long phrase"}
    assert "password2" in get_error_text(
        mcp_client.call_tool("create_user", arguments | {"password2": "other"})
    )
    pk = get_structured_content(mcp_client.call_tool("create_user", arguments))["id"]
    editable_fields = get_tool(mcp_client, "update_user")["inputSchema"]["properties"]
    assert ("email" in editable_fields, "password" in editable_fields) == (True, False)
    before = User.objects.values().get(pk=pk)
    get_structured_content(
        mcp_client.call_tool(
            "update_user", {"id": pk, "email": "a@example.com", "groups": [group["id"]]}
        )
    )
    assert User.objects.values().get(pk=pk) == before | {"email": "a@example.com"}
    assert User.objects.get(pk=pk).check_password("a long phrase")
    assert "cannot be set" in get_error_text(
        mcp_client.call_tool("update_user", {"id": pk, "password": "x"})
    )
    assert [
        item["username"] for item in mcp_client.list_all("tool:search_user", groups=group["id"])
    ] == ["ada"]
    for caller in (mcp_client, staff("view_user")[1]):
        data = get_structured_content(caller.call_tool("read_user", {"id": pk}))
        assert (data["groups"], "password" in data) == (
            [{"id": group["id"], "label": "Clerks"}],
            False,
        )
    # UserAdmin's add view also requires the change permission.
    assert get_error_text(
        staff("add_user")[1].call_tool("create_user", arguments | {"username": "bob"})
    )


@pytest.mark.parametrize("tool", ["search", "summarize", "read"])
def test_each_paged_tool_has_a_preview(register_admin, admin_client, order, tool):
    register_admin()
    arguments_json = json.dumps({"id": order.pk} if tool == "read" else {})
    page = admin_client.post(
        get_policy_url(f"tool:{tool}_order"), {"_preview": "1", "preview-arguments": arguments_json}
    )
    assert ("count" if tool == "summarize" else "5.50") in get_page_text(page).partition(
        "nextCursor"
    )[0]
    assert page.context["preview"].error is None


def test_value_ignored_by_custom_filter_is_rejected(register_admin, mcp_client, order):
    class MinimumTotalFilter(admin.FieldListFilter):
        def expected_parameters(self):
            return ["total_from"]

        def queryset(self, request, queryset):
            (value,) = self.used_parameters.get("total_from", ["0"])
            return queryset.filter(total__gte=value) if value.isdigit() else queryset.filter()

    register_admin(list_filter=[("total", MinimumTotalFilter)])
    assert mcp_client.list_all("tool:search_order", total_from="6") == []
    assert "The filter ignored this value" in get_error_text(
        mcp_client.call_tool("search_order", {"total_from": "six"})
    )


def test_polymorphic_and_token_admins_are_supported(server, register_admin, site, staff):
    site.register(Circle, type("Admin", (PolymorphicChildModelAdmin,), {"base_model": Shape}))
    register_admin(Shape, PolymorphicParentModelAdmin, ["update", "delete"], child_models=[Circle])
    register_admin(TokenProxy, type(admin.site.get_model_admin(TokenProxy)), [])
    user, mcp_client = staff(is_superuser=True)
    id_argument = {"id": Circle.objects.create().pk}
    assert "Nothing was saved" in get_error_text(
        mcp_client.call_tool("update_shape", id_argument | {"size": 2})
    )
    assert (
        get_structured_content(mcp_client.call_tool("delete_shape", id_argument))["id"]
        == id_argument["id"]
    )
    assert not Shape.objects.exists()
    Token.objects.create(user=user)
    page = get_structured_content(mcp_client.call_tool("search_tokenproxy"))
    validate(get_tool(mcp_client, "search_tokenproxy")["outputSchema"], page)
    assert page["items"][0]["id"] == user.pk


def test_get_paginator_works_outside_get_results(register_admin, mcp_client, staff_login):
    def get_list_display(self, request):
        page_count = self.get_paginator(
            request, self.get_queryset(request).order_by("pk"), 2
        ).num_pages
        return ["code", "status"][:page_count]

    register_admin(get_list_display=get_list_display)
    Order.objects.bulk_create(Order(owner=staff_login[0], code=code) for code in "abc")
    items = mcp_client.list_all("tool:search_order", limit=2, ordering="code")
    assert [(item["code"], item["status"]) for item in items] == [(code, "n") for code in "abc"]
    assert mcp_client.list_all("tool:summarize_order") == [{"count": 3}]
