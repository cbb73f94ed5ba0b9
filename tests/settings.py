"""The tests run on SQLite, or on the database that DATABASE_URL names."""

import os
import tempfile
from pathlib import Path

import django
import environ

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["localhost", "127.0.0.1", ".example.com"]
ROOT_URLCONF = "tests.urls"
STATIC_URL = "static/"
TIME_ZONE = "Europe/Berlin"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


def _build_sqlite_settings(name):
    # A file, so that threads and live servers can open separate connections.
    database_path = Path(tempfile.gettempdir()) / f"mcp-pagination-{name}-{os.getpid()}.sqlite3"
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": ":memory:",
        "TEST": {"NAME": str(database_path)},
        "OPTIONS": {"init_command": "PRAGMA synchronous=OFF; PRAGMA journal_mode=MEMORY"},
    }


DATABASES = {
    "default": environ.Env().db()
    if os.environ.get("DATABASE_URL")
    else _build_sqlite_settings("default"),
    "other": _build_sqlite_settings("other"),
}
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "rest_framework",
    "rest_framework.authtoken",
    "knox",
    "oauth2_provider",
    "nested_admin",
    "polymorphic",
    "modeltranslation",
    "taggit",
    "djmoney",
    "django_tasks_db",
    "mcp_pagination",
    "tests.library",
    "tests.fields",
    "tests.records",
]
if DATABASES["default"]["ENGINE"].endswith("postgresql"):
    INSTALLED_APPS.append("django.contrib.postgres")
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
MODELTRANSLATION_LANGUAGES = ("en", "de", "fr")
MODELTRANSLATION_DEFAULT_LANGUAGE = "en"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
# The library app has no migrations, so the apps that its models refer to can have none either.
MIGRATION_MODULES = dict.fromkeys(
    ["admin", "auth", "contenttypes", "sessions", "authtoken", "knox", "oauth2_provider", "taggit"]
)
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
MCP_PAGINATION = {"STREAM_UNDER_WSGI": True}
