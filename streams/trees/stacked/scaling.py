"""A running centre and spread that outliers, long runs of one value and slow trends cannot fool."""

import math

import numpy as np

from streams.arrays import Record
from streams.compiled import inlined

SCALER = np.dtype(
    [("rows", "i8")]
    + [(name, "f8") for name in ("centre", "variance", "inverse_spread", "reach", "rate", "last")]
)

_MEMORY_ROWS = 4_000
_YOUNG_ROWS = 64
_REACH_IN_SPREADS = 4.0


@inlined
def track(scaler: Record, value: float) -> None:
    if scaler.rows == 0:
        scaler.centre = scaler.last = value
        scaler.reach = math.inf
        scaler.rate = 0.5
    step = min(max(value - scaler.centre, -scaler.reach), scaler.reach)
    scaler.centre += scaler.rate * step
    # A repeat says nothing of the spread. Counting it would shrink a rare flag's spread to zero.
    change = scaler.rate * (step * step - scaler.variance)
    scaler.variance += change if value != scaler.last else 0.0
    scaler.last = value
    scaler.rows += 1
    # The root and the divisions cost more than all the rest, and change little from row to row.
    if scaler.rows < _YOUNG_ROWS or scaler.rows & 15 == 0:
        scaler.rate = 1.0 / min(scaler.rows + 1, _MEMORY_ROWS)
        if scaler.variance > 0.0:
            spread = math.sqrt(scaler.variance)
            scaler.inverse_spread = 1.0 / spread
            scaler.reach = _REACH_IN_SPREADS * spread if scaler.rows > 10 else math.inf


@inlined
def spread_of(scaler: Record) -> float:
    return 1.0 / scaler.inverse_spread if scaler.inverse_spread > 0.0 else 0.0


@inlined
def standardised(scaler: Record, value: float, limit: float) -> float:
    score: float = (value - scaler.centre) * scaler.inverse_spread
    return min(max(score, -limit), limit)
