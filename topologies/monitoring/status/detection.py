"""How the scores of the positive class are named and spelled, in text and in both pages."""

from collections.abc import Callable

from streams.events.public import DetectionScore

POOLED_NOTE = "Average precision and ROC AUC are means of the shards' own, weighted by positives."

_UNITS = ((86_400, "days"), (3_600, "hours"), (60, "minutes"), (1, "seconds"))


def _rate(share: float) -> str:
    """A rare class needs more decimals."""
    return f"{share:.2%}" if share >= 0.001 or not share else f"{share:.4%}"


# By field: its name for people, and its spelling.
MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "average_precision": ("average precision", "{:.4f}".format),
    "roc_auc": ("ROC AUC", "{:.4f}".format),
    "precision": ("precision", "{:.2%}".format),
    "recall": ("recall", "{:.2%}".format),
    "base_rate": ("base rate", _rate),
    "alert_precision": ("alert precision", "{:.2%}".format),
    "alert_recall": ("alert recall", "{:.2%}".format),
    "alert_share": ("alert share", _rate),
}


def side_by_side(*scores: DetectionScore | None, unknown: str = "-") -> dict[str, list[str]]:
    """By measure. Those of alerts are left out unless some model raises them."""
    has_alerts = any(each and each.alert_share is not None for each in scores)
    return {
        name: [
            unknown if (figure := getattr(each, field, None)) is None else spell(figure)
            for each in scores
        ]
        for field, (name, spell) in MEASURES.items()
        if has_alerts or not field.startswith("alert")
    }


def time_span(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= 2 * each[0]), _UNITS[-1])
    return f"{seconds / size:,.{int(seconds < 10 * size)}f} {unit}"


def coverage(score: DetectionScore) -> str:
    span = f", over {time_span(score.span_seconds)}" if score.span_seconds else ""
    return f"{score.scored:,} labels, {score.positives:,} positive{span}"
