"""What an evaluation has found, for people and as JSON."""

import json
from collections.abc import Callable
from typing import NamedTuple

from streams.base.errors import amount, printable
from streams.events.predictions import PredictionBlock
from streams.events.shards import Layout
from streams.metrics.confusion import Confusion, ErrorSample
from streams.metrics.curves import Curves, RankCurves
from streams.metrics.scores import Outcomes, Summary
from streams.values.labels import class_name
from topologies.monitoring.status.detection import coverage, side_by_side

_SHOWN_AS: dict[str, tuple[str, Callable[[float], str]]] = {
    "accuracy": ("accuracy", "{:.2%}".format),
    "kappa": ("kappa", "{:.4f}".format),
    "log_loss": ("log loss", "{:.4f}".format),
    "macro_f1": ("macro F1", "{:.4f}".format),
    "majority_accuracy": ("majority baseline", "{:.2%}".format),
    "no_change_accuracy": ("no-change baseline", "{:.2%}".format),
    "mae": ("MAE", amount),
    "rmse": ("RMSE", amount),
    "mean_mae": ("mean baseline MAE", amount),
    "no_change_mae": ("no-change MAE", amount),
    "interval_coverage": ("interval coverage", "{:.2%}".format),
    "interval_width": ("interval width", amount),
}


class Report(NamedTuple):
    rows: int
    labelled_rows: int
    expired_rows: int  # those among them that had no label, and took `expired_label`
    target: str
    scores: Summary
    drifts: int
    rows_per_second: float
    entities: list[str]
    text: list[str]
    layout: Layout = Layout()

    def to_json(self) -> str:
        fields = self._asdict()
        positive = {} if self.scores.positive is None else {"positive": self.scores.positive}
        if fields.pop("layout").count > 1:
            fields |= {"shards": self.layout.count, "shard_by": self.layout.by}
        return json.dumps({**positive, **fields.pop("scores"), **fields})

    def for_people(self) -> str:
        figures = self.facts() | self._detection() | self.figures()
        return "\n".join(f"{name:<20}{value}" for name, value in figures.items())

    def facts(self) -> dict[str, str]:
        unlabelled, classes = self.rows - self.labelled_rows, self.scores.get("classes")
        kinds = f" ({classes:,} class{'es' * (classes > 1)})" if classes else ""
        lacking = f" ({unlabelled:,} with no label)" if unlabelled else ""
        if self.expired_rows:
            lacking = f" ({self.expired_rows:,} took the expired label)"
        left_out = " and ".join(
            f"{rows:,} more {why}"
            for name, why in (
                ("early_rows", "came earlier"),
                ("unpredicted_rows", "had no prediction"),
            )
            if (rows := self.scores.get(name))
        )
        shards = f"{self.layout.count} (by {self.layout.by or 'id'})"
        return {
            "rows": f"{self.rows:,}{lacking}",
            "target": printable(self.target) + kinds,
            **({"shards": printable(shards)} if self.layout.count > 1 else {}),
            **({"entities": printable(", ".join(self.entities))} if self.entities else {}),
            **({"free text": printable(", ".join(self.text))} if self.text else {}),
            **({"scored": f"{self.scores['scored_rows']:,} ({left_out})"} if left_out else {}),
        }

    def figures(self) -> dict[str, str]:
        """All but those of the positive class."""
        return {
            **{
                label: spell(score)
                for name, (label, spell) in _SHOWN_AS.items()
                if (score := self.scores.get(name)) is not None
            },
            **({"drifts": f"{self.drifts:,}"} if self.drifts else {}),
            "rows per second": f"{self.rows_per_second:,.0f}",
        }

    def _detection(self) -> dict[str, str]:
        if not (detection := self.scores.detection):
            return {}
        overall, recent = detection.overall, detection.recent
        positive = printable(class_name(detection.positive))
        return {
            "positive": f"{positive} ({overall.positives:,} scored)",
            **{
                measure: f"{whole:<8} recent {newest}"
                for measure, (whole, newest) in side_by_side(overall, recent).items()
            },
            "recent": f"the last {coverage(recent)}",
        }


class Charts(NamedTuple):
    """What a run keeps for its pictures."""

    curves: Curves
    mistakes: Confusion | ErrorSample
    ranks: RankCurves

    def add(self, block: PredictionBlock, outcomes: Outcomes, seconds_so_far: float) -> None:
        self.curves.add(outcomes.scores, seconds_so_far, block.times)
        self.mistakes.add(outcomes)
        if outcomes.ranks is not None and block.ranked is not None:
            self.ranks.add(outcomes.ranks, block.ranked)
