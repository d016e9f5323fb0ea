"""A real broker, real `faust worker` processes, and a plain Kafka client to talk to them."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.support.data import ROOT
from topologies.kafka.admin import TopicSpec, connected, ensure_topics

BIN = Path(sys.executable).parent
WAIT_SECONDS = 120


@contextmanager
def real_broker():
    if address := os.environ.get("RIPARIAN_TEST_BROKER"):
        yield address.removeprefix("kafka://")
    elif _docker_answers():
        from testcontainers.kafka import KafkaContainer

        with KafkaContainer().with_kraft() as container:
            yield container.get_bootstrap_server()
    else:
        with tempfile.TemporaryDirectory() as directory:
            script = [sys.executable, ROOT / "scripts" / "kafka"]
            environment = os.environ | {"KAFKA_DIR": directory}
            try:
                output = subprocess.check_output([*script, "start"], env=environment, text=True)
                yield output.splitlines()[-1]
            finally:
                subprocess.run([*script, "stop"], env=environment, check=True)


def _docker_answers():
    if not shutil.which("docker"):
        return False
    return subprocess.run(["docker", "info"], capture_output=True).returncode == 0


@contextmanager
def unused_address():
    """A port that is ours, and that nothing listens on."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def environment_with(**settings):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("RIPARIAN_")}
    return inherited | {f"RIPARIAN_{key.upper()}": str(value) for key, value in settings.items()}


def instance_records(stream, first_id=0):
    return [
        (None, json.dumps({"id": row, "features": features, "label": label}).encode())
        for row, (features, label) in enumerate(stream, first_id)
    ]


class Worker:
    def __init__(self, command, environment, directory):
        self._log_path = directory / f"worker-{uuid.uuid4().hex[:6]}.log"
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                command, env=environment, cwd=directory, stdout=log, stderr=log
            )

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def partitions(self):
        """What it last said that it reads."""
        return ["", *re.findall(r"Reading (.*)", self.log)][-1]

    def wait_until(self, condition):
        deadline = time.monotonic() + WAIT_SECONDS
        while not condition():
            assert self.process.poll() is None or condition(), self.log
            assert time.monotonic() < deadline, self.log
            time.sleep(0.1)

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log)

    def last_words(self):
        """Waits for it to fail with an explanation."""
        assert self.process.wait(WAIT_SECONDS) == 1, self.log
        assert "Traceback" not in self.log, self.log
        return self.log.splitlines()[-1]

    def stop(self):
        self.process.terminate()
        return self.process.wait(WAIT_SECONDS)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Model:
    """A model with a fresh name on a broker. Leaving its `with` block kills its workers."""

    def __init__(self, broker, directory):
        self.broker = broker
        self.directory = directory
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self.workers = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()

    def environment(self, **settings):
        return environment_with(**{"broker": self.broker, "model": self.name} | settings)

    def start(self, command, **settings):
        self.workers.append(Worker(command, self.environment(**settings), self.directory))
        return self.workers[-1]

    def start_worker(self, faust=BIN / "faust", **settings):
        return self.start(
            [faust, "-A", "topologies.boosted_vht", "worker", "-l", "info"], **settings
        )

    def wait_until_each_reads_one_slice(self, workers):
        workers[0].wait_until(lambda: all(w.partitions.count(".slices") == 1 for w in workers))

    def create_topics(self, **partitions):
        specs = [TopicSpec(f"{self.name}.{topic}", count) for topic, count in partitions.items()]
        asyncio.run(ensure_topics([self.broker], specs))

    def delete_topic(self, topic):
        self._administer(lambda admin: admin.delete_topics([f"{self.name}.{topic}"]))

    def delete_first_record(self, topic):
        cut = {TopicPartition(f"{self.name}.{topic}", 0): RecordsToDelete(before_offset=1)}
        self._administer(lambda admin: admin.delete_records(cut))

    def limit_message_size(self, topic, size):
        config = {"max.message.bytes": str(size)}
        resource = ConfigResource(ConfigResourceType.TOPIC, f"{self.name}.{topic}", config)
        self._administer(lambda admin: admin.alter_configs([resource]))

    def committed_offset(self, topic):
        group, partition = f"riparian.{self.name}", TopicPartition(f"{self.name}.{topic}", 0)
        offsets = self._administer(lambda admin: admin.list_consumer_group_offsets(group))
        return offsets[partition].offset if partition in offsets else 0

    def _administer(self, request):
        async def send():
            async with connected(AIOKafkaAdminClient, [self.broker]) as admin:
                return await request(admin)

        return asyncio.run(send())

    def produce_slowly(self, records):
        async def send():
            async with AIOKafkaProducer(bootstrap_servers=self.broker) as producer:
                for key, value in records:
                    await producer.send_and_wait(f"{self.name}.instances", value, key)
                    await asyncio.sleep(0.02)

        asyncio.run(send())

    def produce(self, records, topic="instances", partition=0, **options):
        async def send():
            async with AIOKafkaProducer(bootstrap_servers=self.broker, **options) as producer:
                name = f"{self.name}.{topic}"
                deliveries = [await producer.send(name, v, k, partition) for k, v in records]
                await asyncio.gather(*deliveries)

        asyncio.run(send())

    def consume(self, count, topic="predictions", partitions=1, quiet_seconds=1.0):
        """At least `count` records, and any more that follow without a pause."""

        async def receive():
            records, deadline = [], time.monotonic() + WAIT_SECONDS
            async with self.consumer() as consumer:
                consumer.assign(
                    [TopicPartition(f"{self.name}.{topic}", p) for p in range(partitions)]
                )
                while True:
                    fetched = await consumer.getmany(timeout_ms=1000 * quiet_seconds)
                    records += [record for batch in fetched.values() for record in batch]
                    if len(records) >= count and not fetched:
                        return records
                    assert time.monotonic() < deadline, self._failure(len(records), count)

        return asyncio.run(receive())

    def consumer(self, **options):
        return AIOKafkaConsumer(
            bootstrap_servers=self.broker, auto_offset_reset="earliest", **options
        )

    def _failure(self, got, wanted):
        logs = "\n".join(worker.log[-3000:] for worker in self.workers)
        return f"Got {got} of {wanted} records.\n{logs}"
