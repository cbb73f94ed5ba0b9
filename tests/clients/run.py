"""Run by .ci/clients, with the directory in which it has installed the clients."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.live.sites import ROOT, Demo


def iter_list_commands(clients_directory, url, token):
    python_script, node_script = (
        ROOT / "tests/clients/python_sdk.py",
        clients_directory / "node/typescript.mjs",
    )
    shutil.copy(ROOT / "tests/clients/typescript.mjs", node_script)
    for version in "12":
        yield (
            f"Python SDK {version}.x",
            [clients_directory / f"sdk{version}/bin/python", python_script, version, url, token],
        )
        yield f"TypeScript SDK {version}.x", ["node", node_script, version, url, token]
    options = ["--transport", "http", "--method", "resources/list"]
    yield (
        "Inspector CLI",
        ["mcp-inspector", "--cli", url, *options, "--header", f"Authorization: Bearer {token}"],
    )


def run_typescript_scenarios(clients_directory, demo):
    """Yields the name of each subscription or cancellation scenario, and whether it passed."""
    node_script, token = (
        shutil.copy(ROOT / "tests/clients/changes.mjs", clients_directory / "node"),
        demo.tokens["guest"],
    )

    def run_scenario(version, mode, url, *extra_arguments):
        command = ["node", node_script, version, mode, f"{url}/mcp", token, *extra_arguments]
        return subprocess.run(command, timeout=60).returncode == 0

    with demo.serve_slow_tool("gunicorn") as wsgi_url, demo.serve_slow_tool("uvicorn") as asgi_url:
        yield (
            "SDK 2 receives another worker's change",
            run_scenario("2", "auto", asgi_url, f"{wsgi_url}/mcp"),
        )
        for server_type, url in (("gunicorn", wsgi_url), ("uvicorn", asgi_url)):
            for version, mode in (("1", "legacy"), ("2", "legacy"), ("2", "auto")):
                is_rolled_back = (
                    run_scenario(version, mode, url) and demo.has_rolled_back_slow_call()
                )
                yield f"SDK {version} ({mode}) aborts a write under {server_type}", is_rolled_back


def main(clients_directory):
    demo = Demo(clients_directory / "demo")
    demo.set_up()
    expected_uris, has_failed = demo.get_resource_uris(), False
    environment = os.environ | {"PYTHONPATH": str(ROOT), "HOME": str(clients_directory)}
    for server_type in ("gunicorn", "uvicorn"):
        with demo.serve(server_type) as url:
            for name, command in iter_list_commands(
                clients_directory, f"{url}/mcp", demo.tokens["guest"]
            ):
                with open(clients_directory / "listed.json", "w+b") as output:
                    subprocess.run(command, env=environment, stdout=output, check=True, timeout=300)
                    output.seek(0)
                    uris = [resource["uri"] for resource in json.load(output)["resources"]]
                has_failed |= uris != expected_uris
                status = "as expected" if uris == expected_uris else "FAILED"
                print(f"{server_type}, {name}: {len(uris):,} resources, {status}")
    for scenario, has_passed in run_typescript_scenarios(clients_directory, demo):
        has_failed |= not has_passed
        print(f"TypeScript {scenario}: {'as expected' if has_passed else 'FAILED'}")
    return has_failed


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
