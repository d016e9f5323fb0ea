"""Whole runs of `riparian evaluate`: JSON Lines beside CSV, and CSV beside Vowpal Wabbit."""

import csv
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from benchmarks.tables import at_most, print_header, print_row
from tests.support.cluster import BIN
from tests.support.data import STREAMS, read_stream

ROUNDS = 3
COPIES = {"gmsc": 10, "covtype": 10, "nomao": 5}


def run_json_lines():
    print_header(
        "seconds", "rows", "CSV", "flat JSON Lines", "events", "flat / CSV", "events / CSV"
    )
    worst = 0.0
    with tempfile.TemporaryDirectory() as directory:
        for name, copies in COPIES.items():
            stream = read_stream(STREAMS / f"{name}.csv.gz")
            flat = (json.dumps(row | {"label": label}) for row, label in stream)
            events = (json.dumps({"features": row, "label": label}) for row, label in stream)
            paths = [
                _written_as_csv(Path(directory) / "rows.csv", stream, copies),
                _written(Path(directory) / "flat.jsonl", flat, copies),
                _written(Path(directory) / "events.jsonl", events, copies),
            ]
            seconds = [wall for wall, _ in _timed_in_turns(list(map(_evaluate, paths)))]
            ratios = [each / seconds[0] for each in seconds[1:]]
            print_row(name, copies * len(stream), *(f"{it:.2f}" for it in (*seconds, *ratios)))
            worst = max(worst, *ratios)
    return [at_most("JSON Lines against CSV, whole command, at worst", worst, 1.3)]


def run_vowpal_wabbit():
    stream, copies = read_stream(STREAMS / "gmsc.csv.gz"), COPIES["gmsc"]
    with tempfile.TemporaryDirectory() as directory:
        commands = {
            "Riparian": _evaluate(_written_as_csv(Path(directory) / "rows.csv", stream, copies))
        }
        for naming in ("named", "numbered"):
            path = _written(Path(directory) / f"{naming}.vw", _vw_lines(stream, naming), copies)
            peer = [sys.executable, "-m", "vowpalwabbit", "--loss_function", "logistic", "-d", path]
            commands[f"Vowpal Wabbit, {naming} columns"] = peer
        timings = _timed_in_turns(list(commands.values()))
    print_header(f"{copies * len(stream):,} rows of gmsc", "seconds", "CPU seconds")
    for name, timing in zip(commands, timings, strict=True):
        print_row(name, *(f"{each:.2f}" for each in timing))
    own, *peers = (wall for wall, _ in timings)
    return [at_most("whole command against Vowpal Wabbit's faster run", own / min(peers), 1)]


def _evaluate(path):
    return [BIN / "riparian", "evaluate", path]


def _written(path, lines, copies, header=""):
    with path.open("w") as file:
        file.writelines([header, *["".join(f"{line}\n" for line in lines)] * copies])
    return path


def _written_as_csv(path, stream, copies):
    names = list(dict.fromkeys(name for row, _ in stream for name in row))
    rows = ([*(_cell(row.get(name)) for name in names), label] for row, label in stream)
    csv.writer(text := io.StringIO()).writerows([[*names, "label"], *rows])
    header, *lines = text.getvalue().splitlines()
    return _written(path, lines, copies, f"{header}\n")


def _cell(value):
    """As short as in the stream's own file."""
    return int(value) if type(value) is float and value.is_integer() else value


def _vw_lines(stream, naming):
    """A zero is left out, as is usual in that format."""
    names = dict.fromkeys(name for row, _ in stream for name in row)
    keys = {name: name if naming == "named" else at for at, name in enumerate(names)}
    for row, label in stream:
        cells = (f"{keys[name]}:{_cell(value)}" for name, value in row.items() if value)
        yield f"{1 if label == stream[0][1] else -1} | {' '.join(cells)}"


def _timed_in_turns(commands):
    """Each one's median seconds, and CPU seconds. A median is not moved by a first compilation."""
    rounds = [list(map(_timed, commands)) for _ in range(ROUNDS)]
    return [list(map(median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]


def _timed(command):
    started, used = time.perf_counter(), _cpu_seconds_of_children()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started, _cpu_seconds_of_children() - used


def _cpu_seconds_of_children():
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system
