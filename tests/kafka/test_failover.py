"""Three brokers, of which one fails while rows flow. `--long` fails each in every way."""

import json
import time
from contextlib import contextmanager

import pytest

from tests.support.broker import unused_address
from tests.support.cluster import WAIT_SECONDS, Model, instance_records
from tests.support.commands import output_of, riparian
from tests.support.data import mixed_stream
from tests.support.jobs import Scripted, put_stand_in_on_path
from tests.support.kmeans import blobs, point_events
from tests.support.runs import prediction_lines
from tests.support.three_brokers import ThreeBrokers

pytestmark = pytest.mark.kafka

# With these Kafka drops a silent broker after 4 s, not 9.
QUICK = {"broker.session.timeout.ms": 4_000, "broker.heartbeat.interval.ms": 500}
LOT = 600


class Flow:
    """Rows for a model whose workers must all stay up."""

    def __init__(self, model, lots):
        self._model, self._stream = model, mixed_stream(lots * LOT)
        self._records, self._sent = instance_records(self._stream), 0
        self.workers = []

    def start_worker(self, **settings):
        self.workers.append(self._model.start_worker(snapshot_seconds=0.01, **settings))
        return self.workers[-1]

    def kill_aggregator(self):
        [owner] = [each for each in self.workers if "sequenced[0]" in each.partitions]
        owner.kill()
        self.workers.remove(owner)

    def send(self):
        lot = self._records[self._sent : self._sent + LOT]
        assert lot
        self._model.produce(lot, enable_idempotence=True)
        self._sent += LOT

    def predict_more(self, what):
        started = time.monotonic()
        self.send()
        while self._model.span("predictions")[1] < self._sent:
            self._assert_workers_are_up()
            assert time.monotonic() < started + WAIT_SECONDS, self._logs()
            time.sleep(0.2)
        print(f"{what}: predicted after {time.monotonic() - started:.1f} s")

    def assert_each_row_is_predicted_once(self):
        received = self._model.untimed_predictions(self._sent)
        assert received == prediction_lines(self._stream[: self._sent])
        self._assert_workers_are_up()

    def _assert_workers_are_up(self):
        assert all(each.process.poll() is None for each in self.workers), self._logs()

    def _logs(self):
        return "\n".join(each.log[-3_000:] for each in self.workers)


@contextmanager
def frozen(cluster, broker):
    broker.freeze()
    yield
    broker.thaw()
    cluster.wait_until_in_sync()


def test_a_frozen_broker_stops_neither_the_model_nor_its_commands(tmp_path):
    with ThreeBrokers(QUICK) as cluster, Model(cluster.address, tmp_path) as model:
        flow = Flow(model, lots=2)
        model.create_topics(predictions=1)
        leader = cluster.leader(f"{model.name}.predictions")
        # It is all that the worker has been told of, too.
        flow.start_worker(broker=leader.address).wait_for_log("Reading")
        flow.predict_more("all well")
        leader.freeze()
        assert_commands_work(model)
        flow.predict_more("frozen")
        flow.assert_each_row_is_predicted_once()


@pytest.mark.long
def test_each_broker_freezes_while_workers_start_run_and_take_over(tmp_path):
    """Each of them is at some time a leader, a coordinator of either kind, or the controller."""
    with ThreeBrokers() as cluster, Model(cluster.address, tmp_path) as model:
        flow = Flow(model, lots=30)
        model.create_topics(instances=1)
        with frozen(cluster, cluster.brokers[0]):
            flow.start_worker().wait_for_log("Reading")
            flow.predict_more("a new model")
        duties = {
            "the group": lambda: cluster.group_coordinator(f"riparian.{model.name}"),
            "transactions": lambda: cluster.transaction_coordinator(
                f"riparian.{model.name}.snapshots.aggregator"
            ),
            "the controller": cluster.controller,
            "the input": lambda: cluster.leader(f"{model.name}.instances"),
            "snapshots": lambda: cluster.leader(f"{model.name}.snapshots"),
        }
        for duty, broker in duties.items():
            flow.send()
            with frozen(cluster, broker()):
                assert_commands_work(model)
                flow.predict_more(f"{duty} frozen")
            flow.send()
            with frozen(cluster, broker()):
                flow.kill_aggregator()
                flow.start_worker()
                flow.predict_more(f"{duty} frozen in a takeover")
        flow.predict_more("all well")
        flow.assert_each_row_is_predicted_once()


@pytest.mark.long
def test_rolling_restarts_with_kills_end_no_worker(tmp_path):
    with ThreeBrokers() as cluster, Model(cluster.address, tmp_path) as model:
        flow = Flow(model, lots=30)
        for worker in [flow.start_worker() for _ in range(2)]:
            worker.wait_for_log("Reading")
        for how in ("kill", "shut_down"):
            for node, broker in enumerate(cluster.brokers):
                flow.send()
                getattr(broker, how)()
                if node == 1:
                    flow.kill_aggregator()
                    flow.start_worker()
                flow.predict_more(f"{how} {node}")
                broker.restart()
                flow.predict_more(f"{node} is back")
                cluster.wait_until_in_sync()
        flow.assert_each_row_is_predicted_once()

        for broker in cluster.brokers:
            broker.freeze()
        for worker in flow.workers:
            assert "No progress for 60 s." in worker.last_words()


@pytest.mark.long
def test_k_means_and_jobs_go_on_beside_a_frozen_broker(tmp_path, monkeypatch):
    put_stand_in_on_path(tmp_path, monkeypatch)
    (root := tmp_path / "root").mkdir()
    points = [(None, json.dumps(each).encode()) for each in point_events(blobs(1_000))]
    with ThreeBrokers() as cluster, Model(cluster.address, tmp_path) as model:
        where = {"broker": model.broker, "model": model.name, "job_queue": model.name}
        jobs = {"job_queue": model.name, "job_roots": root, "job_work_dir": tmp_path / "work"}
        model.start_worker(app="topologies.kmeans")
        model.start_worker(app="topologies.training_jobs", **jobs)
        for worker in model.workers:
            worker.wait_for_log("Reading")
        model.produce(points, "points")
        job = Scripted(root, "long", train=[["mark", "held"], ["wait", "go"]])
        model.produce([(None, json.dumps(job.fields()).encode())], "requests")
        worker.wait_until(lambda: job.has("held"))

        for broker in cluster.brokers:
            with frozen(cluster, broker):
                result = riparian("kmeans-run", "-k", 4, "--json", **where)
                assert sum(json.loads(result.stdout)["sizes"]) == len(points), result.stderr
                assert "training" in output_of("job", "list", **where)
        job.release("go")
        kinds = [each["kind"] for each in model.events_until("events", kind="succeeded")]
        assert [each for each in kinds if each != "progress"] == ["queued", "started", "succeeded"]
        assert all(each.process.poll() is None for each in model.workers)


@pytest.mark.long
def test_the_bootstrap_list_is_used_again_when_every_known_broker_is_gone(own_broker, tmp_path):
    with unused_address() as next_address:
        pass
    with Model(f"{own_broker.address},{next_address}", tmp_path) as model:
        flow = Flow(model, lots=2)
        flow.start_worker().wait_for_log("Reading")
        flow.predict_more("at first")
        own_broker.move_to(next_address)
        flow.predict_more("moved")
        flow.assert_each_row_is_predicted_once()


def assert_commands_work(model):
    where = {"broker": model.broker, "model": model.name}
    [status] = json.loads(output_of("status", model.name, "--json", **where))["models"]
    assert not [each for each in status["problems"] if "not known" in each]
    assert json.loads(output_of("tail", "--limit", 1, **where))["seq"] == 0
