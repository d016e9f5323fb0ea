"""A batch that is read at once gives what its records give one by one."""

import json
import math
import os
import random
import struct
import subprocess
import sys
from decimal import Decimal
from functools import partial
from unittest.mock import patch

import numpy as np
import orjson
import pytest

from streams.base.errors import RiparianError
from streams.base.limits import MAX_FEATURES
from streams.events.rows import RejectedRecord
from streams.files.reading import Reading
from streams.files.row_file import RowFile
from streams.kmeans.ingest import PointIngest
from streams.records import ingest as ingest_module
from streams.records.ingest import Ingest
from streams.records.json_batches import BatchReader, joined_records
from streams.records.settings import FieldSettings
from streams.values.wrapped_values import UNAVAILABLE
from tests.support.data import ROOT
from tests.support.random_json import event, flat, late, random_records, rows_in
from tests.support.runs import Record

FLAT = {"id_field": "order.id", "target": "y", "weight_field": "w", "ignore": "note,b.*"}


def point(rng):
    return {"id": 1, "features": {"a": rng.random(), "b": [1, 2], "c": 3}}


def trees(is_regression=False, **fields):
    return partial(Ingest, "in", "late", is_regression, FieldSettings(**fields))


def points(columns=(), **fields):
    return partial(PointIngest, "in", "requests", FieldSettings(**fields), columns)


STREAMS = {
    "events": (trees(), event),
    "quantities": (trees(True, weight_field="w", ignore="card"), event),
    "passed": (trees(pass_through="a,note,card,b.0", output_key="input"), event),
    "passed twice": (trees(pass_through="a,features.a"), event),
    "flat": (trees(**FLAT), flat),
    "keyed": (trees(target="a.1", pass_through="order.id,__table"), flat),
    "points": (points(), point),
    "columns": (points(("a", "b")), point),
    "flat points": (points(id_field="order.id", ignore="note,w"), flat),
}


def outcomes_of(ingest, sources, values):
    records = [Record(at, b"k" * (at % 2), value, at) for at, value in enumerate(values)]
    events = ingest.read(np.array(sources, np.int32), records)
    return [each if isinstance(each, RejectedRecord) else rows_in(each) for each in events]


def assert_read_alike(make_ingest, batches):
    at_once, singly = make_ingest(), make_ingest()
    for sources, values in batches:
        with patch.object(ingest_module, "FEWEST_RECORDS", math.inf):
            expected = outcomes_of(singly, sources, values)
        with patch.object(ingest_module, "FEWEST_RECORDS", 1):
            assert outcomes_of(at_once, sources, values) == expected


def scanned(batches, values, is_label=False):
    return batches.scan(*joined_records(values), np.full(len(values), is_label))


@pytest.mark.slow
@pytest.mark.parametrize("name", STREAMS)
def test_any_records_read_as_they_do_one_by_one(name, request):
    assert_any_records_read_alike(name, range(200 if request.config.getoption("--long") else 12))


def assert_any_records_read_alike(name, seeds):
    make_ingest, usual = STREAMS[name]
    for seed in seeds:
        rng, batches = random.Random(seed), []
        for _ in range(3):
            values = random_records(rng, usual, 30, ("", " ", "\r\n\t"))
            labels = random_records(rng, rng.choice([late, usual]), 10) * (usual is not point)
            pairs = [(0, each) for each in (*values, None)] + [(3, each) for each in labels]
            batches.append(zip(*rng.sample(pairs, len(pairs)), strict=True))
        assert_read_alike(make_ingest, batches)


@pytest.mark.parametrize("name", STREAMS)
def test_only_the_odd_records_of_a_batch_are_left_to_be_read_one_by_one(name):
    (make_ingest, usual), rng = STREAMS[name], random.Random(0)
    values = [json.dumps(usual(rng)).encode() for _ in range(20)]
    values[3], values[7], values[8] = values[3][:-1], b'{"z":"\\ud800",' + values[7][1:], None
    batch = scanned(BatchReader(make_ingest().reader), values)
    assert np.flatnonzero(batch.is_odd).tolist() == [3, 7, 8]


def test_labels_and_columns_with_the_names_of_an_envelope_s_fields_are_read_at_once():
    batches, rng = BatchReader(trees(**FLAT)().reader), random.Random(0)
    assert not scanned(batches, [json.dumps(late(rng)).encode()], is_label=True).is_odd.any()
    assert not scanned(batches, [b'{"op":"c","payload":1,"_id":{"$oid":"5f"}}']).is_odd.any()


def test_an_object_that_spans_two_records_does_not_make_up_for_two_in_one():
    values = [b'{"features":{"n":1}', b"}", b'{"features":{"n":1}}\n{"features":{"n":1}}']
    assert scanned(BatchReader(trees()().reader), values).is_odd.all()


def test_a_misspelt_target_is_noticed_in_a_batch():
    reader = trees(target="fraud")().reader
    scanned(BatchReader(reader), [b'{"n":1,"Fraud":0}'] * 200)
    assert "target" in reader.warnings and reader.records_to_check == 0


def test_a_wrapped_value_keeps_its_place_whatever_its_name():
    values = [b'{"features":{"%b":{"$oid":"5f"},"n":1}}' % name for name in (b"_id", b"$oid")]
    assert_read_alike(trees(), [([0, 0], values)])


def test_a_place_in_an_array_may_be_named_with_a_leading_zero():
    assert_read_alike(trees(target="a.01"), [([0], [b'{"a":[1,2,3]}'])])


@pytest.mark.parametrize(
    ("make_ingest", "usual", "strange"),
    [
        (points(("e.0", "e.1"), id_field="id"), [0.5] * 30, list(UNAVAILABLE.encode())),
        (trees(target="y", ignore="e.2*"), [0.5] * 30, list(UNAVAILABLE.encode())),
        (points(id_field="id", ignore="e.0"), ["x"], [UNAVAILABLE]),
        (points(id_field="e.id"), {"$oid": "5f"}, {"$oid": []}),
    ],
)
def test_a_field_that_is_left_out_still_tells_what_its_parent_is(make_ingest, usual, strange):
    values = [orjson.dumps({"n": 1, "e": each}) for each in (usual, strange)]
    assert scanned(BatchReader(make_ingest().reader), values).is_odd.tolist() == [False, True]
    assert_read_alike(make_ingest, [([0, 0], values)])


@pytest.mark.slow
def test_records_past_the_limits_on_a_row_are_refused_as_they_are_alone():
    rows = [{"a": "x" * 900_000}, {"n" * 50_000: [0] * 20}, [0] * (MAX_FEATURES + 1), {"late": 1}]
    values = [orjson.dumps({"features": each}) for each in rows]
    assert_read_alike(trees(), [([0] * len(values), values)])


@pytest.mark.slow
def test_long_integers_count_towards_the_size_of_a_row():
    value = orjson.dumps({"a": [2**53] * 15_000 + [0] * 4_990})
    [refusal] = outcomes_of(trees(target="y")(), [0], [value])
    assert isinstance(refusal, RejectedRecord)


def _spellings_of_numbers(rng):
    """Some as programs print them, and some at or beside a tie between two floats."""
    number = rng.uniform(-10, 10) * 10.0 ** rng.randrange(-90, 90)
    yield from (repr(number), f"{number:.{rng.randrange(22)}e}", repr(rng.gauss()))
    yield repr(struct.unpack("d", struct.pack("Q", rng.getrandbits(62)))[0])
    yield f"{rng.random() / 10 ** rng.randrange(9):.{rng.randrange(1, 26)}f}"
    tie = (Decimal(number) + Decimal(math.nextafter(number, math.inf))) / 2
    yield f"{tie:.{rng.randrange(15, 20)}e}"
    yield f"{(2 * rng.randrange(2**52, 2**53) + 1) << rng.randrange(8)}e0"
    yield f"{rng.randrange(2**52, 2**53)}.5"


def test_numbers_round_as_orjson_s_do(request):
    rng, rounds = random.Random(0), 100_000 if request.config.getoption("--long") else 4_000
    texts = [each for _ in range(rounds) for each in _spellings_of_numbers(rng)]
    batch = scanned(
        BatchReader(trees()().reader), [b'{"features":{"n":%b}}' % each.encode() for each in texts]
    )
    assert not batch.is_odd.any()
    expected = np.array(orjson.loads(f"[{','.join(texts)}]")) + 0.0
    assert batch.block({}).cell_number.tobytes() == expected.tobytes()


@pytest.mark.own_kernels
@pytest.mark.long
def test_the_kernels_stay_within_their_arrays(tmp_path):
    script = """
from tests.records.test_json_batches import STREAMS, assert_any_records_read_alike
for name in STREAMS:
    assert_any_records_read_alike(name, range(20))
"""
    checking = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT, env=checking)


READINGS = [
    (event, {}),
    (event, {"target": "a", "id": "id", "weight": "w", "is_regression": True}),
    (event, {"target": "b", "labelled": False, "keep_ids": True, "possible_codes": ("a",)}),
    (point, {"labelled": False, "as_points": True}),
    (flat, {"target": "y", "id": "order.id", "weight": "w", "ignore": ("note",)}),
    (flat, {"labelled": False}),
]


def _file_outcome(reading):
    try:
        file = RowFile(reading)
        rows = [(rows_in(each), list(file.reader.lines)) for each in file.blocks_as_read()]
        return rows, file.columns, file.reader.features, file.warnings
    except RiparianError as error:
        return str(error)


@pytest.mark.slow
@pytest.mark.parametrize(("usual", "options"), READINGS)
def test_any_file_reads_as_its_lines_do_one_by_one(usual, options, tmp_path, request):
    reading, scan = Reading(tmp_path / "rows.jsonl", **options), BatchReader.scan

    def with_all_odd(*arguments):
        (batch := scan(*arguments)).is_odd[:] = True
        return batch

    for seed in range(30 if request.config.getoption("--long") else 2):
        rng = random.Random(seed)
        lines = [json.dumps(usual(rng) | {"w": 1}).encode(), b" ", *random_records(rng, usual, 40)]
        while True:  # Each line that is refused is taken out, until the file is read.
            reading.path.write_bytes(b"\n".join(lines))
            with patch.object(BatchReader, "scan", with_all_odd):
                expected = _file_outcome(reading)
            assert _file_outcome(reading) == expected
            if type(expected) is not str:
                break
            del lines[int(expected.partition(", line ")[2].partition(":")[0]) - 1]
