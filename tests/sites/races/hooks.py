import os
import time
from pathlib import Path

from tests.helpers import wait_until


class ReplicaRouter:
    """Routes reads of the library app to `other`, a replica that receives no writes."""

    def db_for_read(self, model, **hints):
        return "other" if model._meta.app_label == "library" else "default"

    def db_for_write(self, model, **hints):
        return "default"

    def allow_relation(self, *objects, **hints):
        return True


def wait_for_release(name):
    """Creates the file NAME.started, and waits for the test to create NAME.released."""
    directory = Path(os.environ["RACES_DIRECTORY"])
    (directory / f"{name}.started").touch()
    wait_until((directory / f"{name}.released").exists)


def delay_write():
    """Delays between a row's read and its write, so that a parallel call reads the old row."""
    time.sleep(0.03)


def sync_middleware(get_response):
    return lambda request: get_response(request)
