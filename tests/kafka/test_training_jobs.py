"""Real workers on a real broker. `genienlp` is a stand-in."""

import json
import signal
import sys
from pathlib import Path

import pytest

from streams.jobs.life_cycle import ENDS
from tests.support.cluster import BIN, Model
from tests.support.commands import error_of, output_of, riparian
from tests.support.jobs import EXPORT, Scripted, put_stand_in_on_path, validation, wait_until

APP = "topologies.training_jobs"
HOLD = [["mark", "held"], ["wait", "go"]]
FILES = ["best.pth", "config.json"]
DYING_AFTER_EXPORT = """
import os
from faust.cli.faust import cli
from topologies.training_jobs.output_directory import OutputDirectory
publish = OutputDirectory.publish
OutputDirectory.publish = lambda *given: (publish(*given), os.kill(os.getpid(), 9))
cli()
"""


class Jobs:
    def __init__(self, model, root):
        self.model, self.root = model, root
        self.settings = {"broker": model.broker, "job_queue": model.name}
        model.create_topics(requests=2, events=1)

    def start_worker(self, program=(BIN / "faust",), **settings):
        own = {"job_roots": self.root, "job_work_dir": self.root.parent / "work"} | settings
        command = [*program, "-A", APP, "worker", "-l", "info"]
        return self.model.start(command, job_queue=self.model.name, **own)

    def send(self, *requests):
        self.model.produce([(None, json.dumps(each).encode()) for each in requests], "requests")

    def submit(self, name, **script):
        job = Scripted(self.root, name, **script)
        self.send(job.fields())
        return job

    def cancel(self, job):
        self.send({"action": "cancel", "id": job.id})

    def events(self, name=None):
        events = [json.loads(r.value) for r in self.model.consume(0, "events", quiet_seconds=0.2)]
        return [each for each in events if name in (None, each["id"])]

    def story(self, name):
        """Once it has ended."""
        self.until(lambda: any(each["kind"] in ENDS for each in self.events(name)))
        return [each["kind"] for each in self.events(name) if each["kind"] != "progress"]

    def until(self, condition):
        self.model.workers[-1].wait_until(condition)

    def check_every_story(self):
        events = self.events()
        assert [each["seq"] for each in events] == list(range(len(events)))
        for name in {each["id"] for each in events}:
            own = [each for each in events if each["id"] == name]
            assert [each for each in own if each["kind"] in ENDS] == own[-1:]
            assert [each["progress"] for each in own] == sorted(each["progress"] for each in own)


@pytest.fixture
def jobs(model, tmp_path, monkeypatch):
    put_stand_in_on_path(tmp_path, monkeypatch)
    (tmp_path / "root").mkdir()
    return Jobs(model, tmp_path / "root")


@pytest.mark.long
def test_a_submitted_job_trains_on_a_real_stream_and_its_model_predicts(jobs, shared):
    stream, output = shared / "data" / "streams" / "elec.csv.gz", jobs.root / "elec"
    jobs.start_worker(job_roots=f"{jobs.root},{shared}").wait_for_log("Reading")
    job = ["--data", stream.parent, "--config", f"files={stream.name}", "--output", output]
    printed = output_of("job", "submit", *job, "--watch", "--json", **jobs.settings)
    *earlier, last = events = list(map(json.loads, printed.splitlines()))
    assert events == jobs.events() and last["kind"] == "succeeded"
    assert any(0 < each["progress"] < 1 and "accuracy" in each["metrics"] for each in earlier)
    assert last["metrics"]["accuracy"] > last["metrics"]["no_change_accuracy"]
    predictions = output_of("predict", output / "riparian.model", stream).splitlines()
    assert len(predictions) == last["metrics"]["rows"] == 45_312
    assert len({json.loads(line)["prediction"] for line in predictions}) == 2


@pytest.mark.own_kernels
def test_jobs_are_refused_queued_and_cancelled_while_a_trainer_floods(jobs):
    flood = [["flood", "x" * 99 + "\n", 10**9]]
    stubborn = jobs.submit("stubborn", train=[validation(30), ["stubborn"], HOLD[0], *flood])
    worker = jobs.start_worker(job_grace_seconds=0.5)
    jobs.until(lambda: stubborn.has("held"))

    waiting, exporting = jobs.submit("waiting"), jobs.submit("exporting", export=[*EXPORT, *HOLD])
    failing = jobs.submit("failing", train=[["say", "No GPU"], ["exit", 7]])
    jobs.send(stubborn.fields(), ["no job"], waiting.fields(id="outside", data="/etc"))
    assert jobs.story("outside") == ["failed"]
    assert output_of("job", "cancel", "waiting", **jobs.settings) == "Job waiting was cancelled.\n"
    rows = [line.split()[:4] for line in output_of("job", "list", **jobs.settings).splitlines()]
    assert rows[1:] == [
        ["stubborn", "genienlp", "training", "30%"],
        ["waiting", "genienlp", "cancelled", "0%"],
        ["exporting", "genienlp", "queued", "0%"],
        ["failing", "genienlp", "queued", "0%"],
        ["outside", "genienlp", "failed", "0%"],
    ]
    assert (len(stubborn.living()), worker.health()) == (4, (200, "ok"))

    jobs.cancel(stubborn)
    assert (jobs.story("stubborn"), stubborn.living()) == (["queued", "started", "cancelled"], [])
    jobs.until(lambda: exporting.has("held"))
    jobs.cancel(exporting)
    watched = riparian("job", "watch", "failing", **jobs.settings)
    assert (watched.returncode, watched.stderr.splitlines()[0]) == (1, "riparian: | No GPU")
    assert jobs.events("failing")[-1]["exit_code"] == 7
    assert jobs.story("exporting") == ["queued", "started", "cancelled"]
    assert (waiting.calls(), exporting.living(), exporting.exported()) == ([], [], [])
    assert "is taken" in error_of(
        "job", "submit", "--id", failing.id, "--data", ".", **jobs.settings
    )
    assert "not_object" in output_of("dead-letters", "--jobs", **jobs.settings)
    jobs.check_every_story()
    jobs.model.delete_records("events", len(jobs.events()))
    again = ["job", "submit", "--id", failing.id, "--data", "."]
    assert 'not taken: the id "failing" is taken' in error_of(*again, **jobs.settings)


@pytest.mark.own_kernels
def test_a_job_outlasts_a_rebalance_a_kill_a_stop_and_a_crash_after_its_export(jobs):
    job = jobs.submit("j", train=[validation(60), ["stubborn"], *HOLD])
    first = jobs.start_worker(job_retries=1, snapshot_seconds=0.001)
    jobs.until(lambda: job.has("held"))
    job.script([validation(20), ["stubborn"], ["mark", "again"], ["wait", "go"]])
    second = jobs.start_worker()
    jobs.until(lambda: second.partitions and first.log.count("Reading") > 1)
    assert jobs.story(jobs.submit("beside").id) == ["queued", "started", "succeeded"]
    assert (len(job.calls()), len(pids := job.living())) == (1, 4)

    first.kill()
    jobs.until(lambda: job.has("again"))
    assert not set(pids) & set(job.living())
    assert (second.stop(), job.living()) == (0, [])
    assert "Traceback" not in second.log and "Unclosed" not in second.log

    job.script()
    assert jobs.start_worker([sys.executable, "-c", DYING_AFTER_EXPORT]).process.wait(120) == -9
    last = jobs.start_worker()
    assert jobs.story("j") == [*["queued", "started"] * 3, "succeeded"]
    assert "starts from a snapshot" in last.log
    assert (len(job.calls("train")), job.exported()) == (3, FILES)
    assert [Path(e["log"]).name for e in jobs.events("j") if e["kind"] == "started"] == [
        f"attempt-{number}.log" for number in (1, 2, 3)
    ]
    jobs.check_every_story()


@pytest.mark.own_kernels
def test_a_frozen_workers_trainer_is_ended_before_its_job_is_given_up(jobs):
    job = jobs.submit("j", train=[["stubborn"], *HOLD])
    frozen = jobs.start_worker(job_lease_seconds=10, job_retries=0)
    jobs.until(lambda: job.has("held"))
    frozen.process.send_signal(signal.SIGSTOP)
    jobs.start_worker()
    wait_until(lambda: not job.living())
    assert jobs.events("j")[-1]["kind"] == "started"
    assert jobs.story("j") == ["queued", "started", "failed"]
    assert "no retry is left" in jobs.events("j")[-1]["reason"]

    rebalances = frozen.log.count("Reading")
    frozen.process.send_signal(signal.SIGCONT)
    frozen.wait_until(lambda: frozen.log.count("Reading") > rebalances)
    held = [jobs.submit(name, train=HOLD) for name in ("one", "two")]
    jobs.until(lambda: all(each.has("held") for each in held))  # so both workers have one
    for each in held:
        each.release()
    assert [jobs.story(each.id)[-1] for each in held] == ["succeeded"] * 2
    jobs.check_every_story()


@pytest.mark.own_kernels
@pytest.mark.long
def test_commands_tell_when_no_worker_runs_and_when_the_broker_goes(
    own_broker, tmp_path, monkeypatch
):
    put_stand_in_on_path(tmp_path, monkeypatch)
    (tmp_path / "root").mkdir()
    with Model(own_broker.address, tmp_path) as model:
        jobs = Jobs(model, tmp_path / "root")
        jobs.submit("j", train=HOLD)
        watching, tail = (
            model.start([BIN / "riparian", *words], job_queue=model.name, patience_seconds=8)
            for words in (["job", "watch", "j", "--json"], ["tail"])
        )
        watching.wait_for_log("No worker is running")
        worker = jobs.start_worker()
        watching.wait_for_log('"started"')
        assert riparian("job", "list", **jobs.settings).stderr == ""
        worker.stop()
        assert "No worker is running" in riparian("job", "list", **jobs.settings).stderr
        cancel = riparian("job", "cancel", "j", job_grace_seconds=0, **jobs.settings)
        assert (cancel.returncode, "has not ended yet" in cancel.stderr) == (1, True)

        own_broker.run("stop")
        for command in (watching, tail):
            assert "No Kafka broker answers" in command.last_words()
            assert command.log.count("Waiting up to 8 s for Kafka") == 1


@pytest.mark.own_kernels
def test_a_worker_needs_roots_and_commands_need_a_queue(model):
    assert "RIPARIAN_JOB_ROOTS=" in model.start_worker(app=APP).last_words()
    assert "no job queue" in error_of("job", "list", broker=model.broker, job_queue=model.name)
