"""Runs the npm package http-cache-tests through Seawall."""

import asyncio
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.deploy.processes import run, serving
from tests.deploy.tools import cached, installed
from tests.support.pods import Process

HERE = Path(__file__).parent
SCORED = ("required", "optimal")


class Result(NamedTuple):
    id: str
    kind: str
    name: str
    failure: str
    """Empty if it passed. As on the package's own page, a test fails when one that it depends on does."""


def npm_packages(*packages):
    """The node_modules that holds them, outside the tree."""

    def install(directory):
        npm = installed("npm", "Node.js 26, with npm")
        run(npm, "install", "--prefix", directory, "--ignore-scripts", "--no-audit", "--no-fund", *packages)

    return cached("+".join(packages), install) / "node_modules"


async def run_suite():
    node = installed("node", "Node.js 26")
    home = npm_packages("http-cache-tests@0.4.5") / "http-cache-tests"
    settings = os.environ | {
        "npm_config_protocol": "http",
        "npm_config_port": "0",
        "npm_config_pidfile": "pid",
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(node, HERE / "server.mjs", home, cwd=scratch, env=settings, stdout=subprocess.PIPE) as server,
    ):
        origin = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline().decode())[0]
        routes = yaml.safe_load((HERE / "seawall.yaml").read_text())
        pod = await Process(Path(scratch, "seawall.yaml"), routes | {"origin": {"url": origin}}).start()
        try:
            base = f"http://127.0.0.1:{pod.port}"
            output = await asyncio.to_thread(run, node, HERE / "client.mjs", home, base, timeout=300)
        finally:
            await pod.stop()
    tests = {test["id"]: test for test in json.loads(output)}

    def failure(id):
        unmet = [other for other in tests[id]["depends_on"] if other not in tests or failure(other)]
        return tests[id]["error"] or (f"depends on {unmet[0]}" if unmet else "")

    return [Result(id, test["kind"], test["name"], failure(id)) for id, test in tests.items()]


def score(results, kind):
    """Those passed, and all."""
    failures = [result.failure for result in results if result.kind == kind]
    return failures.count(""), len(failures)
