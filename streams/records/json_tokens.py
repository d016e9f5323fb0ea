"""JSON's numbers, strings and white space, for kernels.

A newline must follow each record, and `PADDING` the last, since text is read a word at a time.
"""

import numpy as np

from streams.base.arrays import Bytes
from streams.kernels.bits import high_product, leading_zeros, trailing_zeros, word_at
from streams.kernels.compiled import inlined

PADDING = bytes(8)
QUOTE, COLON = b'":'

_BACKSLASH, _SPACE = b"\\ "
_BREAKS = sum(1 << byte for byte in b"\t\n\r")
_PLUS, _MINUS, _POINT, _ZERO, _NINE, _A, _E, _Z = b"+-.09aez"
_LOWER_CASE_BIT = 32
_EACH_BYTE = 0x0101010101010101
_ONES, _HIGH_BITS, _QUOTES, _BACKSLASHES, _SPACES, _ZEROS, _PAST_NINE = (
    np.uint64(byte * _EACH_BYTE) for byte in (1, 128, QUOTE, _BACKSLASH, _SPACE, _ZERO, 128 - 10)
)
_PAIRS, _FOURS, _EIGHTS = map(np.uint64, (0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF, 0xFFFFFFFF))

_MOST_DIGITS = 19  # They fit 64 bits.
_FIRST_INEXACT = np.uint64(2**53)
_LAST_EXACT_POWER = 22
_EXACT_POWERS = np.array([float(10**power) for power in range(_LAST_EXACT_POWER + 1)])
_WHOLE_POWERS = np.array([10**power for power in range(9)], np.uint64)
_LAST_POWER = 80  # So no number that is read here is beyond MAX_MAGNITUDE.


def _leading_bits(power: int) -> tuple[int, float]:
    """The first 64 bits of a power of ten, and the scale of the upper half of their products."""
    point = 512
    scaled = (10 ** max(power, 0) << point) // 10 ** max(-power, 0)
    dropped = scaled.bit_length() - 64
    return scaled >> dropped, 2.0 ** (dropped - point + 64)


_POWERS = list(map(_leading_bits, range(-_LAST_POWER, _LAST_POWER + 1)))
_POWER_BITS = np.array([bits for bits, _ in _POWERS], np.uint64)
_POWER_SCALES = np.array([scale for _, scale in _POWERS])


@inlined
def byte_at(text: Bytes, at: int) -> int:
    return int(np.int64(text[np.uint64(at)]))


@inlined
def after_space(text: Bytes, at: int, end: int) -> int:
    while True:
        byte = byte_at(text, at)
        if byte > _SPACE or (byte != _SPACE and (at >= end or not _BREAKS >> byte & 1)):
            return at
        at += 1


@inlined
def are_same(text: Bytes, at: int, other: Bytes, other_at: int, length: int) -> bool:
    """For a length above 0."""
    while length > 8:
        if word_at(text, at) != word_at(other, other_at):
            return False
        at, other_at, length = at + 8, other_at + 8, length - 8
    difference = word_at(text, at) ^ word_at(other, other_at)
    return bool(difference << np.uint64(64 - 8 * length) == 0)


@inlined
def find(text: Bytes, at: int, end: int, key: Bytes, length: int) -> int:
    """Where a key in quotes next starts, or else `end`."""
    firsts = _ONES * np.uint64(key[1])
    while at + length <= end:
        # A byte is 0 where both the key's first letter and its closing quote fit.
        misses = (word_at(text, at + 1) ^ firsts) | (word_at(text, at + length - 1) ^ _QUOTES)
        fits = (misses - _ONES) & ~misses & _HIGH_BITS
        if not fits:
            at += 8
            continue
        at += trailing_zeros(fits) >> 3
        if at + length <= end and are_same(text, at, key, 0, length):
            return at
        at += 1
    return end


@inlined
def string_at(text: Bytes, at: int, end: int) -> tuple[int, bool]:
    """Where it ends, which is past `end` if it is not closed, and whether it is plain ASCII.

    Only a plain one is sure to be valid.
    """
    at, is_plain = at + 1, True
    while at < end:
        word = word_at(text, at)
        # A byte borrows if it is a quote, a backslash or a control character.
        marks = ((word ^ _QUOTES) - _ONES) | ((word ^ _BACKSLASHES) - _ONES) | (word - _SPACES)
        marks = (marks | word) & _HIGH_BITS
        if not marks:
            at += 8
            continue
        at += trailing_zeros(marks) >> 3
        if byte_at(text, at) == QUOTE:
            return at + 1, is_plain
        at, is_plain = at + 1 + (byte_at(text, at) == _BACKSLASH), False
    return end + 1, False


@inlined
def after_word(text: Bytes, at: int) -> int:
    """Past all that could be one number, or a word such as `true`."""
    while True:
        byte = byte_at(text, at)
        is_letter = _A <= byte | _LOWER_CASE_BIT <= _Z
        if not (is_letter or _ZERO <= byte <= _NINE or byte in (_PLUS, _MINUS, _POINT)):
            return at
        at += 1


@inlined
def starts_number(text: Bytes, at: int) -> bool:
    return _ZERO <= byte_at(text, at + (byte_at(text, at) == _MINUS)) <= _NINE


@inlined
def number_at(text: Bytes, start: int) -> tuple[float, int]:
    """The nearest float and where the number ends. NaN leaves it to a full parser.

    That goes for whatever is no valid number, and for integers that a float would round.
    """
    first = start + (byte_at(text, start) == _MINUS)
    whole, at = _digits_at(text, first)
    digits, power, whole_end = at - first, 0, at
    if digits == 0 or (digits > 1 and byte_at(text, first) == _ZERO):
        return np.nan, at
    if byte_at(text, at) == _POINT:
        at += 1
        if byte_at(text, first) == _ZERO:
            digits = 0
            while byte_at(text, at) == _ZERO:
                at += 1
        significant = at
        whole, at = _more_digits_at(text, at, whole)
        digits, power = digits + at - significant, whole_end + 1 - at
        if power == 0:
            return np.nan, at
    if byte_at(text, at) | _LOWER_CASE_BIT == _E:
        sign = byte_at(text, at + 1)
        exponent_start = at + 1 + (sign in (_PLUS, _MINUS))
        exponent, at = _digits_at(text, exponent_start)
        if not 0 < at - exponent_start <= 3:
            return np.nan, at
        power += -int(np.int64(exponent)) if sign == _MINUS else int(np.int64(exponent))
    if digits > _MOST_DIGITS or abs(power) > _LAST_POWER:
        return np.nan, at
    if whole < _FIRST_INEXACT and abs(power) <= _LAST_EXACT_POWER:
        number = float(np.int64(whole))  # Both are exact, so one operation rounds correctly.
        if power < 0:
            number /= _EXACT_POWERS[np.uint64(-power)]
        else:
            number *= _EXACT_POWERS[np.uint64(power)]
    elif at == whole_end or whole == 0:
        return np.nan, at
    else:
        number = _rounded(whole, power)
    return number * (1 - 2 * (first - start)), at  # A branch on the sign is often mispredicted.


@inlined
def _rounded(whole: np.uint64, power: int) -> float:
    """The first step of Eisel and Lemire's method. NaN for the few that are too close to a tie."""
    shift = leading_zeros(whole)
    # The exact product is at least this, and less than 2 more.
    product = high_product(whole << np.uint64(shift), _POWER_BITS[power + _LAST_POWER])
    dropped = 11 - leading_zeros(product)
    rest, half = np.int64(product) & ((1 << dropped) - 1), 1 << (dropped - 1)
    if half - 1 <= rest <= half:
        return np.nan
    kept = np.int64(product >> np.uint64(dropped)) + (rest > half)
    scale = float(1 << dropped) / float(np.uint64(1) << np.uint64(shift))
    return float(kept * scale * _POWER_SCALES[power + _LAST_POWER])


@inlined
def _digits_at(text: Bytes, at: int) -> tuple[np.uint64, int]:
    whole = np.uint64(0)
    while True:
        digit = np.uint64(byte_at(text, at) - _ZERO)
        if digit > np.uint64(9):
            return whole, at
        whole, at = np.uint64(10) * whole + digit, at + 1


@inlined
def _more_digits_at(text: Bytes, at: int, whole: np.uint64) -> tuple[np.uint64, int]:
    """Fractions are long, so this takes up to eight digits at once."""
    count = 8
    while count == 8:
        word = word_at(text, at) ^ _ZEROS
        count = trailing_zeros(((word + _PAST_NINE) | word) & _HIGH_BITS) >> 3
        if count:
            word <<= np.uint64(64 - 8 * count)
            word = (word * np.uint64(10) + (word >> np.uint64(8))) & _PAIRS
            word = (word * np.uint64(100) + (word >> np.uint64(16))) & _FOURS
            word = (word * np.uint64(10_000) + (word >> np.uint64(32))) & _EIGHTS
            whole, at = whole * _WHOLE_POWERS[np.uint64(count)] + word, at + count
    return whole, at
