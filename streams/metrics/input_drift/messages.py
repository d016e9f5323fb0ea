"""Shifts as the problems that people read."""

from streams.base.arrays import Record
from streams.base.errors import amount
from streams.events.inputs import InputProblem, ProblemKind
from streams.metrics.input_drift.references import (
    NEGATIVES,
    PRESENT,
    SIZE,
    SPREAD,
    TEXTS,
    ZEROS,
    share_of,
)
from streams.metrics.input_drift.watch import Shift

NEW_SHARE = 0.02  # A column may have been in so many rows without being watched.
_VANISHED_SHARE = 0.005
_LEAST_FACTOR_OF_A_UNIT = 1.5
_SHARES = {TEXTS: "text", NEGATIVES: "negative", ZEROS: "zero"}
_ADVICE = (
    " If the labels are bad, stop them, and undo what they taught with `riparian model rollback`."
)


def column(name: str) -> str:
    return f'Column "{name[:100]}"'


def of_column(name: str, shift: Shift) -> InputProblem:
    kind: ProblemKind = "distribution"
    if shift.statistic == PRESENT:
        before, now = share_of(shift.before), share_of(shift.now)
        if now < _VANISHED_SHARE:
            kind, said = "vanished_column", f"is now null or absent. It was in {before:.0%} of rows"
        elif before <= 1.01 * NEW_SHARE:
            kind, said = "new_column", f"is new, and is in {now:.0%} of rows"
        else:
            kind, said = "missing_values", f"is missing in {_rates(1 - now, 1 - before, 'rows')}"
    elif shift.statistic == SIZE and 2 ** abs(shift.now - shift.before) >= _LEAST_FACTOR_OF_A_UNIT:
        kind, said = "scale", f"may have another unit: {_change(shift)}"
    else:
        said = f"has changed: {_change(shift)}"
    message = f"{column(name)} {said}."
    return InputProblem(kind=kind, column=name, message=message, since_seq=shift.seq)


def of_labelled_only(name: str, shares: list[float], seq: int) -> InputProblem:
    unlabelled, labelled = shares
    message = (
        f"{column(name)} is in {labelled:.0%} of labelled rows, but in {unlabelled:.0%} of "
        "unlabelled ones. The model learns from something that it lacks when it predicts."
    )
    return InputProblem(kind="labelled_only", column=name, message=message, since_seq=seq)


def of_scores(shift: Shift, is_doubt: bool) -> InputProblem:
    if is_doubt and shift.statistic == SIZE:
        said = f"it is much {'less' if shift.now > shift.before else 'more'} sure of them"
    else:
        said = _change(shift, "probabilities" if is_doubt else "values", "classes")
    message = f"The model's predictions have changed: {said}."
    return InputProblem(kind="scores", message=message, since_seq=shift.seq)


def of_labels(shift: Shift) -> InputProblem:
    message = f"The labels changed suddenly: {_change(shift, categories='classes')}.{_ADVICE}"
    return InputProblem(kind="label_shift", message=message, since_seq=shift.seq)


def of_collapse(run: Record) -> InputProblem:
    missed = "was far off" if run["error_before"] else "disagreed with"
    message = (
        f"The score collapsed: the model {missed} {run['run_misses']:,} of {run['run_labels']:,} "
        f"labels in a row, against {run['rate_before']:.0%} before.{_ADVICE}"
    )
    return InputProblem(kind="score_collapse", message=message, since_seq=int(run["seq"]))


def _change(shift: Shift, values: str = "values", categories: str = "categories") -> str:
    if shift.statistic == SIZE:
        return f"the {values} are {_times(shift)}"
    if shift.statistic == SPREAD:
        return (
            f"the {values} vary much {'more' if shift.now > shift.before else 'less'} than before"
        )
    if shift.statistic in _SHARES:
        rates = _rates(share_of(shift.now), share_of(shift.before), "rows")
        return f"the value is {_SHARES[shift.statistic]} in {rates}"
    return f"the mix of {categories} is different"


def _times(shift: Shift) -> str:
    octaves = max(-300.0, min(shift.now - shift.before, 300.0))
    digits = 2 if abs(octaves) > 0.5 else 3
    return f"about {amount(float(f'{2**octaves:.{digits}g}'), digits)} times their usual size"


def _rates(now: float, before: float, noun: str) -> str:
    return f"{now:.0%} of {noun}, against {before:.0%} before"
