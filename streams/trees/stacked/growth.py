"""Changes to the trees' shape: a split, a new start, a cut to fit memory."""

import numpy as np

from streams.arrays import Record, Records, UInt64s
from streams.compiled import inlined, kernel
from streams.trees.draws import mix
from streams.trees.stacked.kalman import start_node
from streams.trees.stacked.model import IS_LEAF, NO_ROW, Model, Rules
from streams.trees.stacked.row import goes_left
from streams.trees.stacked.votes import LONG_DECAY, SHORT_DECAY
from streams.trees.stacked.window import FIRST_ROW, Window, row_at, value_in

# A child starts from its parent's shares, which count as one row older than all of its own.
_INHERITED_WEIGHT = 1.0
_FADED = 1e-20


@inlined
def previous_row(window: Window, member: int, row: int) -> int:
    """The row before this one at its leaf. It may have left the window."""
    link = window.links[np.uint32(member), np.uint64(row - window.marks[FIRST_ROW])]
    return row - link if link else NO_ROW


@inlined
def _start_leaf(model: Model, index: int, depth: int) -> None:
    node, leaf = model.nodes[index], model.leaves[index]
    node.left, node.column, node.is_text = IS_LEAF, 0, False
    leaf.newest_row, leaf.depth, leaf.member = NO_ROW, depth, index % len(model.members)
    leaf.rows = leaf.long_weight = leaf.short_weight = leaf.long_mean = leaf.short_mean = 0.0
    for lane in range(model.shares.shape[1]):
        model.shares[index, lane] = model.steps[index, lane] = 0.0
    start_node(model, index, 0, model.clock[0].classes)


@inlined
def _hand_down(
    model: Model,
    rules: Rules,
    window: Window,
    index: int,
    row: int,
    tail: tuple[int, float, float],
) -> tuple[int, float, float]:
    """Give a new leaf a row older than its others. `tail` is the last one, and its two fades."""
    leaf, kept, (later_row, long_fade, short_fade) = model.leaves[index], row_at(window, row), tail
    first_row = window.marks[FIRST_ROW]
    if later_row == NO_ROW:
        leaf.newest_row = row
    else:
        window.links[np.uint32(leaf.member), np.uint64(later_row - first_row)] = later_row - row
    window.links[np.uint32(leaf.member), np.uint64(row - first_row)] = 0
    leaf.rows += 1.0
    long, short = kept.weight * long_fade, kept.weight * short_fade
    leaf.long_weight += long
    leaf.short_weight += short
    if rules.is_regression:
        leaf.long_mean += long / leaf.long_weight * (kept.target - leaf.long_mean)
        leaf.short_mean += short / leaf.short_weight * (kept.target - leaf.short_mean)
    else:
        label = np.uint32(kept.target)
        model.shares[index, label] += long
        model.shares[index, np.uint64(model.shares.shape[1] // 2 + label)] += short
    return row, long_fade * LONG_DECAY, max(short_fade * SHORT_DECAY, _FADED)


@inlined
def _settle(
    model: Model, rules: Rules, index: int, parent: int, tail: tuple[int, float, float]
) -> None:
    """Turn a new leaf's sums into shares. A root is its own parent, and inherits nothing."""
    leaf, above, lanes = model.leaves[index], model.leaves[parent], model.shares.shape[1] // 2
    leaf.rows_until_try = rules.grace_rows - int(leaf.rows)
    inherited = _INHERITED_WEIGHT if parent != index else 0.0
    long, short = inherited * tail[1], inherited * tail[2]
    leaf.long_weight += long
    leaf.short_weight += short
    if leaf.long_weight == 0.0:
        return
    leaf.long_mean += long / leaf.long_weight * (above.long_mean - leaf.long_mean)
    leaf.short_mean += short / leaf.short_weight * (above.short_mean - leaf.short_mean)
    for lane in range(model.clock[0].classes):
        _settle_share(model, index, parent, lane, long, leaf.long_weight)
        _settle_share(model, index, parent, lanes + lane, short, leaf.short_weight)


@inlined
def _settle_share(
    model: Model, index: int, parent: int, lane: int, inherited: float, weight: float
) -> None:
    share = (model.shares[index, lane] + inherited * model.shares[parent, lane]) / weight
    model.shares[index, lane] = max(share, _FADED)


@inlined
def start_member(model: Model, rules: Rules, window: Window, member: int, first_row: int) -> None:
    """A new tree, whose root has the window's rows from `first_row` on."""
    clock, record = model.clock[0], model.members[member]
    record.nodes, record.born_at_row = 1, clock.learned_rows
    record.error, record.rows = 1.0, 0.0
    _start_leaf(model, member, 0)
    tail = (NO_ROW, 1.0, 1.0)
    for row in range(clock.learned_rows - 1, max(first_row, clock.oldest_row) - 1, -1):
        tail = _hand_down(model, rules, window, member, row, tail)
    _settle(model, rules, member, member, tail)


@inlined
def split(
    model: Model,
    rules: Rules,
    window: Window,
    index: int,
    best: Record,
    category_bits: UInt64s,
    is_text: bool,
) -> None:
    clock, node, leaf = model.clock[0], model.nodes[index], model.leaves[index]
    members, member = len(model.members), leaf.member
    node.column, node.threshold, node.is_text = best.column, best.threshold, is_text
    node.missing_left = best.missing_left != 0
    for word in range(model.category_bits.shape[1]):
        model.category_bits[index, word] = category_bits[word] if word < len(category_bits) else 0
    node.left = left = model.members[member].nodes * members + member
    model.members[member].nodes += 2
    clock.digest = mix(mix(clock.digest, best.column), np.float64(best.threshold).view(np.uint64))

    _start_leaf(model, left, leaf.depth + 1)
    _start_leaf(model, left + members, leaf.depth + 1)
    left_tail = right_tail = (NO_ROW, 1.0, 1.0)
    row = leaf.newest_row
    while row >= clock.oldest_row:
        earlier = previous_row(window, member, row)
        is_left = goes_left(model, index, node, value_in(window, row_at(window, row), node.column))
        child, tail = (left, left_tail) if is_left else (left + members, right_tail)
        tail = _hand_down(model, rules, window, child, row, tail)
        left_tail, right_tail = (tail, right_tail) if is_left else (left_tail, tail)
        row = earlier
    _settle(model, rules, left, index, left_tail)
    _settle(model, rules, left + members, index, right_tail)


@kernel
def cut_back(nodes: Records, leaves: Records, members: Records, most_nodes: int) -> None:
    """Drop each member's newest nodes. Their parents predict what they did before they split."""
    for member in range(len(members)):
        if members[member].nodes > most_nodes:
            members[member].nodes = most_nodes
            for index in range(member, most_nodes * len(members), len(members)):
                if nodes[index].left >= most_nodes * len(members):
                    nodes[index].left, nodes[index].is_text = IS_LEAF, False
                    leaves[index].newest_row = NO_ROW
