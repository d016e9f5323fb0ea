"""Rows on their way to the aggregator. Nothing in a block depends on any earlier block."""

import base64
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
import orjson

from streams.base.arrays import Booleans, Floats, Int32s, Int64s, Records
from streams.base.errors import UnusableRecordError
from streams.events.public import Id, Label, keys_of

Entry = TypeVar("Entry")

NO_LABEL = -1
NO_SLOT = -1
NO_SERIAL = -1
LOST_SERIAL = -2  # the row was predicted, but has stopped waiting
LOST_SLOT = -2  # the row was predicted, but too many others were waiting for that to be kept

# An example is a label with features of its own. A skipped record travels only to be counted once.
INSTANCE, LABEL, EXAMPLE, SKIPPED = range(4)
# Notes of a record that has gone to another shard: an instance; a flat record with a target, which
# may be the update of a row that waits here; and an example, whose instance may wait here.
ELSEWHERE, UPDATE_ELSEWHERE, EXAMPLE_ELSEWHERE = range(4, 7)
MADE_UP_ID = 1  # marks an instance that is named by its offset, which a new topic uses again
AWAY = 2  # marks a label that another shard will count, if it meets no instance
ARRIVAL = np.dtype(
    [
        ("time_ms", "<i8"),
        ("key", "<u8"),  # a hash of the id, or 0 for an example with none
        ("content_key", "<u8"),  # a hash of an example that has an id, or MADE_UP_ID or AWAY
        ("source", "<i4"),
        ("kind", "<i4"),
    ]
)

# A numeral is a number in one column and a code in another: `01234` is a postcode if its column is
# `categorical`, and otherwise 1234. Ingest may not know which, so a block holds the text behind a
# mark, and the aggregator decides. Categories are trimmed, so none starts with a mark.
NUMERAL = " "
LONG_INTEGER = " ="  # It came as an integer, with more digits than a float holds.

# What an instance hands on to its prediction unread is three things, each None if there is none:
# the JSON object of `pass_through`, its trace headers as pairs, and the key that it is to have.
# Bytes are texts in Latin-1, since a block's lists are stored as JSON.
NOTHING_CARRIED = (None, None, None)
NULL_KEY = False

# A dead letter must fit a message too, after base64 has added a third.
_KEPT_VALUE_BYTES = 600_000
_KEPT_KEY_BYTES = 10_000
_PREVIEW_BYTES = 1_000


def source_of(partition: int, is_of_labels: bool) -> int:
    """One number for a partition of either input topic."""
    return 2 * partition + is_of_labels


def partition_of(source: int) -> int:
    return source // 2


def holds_labels(source: int) -> bool:
    return source % 2 == 1


class RowBlock(NamedTuple):
    """Rows in order, holding only the cells that are present.

    A cell points into the block's own table of features. Feature `f` is the numbers of column
    `names[f]` if `texts[f]` is None, and otherwise that column's category `texts[f]`. Until the
    aggregator has taken a block, a text may be a numeral (see `NUMERAL`).
    """

    offsets: Int64s  # they go up within a source
    ids: list[Id]
    labels: list[Label]
    row_label: Int32s  # index into `labels`, or NO_LABEL
    names: list[str]
    texts: list[str | None]
    row_starts: Int64s  # row r has cells row_starts[r] to row_starts[r + 1]
    cell_feature: Int32s
    cell_number: Floats  # zero in a text cell
    weights: Floats | None = None  # 1 if not given. A row of weight 0 is not learned.
    learn_only: Booleans | None = None  # rows that get no prediction
    # A row whose label comes late is sent twice, with one slot: to be predicted, and then to be
    # learned. In between, the model keeps what it predicted in that slot.
    slots: Int32s | None = None
    # Rows from Kafka have these, and go through the label join. Any others are one source.
    arrivals: Annotated[Records, ARRIVAL] | None = None
    read_at_ms: int | None = None  # by ingest's clock, so a true timestamp is not much later
    is_flat: bool = False  # Flat records may be a table's rows, which come again when updated.
    topic_ids: list[str] | None = None  # Kafka's ids of the instances' topic and the labels'
    lacks_numerals: bool = False  # Its writer kept only the number of a code such as 01234.
    times: Floats | None = None  # event time in ms since 1970, or NaN for a row that has none
    # A row whose label comes late has one serial both times, by which its history is found again.
    # Serials go up from one predicted row to the next. Any other row has NO_SERIAL.
    serials: Int64s | None = None
    carried: list[Any] | None = None  # by row: see `NOTHING_CARRIED`
    replaces: Booleans | None = None  # the labels that correct an earlier one
    shards: int = 1  # among which its rows were dealt out

    @property
    def rows(self) -> int:
        return len(self.offsets)

    @property
    def is_learned(self) -> Booleans:
        """By row: it has a label, and some weight."""
        has_label: Booleans = self.row_label != NO_LABEL
        return has_label if self.weights is None else has_label & (self.weights > 0)

    @property
    def cells(self) -> tuple[Int64s, Int32s, Floats]:
        """Its three arrays of cells, laid out as a kernel that checks no types needs them."""
        return (
            np.ascontiguousarray(self.row_starts, np.int64),
            np.ascontiguousarray(self.cell_feature, np.int32),
            np.ascontiguousarray(self.cell_number, np.float64),
        )

    @property
    def may_be_updates(self) -> Booleans:
        """By row, in a block with arrivals: it is a flat record with an id and a target."""
        assert self.arrivals is not None
        has_id = (self.arrivals["kind"] == INSTANCE) & (self.arrivals["content_key"] != MADE_UP_ID)
        return np.asarray(has_id & (self.row_label != NO_LABEL) & self.is_flat)

    def rows_of(self, cells: Int64s) -> Int64s:
        return self.row_starts.searchsorted(cells, "right") - 1

    def cut(self, start: int, stop: int) -> "RowBlock":
        """Rows `start` to `stop`, with only the features and labels that they use."""
        stop = min(stop, self.rows)
        if (start, stop) == (0, self.rows):
            return self
        cells = slice(self.row_starts[start], self.row_starts[stop])
        row_starts = self.row_starts[start : stop + 1] - cells.start
        return self._part(slice(start, stop), row_starts, cells)

    def batches(self, size: int) -> Iterator["RowBlock"]:
        """Its rows, cut at every offset that is a multiple of `size`."""
        for start in range(-(int(self.offsets[0]) % size), self.rows, size):
            yield self.cut(max(start, 0), start + size)

    def take(self, rows: Int64s) -> "RowBlock":
        """Some rows in any order. The caller sets offsets that go up."""
        counts = self.row_starts[rows + 1] - self.row_starts[rows]
        row_starts = np.append(0, counts.cumsum())
        cells = np.repeat(self.row_starts[rows] - row_starts[:-1], counts) + np.arange(
            row_starts[-1]
        )
        return self._part(rows, row_starts, cells)

    def subset(self, ascending_rows: Int64s) -> "RowBlock":
        return self if len(ascending_rows) == self.rows else self.take(ascending_rows)

    def with_used_labels(self) -> "RowBlock":
        used, row_label = _renumber(self.row_label, len(self.labels))
        return self._replace(labels=_among(self.labels, used), row_label=row_label)

    def _part(self, rows: slice | Int64s, row_starts: Int64s, cells: slice | Int64s) -> "RowBlock":
        features, cell_feature = _renumber(self.cell_feature[cells], len(self.names))
        labels, row_label = _renumber(self.row_label[rows], len(self.labels))
        return RowBlock(
            self.offsets[rows],
            _items_at(self.ids, rows),
            _among(self.labels, labels),
            row_label,
            _among(self.names, features),
            _among(self.texts, features),
            row_starts,
            cell_feature,
            self.cell_number[cells],
            None if self.weights is None else self.weights[rows],
            None if self.learn_only is None else self.learn_only[rows],
            None if self.slots is None else self.slots[rows],
            None if self.arrivals is None else self.arrivals[rows],
            self.read_at_ms,
            self.is_flat,
            self.topic_ids,
            self.lacks_numerals,
            None if self.times is None else self.times[rows],
            None if self.serials is None else self.serials[rows],
            None if self.carried is None else _items_at(self.carried, rows),
            None if self.replaces is None else self.replaces[rows],
            self.shards,
        )

    def folded(self) -> "RowBlock":
        """To be stored. If all rows have the same features, it lists only those of the first."""
        rows, features = self.rows, self.cell_feature
        if rows < 2 or len(features) != rows * (width := int(self.row_starts[1])):
            return self
        are_alike = (features.reshape(rows, width) == features[:width]).all()
        is_even = are_alike and (np.diff(self.row_starts) == width).all()
        return self._replace(cell_feature=features[:width]) if is_even else self

    def unfolded(self) -> "RowBlock":
        """Raises a ValueError if it is damaged."""
        if len(self.cell_feature) == len(self.cell_number):
            return self
        features = np.empty(len(self.cell_number), np.int32)
        features.reshape(self.rows, len(self.cell_feature))[:] = self.cell_feature
        return self._replace(cell_feature=features)

    def to_json(self) -> list[bytes]:
        """One `Instance` event for each row."""
        features = self.cell_feature.tolist()
        names = [self.names[feature] for feature in features]
        texts = list(map(_json_value_of, self.texts))
        values = [
            texts[feature] or number
            for feature, number in zip(features, self.cell_number.tolist(), strict=True)
        ]
        events = []
        weights = [1.0] * self.rows if self.weights is None else self.weights.tolist()
        spans = pairwise(self.row_starts.tolist())
        rows = zip(self.ids, spans, self.row_label.tolist(), weights, strict=True)
        for id_, (start, end), label, weight in rows:
            cells = dict(zip(names[start:end], values[start:end], strict=True))
            event: dict[str, object] = {"id": id_, "features": cells}
            if label != NO_LABEL:
                event["label"] = self.labels[label]
            if weight != 1.0:
                event["weight"] = weight
            events.append(orjson.dumps(event))
        if self.replaces is not None:
            for row in np.flatnonzero(self.replaces).tolist():
                events[row] = events[row][:-1] + b',"replaces":true}'
        return events


class RejectedRecord(NamedTuple):
    """A future dead letter. It travels with the rows, so that it too is sent exactly once."""

    topic: str
    partition: int
    offset: int
    reason: str
    key_base64: str | None
    value_base64: str
    value_preview: str
    truncated: bool
    timestamp_ms: int
    kind: str
    topic_id: str = ""  # differs once the topic is deleted and created again


def rejected(
    position: tuple[str, int, int],
    timestamp_ms: int,
    key: bytes | None,
    value: bytes,
    error: UnusableRecordError,
) -> RejectedRecord:
    """The position is its topic, partition and offset."""
    return RejectedRecord(
        *position,
        str(error),
        None if key is None else base64.b64encode(key[:_KEPT_KEY_BYTES]).decode(),
        base64.b64encode(value[:_KEPT_VALUE_BYTES]).decode(),
        value[:_PREVIEW_BYTES].decode(errors="replace"),
        len(value) > _KEPT_VALUE_BYTES or len(key or b"") > _KEPT_KEY_BYTES,
        timestamp_ms,
        error.kind,
    )


def rejected_row(
    row: RowBlock, topics: Sequence[str], error: UnusableRecordError
) -> RejectedRecord:
    """The record's own bytes have not come this far, so it is rebuilt as an event."""
    assert row.arrivals is not None
    source, time_ms = int(row.arrivals["source"][0]), int(row.arrivals["time_ms"][0])
    position = (topics[holds_labels(source)], partition_of(source), int(row.offsets[0]))
    record = rejected(position, time_ms, keys_of(row.ids)[0], row.to_json()[0], error)
    return record._replace(truncated=True)


class ExpiredInput(NamedTuple):
    """Input that Kafka deleted before ingest could read it.

    It travels with the rows, ahead of those that follow the gap, so that it counts exactly once.
    """

    topic: str
    partition: int
    topic_id: str
    source: int
    first_offset: int | None  # None if ingest does not know how far it had come
    end_offset: int
    noticed_at_ms: int


class Tick(NamedTuple):
    """What an aggregator does when it likes, it first writes to its input, so a replay does too."""

    learn: bool = False  # some of the rows that have their label
    report: bool = False
    settings: dict[str, Any] | None = None  # a new worker's, of those that may change
    trust_before: int = 0  # Jumps in the timestamps, before this many records, were real.


def _renumber(codes: Int32s, table_size: int) -> tuple[Booleans, Int32s]:
    """Which entries are in use, and the codes counted among those alone. -1 stays -1."""
    used = np.zeros(table_size + 1, np.bool_)
    used[codes] = True
    new_code = used.cumsum(dtype=np.int32) - 1
    new_code[-1] = -1
    return used[:-1], new_code.take(codes)


def _items_at(items: list[Entry], rows: slice | Int64s) -> list[Entry]:
    return items[rows] if isinstance(rows, slice) else list(map(items.__getitem__, rows.tolist()))


def _among(table: list[Entry], is_used: Booleans) -> list[Entry]:
    return list(compress(table, is_used.tobytes()))


def _json_value_of(text: str | None) -> str | orjson.Fragment | None:
    """One of a block's texts, as a record would give it."""
    if text is None or not text.startswith(NUMERAL):
        return text
    if text.startswith(LONG_INTEGER):
        return orjson.Fragment(text.removeprefix(LONG_INTEGER))
    return text.removeprefix(NUMERAL)
