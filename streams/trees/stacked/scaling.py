"""A running centre and spread that outliers, long runs of one value and slow trends cannot fool.

Numbers whose absence means zero, as in a sparse file or a bag of words, are scaled from zero. A
z-score would put their absence at their mean, and lose what matters most: that they are there.
"""

import math

import numpy as np

from streams.base.arrays import Record
from streams.kernels.compiled import inlined

SCALER = np.dtype(
    [("rows", "i8"), ("far_rows", "i4"), ("close_rows", "i4")]
    + [(name, "f8") for name in ("centre", "variance", "inverse_spread", "reach", "rate", "last")]
    + [("lowest", "f8"), ("highest", "f8")]  # since the last check
    + [("next_row", "i8"), ("absence", "f4"), ("has_zero", "i4")]  # for omitted zeros
)

_MEMORY_ROWS = 4_000
ROWS_PER_CHECK, YOUNG_ROWS = 32, 128
_REACH_IN_SPREADS, _ROWS_BEFORE_REACH = 4.0, 10
# A scale is given up after so many rows in a row that are out of reach and up to this far off, or
# that are this close together, in spreads. Fewer may be an outage or a quiet night.
_FAR_OFF, _FAR_ROWS = 30.0, 256
_CLOSE_TOGETHER, _CLOSE_ROWS = 1e-3, 2_048

FILL = np.dtype(
    [(name, "i8") for name in ("rows", "features", "columns", "check_at_row")]
    + [(name, "i8") for name in ("has_zero", "is_sparse", "omits_zeros")]
    + [("values", "f8")]  # of a row, as a fading mean
)

# Shares of the cells that have a value. A row has a limit to its cells, so the first also bounds
# the list of text columns that goes with questions about rows that are not sparse.
_SPARSE_BELOW, _GAPPY_BELOW = 1 / 3, 0.75
_FILL_MEMORY_ROWS = 8_000  # so that a short outage does not flip whether rows count as sparse
_FEWEST_ROWS_PER_CHECK, _ROWS_PER_ROW_OF_CHECK, _MOST_ROWS_PER_CHECK = 8, 16, 2_000
_LEAST_ABSENCE = 0.1
# So far from zero, a column is a time or a measurement, and what matters is how it varies.
_FAR_SPREADS, _ROWS_TO_TELL = 50.0, 16
_LEAST_RATIO = 1e-6
NO_ABSENCE = 1e-6  # Fading further would end in subnormal numbers, which are very slow.


@inlined
def track(scaler: Record, value: float) -> bool:
    """True if it has given up the old scale for a new one."""
    if scaler.rows == 0:
        scaler.centre = scaler.last = scaler.lowest = scaler.highest = value
        scaler.reach = math.inf
    step = min(max(value - scaler.centre, -scaler.reach), scaler.reach)
    scaler.centre += scaler.rate * step
    scaler.far_rows = (scaler.far_rows + 1) * (abs(step) == scaler.reach)
    # A repeat says nothing of the spread. Counting it would shrink a rare flag's spread to zero.
    change = scaler.rate * (step * step - scaler.variance)
    scaler.variance += change if value != scaler.last else 0.0
    scaler.last = value
    scaler.lowest, scaler.highest = min(scaler.lowest, value), max(scaler.highest, value)
    scaler.rows += 1
    is_checked = scaler.rows & (ROWS_PER_CHECK - 1) == 0
    is_rescaled = is_checked and _rescale_if_wrong(scaler)
    # The root and the divisions cost more than all the rest, and change little from row to row.
    if is_checked or scaler.rows < YOUNG_ROWS:
        scaler.rate = 1.0 / min(scaler.rows + 1, _MEMORY_ROWS)
        if scaler.variance > 0.0:
            spread = math.sqrt(scaler.variance)
            scaler.inverse_spread = 1.0 / spread
            scaler.reach = (
                _REACH_IN_SPREADS * spread if scaler.rows > _ROWS_BEFORE_REACH else math.inf
            )
    return bool(is_rescaled)


@inlined
def _rescale_if_wrong(scaler: Record) -> bool:
    """After a change of unit, or an outlier among the first rows, tracking would take for ever."""
    lowest, highest, spread = scaler.lowest, scaler.highest, spread_of(scaler)
    scaler.lowest, scaler.highest = math.inf, -math.inf
    width, distance = highest - lowest, max(highest - scaler.centre, scaler.centre - lowest)
    is_far = scaler.far_rows >= _FAR_ROWS and distance > _FAR_OFF * spread
    scaler.close_rows = (scaler.close_rows + ROWS_PER_CHECK) * (
        0 < width < _CLOSE_TOGETHER * spread
    )
    is_spoilt = scaler.rows <= YOUNG_ROWS and 0.0 < width < 0.5 * spread
    if not (is_spoilt or is_far or scaler.close_rows >= _CLOSE_ROWS):
        return False
    scaler.far_rows = scaler.close_rows = 0
    scaler.centre, scaler.rows = 0.5 * (lowest + highest), ROWS_PER_CHECK
    scaler.variance = (width / 4.0) ** 2 if width > 0.0 else scaler.variance
    return True


@inlined
def spread_of(scaler: Record) -> float:
    return 1.0 / scaler.inverse_spread if scaler.inverse_spread > 0.0 else 0.0


@inlined
def standardised(scaler: Record, value: float, limit: float) -> float:
    score: float = (value - scaler.centre) * scaler.inverse_spread
    return min(max(score, -limit), limit)


@inlined
def note_row(fill: Record, values: int) -> None:
    fill.rows += 1
    fill.values += (values - fill.values) / min(fill.rows, _FILL_MEMORY_ROWS)
    fill.is_sparse = fill.values < _SPARSE_BELOW * fill.columns
    # Seldom, since it changes what the linear terms mean.
    if fill.rows >= max(fill.check_at_row, _FEWEST_ROWS_PER_CHECK):
        pause = min(fill.rows // _ROWS_PER_ROW_OF_CHECK, _MOST_ROWS_PER_CHECK)
        fill.check_at_row = fill.rows + _FEWEST_ROWS_PER_CHECK + pause
        is_gappy = fill.values < _GAPPY_BELOW * fill.columns
        fill.omits_zeros = fill.is_sparse or (is_gappy and not fill.has_zero)


@inlined
def note_presence(scaler: Record, row: int, value: float) -> None:
    """Call it before `track`. It counts gaps and not their rows, so an outage weighs little."""
    if row > scaler.next_row or scaler.absence > NO_ABSENCE:
        rate = scaler.rate if scaler.rows else 1.0
        scaler.absence += rate * ((row > scaler.next_row) - scaler.absence)
    scaler.next_row = row + 1
    scaler.has_zero |= value == 0.0


@inlined
def counts_from_zero(scaler: Record, rows_omit_zeros: bool) -> bool:
    if scaler.absence < _LEAST_ABSENCE:
        return False
    if scaler.inverse_spread == 0.0:
        return True  # A constant with gaps is a flag in any stream.
    spreads = abs(scaler.centre) * scaler.inverse_spread
    is_far = spreads > _FAR_SPREADS and scaler.rows > _ROWS_TO_TELL
    return bool(rows_omit_zeros and not scaler.has_zero and not is_far)


@inlined
def from_zero(scaler: Record, value: float, limit: float) -> float:
    """In units of the column's usual size."""
    size = math.sqrt(scaler.centre * scaler.centre + scaler.variance)
    # With no size to go by, or one that a wild value has spoilt, being there is all that counts.
    if size == 0.0 or 0.0 < abs(value) < _LEAST_RATIO * size:
        return 1.0
    return min(max(value / size, -limit), limit)
