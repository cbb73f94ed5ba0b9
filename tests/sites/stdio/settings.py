import os

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.sites.stdio"]
DATABASES["default"]["NAME"] = os.environ["TEST_DATABASE_NAME"]
