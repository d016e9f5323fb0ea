"""Rows per second in one process, beside MOA's OzaBoost and river's AdaBoost."""

from statistics import geometric_mean

from benchmarks.learners import (
    OZA_BOOST,
    OZA_BOOST_MC,
    median_speed,
    name_of,
    on_one_core,
    read_blocks,
    river_ada_boost,
    run_moa,
    run_riparian,
    run_river,
)
from benchmarks.tables import at_least, print_header, print_row
from tests.support.data import STREAMS, read_stream

PASSES = 3


def run():
    print_header("rows/s", "Riparian", "on one core", "MOA", "MOA-MC", "river", "x MOA", "x river")
    speeds = []
    for path in sorted(STREAMS.glob("*.csv.gz")):
        blocks, stream = read_blocks(path), read_stream(path)
        run_riparian(blocks, preset="oza")
        speeds.append(
            (
                median_speed(run_riparian(blocks, preset="oza") for _ in range(PASSES)),
                median_speed(on_one_core(blocks, preset="oza") for _ in range(PASSES)),
                median_speed(run_moa(stream, OZA_BOOST, PASSES)),
                median_speed(run_moa(stream, OZA_BOOST_MC, PASSES)),
                run_river(stream, river_ada_boost).rows_per_second,
            )
        )
        _print_speeds(name_of(path), *speeds[-1])
    means = list(map(geometric_mean, zip(*speeds, strict=True)))
    _print_speeds("geometric mean", *means)
    ours, _, moa, _, river = means
    return [
        at_least("`oza`: embedded speed, against MOA OzaBoost", ours / moa, 5),
        at_least("`oza`: embedded speed, against river AdaBoostClassifier", ours / river, 25),
    ]


def _print_speeds(name, ours, one_core, moa, moa_mc, river):
    print_row(name, ours, one_core, moa, moa_mc, river, f"{ours / moa:.1f}", ours / river)
