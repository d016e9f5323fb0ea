"""Debezium's and MongoDB's spellings of a row give what the plain row would."""

import base64
import json
import random

import pytest

from streams.events.codec import decode
from streams.records.ingest import FEWEST_RECORDS
from tests.records.test_records import ingested, report_of, understood_as
from tests.support.runs import Record, ingest_all
from tests.support.shapes import as_debezium, as_flat, outputs_of

OID = "596e275826f08b2730779e1f"
UNAVAILABLE = "__debezium_unavailable_value"
NOON = "2026-01-31T12:00:00+00:00"
UUID, UUID_BASE64 = "73ffd264-44b3-4c69-90e8-e7d1dfc035d4", "c//SZESzTGmQ6OfR38A11A=="


def from_mongo(after=None, op="c", changed=None, before=None):
    event = json.loads(as_debezium(after and json.dumps(after), op, before and json.dumps(before)))
    if changed is not None:
        event["updateDescription"] = {"removedFields": None, "updatedFields": json.dumps(changed)}
    return as_flat(event)


def mongo_key(id_):
    return as_flat({"id": json.dumps(id_)})


def with_own_scale(unscaled, scale):
    content = unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)
    return {"scale": scale, "value": base64.b64encode(content).decode()}


def rows_of(values, batch_size, **fields):
    records = [Record(offset, None, as_flat(value)) for offset, value in enumerate(values)]
    return [
        json.loads(row)
        for start in range(0, len(records), batch_size)
        for event in ingest_all(records[start : start + batch_size], **fields)
        for row in decode(event).to_json()
    ]


@pytest.mark.parametrize(
    ("wrapped", "plain"),
    [
        ({"$numberLong": "-7"}, -7),
        ({"$numberInt": "7"}, 7),
        ({"$numberDouble": "1.5E3"}, 1500),
        ({"$numberDouble": "-Infinity"}, None),
        ({"$numberDecimal": "12.50"}, 12.5),
        ({"$numberDecimal": "NaN"}, None),
        ({"$oid": OID}, OID),
        ({"$date": 1769860800000}, NOON),
        ({"$date": {"$numberLong": "1769860800000"}}, NOON),
        ({"$date": NOON}, NOON),
        ({"$date": {"$numberLong": str(2**63 - 1)}}, None),
        ({"$timestamp": {"t": 1769860800, "i": 3}}, NOON),
        ({"$binary": "a2Fma2E=", "$type": "00"}, "a2Fma2E="),
        ({"$binary": UUID_BASE64, "$type": "04"}, UUID),
        ({"$binary": {"base64": UUID_BASE64, "subType": "4"}}, UUID),
        ({"$regex": "^a", "$options": "i"}, "^a"),
        ({"$symbol": "s"}, "s"),
        ({"$undefined": True}, None),
        ({"$minKey": 1}, None),
        (with_own_scale(1250, 2), 12.5),
        (with_own_scale(-500, 3), -0.5),
        (UNAVAILABLE, None),
        (base64.b64encode(UNAVAILABLE.encode()).decode(), None),
        (UNAVAILABLE.encode().hex(), None),
        ([UNAVAILABLE], None),
        (list(UNAVAILABLE.encode()), None),
        (list(map(float, UNAVAILABLE.encode())), None),
        (["b68a35a7-17ad-35b3-af2a-ae46edb4545a"], None),
        ({UNAVAILABLE: UNAVAILABLE}, None),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_wrapped_value_is_the_plain_one_as_a_feature_and_as_a_label(wrapped, plain):
    def row(value):
        return {"k": 1, "x": value, "in": {"side": value}, "n": 2, "y": value}

    fields = {"id_field": "k", "target": "y"}
    meant = understood_as(row(plain), **fields)
    assert understood_as(from_mongo(row(wrapped)), **fields) == meant
    for batch_size in (1, FEWEST_RECORDS):
        assert rows_of([row(wrapped)] * FEWEST_RECORDS, batch_size, **fields)[-1] == meant


@pytest.mark.parametrize(
    "value",
    [
        {"scale": 5, "value": "high"},
        {"scale": 2, "value": "1250"},
        {"scale": 5, "value": 3},
        {"scale": "C", "value": "BOI="},
        {"$numberLong": "many"},
        {"$date": NOON, "by": "me"},
    ],
)
def test_an_object_that_only_resembles_a_wrapped_value_keeps_its_fields(value):
    assert list(understood_as({"x": value}, target="y")["features"]) == [f"x.{k}" for k in value]


def test_in_a_change_event_every_decimal_with_its_own_scale_is_a_number():
    row = {"x": {"scale": 2, "value": "high"}}
    for record in (as_debezium(row), row | {"__op": "c"}):
        assert understood_as(record, target="y")["features"] == {"x": -79851.19}


@pytest.mark.parametrize(
    ("key", "id_"),
    [
        (mongo_key({"$oid": OID}), OID),
        (mongo_key({"$numberLong": str(2**62 + 1)}), 2**62 + 1),
        (mongo_key("a1"), "a1"),
        (mongo_key({"n": {"$numberLong": "3"}, "shop": "s"}), '{"n":3,"shop":"s"}'),
        (as_flat({"id": "{a1}"}), "{a1}"),
        (as_flat({"_id": {"$oid": OID}}), OID),
        (as_flat({"$numberLong": "12"}), 12),
        (as_flat({"ID": with_own_scale(12, 0)}), 12),
    ],
)
def test_a_key_that_stands_in_for_the_id_field_is_read_as_that_would_be(key, id_):
    assert understood_as({"x": 1}, key, id_field="_id")["id"] == id_


@pytest.mark.parametrize("id_", [{"$oid": OID}, "a1"])
def test_with_no_id_field_mongos_key_keeps_the_spelling_that_waiting_rows_have(id_):
    assert understood_as({"x": 1}, mongo_key(id_), target="y")["id"] == json.dumps(id_)


@pytest.mark.parametrize(
    "fields", [{"id_field": "_id"}, {"id_field": "_id.$oid"}, {"ignore": "_id.$oid"}]
)
@pytest.mark.parametrize("changed", [{"pay.state": "paid"}, {"pay": {"state": "paid"}}])
def test_mongos_updated_fields_are_the_label_of_the_insert(fields, changed):
    fields, key = fields | {"target": "pay.state"}, mongo_key({"$oid": OID})
    insert = from_mongo({"_id": {"$oid": OID}, "n": {"$numberLong": "3"}})
    assert understood_as(insert, key, **fields)["features"] == {"n": 3}
    updates = [from_mongo(op="u", changed=each) for each in ({"n": 4}, {}, changed)]
    report = report_of(outputs_of([insert, *updates], [key] * 4, **fields))
    assert (report.rows_predicted, report.matched, report.skipped) == (1, 1, 2)


def test_updated_fields_take_another_id_from_the_image_before_or_say_what_to_set():
    fields, key = {"id_field": "order", "target": "y"}, mongo_key({"$oid": OID})
    update = from_mongo(op="u", changed={"y": "b"}, before={"order": 7, "y": "a"})
    assert understood_as(update, key, **fields) == {"id": 7, "features": {}, "label": "b"}
    letter = ingested(from_mongo(op="u", changed={"y": "b"}), key, **fields)
    assert (letter.kind, "capture.mode" in letter.reason) == ("bad_id", True)


def test_an_update_whose_target_is_unavailable_sets_no_label():
    rows = [as_debezium({"k": 1, "x": 1}), as_debezium({"k": 1, "y": UNAVAILABLE}, "u")]
    report = report_of(outputs_of(rows, id_field="k", target="y"))
    assert (report.matched, report.skipped) == (0, 1)


@pytest.mark.parametrize(
    "added",
    [
        {"__source_lsn": 5, "__source_table": "t"},
        {"__source_anything": 5},
        {"__table": "t", "__ts_ms": 5},
        {"__transaction_id": "7:1"},
        {"__op": "r", "__source_txId": 5, "__RENAMED": 6},
        {"__deleted": "false", "__collection": "c"},
    ],
)
@pytest.mark.parametrize("batch_size", [1, FEWEST_RECORDS])
def test_fields_that_debezium_adds_are_no_features(added, batch_size):
    rows = rows_of([{"a__b": 1} | added] * FEWEST_RECORDS, batch_size, target="y")
    assert rows[-1]["features"] == {"a__b": 1}


def test_a_users_own_field_may_start_with_two_underscores():
    assert understood_as({"__typename": "Cat"}, target="y")["features"] == {"__typename": "Cat"}
    assert understood_as({"__y": "a", "x": 1, "__op": "c"}, target="__y")["label"] == "a"


@pytest.mark.parametrize("seed", range(20))
def test_a_batch_reads_as_its_records_do_one_by_one(seed):
    rng = random.Random(seed)
    choices = {
        "__v": [1],
        "__table": ["t", None],
        "a": [{"$oid": OID}, {"$oid": None}],
        "b": [{"$oid": OID}, {"other": "o"}],
        "c": [with_own_scale(1250, 2), {"scale": 5, "value": "high"}],
        "d": [{"$numberLong": "3"}],
        "y": ["paid", UNAVAILABLE],
    }
    names = rng.sample(sorted(choices), 2)
    values = [
        {"k": row}
        | {name: rng.choice(choices[name]) for name in names if rng.random() < 0.9 or name == "a"}
        for row in range(2 * FEWEST_RECORDS)
    ]
    fields = {"id_field": "k", "target": "y"}
    assert rows_of(values, len(values), **fields) == rows_of(values, 1, **fields)
