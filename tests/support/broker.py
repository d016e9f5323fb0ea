"""Real brokers for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.data import ROOT


class LocalBroker:
    """One from `scripts/kafka`, which a test may restart or stop."""

    def __init__(self, *options):
        self._options = options

    def __enter__(self):
        self._directory = tempfile.TemporaryDirectory()
        self.address = self.run("start", *self._options).splitlines()[-1]
        return self

    def __exit__(self, *_):
        self.run("stop")
        self._directory.cleanup()

    def stored_bytes(self, topics):
        """Of the records on its disk."""
        total, data = 0, Path(self._directory.name, "broker", "data")
        for topic in topics:
            for segment in data.glob(f"{topic}-*/*.log"):
                with suppress(FileNotFoundError):  # It has just been trimmed.
                    total += segment.stat().st_size
        return total

    def run(self, *command):
        script = [sys.executable, ROOT / "scripts" / "kafka", *command]
        environment = os.environ | {"KAFKA_DIR": self._directory.name}
        return subprocess.check_output(script, env=environment, text=True)


@contextmanager
def real_broker():
    if address := os.environ.get("RIPARIAN_TEST_BROKER"):
        yield address.removeprefix("kafka://")
    elif _docker_answers():
        from testcontainers.kafka import KafkaContainer

        with KafkaContainer().with_kraft() as container:
            yield container.get_bootstrap_server()
    else:
        with LocalBroker() as broker:
            yield broker.address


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
