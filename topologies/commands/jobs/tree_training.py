"""The program that the `riparian` trainer runs: `evaluate --save` over several files."""

import json
import sys
import time
from dataclasses import fields
from pathlib import Path

from streams.base.errors import RiparianError, printable
from streams.base.options import Option, spelled
from streams.base.output_file import replacing
from streams.events.predictions import PredictionBlock
from streams.files.reading import Reading
from streams.files.row_file import RowFiles
from streams.metrics.scores import Scores
from streams.model.model_file import write_shards
from topologies.commands.learning.evaluation import Evaluation
from topologies.settings.environment import Settings, load_settings
from topologies.training_jobs.trainers.trees import (
    PROGRESS_MARK,
    WARNING_MARK,
    TrainingRequest,
    TreeConfig,
)

_REPORT_SECONDS = 0.5
_FEWEST_ROWS_SCORED = 1_000
_OF_READING = TreeConfig.model_fields.keys() & {field.name for field in fields(Reading)} - {
    "label_time"
}


def train(request: TrainingRequest) -> None:
    config = request.config
    of_model = TreeConfig.model_fields.keys() & Settings.model_fields.keys() - _OF_READING
    given = config.model_dump(include=of_model, exclude_unset=True)
    settings = load_settings(**given | ({"time_field": config.time} if config.time else {}))
    reading = Reading(
        request.files[0],
        is_regression=config.task == "regression",
        values=settings.learner,
        **config.model_dump(include=_OF_READING),
    )
    for warning in settings.warnings():
        _warn(warning)
    files, next_report_at = RowFiles(reading, request.files), 0.0

    def open_files(timed_reading: Reading) -> RowFiles:
        nonlocal files
        return (files := RowFiles(timed_reading, request.files))

    def report_now_and_then(_: PredictionBlock, scores: Scores) -> None:
        nonlocal next_report_at
        if scores.rows >= _FEWEST_ROWS_SCORED and (now := time.monotonic()) >= next_report_at:
            next_report_at = now + _REPORT_SECONDS
            share = min(files.share_in(scores.rows), 0.99)  # The model has yet to be written.
            _report(share, scores.rows, scores.summary())

    evaluation = Evaluation(reading, settings, timing=config.timing(request.labels), warn=_warn)
    report, model = evaluation.scored_from(config.score_from).run(report_now_and_then, open_files)
    evaluation.check_scored(report)
    with replacing(request.model, private=True) as output:
        write_shards(evaluation.to_save(report, model), output)
    _report(1.0, report.rows, report.scores)


def _report(share: float, rows: int, scores: dict[str, float | None]) -> None:
    known = {name: score for name, score in scores.items() if score is not None}
    print(PROGRESS_MARK + json.dumps({"share": share, "rows": rows} | known), flush=True)


def _warn(message: str) -> None:
    print(WARNING_MARK + _for_a_job(message), flush=True)


def _for_a_job(message: str) -> str:
    return printable(spelled(message, _as_config))


def _as_config(option: Option) -> str:
    if option.value is None:
        return f'config "{option.name}"'
    return f"config {option.as_parameter()}"


if __name__ == "__main__":
    try:
        train(TrainingRequest.model_validate(json.loads(Path(sys.argv[1]).read_bytes())))
    except RiparianError as error:
        sys.exit(_for_a_job(error.message))
