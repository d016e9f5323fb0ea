"""Brokers whose limits rule out the time-outs that a worker would choose."""

import pytest

from tests.support.broker import LocalBroker
from tests.support.cluster import Model, instance_records
from tests.support.data import mixed_stream
from tests.support.runs import prediction_lines

pytestmark = pytest.mark.kafka

STREAM = mixed_stream(600)


def strict_broker(least_session_ms, most_session_ms):
    return LocalBroker(
        f"--property=group.min.session.timeout.ms={least_session_ms}",
        f"--property=group.max.session.timeout.ms={most_session_ms}",
        "--property=transaction.max.timeout.ms=20000",
    )


@pytest.mark.parametrize(
    ("least_ms", "most_ms", "seconds"),
    [
        (10_000, 30_000, 10),
        pytest.param(1_000, 4_000, 4, marks=pytest.mark.long),
        pytest.param(90_000, 95_000, 90, marks=pytest.mark.long),
    ],
)
@pytest.mark.long
def test_a_worker_keeps_within_the_brokers_limits(tmp_path, request, least_ms, most_ms, seconds):
    is_long = request.config.getoption("long")
    records = instance_records(STREAM)
    with strict_broker(least_ms, most_ms) as broker, Model(broker.address, tmp_path) as model:
        worker = model.start_worker(snapshot_seconds=0.001)
        worker.wait_for_log("Reading")
        model.produce(records[:300])
        worker.wait_until(lambda: model.span("snapshots")[1] > 0)
        assert f"session time-out {seconds} s" in worker.log
        assert "Invalid" not in worker.log
        if is_long:  # The next one has to wait until the group gives up on this one.
            worker.kill()
            model.start_worker(patience_seconds=20).wait_for_log("Reading")
        model.produce(records[300:])
        received = model.untimed_predictions(len(STREAM), quiet_seconds=0.2)
        assert received == prediction_lines(STREAM)


@pytest.mark.long
def test_a_worker_names_the_limits_that_it_cannot_meet(tmp_path):
    with strict_broker(12_345, 12_346) as broker, Model(broker.address, tmp_path) as model:
        assert "group.min.session.timeout.ms" in model.start_worker().last_words()
