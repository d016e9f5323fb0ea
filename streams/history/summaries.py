"""What is kept of one entity's past, in constant room, and the features that are read from it.

Means have their memories in the entity's own rows, and rows are counted over a whole ladder of
times. So no time scale has to be chosen.
`features.py` names the features, in the order in which they are read here.
"""

import math

import numpy as np

from streams.base.arrays import Float32s, Floats, Int32s
from streams.kernels.compiled import inlined
from streams.store.table import FIRST_FREE_WORD

# A mean is a plain one at first, and forgets once it has had so many rows.
MEMORIES = SHORT, MEDIUM, LONG = 4, 20, 150
SPANNED_ROWS = (2, 3, 5, 8)
FAR_ROWS = SPANNED_ROWS[-1]
# Rows are also counted over each of these times: from a second to a year, if time is in seconds.
TIME_SCALES = (1, 10, 60, 300, 1_800, 10_800, 86_400, 604_800, 2_592_000, 31_536_000)
_RATES = tuple(1.0 / each for each in TIME_SCALES)

_SPANS_AT = 7
_COUNTS_AT = _SPANS_AT + len(SPANNED_ROWS)
ROW_FEATURES, NUMBER_FEATURES, LINK_FEATURES = _COUNTS_AT + len(TIME_SCALES), 14, 8
LABEL_FEATURES, CLASS_FEATURES = 7, 4

# A number's summary. Its jitter is the mean distance from one value to the next.
_COUNT, _PREVIOUS, _SPREAD, _MEAN = range(4)
_JITTER = _MEAN + len(MEMORIES)
NUMBER_HALVES = _JITTER + len(MEMORIES)
# A class's: its share in each memory, and how long before the last label it was seen.
_AGE = len(MEMORIES)
CLASS_HALVES = _AGE + 1
LINK_HALVES = 1  # how often its value is new

# An entity's record has times as words, and then halves. Its layout adds the summaries above.
# Its tag tells which values its key was made of, so that one can be forgotten.
TAG, _FIRST, _LAST, _LABELLED, _RUN_BEGAN, _WORDS = range(FIRST_FREE_WORD, FIRST_FREE_WORD + 6)
_ROWS, _WAS_LATE, _LABELS, _RUN, _LEAD, _LAST_CLASS, _USUAL_CLASS, _GAP = range(
    2 * _WORDS, 2 * _WORDS + 8
)
_GAPS = _GAP + len(MEMORIES)
_COUNTS = _GAPS + FAR_ROWS - 1
FIXED_HALVES = _COUNTS + len(TIME_SCALES)
LABEL_HALVES = [*range(2 * _LABELLED, 2 * _WORDS), *range(_LABELS, _GAP)]

# A pair's record: of an entity, and one value of another column.
_MET, _LAST_MET, _PAIR_WORDS = range(TAG + 1, TAG + 4)
_MEETINGS, _PAIR_LABELS, PAIR_LABEL, _PAIR_MEAN = range(2 * _PAIR_WORDS, 2 * _PAIR_WORDS + 4)
PAIR_WORDS = _PAIR_WORDS + 2
PAIR_LABEL_HALVES = [_PAIR_LABELS, PAIR_LABEL, _PAIR_MEAN]

_LARGEST = 1e30  # so that a float32 holds any sum or difference
# An outlier moves the long mean only as a value at this many spreads would.
_REACH, _ROWS_BEFORE_REACH = 3.0, 5
_MOST_SPREADS, _LONGEST_DECAY = 100.0, 20.0


@inlined
def bounded(number: float) -> float:
    return float(np.float32(min(max(number, -_LARGEST), _LARGEST)))


@inlined
def _add_to_means(means: Float32s, count: float, value: float) -> None:
    for at in range(len(MEMORIES)):
        _add_to_mean(means, at, min(count + 1.0, MEMORIES[at]), value)


@inlined
def _add_size(means: Float32s, count: float, size: float) -> None:
    """The long mean is what is usual, so a few large ones move it little."""
    usual = 1.0 * means[2]
    _add_to_means(means, count, size)
    if count >= _ROWS_BEFORE_REACH and 0.0 < _REACH * usual < size:
        means[2] = usual + (_REACH - 1.0) * usual / min(count + 1.0, LONG)


@inlined
def _add_to_mean(halves: Float32s, at: int, rows: float, value: float) -> None:
    """Fading all the way would end in subnormal numbers, which are very slow."""
    mean = halves[at] + (value - halves[at]) / rows
    halves[at] = mean if abs(mean) > 1.0 / _LARGEST else 0.0


@inlined
def _decayed(count: float, time: float) -> float:
    """By the start of the exponential's series, which is quick, and the same on every machine."""
    if time > _LONGEST_DECAY:
        return 0.0
    return count / (1.0 + time * (1.0 + time * (0.5 + time * (1.0 / 6.0 + time / 24.0))))


@inlined
def _in_units(distance: float, unit: float) -> float:
    return min(max(distance / unit, -_MOST_SPREADS), _MOST_SPREADS) if distance else 0.0


@inlined
def _ratio(value: float, usual: float) -> float:
    return value / usual if usual > 0.0 and value >= 0.0 else math.nan


@inlined
def read_rows(words: Floats, halves: Float32s, time: float, out: Floats) -> None:
    out[0] = rows = halves[_ROWS]
    if not rows:
        return
    gap = span = max(time - words[_LAST], 0.0)
    out[1], out[2] = max(time - words[_FIRST], 0.0), gap
    at = 0
    for earlier in range(2, int(min(rows, FAR_ROWS)) + 1):
        span += halves[_GAPS + earlier - 2]
        if earlier == SPANNED_ROWS[at]:
            out[_SPANS_AT + at], at = span, at + 1
    for at in range(len(_RATES)):
        out[_COUNTS_AT + at] = _decayed(halves[_COUNTS + at], gap * _RATES[at])
    if rows > 1:
        out[3] = usual = 1.0 * halves[_GAP + 2]
        out[4] = _ratio(gap, usual)
        out[5] = _ratio(halves[_GAP] + (gap - halves[_GAP]) / SHORT, usual)
        out[6] = _ratio(halves[_GAP + 1] + (gap - halves[_GAP + 1]) / MEDIUM, usual)


@inlined
def add_row(words: Floats, halves: Float32s, time: float) -> None:
    rows, gap = halves[_ROWS], bounded(max(time - words[_LAST], 0.0))
    is_late = rows > 0 and time < words[_LAST]
    if rows:
        for earlier in range(FAR_ROWS - 2, 0, -1):
            halves[_GAPS + earlier] = halves[_GAPS + earlier - 1]
        halves[_GAPS] = gap
        _add_size(halves[_GAP:], rows - 1, gap)
    else:
        words[_FIRST] = time
    for at in range(len(_RATES)):
        halves[_COUNTS + at] = _decayed(halves[_COUNTS + at], gap * _RATES[at]) + 1.0
    # One row that is behind is late. Two in a row show that the time before them was wrong.
    if not is_late or halves[_WAS_LATE]:
        words[_LAST], words[_FIRST] = time, min(words[_FIRST], time)
    halves[_ROWS], halves[_WAS_LATE] = rows + 1, is_late and not halves[_WAS_LATE]


@inlined
def read_number(halves: Float32s, start: int, number: float, out: Floats) -> None:
    """The recent means and jitters include this value. What they are held against does not."""
    summary = halves[start:]
    if not summary[_COUNT]:
        return
    count, mean, step = summary[_COUNT], 1.0 * summary[_MEAN + 2], number - summary[_PREVIOUS]
    short = summary[_MEAN] + (number - summary[_MEAN]) / min(count + 1.0, SHORT)
    medium = summary[_MEAN + 1] + (number - summary[_MEAN + 1]) / min(count + 1.0, MEDIUM)
    out[0], out[1], out[2] = short, medium, mean
    out[3], out[4] = _ratio(number, mean), _ratio(short, mean)
    out[5] = _ratio(short, 1.0 * halves[_GAP])
    if count > 2:
        spread, jitter = 1.0 * summary[_SPREAD], 1.0 * summary[_JITTER + 2]
        out[6] = _in_units(number - mean, spread)
        out[7] = _in_units(short - mean, spread)
        out[8] = _in_units(medium - mean, spread)
        out[9] = _in_units(step, jitter)
        out[10] = _in_units(short - summary[_MEAN + 1], jitter)
        for at in range(2):
            recent = 1.0 * summary[_JITTER + at]
            out[11 + at] = _in_units(recent + (abs(step) - recent) / MEMORIES[at], jitter)
        out[13] = spread


@inlined
def add_number(summary: Float32s, number: float) -> None:
    count, step = summary[_COUNT], number - summary[_MEAN + 2]
    reach = _REACH * summary[_SPREAD]
    if count >= _ROWS_BEFORE_REACH and reach > 0.0:
        step = min(max(step, -reach), reach)
    if count:
        _add_size(summary[_JITTER:], count - 1, abs(number - summary[_PREVIOUS]))
        _add_to_mean(summary, _SPREAD, min(count, LONG), abs(step))
    long = summary[_MEAN + 2] + step / min(count + 1.0, LONG)
    _add_to_means(summary[_MEAN:], count, number)
    summary[_MEAN + 2], summary[_COUNT], summary[_PREVIOUS] = long, count + 1, number


@inlined
def read_link(
    pair: tuple[Floats, Float32s], halves: Float32s, start: int, time: float, out: Floats
) -> None:
    words, own = pair
    if halves[_ROWS]:
        out[0] = min(own[_MEETINGS] / halves[_ROWS], 1.0)
        out[1] = halves[start] + ((own[_MEETINGS] == 0) - halves[start]) / FAR_ROWS
    out[2], out[3] = own[_MEETINGS], 0.0
    if own[_MEETINGS]:
        out[3], out[4] = max(time - words[_MET], 0.0), max(time - words[_LAST_MET], 0.0)
    out[5] = own[_PAIR_LABELS]
    if own[_PAIR_LABELS]:
        out[6], out[7] = own[PAIR_LABEL], own[_PAIR_MEAN]


@inlined
def add_link(pair: tuple[Floats, Float32s], halves: Float32s, start: int, time: float) -> None:
    words, own = pair
    is_new = own[_MEETINGS] == 0
    _add_to_mean(halves, start, min(halves[_ROWS] + 1.0, FAR_ROWS), 1.0 * is_new)
    words[_MET] = time if is_new else min(words[_MET], time)
    words[_LAST_MET], own[_MEETINGS] = time, own[_MEETINGS] + 1


@inlined
def label_link(own: Float32s, label: float, is_regression: bool) -> None:
    """For classes, the mean is of whether a label is the one before it again."""
    value = label if is_regression else 1.0 * (label == own[PAIR_LABEL])
    _add_to_mean(own, _PAIR_MEAN, min(own[_PAIR_LABELS] + 1.0, MEDIUM), value)
    own[PAIR_LABEL], own[_PAIR_LABELS] = label, own[_PAIR_LABELS] + 1


@inlined
def read_targets(words: Floats, halves: Float32s, start: int, time: float, out: Floats) -> None:
    out[0] = halves[_LABELS]
    if halves[_LABELS]:
        out[1], out[2] = max(time - words[_LABELLED], 0.0), halves[start + _PREVIOUS]
        for at in range(len(MEMORIES)):
            out[3 + at] = halves[start + _MEAN + at]
    if halves[_LABELS] > 1:
        out[6] = halves[start + _SPREAD]


@inlined
def add_target(words: Floats, halves: Float32s, start: int, target: float, time: float) -> None:
    add_number(halves[start:], target)
    words[_LABELLED], halves[_LABELS] = time, halves[_LABELS] + 1


@inlined
def read_labels(words: Floats, halves: Float32s, classes: Int32s, time: float, out: Floats) -> None:
    """Each of `classes` is a number, and where its summary starts."""
    out[0] = halves[_LABELS]
    if not halves[_LABELS]:
        return
    out[1] = since = max(time - words[_LABELLED], 0.0)
    out[2], out[3], out[4] = halves[_LAST_CLASS], halves[_RUN], max(time - words[_RUN_BEGAN], 0.0)
    out[5], out[6] = halves[_USUAL_CLASS], halves[_LEAD]
    for each in range(len(classes)):
        summary, own = halves[classes[each, 1] :], out[LABEL_FEATURES + CLASS_FEATURES * each :]
        for at in range(len(MEMORIES)):
            own[at] = summary[at]
        if summary[2]:
            own[_AGE] = since + summary[_AGE]


@inlined
def add_label(words: Floats, halves: Float32s, classes: Int32s, label: float, time: float) -> None:
    """`time` is that of the labelled row."""
    labels = halves[_LABELS]
    for each in range(len(classes)):
        summary, is_own = halves[classes[each, 1] :], classes[each, 0] == label
        _add_to_means(summary, labels, 1.0 * is_own)
        summary[_AGE] = 0.0 if is_own else bounded(summary[_AGE] + (time - words[_LABELLED]))
    if halves[_LAST_CLASS] != label:
        halves[_LAST_CLASS], halves[_RUN], words[_RUN_BEGAN] = label, 0.0, time
    # Boyer and Moore's majority vote, which needs no summary of each class.
    if not halves[_LEAD]:
        halves[_USUAL_CLASS] = label
    halves[_LEAD] = min(halves[_LEAD] + (1 if halves[_USUAL_CLASS] == label else -1), MEDIUM)
    words[_LABELLED], halves[_LABELS], halves[_RUN] = time, labels + 1, halves[_RUN] + 1
