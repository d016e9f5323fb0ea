import json

from streams.events.public import DeadLetter
from tests.support.commands import error_of, output_of, riparian

ESCAPE, ESCAPED = "\x1b[2J\x9b\n", r"\x1b[2J\x9b\n"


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
