import random

import numpy as np
import pytest

from streams.records.record_times import times_of_records
from streams.values.event_times import TimeColumn
from tests.support.runs import Record

MS = 1_767_225_600_000
SPELLINGS = [MS, MS // 1_000, f"{MS / 1_000:.9e}", MS * 10**6, f'"{MS}"', '"2026-01-01T00:00:00Z"']


@pytest.mark.parametrize("name", ["t", "the_time_of_the_event"])
@pytest.mark.parametrize("spellings", [SPELLINGS[:3], SPELLINGS])
def test_a_time_is_found_wherever_it_stands_in_a_record(name, spellings):
    rng, values = random.Random(0), []
    for _ in range(200):
        decoys = [f'"{name}{"x" * rng.randrange(1, 9)}":1', f'"x{name}":2', f'"note":"{name}x"']
        fields = [*rng.sample(decoys, rng.randrange(4)), f'"{name}" : {rng.choice(spellings)}']
        values.append(f"{{{','.join(rng.sample(fields, len(fields)))}}}".encode())
    records = [Record(0, None, value) for value in values]
    assert (times_of_records(TimeColumn(name, None), records, None) == MS).all()


def test_a_name_that_comes_twice_or_not_at_all_is_left_to_the_parser():
    values = [b'{"card":{"t":5},"t":%d}' % MS, b'{"a":"t"}', b'{"t":null}', b'{"t', b"", None]
    records = [Record(0, None, value) for value in values]
    times = times_of_records(TimeColumn("t", None), records, None)
    assert times[0] == MS and np.isnan(times[1:]).all()


def test_a_date_that_lacks_its_quotes_is_not_taken_for_its_year():
    records = [Record(0, None, b'{"t":2026-01-01}')]
    assert times_of_records(TimeColumn("t", None), records, None).tolist() == [MS]
