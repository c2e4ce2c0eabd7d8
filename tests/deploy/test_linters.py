"""Each shipped file, judged by the program that knows its format."""

import json
from pathlib import Path

import pytest

from tests.deploy.manifests import CHART
from tests.deploy.processes import DEPLOY, run
from tests.deploy.tools import tool

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_hadolint_finds_nothing():
    assert json.loads(run(tool("hadolint"), "--format=json", "Dockerfile")) == []


def test_helm_finds_nothing():
    assert "0 chart(s) failed" in run(tool("helm"), "lint", "--strict", *CHART)


def test_alerts_fire_and_stay_quiet_as_their_cases_say():
    assert "SUCCESS" in run(tool("promtool"), "test", "rules", "tests/deploy/alert_cases.yaml")


def test_compose_accepts_its_file_and_every_mount_exists():
    project = json.loads(
        run(tool("docker-compose"), "-f", DEPLOY / "compose/compose.yaml", "config", "--format=json")
    )
    services = project["services"].values()
    mounts = [Path(volume["source"]) for service in services for volume in service.get("volumes", [])]
    assert mounts and [path for path in mounts if not path.exists()] == []
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
