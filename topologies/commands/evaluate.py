"""`riparian evaluate`."""

from contextlib import ExitStack
from pathlib import Path

from streams.events.predictions import PredictionBlock
from streams.output_file import replacing
from streams.scores import Scores
from streams.trees.model_file import write_model
from topologies.commands.evaluation import Evaluation
from topologies.commands.report import Report


def evaluate_file(evaluation: Evaluation, predictions: Path | None, save: Path | None) -> Report:
    # Both are opened first, so that a path that cannot be written does not cost a whole run.
    with ExitStack() as outputs:
        model_file = outputs.enter_context(replacing(save)) if save else None
        with ExitStack() as inner:
            lines = inner.enter_context(replacing(predictions)) if predictions else None

            def write(block: PredictionBlock, _: Scores) -> None:
                if lines:
                    lines.write(block.to_json_lines())

            report, model = evaluation.run(write)
        if model_file:
            saved = model.snapshot()._replace(
                target=report.target, weight=evaluation.reading.weight
            )
            write_model(saved, model_file)
    return report
