import os

SECRET_KEY = "only for the conformance suite"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "tests.sites.conformance.urls"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ["SITE_DATABASE"],
        # On a busy disk, a synchronous commit can exceed the suite's response timeout.
        "OPTIONS": {"init_command": "PRAGMA synchronous=OFF"},
    }
}
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "rest_framework",
    "django_tasks_db",
    "mcp_pagination",
    "tests.sites.conformance",
]
MCP_PAGINATION = {
    "PERMISSION_CLASSES": ["rest_framework.permissions.AllowAny"],
    "STREAM_UNDER_WSGI": True,
}
TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
