"""The files that a command writes, under names that its user gave."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO, Literal

from streams.base.errors import RiparianError
from streams.base.output_file import replacing

Written = Literal[
    "CSV", "JSON Lines", "JSON Lines or CSV", "HTML", "a table", "a model file", "a text config"
]

# The usual one first.
_OWN_SUFFIXES: dict[Written, str] = {
    "CSV": ".csv",
    "JSON Lines": ".jsonl .ndjson .json",
    "JSON Lines or CSV": ".jsonl .ndjson .json .csv",
    "HTML": ".html .htm",
    "a table": ".csv .tsv .jsonl .ndjson .json .parquet .pq .parq",
    "a model file": ".model",
    "a text config": ".config",
}
# Beside those of data files. One that promises nothing, such as .out or .2024, suits any format.
_OTHER_SUFFIXES = (
    ".html .htm .xhtml .pdf .ps .eps .doc .docx .odt .rtf .ppt .pptx .md .tex .ipynb "
    ".png .svg .jpg .jpeg .gif .webp .bmp .tif .tiff .xml .yaml .yml .toml "
    ".avro .orc .arrow .feather .npz .h5 .hdf5 .mat .rds .db .sqlite .tar .tgz .7z .rar "
    ".model .pkl .pickle .joblib .onnx .pmml .pb .pt .pth .keras .safetensors"
)


def output_if_named(
    path: Path | None, private: bool = False
) -> AbstractContextManager[BinaryIO | None]:
    """Open it before the work, so that a path that cannot be written does not cost a whole run."""
    return replacing(path, private) if path else nullcontext()


def refuse_overwriting(option: str, output: Path | None, *others: Path | None) -> None:
    for other in filter(None, others):
        source = Path("/dev/stdin") if other == Path("-") else other
        if output and not output.is_char_device() and _are_one_file(output, source):
            raise RiparianError(f"{option} would overwrite {source}, which this command uses too.")


def refuse_other_format(option: str, output: Path | None, written: Written) -> None:
    """A name that promises another format would mislead whatever opens it."""
    from streams.files.formats import format_promised_by

    if not output or (suffix := output.suffix.lower()) in _OWN_SUFFIXES[written].split():
        return
    if format_promised_by(output) or suffix in _OTHER_SUFFIXES.split():
        usual = _OWN_SUFFIXES[written].split()[0]
        raise RiparianError(
            f"{option} writes {written}, so its name cannot end in {output.suffix}. Use {usual}."
        )


def _are_one_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)
