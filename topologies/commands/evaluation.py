"""Test-then-train over a file with a progress bar, for `evaluate` and `demo`."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from streams.confusion import Confusion, ErrorSample
from streams.curves import Curves
from streams.errors import RiparianError
from streams.events.predictions import PredictionBlock
from streams.events.public import DriftReport
from streams.events.rows import RowBlock
from streams.limits import MAX_CLASSES
from streams.scores import ClassScores, RegressionScores, Scores
from streams.sources.cached_file import CachedRowFile, open_cached
from streams.sources.files import RowFile
from streams.sources.reading import Reading
from streams.sources.reordering import shuffled, with_late_labels
from streams.sources.several_files import RowFiles
from streams.trees.aggregator import SavedModel
from streams.trees.notices import Notice
from streams.trees.settings import LearnerSettings
from topologies.commands.report import Report
from topologies.commands.terminal import progress_bar, warn
from topologies.embedded import EmbeddedModel, compile_kernels, fastest_slices
from topologies.settings import Settings


class History(NamedTuple):
    """What a run keeps for its pictures."""

    curves: Curves
    mistakes: Confusion | ErrorSample


class Evaluation(NamedTuple):
    reading: Reading
    settings: Settings
    batch_size: int
    start: SavedModel | None = None
    label_delay: int = 0
    shuffle_seed: int | None = None
    cache: Path | None = None
    warn: Callable[[str], None] = warn

    @property
    def learner(self) -> LearnerSettings:
        return self.start.settings if self.start else self.settings.learner

    def run(
        self,
        on_predictions: Callable[[PredictionBlock, Scores], None],
        files: RowFiles | None = None,
        history: History | None = None,
    ) -> tuple[Report, EmbeddedModel]:
        """`files` stand in for the reading's one file."""
        learner = self.learner
        is_regression = learner.task == "regression"
        reading = replace(self.reading, is_regression=is_regression, learner=learner)
        file = files or (
            open_cached(reading, self.cache, self.warn) if self.cache else RowFile(reading)
        )
        scores = (RegressionScores if is_regression else ClassScores)(self.label_delay)
        with progress_bar() as progress:
            task = progress.add_task("Compiling kernels (first run only)", total=None)
            compile_kernels(learner.preset)
            model = EmbeddedModel(
                self.start or learner, self._slices(learner.preset), explain=self.settings.explain
            )
            started, rows_before = time.perf_counter(), model.aggregator.rows_predicted
            for output in model.run(self._blocks(file)):
                if isinstance(output, PredictionBlock):
                    outcomes = scores.add(output)
                    if history:
                        history.curves.add(outcomes.scores, time.perf_counter() - started)
                        history.mistakes.add(outcomes)
                    on_predictions(output, scores)
                    status = f"{scores.rows:,} rows"
                    share = file.share_read
                    progress.update(task, total=share and 1, completed=share, description=status)
                elif isinstance(output, DriftReport) and history:
                    history.curves.mark_drift(output.rows_predicted - rows_before)
                elif isinstance(output, Notice):
                    self.warn(_warning_of(output, file.target))
            speed = scores.rows / (time.perf_counter() - started)
        drifts = model.aggregator.drifts
        report = Report(
            scores.rows, scores.labelled_rows, file.target, scores.summary(), drifts, speed
        )
        self._check_target(report, model)
        for warning in file.warnings:
            self.warn(warning)
        for option in ("categorical", "timestamps"):
            for unknown in file.unknown_names(option, getattr(learner, option)):
                self.warn(str(unknown))
        return report, model

    def _slices(self, preset: str) -> int:
        is_given = "slices" in self.settings.model_fields_set
        return self.settings.slices if is_given else fastest_slices(preset)

    def _blocks(self, file: RowFile | CachedRowFile | RowFiles) -> Iterator[RowBlock]:
        blocks = file.blocks(self.batch_size)
        if self.start and self.reading.id is None:
            # Rows are numbered as if the file followed those that the model has seen.
            first_id = self.start.rows_predicted
            blocks = (each._replace(ids=(each.offsets + first_id).tolist()) for each in blocks)
        if self.shuffle_seed is not None:
            blocks = shuffled(blocks, self.shuffle_seed, self.batch_size)
        return with_late_labels(blocks, self.label_delay) if self.label_delay else blocks

    def _check_target(self, report: Report, model: EmbeddedModel) -> None:
        if report.labelled_rows == 0:
            raise RiparianError(
                f'Column "{report.target}" of {self.reading.name} has no values. '
                "Name the column to predict with --target."
            )
        if self.label_delay >= report.rows or not model.aggregator.learner.count("learned_rows"):
            why = (
                "--label-delay is longer than the file" if self.label_delay else "every weight is 0"
            )
            self.warn(f"Nothing was learned in time for any prediction, because {why}.")
        labels = model.aggregator.vocabulary.labels
        if (
            any(isinstance(label, float) and not label.is_integer() for label in labels)
            and len(labels) > 20
        ):
            self.warn(
                f'Column "{report.target}" holds {len(labels):,} different numbers, and each is '
                "taken for a class. To predict a quantity, pass --task regression."
            )
        elif (
            labels
            and self.reading.target is None
            and not 1 < len(labels) <= report.labelled_rows // 2
        ):
            self.warn(
                f'The last column, "{report.target}", has {len(labels):,} different values in '
                f"{report.rows:,} rows. If it is not the one to predict, name that with --target."
            )


def _warning_of(notice: Notice, target: str) -> str:
    if notice.subject == "classes":
        raise RiparianError(
            f'Column "{target}" has over {MAX_CLASSES:,} different values, which is too many for '
            "classes. Pass --task regression, or name the column to predict with --target."
        )
    return notice.message
