"""What is counted of one column in a window of rows. It holds no row's value.

Numbers count by the logarithm of their size. That tames heavy tails, and turns a change of unit
into a shift. Categories count by 16 bits of their hash: each bit is set in some share of the rows,
and those shares move when the mix of categories does, however many there are.
"""

import numpy as np

from streams.base.arrays import Floats, Record
from streams.kernels.compiled import inlined

STEPS_PER_OCTAVE = 256
HASH_BITS = 16

_LANES = np.uint64(0x0001_0001_0001_0001)  # Four counts of 16 bits share a word.
_LONGEST_STEP = 4 * STEPS_PER_OCTAVE

TALLY = np.dtype(
    [(name, "i4") for name in ("present", "values", "texts", "zeros", "negatives", "changes")]
    + [(name, "i4") for name in ("sizes", "categories", "last_size", "last_code")]
    # A step is the distance from one size to the next.
    + [(name, "i8") for name in ("size_sum", "size_squares", "step_sum", "step_squares")]
    + [("bits", "u8", (HASH_BITS // 4,))]
)


@inlined
def add_number(tally: Record, number: float) -> None:
    tally.values += 1
    code = -1
    if number == 0.0:
        tally.zeros += 1
    else:
        code = size = _size_of(number)
        step = min(abs(size - tally.last_size), _LONGEST_STEP) if tally.sizes else 0
        tally.negatives += number < 0.0
        tally.sizes += 1
        tally.size_sum += size
        tally.size_squares += size * size
        tally.step_sum += step
        tally.step_squares += step * step
        tally.last_size = size
    tally.changes += code != tally.last_code
    tally.last_code = code


@inlined
def add_numbers(tally: Record, numbers: Floats, stride: int, count: int) -> None:
    """As `add_number` for so many of them, with the sums in registers."""
    last_size, last_code = np.int64(tally.last_size), np.int64(tally.last_code)
    zeros = negatives = changes = size_sum = size_squares = step_sum = step_squares = 0
    longest_step = _LONGEST_STEP if tally.sizes else 0
    for at in range(count):
        number, code = numbers[np.uint64(at * stride)], -1
        if number == 0.0:
            zeros += 1
        else:
            code = size = _size_of(number)
            step = min(abs(size - int(last_size)), longest_step)
            negatives += number < 0.0
            size_sum, size_squares = size_sum + size, size_squares + size * size
            step_sum, step_squares = step_sum + step, step_squares + step * step
            last_size, longest_step = np.int64(size), _LONGEST_STEP
        changes += code != last_code
        last_code = np.int64(code)
    tally.values, tally.sizes = tally.values + count, tally.sizes + count - zeros
    tally.zeros, tally.negatives = tally.zeros + zeros, tally.negatives + negatives
    tally.size_sum, tally.size_squares = (
        tally.size_sum + size_sum,
        tally.size_squares + size_squares,
    )
    tally.step_sum, tally.step_squares = (
        tally.step_sum + step_sum,
        tally.step_squares + step_squares,
    )
    tally.changes, tally.last_size, tally.last_code = tally.changes + changes, last_size, last_code


@inlined
def add_category(tally: Record, hash_: np.uint64) -> None:
    tally.values += 1
    tally.texts += 1
    tally.categories += 1
    for word in range(HASH_BITS // 4):
        tally.bits[word] += hash_ >> np.uint64(word) & _LANES
    code = np.int64(hash_ >> np.uint64(4) & np.uint64(0xFFF))
    tally.changes += code != tally.last_code
    tally.last_code = code


@inlined
def rows_with_bit(tally: Record, bit: int) -> int:
    return int(np.int64(tally.bits[bit // 4] >> np.uint64(16 * (bit % 4)) & np.uint64(0xFFFF)))


@inlined
def _size_of(number: float) -> int:
    """About `STEPS_PER_OCTAVE` times its binary logarithm, from its exponent and next 8 bits."""
    top = int(np.float64(number).view(np.int64) >> 44 & 0x7FFFF)
    fraction = top & 0xFF
    return top - 1023 * STEPS_PER_OCTAVE + (89 * fraction * (STEPS_PER_OCTAVE - fraction) >> 16)
