"""Rows that have a few of many columns."""

import random

import numpy as np
import pytest

from streams.base.limits import MAX_BLOCK_BYTES, MAX_FEATURES
from streams.base.state import State
from streams.events.codec import encode
from streams.events.rounds import QuestionBlock
from streams.model.aggregator import Aggregator
from streams.model.embedded import EmbeddedModel
from streams.model.explanation import explain
from streams.trees.settings import LearnerSettings
from tests.support.data import sparse_stream
from tests.support.runs import Transcript, accuracy, blocks_of, lines_of, prediction_lines

STREAM = sparse_stream(3_000)


def test_trees_find_the_few_common_columns_among_thousands():
    assert accuracy(STREAM, 500) > 0.95 > 0.7 > accuracy(STREAM, 500, max_leaves=1)


def test_slices_batches_and_a_restart_change_no_byte():
    expected, blocks = prediction_lines(STREAM), blocks_of(STREAM, 37)
    first = EmbeddedModel(LearnerSettings(), 3)
    lines = lines_of(first.run(blocks[:40]))
    assert lines + lines_of(EmbeddedModel(first.saved(), 2).run(blocks[40:])) == expected


def test_a_checkpoint_resumes_with_its_open_questions():
    blocks = blocks_of(STREAM[:1_000], 500)
    whole, half = (Transcript(each, LearnerSettings(), 1) for each in (blocks, blocks[:1]))
    [(state, *_)] = half.aggregator.snapshot()
    assert len(state.arrays["asked.candidates"])
    resumed = Aggregator(LearnerSettings(), 1)
    resumed.restore(State.unpacked(state.packed(), state.settled))
    for answers in whole.answers:
        list(resumed.process(answers))
    assert lines_of(resumed.process(blocks[1])) == lines_of(whole.outputs)[500:]


@pytest.mark.slow
def test_columns_beyond_16_bits_are_split_on_and_explained():
    names = [({f"c{row}.{i}": 1 for i in range(700)}, row % 2) for row in range(100)]
    blocks = blocks_of(names + [(row, str(label)) for row, label in STREAM], 500)
    runs = [Transcript(blocks, LearnerSettings(members=3), slices) for slices in (1, 2)]
    assert lines_of(runs[0].outputs) == lines_of(runs[1].outputs)
    saved = runs[0].aggregator.saved()
    assert saved.vocabulary.features.index(("good", None)) > 1 << 16
    assert set(list(explain(saved, None, 1).importance)[:2]) == {"good", "mood"}


@pytest.mark.slow
@pytest.mark.parametrize("cell", [1.0, "text"])
def test_many_questions_about_many_columns_are_cut_to_fit_a_message(cell):
    rng = random.Random(0)
    stream = [
        (
            {f"c{rng.randrange(9_000)}": cell for _ in range(9)} | {"x": rng.random()},
            rng.random() < 0.5,
        )
        for _ in range(1_200)
    ]
    run = Transcript(blocks_of(stream), LearnerSettings(members=1_000), 1)
    assert (
        MAX_BLOCK_BYTES / 2
        < max(len(encode(each)) for each in run.inputs[0])
        < MAX_BLOCK_BYTES + 1_000
    )
    assert not any(len(e.text_columns) for e in run.outputs if isinstance(e, QuestionBlock))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["flags", "counts", "scaled"])
def test_a_table_learns_as_well_with_its_zeros_left_out(kind):
    rng = np.random.default_rng(0)
    table = (rng.random((3_000, 100)) < 0.1) * 1.0
    if kind != "flags":
        table *= rng.geometric(0.6, table.shape)
    if kind == "scaled":
        table /= 1 + np.linalg.norm(table, axis=1, keepdims=True)
    sums = table @ rng.normal(size=100)
    rows = [{f"c{at}": cell for at, cell in enumerate(row)} for row in table.tolist()]
    dense = list(zip(rows, (sums > np.median(sums)).tolist(), strict=True))
    sparse = [({name: x for name, x in row.items() if x}, label) for row, label in dense]
    assert accuracy(sparse, 2_000) > accuracy(dense, 2_000) - 0.01


@pytest.mark.parametrize("at", [0, 3, 500])
def test_a_wild_value_does_not_spoil_a_flag(at):
    rng = random.Random(0)
    rows = [{f"w{rng.randrange(20)}": 1.0} for _ in range(2_000)]
    stream = [(row, int(next(iter(row))[1:]) % 2) for row in rows]
    stream[at:at] = [({f"w{word}": 1e300 for word in range(20)}, 0)]
    assert accuracy(stream, 500, max_leaves=1) == 1


def test_a_time_that_few_rows_have_keeps_its_linear_term():
    rng = random.Random(0)
    rows = [(rng.randrange(10), rng.randrange(1_000)) for _ in range(4_000)]
    stream = [({f"at{column}": 1.7e12 + time}, time > 500) for column, time in rows]
    assert accuracy(stream, 1_000, max_leaves=1) > 0.9


@pytest.mark.slow
def test_the_widest_rows_of_texts_fit_the_messages_of_one_slice():
    """Three kinds of row are the most that do not count as sparse."""
    kinds = [{f"{kind}{at}": "text" for at in range(MAX_FEATURES)} for kind in "abc"]
    stream = [(kinds[row % 3], row % 2) for row in range(9)]
    run = Transcript(blocks_of(stream), LearnerSettings(), 1)
    [asked] = [each for each in run.outputs if isinstance(each, QuestionBlock)]
    assert len(asked.text_columns) == 3 * MAX_FEATURES
    assert max(len(encode(each)) for each in run.inputs[0]) < MAX_BLOCK_BYTES + 1_000
