"""Named tuples of arrays, as the flat tables of names that are stored."""

import io
from typing import Any, TypeVar

import numpy as np

from streams.arrays import aligned_zeros
from streams.trees.learner import Arrays

Group = TypeVar("Group")


def by_name(prefix: str, group: Any) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in group._asdict().items()}


def from_names(prefix: str, like: Group, arrays: Arrays) -> Group:
    """Copies, so that a saved model can start any number of others."""
    fields = []
    for name, expected in by_name(prefix, like).items():
        if (arrays[name].dtype, arrays[name].ndim) != (expected.dtype, expected.ndim):
            raise ValueError(f"{name} has the wrong type")
        fields.append(aligned_zeros(arrays[name].shape, expected.dtype))
        fields[-1][...] = arrays[name]
    return type(like)(*fields)


def packed(arrays: Arrays) -> memoryview:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getbuffer()


def unpacked(content: bytes | memoryview) -> Arrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)
