"""A project template that overrides the rendering of fields or rows requires `fields`."""

import pytest

from mcp_pagination.checks import check_servers
from tests.adapters.shop import LineInline, OrderAdmin
from tests.helpers import assert_rpc_error, get_error_text, get_structured_content

EXTENDS_FORM, EXTENDS_LIST = (
    f'{{% extends "admin/change_{kind}.html" %}}' for kind in ("form", "list")
)
FORM_TOOLS, LIST_TOOLS = {"read", "create", "update"}, {"search", "summarize"}
WRITES = ["create", "update"]


@pytest.fixture
def add_templates(settings, tmp_path):
    """Writes templates to a directory that is searched before the apps' templates."""

    def add_templates(sources, directory="project/templates"):
        for name, source in sources.items():
            (file := tmp_path / directory / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source)
        (engine,) = settings.TEMPLATES
        settings.TEMPLATES = [engine | {"DIRS": [tmp_path / directory, *engine.get("DIRS", ())]}]

    return add_templates


def build_block(name, content):
    return f"{{% block {name} %}}{content}{{% endblock %}}"


def build_conditional_block(name):
    return build_block(name, "{% if user.is_superuser %}{{ block.super }}{% endif %}")


def get_unavailable_tools(mcp_client):
    available = {tool["name"].removesuffix("_order") for tool in mcp_client.list_all("tools/list")}
    return (FORM_TOOLS | LIST_TOOLS) - available


CONDITIONAL_FORM = EXTENDS_FORM + build_conditional_block("field_sets")
CONDITIONAL_LIST = EXTENDS_LIST + build_conditional_block("result_list")
CASES = {
    "site-wide form": ({"admin/change_form.html": CONDITIONAL_FORM}, {}, FORM_TOOLS),
    "site-wide list": ({"admin/change_list.html": CONDITIONAL_LIST}, {}, LIST_TOOLS),
    "app-level list": ({"admin/library/change_list.html": CONDITIONAL_LIST}, {}, LIST_TOOLS),
    "inherited": (
        {
            "admin/library/order/change_form.html": '{% extends "a.html" %}',
            "a.html": CONDITIONAL_FORM,
        },
        {},
        FORM_TOOLS,
    ),
    "extends admin base": (
        {"a.html": '{% extends "admin/base_site.html" %}'},
        {"change_form_template": "a.html"},
        FORM_TOOLS,
    ),
    "add page": ({"a.html": CONDITIONAL_FORM}, {"add_form_template": "a.html"}, {"create"}),
    "fieldset": ({"admin/includes/fieldset.html": "{{ fieldset.name }}"}, {}, FORM_TOOLS),
    "table": ({"admin/library/order/change_list_results.html": "<table>"}, {}, LIST_TOOLS),
    "inline": (
        {"lines.html": "{{ inline_admin_formset.formset.management_form }}"},
        {"inlines": [type("Lines", (LineInline,), {"template": "lines.html"})]},
        FORM_TOOLS,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_tools_are_unavailable_if_template_overrides_rendering_blocks(
    register_admin, add_templates, mcp_client, case
):
    sources, attributes, expected_unavailable = CASES[case]
    add_templates(sources)
    register_admin(writes=WRITES, **attributes)
    assert get_unavailable_tools(mcp_client) == expected_unavailable
    for verb in expected_unavailable:
        with assert_rpc_error(match="Unknown tool"):
            mcp_client.call_tool(f"{verb}_order")
    messages = [error.msg for error in check_servers() if error.id == "mcp_pagination.E007"]
    assert len(messages) == len(expected_unavailable)
    assert all("fields=" in message and ".html" in message for message in messages)


def test_declared_fields_are_exposed_despite_custom_template(
    register_admin, add_templates, mcp_client, order
):
    add_templates(
        {"admin/change_form.html": CONDITIONAL_FORM, "admin/change_list.html": CONDITIONAL_LIST}
    )
    register_admin(writes=WRITES, options={"fields": ["code", "status"]})
    expected = {"id": order.pk, "code": " a1 ", "status": "n"}
    assert check_servers() == []
    assert get_structured_content(mcp_client.call_tool("read_order", {"id": order.pk})) == expected
    assert mcp_client.list_all("tool:search_order") == [expected]
    assert "cannot be set" in get_error_text(
        mcp_client.call_tool("update_order", {"id": order.pk, "total": 1})
    )


@pytest.mark.parametrize("directory", ["admin/library/", "admin/"])
def test_template_that_only_adds_content_does_not_require_fields(
    register_admin, add_templates, mcp_client, directory
):
    extra_block = build_block("content", "<button></button>{{ block.super }}")
    sources = {
        "change_list.html": EXTENDS_LIST + extra_block,
        "change_form.html": EXTENDS_FORM + extra_block,
    }
    add_templates({directory + name: source for name, source in sources.items()})
    register_admin(writes=WRITES)
    assert get_unavailable_tools(mcp_client) == set()


@pytest.mark.parametrize(
    ("package", "expected_unavailable"), [("theme", set()), ("tests", FORM_TOOLS | LIST_TOOLS)]
)
def test_installed_template_is_custom_only_in_the_package_of_the_model(
    register_admin, add_templates, mcp_client, package, expected_unavailable
):
    sources = {
        "admin/change_form.html": CONDITIONAL_FORM,
        "admin/change_list.html": CONDITIONAL_LIST,
    }
    add_templates(sources, f"site-packages/{package}/templates")
    register_admin(writes=WRITES)
    assert get_unavailable_tools(mcp_client) == expected_unavailable


def test_project_template_extended_by_theme_is_detected(register_admin, add_templates, mcp_client):
    add_templates({"admin/change_form.html": CONDITIONAL_FORM})
    add_templates({"theme.html": EXTENDS_FORM}, "site-packages/theme/templates")
    register_admin(writes=WRITES, change_form_template="theme.html")
    assert get_unavailable_tools(mcp_client) == FORM_TOOLS


@pytest.mark.parametrize(
    ("view", "tool"), [("changelist", "search"), ("change", "read"), ("change", "update")]
)
def test_custom_template_selected_by_view_is_rejected(
    register_admin, add_templates, mcp_client, order, view, tool
):
    def override_template(self, *args):
        response = getattr(OrderAdmin, f"{view}_view")(self, *args)
        response.template_name = "a.html"
        return response

    add_templates({"a.html": "<p>Nothing.</p>"})
    register_admin(**{f"{view}_view": override_template})
    arguments = {} if tool == "search" else {"id": order.pk}
    assert "fields=" in get_error_text(mcp_client.call_tool(f"{tool}_order", arguments))
