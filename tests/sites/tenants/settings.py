"""A django-tenants site in which each schema has its own users and its own policies."""

import os

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS, MIDDLEWARE

database_overrides = {
    "ENGINE": "django_tenants.postgresql_backend",
    "NAME": os.environ["TENANTS_DATABASE"],
}
DATABASES = {"default": DATABASES["default"] | database_overrides | {"ATOMIC_REQUESTS": True}}
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
SHARED_APPS = ["django_tenants", "tests.sites.tenants"]
TENANT_APPS = [app for app in INSTALLED_APPS if app.startswith(("django.", "rest_", "mcp_"))]
INSTALLED_APPS = SHARED_APPS + TENANT_APPS
MIDDLEWARE = ["django_tenants.middleware.main.TenantMainMiddleware", *MIDDLEWARE]
MIGRATION_MODULES = {}
ROOT_URLCONF = "tests.sites.tenants.urls"
TENANT_MODEL, TENANT_DOMAIN_MODEL = "tenants.Customer", "tenants.Domain"
TENANT_LIMIT_SET_CALLS = True
