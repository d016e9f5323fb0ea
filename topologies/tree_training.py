"""The program that the `riparian` trainer runs: `evaluate --save` over several files."""

import json
import sys
import time
from pathlib import Path

from streams.errors import RiparianError
from streams.events.predictions import PredictionBlock
from streams.output_file import replacing
from streams.scores import Scores
from streams.sources.reading import Reading
from streams.sources.several_files import RowFiles
from streams.trees.model_file import write_model
from streams.trees.settings import LearnerSettings
from topologies.commands.evaluation import Evaluation
from topologies.commands.terminal import warn
from topologies.settings import load_settings
from topologies.tree_trainer import PROGRESS_MARK, TrainingOrder

_BATCH_SIZE = 4_096
_REPORT_SECONDS = 0.5


def train(order: TrainingOrder) -> None:
    config, of_learner = order.config, set(LearnerSettings.model_fields)
    settings = load_settings(**config.model_dump(include=of_learner, exclude_unset=True))
    reading = Reading(
        order.files[0],
        is_regression=config.task == "regression",
        learner=settings.learner,
        **config.model_dump(exclude={*of_learner, "files"}),
    )
    for doubt in settings.doubts():
        warn(doubt)
    files, next_report_at = RowFiles(reading, order.files), 0.0

    def report_now_and_then(_: PredictionBlock, scores: Scores) -> None:
        nonlocal next_report_at
        if (now := time.monotonic()) >= next_report_at:
            next_report_at = now + _REPORT_SECONDS
            # The reader is ahead of the learner, and the model has yet to be written.
            _report(min(files.share_read, 0.99), scores.rows, scores.summary())

    report, model = Evaluation(reading, settings, _BATCH_SIZE).run(report_now_and_then, files)
    with replacing(order.model) as output:
        write_model(model.snapshot()._replace(target=report.target, weight=config.weight), output)
    _report(1.0, report.rows, report.scores)


def _report(share: float, rows: int, scores: dict[str, float | None]) -> None:
    known = {name: score for name, score in scores.items() if score is not None}
    print(PROGRESS_MARK + json.dumps({"share": share, "rows": rows} | known), file=sys.stderr)


if __name__ == "__main__":
    try:
        train(TrainingOrder.model_validate(json.loads(Path(sys.argv[1]).read_bytes())))
    except RiparianError as error:
        warn(str(error))
        sys.exit(1)
