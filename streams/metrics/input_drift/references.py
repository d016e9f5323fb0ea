"""Holding a window's statistics against those of earlier windows.

A statistic deviates if its distance from its recent level is large enough to matter, more than
chance gives, and far more than it usually moves, and if it has not been there before. The last two
are what keep trends and cycles quiet.

Shares are on the arcsine scale, where chance moves each alike and a distance is Cohen's h. Sizes
are in octaves.
"""

import math

import numpy as np

from streams.base.arrays import Record, Records
from streams.kernels.compiled import inlined, kernel
from streams.metrics.input_drift.tallies import HASH_BITS, STEPS_PER_OCTAVE, rows_with_bit

# The statistics of one aspect are made from the same values, and are judged together.
PRESENCE, TYPES, SIZES, CATEGORIES = range(ASPECTS := 4)
PRESENT, TEXTS, NEGATIVES, ZEROS, SIZE, SPREAD, FIRST_BIT = range(7)
STATISTICS = FIRST_BIT + HASH_BITS
FIRST_OF_ASPECT = (PRESENT, TEXTS, SIZE, FIRST_BIT, STATISTICS)
CALM, NO_EVIDENCE = -1, -2  # Any other verdict is the first statistic that deviates.

FEWEST_WINDOWS = 4  # in a reference that is judged by
LEAST_SHARE_DISTANCE = 0.4  # as from 0 to 4 %, from 10 to 25 %, or from 50 to 70 %
STANDARD_ERRORS = 5.0
_LEAST_OCTAVES, _AMPLE_OCTAVES = 0.05, 0.75  # Between them, half a standard deviation matters.
_USUAL_MOVES, _WINDOWS_OF_USUAL_MOVES = 6.0, 256
_FEWEST_VALUES, _FEWEST_FOR_SPREAD = 5, 100  # With fewer, they stay for the next window.
_MOST_CHANGES_IN_RUNS = 0.01

REFERENCE = np.dtype(
    [(name, "f4") for name in ("value", "level", "usual_square")]
    # A window joins the reference once the next is calm too, since a change may have begun in it.
    + [("pending", "f4"), ("pending_move", "f4"), ("has_pending", "i2"), ("windows", "i2")]
    # Its range, in this generation of windows and in the one before.
    + [(name, "f4") for name in ("low", "high", "earlier_low", "earlier_high")]
)
COLUMN = np.dtype(
    [
        ("verdicts", "i1", (ASPECTS,)),
        ("is_held", "u1", (ASPECTS,)),  # It has deviated, so its reference stands still.
        ("is_in_runs", "?"),  # In this window its value hardly ever changed.
        ("is_used", "?"),
        ("is_calendar", "?"),  # Only its presence is judged.
        ("runs", "f4"),  # how often that has been so lately
        ("variance", "f4"),  # of its sizes
    ]
)


@kernel
def judge(
    columns: Records, tallies: Records, references: Records, tolerance: float, rows: int
) -> int:
    """End a window. Returns how many verdicts name a statistic.

    `tolerance` multiplies the least distance that matters.
    """
    deviating = 0
    for at in range(len(columns)):
        column, tally, own = columns[at], tallies[at], references[at]
        if not column.is_used:
            for aspect in range(ASPECTS):
                column.verdicts[aspect] = NO_EVIDENCE
            continue
        column.is_in_runs = tally.changes <= _MOST_CHANGES_IN_RUNS * tally.values
        counts, is_steady = (np.int32(rows), tally.values, tally.sizes, tally.categories), True
        for aspect in range(ASPECTS):
            verdict = NO_EVIDENCE
            if column.is_calendar and aspect != PRESENCE:
                _clear(tally, aspect)
            elif counts[aspect] >= _FEWEST_VALUES:
                verdict = _verdict(column, tally, own, tolerance, aspect, int(counts[aspect]))
                if verdict == CALM and not column.is_held[aspect]:
                    _learn(column, tally, own, aspect)
                _clear(tally, aspect)
            column.verdicts[aspect] = verdict
            deviating += verdict >= 0
            is_steady = is_steady and verdict < 0 and not column.is_held[aspect]
        if is_steady and column.verdicts[TYPES] == CALM:
            column.runs += (column.is_in_runs - column.runs) / min(own[TEXTS].windows + 1, 4)
    return deviating


@inlined
def _verdict(
    column: Record, tally: Record, references: Records, tolerance: float, aspect: int, count: int
) -> int:
    verdict = CALM
    for statistic in range(FIRST_OF_ASPECT[aspect], FIRST_OF_ASPECT[aspect + 1]):
        own = references[statistic]
        own.value, least, error = _measured(column, tally, own, statistic, count)
        if verdict != CALM or own.windows < FEWEST_WINDOWS:
            continue
        least *= tolerance
        limit = max(least, STANDARD_ERRORS * error, _USUAL_MOVES * math.sqrt(own.usual_square))
        beyond = max(
            own.value - max(own.high, own.earlier_high), min(own.low, own.earlier_low) - own.value
        )
        # A lower limit for going back, or a change of about the limit would come and go.
        ease = 0.7 if column.is_held[aspect] else 1.0
        if abs(own.value - own.level) > ease * limit and beyond > ease * least / 2:
            verdict = statistic
    if verdict != CALM:
        for statistic in range(FIRST_OF_ASPECT[aspect], FIRST_OF_ASPECT[aspect + 1]):
            references[statistic].has_pending = 0
    return verdict


@inlined
def _measured(
    column: Record, tally: Record, own: Record, statistic: int, count: int
) -> tuple[float, float, float]:
    """Its value, the least distance that matters, and its standard error."""
    if statistic == SIZE:
        least = min(max(math.sqrt(column.variance) / 2, _LEAST_OCTAVES), _AMPLE_OCTAVES)
        variance = max(_variance_of(tally), column.variance)
        return tally.size_sum / count / STEPS_PER_OCTAVE, least, math.sqrt(variance / count)
    if statistic == SPREAD:
        # The mean step, which a rare outlier moves far less than it would the variance.
        spread = tally.step_sum / count / STEPS_PER_OCTAVE
        error = math.sqrt(2.0 * tally.step_squares) / count / STEPS_PER_OCTAVE
        least = max(max(spread, own.level) / 2, _LEAST_OCTAVES)
        return spread, least, error if count >= _FEWEST_FOR_SPREAD else math.inf
    if statistic >= FIRST_BIT:
        part = rows_with_bit(tally, statistic - FIRST_BIT)
    else:
        part = (tally.present, tally.texts, tally.negatives, tally.zeros)[statistic]
    angle = 2 * math.asin(math.sqrt(min(part / count, 1.0)))
    return angle, LEAST_SHARE_DISTANCE, 1 / math.sqrt(count)


@inlined
def _variance_of(tally: Record) -> float:
    mean = tally.size_sum / tally.sizes
    return float(max(tally.size_squares / tally.sizes - mean * mean, 0.0) / STEPS_PER_OCTAVE**2)


@inlined
def _learn(column: Record, tally: Record, references: Records, aspect: int) -> None:
    if aspect == SIZES:
        weight = 1 / min(references[SIZE].windows + 1, 8)
        column.variance += weight * (_variance_of(tally) - column.variance)
    for statistic in range(FIRST_OF_ASPECT[aspect], FIRST_OF_ASPECT[aspect + 1]):
        own = references[statistic]
        if not own.windows:
            own.level = own.pending if own.has_pending else own.value
        move = own.value - own.level
        if own.has_pending and own.windows:
            own.usual_square += (own.pending_move**2 - own.usual_square) / own.windows
            own.level += (own.pending - own.level) / 2
            own.low, own.high = min(own.low, own.pending), max(own.high, own.pending)
        elif own.has_pending:
            own.low = own.high = own.earlier_low = own.earlier_high = own.pending
        own.windows = min(own.windows + own.has_pending, _WINDOWS_OF_USUAL_MOVES)
        own.pending, own.has_pending = own.value, 1
        own.pending_move = move


@inlined
def _clear(tally: Record, aspect: int) -> None:
    if aspect == PRESENCE:
        tally.present = 0
    elif aspect == TYPES:
        tally.values = tally.texts = tally.zeros = tally.negatives = tally.changes = 0
    elif aspect == SIZES:
        tally.sizes = tally.size_sum = tally.size_squares = tally.step_sum = tally.step_squares = 0
    else:
        tally.categories = 0
        for word in range(len(tally.bits)):
            tally.bits[word] = 0


def angle_of(share: float) -> float:
    return 2 * math.asin(math.sqrt(share))


def share_of(angle: float) -> float:
    return math.sin(angle / 2) ** 2
