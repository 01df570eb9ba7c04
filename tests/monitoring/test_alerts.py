from pathlib import Path

import yaml

from tests.deploy.tools import DEPLOY, output

RULES = DEPLOY / "helm/vlmgauge/files/alerts.yml"
CASES = Path(__file__).with_name("alert_cases.yml")


def test_each_alert_fires_when_it_should():
    assert "SUCCESS" in output("promtool", "test", "rules", CASES)
    groups = yaml.safe_load(RULES.read_text())["groups"]
    checks = [
        c for case in yaml.safe_load(CASES.read_text())["tests"] for c in case["alert_rule_test"]
    ]
    alerts = {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}
    assert {check["alertname"] for check in checks if check["exp_alerts"]} == alerts
