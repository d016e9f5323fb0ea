"""Going on from the aggregator's snapshot of an earlier algorithm.

A new algorithm opens a new epoch of `.slices`, `.control` and `.results`. The aggregator treats its
snapshot as a model file, and sends the statistics all that they need. They start empty, and both
sides pass over the events of earlier epochs.
"""

import numpy as np

from streams.base.state import State
from streams.model.answer_queues import AnswerQueues
from streams.model.migrations.join import join_from_v1
from streams.model.migrations.model import model_from_v1
from streams.trees.oza.eviction import without_statistics
from streams.trees.stacked.boosting.booster import Booster


def for_new_epoch(state: State, preset: str) -> State:
    """In today's format, with nothing sent to the statistics and nothing received from them."""
    answers = AnswerQueues(len(state.facts["answers"]["received"])).snapshot()
    model, join = state.without("join", "answers"), state.part("join")
    if state.versions.format == 1:
        model, join = model_from_v1(model), join_from_v1(join)
    arrays = model.arrays | {"sent": np.zeros_like(model.arrays["sent"])}
    arrays |= without_statistics(arrays) if preset == "oza" else Booster(0).progress()
    return model._replace(arrays=arrays).including(join=join, answers=answers)
