"""How the work of the statistics divides among P processors, on 1,000 attributes."""

import time
from statistics import median

import numpy as np

from benchmarks.tables import Result, print_header, print_row
from streams.events.codec import decode, encode
from streams.events.splits import ControlBlock, SliceBlock
from streams.sources.instances import pack_rows
from streams.trees.aggregator import Aggregator
from streams.trees.settings import LearnerSettings
from streams.trees.statistics import LocalStatistics

ROWS, COLUMNS, ROWS_PER_BLOCK, PASSES = 20_000, 1_000, 1_000, 5


def run():
    blocks = _wide_blocks()
    inputs = {slices: _record_inputs(blocks, slices) for slices in (1, 2, 4, 8)}
    # Interleaved, so that a slow moment of the machine falls on every P alike.
    passes = [
        {
            slices: [_cpu_seconds(index, slices, log) for index, log in enumerate(logs)]
            for slices, logs in inputs.items()
        }
        for _ in range(PASSES)
    ]
    busiest = {
        slices: max(median(each[slices][index] for each in passes) for index in range(slices))
        for slices in inputs
    }
    print_header("P", "CPU ms of the busiest processor")
    for slices, seconds in busiest.items():
        print_row(slices, 1000 * seconds)
    return [
        Result(
            f"1,000 attributes: busiest of {slices} statistics processors, against one",
            f"{slices * seconds / busiest[1]:.2f}/P",
            "at most 1.3/P",
            slices * seconds / busiest[1] <= 1.3,
        )
        for slices, seconds in busiest.items()
        if slices > 1
    ]


def _wide_blocks():
    rng = np.random.default_rng(0)
    names = [f"a{column}" for column in range(COLUMNS)]
    weights = rng.normal(size=COLUMNS) * (rng.random(COLUMNS) < 0.02)
    blocks = []
    for first in range(0, ROWS, ROWS_PER_BLOCK):
        values = rng.normal(size=(ROWS_PER_BLOCK, COLUMNS))
        rows = [dict(zip(names, row, strict=True)) for row in values.tolist()]
        numbers = list(range(first, first + ROWS_PER_BLOCK))
        blocks.append(pack_rows(0, numbers, numbers, rows, (values @ weights > 0).tolist()))
    return blocks


def _record_inputs(blocks, slices):
    """What each processor would read from its two topics."""
    aggregator = Aggregator(LearnerSettings(preset="oza"), slices)
    processors = [LocalStatistics(index, slices) for index in range(slices)]
    logs = [[] for _ in processors]
    work = [aggregator.on_rows(block) for block in blocks]
    while work:
        answers = []
        for event in work.pop(0):
            for index, processor in enumerate(processors):
                is_own_slice = isinstance(event, SliceBlock) and event.slice == index
                if is_own_slice or isinstance(event, ControlBlock):
                    logs[index].append(encode(event))
                    answers += _deliver(processor, event)
        work += map(aggregator.on_answers, answers)
    assert aggregator.rows_predicted == ROWS
    return logs


def _deliver(processor, event):
    return (
        processor.on_slice(event) if isinstance(event, SliceBlock) else processor.on_control(event)
    )


def _cpu_seconds(index, slices, log):
    """Decoding and encoding count, as they do in a worker."""
    processor, started = LocalStatistics(index, slices), time.thread_time()
    for encoded in log:
        for answers in _deliver(processor, decode(encoded)):
            encode(answers)
    return time.thread_time() - started
