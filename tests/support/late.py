"""Instances and their late labels, as users' records."""

import json
from typing import NamedTuple

import numpy as np

from streams.events.codec import decode, encode
from streams.events.rows import RowBlock, source_of
from streams.records.ingest import Ingest
from streams.records.routing import Router
from tests.support.runs import Record

INSTANCES, LABELS = source_of(0, False), source_of(0, True)
START_MS = 1_600_000_000_000


class Sent(NamedTuple):
    source: int
    event: dict
    time_ms: int | None = None  # by default a millisecond after the one before

    @property
    def value(self):
        return json.dumps(self.event).encode()


def instance(id_, at=None, features=None, **fields):
    features = {"of": f"#{id_}"} if features is None else features
    return Sent(INSTANCES, {"id": id_, "features": features} | fields, at)


def label(id_, value="yes", at=None, **fields):
    return Sent(LABELS, {"id": id_, "label": value} | fields, at)


def with_labels_late(stream, delay):
    """In the order that `evaluate --label-delay` takes them."""
    events = []
    for row in range(len(stream) + delay):
        if row < len(stream):
            events.append(instance(row, features=stream[row][0]))
        if row >= delay and stream[row - delay][1] is not None:
            events.append(label(row - delay, stream[row - delay][1]))
    return events


def as_records(events):
    """(source, record) pairs, with each source's offsets from 0."""
    pairs, ends, time_ms = [], {}, START_MS
    for each in events:
        time_ms = time_ms + 1 if each.time_ms is None else time_ms
        stamp = time_ms if each.time_ms is None else START_MS + each.time_ms
        ends[each.source] = offset = ends.get(each.source, -1) + 1
        pairs.append((each.source, Record(offset, None, each.value, stamp)))
    return pairs


def dealt_out(events, layout, batch_size=4096, is_regression=False, read_at=None):
    """Each shard's input, as `sequenced` would give it."""
    router, inputs = Router(layout), [[] for _ in range(layout.count)]
    for event in sequenced(events, batch_size, is_regression, read_at=read_at):
        for shard, part in router.split(event) if isinstance(event, RowBlock) else [(0, event)]:
            inputs[shard].append(decode(encode(part)))
    return inputs


def sequenced(events, batch_size=4096, is_regression=False, fields=None, read_at=None):
    """What ingest makes of events that reach it in this order, by its clock at `read_at`."""
    pairs, inputs = as_records(events), []
    ingest = Ingest("m.instances", "m.labels", is_regression, fields)
    now_ms = None if read_at is None else START_MS + read_at
    for start in range(0, len(pairs), batch_size):
        sources, records = zip(*pairs[start : start + batch_size], strict=True)
        inputs += map(decode, ingest.encoded(np.array(sources, np.int32), records, now_ms))
    return inputs
