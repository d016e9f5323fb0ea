import random

import pytest

from streams.base.errors import RiparianError
from streams.join.label_join import LabelJoin
from streams.join.settings import JoinSettings
from streams.store.store import Store
from tests.support.joined import Joined, stored_and_resumed
from tests.support.late import instance, label, sequenced
from tests.support.small_store import all_on_disk, full_disk


@pytest.fixture
def _small_parts(monkeypatch):
    monkeypatch.setattr("streams.join.pages.PAGE_ROWS", 16)
    monkeypatch.setattr("streams.join.pages._PAGES_PER_STRETCH", 2)
    monkeypatch.setattr("streams.join.kept_rows._FULL_SIZE", 60)
    monkeypatch.setattr("streams.join.kept_rows._SEGMENTS_PER_SWEEP", 5)
    monkeypatch.setattr("streams.join.label_codes._PAGE_LABELS", 32)


def labels_in_any_order(rows, seed):
    rng = random.Random(seed)
    timed = [(row, instance(row, row)) for row in range(rows)]
    for row in rng.sample(range(rows), rows * 4 // 5):
        time = row + rng.randrange(-5, 700)
        timed.append((time, label(row, f"class {row % 300}", max(0, time))))
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


def rows_of(blocks):
    return [line for block in blocks for line in block.to_json()]


@pytest.mark.slow
@pytest.mark.usefixtures("_small_parts")
@pytest.mark.parametrize("settings", [{}, {"expired_label": "none came"}, {"waiting_rows": 200}])
def test_the_disk_and_restarts_change_nothing(settings):
    events, settings = labels_in_any_order(1_500, 0), settings | {"label_wait_seconds": 0.6}
    plain = Joined(events, 8_000, **settings)
    assert all(kind in (f"class {int(of[1:]) % 300}", "none came") for of, kind in plain.learned)
    with all_on_disk():
        for batch_size, restarts in ((31, False), (397, True)):
            other = Joined(events, batch_size, restarts, **settings)
            assert (other.steps, other.figures) == (plain.steps, plain.figures)


@pytest.mark.slow
@pytest.mark.usefixtures("_small_parts")
@pytest.mark.parametrize("settings", [{}, {"expired_label": "none came"}, {"waiting_rows": 200}])
def test_any_of_a_series_of_snapshots_goes_on_alike_and_no_part_changes(settings):
    join, stored = LabelJoin(JoinSettings(label_wait_seconds=0.6, **settings), False), {}
    twin = stored_and_resumed(join)
    for at, block in enumerate(sequenced(labels_in_any_order(1_500, 1), 60)):
        assert rows_of(join.on_block(block)) == rows_of(twin.on_block(block))
        for name, part in join.snapshot().settled.items():
            content = [array.tobytes() for array in part.values()]
            assert stored.setdefault(name, content) == content
        twin = twin if at % 7 else stored_and_resumed(join)
    assert len(join.snapshot().settled) < 0.7 * len(stored)


@pytest.mark.slow
@pytest.mark.usefixtures("_small_parts")
@all_on_disk()
def test_a_block_that_met_a_full_disk_can_be_given_again(tmp_path):
    settings, rng, failures = JoinSettings(label_wait_seconds=0.6), random.Random(0), 0
    plain, join = LabelJoin(settings, False), LabelJoin(settings, False, Store(tmp_path))
    for block in sequenced(labels_in_any_order(1_500, 2), 40):
        try:
            with full_disk(writes_left=rng.randrange(20)):
                rows = rows_of(join.on_block(block))
        except RiparianError:
            rows, failures = rows_of(join.on_block(block)), failures + 1
        assert rows == rows_of(plain.on_block(block))
    assert failures > 10


@pytest.mark.slow
def test_a_snapshot_has_what_changed_and_not_a_mark_for_every_row(monkeypatch):
    monkeypatch.setattr("streams.join.pages.PAGE_ROWS", 256)
    join = LabelJoin(JoinSettings(expired_label="no"), False)
    events = [*map(instance, range(30_000)), *map(label, range(0, 30_000, 2))]
    [after] = sequenced(list(map(label, range(1, 30_000, 1_000))))
    for block in sequenced(events, len(events)):
        list(join.on_block(block))
    stored = set(join.snapshot().settled)
    list(join.on_block(after))
    state = join.snapshot()
    assert join.count("matched") == 15_030
    assert set(state.settled) <= stored
    assert sum(array.nbytes for array in state.part("needs_of_instances").arrays.values()) < 2_000


@pytest.mark.parametrize("word", ["none", "NULL", " None "])
def test_a_bound_can_be_lifted(word):
    join = LabelJoin(JoinSettings(waiting_rows=2, waiting_mb=1), False)
    join.change({"waiting_rows": word})
    for block in sequenced(list(map(instance, range(5)))):
        list(join.on_block(block))
    assert (join.count("waiting_rows"), join.settings.waiting_mb) == (5, 1)
