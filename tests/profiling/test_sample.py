import numpy as np
import pytest

from streams.profiling import sample as sample_module
from streams.profiling.batch import Batch, evenly_cut
from streams.profiling.sample import Sample


def batches(targets, size, width=1):
    for start in range(0, len(targets), size):
        part = np.array(targets[start : start + size], float)
        rows = start + np.arange(len(part))
        columns = np.tile(np.arange(width, dtype=np.int32), len(part))
        cells = columns, np.zeros(len(columns), np.uint8), rows.repeat(width).astype(float)
        yield Batch(rows, part, np.ones(len(part)), np.full(len(part), width), *cells)


def drawn(*arguments):
    sample = Sample(is_regression=False)
    for batch in batches(*arguments):
        sample.add(batch)
    return sample.drawn()


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr(sample_module, "MAX_SAMPLE_ROWS", 1_000)
    monkeypatch.setattr(sample_module, "MAX_SAMPLE_CELLS", 5_000)


def test_a_rare_class_keeps_all_its_rows_and_the_rest_come_from_all_over_the_file():
    sample = drawn(np.arange(50_000) % 500 == 0, 700)
    assert (sample.rows, sample.targets.sum()) == (1_000, 100)
    assert np.histogram(sample.row_numbers, 5, (0, 50_000))[0].min() > 150
    assert np.array_equal(sample.cell_values, sample.row_numbers)


def test_the_sample_is_the_same_for_any_batches():
    targets = np.random.default_rng(0).zipf(2, 20_000).clip(max=30)
    assert np.array_equal(drawn(targets, 333).row_numbers, drawn(targets, 20_000).row_numbers)


def test_wide_rows_make_a_shorter_sample():
    assert drawn(np.arange(5_000) % 2, 400, 50).rows == 100


def test_rows_with_no_label_are_not_sampled():
    assert drawn([0, np.nan, 1], 2).row_numbers.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("rows", "width", "first"), [(9_000, 99, 2_622), (600, 1_999, 256), (300, 16_383, 128)]
)
def test_batches_end_at_the_same_rows_whatever_the_chunks_of_the_file(rows, width, first):
    small, large = (
        [batch.rows for batch in evenly_cut(batches(np.zeros(rows), size, width))]
        for size in (70, 9_000)
    )
    assert small == large
    assert len(small) > 2 and (small[0], sum(small)) == (first, rows)
