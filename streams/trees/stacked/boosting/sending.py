"""What the fitting slice lacks of the sample and the trees, in blocks that fit a Kafka message."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streams.base.limits import MAX_BLOCK_BYTES
from streams.events.boosting import FITTING_SLICE, KnownTrees, NewSample, SampleBlock, SampleRows
from streams.trees.stacked.boosting.booster import NOTHING_SENT, Booster
from streams.trees.stacked.boosting.forest import (
    LARGEST_VALUE,
    MOST_SPLITS,
    STEP,
    TREES,
    trees_per_block,
)
from streams.trees.stacked.model import Rules

_BYTES_BESIDE_BINS = 8


def unsent_blocks(booster: Booster, rules: Rules) -> Iterator[SampleBlock]:
    for kind, *fields in _unsent(booster, rules):
        booster.blocks_sent += 1
        yield kind(FITTING_SLICE, booster.blocks_sent - 1, *fields)


def _unsent(booster: Booster, rules: Rules) -> Iterator[tuple[Any, ...]]:
    clocks, bins, forest = booster.head
    clock = clocks[0]
    capacity, taken, classes = int(clock["capacity"]), int(clock["taken"]), int(clock["classes"])
    if booster.rows_sent == NOTHING_SENT:
        limits = min(rules.max_leaves - 1, MOST_SPLITS), rules.max_depth
        columns = bins.columns["levels"] + 1, bins.columns["is_text"] == 1
        yield NewSample, capacity, classes, *limits, *columns
        places = np.arange(min(clock["trees"], TREES), dtype=np.int32)
        for first in range(0, len(places), step := trees_per_block(forest.outputs)):
            yield KnownTrees, first, *forest.take(places[first : first + step])
    sent, booster.rows_sent = max(booster.rows_sent, taken - capacity, 0), taken
    most = MAX_BLOCK_BYTES // (len(bins.columns) + _BYTES_BESIDE_BINS)
    while sent < taken:
        first = sent % capacity
        count = min(taken - sent, capacity - first, most)
        rows, binned = booster.sample.rows[first:][:count], booster.sample.bins[first:][:count]
        targets, reach = rows["target"], TREES * LARGEST_VALUE
        if not classes:  # Rounded, so that the target's unit cannot tip a tie.
            scores = (targets - clock["centre"]) / (clock["unit"] or np.inf)
            targets = np.rint(scores.clip(-reach, reach) / STEP) * STEP
        yield SampleRows, first, binned.copy(), targets.astype("f4"), rows["weight"].astype("f4")
        sent += count
