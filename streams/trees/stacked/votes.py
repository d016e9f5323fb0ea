"""The two voting heads: the mean over members of what their leaves have seen, as in a forest.

One remembers about a thousand of a leaf's rows, and the other about five.
"""

import numpy as np

from streams.arrays import Index, Record
from streams.compiled import inlined
from streams.lanes import FLOAT32_LANES, load, spread, store
from streams.trees.stacked.model import LONG_VOTE, SHORT_VOTE, Model
from streams.trees.stacked.row import Row

LONG_DECAY, SHORT_DECAY = 0.999, 0.8
SHARE_FLOOR = 0.01  # is added before the logarithm: a few leaves cannot rule a class out
# A share that decayed freely would become a subnormal number, which is very slow.
_LEAST_SHARE = 1e-12
_MEMBER_MEMORY_ROWS = 333.0


@inlined
def sum_shares(model: Model, row: Row) -> None:
    lanes = model.shares.shape[1] // 2
    for lane in range(0, lanes, FLOAT32_LANES):
        long = short = spread(np.float32(0.0))
        for at in range(len(model.members)):
            index = np.uint32(row.leaves[at])
            say = spread(np.float32(model.members[np.uint32(model.leaves[index].member)].say))
            long = long + say * load(model.shares, index, lane)
            short = short + say * load(model.shares, index, lanes + lane)
        store(row.sums, LONG_VOTE, lane, long)
        store(row.sums, SHORT_VOTE, lane, short)


@inlined
def mean_targets(model: Model, row: Row, centre: float) -> tuple[float, float]:
    """Both heads' estimates. Summing distances from a centre keeps their precision."""
    long = short = 0.0
    for at in range(len(model.members)):
        leaf = model.leaves[row.leaves[at]]
        say = model.members[leaf.member].say if leaf.long_weight > 0.0 else 0.0
        long += say * (leaf.long_mean - centre)
        short += say * (leaf.short_mean - centre)
    return centre + long, centre + short


@inlined
def count_class(model: Model, index: Index, label: int, weight: float) -> None:
    lanes = model.shares.shape[1] // 2
    long_rate, short_rate = _add_weight(model.leaves[index], weight)
    long_kept, short_kept = spread(np.float32(1 - long_rate)), spread(np.float32(1 - short_rate))
    least = spread(np.float32(_LEAST_SHARE))
    for lane in range(0, lanes, FLOAT32_LANES):
        long, short = load(model.shares, index, lane), load(model.shares, index, lanes + lane)
        store(model.shares, index, lane, long * long_kept + least)
        store(model.shares, index, lanes + lane, short * short_kept + least)
    model.shares[index, label] += long_rate
    model.shares[index, lanes + label] += short_rate


@inlined
def count_target(leaf: Record, target: float, weight: float) -> None:
    long_rate, short_rate = _add_weight(leaf, weight)
    leaf.long_mean += long_rate * (target - leaf.long_mean)
    leaf.short_mean += short_rate * (target - leaf.short_mean)


@inlined
def _add_weight(leaf: Record, weight: float) -> tuple[float, float]:
    leaf.long_weight = LONG_DECAY * leaf.long_weight + weight
    leaf.short_weight = SHORT_DECAY * leaf.short_weight + weight
    return weight / leaf.long_weight, weight / leaf.short_weight


@inlined
def judge_member(member: Record, error: float, weight: float) -> None:
    member.rows = min(member.rows + weight, _MEMBER_MEMORY_ROWS)
    member.error += min(1.0, weight / member.rows) * (error - member.error)
