import random

import pytest
from aiokafka.partitioner import DefaultPartitioner

from topologies.kafka.outbox import rows_by_partition


@pytest.mark.parametrize("count", [0, 1, 15, 16, 400])
@pytest.mark.parametrize("partitions", [2, 7, 1_000])
def test_each_key_goes_where_the_usual_partitioner_sends_it(count, partitions):
    rng, choices, expected = random.Random(count), list(range(partitions)), {}
    keys = [rng.randbytes(rng.choice([*range(14), 301])) for _ in range(count)]
    for row, key in enumerate(keys):
        expected.setdefault(DefaultPartitioner()(key, choices, choices), []).append(row)
    assert rows_by_partition(keys, partitions) == expected


def test_keys_may_all_be_empty():
    [partition] = rows_by_partition([b""], 5)
    assert rows_by_partition([b""] * 20, 5) == {partition: list(range(20))}
