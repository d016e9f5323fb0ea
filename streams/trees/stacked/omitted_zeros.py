"""Numbers whose absence means zero, as in a sparse file or a bag of words.

A z-score would put their absence at their mean, and lose what matters most: that they are there.
"""

import math

from streams.arrays import Record
from streams.compiled import inlined

_LEAST_ABSENCE = 0.1
# So far from zero, a column is a time or a measurement, and what matters is how it varies.
_FAR_SPREADS, _ROWS_TO_TELL = 50.0, 16
_LEAST_RATIO = 1e-6


@inlined
def note_presence(scaler: Record, row: int, value: float) -> None:
    """Call it before `track`. It counts gaps and not their rows, so an outage weighs little."""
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
