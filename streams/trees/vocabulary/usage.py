"""Which features are in use, and which make room for others. Time is counted in learned rows.

Features that find no room are remembered by hash, as the ghosts of an adaptive cache are. Only when
some of those recur do others leave, and only such as have been idle for several times as long as
the newcomers take to recur. So a column of ids evicts nothing, and one that simply has more values
than fit keeps those that it has.
"""

from typing import NamedTuple

import numpy as np

from streams.base.array_checks import require, stored_counts
from streams.base.arrays import Booleans, Int32s, Int64s, Record, Records, grown
from streams.base.limits import MAX_CATEGORIES_PER_COLUMN
from streams.base.state import Arrays
from streams.events.predictions import NO_CLASS
from streams.events.rows import RowBlock
from streams.events.same_features import are_equal
from streams.events.translation import UNKNOWN, Translation
from streams.kernels.compiled import inlined, kernel


def _counts(*names: str) -> np.dtype:
    return np.dtype([(name, "i8") for name in names])


USE = _counts("rows", "last_row", "longest_gap", "bytes")
GHOST = _counts("key", "rows", "last_row", "mean_gap")
# By column, after one for all columns that found no room.
DEMAND = _counts(
    "values",
    "most_values",  # that it has had at once
    "busy_since_row",  # as far as is known, too few of its values are older to be worth evicting
    "since_row",  # the rest is counted from here
    "repeats",  # of its ghosts
    "returns",  # those of them that were at least a ghost's third row
    "gaps",  # the sum of those ghosts' mean gaps
    "least_gap",  # of a ghost that has had many rows, or 0
)
CLOCK = _counts("rows", "features", "columns", "review_at_row", "search_at_row", "paid_until_row")

_ROWS_PER_REVIEW, _RETURNS_PER_REVIEW, _ROWS_OF_A_SURE_GAP = 256, 16, 16
_MOST_GHOSTS, _BUDGET_BYTES_PER_GHOST, _GHOST_ROWS = 1 << 16, 3_200, 1 << 15
# Idleness, in the newcomers' gaps. That of a value with one row, and little to lose, counts twice.
_IDLE_GAPS = 6
# Out of use is idle for so many of its own longest gaps as well.
_OWN_GAPS, _OWN_GAPS_ELSEWHERE, _IDLE_ROWS_ELSEWHERE = 4, 8, 2_048
_LEAST_SHARE, _MOST_SHARE, _MOST_SHARE_IN_USE = 1 / 32, 0.75, 0.5
# An eviction takes as long as a few thousand rows, so this bounds how often there is one.
_ROWS_PER_EVICTION, _EVICTIONS_AT_ONCE = 8_192, 8
_ROWS_PER_SEARCH = 1_024


class Refused(NamedTuple):
    """By a block's feature. Both are empty if no learned row has one that is unknown."""

    keys: Int64s
    columns: Int32s  # or UNKNOWN


class Usage:
    def __init__(self, memory_bytes: int) -> None:
        self.uses: Records = np.zeros(0, USE)  # by feature
        self.demand: Records = np.zeros(1, DEMAND)
        self._clock: Records = np.zeros(1, CLOCK)
        self._ghosts: Records = np.zeros(0, GHOST)
        self._most_ghosts = min(_MOST_GHOSTS, memory_bytes // _BUDGET_BYTES_PER_GHOST)

    @property
    def labels_until_review(self) -> float:
        """Only features that find no room make one due."""
        rows, _, _, review_at_row, *_ = self._clock.item()
        return float(review_at_row - rows) if review_at_row else np.inf

    def arrays(self) -> Arrays:
        _, features, columns, *_ = self._clock.item()
        return {
            "usage.clock": self._clock,
            "usage.uses": self.uses[:features],
            "usage.demand": self.demand[: 1 + columns],
            "usage.ghosts": self._ghosts[self._ghosts["rows"] > 0],
        }

    def load(self, arrays: Arrays, features: int, columns: int) -> None:
        self._clock = stored_counts(arrays, "usage.clock", CLOCK, 1)
        self._clock[["features", "columns"]] = (features, columns)
        self.uses = stored_counts(arrays, "usage.uses", USE, features)
        self.demand = stored_counts(arrays, "usage.demand", DEMAND, 1 + columns)
        require(self.demand["values"][0] == 0, "usage.demand")
        if len(ghosts := stored_counts(arrays, "usage.ghosts", GHOST)):
            self._ghosts = np.zeros(self._most_ghosts, GHOST)
            self._ghosts[ghosts["key"] % self._most_ghosts] = ghosts

    def extend(self, features: int, columns: int, sizes: list[int]) -> None:
        """`sizes` are those of the last features."""
        self.uses, self.demand = grown(self.uses, features), grown(self.demand, 1 + columns)
        self.uses["bytes"][features - len(sizes) : features] = sizes

    def count(
        self, block: RowBlock, translation: Translation, refused: Refused
    ) -> tuple[int, Booleans | None]:
        """Count rows until features must leave. Returns how many rows, and which features stay.

        That covers the features of the counted rows, and not those that only later rows bring.
        """
        if len(refused.keys) and not len(self._ghosts):
            self._ghosts = np.zeros(self._most_ghosts, GHOST)
        tables = (self._clock, self.uses, self.demand, self._ghosts)
        row, cells = 0, (block.row_starts, block.cell_feature)
        while (row := _count(tables, translation, refused, *cells, row)) < block.rows:
            if (stays := self._review(translation.features)) is not None:
                return row, stays
        return row, None

    def evict(self, stays: Booleans, column_stays: Booleans, features: Records) -> None:
        self.uses = self.uses[: len(stays)][stays]
        self.demand = self.demand[: 1 + len(column_stays)]
        self.demand["values"][1:] = np.bincount(
            features["column"][stays], minlength=len(column_stays)
        )
        self.demand = self.demand[np.append(True, column_stays)]
        self._clock[["features", "columns"]] = (len(self.uses), len(self.demand) - 1)

    def forget(self, keys: Int64s) -> None:
        self._ghosts[np.isin(self._ghosts["key"], keys)] = 0

    def _review(self, features: Records) -> Booleans | None:
        clock = self._clock[0]
        now, count, _, _, search_at_row, paid_until_row = clock.item()
        clock["review_at_row"], uses = 0, self.uses[:count]
        may_evict = paid_until_row - now < (_EVICTIONS_AT_ONCE - 1) * _ROWS_PER_EVICTION
        leaving, gaps_in_want = [], []
        for at in np.flatnonzero(self.demand["returns"] >= _RETURNS_PER_REVIEW).tolist():
            values, most, busy_since_row, since_row, repeats, returns, gaps, least_gap = (
                self.demand[at].item()
            )
            # The least of many means is too low by chance.
            gap = min(gaps / returns, 2 * least_gap or np.inf)
            if values < MAX_CATEGORIES_PER_COLUMN:
                gaps_in_want.append(gap)
            if may_evict and values and now - busy_since_row > _IDLE_GAPS * gap:
                own = np.flatnonzero(features["column"][:count] == at - 1)
                idle = (now - uses["last_row"][own]) << (uses["rows"][own] == 1)
                enough = int(np.sort(idle)[-1 - int(_LEAST_SHARE * len(own))])
                busy_since_row = max(0, now - enough)
                if enough > _IDLE_GAPS * gap:
                    idlest = own[idle > _IDLE_GAPS * gap]
                    share = repeats / max(1, now - since_row)
                    leaving.append(idlest[_least_used(uses[idlest], now, gap, values, share)])
            self.demand[at] = (values, most, busy_since_row, now, 0, 0, 0, 0)
        if may_evict and gaps_in_want and now >= search_at_row:
            clock["search_at_row"] = now + _ROWS_PER_SEARCH
            leaving.append(_out_of_use(uses, now, min(gaps_in_want)))
        if not any(map(len, leaving)):
            return None
        clock["paid_until_row"] = max(paid_until_row, now) + _ROWS_PER_EVICTION
        stays = np.ones(count, np.bool_)
        stays[np.concatenate(leaving)] = False
        return stays


def _least_used(idle: Records, now: int, gap: float, values: int, share_refused: float) -> Int64s:
    """Of a column's idle values: those out of use, and more if many of its rows find no room."""
    own_gaps = (now - idle["last_row"]) / (gap + idle["longest_gap"])
    wanted = min(max(share_refused, _LEAST_SHARE), _MOST_SHARE_IN_USE) * values
    count = min(max(int((own_gaps > _OWN_GAPS).sum()), wanted), _MOST_SHARE * values)
    return np.argsort(-own_gaps, kind="stable")[: max(1, int(count))]


def _out_of_use(uses: Records, now: int, gap: float) -> Int64s:
    """In any column, for when it is the room of all columns that has run out."""
    idle, least = now - uses["last_row"], max(_IDLE_GAPS * gap, _IDLE_ROWS_ELSEWHERE)
    places = np.flatnonzero(idle > np.maximum(least, _OWN_GAPS_ELSEWHERE * uses["longest_gap"]))
    if len(places) < _LEAST_SHARE * len(uses):
        return places[:0]
    own_gaps = idle[places] / (least + uses["longest_gap"][places])
    return places[np.argsort(-own_gaps, kind="stable")[: max(1, len(uses) // 2)]]


@kernel
def _count(
    tables: tuple[Records, Records, Records, Records],
    translation: Translation,
    refused: Refused,
    row_starts: Int64s,
    cell_feature: Int32s,
    first_row: int,
) -> int:
    """Returns the first row that is due a review, or the end."""
    clocks, uses, demand, ghosts = tables
    clock, ids, row = clocks[0], translation.id_of_feature, first_row
    # In a table of numbers every row has the same features, so a run of rows is counted at once.
    run, repeats = cell_feature[:0], 0
    while row < len(row_starts) - 1 and not 0 < clock.review_at_row <= clock.rows:
        cells, row = cell_feature[row_starts[row] : row_starts[row + 1]], row + 1
        if translation.row_class[row - 1] == NO_CLASS:
            continue
        clock.rows += 1
        if are_equal(cells, run):
            repeats += 1
            continue
        _count_repeats(uses, ids, run, repeats)
        run, repeats = cells, 0
        if not _count_known(clock, uses, demand, translation, cells):
            _count_ghosts(clock, demand, ghosts, refused, ids, cells)
            run = cells[:0]
    _count_repeats(uses, ids, run, repeats)
    return row


@inlined
def _count_repeats(uses: Records, ids: Int32s, cells: Int32s, repeats: int) -> None:
    for cell in range(len(cells) if repeats else 0):
        use = uses[np.uint32(ids[np.uint32(cells[np.uint64(cell)])])]
        use.rows, use.last_row = use.rows + repeats, use.last_row + repeats
        use.longest_gap = max(use.longest_gap, 1)


@inlined
def _count_known(
    clock: Record, uses: Records, demand: Records, translation: Translation, cells: Int32s
) -> bool:
    """Returns whether all are known."""
    now, ids, are_known = clock.rows, translation.id_of_feature, True
    for cell in range(len(cells)):
        feature = ids[np.uint32(cells[np.uint64(cell)])]
        if feature == UNKNOWN:
            are_known = False
            continue
        use = uses[np.uint32(feature)]
        if use.rows == 0:
            use.last_row = now
            _meet(clock, demand, feature, translation.features[feature].column)
        use.longest_gap = max(use.longest_gap, now - use.last_row)
        use.rows, use.last_row = use.rows + 1, now
    return are_known


@inlined
def _meet(clock: Record, demand: Records, feature: int, column: int) -> None:
    clock.features, clock.columns = max(clock.features, feature + 1), max(clock.columns, column + 1)
    own = demand[1 + column]
    own.values += 1
    own.most_values, own.since_row = max(own.most_values, own.values), clock.rows


@inlined
def _count_ghosts(
    clock: Record, demand: Records, ghosts: Records, refused: Refused, ids: Int32s, cells: Int32s
) -> None:
    """Known ghosts first, and of new ones the higher key: the order of cells changes nothing."""
    now = clock.rows
    for at in cells:
        ghost = ghosts[refused.keys[at] % len(ghosts) if ids[at] == UNKNOWN else 0]
        if ids[at] == UNKNOWN and ghost.rows and ghost.key == refused.keys[at]:
            column = refused.columns[at]
            _note_repeat(clock, ghost, demand[1 + column if column < clock.columns else 0])
    for at in cells:
        if ids[at] == UNKNOWN:
            ghost = ghosts[refused.keys[at] % len(ghosts)]
            # Ids do not push out a ghost that has recurred.
            is_held = ghost.rows > 1 and now - ghost.last_row < _GHOST_ROWS
            if not is_held and (ghost.last_row < now or ghost.key < refused.keys[at]):
                ghost.key, ghost.rows, ghost.last_row, ghost.mean_gap = refused.keys[at], 1, now, 0


@inlined
def _note_repeat(clock: Record, ghost: Record, own: Record) -> None:
    gap = max(1, clock.rows - ghost.last_row)
    ghost.mean_gap += (gap - ghost.mean_gap) // min(ghost.rows, _ROWS_OF_A_SURE_GAP)
    ghost.rows, ghost.last_row = ghost.rows + 1, clock.rows
    own.repeats += 1
    if ghost.rows > 2:
        own.returns, own.gaps = own.returns + 1, own.gaps + ghost.mean_gap
        if ghost.rows > _ROWS_OF_A_SURE_GAP and not 0 < own.least_gap < ghost.mean_gap:
            own.least_gap = ghost.mean_gap
        if own.returns >= _RETURNS_PER_REVIEW:
            clock.review_at_row = -(-clock.rows // _ROWS_PER_REVIEW) * _ROWS_PER_REVIEW
