"""How a model's rows are divided among its shards, and what a shard hands to a new one."""

from fractions import Fraction
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from streams.base.arrays import Booleans, Bytes, Int64s, UInt64s
from streams.base.errors import quoted
from streams.base.limits import MAX_SHARDS

ShardCount = Annotated[int, Field(ge=1, le=MAX_SHARDS)]


class Layout(BaseModel):
    """Each shard has a range of hashes. A new shard takes a part of one range, its parent's."""

    model_config = ConfigDict(frozen=True)

    counts: tuple[ShardCount, ...] = Field(default=(1,), min_length=1)  # at first, and since
    by: str | None = None  # the field that is hashed. With None it is the id.

    @property
    def count(self) -> int:
        return self.counts[-1]

    @property
    def description(self) -> str:
        by = quoted(self.by) if self.by else "id"
        raised = f" (raised from {', '.join(map(str, self.counts[:-1]))})" * (len(self.counts) > 1)
        return f"{self.count} shards by {by}{raised}" if self.count > 1 else "no shards"

    @property
    def shares(self) -> list[Fraction]:
        """Of all hashes, by shard."""
        return [each.size for each in _ranges(self.counts)]

    @property
    def lineage(self) -> Booleans:
        """By shard: itself, and those that had its range before it."""
        table = np.eye(self.count, dtype=np.bool_)
        for shard, each in enumerate(_ranges(self.counts)):
            if each.parent is not None:
                table[shard] |= table[each.parent]
        return table

    def raised_to(self, count: int) -> "Layout":
        return self if count == self.count else Layout(counts=(*self.counts, count), by=self.by)

    def new_children_of(self, shard: int) -> list[int]:
        """Those of the last raise."""
        ranges = _ranges(self.counts)
        return [at for at in range(self.counts[-2], self.count) if ranges[at].parent == shard]

    def shards_of(self, hashes: UInt64s) -> Int64s:
        starts, owners = _bounds(self.counts)
        return owners[starts.searchsorted(hashes, "right") - 1]

    @field_validator("counts")
    @classmethod
    def _only_rise(cls, counts: tuple[int, ...]) -> tuple[int, ...]:
        if list(counts) != sorted(set(counts)):
            raise ValueError("the number of shards can only be raised")
        return counts


class Inheritance(NamedTuple):
    """A piece of the state that a new shard starts from."""

    checksum: int  # of the whole. A replay may send another, in other bytes.
    number: int
    pieces: int
    content: Bytes


class _Range(NamedTuple):
    start: Fraction
    size: Fraction
    parent: int | None


@cache
def _ranges(counts: tuple[int, ...]) -> tuple[_Range, ...]:
    if len(counts) == 1:
        size = Fraction(1, counts[0])
        return tuple(_Range(at * size, size, None) for at in range(counts[0]))
    old = _ranges(counts[:-1])
    families = [[shard] for shard in range(len(old))]
    for child in range(len(old), counts[-1]):
        max(families, key=lambda family: old[family[0]].size / len(family)).append(child)
    new = {}
    for (parent, *children), (start, size, grandparent) in zip(families, old, strict=True):
        size /= 1 + len(children)
        new[parent] = _Range(start, size, grandparent)
        new |= {own: _Range(start + at * size, size, parent) for at, own in enumerate(children, 1)}
    return tuple(new[shard] for shard in sorted(new))


@cache
def _bounds(counts: tuple[int, ...]) -> tuple[UInt64s, Int64s]:
    starts = np.array([int(each.start * 2**64) for each in _ranges(counts)], np.uint64)
    return np.sort(starts), starts.argsort()
