"""The slices' answers, each taken once, and kept until the learner has asked its question."""

from collections import deque
from itertools import chain

from streams.base.errors import BrokenLogError
from streams.base.state import State
from streams.events.codec import queue_as_arrays, queue_from
from streams.events.sequence import DIVERGED, repeated_items
from streams.trees.learner import Answers, Learner


class AnswerQueues:
    def __init__(self, slices: int, epoch: int = 0) -> None:
        self.epoch = epoch
        self._later: list[Answers] = []  # A replay gets those of later epochs early.
        self._blocks: list[deque[Answers]] = [deque() for _ in range(slices)]
        self._received = [0] * slices
        self._merged = [0] * slices

    @property
    def shortest(self) -> int:
        return min(map(len, self._blocks))

    def slices_short_of(self, splits: int) -> list[int]:
        return [index for index, merged in enumerate(self._merged) if merged < splits]

    def for_epoch(self, slices: int, epoch: int) -> "AnswerQueues":
        queues = AnswerQueues(slices, epoch)
        for block in self._later:
            queues.add(block)
        return queues

    def add(self, block: Answers) -> None:
        if block.epoch != self.epoch:
            self._later += [block] * (block.epoch > self.epoch)
            return
        received = self._received[block.slice]
        repeated = repeated_items(f"Slice {block.slice}'s answers", block.first_split, received)
        if repeated < len(block.answers):
            self._received[block.slice] = block.first_split + len(block.answers)
            self._blocks[block.slice].append(block)

    def merge_into(self, learner: Learner) -> None:
        """Fold in the answers to questions asked so far. On replay, others may be here early."""
        asked = learner.questions_asked
        for index, blocks in enumerate(self._blocks):
            while blocks and (merged := self._merged[index]) < asked:
                block_end = blocks[0].first_split + len(blocks[0].answers)
                self._merged[index] = min(asked, block_end)
                if not learner.merge(blocks[0], merged, self._merged[index]):
                    raise BrokenLogError(DIVERGED)
                if block_end <= asked:
                    blocks.popleft()
        learner.note_answered(min(self._merged))

    def snapshot(self) -> State:
        facts = {"received": self._received, "merged": self._merged}
        return State(facts, queue_as_arrays("blocks", chain(*self._blocks, self._later)), {})

    def restore(self, state: State) -> None:
        self._received, self._merged = list(state.facts["received"]), list(state.facts["merged"])
        for block in queue_from("blocks", state.arrays):
            (self._blocks[block.slice] if block.epoch == self.epoch else self._later).append(block)
