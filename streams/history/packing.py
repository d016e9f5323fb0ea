"""Features in 16 bits each, since every waiting row keeps all of its candidates.

Those are the upper half of a float32, with two or three digits. An exact feature has both halves.
"""

import numpy as np

from streams.base.arrays import Float32s, Floats, Int32s, Int64s, UInt16s
from streams.kernels.compiled import inlined, kernel

NOWHERE = -1
MISSING = 0x7FC0  # NaN


def blank(rows: int, width: int) -> UInt16s:
    return np.full((rows, width), MISSING, np.uint16)


def rearranged(table: UInt16s, old_places: Int64s) -> UInt16s:
    """A feature that was NOWHERE, or beyond the table's width, is missing."""
    new = blank(len(table), len(old_places))
    known = np.flatnonzero((old_places != NOWHERE) & (old_places < table.shape[1]))
    new[:, known] = table[:, old_places[known]]
    return new


@inlined
def pack(features: Floats, places: Int32s, out: UInt16s) -> None:
    """`places` has those of each feature's upper and lower half."""
    for feature in range(len(features)):
        upper, lower = places[feature, 0], places[feature, 1]
        bits = np.float32(features[feature]).view(np.uint32)
        if lower != NOWHERE:
            out[np.uint32(upper)], out[np.uint32(lower)] = bits >> 16, bits & 0xFFFF
        elif upper != NOWHERE:
            out[np.uint32(upper)] = (bits + 0x8000) >> 16


def unpacked(table: UInt16s, places: Int32s) -> Float32s:
    """By feature, and then by row."""
    values = np.empty((len(places), len(table)), np.float32)
    _unpack_all(table, places, values)
    return values


@inlined
def unpack(packed: UInt16s, places: Int32s, feature: int) -> np.float32:
    upper, lower = places[feature, 0], places[feature, 1]
    low = 0 if lower == NOWHERE else np.int64(packed[np.uint32(lower)])
    return np.uint32(np.int64(packed[np.uint32(upper)]) << 16 | low).view(np.float32)


@kernel
def _unpack_all(table: UInt16s, places: Int32s, values: Float32s) -> None:
    for first in range(0, len(table), 64):  # so that the rows stay in the cache
        for feature in range(len(places)):
            for row in range(first, min(first + 64, len(table))):
                values[feature, row] = unpack(table[row], places, feature)
