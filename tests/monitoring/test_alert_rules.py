"""The shipped rules, by Prometheus's own checker. With no promtool these fail. They never skip."""

import re
import subprocess
from pathlib import Path
from typing import get_args

import pytest
import yaml

from streams.events.inputs import ProblemKind
from tests.support.data import ROOT

ALERT_RULES = ROOT / "deploy/prometheus/alerts.yml"
CASES = Path(__file__).with_name("alert_cases.yml")
RULES = [
    rule for each in yaml.safe_load(ALERT_RULES.read_text())["groups"] for rule in each["rules"]
]

pytestmark = pytest.mark.own_kernels  # These need none.


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [("check", "rules", "--lint-fatal", ALERT_RULES), ("test", "rules", CASES)]
)
def test_promtool_passes_the_rules(arguments):
    done = subprocess.run([ROOT / "scripts/promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_fires_in_some_case():
    fired = re.findall(r'alertname="(\w+)"', CASES.read_text())
    assert set(fired) == {rule["alert"] for rule in RULES}


def test_every_alert_and_problem_has_its_section_in_the_runbook():
    page, alerts = "docs/guides/runbook.md", [rule["alert"] for rule in RULES]
    sections = re.findall(r"(?m)^### `?(\w+)`?$", (ROOT / page).read_text())
    assert sorted(sections) == sorted([*alerts, *get_args(ProblemKind)])
    links = [rule["annotations"]["runbook"] for rule in RULES]
    assert links == [f"{page}#{alert.lower()}" for alert in alerts]


def test_every_kind_of_problem_raises_one_alert():
    named = re.findall(r'kind=~"(.*?)"', ALERT_RULES.read_text())
    assert sorted("|".join(named).split("|")) == sorted(get_args(ProblemKind))
