"""A site for several workers, on the databases that the test passes in RACES_DATABASES."""

import json
import os

from tests.settings import *  # noqa: F403
from tests.settings import MIDDLEWARE

DATABASES = json.loads(os.environ["RACES_DATABASES"])
DATABASE_ROUTERS = ["tests.sites.races.hooks.ReplicaRouter"] if os.environ.get("REPLICA") else []
MIDDLEWARE = [*MIDDLEWARE, *os.environ.get("EXTRA_MIDDLEWARE", "").split()]
ROOT_URLCONF = "tests.sites.races.urls"
MCP_PAGINATION = {"COUNT_USAGE": False, "STREAM_UNDER_WSGI": True}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler", "level": "ERROR"}},
    "root": {"handlers": ["console"]},
}
TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
