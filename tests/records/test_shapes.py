"""A batch that is read at once gives what its records give one by one."""

import json
import random

import numpy as np
import pytest

from streams.events.codec import decode
from streams.events.rows import NO_LABEL, RejectedRecord
from streams.records.ingest import Ingest
from streams.records.reader import RecordReader
from streams.records.settings import FieldSettings
from streams.records.shapes import ShapeReader
from tests.support.runs import Record

ROWS = 40
FLAT = {"id_field": "order.id", "target": "status", "weight_field": "w", "ignore": "note"}
ODD_VALUES = [
    *("null", "true", "0", "-1", "1.0", "1e999", "NaN", str(2**63), str(2**70), "[1]", "{}"),
    *("Inf", "-Inf", "-NaN", "-0", "-0.0", "9" * 400, '"caf\udce9"'),
    *('""', '"n/a"', '" 7 "', '"e\\u0301"', '"\\ud800"', json.dumps("x" * 1_001), '{"a": 1}'),
]
ODD_RECORDS = [None, b"", b"{}", b"{}{}", b"[]", b'{"features": {}', b'{"features": null}', b"\0{}"]


def event(rng, row):
    features = {"n": rng.choice([1, 0.5, None]), "t": rng.choice(["a", " b", "2", "?"])}
    features |= {"on": rng.random() < 0.5, "never": None, "card": {"age": row, "none": {}}}
    features.pop(rng.choice(["n", "t", "absent"]), None)
    return {"id": row, "features": features, "label": rng.choice(["x", "y", "", None])}


def flat(rng, row):
    order = {"id": f"o{row}", "total": rng.random()}
    return {"w": rng.choice([1, 2.5, None]), "order": order, "note": "hi", "status": row % 3}


def keyed(rng, row):
    return {"features": {"n": rng.random()}, "label": rng.choice([1, 2.5]), "weight": 1}


def late(rng, row):
    return {"id": row, "label": rng.random() < 0.5, "replaces": rng.choice([True, False, None])}


SHAPES = [(event, {}, False, 0), (flat, FLAT, False, 0), (keyed, {}, True, 0), (late, {}, False, 1)]


def values_of(make, rng):
    return [json.dumps(make(rng, row)).encode() for row in range(ROWS)]


def outcomes_of(ingest, sources, records):
    found = []
    for block in map(decode, ingest.encoded(np.array(sources, np.int32), records)):
        if isinstance(block, RejectedRecord):
            found.append((block.offset, block.reason))
            continue
        for row, line in enumerate(block.to_json()):
            label = None if (code := block.row_label[row]) == NO_LABEL else block.labels[code]
            numbers = block.cell_number[block.row_starts[row] : block.row_starts[row + 1]]
            signs = np.signbit(numbers).sum()
            kinds = type(block.ids[row]), ingest.reader.is_regression or type(label), signs
            found.append((block.offsets[row], json.loads(line), kinds, block.arrivals[row].item()))
    return found


def assert_read_alike(batches, sources, fields, is_regression):
    ingest, other = (Ingest("in", "late", is_regression, FieldSettings(**fields)) for _ in "12")
    for values in batches:
        records = [Record(at, b"k%d" % at, value, at) for at, value in enumerate(values)]
        singly = [outcomes_of(other, [s], [r])[0] for s, r in zip(sources, records, strict=True)]
        assert sorted(outcomes_of(ingest, sources, records), key=lambda each: each[0]) == singly


@pytest.mark.parametrize(("make", "fields", "is_regression", "source"), SHAPES)
def test_usual_records_are_read_at_once(make, fields, is_regression, source):
    values, settings = values_of(make, random.Random(0)), FieldSettings(**fields)
    reader = ShapeReader(RecordReader(settings, settings.is_flat, is_regression), source == 1)
    assert reader.block_of(values).rows == ROWS
    assert_read_alike([values], [source] * ROWS, fields, is_regression)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "fields", "is_regression", "source"), SHAPES)
def test_an_odd_value_in_any_field_reads_as_it_does_alone(make, fields, is_regression, source):
    rng = random.Random(1)
    usual, record = values_of(make, rng), make(rng, 7)
    inner = [(each, name) for each in record.values() if type(each) is dict for name in each]
    odd = list(ODD_RECORDS)
    for parent, name in [(record, name) for name in record] + inner:
        kept, parent[name] = parent[name], "@"
        texts = [json.dumps(record).replace('"@"', value) for value in ODD_VALUES]
        odd += [text.encode(errors="surrogateescape") for text in texts]
        parent[name] = kept
    for value in odd:
        # First against a shape that is known, and then as part of the one that is learned.
        mixed = [*usual[:-1], value]
        assert_read_alike([usual, mixed, mixed], [source] * ROWS, fields, is_regression)


def test_an_object_that_spans_two_records_does_not_make_up_for_two_in_one():
    usual = values_of(event, random.Random(2))
    odd = [b'{"id": 1, "features": {"n": 1}', b"}", usual[0] + usual[1], *usual[3:]]
    assert_read_alike([usual, odd], [0] * ROWS, {}, False)


@pytest.mark.parametrize("extra", [{"__op": "u"}, {"__deleted": "true"}, {"order.id": "other"}])
def test_fields_whose_meaning_depends_on_values_are_read_one_by_one(extra):
    rng = random.Random(3)
    records = [flat(rng, row) | extra for row in range(ROWS)]
    del records[5]["order"]["id"]
    assert_read_alike([[json.dumps(each).encode() for each in records]], [0] * ROWS, FLAT, False)


def test_instances_and_labels_keep_their_order():
    rng = random.Random(4)
    sources = [rng.randrange(4) for _ in range(ROWS)]
    values = [json.dumps((event, late)[s % 2](rng, row)).encode() for row, s in enumerate(sources)]
    assert_read_alike([values], sources, {}, False)
