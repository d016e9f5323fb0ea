"""`riparian evaluate`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from streams.errors import RiparianError
from streams.events.predictions import PredictionBlock
from streams.scores import Scores
from streams.sources.reading import Reading
from topologies.commands.evaluation import Report, run_evaluation
from topologies.settings import Settings


def evaluate_file(
    reading: Reading, settings: Settings, batch_size: int, predictions: Path | None
) -> Report:
    if predictions is None:
        return run_evaluation(reading, settings, batch_size, lambda *_: None)
    with _output_file(predictions, reading.path) as output:

        def write(block: PredictionBlock, _: Scores) -> None:
            output.write(b"\n".join([*block.to_json(), b""]))

        return run_evaluation(reading, settings, batch_size, write)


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
