"""How long `riparian evaluate` takes on 100 rows, once its kernels are compiled."""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.tables import Result
from tests.support.cluster import BIN
from tests.support.commands import write_csv
from tests.support.data import mixed_stream

RUNS = 9


def run():
    with tempfile.TemporaryDirectory() as directory:
        path = write_csv(Path(directory) / "rows.csv", mixed_stream(100))
        seconds = [_seconds([BIN / "riparian", "evaluate", path]) for _ in range(1 + RUNS)][1:]
    figure = f"{median(seconds):.2f} s (slowest {max(seconds):.2f} s)"
    return [Result("`riparian evaluate` on 100 rows", figure, "under 2 s", median(seconds) < 2)]


def _seconds(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started
