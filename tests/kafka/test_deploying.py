"""Jobs that deploy to real workers. tests/test_readme.py has the usual case."""

import asyncio
import json
import sys

import pytest
from pyarrow import csv

from streams.events.avro_predictions import is_avro
from streams.jobs.life_cycle import ENDS
from tests.support import registry
from tests.support.cluster import Model
from tests.support.commands import error_of, output_of, riparian
from tests.support.data import ROOT
from tests.support.deployment import load_once_more
from tests.support.secured import USER, Administrator, secured_broker
from topologies.boosted_vht.replay import current_shards
from topologies.commands.learning.payments import payments
from topologies.settings.environment import load_settings

pytestmark = pytest.mark.long

DYING_AFTER_THE_LOAD = """
import os
from faust.cli.faust import cli
from topologies.training_jobs.attempt import Attempt
from topologies.training_jobs.deployment_record import DeploymentRecord
settle = Attempt._settle
def settle_and_die(attempt, output, may_have_sent):
    before = DeploymentRecord.read(output)
    settle(attempt, output, may_have_sent)
    before.write(output)
    os.kill(os.getpid(), 9)
Attempt._settle = settle_and_die
cli()
"""


def commands_done(model):
    records = model.consume(0, "metrics", partitions=1, quiet_seconds=0.3)
    reports = [json.loads(each.value) for each in records if each.key == b"command"]
    return [each["command"] for each in reports if not each["is_query"]]


def test_a_model_with_shards_history_and_late_labels_is_loaded_once(model, tmp_path):
    own = {"broker": model.broker, "model": model.name, "job_queue": model.name}
    for name, rows in (("live.csv", 60_000), ("past.csv", 30_000)):
        csv.write_csv(payments().slice(0, rows), name)
    model.create_topics(instances=1, labels=2, requests=1, events=1)
    live = model.start_worker(shards=2, shard_by="card", time_field="time", entities="none")
    live.wait_for_log("Reading")
    output_of("produce", "live.csv", "--id", "id", "--time", "time", "--label-delay", "1d", **own)
    model.consume(60_000, partitions=2)

    job = ["--data", "past.csv", "--output", "out", "--deploy-to", model.name]
    assert "Give the job config time_field=time" in error_of("job", "run", *job, **own)
    assert 'no model "other"' in error_of("job", "run", *job[:-1], "other", **own)

    settings = {"job_roots": tmp_path, "job_deploy_models": model.name, "job_queue": model.name}
    settings["job_work_dir"] = tmp_path / "work"
    app = ["-A", "topologies.training_jobs", "worker"]
    dying = model.start([sys.executable, "-c", DYING_AFTER_THE_LOAD, *app], **settings)
    config = {"id": "id", "time": "time", "label_delay": "1d"}
    fields = {"id": "j", "trainer": "riparian", "data": "past.csv", "output": "out"}
    request = fields | {"deploy_to": model.name, "config": config}
    model.produce([(None, json.dumps(request).encode())], "requests")
    assert dying.process.wait(240) == -9
    model.start_worker(app=app[1], **settings)
    events = model.events_until("events", kind="succeeded")
    assert [each["kind"] for each in events if each["kind"] in ("started", *ENDS)] == [
        "started",
        "succeeded",
    ]
    deployment = events[-1]["deployment"]
    assert (deployment["outcome"], deployment["measure"]) == ("loaded", "average_precision")
    assert deployment["score"] > deployment["live_score"] + 0.1
    assert commands_done(model) == ["tag", "load"]
    shards = asyncio.run(current_shards(load_settings(**own)))
    assert all("shop" in each.aggregator.history.entities for each in shards)
    assert 'Loaded into "' in output_of("job", "list", **own)

    # Other jobs with this result: one compared before that load, one withdrawn, one too old.
    out, now = tmp_path / "out", {"replaced_at_version": deployment["model_version"]}
    assert "has replaced the live model" in load_once_more(model, out, "a", is_first=True).reason
    assert "cancel came" in load_once_more(model, out, "b", cancelled=True, **now).reason
    assert "has withdrawn the load" in load_once_more(model, out, "b", **now).reason
    assert "over an hour" in load_once_more(model, out, "c", time_ms=0, **now).reason
    live.stop()
    stopped = load_once_more(model, out, "d", is_first=True, patience_seconds=2, **now)
    assert (stopped.outcome, "no worker of the model" in stopped.reason) == ("not_loaded", True)
    assert commands_done(model).count("load") == 1


@pytest.mark.kafka
def test_a_worker_deploys_on_the_printed_acls_with_its_logins(tmp_path, monkeypatch):
    """The live model writes Avro, and the job's worker has no right but those."""
    with (
        secured_broker(tmp_path, monkeypatch) as broker,
        Model(broker.plain, tmp_path) as model,
        registry.Registry() as server,
    ):
        schemas, data = registry.settings_for(server.url), ROOT / "examples" / "deliveries.csv"
        model.start_worker(output_format="avro", **schemas).wait_for_log("Reading")
        output_of("produce", data, "--id", "id", broker=broker.plain, model=model.name)
        assert is_avro(model.consume(6_000)[0].value)
        (tmp_path / "past.csv").write_text("".join(data.read_text().splitlines(True)[:4_001]))

        login = {"broker": broker.sasl_ssl, "security_protocol": "sasl_ssl"}
        login |= {"ssl_cafile": broker.files / "ca.pem"} | broker.provider.settings
        script = output_of(
            "topics", "--jobs", f"--principal={USER}", job_deploy_models=model.name, **login
        )
        administrator = Administrator(model.connection, script)
        administrator.allow(administrator.acls)
        server.requests.clear()
        job = ["--data", "past.csv", "--output", "out", "--config", "categorical=depot", "--json"]
        run = riparian("job", "run", *job, "--deploy-to", model.name, **login | schemas)
        assert run.returncode == 0, run.stderr
        deployment = json.loads(run.stdout.splitlines()[-1])["deployment"]
        assert (deployment["outcome"], deployment["live_score"]) == ("loaded", 0.7595), deployment
        assert server.requests
