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
