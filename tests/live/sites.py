"""Starts real servers on loopback, and stops them."""

import os
import re
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def get_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_server(arguments, port, environment, log_path):
    with (
        open(log_path, "a") as output,
        subprocess.Popen(
            [sys.executable, *arguments], env=environment, cwd=ROOT, stdout=output, stderr=output
        ) as process,
    ):
        try:
            deadline = time.monotonic() + 60
            while not _is_listening(port):
                assert process.poll() is None, Path(log_path).read_text()
                assert time.monotonic() < deadline, f"Port {port} did not open within 60 s."
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Demo:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.environment = {
            **{
                name: value
                for name, value in os.environ.items()
                if name not in ("DATABASE_URL", "SECRET_KEY")
            },
            "DEMO_DIR": str(directory),
            "DJANGO_SETTINGS_MODULE": "project.settings",
        }
        self._postgresql_url = os.environ.get("DEMO_POSTGRESQL_URL")
        if self._postgresql_url:
            self.environment["DATABASE_URL"] = self._postgresql_url

    def run_command(self, *arguments):
        command = [sys.executable, "manage.py", *arguments]
        return subprocess.run(
            command, env=self.environment, cwd=ROOT, capture_output=True, encoding="utf-8"
        )

    def set_up(self):
        process = self.run_command("demo", "--no-serve")
        assert process.returncode == 0, process.stderr
        self.setup_output = process.stdout
        self.password = re.search(r"operator / (\w+)", process.stdout)[1]
        self.tokens = dict(re.findall(r"(operator|guest) ([0-9a-f]{40})", process.stdout))

    def serve(self, server_type, **environment):
        port = get_free_port()
        arguments = {
            "demo": f"manage.py demo --port {port}",
            "gunicorn": f"-m gunicorn project.wsgi --workers 2 --bind 127.0.0.1:{port}",
            "uvicorn": f"-m uvicorn project.asgi:application --port {port} --lifespan off",
        }[server_type]
        return run_server(
            arguments.split(), port, self.environment | environment, self.directory / "log"
        )

    def execute_sql(self, query, *parameters):
        if self._postgresql_url:
            import psycopg

            with psycopg.connect(self._postgresql_url) as database:
                cursor = database.execute(query.replace("?", "%s"), parameters)
                return cursor.fetchall() if cursor.description else []
        with (
            closing(sqlite3.connect(self.directory / "db.sqlite3", timeout=30)) as database,
            database,
        ):
            return database.execute(query, parameters).fetchall()

    def reset_policies(self):
        if self.execute_sql("DELETE FROM mcp_pagination_listpolicy RETURNING id"):
            self.execute_sql("DELETE FROM mcp_pagination_revocation")
            time.sleep(1)  # Each worker's policy cache expires.

    def serve_slow_tool(self, server_type):
        return self.serve(server_type, DJANGO_SETTINGS_MODULE="tests.sites.slow.settings")

    def has_rolled_back_slow_call(self):
        """Waits for the only `write_slowly` call to end, then deletes its log row and its write."""
        deadline = time.monotonic() + 30
        from_clause = "FROM mcp_pagination_call WHERE tool = 'write_slowly'"
        while not (outcomes := self.execute_sql(f"SELECT outcome {from_clause}")):
            assert time.monotonic() < deadline, "The call was not logged within 30 s."
            time.sleep(0.1)
        self.execute_sql(f"DELETE {from_clause}")
        return (outcomes, self.execute_sql("DELETE FROM auth_group RETURNING name")) == (
            [("interrupted",)],
            [],
        )

    def get_resource_uris(self):
        codes = self.execute_sql("SELECT code FROM characters_character ORDER BY code")
        return ["unicode://about", *(f"unicode://characters/{code}" for (code,) in codes)]
