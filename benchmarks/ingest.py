"""What a row costs ingest, from fetched records to encoded blocks, beside orjson alone."""

import time
from collections import deque

import orjson

from benchmarks.generated import wide_stream
from benchmarks.tables import at_most, print_header, print_row
from streams.records.ingest import Ingest
from streams.records.merging import TimeMerger
from streams.records.record_times import times_of_records
from streams.values.settings import ValueSettings
from tests.support.runs import Record

ATTRIBUTES, BATCHES = (10, 100, 1_000), (50, 5_000)
PASSES = 5
FIRST_MS = 1_700_000_000_000


def run():
    cases = "labelled", "one odd record", "late labels", "and a time field"
    print_header("CPU µs a row", "batch", *cases, "orjson alone")
    worst = 0.0
    for attributes in ATTRIBUTES:
        stream = wide_stream(max(BATCHES), attributes)
        for size in BATCHES:
            rows = list(enumerate(stream[:size]))
            labelled = _records({"id": at, "features": x, "label": y} for at, (x, y) in rows)
            # Of two values with one key, the later counts.
            odd = [
                *labelled[:-1],
                labelled[-1]._replace(value=b'{"id":0,' + labelled[-1].value[1:]),
            ]
            seconds = [
                _least(_ingest_of(None), [labelled]),
                _least(_ingest_of(None), [odd]),
                _least(_ingest_of(None), _with_late_labels(rows, lambda _: {})),
                _least(_ingest_of("t"), _with_late_labels(rows, lambda at: {"t": FIRST_MS + at})),
                _least(_parse, [labelled]),
            ]
            print_row(
                f"{attributes:,} attributes", size, *(f"{1e6 * s / size:.1f}" for s in seconds)
            )
            worst = max(worst, seconds[1] / seconds[0])
    return [at_most("ingest: a batch with one odd record, at worst", worst, 2)]


def _records(events):
    return [Record(at, None, orjson.dumps(each), FIRST_MS + at) for at, each in enumerate(events)]


def _with_late_labels(rows, time_of):
    return [
        _records({"id": at, "features": time_of(at) | row} for at, (row, _) in rows),
        _records({"id": at, "label": label} | time_of(at) for at, (_, label) in rows),
    ]


def _ingest_of(time_field):
    ingest = Ingest("instances", "labels", values=ValueSettings(time_field=time_field))

    def read(sources):
        merger, column = TimeMerger(0), ingest.time_column
        merger.assign(range(len(sources)), ())
        for source, records in enumerate(sources):
            merger.add(source, records, column and times_of_records(column, records, None))
        while (batch := merger.release((), {}, FIRST_MS))[1]:
            deque(ingest.encoded(*batch, FIRST_MS), maxlen=0)

    return read


def _parse(sources):
    deque(map(orjson.loads, (record.value for record in sources[0])), maxlen=0)


def _least(work, sources):
    """Small batches get more passes, since the first few find the processor's caches cold."""
    seconds = []
    for _ in range(PASSES + max(BATCHES) // len(sources[0])):
        started = time.process_time()
        work(sources)
        seconds.append(time.process_time() - started)
    return min(seconds)
