from fractions import Fraction

import numpy as np
import pytest

from streams.events.shards import Layout

HASHES = np.random.default_rng(0).integers(0, 2**64, 60_000, np.uint64)


@pytest.mark.parametrize("counts", [(3,), (1, 3), (2, 4, 8), (3, 6), (1, 2, 6), (256,)], ids=str)
def test_shards_are_even_if_each_raise_is_a_multiple(counts):
    layout = Layout(counts=counts)
    assert set(layout.shares) == {Fraction(1, layout.count)}
    rows = np.bincount(layout.shards_of(HASHES)) * layout.count / len(HASHES)
    assert len(rows) == layout.count and abs(rows - 1).max() < 5 * (layout.count / 60_000) ** 0.5


@pytest.mark.parametrize("counts", [(1, 2), (3, 4), (2, 3, 4), (2, 7, 9)], ids=str)
def test_a_raise_moves_a_key_only_from_a_parent_to_its_child(counts):
    old, new = Layout(counts=counts[:-1]), Layout(counts=counts)
    moves = set(zip(old.shards_of(HASHES).tolist(), new.shards_of(HASHES).tolist(), strict=True))
    assert moves == {(at, to) for at in range(old.count) for to in (at, *new.new_children_of(at))}
    assert all(new.lineage[child, parent] for parent, child in moves)


def test_the_largest_shard_is_split_first():
    assert set(Layout(counts=(2, 3, 4)).shares) == {Fraction(1, 4)}
