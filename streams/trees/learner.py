"""What the aggregator needs of a preset."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from streams.base.arrays import Floats, Int32s, Int64s
from streams.base.state import Arrays
from streams.events.boosting import GrownTrees, SampleBlock, TreeRequest
from streams.events.epochs import ControlEpoch, SliceEpoch
from streams.events.predictions import Votes
from streams.events.rounds import QuestionBlock, RankingBlock, RowSlice
from streams.events.rows import RowBlock
from streams.events.splits import AnswerBlock, ControlBlock, SliceBlock, StatePart
from streams.events.translation import ClassEviction, FeatureEviction, Translation

ForOneSlice = SliceBlock | RowSlice | StatePart | SampleBlock | SliceEpoch
ForEverySlice = ControlBlock | QuestionBlock | TreeRequest | ControlEpoch
ForStatistics = ForOneSlice | ForEverySlice
Answers = AnswerBlock | RankingBlock | GrownTrees


# A model has several slices or several shards, and never both. So a statistics processor's number
# is the sum of its slice and its shard.
def statistics_for(event: ForStatistics, shard: int) -> int | range:
    if isinstance(event, ForOneSlice | ControlEpoch):
        return shard + event.slice
    return range(shard, shard + event.slices)


def shard_for(answers: Answers, statistics: int) -> int:
    return statistics - answers.slice


class Drift(NamedTuple):
    learned_rows: int
    error_before: float
    error_now: float
    members_replaced: int


class Branch(NamedTuple):
    """A node of a tree, in the users' terms."""

    column: str
    threshold: float | None  # a number that is at most this goes left
    categories: list[str]  # or else these do
    missing_left: bool
    left: int
    right: int


class Ensemble(Protocol):
    """A learner's trees, only read. It holds scratch space, so each thread needs its own."""

    def predict(self, block: RowBlock, id_of_feature: Int32s, votes: Votes) -> None:
        """Fill in blank votes, as far as they have room for effects and bounds."""


class Learner(Protocol):
    @property
    def rows_per_step(self) -> int:
        """The most that are worth offering to the next step."""

    @property
    def answers_needed(self) -> int:
        """If not 0, it must step again, once all slices have answered the split ids below it."""

    @property
    def questions_asked(self) -> int: ...

    def count(self, name: str) -> int:
        """A field of its clock."""

    def open(self, block: RowBlock, translation: Translation) -> Iterator[ForStatistics]:
        """Take the next block, once every row of the one before is done."""

    def step(self, row: int, votes: Votes) -> tuple[int, list[ForStatistics | Drift]]:
        """Work on the block from `row`, and say how many rows are done, which may be none."""

    def evict(self, eviction: ClassEviction | FeatureEviction) -> list[ForStatistics]:
        """Forget all that was learned of them, between blocks. Open questions come to nothing."""

    def merge(self, block: Any, first_split: int, end_split: int) -> bool:
        """Fold in some of a slice's answers. False if they are to other questions."""

    def note_answered(self, splits: int) -> None:
        """Every slice's answers to the split ids below this are merged."""

    def flush(self) -> list[ForStatistics]:
        """Give up what is held back for want of a question."""

    def saved(self) -> Arrays: ...

    def detached(self) -> Arrays:
        """As `saved`, for a model that goes on without what only its statistics have."""

    def forget_rows(self, cells: list[tuple[int, float]], numbers: Int64s) -> int:
        """Blank the kept rows with these numbers, or with a column's number or category.

        Returns how many they are. The statistics are not told.
        """

    def load(self, arrays: Arrays) -> Iterator[ForStatistics]:
        """Continue a saved model. The events bring new statistics processors to that point."""

    def snapshot(self) -> Arrays:
        """What `saved` gives, and how much has been sent. Taken between blocks, after a flush."""

    def restore(self, arrays: Arrays) -> None:
        """Continue from a snapshot, with the statistics processors that it had."""

    def ensemble(self) -> Ensemble:
        """Take it between blocks. It is valid until the learner's next block or eviction."""

    def branch(self, node: int) -> Branch | None:
        """None for a leaf. Member `m` has node `m` as its root."""

    def outcome(self, node: int) -> tuple[float, Floats]:
        """A leaf's rows, and the share of each class among them or their mean target."""

    def importance(self) -> dict[str, float]:
        """By column name, on any scale."""

    def best_member(self) -> int: ...
