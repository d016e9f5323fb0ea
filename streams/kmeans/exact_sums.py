"""Sums that come out the same in any order, so that each partition can add up its own chunks.

The range of float64 is cut into fixed bins of 40 bits. A sum keeps the highest bin that any term
has reached, and for it and the two below, the total of the terms' digits with no carry.
"""

import numpy as np

from streams.arrays import Floats, Int64s
from streams.compiled import kernel

_BITS, _BINS = 40, 3
_LOWEST_EXPONENT = -1_075


def no_sums(rows: int, columns: int) -> Int64s:
    return np.zeros((rows, columns, 1 + _BINS), np.int64)


def add_terms(digits: Int64s, terms: Floats) -> None:
    """It has room for eight million calls."""
    _add(digits.reshape(-1, 1 + _BINS), terms.reshape(-1).view(np.int64))


def totals_of(parts: list[Int64s]) -> Floats:
    top = np.max([part[..., 0] for part in parts], axis=0)
    totals = np.zeros(top.shape)
    for below in reversed(range(_BINS)):
        digit = np.zeros(top.shape, np.int64)
        for part in parts:
            place = below - (top - part[..., 0])
            digit += np.choose(place + 1, [0, *np.moveaxis(part[..., 1:], -1, 0)], mode="clip")
        totals += np.ldexp(digit.astype(np.float64), (top - below) * _BITS + _LOWEST_EXPONENT)
    return totals


@kernel
def _add(digits: Int64s, terms: Int64s) -> None:
    for cell in range(len(terms)):
        bits = terms[cell]
        if bits << 1 == 0:
            continue
        exponent = (bits >> 52) & 0x7FF
        mantissa = (bits & ((1 << 52) - 1)) | (1 << 52 if exponent else 0)
        lowest_bit = max(exponent, 1)
        top = max(digits[cell, 0], (lowest_bit + 52) // _BITS)
        for _ in range(min(top - digits[cell, 0], _BINS)):
            for place in range(_BINS, 1, -1):
                digits[cell, place] = digits[cell, place - 1]
            digits[cell, 1] = 0
        digits[cell, 0], sign = top, (bits >> 63) | 1
        for below in range(_BINS):
            shift = lowest_bit - (top - below) * _BITS
            moved = mantissa << min(shift, 63) if shift >= 0 else mantissa >> min(-shift, 63)
            digits[cell, 1 + below] += sign * (moved & ((1 << _BITS) - 1))
