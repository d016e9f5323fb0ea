"""TLS, SASL and ACLs on a real broker. It is slow to start, so one test takes all the steps."""

import asyncio
import json
import re

import pytest
from aiokafka.admin import AIOKafkaAdminClient

from streams.base.errors import RiparianError
from tests.support.cluster import Model, instance_records
from tests.support.commands import error_of, output_of
from tests.support.data import mixed_stream
from tests.support.runs import prediction_lines, untimed
from tests.support.secured import KEY_PASSWORD, PASSWORD, USER, Administrator, secured_broker
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.kafka.connection import Connection
from topologies.kafka.logs import log_reader
from topologies.monitoring.status.monitor import Monitor
from topologies.runtime.snapshotter import Snapshotter
from topologies.settings.environment import load_settings
from topologies.topics.model import ModelTopics
from topologies.topics.setup import set_up_topics

STREAM = mixed_stream(400)
WRONG_PASSWORD = "n0t-the-one-55d1"


@pytest.mark.kafka
def test_a_user_who_may_not_create_topics_runs_a_model_over_tls_and_sasl(tmp_path, caplog):
    with secured_broker(tmp_path) as broker, Model(broker.plain, tmp_path) as model:
        login = {
            "broker": broker.sasl_ssl,
            "model": model.name,
            "security_protocol": "sasl_ssl",
            "sasl_mechanism": "scram-sha-512",
            "sasl_username": USER,
            "sasl_password": PASSWORD,
            "ssl_cafile": broker.files / "ca.pem",
        }
        wrong = login | {"sasl_password": WRONG_PASSWORD, "sasl_mechanism": "PLAIN"}
        doomed = model.start_worker(level="debug", **wrong)
        each_way_in_works_and_each_mistake_is_named(broker, login)
        a_wrong_password_is_one_line(doomed, wrong)
        assert output_of("status", **login).startswith("No model on")
        administrator = Administrator(model.connection, output_of("topics", **login))
        missing_topics_point_to_the_command(administrator, login)
        each_missing_right_is_named(administrator, login, caplog)
        the_printed_topics_and_acls_suffice(model, administrator, login)
        those_of_the_job_queue_suffice_too(model, login | {"job_queue": f"{model.name}-jobs"})


def run_as(login, work):
    settings = load_settings(**login)
    connection = Connection(settings.broker, settings)
    return asyncio.run(work(connection, settings, ModelTopics(settings.model, settings)))


def refusal(login, work):
    with pytest.raises(RiparianError) as raised:
        run_as(login, work)
    return str(raised.value)


async def list_topics(connection, *_):
    async with connection.connected(AIOKafkaAdminClient) as admin:
        return await admin.list_topics()


async def claim_the_aggregator(connection, _, topics):
    snapshotter = Snapshotter(Cluster(connection), topics.aggregator_storage(), [], None)
    try:
        await snapshotter.owner.claim()
        await snapshotter.begin()
    finally:
        await snapshotter.close()


def each_way_in_works_and_each_mistake_is_named(broker, login):
    plaintext = {"security_protocol": "plaintext"}
    tls = {"security_protocol": "ssl", "ssl_cafile": login["ssl_cafile"]}
    no_tls = login | {"security_protocol": "sasl_plaintext", "ssl_cafile": None}
    identity = {
        "ssl_certfile": broker.files / "client.pem",
        "ssl_keyfile": broker.files / "client.key",
        "ssl_key_password": KEY_PASSWORD,
    }
    by_name = {"broker": broker.sasl_ssl.replace("127.0.0.1", "localhost")}
    for way in (
        login,
        no_tls | {"broker": broker.sasl, "sasl_mechanism": "SCRAM-SHA-256"},
        tls | identity | {"broker": broker.ssl},
        login | by_name | {"ssl_check_hostname": False},
    ):
        assert run_as(way, list_topics) == []

    for mistake, words in (
        (login | {"sasl_password": WRONG_PASSWORD}, 'refuses the password of "alice"'),
        (login | {"sasl_username": "bob", "sasl_mechanism": "plain"}, 'password of "bob"'),
        (login | {"sasl_mechanism": "SCRAM-SHA-256"}, "MECHANISM to PLAIN or SCRAM-SHA-512."),
        (login | {"ssl_cafile": None}, "certificate that is not trusted"),
        (login | by_name, "certificate for another host name"),
        (login | {"broker": broker.sasl}, "does not use TLS"),
        (tls | {"broker": broker.plain}, "does not use TLS"),
        (no_tls, "expects TLS"),
        (plaintext | {"broker": broker.ssl}, "expects TLS"),
        (plaintext | {"broker": broker.sasl}, "expects a SASL login, by SCRAM-SHA-256"),
        (tls | {"broker": broker.sasl_ssl}, "expects a SASL login"),
        (no_tls | {"broker": broker.plain}, "does not use SASL"),
        (tls | {"broker": broker.ssl}, "without a client certificate"),
    ):
        assert words in refusal(mistake, list_topics)


def a_wrong_password_is_one_line(worker, wrong):
    assert "refuses the password" in error_of("tail", **wrong)
    assert "refuses the password" in worker.last_words()
    assert WRONG_PASSWORD not in worker.log
    assert "[ERROR]" not in worker.log


def missing_topics_point_to_the_command(administrator, login):
    assert "lacks every right on topic" in refusal(login, set_up_topics)
    administrator.allow(administrator.acls)
    assert refusal(login, set_up_topics).endswith(
        "may not create topics. `riparian topics` prints what to create."
    )
    administrator.create_topics()


def each_missing_right_is_named(administrator, login, caplog):
    topics = ModelTopics(login["model"])
    for name, operation, work, words in (
        (topics.instances, "Read", set_up_topics, f"lacks Read on topic {topics.instances}."),
        (topics.labels, "Read", set_up_topics, "set RIPARIAN_LABEL_TOPIC=none."),
        (topics.metrics, "Write", set_up_topics, f"lacks Write on topic {topics.metrics}."),
        (topics.group, "Read", set_up_topics, f"lacks Read on consumer group {topics.group}."),
        (topics.transactional_prefix, "Write", claim_the_aggregator, "Write on transactional id"),
    ):
        with administrator.without(name, operation):
            assert words in refusal(login, work)
    for operation in ("Delete", "DescribeConfigs"):
        with administrator.without(topics.slices, operation):
            caplog.clear()
            run_as(login, set_up_topics)
            [warning] = caplog.messages
            assert f"lacks {operation} on topic {topics.slices}," in warning


def the_printed_topics_and_acls_suffice(model, administrator, login):
    records, expected = instance_records(STREAM), prediction_lines(STREAM)
    first = model.start_worker(level="debug", snapshot_seconds=0.001, **login)
    first.wait_for_log("Reading")
    model.produce(records[:280])
    model.consume(280, quiet_seconds=0.1)
    model.produce_slowly(records[280:300])
    model.consume(300, quiet_seconds=0.1)
    assert first.stop() == 0
    assert model.span("sequenced")[0] > 0 < model.span("snapshots")[0]

    # PLAIN is the mechanism whose request holds the password itself.
    second = model.start_worker(level="debug", **login | {"sasl_mechanism": "PLAIN"})
    rest = model.directory / "rest.jsonl"
    rest.write_bytes(b"\n".join(value for _, value in records[300:]))
    output_of("produce", rest, **login)
    assert untimed(output_of("tail", "--limit", 400, **login).encode().splitlines()) == expected
    assert "after 400 predictions" in output_of("export", "exported.model", **login)
    assert json.loads(output_of("dead-letters", "--json", **login))["total"] == 0
    assert re.search("aggregator starts from a snapshot(.|\n)*DEBUG", second.log)
    assert "lacks" not in first.log + second.log

    topics = ModelTopics(model.name)
    assert [role.workers for role in status_as(login).roles] == [1, 1, 1, 1]
    with administrator.without(topics.instances, "Read"):
        assert f"lacks Read on topic {topics.instances}" in second.last_words()
    status_shows_what_it_may(administrator, login, topics)

    assert PASSWORD not in first.log + second.log
    stored = repr(asyncio.run(every_record(model, administrator.specs)))
    assert "learner" in stored
    assert PASSWORD not in stored


def status_as(login):
    [status] = run_as(login, lambda connection, *_: Monitor(connection).status()).models
    return status


def status_shows_what_it_may(administrator, login, topics):
    assert status_as(login).roles[1].snapshot_age_seconds is not None
    with (
        administrator.without(topics.snapshots, "Read"),
        administrator.without(topics.group, "Read"),
    ):
        status = status_as(login)
    assert [each.partition("may not ")[2] for each in status.problems] == [
        f"read {topics.snapshots}.",
        f"describe group {topics.group}.",
    ]
    aggregator = status.roles[1]
    assert (aggregator.workers, aggregator.lag, aggregator.snapshot_age_seconds) == (None,) * 3
    assert status.preset == "stacked"


async def every_record(model, specs):
    async with log_reader(model.connection) as reader:
        partitions = [TP(spec.name, each) for spec in specs for each in range(spec.partitions)]
        return [record for each in partitions async for record in reader.read_what_is_there(each)]


def those_of_the_job_queue_suffice_too(model, login):
    administrator = Administrator(model.connection, output_of("topics", "--jobs", **login))
    administrator.create_topics()
    administrator.allow(administrator.acls)
    trainers = '{"idle": {"train": ["true"]}}'
    own = {"job_roots": model.directory, "trainers": trainers, "snapshot_seconds": 1e-6}
    worker = model.start_worker(app="topologies.training_jobs", **login | own)
    worker.wait_for_log("Reading")
    submit = ["job", "submit", "--trainer", "idle", "--data", ".", "--watch"]
    assert "succeeded" in output_of(*submit, **login)
    assert worker.stop() == 0
    assert "lacks" not in worker.log and PASSWORD not in worker.log
