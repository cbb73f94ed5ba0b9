import os

from tests.settings import *  # noqa: F403

HAS_ADMIN = os.environ["ADMIN"] == "custom"
ALLOWED_HOSTS = ["testserver"]
AUTH_USER_MODEL = "custom.Member"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
ROOT_URLCONF = "tests.sites.custom.urls"
INSTALLED_APPS = [
    *["django.contrib.admin.apps.SimpleAdminConfig"] * HAS_ADMIN,
    *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions", "messages")),
    "rest_framework",
    "mcp_pagination",
    "tests.sites.custom",
]
