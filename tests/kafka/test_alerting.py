"""The alert rules, against what a worker exports."""

import re
from urllib.request import urlopen

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import instance_records
from tests.support.data import ROOT
from tests.support.operating import flipped, purchases

STREAM = purchases(5_500)


def scraped(worker):
    with urlopen(worker.site + "/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return [sample for family in families for sample in family.samples]


def selectors():
    """Each metric that a rule reads, with the patterns that it requires of labels."""
    groups = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    found = re.findall(r"(riparian_\w+)(\{.*?\})?", expressions)
    return [(name, re.findall(r'(\w+)=~?"(.*?)"', labels)) for name, labels in found]


def test_a_worker_in_trouble_says_so_and_exports_all_that_the_rules_read(model):
    worker = model.start_worker()
    worker.wait_for_log("Reading")
    broken = [
        (row | {"amount": 100 * row["amount"], "note": "new"}, None) for row, _ in STREAM[3_500:]
    ]
    model.produce(instance_records(STREAM[:3_000] + flipped(STREAM[3_000:3_500]) + broken))
    for said in ("The score collapsed", 'Column "amount" may have another unit'):
        worker.wait_for_log(said)
    problems = model.wait_for_metric("progress", rows_predicted=len(STREAM))["input_problems"]
    assert {"score_collapse", "scale", "new_column"} <= {each["kind"] for each in problems}

    def unmet():
        samples = scraped(worker)
        return [
            (name, patterns)
            for name, patterns in selectors()
            if not any(
                each.name == name
                and all(re.fullmatch(pattern, each.labels[key]) for key, pattern in patterns)
                for each in samples
            )
        ]

    worker.wait_until(lambda: "riparian_consumer_lag" in {each.name for each in scraped(worker)})
    assert len(selectors()) > 20 and unmet() == []
    figures = {each.name: each.value for each in scraped(worker)}
    assert (figures["riparian_model_version"], figures["riparian_frozen"]) == (0, 0)
    assert 0 < figures["riparian_version_age_seconds"] < 600
