"""Finds a project template that overrides the blocks that render fields or rows.

Such a template may hide any of them, and the tools cannot know which.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.contrib.admin import ModelAdmin
from django.template import Context, TemplateDoesNotExist, TemplateSyntaxError
from django.template.base import TokenType
from django.template.loader import select_template
from django.template.loader_tags import ExtendsNode

from mcp_pagination.adapters.admin.origins import is_project_file

_RENDERING_BLOCKS = {"content", "field_sets", "inline_field_sets", "result_list"}
_DEFAULT_CONTENT = re.compile(r"block\.super|result_list cl")


def find_custom_list_template(admin: ModelAdmin[Any], response: Any = None) -> str | None:
    """Return the name of the changelist's custom template, from `response` if there is one."""
    template_name = response.template_name if response else admin.change_list_template
    candidates = [
        template_name or _get_template_names(admin, "change_list"),
        _get_template_names(admin, "change_list_results"),
    ]
    return _find_custom_template(admin, candidates, response.context_data if response else {})


def find_custom_form_template(
    admin: Any, response: Any = None, *, is_add: bool = False
) -> str | None:
    """Return the name of a custom template of the change or add page, or of its inlines."""
    if response:
        template_name, context = response.template_name, response.context_data
        inlines = [inline.opts for inline in context["inline_admin_formsets"]]
    else:
        template_name = (is_add and admin.add_form_template) or admin.change_form_template
        inlines, context = admin.inlines, {}
    candidates = [
        template_name or _get_template_names(admin, "change_form"),
        "admin/includes/fieldset.html",
    ]
    return _find_custom_template(
        admin, [*candidates, *(inline.template for inline in inlines)], context
    )


def _get_template_names(admin: ModelAdmin[Any], base_name: str) -> list[str]:
    app_label, model_name = admin.opts.app_label, admin.opts.model_name
    return [
        f"admin/{directory}{base_name}.html"
        for directory in (f"{app_label}/{model_name}/", f"{app_label}/", "")
    ]


def _find_custom_template(
    admin: ModelAdmin[Any], candidates: Iterable[Any], context: Mapping[str, Any]
) -> str | None:
    for names in filter(None, candidates):
        names = [names] if isinstance(names, str) else names
        try:
            template = select_template(names) if isinstance(names, Sequence) else names
            if name := _find_in_inheritance_chain(template, admin, context):
                return name
        except TemplateDoesNotExist:
            continue  # The page also fails in a browser, so it hides nothing intentionally.
        except TemplateSyntaxError:
            return str(names[0])
    return None


def _find_in_inheritance_chain(template: Any, admin: Any, context: Mapping[str, Any]) -> str | None:
    template, visited_origins = getattr(template, "template", template), []
    while True:
        origin = getattr(template, "origin", None)
        name = str(getattr(origin, "template_name", None) or template)
        is_custom = origin is None or is_project_file(origin.name, admin.model)
        nodes = getattr(template, "nodelist", ())
        extends_node: Any = next((node for node in nodes if isinstance(node, ExtendsNode)), None)
        template_context = Context({**vars(admin), **context}) if extends_node else None
        parent_name = extends_node and extends_node.parent_name.resolve(
            template_context, ignore_failures=True
        )
        # A template that extends the admin's base renders the fields or rows by itself.
        if not (extends_node and isinstance(parent_name, str)) or parent_name.startswith(
            "admin/base"
        ):
            return name if is_custom else None
        blocks = (
            block
            for block_name, block in extends_node.blocks.items()
            if block_name in _RENDERING_BLOCKS
        )
        if is_custom and not all(map(_has_default_content, blocks)):
            return name
        visited_origins.append(origin)
        template, _ = template.engine.find_template(parent_name, skip=visited_origins)


def _has_default_content(block: Any) -> bool:
    """Return whether the block includes the admin's default content unconditionally."""
    return any(
        _DEFAULT_CONTENT.fullmatch(node.token.contents)
        for node in block.nodelist
        if node.token.token_type is not TokenType.TEXT
    )
