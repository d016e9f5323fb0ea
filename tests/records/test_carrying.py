"""What an instance's record hands on to its prediction."""

import json
import random

import numpy as np
import pytest

from streams.base.limits import (
    MAX_BLOCK_BYTES,
    MAX_ID_CHARACTERS,
    MAX_KEPT_KEY_BYTES,
    MAX_PASSED_BYTES,
    MAX_ROW_BYTES,
    MAX_TRACE_BYTES,
)
from streams.events.codec import decode
from streams.events.predictions import PredictionBlock
from streams.events.public import Prediction
from streams.events.rows import RejectedRecord
from streams.model.embedded import EmbeddedModel
from streams.records.ingest import Ingest
from streams.records.settings import FieldSettings
from streams.trees.settings import LearnerSettings
from tests.support import shapes
from tests.support.late import START_MS, as_records, with_labels_late
from tests.support.runs import Record, ingest_all

TRACE = ("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")


def predicted(events, **learner):
    """The key, headers and event of each record, and the model."""
    model = EmbeddedModel(LearnerSettings(**learner), 1, threads=False)
    records = []
    for block in model.run(map(decode, events)):
        if isinstance(block, PredictionBlock):
            keys = block.record_keys() or ["its id"] * len(block.ids)
            headers = block.record_headers() or [[]] * len(block.ids)
            for line in (lines := block.to_json()):
                Prediction.model_validate_json(line, strict=True)
            records += zip(keys, headers, map(json.loads, lines), strict=True)
    return records, model


def passed_by(values, **fields):
    records = [Record(at, None, value) for at, value in enumerate(values)]
    [block] = map(decode, ingest_all(records, **fields))
    return [text for text, _, _ in block.carried]


def test_fields_pass_from_under_and_beside_the_features_as_they_came():
    features = {"n": 1, "code": " 007 ", "card": {"no": 2**70, "tags": ["a", 1.0]}, "shop": "in"}
    value = json.dumps({"features": features, "shop": "out", "seq": True, "100%b": [None]})
    names = "n,code,card,card.tags.1,shop,features.shop,seq,100%b,absent,n.absent"
    events = ingest_all([Record(0, None, value.encode())], pass_through=names, ignore="card")
    [(_, _, event)], model = predicted(events)
    expected = {"n": 1, "code": " 007 ", "card": features["card"], "card.tags.1": 1.0}
    expected |= {"shop": "out", "features.shop": "in", "seq": True, "100%b": [None]}
    expected |= {"absent": None, "n.absent": None}
    assert json.dumps(event["pass_through"]) == json.dumps(dict(sorted(expected.items())))
    assert event["seq"] == 0
    assert not any("card" in name for name in model.aggregator.vocabulary.column_names)


def test_fields_pass_out_of_any_envelope():
    [order] = shapes.orders(1)
    wrappers = [shapes.as_flat, shapes.as_connect, shapes.as_debezium_with_schema]
    names = ["amount", "card.country", "order_id", "source.table", "trace"]
    passed = passed_by([each(order) for each in wrappers], pass_through=names, **shapes.FIELDS)
    assert [list(json.loads(text).values()) for text in passed] == [
        [order["amount"], order["card"]["country"], 0, table, order["trace"]]
        for table in (None, None, "orders")
    ]


@pytest.mark.parametrize("names", ["n,t,big,on,never,absent,id", "mixed", "card", "twice"])
def test_a_batch_that_is_read_at_once_passes_what_its_records_do_alone(names, monkeypatch):
    rng, values = random.Random(0), []
    for row in range(40):
        features = {"n": row, "t": rng.choice(['é"\n', " 7", None]), "big": 2**60 + row}
        features |= {"on": row < 9, "never": None, "card": {"age": row}, "twice": 1}
        features["mixed"] = rng.choice([1, 1.0, 0.1, -0.0, 1e15, None])
        event = {"id": row, "features": features, "twice": rng.choice(["beside", None])}
        values.append(json.dumps(event).encode())
    alone = [passed_by([value], pass_through=names)[0] for value in values]
    monkeypatch.delattr(Ingest, "_read_one_by_one")
    assert passed_by(values, pass_through=names) == alone


@pytest.mark.parametrize("batch_size", [7, 4_096])
def test_each_prediction_gets_its_own_among_late_labels_and_none_is_kept(batch_size):
    stream = [({"x": row % 7, "note": f"secret-{row}"}, row % 2) for row in range(150)]
    fields = FieldSettings(pass_through="note", ignore="note", output_key="input")
    pairs, events = [], []
    for source, record in as_records(with_labels_late(stream, 20))[:-10]:
        row = json.loads(record.value)["id"]
        headers = (("other", b"1"), ("X-B3-TraceId", b"secret\xff%d" % row), ("b3", None))
        key = [None, b"", b"secret\0\xff%d" % row][row % 3]
        pairs.append((source, record._replace(key=key, headers=headers * (row % 2))))
    ingest = Ingest("m.instances", "m.labels", False, fields)
    for start in range(0, len(pairs), batch_size):
        sources, records = zip(*pairs[start : start + batch_size], strict=True)
        events += ingest.encoded(np.array(sources, np.int32), records)

    records, model = predicted(events)
    assert [(*rest, e["pass_through"], e["event_time_ms"]) for *rest, e in records] == [
        (each.key, list(each.headers[1:]), {"note": f"secret-{each.offset}"}, each.timestamp)
        for source, each in pairs
        if source == 0
    ]
    assert model.aggregator.join.count("waiting_rows") == 10
    *_, snapshot = model.aggregator.snapshot()
    state = snapshot.state
    arrays = [*state.arrays.values(), *(a for p in state.settled.values() for a in p.values())]
    assert not any(b"secret" in each.tobytes() for each in arrays)
    assert "secret" not in json.dumps(state.facts)


def test_with_no_setting_only_trace_headers_are_carried():
    headers = [(), (("type", b"order"),), (TRACE,)]
    records = [Record(at, b"k", b'{"features": {}}', 5, each) for at, each in enumerate(headers)]
    [block] = map(decode, ingest_all(records[:2]))
    assert block.carried is None
    made, _ = predicted(ingest_all(records))
    assert [each[:2] for each in made] == [("its id", []), ("its id", []), ("its id", [TRACE])]
    assert "pass_through" not in made[2][2]


@pytest.mark.parametrize("others", [0, 30])  # Many are read at once.
@pytest.mark.parametrize(
    ("key", "note", "reason"),
    [
        (b"k", "x" * MAX_PASSED_BYTES, "pass_through names take over 16,000 bytes"),
        (b"k" * (MAX_KEPT_KEY_BYTES + 1), "x", "the key is longer than 2,000 bytes"),
    ],
    ids=["fields", "key"],
)
def test_too_much_to_carry_is_a_dead_letter(key, note, reason, others):
    pairs = [(key, note)] + [(b"k", "x")] * others
    records = [
        Record(at, key, json.dumps({"id": at, "features": {}, "note": note}).encode())
        for at, (key, note) in enumerate(pairs)
    ]
    letter, *blocks = map(decode, ingest_all(records, pass_through="note", output_key="input"))
    assert (letter.offset, letter.kind, reason in letter.reason) == (0, "too_large", True)
    assert sum(len(block.carried) for block in blocks) == others


def test_the_longest_trace_headers_are_left_out_with_a_warning():
    ingest = Ingest("m.instances", "m.labels")
    record = Record(0, None, b'{"features": {}}', 0, (("baggage", b"x" * MAX_TRACE_BYTES), TRACE))
    [(_, headers, _)], _ = predicted(ingest.encoded(np.zeros(1, np.int32), [record]))
    assert headers == [TRACE]
    assert "trace headers take over" in ingest.reader.warnings.take()[0].message


def test_the_largest_row_with_the_most_that_is_carried_fits_a_block():
    event = {"id": "\1" * MAX_ID_CHARACTERS, "note": '"' * (MAX_PASSED_BYTES // 2 - 10)}
    event["features"] = {"t": "x" * (MAX_ROW_BYTES - 100)}
    headers = (("b3", b"\1" * (MAX_TRACE_BYTES - 2)),)
    record = Record(0, b"\1" * MAX_KEPT_KEY_BYTES, json.dumps(event).encode(), 0, headers)
    [encoded] = ingest_all([record], pass_through="note", output_key="input")
    assert not isinstance(decode(encoded), RejectedRecord)
    assert MAX_ROW_BYTES + 90_000 < len(encoded) <= MAX_BLOCK_BYTES


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_event_time_is_the_time_field_or_else_the_timestamp(task):
    times = ["1969-12-31T23:59:59.9985Z", 1_700_000_000, "soon", None]
    stamps = [START_MS, 0, -1, 2**63 - 1]
    records = [
        Record(at, None, json.dumps({"features": {"at": time}, "label": 1}).encode(), stamp)
        for at, (time, stamp) in enumerate(zip(times, stamps, strict=True))
    ]

    def times_with(**learner):
        made, _ = predicted(ingest_all(records), task=task, **learner)
        return [event.get("event_time_ms", "absent") for _, _, event in made]

    assert times_with() == [START_MS, 0, "absent", "absent"]
    assert times_with(time_field="at") == [-2, 1_700_000_000_000, "absent", "absent"]
