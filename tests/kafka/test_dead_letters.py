import asyncio
import io
import json
import time

import pytest

from streams.base.errors import RiparianError
from streams.events.public import DeadLetter
from tests.support.commands import error_of, output_of, riparian
from topologies.commands.cli import cli
from topologies.kafka.outbox import rows_by_partition

ESCAPE, ESCAPED = "\x1b[2J\x9b\n", r"\x1b[2J\x9b\n"
KEYS = [b"k", b"k", None, b"\xff\0", b"k", None, b"k"]


def letter(seq, kind):
    event = DeadLetter(
        seq=seq,
        kind=kind,
        reason=f"at {seq}{ESCAPE}",
        topic="orders",
        partition=1,
        offset=100 + seq,
        key_base64=None,
        value_base64="",
        value_preview=f"value {seq}{ESCAPE}",
        truncated=False,
    )
    return None, event.model_dump_json().encode()


def test_dead_letters_are_counted_by_kind_across_partitions_and_listed(model):
    where = {"broker": model.broker, "model": model.name}
    assert "There is no topic" in error_of("dead-letters", **where)
    model.create_topics(**{"dead-letters": 2})
    model.produce([letter(0, "rare"), letter(2, "common"), letter(4, "common")], "dead-letters")
    model.produce([letter(1, "common"), letter(3, "common")], "dead-letters", partition=1)

    summary = json.loads(output_of("dead-letters", "--json", **where))
    assert [(k["kind"], k["count"], k["first"], k["last"]) for k in summary["kinds"]] == [
        ("common", 4, "orders:1:101", "orders:1:104"),
        ("rare", 1, "orders:1:100", "orders:1:100"),
    ]
    assert output_of("dead-letters", "--kind", "common", "--limit", 2, **where).splitlines() == [
        f"orders:1:10{seq}\tat {seq}{ESCAPED}\tvalue {seq}{ESCAPED}" for seq in (2, 4)
    ]

    model.produce([(None, b"hello")], "dead-letters")
    result = riparian("dead-letters", **where)
    assert "has 5 dead letters" in result.stdout
    assert f"value 1{ESCAPED}" in result.stdout
    assert result.stdout.replace("\n", "").isprintable()
    assert "not dead letters: 1." in result.stderr


def test_refused_records_are_replayed_once_and_their_predictions_fit_a_pipeline(
    model, monkeypatch, capsys
):
    def order(row, **fields):
        return {"order": row, "amount": 10 + row, "email": f"{row}@example.com"} | fields

    async def send(values, first_row):
        async with model.producer() as producer:
            for row, value in enumerate(values, first_row):
                headers = [("traceparent", b"trace-%d" % row), ("other", b"")]
                content = value if isinstance(value, bytes) else json.dumps(value).encode()
                await producer.send_and_wait(topic, content, KEYS[row], 1, start_ms + row, headers)

    def replay(*arguments, typed="", **settings):
        """In this process, which saves seconds each time."""
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
            for name, value in (where | settings).items():
                patch.setenv(f"RIPARIAN_{name.upper()}", value)
            cli(["dead-letters", "--replay", *arguments], standalone_mode=False)
        return capsys.readouterr()

    def counts(*arguments, **options):
        said = json.loads(replay("--json", *arguments, **options).out)
        return {name: count for name, count in said.items() if count and name != "topics"}

    where, topic = {"broker": model.broker, "model": model.name}, f"{model.name}.instances"
    start_ms = int(1_000 * time.time()) - 60_000
    model.create_topics(instances=2, predictions=3)
    # Orders 0 and 1 will expire. A dead letter lacks the email, and so is not the whole record.
    values = [order(0), {"order": 1, "amount": 11}, order(2), order(3), order(4), b"order 5"]
    asyncio.run(send(values, 0))
    first = model.start_worker(ignore="email")
    model.consume(6, "dead-letters", quiet_seconds=0.1)
    assert first.stop() == 0
    model.delete_records("instances", 2, partition=1)
    fixed = {"id_field": "order", "ignore": "email"}
    model.start_worker(pass_through="email", output_key="input", **fixed)

    gone = {"expired": 1, "incomplete": 1}
    assert counts("--yes") == gone | {"refused_again": 4}
    said = replay("--dry-run", **fixed)
    assert said.out == "Nothing was sent.\n"
    assert f"3 records to send to {topic}\nAny consumer of {topic}" in said.err
    assert f"first: {topic}:1:5  not JSON" in said.err
    with pytest.raises(RiparianError, match="Nothing was sent"):
        replay(typed="n\n", **fixed)
    assert model.span("instances", 1) == (2, 6)

    assert replay("--limit", "1", typed="y\n", **fixed).out == "Sent 1 record.\n"
    chosen = ("--kind", "no_features", "--yes")
    assert counts(*chosen, **fixed) == gone | {"sent": 2, "sent_before": 1}
    assert counts(*chosen, "--expired", **fixed) == {"sent": 1, "sent_before": 3, "incomplete": 1}

    letter = json.loads(output_of("dead-letters", "--kind", "not_json", "--json", **where))
    mended = json.dumps(letter | {"value": order(5, email=[10**400])}) + "\n"
    for line, problem in [
        (letter | {"valeu": {}}, 'line 2: "valeu"'),
        (letter | {"topic": f"{model.name}.predictions"}, "does not read"),
    ]:
        with pytest.raises(RiparianError, match=problem):
            replay("-", "--yes", typed=mended + json.dumps(line), **fixed)
    assert counts("-", "--yes", typed=2 * mended, **fixed) == {"sent": 1}
    assert counts("--yes", "--expired", **fixed) == {"sent_before": 5, "incomplete": 1}

    copy = model.consume(9, "instances", 2, 0.1)[4]
    assert (copy.offset, copy.value) == (6, json.dumps(order(2)).encode())
    assert [name for name, _ in copy.headers] == ["traceparent", "other", "riparian.replay_of"]

    # A replay of the log keeps the keys and partitions of the first run, under any setting.
    model.consume(5, partitions=3, quiet_seconds=0.1)
    model.workers[-1].kill()
    model.start_worker(**fixed)
    asyncio.run(send([order(6)], 6))
    records = model.consume(6, partitions=3, quiet_seconds=0.3)
    records.sort(key=lambda each: json.loads(each.value)["seq"])
    events = [json.loads(each.value) for each in records]
    assert [(e["id"], e["event_time_ms"] - start_ms, e.get("pass_through")) for e in events] == [
        *((row, row, {"email": f"{row}@example.com"}) for row in (2, 3, 4)),
        (1, 1, {"email": None}),
        (5, 5, {"email": [10**400]}),
        (6, 6, None),
    ]
    assert [each.key for each in records] == [None, b"\xff\0", b"k", b"k", None, b"6"]
    for record, event in zip(records, events, strict=True):
        assert [record.partition] == [*rows_by_partition([record.key or b"%d" % event["id"]], 3)]
        headers = dict(record.headers)
        assert headers.pop("riparian.model", model.name.encode()) == model.name.encode()
        assert headers == ({} if event["id"] == 1 else {"traceparent": b"trace-%d" % event["id"]})
    assert dict(records[-1].headers).keys() == {"traceparent", "riparian.model"}
