"""Rows per second of the default preset in one process, beside MOA's and river's ARF."""

from statistics import geometric_mean

from benchmarks.learners import (
    ARF,
    median_speed,
    name_of,
    on_one_core,
    read_blocks,
    river_forest,
    run_moa,
    run_riparian,
    run_river,
)
from benchmarks.tables import at_least, print_header, print_row
from tests.support.data import STREAMS, read_stream

PASSES = 3


def run():
    print_header("rows/s", "Riparian", "on one core", "MOA", "river", "x MOA", "x river")
    speeds = []
    for path in sorted(STREAMS.glob("*.csv.gz")):
        blocks, stream = read_blocks(path), read_stream(path)
        run_riparian(blocks)
        speeds.append(
            (
                median_speed(run_riparian(blocks) for _ in range(PASSES)),
                median_speed(on_one_core(blocks) for _ in range(PASSES)),
                median_speed(run_moa(stream, ARF, 2)),
                run_river(stream, river_forest).rows_per_second,
            )
        )
        _print_speeds(name_of(path), *speeds[-1])
    means = list(map(geometric_mean, zip(*speeds, strict=True)))
    _print_speeds("geometric mean", *means)
    return [
        at_least("embedded speed, against river ARF", means[0] / means[-1], 30),
        at_least("embedded speed, against MOA ARF", means[0] / means[-2], 40),
    ]


def _print_speeds(name, *speeds):
    ours, *_, moa, river = speeds
    print_row(name, *speeds, f"{ours / moa:.1f}", f"{ours / river:.1f}")
