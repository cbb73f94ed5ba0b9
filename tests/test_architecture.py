"""Checks the statements that docs/architecture.md makes about the code."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import mcp_pagination
from mcp_pagination import admin, models, oauth, testing

PACKAGE_DIRECTORY = Path(mcp_pagination.__file__).parent
ARCHITECTURE_TEXT = (PACKAGE_DIRECTORY.parent / "docs/architecture.md").read_text(encoding="utf-8")
# Documented by Django or Python, despite the leading underscore.
DOCUMENTED_ATTRIBUTES = {
    "_meta",
    "_default_manager",
    "_base_manager",
    "_state",
    "_replace",
    "_asdict",
    "_exit",
}


def iter_private_api_uses(source):
    """Yields the ORM internals that `source` uses, and private attributes defined elsewhere."""
    tree = ast.parse(source)
    defined_names = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    defined_names |= {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node.value) == "self"
    }
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module=str(module)) if re.match(
                r"django\.db\.(backends|models\.(sql|query|expressions|lookups))", module
            ):
                yield module
            case ast.Attribute(attr="query" | "get_compiler" | "resolve_expression" as name):
                yield name
            case ast.Attribute(attr=name) if re.match("_[a-z]", name):
                yield from {name} - DOCUMENTED_ATTRIBUTES - defined_names


def test_scan_finds_private_api_uses():
    code = "from django.db.models.sql import Query\n"
    code += "queryset.query, queryset._db, queryset._meta\nself._defined = self._base"
    assert set(iter_private_api_uses(code)) == {"django.db.models.sql", "query", "_db", "_base"}


def test_private_api_outside_orm_package_matches_documented_list():
    documented_names = set(
        re.findall(r"`(?:\w+\.)?(_\w+)`", ARCHITECTURE_TEXT.partition("Outside it")[2])
    )
    used_names = {
        name
        for file in PACKAGE_DIRECTORY.rglob("*.py")
        if file.parent != PACKAGE_DIRECTORY / "pagination/orm"
        for name in iter_private_api_uses(file.read_text(encoding="utf-8"))
    }
    assert used_names == documented_names


def test_each_documented_path_exists():
    for name in re.findall(r"`([\w/]+(?:\.py|/))`", ARCHITECTURE_TEXT):
        assert (PACKAGE_DIRECTORY.parent / name).exists() or list(
            PACKAGE_DIRECTORY.rglob(name.rstrip("/"))
        ), name


PUBLIC_OBJECTS = [
    *(getattr(mcp_pagination, name) for name in mcp_pagination.__all__ if name != "server"),
    *(testing.Client, testing.McpError, models.ListPolicy, models.Switch, models.Call),
    *(getattr(admin, name) for name in admin.__all__),
    *(oauth.OAuth2Authentication, oauth.OAuth2Validator),
]


@pytest.mark.parametrize(
    "public_object", PUBLIC_OBJECTS, ids=lambda public_object: public_object.__name__
)
def test_each_public_object_defines_a_docstring(public_object):
    assert ast.get_docstring(ast.parse(inspect.getsource(public_object)).body[0])
