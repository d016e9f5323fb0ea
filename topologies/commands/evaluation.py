"""Test-then-train over a file with a progress bar, for `evaluate` and `demo`."""

import json
import time
from collections.abc import Callable
from typing import NamedTuple

from streams.errors import RiparianError, printable
from streams.events.predictions import PredictionBlock
from streams.limits import MAX_CLASSES
from streams.scores import Scores
from streams.sources.files import RowFile
from streams.sources.reading import Reading
from topologies.commands.terminal import progress_bar, warn
from topologies.embedded import EmbeddedModel, compile_kernels
from topologies.settings import Settings


class Report(NamedTuple):
    rows: int
    labelled_rows: int
    target: str
    classes: int
    accuracy: float
    kappa: float
    majority_accuracy: float
    no_change_accuracy: float
    rows_per_second: float

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    def for_people(self) -> str:
        unlabelled = self.rows - self.labelled_rows
        lines = {
            "rows": f"{self.rows:,}" + (f" ({unlabelled:,} with no label)" if unlabelled else ""),
            "target": f"{printable(self.target)} ({self.classes:,} classes)",
            "accuracy": f"{self.accuracy:.2%}",
            "kappa": f"{self.kappa:.4f}",
            "majority baseline": f"{self.majority_accuracy:.2%}",
            "no-change baseline": f"{self.no_change_accuracy:.2%}",
            "rows per second": f"{self.rows_per_second:,.0f}",
        }
        return "\n".join(f"{name:<20}{value}" for name, value in lines.items())


def run_evaluation(
    reading: Reading,
    settings: Settings,
    batch_size: int,
    on_predictions: Callable[[PredictionBlock, Scores], None],
) -> Report:
    file = RowFile(reading)
    model = EmbeddedModel(settings.learner, settings.slices)
    scores = Scores()
    with progress_bar() as progress:
        task = progress.add_task("Compiling kernels (first run only)", total=None)
        compile_kernels()
        started = time.perf_counter()
        for output in model.run(file.blocks(batch_size)):
            if isinstance(output, PredictionBlock):
                scores.add(output)
                on_predictions(output, scores)
                status = f"{scores.rows:,} rows, accuracy {scores.accuracy:.2%}"
                progress.update(task, total=1, completed=file.share_read, description=status)
            elif output.subject == "classes":
                raise RiparianError(
                    f'Column "{file.target}" has over {MAX_CLASSES:,} different values, which is '
                    "too many for classes. Name the column to predict with --target."
                )
            else:
                warn(output.message)
        seconds = time.perf_counter() - started
    if scores.labelled_rows == 0:
        raise RiparianError(
            f'Column "{file.target}" of {reading.path} has no values. '
            "Name the column to predict with --target."
        )
    classes = len(model.aggregator.vocabulary.labels)
    if reading.target is None and not 1 < classes <= scores.labelled_rows // 2:
        warn(
            f'The last column, "{file.target}", has {classes:,} different values in '
            f"{scores.rows:,} rows. If it is not the one to predict, name that with --target."
        )
    return Report(
        scores.rows,
        scores.labelled_rows,
        file.target,
        classes,
        scores.accuracy,
        scores.kappa,
        scores.majority_accuracy,
        scores.no_change_accuracy,
        scores.rows / seconds,
    )
