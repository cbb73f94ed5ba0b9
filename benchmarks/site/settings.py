"""One site for this app and its Django peers, with the middleware of `startproject`."""

from pathlib import Path

import environ

env = environ.Env()

# The fault run rotates the keys by rewriting this file.
_keys = Path(env("KEYS_FILE")).read_text() if env("KEYS_FILE", default="") else "benchmark"
SECRET_KEY, *SECRET_KEY_FALLBACKS = _keys.split()
ALLOWED_HOSTS = ["127.0.0.1", "testserver"]
ROOT_URLCONF = "benchmarks.site.urls"
DATABASES = {"default": {**env.db(), "CONN_MAX_AGE": None}}
if env.bool("POOL", default=False):  # Under ASGI each request has a thread of its own.
    DATABASES["default"] |= {"CONN_MAX_AGE": 0, "OPTIONS": {"pool": True}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
STATIC_URL = "static/"
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "rest_framework",
    "rest_framework.authtoken",
    "mcp_pagination",
    "benchmarks.site",
]
if env("PEER", default="") == "admin-mcp":
    INSTALLED_APPS.append("django_admin_mcp")
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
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
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.TokenAuthentication"]
}
SILENCED_SYSTEM_CHECKS = ["mcp_pagination.W003"]
MCP_PAGINATION = {
    "COUNT_USAGE": env.bool("COUNT_USAGE", default=True),
    "STREAM_UNDER_WSGI": True,
    "RATE_LIMIT": 10**9,
}
