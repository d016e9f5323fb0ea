"""The positive class, each prediction's rank by its probability of that class, and alerts.

Unless it is named, the positive class is the rarer of the two commonest among the labels learned so
far. So it may change, and ranks are given by *side*: each of the two classes keeps its side, and
side 1 has the high ranks. Any other class is on the side that is negative.
"""

from typing import Protocol

import numpy as np

from streams.base.array_checks import MOST, array_of, require_within, stored_counts
from streams.base.arrays import Booleans, Floats, Int32s, Int64s, Records
from streams.base.errors import listed
from streams.base.limits import MAX_CLASSES
from streams.base.options import advice, option
from streams.base.state import Arrays
from streams.events.predictions import ALERT, NO_ALERT, NO_CLASS, RANKED, Votes
from streams.events.public import Label
from streams.kernels.compiled import checked_once, inlined, kernel
from streams.metrics.alerts import Alerts, add_row, is_alert
from streams.metrics.ranks import RANKS, rank_of
from streams.values.labels import class_name

ERAS = 256

_MOST_STRAY_SHARE = 0.02
_BY_RARITY = -2  # in place of a named class
_CHOICE = np.dtype(
    [(name, "i8") for name in ("commoner", "rarer", "named", "side", "era", "displaced")]
)
_ALL_PREDICTED = np.zeros(0, np.bool_)


def are_two_classes(labels_of_class: Int64s) -> bool:
    """But for a few stray labels."""
    third, second, first = np.sort(np.append([0, 0, 0], labels_of_class))[-3:].tolist()
    total = int(labels_of_class.sum())
    return bool(2 * third < second and total - first - second <= _MOST_STRAY_SHARE * total)


class Classes(Protocol):
    """The model's, by id."""

    labels: list[Label]
    names: list[str]


class PositiveClass:
    def __init__(self, classes: Classes, is_regression: bool) -> None:
        self._classes, self._is_regression = classes, is_regression
        self._choice = np.array([(NO_CLASS, NO_CLASS, _BY_RARITY, 1, 0, 0)], _CHOICE)
        self._counts = np.zeros(MAX_CLASSES, np.int64)
        self._alerts, self._alert_rate = Alerts.empty(), 0.0
        self._named: Label | None = None
        self._name: str | None = None
        self._rank_rows = checked_once(_rank_rows)

    @property
    def side(self) -> int:
        return int(self._choice["side"][0])

    @property
    def alerts_sent(self) -> int | None:
        has_alerts = self._alert_rate and not self._is_regression
        return int(self._alerts.tally["sent"][0]) if has_alerts else None

    @property
    def label(self) -> Label | None:
        """None unless it is named or there are two classes."""
        labels = self._classes.labels
        if self._named is None and not are_two_classes(self._counts[: len(labels)]):
            return None
        return labels[self._id] if 0 <= self._id < len(labels) else self._named

    def problem(self, is_stream_over: bool = False) -> str | None:
        """A stream with one class so far may well have its positive class to come."""
        names = self._classes.names
        if self._is_regression and (self._name is not None or self._alert_rate):
            return advice("{positive} and {alert_rate} have no effect, since this is regression.")
        if self._name is not None and self._name not in names and len(names) + is_stream_over > 1:
            return (
                f'No label learned so far is "{self._name}", the class that '
                + option("positive")
                + f" names. The classes are {listed(names)}, and letter case counts."
            )
        is_unclear = self._name is None and len(names) > 2 and not are_two_classes(self._counts)
        if self._alert_rate and is_unclear:
            return advice(
                "There are more than two classes, so alerts are for the second commonest, which "
                "may change. Name the class to alert on with {positive}."
            )
        return None

    def configure(self, named: Label | None, alert_rate: float | None) -> bool:
        """Returns whether the ranks so far say anything about the class that is now positive."""
        self._named, self._name = named, None if named is None else class_name(named)
        self._alert_rate, choice, old = alert_rate or 0.0, self._choice[0], self._id
        self._find_named()
        is_swap = {old, self._id} == {choice["commoner"], choice["rarer"]}
        is_swap = is_swap and are_two_classes(self._counts)
        choice["side"] ^= is_swap
        ranks_hold = is_swap or old == self._id
        if not (ranks_hold and alert_rate):
            self._alerts.forget()
        return ranks_hold

    def rank(
        self,
        votes: Votes,
        learned: Int32s,
        learn_only: Booleans | None = None,
        read_only: bool = False,
    ) -> Records:
        """For the first rows of `votes`. `learned` has the class that each teaches, or NO_CLASS."""
        if self._name is not None and not read_only:
            self._find_named()
        ranked = np.zeros(len(learned), RANKED)
        self._rank_rows(
            (self._choice, self._counts, *self._alerts),
            self._alert_rate,
            read_only,
            votes.classes_seen,
            votes.probabilities,
            learned,
            _ALL_PREDICTED if learn_only is None else np.ascontiguousarray(learn_only),
            ranked,
        )
        return ranked

    def go_on_from(self, former: "PositiveClass") -> None:
        """The count of alerts is the stream's, whichever state has raised them."""
        self._alerts.tally["sent"] = former._alerts.tally["sent"]

    def renumber_classes(self, new_of_old: Int32s) -> None:
        choice, counts = self._choice[0], self._counts[: len(new_of_old)][new_of_old >= 0]
        self._counts[:] = np.pad(counts, (0, MAX_CLASSES - len(counts)))
        for field in ("commoner", "rarer", "named"):
            if choice[field] >= 0:
                choice[field] = new_of_old[choice[field]]
        if NO_CLASS in (choice["commoner"], choice["rarer"]):
            rarer = choice["rarer"]
            self._choose_by_counts()
            choice["side"] ^= self._name is None and NO_CLASS != rarer == choice["commoner"]

    def arrays(self) -> Arrays:
        classes = len(self._classes.names)
        own = {"positive.choice": self._choice, "positive.counts": self._counts[:classes]}
        return own | (self._alerts.arrays() if any(self._alerts.tally.item()) else {})

    def load(self, arrays: Arrays) -> None:
        """Call `configure` next. Raises a ValueError if the arrays do not fit the classes."""
        classes = len(self._classes.names)
        if "positive.choice" not in arrays:  # Format 1 had only the vocabulary's counts.
            self._counts[:classes] = arrays["classes.records"]["rows"]
            self._choose_by_counts()
            return
        self._counts[:classes] = stored_counts(arrays, "positive.counts", np.dtype("i8"), classes)
        self._choice = array_of(arrays, "positive.choice", _CHOICE, 1).copy()
        lowest, highest = (
            (NO_CLASS, NO_CLASS, _BY_RARITY, 0, 0, 0),
            (*[classes - 1] * 3, 1, ERAS - 1, MOST),
        )
        require_within(self._choice.view(np.int64), lowest, highest, "positive.choice")
        if "alerts.tally" in arrays:
            self._alerts = Alerts.loaded(arrays)

    @property
    def _id(self) -> int:
        _, rarer, named, *_ = self._choice[0].item()
        return int(rarer if named == _BY_RARITY else named)

    def _find_named(self) -> None:
        names, unknown = self._classes.names, _BY_RARITY if self._name is None else NO_CLASS
        self._choice["named"] = names.index(self._name) if self._name in names else unknown

    def _choose_by_counts(self) -> None:
        commonest = np.argsort(-self._counts, kind="stable")[:2]
        found = np.where(self._counts[commonest] > 0, commonest, NO_CLASS)
        self._choice["commoner"], self._choice["rarer"] = found


@kernel
def _rank_rows(
    state: tuple[Records, Int64s, Records, Int32s],
    alert_rate: float,
    read_only: bool,
    classes_seen: Int32s,
    probabilities: Floats,
    learned: Int32s,
    learn_only: Booleans,
    ranked: Records,
) -> None:
    choices, counts, alerts = state[0], state[1], Alerts(state[2], state[3])
    choice = choices[0]
    for row in range(len(ranked)):
        own, is_named = ranked[row], choice.named != _BY_RARITY
        own.positive, own.side = choice.named if is_named else choice.rarer, choice.side
        own.era = choice.era
        # A class with one label may be a stray, so until its second all but the commoner count.
        is_proven = is_named or (choice.rarer != NO_CLASS and counts[choice.rarer] > 1)
        own.all_but = NO_CLASS if is_proven else choice.commoner
        if not (len(learn_only) and learn_only[row]):
            column = own.positive if is_proven else own.all_but
            chance = probabilities[row, column] if 0 <= column < classes_seen[row] else 0.0
            rank = rank_of(chance if is_proven else 1.0 - chance)
            own.rank = rank if own.side else RANKS - 1 - rank
            own.alert = NO_ALERT if alert_rate else 0
            if alert_rate and 0 <= own.positive < classes_seen[row]:
                if is_alert(alerts, alert_rate, own.rank, own.side):
                    own.alert = ALERT
                if not read_only:
                    add_row(alerts, alert_rate, own.rank, own.alert == ALERT)
        if learned[row] != NO_CLASS:
            _count_label(choices, counts, learned[row])


@inlined
def _count_label(choices: Records, counts: Int64s, label: int) -> None:
    choice = choices[0]
    counts[label] += 1
    if choice.commoner == NO_CLASS:
        choice.commoner = label
    elif label != choice.commoner:
        if choice.rarer == NO_CLASS:
            choice.rarer = label
        elif counts[label] > counts[choice.rarer]:
            if counts[choice.rarer] > 1 and choice.named == _BY_RARITY:
                choice.displaced = counts[choice.rarer]
            choice.rarer = label
        # Only once the choice is clear, since among many classes it changes all the time.
        if choice.displaced and counts[choice.rarer] > 2 * choice.displaced:
            choice.era, choice.displaced = (choice.era + 1) % ERAS, 0
        if counts[label] > counts[choice.commoner]:
            choice.commoner, choice.rarer = label, choice.commoner
            if choice.named == _BY_RARITY:
                choice.side = 1 - choice.side
