"""The running score: each label against the prediction that was sent for its instance."""

import math

from streams.arrays import Records
from streams.compiled import kernel
from streams.events.predictions import NO_CLASS
from streams.join.ring import entry_of
from streams.join.tables import ARRIVED, LABELS, Tables
from streams.trees.learner import Votes
from streams.trees.vocabulary import Translation


@kernel
def keep_score(
    tables: Tables,
    plan: Records,
    translation: Translation,
    votes: Votes,
    span: tuple[int, int],
    is_regression: bool,
) -> None:
    """As in `evaluate`, a null prediction is a wrong class, and has no error as a number."""
    tally, (first_row, rows) = tables.tally[0], span
    for done in range(rows):
        row = first_row + done
        if plan[row].origin == LABELS:
            continue
        entry = entry_of(tables.instances, plan[row].number)
        if plan[row].origin == ARRIVED:
            sent = votes.probabilities[done, 0] if is_regression else float(votes.predicted[done])
            entry.sent = sent if votes.classes_seen[done] else math.nan
        if translation.row_class[row] != NO_CLASS and not (
            is_regression and math.isnan(entry.sent)
        ):
            target = translation.row_target[row]
            tally.scored += 1
            tally.loss += (
                abs(target - entry.sent) if is_regression else 1.0 * (target != entry.sent)
            )
