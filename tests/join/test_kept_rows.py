import numpy as np

from streams.join.kept_rows import KeptRows
from streams.store.store import Store
from tests.support.runs import blocks_of


def test_a_block_may_have_more_features_than_16_bits_can_count():
    rows = [{f"c{row}.{at}": 1.0 for at in range(700)} for row in range(100)]
    [block], kept = blocks_of([(row, None) for row in rows]), KeptRows(Store())
    kept.add(np.arange(100), block)
    cells = kept.read(np.array([0, 99]))
    assert [cells.names[feature] for feature in cells.cell_feature] == [*rows[0], *rows[99]]


def test_rows_that_are_read_together_keep_their_own_features():
    rng, kept = np.random.default_rng(0), KeptRows(Store())
    rows = [
        {name: f"v{rng.integers(2)}" for name in "abcd" if rng.random() < 0.8} for _ in range(300)
    ]
    for block in blocks_of([(row, None) for row in rows], 40):
        kept.add(block.offsets, block)
    numbers = np.flatnonzero(rng.random(300) < 0.7)
    cells = kept.read(numbers)
    assert [
        {cells.names[feature]: cells.texts[feature] for feature in own}
        for own in np.split(cells.cell_feature, cells.row_starts[1:-1])
    ] == [rows[number] for number in numbers]
