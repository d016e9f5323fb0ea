import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, BinaryIO

import orjson
from typer import Option

from streams.errors import RiparianError
from streams.events.predictions import PredictionBlock
from streams.scores import Scores
from streams.sources.reading import Reading
from topologies.commands.evaluation import run_evaluation
from topologies.commands.options import Decimal, Encoding, File, HeaderLine, Target
from topologies.settings import load_settings


def evaluate(
    file: File,
    target: Target = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="The learner: oza.")] = None,
    slices: Annotated[
        int | None, Option(metavar="P", help="Statistics processors. Changes speed only.")
    ] = None,
    batch_size: Annotated[
        int, Option(min=1, metavar="N", help="The most rows in a block. Changes speed only.")
    ] = 4_096,
    split_lag: Annotated[
        int | None, Option(metavar="N", help="The most rows by which a split is put off.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seeds the boosting weights.")] = None,
    predictions: Annotated[
        Path | None, Option(metavar="OUT.jsonl", help="Write each row's prediction event here.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the scores as one JSON object.")] = False,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    header_line: HeaderLine = None,
) -> None:
    """Predict each row of a file, then learn it, and print the scores.

    The predictions are those that a worker would make for the same rows in the same order.
    Settings that no option gives come from RIPARIAN_* variables or riparian.toml, as a worker's do.
    """
    settings = load_settings(preset=preset, slices=slices, split_lag=split_lag, seed=seed)
    reading = Reading(file, target, True, encoding, decimal, header_line)
    with _output_file(predictions, file) if predictions else nullcontext() as output:

        def write(block: PredictionBlock, _: Scores) -> None:
            if output:
                output.write(b"\n".join([*block.to_json(), b""]))

        report = run_evaluation(reading, settings, batch_size, write)
    print(orjson.dumps(report._asdict()).decode() if as_json else report.for_people())


@contextmanager
def _output_file(path: Path, source: Path) -> Iterator[BinaryIO]:
    """A failed run leaves an earlier file as it was."""
    try:
        if path.exists() and source.exists() and path.samefile(source):
            raise RiparianError(f"--predictions would overwrite the input, {source}.")
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            with path.open("wb") as output:
                yield output
            return
        final = path.resolve()
        partial = final.with_name(f".{final.name}.{os.getpid()}.partial")
        try:
            with partial.open("wb") as output:
                yield output
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RiparianError(f"{path} cannot be written: {error.strerror}.") from None
