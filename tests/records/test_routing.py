"""A value goes to one shard, whichever way it comes."""

import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streams.events.shards import Layout
from streams.files.outgoing import InstanceRows, records_of
from streams.files.reading import Reading
from streams.files.row_file import RowFile
from streams.files.timeline import Timeline
from streams.records.routing import Router
from streams.records.settings import FieldSettings
from streams.values.settings import ValueSettings
from tests.support.late import INSTANCES, Sent, instance, sequenced
from topologies.commands.cluster.produce import check_file

VALUES = {
    "integers": [0, -7, *range(1_000, 1_030)],
    "fractions": [-0.0, 1e-7, 1e21, *(at / 10 for at in range(30))],
    "codes": ["1234", "1E5", "12.50", "NA", "x1", *(f"{at:05}" for at in range(1_230, 1_260))],
    "long integers": [12, *range(2**60, 2**60 + 30_000, 1_001)],
    "long digits": ["12", *(str(10**25 + at) for at in range(30))],
    "words": ["é", "a b", "=1", *(f"c{at}" for at in range(30))],
}


def owners(blocks):
    router = Router(Layout(counts=(256,), by="key"))
    return [shard for block in blocks for shard in router.owners(block).tolist()]


def as_produced(reading):
    timeline = Timeline(reading)
    rows = InstanceRows(timeline, check_file(timeline, FieldSettings()).codes)
    records = [each for block in rows.blocks(99) for each in records_of(block, FieldSettings())]
    return sequenced([Sent(INSTANCES, json.loads(each)) for each in records])


@pytest.mark.parametrize("kind", VALUES)
def test_files_and_records_agree_on_a_values_shard(kind, tmp_path):
    values = VALUES[kind]
    (csv := tmp_path / "rows.csv").write_text("key,x,y\n" + "".join(f"{v},1,a\n" for v in values))
    table = pa.table({"key": values, "x": [1] * len(values), "y": ["a"] * len(values)})
    pq.write_table(table, parquet := tmp_path / "rows.parquet")
    events = [instance(at, features={"key": value}) for at, value in enumerate(values)]
    expected = owners(sequenced(events))
    assert len(set(expected)) > 25
    assert owners(sequenced(events, batch_size=1)) == expected
    for path in (csv, parquet):
        for codes in ((), ("key",)):
            reading = Reading(path, values=ValueSettings(categorical=codes))
            assert owners(RowFile(reading).blocks(99)) == expected
            assert owners(as_produced(reading)) == expected
        assert owners(as_produced(replace(Reading(path), possible_codes=("*",)))) == expected
