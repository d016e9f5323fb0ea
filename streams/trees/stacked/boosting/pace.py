"""How large the sample is, and how many trees a round asks for."""

import math

from streams.base.arrays import Record
from streams.base.limits import MAX_BOOSTED_CLASSES
from streams.trees.stacked.boosting.forest import TREES, tree_bytes, trees_per_block
from streams.trees.stacked.boosting.gradients import MOST_DRAWN
from streams.trees.stacked.boosting.grower import MOST_FOURS
from streams.trees.stacked.boosting.head import Head
from streams.trees.stacked.boosting.sample import KEPT, MOST_ROWS

FEWEST_ROWS = 400

# Binning the sample anew and scoring it hold up predictions, so their work has these bounds.
_MOST_CELLS, _MOST_SCORES = 1 << 22, 1 << 20

# As the rows grow by a tenth, a tenth of this many trees are grown.
_TREES_PER_GROWTH = 450
# In a sample smaller than this, more trees make up for the noise in classes. A quantity gains less.
_SMALL_ROWS, _MOST_VIGOUR = 18_000, 2.0
# Beyond the first, a tenth more rows teach ever less. Beyond the second, the pace is steady.
_YOUNG_ROWS, _OLDEST_AGE = 30_000, 256_000
_FULL_SAY, _LEAST_INTEREST = 0.3, 0.2
_NANOSECONDS_PER_REQUEST = 20_000_000


def capacity(memory_bytes: int, columns: int, outputs: int) -> int:
    """In rows, or 0 if too few would fit. The slice has the trees too, and the bins twice."""
    spare = memory_bytes - 2 * TREES * tree_bytes(outputs)
    rows = spare // (KEPT.itemsize + 3 * columns + 8 * outputs + 36)
    rows = min(rows, MOST_ROWS, _MOST_CELLS // max(columns, 1), _MOST_SCORES // outputs)
    return rows if rows >= FEWEST_ROWS and outputs <= MAX_BOOSTED_CLASSES else 0


def trees_to_ask(head: Head, now: Record, new_rows: int, say: float) -> int:
    """`say` is the head's weight in the mix. Trees that earn little are grown less often."""
    clock, outputs = head.clock[0], head.forest.outputs
    calm_rows = now["learned_rows"] - now["drift_at_row"]
    age = min(now["learned_rows"] - clock["first_row"], calm_rows + 2 * MOST_ROWS, _OLDEST_AGE)
    # In this order, the NaN that an altered file can lead to gives the least.
    interest = min(max(_LEAST_INTEREST, say / _FULL_SAY), 1.0) if clock["trees"] > TREES else 1.0
    most_vigour = _MOST_VIGOUR if clock["classes"] else 1.0
    vigour = min(max(math.sqrt(_SMALL_ROWS / age), 1.0), most_vigour, _YOUNG_ROWS / age)
    due = clock["trees_due"] + _TREES_PER_GROWTH * interest * vigour * new_rows / age
    most = _NANOSECONDS_PER_REQUEST // _nanoseconds_per_tree(head)
    if clock["binned_at_row"] == now["learned_rows"]:  # That has taken this round's time.
        most = 1
    trees = min(int(due), max(most, 1), trees_per_block(outputs), TREES // 4)
    clock["trees_due"] = min(due - trees, TREES)
    return trees


def _nanoseconds_per_tree(head: Head) -> int:
    """Roughly. No clock may have a part in a decision."""
    clock, columns = head.clock[0], min(len(head.bins.columns), 4 * MOST_FOURS)
    rows = int(min(clock["taken"], clock["capacity"]))
    return rows * (4 + head.forest.outputs) + (min(rows, MOST_DRAWN) + 10_000) * (8 + columns)
