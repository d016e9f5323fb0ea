"""Replacing members: at reviews, and after concept drift once a successor has proved better.

A jump in the error need not mean that the trees are wrong. With late labels it often means only
that rows came from a new region, and trees that forget the old ones then do worse. So an alarm
starts one successor on the newest rows. It has no vote until it has beaten the others' vote, on
the predictions that both made when a row was sent. Only then do others start again too.
"""

import math

from streams.base.arrays import Int32s, Record
from streams.kernels.compiled import inlined
from streams.trees.stacked.groups import GROUP, PAIR, place_of
from streams.trees.stacked.growth import start_member
from streams.trees.stacked.heads import Row, Sums, mean_targets
from streams.trees.stacked.model import CURRENT, Model, Rules
from streams.trees.stacked.window import Window

# Concept drift is noticed late, so the last rows before the alarm are already of the new concept.
_ROWS_FROM_BEFORE_DRIFT = 100
# A sign test on the rows where the two differ. Older ones fade, since the successor is growing.
_LEAST_LEAD_IN_DEVIATIONS, _FEWEST_DIFFERENCES, _KEPT_PER_ROW = 3.0, 12.0, 0.998
_MOST_TRIAL_ROWS = 2_000

# A review replaces the worst member, to follow drift that is too gradual to detect. One comes when
# the rows have grown by a fifth, and at the latest after the longer of 8,000 rows and four rounds.
_FIRST_REVIEW_ROW, _ROWS_PER_ROW_OF_REVIEW, _ROUNDS_PER_REVIEW = 200, 5, 4
_MOST_ROWS_PER_REVIEW_AT_LEAST = 8_000
_REVIEWS_OF_GRACE = 3  # A new member must grow before it can be judged.
# While the boosted trees carry the mix, members add little. Small ones that are seldom replaced
# save a quarter of the time.
YOUNG_ROWS, _MOST_SETTLED_NODES, _ROWS_PER_SETTLED_REVIEW = 20_000, 191, 48_000
# A member's vote has the weight exp(-this * its recent error), so 0.1 more error leaves it a third.
_LOG_WEIGHT_PER_ERROR = 10.0


def settle(model: Model) -> int:
    """Call it before a round ends. Returns the most nodes that a member may grow to."""
    if max(model.members["nodes"].tolist()) <= _MOST_SETTLED_NODES:
        due = max(model.members["born_at_row"].tolist()) + _ROWS_PER_SETTLED_REVIEW
        model.clock["review_at_row"] = due
    return _MOST_SETTLED_NODES


@inlined
def note_answers(model: Model, rules: Rules, row: Row, sums: Sums) -> None:
    """Put what the successor says, and the others' long vote, in the current slot."""
    leaf, answers = row.leaves[model.clock[0].successor], model.sent[CURRENT].answers
    if rules.is_regression:
        answers[0] = model.leaves[leaf].long_mean
        answers[1] = mean_targets(model, row, model.target_scaler[0].centre)[0]
        return
    shares, votes, own, other = model.shares[leaf], sums.votes, 0, 0
    for label in range(1, model.clock[0].classes):
        if shares[place_of(label, 0, PAIR)] > shares[place_of(own, 0, PAIR)]:
            own = label
        if votes[label // GROUP, label % GROUP] > votes[other // GROUP, other % GROUP]:
            other = label
    answers[0], answers[1] = own, other


@inlined
def judge_answers(clock: Record, rules: Rules, sent: Record, target: float) -> None:
    if sent.learned_rows >= clock.trial_from_row:
        own, other = abs(sent.answers[0] - target), abs(sent.answers[1] - target)
        if not rules.is_regression:
            own, other = min(own, 1.0), min(other, 1.0)
        clock.wins = _KEPT_PER_ROW * clock.wins + (own < other)
        clock.losses = _KEPT_PER_ROW * clock.losses + (own > other)
        clock.trial_rows += 1


@inlined
def replace_members(model: Model, rules: Rules, window: Window, places: Int32s) -> None:
    clock, members = model.clock[0], len(model.members)
    longest = max(_MOST_ROWS_PER_REVIEW_AT_LEAST, _ROUNDS_PER_REVIEW * rules.round_rows)
    interval = min(clock.learned_rows // _ROWS_PER_ROW_OF_REVIEW, longest)
    replaced, since_row, is_alarm = 0, clock.drift_at_row, clock.is_drifting
    if clock.is_rescaled:
        clock.is_rescaled = clock.watched_rows = clock.trial_from_row = 0
        clock.oldest_row, clock.drift_at_row = clock.learned_rows - 1, clock.learned_rows
        clock.noise, model.mix_evidence[:], is_alarm = 0.0, 0.0, False
        since_row, replaced = 0, members
    elif clock.trial_from_row and _has_proved_better(clock):
        since_row = clock.drift_at_row = clock.trial_from_row - 1
        replaced, clock.trial_from_row = (members - 1) // 2, 0
    elif clock.trial_rows >= _MOST_TRIAL_ROWS:
        clock.trial_from_row = 0
    if is_alarm:
        clock.watched_rows = 0
    clock.is_drifting, starts_trial = False, is_alarm and not (clock.trial_from_row or replaced)
    if starts_trial:
        since_row, replaced = clock.learned_rows, 1
    elif not replaced and clock.learned_rows >= max(clock.review_at_row, _FIRST_REVIEW_ROW):
        clock.review_at_row = clock.learned_rows + interval
        replaced = 1 if members > (2 if clock.trial_from_row else 1) else 0
    for turn in range(replaced):
        grown_by = clock.learned_rows - _REVIEWS_OF_GRACE * interval
        worst = turn if replaced == members else _worst(model, grown_by)
        start_member(model, rules, window, worst, since_row - _ROWS_FROM_BEFORE_DRIFT, places)
        if starts_trial:
            _start_trial(model, worst)


@inlined
def _has_proved_better(clock: Record) -> bool:
    differences = clock.wins + clock.losses
    least_lead = _LEAST_LEAD_IN_DEVIATIONS * math.sqrt(differences)
    return bool(differences >= _FEWEST_DIFFERENCES and clock.wins - clock.losses >= least_lead)


@inlined
def _worst(model: Model, grown_by: int) -> int:
    clock, worst, highest = model.clock[0], 0, -math.inf
    for index in range(len(model.members)):
        member = model.members[index]
        # Of those that are too young to judge, the oldest goes first.
        rank = member.error if member.born_at_row <= grown_by else -1.0 - member.born_at_row
        is_on_trial = clock.trial_from_row and index == clock.successor
        if rank > highest and not is_on_trial:
            worst, highest = index, rank
    return worst


@inlined
def _start_trial(model: Model, successor: int) -> None:
    clock = model.clock[0]
    if len(model.members) == 1:
        clock.drift_at_row = clock.learned_rows
    else:  # Rows that were sent before the next one is learned had no answer from it.
        clock.trial_from_row, clock.trial_rows = clock.learned_rows + 1, 0
        clock.successor, clock.wins, clock.losses = successor, 0.0, 0.0


@inlined
def weigh_members(model: Model) -> None:
    clock, total = model.clock[0], 0.0
    for index in range(len(model.members)):
        say = math.exp(-_LOG_WEIGHT_PER_ERROR * model.members[index].error)
        model.members[index].say = 0.0 if clock.trial_from_row and index == clock.successor else say
        total += model.members[index].say
    for index in range(len(model.members)):
        model.members[index].say /= total
