"""What shards gain in speed on one machine, and what they cost in accuracy."""

import time
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.history import CARDS
from benchmarks.learners import on_cores, read_blocks
from benchmarks.second_half import path_of
from benchmarks.tables import at_least, print_header, print_row
from streams.events.reordering import joined
from streams.files.reading import Reading
from streams.files.timeline import Timing
from topologies.commands.learning.evaluation import Evaluation
from topologies.settings.environment import Settings

SHARDS, PAIRS, DAY_MS = (1, 2, 4, 16), 3, 86_400_000
TIMED = ("sleep", "airlines", "elec")
SETTLED, DRIFTING = ("adult", "sleep"), ("elec", "airlines")
# A model grows most of its trees in its first 100,000 rows, and each shard is such a model.
FIRST_TIMED, LAST_TIMED = 150_000, 450_000  # of a shard's own rows
ROWS = 1_000_000  # A shard may be ahead of the scores, and must be so at both ends of a timing.


def run_speed():
    print_header(
        "rows/s", "one shard, one core", "two shards, two cores", "ratio", "from the first row"
    )
    ratios = []
    for name in TIMED:
        rows = _Repeated(joined(read_blocks(path_of(name))))
        passes = [(*_rates(rows, 1), *_rates(rows, 2)) for _ in range(PAIRS)]
        one, _, two, _ = map(median, zip(*passes, strict=True))
        ratio, of_all = (median(each[at + 2] / each[at] for each in passes) for at in (0, 1))
        print_row(name, one, two, f"{ratio:.2f}", f"{of_all:.2f}")
        ratios.append(ratio)
    return [at_least("two shards on two cores, against one on one", geometric_mean(ratios), 1.8)]


def run_accuracy():
    run_cards()
    run_streams()
    return []


def run_cards():
    print_header("cards: average precision from day 45", *map(_heading, SHARDS))
    alone = _of_cards(1, "id")
    for by in ("customer", "terminal", "id"):
        print_row(f"by {by}", alone, *(_of_cards(shards, by) for shards in SHARDS[1:]))


def run_streams():
    print_header("accuracy, %, by id", "rows", *map(_heading, SHARDS))
    for name in SETTLED + DRIFTING:
        reports = [_report(Reading(path_of(name)), shards=shards) for shards in SHARDS]
        kind = "settled" if name in SETTLED else "drifting"
        scores = (f"{100 * each.scores['accuracy']:.2f}" for each in reports)
        print_row(f"{name}, {kind}", reports[0].rows, *scores)


class _Repeated:
    """Stands in for a file: a stream that is already parsed, again and again, with new ids."""

    target, share_read, warnings = "label", None, ()

    def __init__(self, whole):
        self._whole = whole

    def blocks(self, size):
        """They are all made now, before the clock starts."""
        blocks, rows = [], 0
        for block in cycle(self._whole.batches(size)):
            ids = range(rows, rows := rows + block.rows)
            blocks.append(block._replace(ids=list(ids)))
            if rows >= ROWS:
                break
        return iter(blocks)

    def unknown_names(self, _):
        return []


def _rates(rows, shards):
    """Once the shards are no longer young, and from the first row. Scoring is included."""
    marks = []

    def note(_, scores):
        if FIRST_TIMED <= scores.rows / shards <= LAST_TIMED:
            marks.append((scores.rows, time.perf_counter()))

    evaluation = Evaluation(Reading(Path()), Settings.model_construct(shards=shards))
    with on_cores(shards):
        report, _ = evaluation.run(note, lambda _: rows)
    (first_row, began), (last_row, ended) = marks[0], marks[-1]
    return (last_row - first_row) / (ended - began), report.rows_per_second


def _heading(shards):
    return f"{shards} shards" if shards > 1 else "no shards"


def _of_cards(shards, by):
    report = _report(
        Reading(CARDS, id="id"),
        {"timing": Timing(delay_ms=7 * DAY_MS), "score_after_ms": 45 * DAY_MS},
        time_field="time",
        shards=shards,
        shard_by=by,
    )
    return f"{report.scores['average_precision']:.3f}"


def _report(reading, options=None, **settings):
    return Evaluation(reading, Settings.model_construct(**settings), **options or {}).run()[0]
