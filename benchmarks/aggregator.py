"""What a row costs the aggregator itself: decoding, all of its stages, and encoding for the slices.

Kafka, snapshots and the JSON of predictions are left out. `roles` has those too.
"""

import time
from statistics import median

from benchmarks.generated import wide_stream
from benchmarks.learners import on_cores
from benchmarks.tables import print_header, print_row
from streams.events.codec import decode, encode
from streams.model.aggregator import Aggregator
from streams.trees.learner import ForEverySlice, ForStatistics
from streams.trees.settings import LearnerSettings
from streams.trees.statistics import LocalStatistics
from tests.support.cluster import instance_records
from tests.support.runs import Record, ingest_all

# Attributes, rows, and the records that ingest takes at once. It cuts those to fit a message.
CASES = ((1_000, 20_000, 1_000), (10, 150_000, 4_000), (10, 150_000, 200))
SLICES, PASSES = 2, 3


def run():
    print_header("attributes", "rows in a block", "µs a row")
    for attributes, rows, at_once in CASES:
        values = instance_records(wide_stream(rows, attributes))
        records = [Record(at, None, value, at) for at, (_, value) in enumerate(values)]
        blocks = []
        for first in range(0, rows, at_once):
            blocks += ingest_all(records[first : first + at_once])
        with on_cores(1):
            answers = []
            _seconds(blocks, answers, [LocalStatistics(at, SLICES) for at in range(SLICES)])
            seconds = median(_seconds(blocks, answers, []) for _ in range(PASSES))
        print_row(attributes, rows / len(blocks), f"{1e6 * seconds / rows:.1f}")
    return []


def _seconds(blocks, answers, statistics):
    """Any statistics add to the answers. With none, the answers of such a run are given again."""
    aggregator, taken, started = Aggregator(LearnerSettings(), SLICES), 0, time.process_time()

    def process(message):
        for output in aggregator.process(decode(message)):
            if isinstance(output, ForStatistics):
                sent = encode(output)
                for at, each in enumerate(statistics):
                    if isinstance(output, ForEverySlice) or output.slice == at:
                        answers.extend(map(encode, each.process(decode(sent))))

    for block in blocks:
        process(block)
        while aggregator.awaited_slices:
            process(answers[taken])
            taken += 1
    return time.process_time() - started
