"""Where the default preset's time goes in one process: the profile behind `speed` and `cores`."""

import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack
from statistics import geometric_mean, mean
from unittest.mock import patch

from benchmarks.cores import wide_blocks
from benchmarks.learners import on_one_core, read_blocks, run_riparian
from benchmarks.tables import print_header, print_row
from streams.kernels.compiled import checked_once
from streams.trees.stacked import inputs, learner, sending, statistics
from streams.trees.stacked.boosting import fitter
from streams.trees.stacked.boosting.booster import Booster
from streams.trees.stacked.window import Window
from tests.support.data import STREAMS

PASSES = 5
STAGES = {
    "scaling rows": [(inputs, "prepare")],
    "predicting and learning rows": [(learner, "run_rows")],
    "ending rounds": [(learner, "end_round")],
    "copying rows for the statistics": [
        (sending, "_deal"),
        (statistics, "_append"),
        (Window, "with_room"),
    ],
    "searching for splits": [(statistics, "rank_splits")],
    "keeping the boosted trees' sample": [(Booster, "end_round")],
    "growing boosted trees": [(fitter, "take_rows"), (fitter, "grow_trees")],
    "waiting for the second thread": [(Future, "result")],
}
REST, BESIDE = "Python and the rest", "second thread, beside all that"


def run():
    paths, wide = sorted(STREAMS.glob("*.csv.gz")), wide_blocks()
    cases = {
        "streams, two cores": [_profile(run_riparian, read_blocks(path)) for path in paths],
        "1,000 attributes, one core": [_profile(on_one_core, wide)],
        "1,000 attributes, two cores": [_profile(run_riparian, wide)],
    }
    print_header("share of the first thread's time, %", *cases)
    for stage in (*STAGES, REST, BESIDE):
        print_row(stage, *(100 * mean(each[stage] for _, each in case) for case in cases.values()))
    speeds = [geometric_mean(speed for speed, _ in case) for case in cases.values()]
    print_row("µs a row", *(f"{1e6 / speed:.1f}" for speed in speeds))
    return []


def _profile(run_once, blocks):
    """Rows a second, and each stage's share of the time."""
    run_once(blocks)
    seconds, stage_of = Counter(), {}

    def timed_once(kernel):
        call = checked_once(kernel)
        return _timed(call, stage_of[kernel], seconds) if kernel in stage_of else call

    with ExitStack() as patches:
        for stage, places in STAGES.items():
            for owner, name in places:
                stage_of[function := getattr(owner, name)] = stage
                if hasattr(owner, "checked_once"):
                    timed = patch.object(owner, "checked_once", timed_once)
                else:
                    timed = patch.object(owner, name, _timed(function, stage, seconds))
                patches.enter_context(timed)
        started = time.perf_counter()
        for _ in range(PASSES):
            run_once(blocks)
        total = time.perf_counter() - started
    seconds[REST] = total - sum(seconds[stage] for stage in STAGES)
    shares = Counter({stage: each / total for stage, each in seconds.items()})
    return PASSES * sum(block.rows for block in blocks) / total, shares


def _timed(function, stage, seconds):
    def timed(*arguments):
        started = time.perf_counter()
        result = function(*arguments)
        is_first = threading.current_thread() is threading.main_thread()
        seconds[stage if is_first else BESIDE] += time.perf_counter() - started
        return result

    return timed
