import json
import signal
import subprocess
import time

import pytest

from tests.support.broker import unused_address
from tests.support.cluster import BIN, WAIT_SECONDS
from tests.support.commands import error_of, output_of, write_csv
from tests.support.data import mixed_stream, numeric_stream
from tests.support.runs import untimed


def test_produce_goes_by_the_task_of_a_model_that_has_started(model, tmp_path):
    where = {"broker": model.broker, "model": model.name}
    prices = write_csv(tmp_path / "prices.csv", numeric_stream(200))
    model.start_worker(task="regression").wait_for_log("Reading")
    refusal = error_of("produce", prices, "--task", "classification", **where)
    assert "was started for regression" in refusal and model.span("instances") == (0, 0)
    assert "Sent 200 instances" in output_of("produce", prices, **where)


def test_produce_then_tail_shows_what_evaluate_predicts(model, tmp_path):
    where = {"broker": model.broker, "model": model.name}
    path = write_csv(tmp_path / "rows.csv", mixed_stream(5_000))
    assert "Sent 5,000 instances" in output_of("produce", path, **where)
    model.produce([(None, b"not JSON")])
    worker = model.start_worker()
    output_of("evaluate", path, "--predictions", "expected.jsonl")
    worker.wait_for_log("Reading")  # Until then, `tail` would say that it waits for its topic.

    printed = output_of("tail", "--limit", 5_000, **where).encode().splitlines(keepends=True)
    assert b"".join(untimed(printed)) == (tmp_path / "expected.jsonl").read_bytes()
    letter = json.loads(output_of("tail", "--dead-letters", "--limit", 1, **where))
    assert letter["value_preview"] == "not JSON"


def test_produce_keeps_to_its_rate_and_can_leave_labels_out(model, tmp_path):
    (tmp_path / "rows.csv").write_text("x,shop\n" + "1.5,north\n" * 21)
    where = {"broker": model.broker, "model": model.name}
    output_of("produce", "rows.csv", "--unlabelled", "--rate", 20, **where)
    records = model.consume(21, "instances", quiet_seconds=0.1)
    assert json.loads(records[20].value) == {"id": 20, "features": {"x": 1.5, "shop": "north"}}
    # A second at this rate, less whatever the first row was held up. Slowness only adds to it.
    assert records[20].timestamp - records[0].timestamp >= 300


def test_produce_keeps_the_ids_of_events(model, tmp_path):
    (tmp_path / "events.jsonl").write_text('{"id": "a", "features": {}}\n{"features": {}}\n')
    output = output_of("produce", "events.jsonl", broker=model.broker, model=model.name)
    assert "with no labels" in output
    assert [record.key for record in model.consume(2, "instances")] == [b"a", b"1"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a\n" * 500_000 + "Total\n", "line 500,002"),
        ("".join(f"a,{row}\n" for row in range(50)), "too many different values"),
    ],
    ids=["bad last row", "label is not last"],
)
def test_produce_sends_nothing_from_a_bad_file(model, tmp_path, rows, message):
    model.create_topics(instances=1)
    (tmp_path / "rows.csv").write_text("x,y\n" + rows)
    assert message in error_of("produce", "rows.csv", broker=model.broker, model=model.name)
    assert model.consume(0, "instances") == []


@pytest.mark.parametrize("ending", ["Ctrl-C", "closed pipe"])
def test_tail_ends_quietly(model, ending):
    model.create_topics(predictions=1)
    model.produce([(None, b"{}")], "predictions")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([BIN / "riparian", "tail"], env=model.environment(), **pipes) as tail:
        try:
            assert tail.stdout.readline() == b"{}\n"
            if ending == "Ctrl-C":
                time.sleep(0.2)
                tail.send_signal(signal.SIGINT)
            else:
                tail.stdout.close()
                model.produce([(None, b"{}")], "predictions")
            tail.wait(WAIT_SECONDS)
        finally:
            tail.kill()
        assert tail.stderr.read().strip() == b""


@pytest.mark.slow
@pytest.mark.parametrize("command", [["tail"], ["produce", "rows.csv"]], ids=lambda each: each[0])
def test_an_unreachable_broker_is_one_line(command, tmp_path):
    write_csv(tmp_path / "rows.csv", mixed_stream(5))
    with unused_address() as address:
        assert f"No Kafka broker answers at {address}" in error_of(*command, broker=address)
