"""The shipped alerts and dashboard as data."""

import json

import yaml

from tests.deploy.processes import DEPLOY

RULE_FILE = DEPLOY / "monitoring/alerts.yaml"
RULES = [rule for group in yaml.safe_load(RULE_FILE.read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}

_DASHBOARD = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
PANEL_QUERIES = {
    f"{panel['title']} ({target['refId']})": target["expr"]
    for panel in _DASHBOARD["panels"]
    for target in panel.get("targets", [])
}
VARIABLE_QUERIES = {
    variable["name"]: variable["query"]
    for variable in _DASHBOARD["templating"]["list"]
    if variable["type"] == "query"
}
