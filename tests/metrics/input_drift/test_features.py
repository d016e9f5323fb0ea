import numpy as np
import pytest

from streams.base.state import State
from streams.events.rows import EXAMPLE, INSTANCE, NO_LABEL
from streams.metrics.input_drift.column_table import MOST_COLUMNS
from streams.metrics.input_drift.monitor import MOST_LISTED, InputMonitor
from tests.support.input_drift import FAULTS, Watched, block_of, changed, sparse_block

CENTS = FAULTS["amount x100"][2]


def restarted(monitor):
    new = InputMonitor()
    new.restore(State.unpacked(monitor.snapshot().packed(), {}))
    return new


def contents(monitor):
    state = monitor.snapshot()
    return state.facts, {name: array.tolist().__repr__() for name, array in state.arrays.items()}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_within_2000_rows_and_clears_when_it_ends(name):
    (kind, column, fault), watched = FAULTS[name], Watched()
    assert watched.feed(5_260) == []
    assert watched.feed(2_000, fault) == [(kind, column)]
    [problem] = watched.monitor.problems
    assert f'"{column}"' in problem.message and 5_260 < problem.since_seq <= 7_260
    assert watched.feed(5_000, fault) == [(kind, column)]
    assert watched.feed(2_000) == []
    assert watched.raised == 1
    assert watched.feed(2_000, fault) == [(kind, column)]


def test_the_message_gives_the_factor():
    watched = Watched()
    watched.feed(3_000)
    watched.feed(2_000, changed("pressure", lambda x: 100 * x))
    assert "about 100 times their usual size" in watched.monitor.problems[0].message


@pytest.mark.slow
@pytest.mark.parametrize("rows_per_day", [700, 10_000, 150_000])
def test_steady_rows_raise_nothing(rows_per_day, request):
    watched = Watched(rows_per_day)
    watched.feed(3_000_000 if request.config.getoption("long") else 160_000)
    assert list(watched.monitor.newly_raised) == []


def test_a_change_that_lasts_a_day_is_the_new_normal():
    watched = Watched(20_000)
    watched.feed(5_000)
    assert watched.feed(20_000, CENTS) == [("scale", "amount")]
    assert watched.feed(6_000, CENTS) == []
    assert watched.feed(2_000, FAULTS["amount /1000"][2]) == [("scale", "amount")]


def test_one_bad_timestamp_ends_no_problem():
    watched = Watched()
    watched.feed(5_000)
    watched.feed(8_000, CENTS)
    block = watched.block(500, CENTS)
    block.arrivals["time_ms"] *= 1_000
    watched.monitor.take_rows(block, 13_000)
    assert watched.feed(500, CENTS) == [("scale", "amount")]


@pytest.mark.parametrize(("fault", "nights"), [("a fifth null", 1), ("amount x100", 2)])
def test_what_comes_every_night_is_a_problem_only_at_first(fault, nights):
    watched = Watched(20_000)
    for _ in range(4):
        watched.feed(16_000)
        watched.feed(4_000, FAULTS[fault][2])
    assert watched.raised == nights


@pytest.mark.parametrize("kind", [INSTANCE, EXAMPLE])
@pytest.mark.parametrize("every", [2, 30])
def test_a_column_that_only_labelled_rows_have_is_named(kind, every):
    watched, is_labelled = Watched(), np.arange(2_000) % every == 0
    rows = {"labels": np.where(is_labelled, 0, NO_LABEL), "kinds": kind * is_labelled}

    def with_refund(where):
        return lambda columns: columns | {"refund": np.where(where, 1.0, np.nan)}

    for _ in range(2):
        assert watched.feed(2_000, **rows) == []
    for _ in range(2):
        found = watched.feed(2_000, with_refund(is_labelled), **rows)
        assert found == [("labelled_only", "refund")]
    assert watched.feed(2_000, **rows) == []


def test_a_column_of_the_training_rows_that_live_rows_lack_is_named():
    watched = Watched()
    watched.feed(4_000, lambda columns: columns | {"refund": columns["normal"]}, labels=0)
    assert watched.feed(2_000) == [("labelled_only", "refund")]


def test_a_column_that_goes_from_all_rows_is_not_blamed_on_the_labelled_ones():
    watched = Watched()
    watched.feed(2_000, labels=0)
    watched.feed(3_000)
    assert watched.feed(3_000, FAULTS["all null"][2]) == [("vanished_column", "amount")]


def test_a_common_column_is_found_among_ever_new_ones():
    monitor, rng = InputMonitor(), np.random.default_rng(0)
    for first in range(0, 30_000, 2_000):
        monitor.take_rows(sparse_block(rng, first + np.arange(2_000)), first)
    assert not monitor.newly_raised
    block = sparse_block(rng, 30_000 + np.arange(2_000))
    monitor.take_rows(block._replace(names=[{"w2": "v2"}.get(n, n) for n in block.names]), 30_000)
    assert monitor.lasting == {("new_column", "v2"), ("vanished_column", "w2")}


def test_memory_and_the_list_are_bounded_for_any_number_of_columns():
    monitor, rng = InputMonitor(), np.random.default_rng(0)
    block = block_of(
        np.arange(500), {f"x{at}": rng.random(500) for at in range(MOST_COLUMNS + 500)}
    )
    for _ in range(8):
        monitor.take_rows(block, 0)
    assert not monitor.problems and len(monitor.snapshot().packed()) < 2_500_000
    for _ in range(3):
        monitor.take_rows(block._replace(cell_number=100 * block.cell_number), 0)
    assert len(monitor.problems) == MOST_LISTED
    assert f"{MOST_COLUMNS - MOST_LISTED:,} more" in monitor.problems[-1].message


def test_blocks_and_restarts_change_nothing():
    watched, labels = Watched(4_000), np.arange(3_000) % 3 - 1
    faults = [dict, CENTS, FAULTS["new column"][2], FAULTS["all null"][2]]
    blocks = [watched.block(3_000, fault, labels=labels) for fault in faults]
    blocks += [sparse_block(watched.rng, 12_000 + np.arange(6_000))]
    whole, cut = InputMonitor(), InputMonitor()
    for block in blocks:
        whole.take_rows(block, int(block.offsets[0]))
        for part in block.batches(617):
            cut = restarted(cut)
            cut.take_rows(part, int(part.offsets[0]))
        assert cut.problems == whole.problems
        assert contents(cut) == contents(whole)
    assert len(whole.problems) > 5


@pytest.mark.parametrize(
    ("first", "second"),
    [("a fifth null", "all null"), ("amount x100", "amount /1000"), ("amount x100", "amount x100")],
)
def test_a_fault_is_named_although_the_column_had_one_a_day_before(first, second):
    watched = Watched(rows_per_day=20_000)
    watched.feed(25_000)
    watched.feed(2_500, FAULTS[first][2])
    assert FAULTS[first][:2] not in watched.feed(17_500)
    assert FAULTS[second][:2] in watched.feed(2_500, FAULTS[second][2])


def test_a_repair_after_a_fault_has_become_normal_raises_nothing():
    watched, fault = Watched(rows_per_day=20_000), FAULTS["amount x100"][2]
    watched.feed(25_000)
    assert watched.feed(30_000, fault) == [] and watched.raised == 1
    assert watched.feed(5_000) == [] and watched.raised == 1


def test_a_column_that_is_only_named_like_a_part_of_a_time_is_judged():
    def spending(factor):
        return lambda columns: columns | {"spend.day": factor * columns["amount"]}

    watched = Watched()
    watched.feed(5_000, spending(1))
    assert watched.feed(2_000, spending(100)) == [("scale", "spend.day")]


def test_many_warnings_hide_no_grave_problem():
    def widened(columns):
        return columns | {f"extra{at}": columns["normal"] for at in range(24)}

    watched = Watched()
    watched.feed(5_000)
    watched.feed(3_000, widened)
    found = watched.feed(2_000, lambda columns: FAULTS["amount x100"][2](widened(columns)))
    assert len(found) == 20 and found[0] == ("scale", "amount")
