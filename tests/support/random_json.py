"""Seeded streams of JSON records, mostly of a few shapes, with every kind of oddity among them."""

import json

from streams.values.wrapped_values import UNAVAILABLE

_KEYS = [
    *("id", "label", "weight", "features", "replaces", "a", "b", "y", "w", "note", "order", "0"),
    *("order.id", "a.0", "", "café", "a key that is longer than two words", "$oid", "$date"),
    *("scale", "value", "op", "after", "source", "ts_ms", "schema", "payload", "__op", "__table"),
    *("__mine", "topic", "partition", "offset"),
]
_PLAIN = [
    "0",
    "1",
    "-3",
    "2.5",
    "1.0",
    "true",
    "false",
    "null",
    '"x"',
    '"y"',
    '" x"',
    '"12"',
    '"c"',
]
_ODD = [
    *("-0", "-0.0", "1e999", "1E-7", "1e200", "NaN", "Infinity", "-Infinity", "Inf", "nul", "01"),
    *("1.", ".5", "-", "+1", "1e", "1x", "0.1234567890123456789012", "9" * 400, "", "1 2", "101"),
    *map(str, (2**53, 2**63, -(2**63) - 1, 2**70)),
    *('""', '"n/a"', '" 7 "', '"007"', '"NA"', '"true"', f'"{2**60}"', '"é"', '"e\\u0301"'),
    *('"\\ud800"', '"caf\udce9"', '"a\tb"', '"a\\"b\\\\"', '"\\q"', '"open', f'"{"x" * 1_001}"'),
    *("{}", "[ ]", "[1,]", "[1}", '{"a" 1}', '{"a":1,}', '{"a":1,"a":2}', '{"a":1,"\\u0061":2}'),
    *('{"$oid":"5f"}', '{"$numberLong":"5"}', '{"scale":2,"value":"MDk="}', "[" * 70 + "]" * 70),
    *map(json.dumps, ([UNAVAILABLE], list(UNAVAILABLE.encode()), list(range(28)))),
]
_ODD_RECORDS = [b"", b"{}", b"[]", b"7", b"\0{}", b'{"features": {}', b'{"features": null}']


class _Spelled(str):
    pass


def random_records(rng, usual, count, spaces=("", " ")):
    """`usual` gives the fields of a record that the stream's reader can use."""
    extras = [[_extra(rng) for _ in range(rng.randrange(4))] for _ in range(3)]
    records = []
    for _ in range(count):
        record = usual(rng)
        for place, key, value in [*rng.choice(extras), *[_extra(rng)] * (rng.random() < 0.3)]:
            objects = [record, *(each for each in record.values() if type(each) is dict)]
            objects[place % len(objects)][key] = value
        if rng.random() < 0.2:
            del record[rng.choice(list(record))]
        text = _spelled(record, rng, rng.choice(spaces)).encode(errors="surrogateescape")
        if rng.random() < 0.05:
            at = rng.randrange(len(text))
            stray = bytes([rng.choice(b' ,:"\\[]{}0e-\x80')])
            broken = [text[:at], text[:at] + stray + text[at + 1 :], text + stray, text * 2]
            text = rng.choice([*broken, rng.choice(_ODD_RECORDS)])
        records.append(text)
    return records


def _extra(rng):
    return rng.randrange(6), rng.choice(_KEYS), _value(rng)


def _value(rng):
    draw = rng.random()
    if draw < 0.15:
        return {rng.choice(_KEYS): _value(rng) for _ in range(rng.randrange(3))}
    if draw < 0.25:
        return [_value(rng) for _ in range(rng.randrange(3))]
    return _Spelled(rng.choice(_PLAIN if draw < 0.75 else _ODD))


def _spelled(value, rng, space):
    if type(value) is dict:
        items = [
            f"{json.dumps(key, ensure_ascii=not space)}{space}:{space}{_spelled(each, rng, space)}"
            for key, each in value.items()
        ]
        if rng.random() < 0.1:
            rng.shuffle(items)
        return f"{{{space}{f',{space}'.join(items)}}}{space}"
    if type(value) is list:
        return f"[{','.join(_spelled(each, rng, space) for each in value)}{space}]"
    return value if type(value) is _Spelled else json.dumps(value)


def rows_in(block):
    """All that a block says of each row, whatever the numbering of its tables."""
    cells = [
        (block.names[feature], block.texts[feature], number.hex())
        for feature, number in zip(block.cell_feature, block.cell_number.tolist(), strict=True)
    ]
    assert len(set(zip(block.names, block.texts, strict=True))) == len(block.names)
    assert len(set(block.cell_feature)) == len(block.names)
    labels = [*block.labels, None]
    return [
        (
            int(block.offsets[row]),
            repr(block.ids[row]),
            repr(labels[block.row_label[row]]).replace("-0.0", "0.0"),
            cells[block.row_starts[row] : block.row_starts[row + 1]],
            1.0 if block.weights is None else block.weights[row],
            block.replaces is not None and bool(block.replaces[row]),
            block.arrivals is not None and block.arrivals[row].item(),
            tuple(block.carried[row]) if block.carried else (None, None, None),
        )
        for row in range(block.rows)
    ]


def event(rng):
    features = {"a": rng.choice([1, rng.random(), None]), "card": {"n": 2}, "b": rng.choice("pq?")}
    return {"id": rng.randrange(99), "features": features, "label": rng.choice([1, 2.5, "3", None])}


def flat(rng):
    order = {"id": f"o{rng.randrange(99)}", "total": rng.gauss()}
    return {"w": rng.choice([1, 2.5, None]), "order": order, "a": [1, 2], "note": "hi", "y": 3}


def late(rng):
    return {"id": 5, "label": rng.randrange(2), "replaces": rng.choice([True, False, None])}
