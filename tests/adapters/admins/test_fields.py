"""`fields`, `exclude`, and the default secret rules."""

import json
from datetime import timedelta
from uuid import uuid4

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.utils import timezone
from knox.models import AuthToken
from oauth2_provider.models import AccessToken, Application, Grant
from rest_framework.authtoken.models import Token, TokenProxy

from mcp_pagination.adapters.secrets import has_secret_name
from mcp_pagination.checks import check_servers
from mcp_pagination.models import StoredChunk
from tests.factories import UserFactory
from tests.helpers import get_error_text, get_structured_content, get_tool
from tests.library.models import Article, Mailbox, Order, Padlock, Shape

SECRET = "s3cret-value"


class MailboxInline(admin.TabularInline):
    model = Mailbox


class MailboxAdmin(admin.ModelAdmin):
    list_display = ["__str__", "name", "box_pass", "apiKey", "token_count", "passenger", "session"]
    list_display += ["fallback", "fallback__box_pass", "login", "last_token", "has_password"]
    list_filter = ["box_pass", "name", ("apiKey", admin.EmptyFieldListFilter)]
    search_fields = ["name", "^box_pass", "apiKey__icontains"]
    readonly_fields = ["login"]
    inlines = [MailboxInline]

    @admin.display(ordering="box_pass")
    def login(self, mailbox):
        return f"imap://{mailbox.name}:{mailbox.box_pass}@host"

    def last_token(self, mailbox):
        return SECRET

    @admin.display(boolean=True)
    def has_password(self, mailbox):
        return bool(mailbox.box_pass)


@pytest.fixture
def superuser_client(staff):
    return staff(is_superuser=True)[1]


@pytest.fixture
def mailbox(db):
    secrets = {"box_pass": SECRET, "apiKey": SECRET, "credentials": {"key": SECRET}}
    session = Session.objects.create(pk=SECRET, expire_date=timezone.now())
    mailbox = Mailbox.objects.create(name="in", session=session, **secrets)
    Mailbox.objects.update(fallback=mailbox)
    return mailbox


def get_input_properties(mcp_client, tool):
    return get_tool(mcp_client, tool)["inputSchema"]["properties"]


@pytest.mark.parametrize(
    "name",
    [
        *("password", "password2", "db_passwd", "email_box_pass", "clientSecret", "APIToken"),
        *("credentials", "api_key", "apikey", "ssh_private_key", "aws_access_key_id"),
    ],
)
def test_secret_name_is_detected(name):
    assert has_secret_name(name)


@pytest.mark.parametrize("name", ["key", "passenger", "bypass", "secretary", "public_key"])
def test_non_secret_name_is_not_detected(name):
    assert not has_secret_name(name)


def test_no_tool_exposes_a_secret_by_default(register_admin, superuser_client, mailbox):
    register_admin(Mailbox, MailboxAdmin, ["update", "delete"])
    id_argument = {"id": mailbox.pk}
    (item,) = superuser_client.list_all("tool:search_mailbox")
    assert item == id_argument | {
        "label": "in:[hidden]",
        "name": "in",
        "token_count": 0,
        "passenger": "",
        "fallback": id_argument | {"label": "in:[hidden]"},
        "login": "imap://in:[hidden]@host",
        "has_password": True,
    }
    row = get_structured_content(superuser_client.call_tool("read_mailbox", id_argument))
    assert {"name", "token_count", "passenger", "fallback", "login", "dependents"} < row.keys()
    assert superuser_client.list_all("tool:search_mailbox", query=SECRET) == []
    assert superuser_client.list_all("tool:search_mailbox", query="in") == [item]
    assert "cannot be set" in get_error_text(
        superuser_client.call_tool("update_mailbox", id_argument | {"box_pass": "x"})
    )
    updated = get_structured_content(
        superuser_client.call_tool("update_mailbox", id_argument | {"name": "out"})
    )
    assert Mailbox.objects.get().box_pass == SECRET
    tools, deleted = (
        superuser_client.list_all("tools/list"),
        get_structured_content(superuser_client.call_tool("delete_mailbox", id_argument)),
    )
    assert "[hidden]" in updated["messages"][0]
    assert SECRET not in json.dumps([row, updated, deleted])
    assert not [name for name in ("box_pass", "apiKey", "session", "-login") if name in str(tools)]


def test_secret_listed_in_fields_is_exposed(register_admin, superuser_client, mailbox):
    register_admin(Mailbox, MailboxAdmin, ["update"], {"fields": ["__all__", "box_pass"]})
    get_structured_content(
        superuser_client.call_tool("update_mailbox", {"id": mailbox.pk, "box_pass": "changed"})
    )
    row = get_structured_content(superuser_client.call_tool("read_mailbox", {"id": mailbox.pk}))
    assert (row["box_pass"], row["name"], "apiKey" in row) == ("changed", "in", False)
    assert "box_pass" not in row["dependents"][0]


def create_credential(model, user):
    expires = timezone.now() + timedelta(days=1)
    if model is Session:
        return Session.objects.create(pk=uuid4().hex, session_data=SECRET, expire_date=expires).pk
    if model is TokenProxy:
        return Token.objects.create(user=user).key
    if model is AuthToken:
        return AuthToken.objects.create(user)[0].digest
    application = Application.objects.create(user=user)
    if model is Grant:
        fields = {"application": application, "code": uuid4().hex}
        return Grant.objects.create(user=user, expires=expires, **fields).code
    return AccessToken.objects.create(user=user, token=uuid4().hex, expires=expires).token


@pytest.mark.parametrize("model", [TokenProxy, AuthToken, AccessToken, Grant, Session])
def test_credential_key_is_not_exposed_as_value_id_or_label(
    register_admin, superuser_client, model
):
    is_registered = admin.site.is_registered(model)
    base = type(admin.site.get_model_admin(model)) if is_registered else admin.ModelAdmin
    register_admin(
        model, base, [], list_display=["__str__", *base.list_display], list_display_links=None
    )
    keys = [create_credential(model, UserFactory()) for _ in range(2)]
    name = model._meta.model_name
    items = superuser_client.list_all(f"tool:search_{name}", limit=1)
    rows = [
        get_structured_content(superuser_client.call_tool(f"read_{name}", {"id": item["id"]}))
        for item in items
        if "id" in item
    ]
    stored_chunks = b"".join(map(bytes, StoredChunk.objects.values_list("data", flat=True)))
    assert (len(items), len(rows)) == (2, 0 if model in (AuthToken, Session) else 2)
    assert [key for key in keys if key in f"{items} {rows} {stored_chunks}"] == []


def test_creating_a_token_does_not_return_it(register_admin, superuser_client, user):
    register_admin(TokenProxy, type(admin.site.get_model_admin(TokenProxy)), ["create"])
    result = get_structured_content(
        superuser_client.call_tool("create_tokenproxy", {"user": user.pk})
    )
    assert (result, Token.objects.count()) == ({"id": user.pk, "messages": []}, 1)


def test_password_hash_is_never_exposed(register_admin, superuser_client, user):
    register_admin(User, admin.ModelAdmin, [], {"fields": ["password"]}, list_display=["password"])
    assert get_structured_content(superuser_client.call_tool("read_user", {"id": user.pk})) == {
        "id": user.pk
    }
    assert {"id": user.pk} in superuser_client.list_all("tool:search_user")


def test_fields_is_an_allowlist_for_every_tool(register_admin, mcp_client, order):
    register_admin(options={"fields": ["status", "customer_id", "badge", "lines__item"]})
    customer = {"id": order.customer_id, "label": str(order.customer)}
    expected_item = {"id": order.pk, "status": "n", "customer": customer, "badge": "1 & up"}
    lines = [{"id": order.lines.get().pk, "item": "pen"}]
    assert mcp_client.list_all("tool:search_order") == [expected_item]
    assert get_structured_content(
        mcp_client.call_tool("read_order", {"id": order.pk})
    ) == expected_item | {"lines": lines}
    properties = get_input_properties(mcp_client, "update_order")
    assert properties.keys() == {"id", "status", "customer", "lines", "idempotency_key"}
    assert properties["lines"]["items"]["properties"].keys() - {"delete"} == {"id", "item"}
    create_names = get_input_properties(mcp_client, "create_order").keys()
    assert create_names - {"lines"} == {"status", "customer", "idempotency_key"}
    filters = {"status", "customer", "customer__isnull", "query", "ordering"}
    assert get_input_properties(mcp_client, "search_order").keys() == filters | {
        "limit",
        "count",
        "fields",
        "cursor",
    }
    assert mcp_client.list_all("tool:search_order", query="a1") == []
    assert "sum:total" in get_error_text(
        mcp_client.call_tool("summarize_order", {"metrics": ["sum:total"]})
    )
    get_structured_content(mcp_client.call_tool("update_order", {"id": order.pk, "status": "p"}))
    assert list(Order.objects.values_list("status", "code")) == [("p", " a1 ")]


def test_fields_does_not_expose_what_the_admin_hides_from_the_caller(
    register_admin, mcp_client, order
):
    register_admin(options={"fields": ["code", "zone"]})
    assert get_structured_content(mcp_client.call_tool("read_order", {"id": order.pk})).keys() == {
        "id",
        "code",
    }


@pytest.mark.parametrize("inline", ["lines", "lines__price"])
def test_exclude_removes_a_field_from_every_tool(register_admin, mcp_client, order, inline):
    Order.objects.update(code="private-code")
    register_admin(
        options={"exclude": ["code", "placed", inline]}, list_display=["__str__", "code"]
    )
    row = get_structured_content(mcp_client.call_tool("read_order", {"id": order.pk}))
    assert not {"code", "placed"} & row.keys()
    assert [line.keys() for line in row.get("lines", ())] == [{"id", "item"}] * (inline != "lines")
    assert mcp_client.list_all("tool:search_order") == [{"id": order.pk, "label": "Order [hidden]"}]
    assert "code" not in str(get_input_properties(mcp_client, "search_order"))
    assert "placed__gte" not in get_input_properties(mcp_client, "search_order")
    assert "cannot be set" in get_error_text(
        mcp_client.call_tool("update_order", {"id": order.pk, "code": "x"})
    )


def test_check_warns_about_unknown_name_in_exclude(register_admin):
    register_admin(options={"exclude": ["totl", "lines__price", "size", "badge", "customer__rank"]})
    (warning,) = check_servers()
    assert "`exclude` contains the unknown name 'totl'. Did you mean 'total'?" in warning.msg


def test_json_secrets_are_redacted_on_read_and_preserved_on_update(
    register_admin, superuser_client
):
    register_admin(
        Article, admin.ModelAdmin, ["update"], fields=["schema"], list_display=["schema"]
    )
    stored = {"access_token": SECRET, "token_count": 3, "apps": [{"id": 1, "apiKey": SECRET}]}
    id_argument = {"id": Article.objects.create(schema=stored).pk}
    value = get_structured_content(superuser_client.call_tool("read_article", id_argument))[
        "schema"
    ]
    assert value == stored | {"access_token": "[hidden]", "apps": [{"id": 1, "apiKey": "[hidden]"}]}
    assert superuser_client.list_all("tool:search_article") == [id_argument | {"schema": value}]
    changed = value | {"token_count": 4, "apps": [{"id": 2}, *value["apps"]]}
    get_structured_content(
        superuser_client.call_tool("update_article", id_argument | {"schema": changed})
    )
    expected = stored | {"token_count": 4, "apps": [{"id": 2}, *stored["apps"]]}
    unmatched = value | {"apps": [{"id": 9, "apiKey": "[hidden]"}]}
    assert "'apiKey'" in get_error_text(
        superuser_client.call_tool("update_article", id_argument | {"schema": unmatched})
    )
    assert Article.objects.get().schema == expected


def test_child_model_secret_is_redacted_from_parent_label(register_admin, superuser_client):
    register_admin(Shape, admin.ModelAdmin, [])
    pk = Padlock.objects.create(secret=SECRET).pk
    assert superuser_client.list_all("tool:search_shape") == [
        {"id": pk, "label": "Padlock [hidden]"}
    ]


def test_excluded_number_is_redacted_from_computed_column(register_admin, mcp_client, order):
    Order.objects.update(quantity=12_345_678)
    register_admin(options={"exclude": ["quantity"]})
    assert mcp_client.list_all("tool:search_order")[0]["badge"] == "[hidden] & up"


@pytest.mark.parametrize(("fields", "warning_count"), [(None, 1), (["__all__", "secret"], 0)])
def test_check_warns_if_add_form_requires_hidden_secret(register_admin, fields, warning_count):
    register_admin(Padlock, admin.ModelAdmin, ["create"], {"fields": fields})
    assert ["requires 'secret'" in warning.msg for warning in check_servers()] == [
        True
    ] * warning_count
