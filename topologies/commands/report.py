"""The scores of an evaluation, for programs and for people."""

import json
from typing import NamedTuple

from streams.errors import printable

_SHOWN_AS = {
    "accuracy": ("accuracy", ".2%"),
    "kappa": ("kappa", ".4f"),
    "log_loss": ("log loss", ".4f"),
    "macro_f1": ("macro F1", ".4f"),
    "roc_auc": ("ROC AUC", ".4f"),
    "majority_accuracy": ("majority baseline", ".2%"),
    "no_change_accuracy": ("no-change baseline", ".2%"),
    "mae": ("MAE", ",.5g"),
    "rmse": ("RMSE", ",.5g"),
    "mean_mae": ("mean baseline MAE", ",.5g"),
    "no_change_mae": ("no-change MAE", ",.5g"),
}


class Report(NamedTuple):
    rows: int
    labelled_rows: int
    target: str
    scores: dict[str, float | None]
    drifts: int
    rows_per_second: float

    def to_json(self) -> str:
        fields = self._asdict()
        return json.dumps({**fields.pop("scores"), **fields})

    def for_people(self) -> str:
        return "\n".join(f"{name:<20}{value}" for name, value in self.figures().items())

    def figures(self) -> dict[str, str]:
        unlabelled, classes = self.rows - self.labelled_rows, self.scores.get("classes")
        return {
            "rows": f"{self.rows:,}" + (f" ({unlabelled:,} with no label)" if unlabelled else ""),
            "target": printable(self.target) + (f" ({classes:,} classes)" if classes else ""),
            **{
                label: format(score, style)
                for name, (label, style) in _SHOWN_AS.items()
                if (score := self.scores.get(name)) is not None
            },
            **({"drifts": f"{self.drifts:,}"} if self.drifts else {}),
            "rows per second": f"{self.rows_per_second:,.0f}",
        }
