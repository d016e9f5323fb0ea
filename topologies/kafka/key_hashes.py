"""The MurmurHash2 of Kafka's usual partitioner, for many keys at once."""

from collections.abc import Sequence

import numpy as np
from aiokafka.partitioner import murmur2
from numpy.typing import NDArray

_SEED, _FACTOR = np.uint32(0x9747B28C), np.uint32(0x5BD1E995)
_FEWEST_FOR_NUMPY = 16  # Setting it up takes longer than a loop over fewer.


def key_hashes(keys: Sequence[bytes]) -> NDArray[np.uint32]:
    if len(keys) < _FEWEST_FOR_NUMPY:
        return np.array(list(map(murmur2, keys)), np.uint32)
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    starts, whole_words = lengths.cumsum() - lengths, lengths // 4
    content = b"".join([*keys, bytes(4)])
    word_at = np.ndarray(len(content) - 3, "<u4", content, strides=(1,))
    hashes = lengths.astype(np.uint32) ^ _SEED
    for word in range(whole_words.max()):  # Each pass takes a word of every key that has one more.
        rows = np.flatnonzero(whole_words > word)
        mixed = word_at[starts[rows] + 4 * word] * _FACTOR
        hashes[rows] = hashes[rows] * _FACTOR ^ (mixed ^ mixed >> 24) * _FACTOR
    tail_bits = (8 * (lengths % 4)).astype(np.uint32)
    tails = word_at[starts + 4 * whole_words] & (1 << tail_bits) - 1
    hashes = np.where(tail_bits, (hashes ^ tails) * _FACTOR, hashes)
    hashes = (hashes ^ hashes >> 13) * _FACTOR
    return np.asarray(hashes ^ hashes >> 15, np.uint32)
