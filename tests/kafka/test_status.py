"""`riparian status` and `/metrics`, on a model and its challenger."""

import asyncio
import json
import socket
from urllib.request import urlopen

import pytest
from aiokafka import AIOKafkaProducer
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import Model, instance_records
from tests.support.commands import error_of, output_of
from tests.support.data import mixed_stream
from tests.support.late import instance, label, with_labels_late
from tests.support.runs import EAGER
from topologies.monitoring.status.monitor import Monitor

STREAM = mixed_stream(9_000, 0, 0)
JOINED_AT = 3_000


def scraped(worker):
    with urlopen(worker.site + "/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    samples = (sample for family in families for sample in family.samples)
    return {(each.name, *sorted(each.labels.values())): each.value for each in samples}


def send_in_transactions(model, *batches):
    """Each is some values, and whether they are committed."""

    async def send():
        own = {"bootstrap_servers": model.broker, "transactional_id": model.name}
        async with AIOKafkaProducer(**own) as producer:
            for values, is_committed in batches:
                await producer.begin_transaction()
                for value in values:
                    await producer.send_and_wait(f"{model.name}.instances", value)
                await (
                    producer.commit_transaction if is_committed else producer.abort_transaction
                )()

    asyncio.run(send())


def test_a_challenger_that_starts_later_is_compared_on_the_same_labels(model, tmp_path):
    events, monitor = with_labels_late(STREAM, 0), Monitor(model.connection)
    worker = model.start_worker()
    worker.wait_for_log("Reading")
    model.send(events[: 2 * JOINED_AT])
    inputs = {"input_topic": f"{model.name}.instances", "label_topic": f"{model.name}.labels"}
    with Model(model.broker, tmp_path) as rival:
        challenger = rival.start_worker(start_at="latest", **inputs, **EAGER)
        challenger.wait_for_log("Reading")
        # Both report at the end of a burst, so each has a report 2,000 labels before its last.
        for first, end in ((JOINED_AT, 7_000), (7_000, 9_000)):
            model.send(events[2 * first : 2 * end], live=True)
            if end == len(STREAM):
                send_in_transactions(model, ([b"not JSON"], True), ([b"{}"] * 3, False))
            news = {"dead_letters": int(end == len(STREAM))}
            model.wait_for_metric("progress", learned_rows=end, **news)
            rival.wait_for_metric("progress", learned_rows=end - JOINED_AT, **news)

        def look():
            return asyncio.run(monitor.status([model.name, rival.name]))

        worker.wait_until(lambda: all(r.lag == 0 for each in look().models for r in each.roles))
        status = look()
        for each, own, rows in zip(status.models, (model, rival), (9_000, 6_000), strict=True):
            sent = [json.loads(record.value) for record in own.consume(rows, quiet_seconds=0.1)]
            right = [event["prediction"] == STREAM[event["id"]][1] for event in sent]
            # The stream changes after a third of its rows, which the model may still be saying.
            said = [problem["message"] for problem in own.metrics("progress")[-1]["input_problems"]]
            assert (each.rows_predicted, each.dead_letters, each.problems) == (rows, 1, said)
            assert each.unscored == sum(event["prediction"] is None for event in sent) > 0
            assert each.overall.accuracy == sum(right) / (rows - each.unscored)
            score = status.comparisons[0].scores[own.name]
            assert 1_900 < score.scored <= 3_100
            assert score.accuracy == pytest.approx(sum(right[-score.scored :]) / score.scored)
            assert [role.workers for role in each.roles] == [1, 1, 1, 1]
        [verdict] = status.comparisons[0].verdicts
        assert set(verdict.models) == {model.name, rival.name} and verdict.margin > 0
        assert status.models[0].memory_bytes > 1e7
        history = monitor.history(model.name)
        assert len(history.progress) == len(model.metrics("progress"))
        assert sum(history.importance.values()) == pytest.approx(1)
        the_worker_tells_prometheus_the_same(worker, model, status.models[0])
        assert challenger.stop() == 0
        a_stopped_model_shows_its_old_figures_and_its_backlog(model, rival)


def the_worker_tells_prometheus_the_same(worker, model, status):
    group, topic = f"riparian.{model.name}", f"{model.name}.instances"
    worker.wait_until(lambda: scraped(worker)["riparian_consumer_lag", "0", group, topic] == 0)
    figures = scraped(worker)
    assert figures["riparian_predictions_total", model.name] == 9_000
    assert figures["riparian_records_read_total", group, topic] == 9_001
    assert figures["riparian_healthy", group] == 1
    for name, accuracy in status.overall.figures.items():
        wrong = figures["riparian_prediction_error_total", name, model.name]
        assert wrong == pytest.approx(status.overall.scored * (1 - accuracy))
    assert figures["riparian_unscored_total", model.name] == status.unscored


def a_stopped_model_shows_its_old_figures_and_its_backlog(model, rival):
    send_in_transactions(model, ([b"{}"] * 2, True), ([b"{}"], False), ([b"{}"], True))
    [stopped] = json.loads(output_of("status", rival.name, "--json", broker=model.broker))["models"]
    assert (stopped["rows_predicted"], stopped["problems"]) == (6_000, ["No worker is running."])
    ingest, aggregator, *_ = stopped["roles"]
    assert (ingest["lag"], ingest["is_behind"], stopped["memory_bytes"]) == (3, True, None)
    assert 0 <= aggregator["snapshot_age_seconds"] < 120

    text = output_of("status", model.name, rival.name, broker=model.broker)
    assert f"{rival.name} is stopped, so its labels are older" in text
    assert max(map(len, text.splitlines())) <= 80
    assert "has no model 'nobody'" in error_of("status", "nobody", broker=model.broker)
    assert "nobody.settings" not in model.list_topics()


def test_rejected_records_and_lost_labels_are_problems_while_they_last(model, browser):
    monitor, worker = Monitor(model.connection), model.start_worker()
    worker.wait_for_log("Reading")

    def problems():
        [status] = asyncio.run(monitor.status([model.name])).models
        return " ".join(status.problems)

    def causes():
        figures = scraped(worker).items()
        return [key[1] for key, value in figures if key[0] == "riparian_problem" and value]

    model.produce([(None, b"id,amount")] * 30 + [(None, b'{"amount": 1}')] * 10)
    worker.wait_until(lambda: "rejected: 40 of the last 40" in problems())
    browser.open(f"{worker.site}/")
    browser.wait_for_text("not_json (75%): not JSON")
    browser.wait_for_text('no_features (25%): no "features" field')
    assert "Waiting for records" not in browser.value_of("document.body.innerText")

    strays = [label(f"order-{row}") for row in range(300)]
    model.send([*map(instance, range(1_500)), *strays], live=True)
    browser.wait_for_text("300 of the last 300 (100%). Their ids match no instance")
    [status] = json.loads(output_of("status", model.name, "--json", broker=model.broker))["models"]
    assert status["labels"]["unknown_id"] == status["recent_labels"]["unknown_id"] == 300
    assert "ids match no instance" in problems() and "rejected" not in problems()
    assert causes() == ["labels_unknown_id"]
    assert scraped(worker)["riparian_labels", model.name, "unknown_id"] == 300
    assert worker.health() == (200, "ok")

    model.send([*map(label, range(1_500))], live=True)
    worker.wait_until(lambda: not problems() and not causes())


@pytest.mark.long
def test_input_that_expired_unread_is_a_problem_before_and_after_ingest_meets_the_gap(model):
    monitor, worker = Monitor(model.connection), model.start_worker()
    worker.wait_for_log("Reading")
    model.produce(instance_records(STREAM[:100]))
    model.consume(100, quiet_seconds=0.1)
    assert worker.stop() == 0
    model.produce(instance_records(STREAM[100:500], 100))
    model.delete_records("instances", 400)

    def look():
        [status] = asyncio.run(monitor.status([model.name])).models
        return status

    said = "Input records expired before they were read: 300 so far."
    assert said in look().problems[-1]
    worker = model.start_worker()
    worker.wait_until(lambda: (status := look()).expired_unread and len(status.problems) == 1)
    assert look().expired_unread == 300 and said in look().problems[-1]
    figures = scraped(worker)
    assert figures["riparian_expired_unread_total", model.name] == 300
    assert figures["riparian_problem", "input_expired", model.name] == 1
    assert worker.health() == (200, "ok")
    with urlopen(worker.site) as response:
        assert said in response.read().decode()


@pytest.mark.slow
def test_a_closed_port_is_one_line():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert address in error_of("status", broker=address)
