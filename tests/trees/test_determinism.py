"""Predictions depend on the rows and the learner's settings, and on nothing else."""

import random
from collections import deque

import pytest

from streams.events.splits import ControlBlock, SliceBlock
from streams.sources.files import RowFile
from streams.sources.reading import Reading
from streams.trees.aggregator import Aggregator
from streams.trees.presets import LocalStatistics
from streams.trees.settings import LearnerSettings
from tests.support.data import mixed_stream
from tests.support.runs import EAGER, blocks_of, lines_of, prediction_lines
from topologies.embedded import EmbeddedModel

STREAM = mixed_stream(3_000)  # five columns, so eight slices are more than it has


@pytest.mark.parametrize("waiting_leaf", ["keep", "throw_away"])
@pytest.mark.parametrize("batch_size", [1, 7, 4096])
@pytest.mark.parametrize("slices", [1, 2, 3, 8])
def test_slices_and_batch_size_change_no_byte(slices, batch_size, waiting_leaf):
    settings = EAGER | {"waiting_leaf": waiting_leaf, "buffer_size": 20}
    expected = prediction_lines(STREAM, **settings)
    assert len(expected) == len(STREAM)
    assert prediction_lines(STREAM, slices, batch_size, **settings) == expected


@pytest.mark.parametrize(("slices", "batch_size"), [(2, 1), (3, 7), (8, 4096), (16, 4096)])
def test_slices_and_batch_size_change_no_byte_on_elec(shared, slices, batch_size):
    def lines(slices, batch_size):
        file = RowFile(Reading(shared / "data" / "streams" / "elec.csv.gz"))
        return lines_of(EmbeddedModel(LearnerSettings(), slices).run(file.blocks(batch_size)))

    assert lines(slices, batch_size) == lines(1, 4096)


def test_threads_change_no_byte():
    rng = random.Random(0)
    wide = [(row | {f"n{i}": rng.random() for i in range(150)}, label) for row, label in STREAM]
    settings, blocks = LearnerSettings(**EAGER), blocks_of(wide)
    threaded, plain = (EmbeddedModel(settings, 2, threads).run(blocks) for threads in (True, False))
    assert lines_of(threaded) == lines_of(plain)


def test_order_of_fields_changes_no_byte():
    # Equal columns tie on every split, so any dependence on their order would show.
    twins = [(row | {"twin": row.get("x")}, label) for row, label in STREAM]
    twins[-1][0]["twin"] = 99.0
    mirrored = [(dict(reversed(row.items())), label) for row, label in twins]
    assert prediction_lines(mirrored, **EAGER) == prediction_lines(twins, **EAGER)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"members": 3},
        {"grace_period": 70},
        {"delta": 1e-4},
        {"tie_threshold": 0.3},
        {"split_lag": 0},
        {"waiting_leaf": "throw_away"},
        {"buffer_size": 0},
        {"max_leaves": 3},
    ],
    ids=str,
)
def test_every_learner_setting_has_an_effect(change):
    assert prediction_lines(STREAM, **EAGER | change) != prediction_lines(STREAM, **EAGER)


@pytest.mark.parametrize("seed", range(10))
def test_delays_and_repeats_change_no_byte(seed):
    """Each channel keeps its order, but channels race, and senders go back and resend."""
    rng = random.Random(seed)
    slices = rng.randint(1, 4)
    aggregator = Aggregator(LearnerSettings(**EAGER), slices)
    statistics = [LocalStatistics(index, slices) for index in range(slices)]
    channels = {("rows", 0): deque(blocks_of(STREAM, rng.randint(20, 900)))}
    histories, outputs = {}, []

    def send(kind, index, event):
        channels.setdefault((kind, index), deque()).append(event)

    while busy := [name for name, queue in channels.items() if queue]:
        kind, index = name = rng.choice(busy)
        history = histories.setdefault(name, [])
        history.append(channels[name].popleft())
        for event in history[-rng.randint(2, 6) :] if rng.random() < 0.1 else history[-1:]:
            if kind in ("slices", "control"):
                for answers in statistics[index].on_event(event):
                    send("results", index, answers)
                continue
            for output in (aggregator.on_rows if kind == "rows" else aggregator.on_answers)(event):
                outputs.append(output)
                if isinstance(output, SliceBlock):
                    send("slices", output.slice, output)
                for each in range(slices if isinstance(output, ControlBlock) else 0):
                    send("control", each, output)

    assert lines_of(outputs) == prediction_lines(STREAM, **EAGER)
