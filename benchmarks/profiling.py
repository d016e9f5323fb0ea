"""The speed and memory of `riparian profile`, and how often it keeps or drops wrongly."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.csv

from benchmarks.learners import name_of
from benchmarks.reading import WITH_PEAK
from benchmarks.tables import Result, print_header, print_row
from streams.profiling.sizes import Sizing
from tests.support.cluster import BIN
from tests.support.data import STREAMS
from tests.support.profiling import (
    TARGETS,
    dropped,
    rank_error,
    table_by_name,
    useful_columns,
    useless_columns,
    words,
    written,
)

_SEEDS_BY_ROWS = {300: 25, 1_000: 25, 5_000: 25, 50_000: 10}
_ROWS_PER_PART = 250_000


def run_speed():
    print_header("`profile`, 16 features in CSV", "file MB", "rows/s", "peak MB")
    peaks = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "rows.csv"
        command = [BIN / "riparian", "profile", path, "--output", path.with_name("table.csv")]
        _write_parts(path, 1)
        subprocess.run(command, check=True, capture_output=True)  # compiles the kernels
        for parts in (4, 20):
            _write_parts(path, parts)
            started, rows = time.perf_counter(), parts * _ROWS_PER_PART
            printed = subprocess.check_output([sys.executable, "-c", WITH_PEAK, *command])
            speed = rows / (time.perf_counter() - started)
            peaks.append(int(printed.split()[-1]) / 1_000)
            print_row(f"{rows:,} rows", path.stat().st_size / 1e6, speed, peaks[-1])
    growth = peaks[1] / peaks[0]
    return [
        Result("memory of five times the rows", f"{growth:.2f}x", "at most 1.1x", growth <= 1.1)
    ]


def _write_parts(path, parts):
    """Each part has new ids and new numbers, so that cardinality grows with the file."""
    with path.open("wb") as file:
        for part in range(parts):
            rng, rows = np.random.default_rng(part), _ROWS_PER_PART
            columns = useless_columns(rng, rows) | useful_columns(rng, rows, TARGETS[0])
            columns["unique text"] = words(part * rows + np.arange(rows))
            lines = written(path.with_name("part.csv"), columns).read_bytes()
            file.write(lines.partition(b"\n")[2] if part else lines)


def run_drops():
    print_header("rows, target", "files", "useless kept", "as linked", "useful dropped", "which")
    wrongly_kept, wrongly_dropped = [], []
    with tempfile.TemporaryDirectory() as directory:
        for rows, seeds in _SEEDS_BY_ROWS.items():
            for target in TARGETS:
                kept, linked, lost = _errors(Path(directory), rows, target, seeds)
                which = ", ".join(f"{name} {count}" for name, count in lost.items())
                shares = (f"{each:.1%}" for each in (kept, linked, lost.total() / (8 * seeds)))
                print_row(f"{rows:,}, {target}", seeds, *shares, which)
                wrongly_kept += [kept] * (rows == max(_SEEDS_BY_ROWS))
                wrongly_dropped.append(lost.total() / (8 * seeds))
    return [
        _share_at_most("useless features kept in the largest files", np.mean(wrongly_kept), 0.05),
        _share_at_most("useful features dropped, at worst", max(wrongly_dropped), 0.05),
    ]


def _errors(directory, rows, target, seeds):
    kept, linked, lost = [], [], Counter()
    for seed in range(seeds):
        rng = np.random.default_rng([seed, rows, TARGETS.index(target)])
        useless = useless_columns(rng, rows)
        path = written(directory / "rows.parquet", useless | useful_columns(rng, rows, target))
        table = table_by_name(path, is_regression=target == "regression")
        kept += [name not in dropped(table) for name in useless]
        linked += [table[name].message.startswith("linked") for name in useless]
        lost.update(sorted(dropped(table) - useless.keys()))
    return np.mean(kept), np.mean(linked), lost


def run_streams():
    print_header("stream", "rows", "own features", "dropped", "of 40 added, kept", "rank error")
    kept, errors = [], []
    with tempfile.TemporaryDirectory() as directory:
        for seed, stream in enumerate(sorted(STREAMS.glob("*.csv.gz"))):
            own, rng = pyarrow.csv.read_csv(stream), np.random.default_rng(seed)
            added = {
                f"{name} {copy}": values
                for copy in range(5)
                for name, values in useless_columns(rng, len(own)).items()
            }
            columns = {name: own[name].to_numpy() for name in own.column_names}
            table = table_by_name(written(Path(directory) / "rows.parquet", added | columns))
            kept.append(len(added.keys() - dropped(table)))
            errors.append(max(_rank_errors(table, added | columns)))
            figures = len(columns) - 1, len(dropped(table) - added.keys()), kept[-1]
            print_row(name_of(stream), len(own), *figures, f"{errors[-1]:.2%}")
    return [
        _share_at_most("added useless features that are kept", np.mean(kept) / len(added), 0.05),
        _share_at_most("a boundary's error in rank, at worst", max(errors), 0.01),
    ]


def _rank_errors(table, columns):
    for name, row in table.items():
        if "boundary" in row.feature_info and row.feature_info["cardinality"] > 1:
            values = columns[name][~np.isnan(columns[name])]
            buckets = Sizing().buckets_for(len(values))
            yield rank_error(values, row.feature_info["boundary"], buckets)


def _share_at_most(measure, share, limit):
    return Result(measure, f"{share:.2%}", f"at most {limit:.0%}", share <= limit)
