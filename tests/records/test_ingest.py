import base64
import json

import pytest

from streams.base.limits import (
    MAX_BLOCK_BYTES,
    MAX_FEATURES,
    MAX_LABEL_BYTES,
    MAX_RECORD_BYTES,
    MAX_ROW_BYTES,
)
from streams.events.codec import decode
from streams.events.reordering import joined
from streams.events.rows import EXAMPLE, LABEL, Tick, source_of
from streams.model.aggregator import Aggregator
from streams.trees.settings import LearnerSettings
from streams.values.labels import class_name
from tests.support.runs import Record, ingest_all, lines_of

MESSAGE_BYTES = 1_000_000


def encoded(*values, key=None, topic="instances"):
    values = [value.encode() if isinstance(value, str) else value for value in values]
    records = [Record(offset, key, value) for offset, value in enumerate(values, 5)]
    return ingest_all(records, source_of(3, topic == "labels"))


def ingested(*values, **options):
    return [decode(event) for event in encoded(*values, **options)]


def understood_as(value, key=None):
    [block] = ingested(value, key=key)
    return json.loads(block.to_json()[0])


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ("0.7", 0.7),
        ('" 0.7 "', 0.7),
        ('"-1e3"', "-1e3"),  # It keeps its spelling until the aggregator knows if it is a code.
        ("true", 1),
        ('"FALSE"', 0),
        ('" north "', "north"),
        ('"e\\u0301"', "\u00e9"),
        ('"1_000"', "1_000"),
        *((gap, None) for gap in ("null", "NaN", "-Infinity", "1e999", '""', '"N/A"', '"?"')),
    ],
)
@pytest.mark.parametrize("width", [1, 300])  # Few cells are packed by another route than many.
def test_cells_are_numbers_texts_or_missing(sent, meant, width):
    others = {f"y{index}": 2 for index in range(width)}
    value = f'{{"features": {{"x": {sent}, {json.dumps(others)[1:]}}}'
    assert understood_as(value)["features"] == (others if meant is None else others | {"x": meant})


@pytest.mark.parametrize(
    ("value", "key", "id_"),
    [
        ('{"id": 0, "features": {}}', b"k", 0),
        ('{"id": 9007199254740993, "features": {}}', None, 9007199254740993),
        ('{"id": null, "features": {}}', b"k", "k"),
        ('{"features": {}}', b"\xff", "\\xff"),
        ('{"features": {}}', None, "3:5"),
    ],
)
def test_id_is_the_field_then_the_key_then_the_position(value, key, id_):
    assert understood_as(value, key)["id"] == id_


@pytest.mark.parametrize(
    ("label", "meant"),
    [
        ("0", 0),
        ("false", False),
        ('"NA"', "NA"),
        *((gap, None) for gap in ("null", '""', "NaN", '"?"', '"#N/A"')),
    ],
)
def test_which_labels_count(label, meant):
    assert repr(understood_as(f'{{"features": {{}}, "label": {label}}}').get("label")) == repr(
        meant
    )


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "not JSON"),
        (b"\xff\x00", "not JSON"),
        (b'{"features": {"x": 1', "not JSON"),
        (b"[" * 100_000, "nested over 64 deep"),
        (b'{"features": %b1%b}' % (b"[" * 65, b"]" * 65), "nested over 64 deep"),
        (b"\x00\x00\x00\x00\x01\x02", "setting schema_registry"),
        (b"[1, 2]", "not an object"),
        (b'{"amount": 3}', 'no "features" field'),
        (b'{"features": 3}', '"features" is not an object'),
        (b'{"features": {"a": {"b": 3}, "a.b": 4}}', "two values are named 'a.b'"),
        (b'{"features": {"%b": %b}}' % (b"n" * 100_000, str([1] * 9_000).encode()), "take over"),
        (b'{"features": {"%b": %b}}' % (b"n" * 100, str([1] * 9_000).encode()), "take over"),
        (b'{"features": %b}' % str([1] * (MAX_FEATURES + 1)).encode(), "more than"),
        (b'{"features": {}, "label": [1]}', "label is not a scalar"),
        (b'{"features": {}, "label": 1' + b"0" * 30 + b"}", "label is a number beyond 64 bits"),
        (b'{"features": {}, "label": "' + b"x" * 201 + b'"}', "label is longer"),
        *(
            (b'{"features": {}, "weight": %b}' % weight, "weight is not a number from 0")
            for weight in (b"-1", b"NaN", b"1e13", b'"heavy"', b"[1]")
        ),
        (b'{"features": {}, "id": true}', "id is not a string"),
        (b'{"features": {}, "id": 1' + b"0" * 30 + b"}", "id is a number beyond 64 bits"),
        (b'{"features": {}, "id": "' + b"x" * 1_001 + b'"}', "id is longer"),
        (json.dumps({"features": dict.fromkeys(range(MAX_FEATURES + 1), 1)}).encode(), "more than"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_an_unusable_record_is_rejected_with_its_bytes_position_and_reason(value, reason):
    good = '{"features": {"x": 1}}'
    rejected, block = ingested(good, value, good, key=b"k")
    assert reason in rejected.reason
    assert (rejected.topic, rejected.partition, rejected.offset) == ("m.instances", 3, 6)
    assert base64.b64decode(rejected.value_base64) == value
    assert (base64.b64decode(rejected.key_base64), rejected.truncated) == (b"k", False)
    assert block.offsets.tolist() == [5, 7]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b'{"id": 1}', "no label"),
        (b'{"id": 1, "label": ""}', "no label"),
        (b'{"label": "ok"}', 'no "id", no key and no "features"'),
        (b'{"id": 1, "label": "ok", "features": 3}', '"features" is not an object'),
        (b'{"label": "ok", "replaces": true}', 'no "id", no key and no "features"'),
        (b'{"id": 1, "label": "ok", "replaces": 1}', '"replaces" is not true or false'),
        (b'{"id": 1, "label": "ok", "replaces": "true"}', '"replaces" is not true or false'),
    ],
)
def test_an_unusable_label_is_rejected_under_its_own_topic(value, reason):
    [rejected] = ingested(value, topic="labels")
    assert (rejected.topic, rejected.partition) == ("m.labels", 3)
    assert reason in rejected.reason


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"\x01" * (MAX_RECORD_BYTES + 1), "larger than"),
        (b'{"features": {"text": "%b"}}' % (b"x" * MAX_ROW_BYTES), "take over"),
    ],
    ids=["record", "row"],
)
def test_a_huge_record_gives_a_dead_letter_that_fits_and_comes_out_once(value, reason):
    [rejected] = ingested(value, key=b"\x01" * 100_000)
    assert (rejected.kind, reason in rejected.reason) == ("too_large", True)
    aggregator = Aggregator(LearnerSettings(), 1)
    [letter] = aggregator.process(rejected)
    assert letter.truncated
    assert len(letter.model_dump_json()) < MESSAGE_BYTES
    assert list(aggregator.process(rejected)) == []


@pytest.mark.parametrize("copies", [1, 20])  # Many are read at once.
@pytest.mark.parametrize(
    ("label", "fields", "kind"),
    [
        ('{"id": 1, "label": "a"%s}', {}, LABEL),
        ('{"id": 1, "label": "a", "features": {"x": 1}%s}', {}, EXAMPLE),
        ('{"order": 1, "status": "a"%s}', {"id_field": "order", "target": "status"}, LABEL),
        ('{"schema": null, "payload": {"id": 1, "label": "a"%s}}', {}, LABEL),
    ],
)
def test_a_label_says_whether_it_replaces_an_earlier_one(label, fields, kind, copies):
    ends = [', "replaces": true', ', "replaces": false', ', "replaces": null', ""] * copies
    records = [Record(at, None, (label % end).encode()) for at, end in enumerate(ends)]
    [block] = map(decode, ingest_all(records, source_of(0, True), **fields))
    assert block.replaces.tolist() == [True, False, False, False] * copies
    assert set(block.arrivals["kind"]) == {kind}
    [plain] = map(decode, ingest_all(records[1:4], source_of(0, True), **fields))
    assert plain.replaces is None
    assert joined([plain, block.cut(0, 2)]).replaces.tolist() == [False] * 3 + [True, False]


def test_tombstones_are_skipped_and_counted_once():
    [block], aggregator = ingested(None, None, key=b"k"), Aggregator(LearnerSettings(), 1)
    assert [*aggregator.process(block), *aggregator.process(block)] == []
    assert aggregator.has_news
    report, _ = aggregator.process(Tick(report=True))
    assert (report.skipped, report.rows_predicted, report.waiting_rows) == (2, 0, 0)


@pytest.mark.slow
def test_blocks_of_the_widest_rows_fit_a_message():
    rows = [{f"{row}.{i}": f"t{i}" for i in range(MAX_FEATURES - 1_000)} for row in range(6)]
    events = encoded(*(json.dumps({"features": row}, separators=(",", ":")) for row in rows))
    assert max(map(len, events)) <= MAX_BLOCK_BYTES
    lines = [line for event in events for line in decode(event).to_json()]
    assert [json.loads(line)["features"] for line in lines] == rows


def test_a_text_that_normalising_would_triple_still_fits():
    text = "\U0001d160" * 95_000
    [event] = encoded(json.dumps({"features": {"t": text}}, ensure_ascii=False))
    assert len(event) <= MAX_BLOCK_BYTES
    assert len(class_name(text[:50]).encode()) <= MAX_LABEL_BYTES


def test_a_re_created_topic_is_told_from_a_repeat_by_its_timestamps():
    aggregator = Aggregator(LearnerSettings(), 1)

    def outputs_of(count, first_ms):
        values = [b"not JSON", *[b'{"features": {}}'] * count]
        records = [Record(at, None, value, first_ms + at) for at, value in enumerate(values)]
        rejected, rows = map(decode, ingest_all(records))
        return len(list(aggregator.process(rejected))), len(lines_of(aggregator.process(rows)))

    assert outputs_of(10, first_ms=100) == (1, 10)
    assert outputs_of(15, first_ms=100) == (0, 5)
    assert outputs_of(4, first_ms=200) == (1, 4)
    assert outputs_of(20, first_ms=200) == (0, 16)
    assert outputs_of(6, first_ms=10**15) == (1, 6)
    assert outputs_of(3, first_ms=300) == (1, 3)
    assert outputs_of(5, first_ms=300) == (0, 2)
