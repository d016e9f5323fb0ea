"""Ranking a rare class, with labels that come at once or in bursts."""

import numpy as np
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from benchmarks.learners import MEMBERS, SEEDS, river_forest
from benchmarks.tables import Result, print_header, print_row
from streams import BoostedVHTClassifier
from tests.support.data import STREAMS, read_stream

BURST_ROWS, RARE = 5_000, "c1"
ORDERS = {
    "unsorted": lambda pair: 0,
    "rare class last": lambda pair: pair[1] == RARE,
    "rare class first": lambda pair: pair[1] != RARE,
}


def run():
    stream = read_stream(STREAMS / "gmsc.csv.gz")
    print_header("gmsc", "ROC AUC", "average precision", "log loss")
    ours = _over_seeds("Riparian, each label at once", stream, 1, ORDERS["unsorted"])
    theirs = _scores(river_forest(), stream, 1, ORDERS["unsorted"])
    _print("river ARF, each label at once", theirs)
    unsorted, *by_class = (
        _over_seeds(f"Riparian, bursts, {name}", stream, BURST_ROWS, order)
        for name, order in ORDERS.items()
    )
    auc_fall, precision_fall, _ = (unsorted - np.min(by_class, axis=0)).tolist()
    loss_rise = max(scores[2] for scores in by_class) / unsorted[2] - 1
    leads = ours - theirs
    return [
        Result("gmsc: ROC AUC over river ARF", f"{leads[0]:+.4f}", "above 0", leads[0] > 0),
        Result(
            "gmsc: average precision over river ARF", f"{leads[1]:+.4f}", "above 0", leads[1] > 0
        ),
        Result("sorted bursts: fall in ROC AUC", f"{auc_fall:.4f}", "under 0.01", auc_fall < 0.01),
        Result(
            "sorted bursts: fall in average precision",
            f"{precision_fall:.4f}",
            "under 0.01",
            precision_fall < 0.01,
        ),
        Result("sorted bursts: rise in log loss", f"{loss_rise:.2%}", "under 5%", loss_rise < 0.05),
    ]


def _over_seeds(name, *treatment):
    models = (BoostedVHTClassifier(members=MEMBERS, seed=seed) for seed in SEEDS)
    scores = np.mean([_scores(model, *treatment) for model in models], axis=0)
    _print(name, scores)
    return scores


def _scores(model, stream, burst_rows, order):
    """The first burst is predicted with no label known, so it is not scored."""
    chances = []
    for start in range(0, len(stream), burst_rows):
        burst = stream[start : start + burst_rows]
        chances += [model.predict_proba_one(features).get(RARE, 0.0) for features, _ in burst]
        for features, label in sorted(burst, key=order):
            model.learn_one(features, label)
    is_rare = [label == RARE for _, label in stream[burst_rows:]]
    measures = (roc_auc_score, average_precision_score, log_loss)
    return np.array([measure(is_rare, chances[burst_rows:]) for measure in measures])


def _print(name, scores):
    print_row(name, *(f"{score:.4f}" for score in scores))
