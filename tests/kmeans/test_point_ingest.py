import json

import numpy as np
import pytest

from streams.events.codec import decode
from streams.events.rows import RowBlock
from streams.kmeans.ingest import PointIngest
from streams.records.ingest import FEWEST_RECORDS
from tests.support.runs import Record


def outcomes_of(points, columns, batch_size):
    ingest, outcomes = PointIngest("points", "requests", columns=columns), {}
    records = [
        Record(at, None, json.dumps({"features": each}).encode()) for at, each in enumerate(points)
    ]
    for start in range(0, len(records), batch_size):
        batch = records[start : start + batch_size]
        for event in map(decode, ingest.encoded(np.zeros(len(batch), np.int32), batch)):
            if isinstance(event, RowBlock):
                outcomes |= zip(
                    event.offsets.tolist(), map(json.loads, event.to_json()), strict=True
                )
            else:
                outcomes[event.offset] = event.reason
    return outcomes


@pytest.mark.parametrize("columns", [(), ("a",)])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [(2.5, {}), ("far", {}), (2.5, {"b": None}), (2.5, {"c": None}), (2.5, {"b": 1e200})],
)
def test_a_batch_of_points_reads_as_its_records_do_one_by_one(columns, usual, odd):
    points = [{"a": at, "b": usual} for at in range(FEWEST_RECORDS)]
    points[3] |= odd
    assert outcomes_of(points, columns, len(points)) == outcomes_of(points, columns, 1)
