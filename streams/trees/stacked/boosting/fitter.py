"""The statistics' side of boosting: it holds a copy of the sample and the trees, and grows more."""

from collections.abc import Callable
from functools import partial

import numpy as np

from streams.base.arrays import aligned_zeros
from streams.base.state import State
from streams.events.boosting import (
    FITTING_SLICE,
    GrownTrees,
    KnownTrees,
    NewSample,
    SampleBlock,
    SampleRows,
    TreeRequest,
)
from streams.events.codec import queue_as_arrays, queue_from
from streams.kernels.compiled import checked_once
from streams.kernels.second_thread import on_third_thread
from streams.trees.stacked.boosting.forest import TILE, TREES, Forest, outputs_for, places_of
from streams.trees.stacked.boosting.gradients import Rows
from streams.trees.stacked.boosting.grower import Space, grow_trees, take_rows
from streams.trees.stacked.boosting.histograms import COLUMNS_PER_LINE, FOUR


class Fitter:
    """Only the first slice gets blocks, so the others answer with no trees."""

    def __init__(self, slice_index: int, answers_later: bool) -> None:
        """If it answers later, a thread grows the trees until `finish` is called."""
        self._slice, self._answers_later = slice_index, answers_later
        self._copy: _Copy | None = None
        self._blocks: list[SampleBlock] = []
        self._blocks_added = 0
        self._begun: tuple[TreeRequest, Callable[[], Forest]] | None = None

    def lacks_blocks_for(self, request: TreeRequest) -> bool:
        return self._slice == FITTING_SLICE and self._blocks_added < request.blocks_before

    def add(self, block: SampleBlock) -> None:
        self._blocks.append(block)
        self._blocks_added += 1

    def begin(self, request: TreeRequest) -> None:
        work, self._blocks = partial(self._grow, self._blocks, request), []
        is_shared = self._answers_later and self._slice == FITTING_SLICE
        self._begun = (request, on_third_thread(work).result if is_shared else work)

    def finish(self) -> list[GrownTrees]:
        if self._begun is None:
            return []
        (request, result), self._begun = self._begun, None
        digest = np.array([request.digest], np.uint64)
        return [GrownTrees(self._slice, request.first_split, digest, *result())]

    def snapshot(self) -> State:
        blocks = [*(self._copy.blocks() if self._copy else ()), *self._blocks]
        return State({"blocks_added": self._blocks_added}, queue_as_arrays("blocks", blocks), {})

    def restore(self, state: State) -> None:
        self._blocks = queue_from("blocks", state.arrays)
        self._blocks_added = state.facts["blocks_added"]

    def _grow(self, blocks: list[SampleBlock], request: TreeRequest) -> Forest:
        for block in blocks:
            if isinstance(block, NewSample):
                self._copy = _Copy(block)
            elif self._copy:
                self._copy.take(block)
        return self._copy.grow(request) if self._copy else Forest.empty(0, 1)


class _Copy:
    """What it grows depends on its rows and trees alone, and not on how they came."""

    def __init__(self, start: NewSample) -> None:
        self._start, self._count, self._trees = start, 0, 0
        room, outputs = start.capacity + -start.capacity % TILE, outputs_for(start.classes)
        padding = (0, -len(start.bin_counts) % COLUMNS_PER_LINE)
        counts, is_text = (
            np.pad(each, padding).reshape(-1, COLUMNS_PER_LINE)
            for each in (start.bin_counts, start.is_text)
        )
        fours = np.zeros(len(counts), FOUR)
        fours["first_column"] = COLUMNS_PER_LINE * np.arange(len(fours))
        fours["lines"], fours["has_text"] = counts.max(1), is_text.any(1)
        self._forest = Forest.empty(TREES, outputs)
        self._take_rows, self._grow_trees = checked_once(take_rows), checked_once(grow_trees)
        self._space = Space.sized((start.most_splits, start.max_depth), room, outputs, fours)
        self._rows = Rows(
            np.zeros((room, counts.size), np.uint8),
            aligned_zeros((room // TILE, counts.size, TILE), np.dtype("u1")),
            *(aligned_zeros((room, n), np.dtype("f4")) for n in (1, 1, outputs, outputs, 1)),
        )

    def take(self, block: SampleRows | KnownTrees) -> None:
        first, rows = block.first_place, self._rows
        if isinstance(block, KnownTrees):
            self._trees = first + len(block.sizes)
            trees = Forest(block.sizes, block.splits, block.values)
            self._forest.put(np.arange(first, self._trees, dtype=np.int32), trees)
            return
        end = first + len(block.bins)
        rows.bins[first:end, : block.bins.shape[1]] = block.bins
        rows.targets[first:end, 0], rows.weights[first:end, 0] = block.targets, block.weights
        self._count = max(self._count, end)
        self._take_rows(rows, self._forest, self._trees, first, end, self._space)

    def grow(self, request: TreeRequest) -> Forest:
        places, seed = places_of(request.first_tree, request.trees), np.uint64(request.seed)
        self._grow_trees(
            self._rows, self._count, self._start.classes, self._forest, places, seed, self._space
        )
        self._trees = min(request.first_tree + request.trees, TREES)
        return self._forest.take(places)

    def blocks(self) -> list[SampleBlock]:
        """These would bring a new one to this point."""
        rows, own = self._rows, slice(self._count)
        trees = self._forest.take(np.arange(self._trees, dtype=np.int32))
        sample = rows.bins[own], rows.targets[own, 0], rows.weights[own, 0]
        return [self._start, KnownTrees(0, 0, 0, *trees), SampleRows(0, 0, 0, *sample)]
