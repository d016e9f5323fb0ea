"""The join on its store, beside embedded databases that only keep the rows' bytes."""

import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import lmdb
import rocksdict

from benchmarks.tables import print_header, print_row
from benchmarks.waiting_rows import ROWS_PER_BLOCK, WaitingRows
from streams.events.rows import INSTANCE
from streams.join.label_join import LabelJoin
from streams.join.settings import JoinSettings
from streams.store.store import Store

WAITING_ROWS, WARM_UP_ROWS, TIMED_ROWS = 5_000_000, 100_000, 1_000_000
ROW = bytes(range(110))


def run():
    print_header("5,000,000 waiting rows", "CPU µs to add one and take one out")
    for name, opened in ("LMDB", _lmdb), ("RocksDB", _rocksdb), ("the join on its store", _join):
        with tempfile.TemporaryDirectory() as directory, opened(directory) as take:
            rows = WaitingRows(WAITING_ROWS, WARM_UP_ROWS + TIMED_ROWS)
            _cpu_seconds(take, rows, WAITING_ROWS)
            rows.shuffle()
            _cpu_seconds(take, rows, WARM_UP_ROWS)
            print_row(name, f"{1e6 * _cpu_seconds(take, rows, TIMED_ROWS) / TIMED_ROWS:.1f}")
    return []


def _cpu_seconds(take, rows, count):
    """All but this thread's making of blocks, so a database's own threads count."""
    started, making = time.process_time(), 0.0
    for _ in range(count // ROWS_PER_BLOCK):
        making -= time.thread_time()
        block = rows.next_block()
        making += time.thread_time()
        take(block)
    return time.process_time() - started - making


def _keys_of(block):
    """Those of the instances, and those of the labels."""
    keys, is_instance = block.arrivals["key"], block.arrivals["kind"] == INSTANCE
    return (keys[each].view("V8").tolist() for each in (is_instance, ~is_instance))


@contextmanager
def _lmdb(directory):
    def take(block):
        added, labelled = _keys_of(block)
        with database.begin(write=True) as transaction:
            for key in added:
                transaction.put(key, ROW)
            assert all(map(transaction.pop, labelled))

    with lmdb.open(directory, map_size=1 << 33, sync=False, writemap=True) as database:
        yield take


@contextmanager
def _rocksdb(directory):
    def take(block):
        (added, labelled), batch = _keys_of(block), rocksdict.WriteBatch(raw_mode=True)
        assert all(database.get(labelled))
        for key in added:
            batch.put(key, ROW)
        for key in labelled:
            batch.delete(key)
        database.write(batch, writing)

    writing = rocksdict.WriteOptions()
    writing.disable_wal = True
    with closing(rocksdict.Rdict(directory, rocksdict.Options(raw_mode=True))) as database:
        yield take


@contextmanager
def _join(directory):
    join = LabelJoin(JoinSettings(), False, Store(Path(directory)))
    yield lambda block: list(join.on_block(block))
    assert join.count("matched") == WARM_UP_ROWS + TIMED_ROWS, join.figures()
