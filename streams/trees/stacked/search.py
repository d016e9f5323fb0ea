"""Answering a question: the best split of some rows among one slice's columns.

A text column is first put in order of how its categories lean, and then cut like a numeric one.
"""

import math

import numpy as np

from streams.arrays import Booleans, Int32s, Record, Records, UInt16s, UInt64s
from streams.compiled import inlined, kernel
from streams.trees.stacked.candidates import Found, find_candidates, spread_out
from streams.trees.stacked.cuts import best_cut, move_half_way_up, refine_cut
from streams.trees.stacked.sample import CUTS, MISSING, Scope, Search, take_rows, take_values
from streams.trees.stacked.window import Window

# A rarer candidate is left to the linear terms: it would use up a level of the tree on few rows.
_MOST_ROWS_PER_CELL = 64
_LEAN_PRIOR_ROWS = 3.0
# The gain that a category brings by chance, and the more that it brings with few rows. The first
# three are free, as a numeric column also gains by chance from its choice of cuts.
_CHANCE_GAIN, _SMALL_CATEGORY_GAIN, _FREE_GAIN = 0.32, 0.4, 1.1


@kernel
def rank_splits(
    window: Window,
    search: Search,
    found: Found,
    scope: Scope,
    is_text: Booleans,
    questions: Records,
    row_ages: UInt16s,
    candidates: Int32s,
    answers: Records,
    category_bits: UInt64s,
) -> None:
    """Fill in `answers` and `category_bits`, which start as zeros."""
    start = listed = 0
    for at in range(len(questions)):
        question, answer = questions[at], answers[at]
        answer.digest, rows = question.digest, question.rows
        groups = take_rows(window, search, scope, row_ages[start : start + rows])
        own = candidates[listed : listed + question.candidates]
        start, listed = start + rows, listed + question.candidates
        if len(own):
            find_candidates(window, search.rows[:rows], (scope.slice, scope.slices), own, found)
        whole_columns, next_column, won_on_text = scope.columns, question.first_column, False
        for place in range(rows):
            row = search.rows[place]
            whole_columns = min(whole_columns, 0 if row.gaps else row.cells)
        for turn in range(scope.columns_to_try + len(own)):
            if len(own):
                if found.counts[turn] < max(2, rows // _MOST_ROWS_PER_CELL):
                    continue
                column, holds_texts = own[turn] >> 1, own[turn] & 1 == 1
                present = spread_out(found, turn, search.values[:rows])
            else:
                column = next_column
                next_column += question.column_step
                next_column -= scope.columns if next_column >= scope.columns else 0
                if column % scope.slices != scope.slice:
                    continue
                holds_texts = is_text[column]
                present = take_values(window, search, rows, column // scope.slices, whole_columns)
            chance = 0.0
            if holds_texts:
                chance, present = _order_categories(search, rows), rows
            # A little lower, so that the test below decides alone, whatever was best so far.
            to_beat = 0.999 * (answer.gain + chance)
            gain, cut, missing_left = best_cut(search, scope, (rows, present, groups), to_beat)
            if gain - chance > answer.gain:
                answer.gain, answer.column, answer.turn = gain - chance, column, turn
                won_on_text = holds_texts
                if holds_texts:
                    _choose_categories(search, rows, cut, answer, category_bits[at])
                else:
                    answer.threshold, answer.missing_left = cut, missing_left
        if answer.gain > 0.0 and not won_on_text:
            present = take_values(
                window, search, rows, answer.column // scope.slices, whole_columns
            )
            if rows > CUTS and answer.threshold < math.inf:
                refine_cut(search, scope, (rows, present, groups), answer)
            move_half_way_up(search, rows, answer)


@inlined
def _order_categories(search: Search, rows: int) -> float:
    """Replace each row's category by its lean. Returns the gain to expect by chance."""
    for place in range(rows):
        value = search.values[place]
        search.categories[place] = category = MISSING if math.isnan(value) else int(value)
        search.category_sums[category, 0] += 1.0
        search.category_sums[category, 1] += search.leans[place]
    chance = 0.0
    for place in range(rows):
        count = search.category_sums[search.categories[place], 0]
        lean = search.category_sums[search.categories[place], 1]
        search.values[place] = lean / (count + _LEAN_PRIOR_ROWS)
    for place in range(rows):
        count = search.category_sums[search.categories[place], 0]
        if count > 0.0:
            chance += _CHANCE_GAIN + _SMALL_CATEGORY_GAIN / count
            search.category_sums[search.categories[place], 0] = 0.0
            search.category_sums[search.categories[place], 1] = 0.0
    return max(0.0, chance - _FREE_GAIN)


@inlined
def _choose_categories(
    search: Search, rows: int, cut: float, answer: Record, category_bits: UInt64s
) -> None:
    """The smaller side goes left, so that categories outside the sample join the larger."""
    low_rows = 0
    for place in range(rows):
        low_rows += search.values[place] <= cut
    answer.threshold, answer.missing_left = -1.0, False
    for word in range(len(category_bits)):
        category_bits[word] = 0
    for place in range(rows):
        category = search.categories[place]
        if (search.values[place] <= cut) != (2 * low_rows <= rows):
            continue
        if category == MISSING:
            answer.missing_left = True
        else:
            category_bits[category >> 6] |= np.uint64(1) << np.uint64(category & 63)
