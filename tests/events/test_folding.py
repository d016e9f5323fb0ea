import pytest

from streams.events.codec import decode, encode
from tests.support.runs import blocks_of

ROW = {f"a{column}": 1.5 for column in range(100)}


def test_rows_with_the_same_features_take_little_more_than_their_numbers():
    [block] = blocks_of([(ROW, "x")] * 100)
    assert len(encode(block)) < 1.1 * block.cell_number.nbytes


@pytest.mark.parametrize(
    "rows",
    [
        [ROW, ROW, ROW],
        [ROW, dict(reversed(ROW.items()))],
        [{"a": 1.0}, {}, {"a": 2.0, "b": 3.0}],
        [{"a": "x"}, {"a": "y"}],
        [{}, {}],
    ],
)
def test_a_block_comes_back_as_it_was(rows):
    [block] = blocks_of([(row, "x") for row in rows])
    assert decode(encode(block)).to_json() == block.to_json()
