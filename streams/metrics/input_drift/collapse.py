"""Noticing a sudden run of misses, by Page's CUSUM test.

A model takes to swapped labels within a few dozen, and then scores well on them. A window of
labels would water that down, so the evidence is summed label by label. It is for a rate of misses
halfway between the usual one and 1.
"""

import math

import numpy as np

from streams.base.arrays import Record
from streams.kernels.compiled import inlined

_LEAST_EVIDENCE = 25.0  # in nats. Independent misses give it once in 70 billion labels at most.
# Where misses come in runs, it takes more than any run of about the last 100,000 labels gave.
_TIMES_THE_PEAK, _PEAK_KEPT = 1.5, 1 - 1e-5
_FEWEST_LABELS, _USUAL_LABELS, _LEAST_RATE = 500, 1_000, 0.01
_USUAL_ERRORS_IN_A_MISS = 4.0

COLLAPSE = np.dtype(
    [(name, "i8") for name in ("labels", "is_raised", "seq")]
    + [(name, "f8") for name in ("rate", "error", "peak")]
    # Of the run that is going on, or that raised the problem.
    + [(name, "i8") for name in ("run_labels", "run_misses", "switches", "last_class")]
    + [(name, "f8") for name in ("evidence", "run_peak", "rate_before", "error_before")]
)


@inlined
def add_error(own: Record, error: float) -> None:
    """In regression, a miss is an error of several times the usual size."""
    limit = _USUAL_ERRORS_IN_A_MISS * own.error
    # With no classes, each miss counts as one of another class.
    add_label(own, error > limit, own.last_class + 1)
    clipped = min(error, _USUAL_ERRORS_IN_A_MISS * limit) if limit else error
    own.error += (clipped - own.error) / min(own.labels, _USUAL_LABELS)


@inlined
def add_label(own: Record, is_miss: bool, class_number: int) -> None:
    if own.labels >= _FEWEST_LABELS and not own.is_raised:
        _weigh(own, is_miss, class_number)
    own.labels += 1
    own.rate += (is_miss - own.rate) / min(own.labels, _USUAL_LABELS)


@inlined
def _weigh(own: Record, is_miss: bool, class_number: int) -> None:
    if own.evidence == 0.0:
        own.peak, own.run_peak = max(own.peak * _PEAK_KEPT, own.run_peak), 0.0
        own.run_labels = own.run_misses = own.switches = 0
        own.rate_before, own.error_before = own.rate, own.error
    own.run_labels += 1
    if not is_miss:
        own.evidence = max(own.evidence - math.log(2.0), 0.0)
        return
    rate = max(own.rate, _LEAST_RATE)
    own.evidence += math.log((1 + rate) / (2 * rate))
    own.switches += own.run_misses > 0 and class_number != own.last_class
    own.run_misses, own.last_class = own.run_misses + 1, class_number
    # Labels of one class often come together, as a day's frauds do, and that is no collapse.
    if own.switches >= max(3, own.run_misses // 10):
        own.run_peak = max(own.run_peak, own.evidence)
        own.is_raised = own.evidence > max(_LEAST_EVIDENCE, _TIMES_THE_PEAK * own.peak)


def end_run(own: Record, is_undone: bool) -> None:
    """If what it taught is undone, so is its part in the usual rate."""
    if is_undone and own["evidence"]:
        own["rate"], own["error"] = own["rate_before"], own["error_before"]
    own["is_raised"] = own["evidence"] = own["run_peak"] = 0
