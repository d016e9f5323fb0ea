"""Sizes from cardinality, and step counts from rows."""

import math
from typing import NamedTuple

_WIDEST_EMBEDDING = 64
_DECAYS = 4


class Sizing(NamedTuple):
    batch_size: int = 1_024
    epochs: int = 1
    buckets: int = 32
    embedding_dim: int | None = None  # for all features alike

    def steps(self, rows: int) -> int:
        return -(-rows * self.epochs // self.batch_size)

    def decay_steps(self, rows: int) -> int:
        return -(-self.steps(rows) // _DECAYS)

    def buckets_for(self, numbers: int) -> int:
        """A small file would leave each bucket too few rows to learn from."""
        return min(self.buckets, max(2, math.isqrt(numbers)))

    def embedding_dim_for(self, entries: int) -> int:
        """Twice the fourth root, up to a multiple of 4."""
        fitting = 4 * math.ceil(max(entries, 1) ** 0.25 / 2)
        return self.embedding_dim or min(fitting, _WIDEST_EMBEDDING)


def hash_bucket_size_for(categories: int) -> int:
    """With k buckets for each, about one category in k shares its bucket. Small tables can afford
    a large k. Two digits are kept, so that a little more data seldom changes the config."""
    size = max(min(100 * categories, 100_000), min(10 * categories, 10_000_000), 2 * categories)
    unit: int = 10 ** max(len(str(size)) - 2, 0)
    return -(-size // unit) * unit
