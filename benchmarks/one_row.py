"""The Python estimator row by row, beside river's ARF, and predicting alone beside LightGBM too."""

import time
import warnings
from statistics import geometric_mean, median

import numpy as np

from benchmarks.learners import MEMBERS, coded, name_of, river_forest, run_row_by_row
from benchmarks.tables import Result, at_least, print_header, print_row
from streams import BoostedVHTClassifier
from tests.support.data import STREAMS, read_stream

_WARM_ROWS, _ASKED_ROWS, _PASSES = 500, 1_000, 3
_LIGHTGBM_ROWS = 1_000  # More would give it larger trees, and so make it slower.
_RATES = "rows/s", "river's", "x river"
_TIMES = "µs to predict", "river's", "LightGBM's"


def run(names="*"):
    print_header("row by row", *_RATES, *_TIMES)
    table = []
    for path in sorted(path for name in names for path in STREAMS.glob(f"{name}.csv.gz")):
        table.append(_measure(coded(read_stream(path))))
        _print(name_of(path), *table[-1])
    rate, rivers_rate, seconds, *peers = means = list(map(geometric_mean, zip(*table, strict=True)))
    _print("geometric mean", *means)
    results = [at_least("predict_one and learn_one, against river ARF", rate / rivers_rate, 3)]
    for name, theirs in zip(("river ARF", "LightGBM"), peers, strict=True):
        measure = f"speed of predict_proba_one, against {name}"
        results.append(Result(measure, f"{theirs / seconds:.2f}x", "above 1x", seconds < theirs))
    return results


def _measure(rows):
    rates, seconds, asked = [], [], [features for features, _ in rows[-_ASKED_ROWS:]]
    for new_model in (lambda: BoostedVHTClassifier(members=MEMBERS), river_forest):
        with warnings.catch_warnings(action="ignore"):
            run_row_by_row(rows[:_WARM_ROWS], new_model())
            rates.append(run_row_by_row(rows, model := new_model()).rows_per_second)
        seconds.append(_seconds_per_call(model.predict_proba_one, asked))
    return *rates, *seconds, _lightgbm_seconds(rows)


def _lightgbm_seconds(rows):
    """With its default 100 rounds. It gets each row as an array, which is its fastest input."""
    import lightgbm

    rows = rows[:: len(rows) // _LIGHTGBM_ROWS]
    names = list(dict.fromkeys(name for features, _ in rows for name in features))
    table = np.array([[features.get(name, np.nan) for name in names] for features, _ in rows])
    classes, labels = np.unique([label for _, label in rows], return_inverse=True)
    task = {"objective": "multiclass", "num_class": len(classes)}
    task = task if len(classes) > 2 else {"objective": "binary"}
    booster = lightgbm.train(
        task | {"num_threads": 1, "verbose": -1}, lightgbm.Dataset(table, labels)
    )
    return _seconds_per_call(lambda row: booster.predict(row, num_threads=1), list(table[:, None]))


def _seconds_per_call(predict, rows):
    passes = []
    for _ in range(_PASSES):
        started = time.perf_counter()
        for row in rows:
            predict(row)
        passes.append((time.perf_counter() - started) / len(rows))
    return median(passes)


def _print(name, rate, rivers_rate, *seconds):
    times = (f"{1e6 * each:.1f}" for each in seconds)
    print_row(name, rate, rivers_rate, f"{rate / rivers_rate:.1f}", *times)
