"""A site of many admins. PEER names the package that serves it, if not this app."""

from benchmarks.site.settings import *  # noqa: F403
from benchmarks.site.settings import INSTALLED_APPS, MIDDLEWARE, env

PEER = env("PEER", default="")
ADMIN_COUNT = env.int("ADMIN_COUNT", default=200)
ROOT_URLCONF = "benchmarks.admins.urls"
_APPS_BY_PEER = {
    "": ["rest_framework", "rest_framework.authtoken", "mcp_pagination"],
    "admin-mcp": ["django_admin_mcp"],
    "admin-fastmcp": ["django_admin_fastmcp"],
}
INSTALLED_APPS = [name for name in INSTALLED_APPS if name.startswith("django.")]
INSTALLED_APPS += [*_APPS_BY_PEER[PEER], "benchmarks.admins"]
if env.bool("MIDDLEWARE", default=False):
    MIDDLEWARE = [*MIDDLEWARE, "benchmarks.admins.urls.pass_through"]
ADMIN_FASTMCP = {"WRITABLE_MODELS": ["admins.Item"], "MCP_URL": "http://127.0.0.1/mcp"}
MCP_PAGINATION = {"RATE_LIMIT": 10**9}
