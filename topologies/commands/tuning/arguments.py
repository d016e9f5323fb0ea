"""`riparian tune`, and the arguments and help of `riparian profile`."""

import sys
from pathlib import Path
from typing import Annotated

from pydantic import TypeAdapter
from typer import Option

from streams.base.errors import RiparianError, printable, quoted
from streams.base.limits import MAX_BUCKETS
from streams.base.names import Names
from streams.base.output_file import replacing
from streams.profiling.sizes import Sizing
from topologies.commands.options import (
    Encoding,
    File,
    FileOptions,
    Format,
    Target,
    Task,
    Weight,
    joined,
    with_option_groups,
)
from topologies.commands.output_files import refuse_other_format, refuse_overwriting
from topologies.commands.terminal import settings_for_command, warn

_USUAL = Sizing()
_names = TypeAdapter(Names).validate_python


@with_option_groups
def profile(
    file: File,
    output: Annotated[
        Path, Option(metavar="TABLE", help="Write the table here: CSV, or .tsv, .jsonl, .parquet.")
    ],
    target: Target = None,
    task: Task = None,
    categorical: Annotated[
        list[str] | None,
        Option(metavar="COLS", help="Columns whose numbers are codes, to hash and not to bucket."),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLS", help="Columns never to drop. * matches anything.")
    ] = None,
    separator: Annotated[
        list[str] | None,
        Option(metavar="COLS=SEP", help="What parts the items of these columns.  [default: |]"),
    ] = None,
    batch_size: Annotated[
        int, Option(min=1, metavar="N", help="The rows in one step of the model's training.")
    ] = _USUAL.batch_size,
    epochs: Annotated[
        int, Option(min=1, metavar="N", help="The passes that its training makes over the file.")
    ] = _USUAL.epochs,
    buckets: Annotated[
        int, Option(min=2, max=MAX_BUCKETS, metavar="N", help="Cut numbers into N equal shares.")
    ] = _USUAL.buckets,
    embedding_dim: Annotated[
        int | None,
        Option(min=1, metavar="N", help="One size for all, as FM needs.  [default: by feature]"),
    ] = None,
    weight: Weight = None,
    *,
    options: FileOptions,
) -> None:
    """Read a file once, and write the table of feature info that tune applies.

    It has boundaries, bucket and embedding sizes, step counts, and the features to drop.
    """
    settings = settings_for_command(task=task, categorical=joined(categorical))
    refuse_overwriting("--output", output, file)
    refuse_other_format("--output", output, "a table")
    from topologies.commands.tuning.profile import write_profile

    reading = options.labelled_reading(file, settings, target, weight)
    sizing = Sizing(batch_size, epochs, buckets, embedding_dim)
    write_profile(reading, _names(joined(keep) or ""), _separators(separator or []), sizing, output)


def _separators(options: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for option in options:
        names, _, mark = option.partition("=")
        if not (_names(names) and mark):
            raise RiparianError(
                f"--separator {quoted(option)} must be COLS=SEP, as in 'tags=;' or 'title= '."
            )
        found |= dict.fromkeys(_names(names), mark)
    return found


# The underscores in its flags are how EasyRec spells them.
def tune(
    template: Annotated[
        Path,
        Option(
            "--template_config_path",
            "--template-config-path",
            metavar="CONFIG",
            help="An EasyRec pipeline config, in protobuf text format.",
        ),
    ],
    table: Annotated[
        Path,
        Option(
            "--config_table",
            "--config-table",
            metavar="TABLE",
            help="Rows of feature, feature_info and message: CSV with or without a header, "
            "JSON Lines, Parquet or ARFF, compressed or not. - is standard input.",
        ),
    ],
    output: Annotated[
        Path,
        Option(
            "--output_config_path",
            "--output-config-path",
            metavar="OUT",
            help="Write the tuned config here. It may be the template.",
        ),
    ],
    diff: Annotated[bool, Option("--diff", help="Print the changes as a unified diff.")] = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove the references that a drop leaves dangling.")
    ] = False,
    file_format: Format = None,
    encoding: Encoding = None,
) -> None:
    """Apply a table of feature info to an EasyRec pipeline config.

    It sets embedding sizes, boundaries, hash bucket sizes and step counts, and drops features.
    The rest of the text stays as it is. --format and --encoding are those of the table.
    """
    refuse_overwriting("--output_config_path", output, table)
    refuse_other_format("--output_config_path", output, "a text config")
    from streams.files.reading import Reading
    from streams.tuning.diff import unified_diff
    from streams.tuning.tuned_config import tune_config

    reading = Reading(table, format=file_format, encoding=encoding)
    tuned = tune_config(template, reading, prune=prune)
    with replacing(output) as file:
        file.write(tuned.text.encode())
    for warning in tuned.warnings:
        warn(warning)
    if diff:
        names = printable(str(template)), printable(str(output))
        lines = unified_diff(tuned.template_text, tuned.text, *names)
        # A pipe gets the exact bytes, which `patch` needs.
        sys.stdout.buffer.write(
            "".join(map(_for_terminal, lines) if sys.stdout.isatty() else lines).encode()
        )
        sys.stdout.buffer.flush()


def _for_terminal(line: str) -> str:
    return printable(line.rstrip("\r\n").expandtabs()) + "\n"
