"""64-bit hashes of texts. They are stored, so they must never change."""

from collections.abc import Sequence

import numpy as np
import orjson
import pyarrow as pa

from streams.base.arrays import Bytes, Int64s, UInt64s
from streams.kernels.compiled import inlined, kernel
from streams.kernels.draws import mix

_FEWEST_FOR_ARROW = 32  # Setting it up takes longer than a loop over fewer.


def hashes_of(texts: list[bytes]) -> UInt64s:
    ends = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()
    hashes = np.empty(len(texts), np.uint64)
    _hash_each(np.frombuffer(bytearray().join(texts), np.uint8), ends, 0, hashes)
    return hashes


def hashes_of_texts(texts: Sequence[str | None]) -> UInt64s:
    """Those of their UTF-8, with no object made for each. None gets 0."""
    if len(texts) < _FEWEST_FOR_ARROW:
        hashes = hashes_of([(text or "").encode() for text in texts])
        hashes[[at for at, text in enumerate(texts) if text is None]] = 0
        return hashes
    array, hashes = pa.array(texts, pa.large_string()), np.zeros(len(texts), np.uint64)
    if array.null_count == len(texts):
        return hashes
    _, offsets, content = array.buffers()
    ends = np.frombuffer(offsets, np.int64, len(texts) + 1)[1:].copy()
    _hash_each(np.frombuffer(bytearray(content), np.uint8), ends, 0, hashes)
    hashes *= array.is_valid().to_numpy(zero_copy_only=False)
    return hashes


def hashes_of_integers(numbers: list[int]) -> UInt64s:
    """Those of their digits, with no object made for each."""
    content = np.frombuffer(bytearray(orjson.dumps(numbers)[1:-1] + b","), np.uint8)
    hashes = np.empty(len(numbers), np.uint64)
    _hash_each(content, np.flatnonzero(content == ord(","))[: len(numbers)], 1, hashes)
    return hashes


@kernel
def _hash_each(content: Bytes, ends: Int64s, gap: int, hashes: UInt64s) -> None:
    for at in range(len(ends)):
        hashes[at] = hash_of(content, ends[at - 1] + gap if at else 0, ends[at])


@inlined
def hash_of(content: Bytes, start: int, end: int) -> np.uint64:
    """Never 0, which can thus mean none."""
    state = mix(np.uint64(0), end - start)
    for word_start in range(start, end, 8):
        word = np.uint64(0)
        for place in range(word_start, min(word_start + 8, end)):
            word = word << np.uint64(8) | np.uint64(content[place])
        state = mix(state, word)
    return max(state, np.uint64(1))
