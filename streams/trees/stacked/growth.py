"""Changes to the trees' shape: a split, a new start, a cut to fit memory."""

import numpy as np

from streams.arrays import Floats, Int32s, Records, UInt64s
from streams.compiled import inlined, kernel
from streams.lanes import FLOAT32_LANES, load, spread, store
from streams.trees.draws import mix
from streams.trees.stacked.kalman import start_node
from streams.trees.stacked.model import IS_LEAF, IS_TEXT, NO_ROW, Model, Rules, column_of
from streams.trees.stacked.row import goes_left
from streams.trees.stacked.votes import LONG_DECAY, SHORT_DECAY
from streams.trees.stacked.window import FIRST_ROW, Window, value_in

# A child starts from its parent's shares, which count as one row older than all of its own.
_INHERITED_WEIGHT = 1.0
# A new leaf's two memories go back this far. Older rows would have faded.
_LONG_ROWS, _SHORT_ROWS = 1_024, 32
_LEAST_SHARE = 1e-20


@inlined
def list_rows(model: Model, window: Window, index: int, places: Int32s, most: int) -> int:
    """Write where a leaf's rows are in the window, newest first. Returns how many there are."""
    leaf, first_row = model.leaves[index], window.marks[FIRST_ROW]
    links, oldest = window.links[leaf.member], model.clock[0].oldest_row - first_row
    count, place = 0, leaf.newest_row - first_row
    while place >= oldest and count < most:
        places[np.uint64(count)] = place
        count += 1
        link = links[np.uint64(place)]
        if link == 0:
            break
        place -= link
    return count


@inlined
def _start_leaf(
    model: Model, rules: Rules, window: Window, index: int, parent: int, places: Int32s
) -> None:
    """With the rows at `places`, newest first. A root is its own parent, and inherits nothing."""
    node, leaf, above = model.nodes[index], model.leaves[index], model.leaves[parent]
    node.left, node.test = IS_LEAF, 0
    leaf.depth, leaf.member = (0, index) if index == parent else (above.depth + 1, above.member)
    leaf.newest_row = places[0] + window.marks[FIRST_ROW] if len(places) else NO_ROW
    leaf.rows, leaf.rows_until_try = len(places), rules.grace_rows - len(places)
    links = window.links[leaf.member]
    for at in range(1, len(places)):
        links[np.uint32(places[at - 1])] = places[at - 1] - places[at]
    if len(places):
        links[places[-1]] = 0
    start_node(model, index)

    lanes, inherited = model.shares.shape[1] // 2, 0.0 if index == parent else _INHERITED_WEIGHT
    for lane in range(0, 2 * lanes, FLOAT32_LANES):
        store(model.shares, index, lane, spread(np.float32(0.0)))
    leaf.long_weight, leaf.long_mean = _remember(
        model,
        rules,
        window,
        (index, parent, 0),
        places[:_LONG_ROWS],
        (LONG_DECAY, inherited, above.long_mean),
    )
    leaf.short_weight, leaf.short_mean = _remember(
        model,
        rules,
        window,
        (index, parent, lanes),
        places[:_SHORT_ROWS],
        (SHORT_DECAY, inherited, above.short_mean),
    )


@inlined
def _remember(
    model: Model,
    rules: Rules,
    window: Window,
    where: tuple[int, int, int],
    places: Int32s,
    memory: tuple[float, float, float],
) -> tuple[float, float]:
    """Fill one of a new leaf's memories. Returns its weight and, in regression, its mean."""
    (index, parent, first_lane), (decay, inherited, parent_mean) = where, memory
    shares = model.shares[index, first_lane:]
    fade, total, offset = 1.0, 0.0, 0.0
    for place in places:
        row = window.rows[np.uint32(place)]
        weight = row.weight * fade
        if rules.is_regression:
            offset += weight * (row.target - parent_mean)
        else:
            shares[np.uint32(row.target)] += np.float32(weight)
        total += weight
        fade *= decay
    total += inherited * fade
    if total == 0.0:
        return 0.0, 0.0
    own, handed_down = spread(np.float32(1.0 / total)), spread(np.float32(inherited * fade / total))
    for lane in range(first_lane, first_lane + model.shares.shape[1] // 2, FLOAT32_LANES):
        share = own * load(model.shares, index, lane) + handed_down * load(
            model.shares, parent, lane
        )
        store(model.shares, index, lane, share + spread(np.float32(_LEAST_SHARE)))
    return total, parent_mean + offset / total


@inlined
def start_member(
    model: Model, rules: Rules, window: Window, member: int, first_row: int, places: Int32s
) -> None:
    """A new tree, whose root has the window's rows from `first_row` on."""
    clock, record = model.clock[0], model.members[member]
    record.nodes, record.born_at_row = 1, clock.learned_rows
    record.error, record.rows = 1.0, 0.0
    count = clock.learned_rows - max(first_row, clock.oldest_row)
    for at in range(count):
        places[at] = clock.learned_rows - 1 - at - window.marks[FIRST_ROW]
    _start_leaf(model, rules, window, member, member, places[:count])


@inlined
def split(
    model: Model,
    rules: Rules,
    window: Window,
    index: int,
    category_bits: UInt64s,
    places: Int32s,
    values: Floats,
) -> None:
    """Give children to a leaf whose node has its test. `places` has room for two windows."""
    clock, node, members = model.clock[0], model.nodes[index], len(model.members)
    member = model.leaves[index].member
    for word in range(model.category_bits.shape[1] if node.test & IS_TEXT else 0):
        model.category_bits[index, word] = category_bits[word] if word < len(category_bits) else 0
    node.left = model.members[member].nodes * members + member
    model.members[member].nodes += 2
    column = int(column_of(node))
    clock.digest = mix(mix(clock.digest, column), np.float64(node.threshold).view(np.uint64))

    count = list_rows(model, window, index, places, len(places))
    # A loop of its own, in which the CPU can wait for many rows at once.
    for at in range(count):
        values[at] = value_in(window, window.rows[np.uint32(places[at])], column)
    lefts, rights = 0, count
    for at in range(count):
        place, is_left = places[at], goes_left(model, index, node, values[at])
        places[np.uint64(lefts)] = places[np.uint64(rights)] = place
        lefts, rights = lefts + is_left, rights + 1 - is_left
    _start_leaf(model, rules, window, node.left, index, places[:lefts])
    _start_leaf(model, rules, window, node.left + members, index, places[count:rights])


@kernel
def cut_back(nodes: Records, leaves: Records, members: Records, most_nodes: int) -> int:
    """Drop each member's newest nodes, and return the most that one has left.

    Their parents predict what they did before they split.
    """
    largest = 0
    for member in range(len(members)):
        if members[member].nodes > most_nodes:
            members[member].nodes = most_nodes
            for index in range(member, most_nodes * len(members), len(members)):
                if nodes[index].left >= most_nodes * len(members):
                    nodes[index].left, nodes[index].test = IS_LEAF, 0
                    leaves[index].newest_row = NO_ROW
        largest = max(largest, members[member].nodes)
    return largest
