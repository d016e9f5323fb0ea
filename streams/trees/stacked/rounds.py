"""Between two rounds: answered leaves split, poor members start again, and ripe leaves ask.

A question asked at the end of one round is decided at the end of the next, so the statistics
work while the aggregator does, and a round is the split lag.
"""

import math
from typing import NamedTuple

import numpy as np

from streams.arrays import Booleans, Floats, Int32s, Record, Records, UInt16s, UInt64s
from streams.compiled import inlined, kernel
from streams.events.rounds import QUESTION
from streams.trees.draws import mix, uniform_of
from streams.trees.stacked.candidates import BUCKETS, MOST_CANDIDATES, draw_candidates
from streams.trees.stacked.growth import list_rows, split, start_member
from streams.trees.stacked.model import FLAG_BITS, IS_LEAF, IS_TEXT, MISSING_LEFT, Model, Rules
from streams.trees.stacked.window import CELL_BYTES, FIRST_ROW, MAX_ROWS, ROW, Window, row_at

MAX_SAMPLE = 512

# Rounds are short while the trees are young, at the start and after a drift.
_ROUND_ROWS, _ROUND_ROWS_AFTER_DRIFT, _ROWS_PER_ROW_OF_ROUND = 32, 128, 24
_FIRST_ROUND_ROWS, _ROWS_PER_ROW_OF_EARLY_ROUND = 8, 8
# The aggregator and the slices each hold the window and a round, with half as much spare.
_COPIES = 4
_ROW_BYTES = ROW.itemsize
_ROUNDS_PER_WINDOW = 4
_ROWS_FROM_BEFORE_DRIFT = 100
_FIRST_REVIEW_ROW, _ROWS_PER_ROW_OF_REVIEW, _ROUNDS_PER_REVIEW = 200, 5, 4
_MOST_ROWS_PER_REVIEW_AT_LEAST = 8_000
_REVIEWS_OF_GRACE = 3
_SAY_PER_ERROR = 10.0
_TRY_GROWTH = 0.5
_TRIES_PER_ROOT = 2.5  # of the number of columns
_FEWEST_ROWS_TO_SPLIT = 4
# Shares of the window's cells that have a value. A row has a limit to its cells, so the first also
# bounds a ring's list of text columns.
_SPARSE_BELOW, _GAPPY_BELOW = 1 / 3, 0.75


class Asked(NamedTuple):
    """A round's questions, and the best answer to each so far."""

    questions: Records
    row_ages: UInt16s
    candidates: Int32s
    best: Records
    category_bits: UInt64s


class Space(NamedTuple):
    """Working space. Leaves that find no room for their question ask in the next round."""

    questions: Records
    row_ages: UInt16s
    candidates: Int32s
    is_bucket_taken: Booleans  # all false between questions
    places: Int32s
    values: Floats

    @classmethod
    def empty(cls) -> "Space":
        return cls(
            np.empty(1 << 14, QUESTION),
            np.empty(1 << 19, np.uint16),
            np.empty(1 << 18, np.int32),
            np.zeros(BUCKETS, np.bool_),
            np.empty(4 * MAX_ROWS + 1, np.int32),
            np.empty(2 * MAX_ROWS),
        )


@inlined
def stored_bytes(model: Model, cells: int) -> int:
    """What a row of the window costs in all. It does not depend on the number of slices."""
    return int(_COPIES * (_ROW_BYTES + 2 * len(model.members) + CELL_BYTES * cells))


@inlined
def round_is_over(model: Model, rules: Rules) -> bool:
    clock = model.clock[0]
    return bool(
        clock.learned_rows >= clock.round_end_row
        or clock.is_drifting
        or clock.is_rescaled
        or clock.round_bytes * _ROUNDS_PER_WINDOW >= rules.window_bytes
    )


def columns_to_try(columns: int) -> int:
    return min(columns, math.ceil(_TRIES_PER_ROOT * math.sqrt(columns)))


@kernel
def end_round(
    model: Model,
    rules: Rules,
    window: Window,
    is_text: Booleans,
    most_nodes: int,
    answered: Asked,
    space: Space,
) -> tuple[int, int, int]:
    """Returns how many questions, row ages and candidates it has written."""
    clock = model.clock[0]
    _drop_old_rows(model, rules, window)
    _replace_members(model, rules, window, space.places)
    for at in range(len(answered.questions)):
        index, best = answered.questions[at].node, answered.best[at]
        member = model.members[index % len(model.members)]
        is_still_there = (
            member.born_at_row < clock.learned_rows and index // len(model.members) < member.nodes
        )
        if best.gain > rules.least_gain and is_still_there and member.nodes + 2 <= most_nodes:
            node = model.nodes[index]
            flags = IS_TEXT * is_text[best.column] + MISSING_LEFT * (best.missing_left != 0)
            node.threshold, node.test = best.threshold, (best.column << FLAG_BITS) + flags
            split(
                model, rules, window, index, answered.category_bits[at], space.places, space.values
            )
    _share_out_say(model)

    calm_rows = clock.learned_rows - clock.drift_at_row
    shortest = _ROUND_ROWS_AFTER_DRIFT if clock.drift_at_row else _ROUND_ROWS
    rows = min(shortest + calm_rows // _ROWS_PER_ROW_OF_ROUND, rules.round_rows, MAX_ROWS)
    rows = min(rows, _FIRST_ROUND_ROWS + clock.learned_rows // _ROWS_PER_ROW_OF_EARLY_ROUND)
    clock.round_start_row, clock.round_columns = clock.learned_rows, clock.columns
    clock.round_end_row, clock.round_bytes = clock.learned_rows + rows, 0
    filled = _share_filled(clock, window)
    clock.is_sparse = filled < _SPARSE_BELOW
    clock.omits_zeros = clock.is_sparse or (filled < _GAPPY_BELOW and not clock.has_zero)
    return _ask(model, rules, window, is_text, most_nodes, space)


@inlined
def _share_filled(clock: Record, window: Window) -> float:
    newest = row_at(window, clock.learned_rows - 1)
    cells = newest.start + newest.cells - row_at(window, clock.oldest_row).start
    rows = clock.learned_rows - clock.oldest_row
    return float(cells / (rows * clock.columns)) if clock.columns else 1.0


@inlined
def _drop_old_rows(model: Model, rules: Rules, window: Window) -> None:
    clock, newest = model.clock[0], row_at(window, model.clock[0].learned_rows - 1)
    clock.oldest_row = max(clock.oldest_row, clock.learned_rows - MAX_ROWS)
    while clock.oldest_row < clock.learned_rows - 1:
        cells = newest.start + newest.cells - row_at(window, clock.oldest_row).start
        rows = clock.learned_rows - clock.oldest_row
        if stored_bytes(model, cells) + (rows - 1) * stored_bytes(model, 0) <= rules.window_bytes:
            break
        clock.oldest_row += 1


@inlined
def _replace_members(model: Model, rules: Rules, window: Window, places: Int32s) -> None:
    """Half of them on a drift, and at each review the worst of those that have had time."""
    clock, members = model.clock[0], len(model.members)
    longest = max(_MOST_ROWS_PER_REVIEW_AT_LEAST, _ROUNDS_PER_REVIEW * rules.round_rows)
    interval = min(clock.learned_rows // _ROWS_PER_ROW_OF_REVIEW, longest)
    replaced, grown_by = 0, clock.learned_rows - _REVIEWS_OF_GRACE * interval
    if clock.is_rescaled:
        clock.is_rescaled = clock.is_drifting = clock.watched_rows = 0
        clock.oldest_row, clock.drift_at_row = clock.learned_rows - 1, clock.learned_rows
        clock.noise, model.mix_evidence[:] = 0.0, 0.0
        for member in range(members):
            start_member(model, rules, window, member, 0, places)
    elif clock.is_drifting:
        clock.is_drifting, clock.watched_rows = False, 0
        clock.drift_at_row = clock.learned_rows
        replaced = (members + 1) // 2
    elif clock.learned_rows >= max(clock.review_at_row, _FIRST_REVIEW_ROW) and members > 1:
        clock.review_at_row = clock.learned_rows + interval
        replaced = 1
    first_row = clock.drift_at_row - _ROWS_FROM_BEFORE_DRIFT
    for _ in range(replaced):
        worst, highest = 0, -math.inf
        for index in range(members):
            member = model.members[index]
            # Of those that are too young to judge, the oldest goes first.
            rank = member.error if member.born_at_row <= grown_by else -1.0 - member.born_at_row
            if rank > highest:
                worst, highest = index, rank
        start_member(model, rules, window, worst, first_row, places)


@inlined
def _share_out_say(model: Model) -> None:
    total = 0.0
    for index in range(len(model.members)):
        model.members[index].say = math.exp(-_SAY_PER_ERROR * model.members[index].error)
        total += model.members[index].say
    for index in range(len(model.members)):
        model.members[index].say /= total


@inlined
def _ask(
    model: Model,
    rules: Rules,
    window: Window,
    is_text: Booleans,
    most_nodes: int,
    space: Space,
) -> tuple[int, int, int]:
    clock, members = model.clock[0], len(model.members)
    questions, row_ages, candidates, is_bucket_taken, places, _ = space
    tries = (
        min(math.ceil(_TRIES_PER_ROOT * math.sqrt(clock.columns)), MOST_CANDIDATES)
        if clock.is_sparse
        else 0
    )
    asked = ages = listed = 0
    for member in range(members if clock.columns else 0):
        nodes = model.members[member].nodes
        splits_left = (most_nodes - nodes) // 2
        for index in range(member, nodes * members if splits_left > 0 else 0, members):
            leaf = model.leaves[index]
            if leaf.rows_until_try > 0 or model.nodes[index].left != IS_LEAF:
                continue
            is_full = ages + 2 * MAX_SAMPLE > len(row_ages) or listed + tries > len(candidates)
            if splits_left == 0 or asked == len(questions) or is_full:
                break
            leaf.rows_until_try = max(1, int(_TRY_GROWTH * leaf.rows))
            if leaf.depth >= rules.max_depth:
                continue
            rows = _draw_rows(model, rules, window, index, row_ages[ages:], places)
            if rows:
                question, sample = (
                    questions[asked],
                    (clock.learned_rows, row_ages[ages : ages + rows]),
                )
                draws = _write_question(model, rules, question, index, rows), tries
                question.candidates = draw_candidates(
                    window, is_text, sample, draws, is_bucket_taken, candidates[listed:]
                )
                listed += question.candidates
                asked, ages, splits_left = asked + 1, ages + rows, splits_left - 1
    return asked, ages, listed


@inlined
def _draw_rows(
    model: Model, rules: Rules, window: Window, index: int, row_ages: UInt16s, places: Int32s
) -> int:
    """Sample a leaf's newest rows. None are drawn if all would have the same target.

    This is the boosting of the splits: a row that was predicted badly is twice as likely to be
    drawn as one that was predicted well. A heavy row may be drawn several times.
    """
    clock, leaf = model.clock[0], model.leaves[index]
    count, total_weight = list_rows(model, window, index, places, MAX_SAMPLE), 0.0
    for at in range(count):
        total_weight += window.rows[np.uint32(places[at])].weight

    born_at_row = model.members[leaf.member].born_at_row
    salt = mix(mix(mix(np.uint64(0), rules.seed), leaf.member), born_at_row)
    drawn, scale = 0, 0.5 * count / total_weight
    for at in range(count):
        row, kept = window.marks[FIRST_ROW] + places[at], window.rows[np.uint32(places[at])]
        times = int(scale * kept.weight * (1.0 + kept.error) + uniform_of(mix(salt, row)))
        row_ages[np.uint64(drawn)] = clock.learned_rows - row
        while times > 1:
            drawn, times = drawn + 1, times - 1
            row_ages[drawn] = clock.learned_rows - row
        drawn += times
    first = row_at(window, clock.learned_rows - row_ages[0]).target if drawn else 0.0
    for at in range(drawn if drawn >= _FEWEST_ROWS_TO_SPLIT else 0):
        if row_at(window, clock.learned_rows - row_ages[at]).target != first:
            return drawn
    return 0


@inlined
def _write_question(
    model: Model, rules: Rules, question: Record, index: int, rows: int
) -> np.uint64:
    """Returns random bits for its other draws."""
    clock = model.clock[0]
    clock.digest = mix(mix(mix(clock.digest, clock.learned_rows), index), rows)
    bits = mix(mix(mix(np.uint64(1), rules.seed), clock.learned_rows), index)
    step = 1 + int(uniform_of(mix(bits, 0)) * clock.columns)
    while math.gcd(step, clock.columns) != 1:
        step += 1
    step %= clock.columns
    question.digest, question.rows, question.node = clock.digest, rows, index
    question.first_column, question.column_step = int(uniform_of(bits) * clock.columns), step
    return mix(bits, 1)


@kernel
def merge_rankings(asked: Asked, first: int, answers: Records, category_bits: UInt64s) -> bool:
    """Fold in one slice's answers. False if one of them is to a question that was not asked."""
    for offset in range(len(answers)):
        answer, best = answers[offset], asked.best[first + offset]
        if answer.digest != asked.questions[first + offset].digest:
            return False
        # The earlier turn wins a tie, so that the tree is the same however columns are sliced.
        if answer.gain > best.gain or (answer.gain == best.gain and answer.turn < best.turn):
            asked.best[first + offset] = answer
            for word in range(min(asked.category_bits.shape[1], category_bits.shape[1])):
                asked.category_bits[first + offset, word] = category_bits[offset, word]
    return True


@kernel
def plant(model: Model, rules: Rules, window: Window, places: Int32s) -> None:
    for member in range(len(model.members)):
        start_member(model, rules, window, member, 0, places)
    _share_out_say(model)
    model.clock[0].round_end_row = min(_FIRST_ROUND_ROWS, rules.round_rows)
