"""What the kernels take for granted of a model, checked before they get one from a file."""

import numpy as np

from streams.base.array_checks import (
    MOST,
    array_of,
    counts_of,
    require,
    require_distinct,
    require_finite,
    require_whole,
    require_within,
    starts_of,
)
from streams.base.arrays import Booleans, Int64s, Records
from streams.base.limits import MAX_BLOCK_BYTES, MAX_CATEGORIES_PER_COLUMN
from streams.base.state import Arrays, from_names
from streams.events.rounds import QUESTION
from streams.trees.settings import LearnerSettings
from streams.trees.stacked.boosting.checks import check_boosting
from streams.trees.stacked.groups import GROUP, PAIR, TWO_PAIRS
from streams.trees.stacked.model import (
    CLOCK,
    COLUMN_PAIR,
    FLAG_BITS,
    HEADS,
    IS_LEAF,
    IS_TEXT,
    LEAF,
    MEMBER,
    MOST_PAIRS,
    NO_ROW,
    NODE,
    PAIR_TERMS,
    QUANTILES,
    SCORES,
    SENT,
    Model,
    Rules,
)
from streams.trees.stacked.questions import BUCKETS, MOST_CANDIDATES, MOST_QUESTIONS
from streams.trees.stacked.sample import MOST_ROWS
from streams.trees.stacked.scaling import FILL, SCALER
from streams.trees.stacked.window import CELL_BYTES, MAX_ROWS, ROW
from streams.trees.vocabulary.vocabulary import Vocabulary

_MOST_CELLS = MAX_BLOCK_BYTES // CELL_BYTES - 2  # of a row, which must fit a block
_MOST_WEIGHT = 1e30  # so that float32 sums stay finite


def check_stacked(settings: LearnerSettings, vocabulary: Vocabulary, arrays: Arrays) -> None:
    check = _Check(settings, vocabulary, arrays)
    check.clock()
    check.heads()
    check.trees()
    check.window()
    check.questions()
    check.pairs()
    check.boosting()


class _Check:
    def __init__(self, settings: LearnerSettings, vocabulary: Vocabulary, arrays: Arrays) -> None:
        self._settings, self._arrays = settings, arrays
        self._features, self._classes = len(vocabulary.keys), len(vocabulary.labels)
        self._is_text = vocabulary.is_text[: len(vocabulary.column_names)]
        self._categories = np.bincount(vocabulary.features["column"][: self._features])
        self._clock = array_of(arrays, "model.clock", CLOCK, 1)
        self._counts = counts_of(self._clock, "model.clock")

    def clock(self) -> None:
        counts, name, columns = self._counts, "model.clock", len(self._is_text)
        learned_rows, round_start = counts["learned_rows"], counts["round_start_row"]
        classes = min(1, learned_rows) if self._settings.task == "regression" else self._classes
        require(counts["classes"] == classes and (classes or not learned_rows), name)
        require((counts["features"], counts["columns"]) == (self._features, columns), name)
        most = self._categories[self._is_text].max(initial=0)
        require(most <= counts["most_categories"] <= MAX_CATEGORIES_PER_COLUMN, name)
        require(counts["round_columns"] <= columns and counts["drift_at_row"] <= learned_rows, name)
        require(round_start - MAX_ROWS <= counts["oldest_row"] <= round_start, name)
        require(round_start <= learned_rows <= counts["round_end_row"], name)
        require(counts["round_end_row"] <= round_start + MAX_ROWS, name)
        require([count <= 1 for field, count in counts.items() if field.startswith("is_")], name)
        require(counts["is_round_sparse"] or counts["round_columns"] <= 3 * _MOST_CELLS // 2, name)
        require(counts["successor"] < self._settings.members, name)
        trial = counts["trial_from_row"]
        require(trial <= learned_rows + 1 and (self._settings.members > 1 or not trial), name)
        require_finite(self._clock[["mean_weight", "heaviest", "wins", "losses"]], name)
        require((self._clock["mean_weight"] > 0) == (learned_rows > 0), name)

        fill = counts_of(array_of(self._arrays, "scales.fill", FILL, 1), "scales.fill")
        require((fill["features"], fill["columns"]) == (self._features, columns), "scales.fill")
        require(max(fill["is_sparse"], fill["omits_zeros"], fill["has_zero"]) <= 1, "scales.fill")
        scalers = array_of(self._arrays, "scales.scalers", SCALER, None)
        require(len(scalers) >= columns, "scales.scalers")
        require_within(scalers["rows"], 0, MOST, "scales.scalers")
        require_within(scalers["rate"], 0, 1, "scales.scalers")
        require_finite(scalers["inverse_spread"], "scales.scalers")

    def heads(self) -> None:
        arrays = self._arrays
        nodes = len(array_of(arrays, "model.nodes", NODE, None))
        groups = array_of(arrays, "model.steps", np.float32, nodes, None).shape[1] // PAIR
        require(max(1, self._counts["classes"]) <= GROUP * groups, "model.steps")
        sent = array_of(arrays, "model.sent", SENT, None)
        require_within(sent["classes"], 0, self._counts["classes"], "model.sent")
        tables: list[tuple[str, type, int | None, int]] = [
            ("model.steps", np.float32, nodes, groups * PAIR),
            ("model.shares", np.float32, nodes, groups * PAIR),
            ("model.linear", np.float32, None, groups * TWO_PAIRS),
            ("model.sent_scores", np.float32, len(sent), groups * SCORES),
            ("model.mix_evidence", np.float64, HEADS, HEADS + 1),
        ]
        for name, dtype, rows, width in tables:
            require(len(table := array_of(arrays, name, dtype, rows, width)), name)
            require_finite(table, name)
        require_finite(array_of(arrays, "model.mix", np.float64, HEADS), "model.mix")
        scaler = array_of(arrays, name := "model.target_scaler", SCALER, 1)
        require_finite(scaler[["centre", "variance", "inverse_spread", "rate"]], name)
        shifts = array_of(arrays, name := "model.quantile_shifts", np.float64, QUANTILES + 1)
        require_finite(shifts, name)
        require(shifts[QUANTILES] >= 0, name)

    def trees(self) -> None:
        arrays, count = self._arrays, self._settings.members
        members, nodes = array_of(arrays, "model.members", MEMBER, count), arrays["model.nodes"]
        require_finite(members, "model.members")
        require(len(nodes) % count == 0, "model.nodes")
        require_within(members["nodes"], 1, len(nodes) // count, "model.members")
        require(members["nodes"] % 2, "model.members")
        array_of(arrays, "model.rows_until_try", np.int32, len(nodes))

        used = np.flatnonzero(self._are_in_use(np.arange(len(nodes))))
        leaves = array_of(arrays, "model.leaves", LEAF, len(nodes))
        require_finite(leaves[used], "model.leaves")
        require(leaves["member"][used] == used % count, "model.leaves")
        require_within(leaves["rows"][used], 0, MOST, "model.leaves")
        require_within(leaves["depth"][used], 0, self._settings.max_depth, "model.leaves")
        newest_rows = leaves["newest_row"][used]
        require_within(newest_rows, NO_ROW, self._counts["learned_rows"] - 1, "model.leaves")

        is_leaf = nodes["left"][used] == IS_LEAF
        require(nodes["test"][used[is_leaf]] == 0, "model.nodes")
        splits = used[~is_leaf]
        lefts = nodes["left"][splits].astype(np.int64)
        require((lefts > splits) & ((lefts - splits) % count == 0), "model.nodes")
        require((lefts // count % 2 == 1) & self._are_in_use(lefts), "model.nodes")
        require_distinct(lefts, "model.nodes")
        for children in (lefts, lefts + count):
            require(leaves["depth"][children] > leaves["depth"][splits], "model.leaves")
        self._tests(splits)

    def _tests(self, splits: Int64s) -> None:
        nodes, name = self._arrays["model.nodes"], "model.category_bits"
        columns, is_text = nodes["test"][splits] >> FLAG_BITS, nodes["test"][splits] & IS_TEXT != 0
        require(columns < len(self._is_text), "model.nodes")
        require(self._is_text[columns] == is_text, "model.nodes")
        words = array_of(self._arrays, name, np.uint64, len(nodes), None)[splits[is_text]]
        require(64 * words.shape[1] <= MAX_CATEGORIES_PER_COLUMN, name)
        # By split and word: how many of its bits stand for a category.
        bits = (self._categories[columns[is_text], None] - 64 * np.arange(words.shape[1])).clip(0)
        require((bits >= 64) | (words >> bits.clip(0, 63).astype(np.uint64) == 0), name)

    def window(self) -> None:
        arrays, counts = self._arrays, self._counts
        count = counts["learned_rows"] - counts["oldest_row"]
        rows = array_of(arrays, "window.rows", ROW, count)
        array_of(arrays, "window.links", np.uint16, self._settings.members, count)
        require((rows["is_listed"] <= 1) & (rows["cells"] <= _MOST_CELLS), "window.rows")
        starts, list_starts = starts_of(rows["cells"]), starts_of(rows["cells"] * rows["is_listed"])
        require(rows["start"] == starts[:-1], "window.rows")
        require(rows["list_start"] == list_starts[:-1], "window.rows")
        marks = [counts["oldest_row"], counts["learned_rows"], starts[-1], list_starts[-1]]
        require(array_of(arrays, "window.marks", np.int64, 4) == marks, "window.marks")
        require((rows["weight"] > 0) & (rows["weight"] < _MOST_WEIGHT), "window.rows")
        require_within(rows["error"], -1, 1, "window.rows")
        require_finite(rows["target"], "window.rows")
        if self._settings.task == "classification":
            require_whole(rows["target"], self._classes, "window.rows")
        self._cells(rows, starts, int(list_starts[-1]))

    def _cells(self, rows: Records, starts: Int64s, listed: int) -> None:
        arrays, counts, name = self._arrays, self._counts, "window.cell_column"
        values = array_of(arrays, "window.cell_value", np.float64, int(starts[-1]))
        row_of = np.arange(len(rows)).repeat(rows["cells"])
        columns = np.arange(len(values)) - starts[row_of]
        columns[rows["is_listed"][row_of] == 1] = array_of(arrays, name, np.int32, listed)
        is_sent = counts["oldest_row"] + row_of < counts["round_start_row"]
        ends = np.where(is_sent, counts["round_columns"], counts["columns"])
        require_within(columns, 0, ends - 1, name)
        require((np.diff(columns) > 0) | (np.diff(row_of) > 0), name)
        is_category = self._is_text[columns] & ~np.isnan(values)
        ends = self._categories[columns[is_category]]
        require_whole(values[is_category], ends, "window.cell_value")

    def questions(self) -> None:
        arrays, counts, name = self._arrays, self._counts, "asked.questions"
        questions, columns = array_of(arrays, name, QUESTION, None), counts["round_columns"]
        require(len(questions) <= (MOST_QUESTIONS if columns else 0), name)
        require(questions["node"] >= 0, name)
        require_distinct(questions["node"], name)
        nodes = questions["node"][self._are_in_use(questions["node"])]
        require(arrays["model.leaves"]["depth"][nodes] < self._settings.max_depth, name)
        # The nodes that a tree has lost in a cut must not come back before their answers do.
        if len(nodes) < len(questions):
            members = np.setdiff1d(questions["node"], nodes) % self._settings.members
            require(arrays["model.members"]["nodes"][members] >= self._most_nodes(), name)
        for field in ("first_column", "column_step"):
            require_within(questions[field], 0, max(1, columns - 1), name)
        require(questions["first_column"] < columns, name)

        require_within(questions["rows"], 1, MOST_ROWS, name)
        ages = array_of(arrays, "asked.row_ages", np.uint16, int(questions["rows"].sum()))
        require_within(ages, 1, counts["round_start_row"] - counts["oldest_row"], "asked.row_ages")

        sizes, name = questions["candidates"], "asked.candidates"
        require_within(sizes, 0, MOST_CANDIDATES * counts["is_round_sparse"], name)
        candidates = array_of(arrays, name, np.int32, int(sizes.sum()))
        require_within(candidates >> 1, 0, columns - 1, name)
        require(self._is_text[candidates >> 1] == candidates & 1, name)
        buckets = (candidates >> 1) % BUCKETS
        require_distinct(np.arange(len(sizes)).repeat(sizes) * BUCKETS + buckets, name)

    def pairs(self) -> None:
        arrays = self._arrays
        array_of(arrays, "model.salts", np.int32, len(arrays["model.linear"]))
        pairs = array_of(arrays, name := "model.pairs", COLUMN_PAIR, None)
        require(len(pairs) <= MOST_PAIRS, name)
        for field in ("first", "second"):
            require_within(pairs[field], 0, len(self._is_text) - 1, name)
        require_finite(pairs, name)
        require(pairs["variance"] > 0, name)
        terms = array_of(arrays, name := "model.pair_terms", np.float32, len(pairs), 2 * PAIR_TERMS)
        require_finite(terms, name)

    def boosting(self) -> None:
        rules = Rules.of(self._settings)
        check_boosting(rules, self._counts, self._is_text, self._categories, self._arrays)

    def _most_nodes(self) -> int:
        model = from_names("model", Model.empty(self._settings.members), self._arrays)
        return model.most_nodes(Rules.of(self._settings), model.groups)

    def _are_in_use(self, nodes: Records) -> Booleans:
        places, members = np.divmod(nodes, self._settings.members)
        return np.asarray(places < self._arrays["model.members"]["nodes"][members])
