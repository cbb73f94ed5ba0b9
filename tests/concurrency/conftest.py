import http.client
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from copy import deepcopy
from functools import cache
from threading import Barrier
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.db import connection, connections
from rest_framework.authtoken.models import Token

from tests.helpers import build_current_request, wait_until
from tests.live.sites import get_free_port, run_server

COMMANDS = {
    "wsgi": "-m gunicorn django.core.wsgi:get_wsgi_application() --preload --workers 4"
    " --bind 127.0.0.1:{port}",
    "asgi": "-m uvicorn --factory django.core.asgi:get_asgi_application --workers 2 --lifespan off"
    " --port {port}",
}


class Site:
    """A client of a server with several worker processes, on the test databases."""

    def __init__(self, url, directory, environment):
        self.environment = environment
        self._netloc, self.directory = urlsplit(url).netloc, directory
        self.token = None

    def send(self, body, headers):
        """Sends a message, and returns the connection without reading the reply."""
        http_connection = http.client.HTTPConnection(self._netloc, timeout=60)
        default_headers = {
            "Content-Type": "application/json",
            "Authorization": f"Bearer {self.token}",
        }
        http_connection.request("POST", "/mcp", json.dumps(body), default_headers | headers)
        return http_connection

    def call_tool(self, name, /, **arguments):
        with closing(
            self.send(*build_current_request("tools/call", name=name, arguments=arguments))
        ) as http_connection:
            response = json.load(http_connection.getresponse())
        assert "result" in response, self.read_log()
        return response["result"]

    def call_in_parallel(self, *calls):
        """Sends `calls` at the same time. Each is a tuple of a tool name and its arguments."""
        barrier = Barrier(len(calls))

        def call_after_barrier(name_and_arguments):
            barrier.wait()
            return self.call_tool(name_and_arguments[0], **name_and_arguments[1])

        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(call_after_barrier, calls))

    def create_pause(self):
        """Returns a name for `hooks.wait_for_release`, and functions to await and release it."""
        name = uuid4().hex
        has_started = (self.directory / f"{name}.started").exists
        return name, lambda: wait_until(has_started), (self.directory / f"{name}.released").touch

    def read_log(self):
        return (self.directory / "log").read_text()


def get_database_settings(is_repeatable_read, has_atomic_requests):
    databases = {database.alias: deepcopy(database.settings_dict) for database in connections.all()}
    default_database = databases["default"]
    default_database["ATOMIC_REQUESTS"] = has_atomic_requests
    if is_repeatable_read and connection.vendor == "postgresql":
        default_database["OPTIONS"]["options"] = (
            r"-c default_transaction_isolation=repeatable\ read"
        )
    elif is_repeatable_read and connection.vendor == "mysql":
        default_database["OPTIONS"]["isolation_level"] = "repeatable read"
    return json.dumps(databases)


@pytest.fixture(scope="module")
def get_server(django_db_setup, tmp_path_factory):
    """Starts one server for each configuration, which the module's tests share."""
    with ExitStack() as stack:

        @cache
        def get_server(interface="wsgi", repeatable_read=False, atomic_requests=False, **variables):
            port, directory = get_free_port(), tmp_path_factory.mktemp("races")
            environment = os.environ | {
                "DJANGO_SETTINGS_MODULE": "tests.sites.races.settings",
                "RACES_DATABASES": get_database_settings(repeatable_read, atomic_requests),
                "RACES_DIRECTORY": str(directory),
                **variables,
            }
            arguments = COMMANDS[interface].format(port=port).split()
            url = stack.enter_context(run_server(arguments, port, environment, directory / "log"))
            return Site(url, directory, environment)

        yield get_server


@pytest.fixture
def connect(get_server, transactional_db):
    """Returns a client of the server with that configuration, authenticated as a superuser."""
    token = Token.objects.create(user=User.objects.create_superuser("operator")).key

    def connect(**configuration):
        site = get_server(**configuration)
        site.token = token
        return site

    return connect
