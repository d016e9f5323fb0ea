"""The commands' arguments and help. Each imports its own code, so that it starts quickly."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from streams.errors import RiparianError
from topologies.commands.terminal import warn
from topologies.settings import Settings, load_settings, misspelt_variables

cli = Typer(
    help="Online machine learning on Kafka. A model runs there as a Faust worker:\n\n"
    "faust -A topologies.boosted_vht worker",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[
    Path, Argument(metavar="FILE", help="A CSV or JSON Lines (.jsonl) file, plain or gzipped.")
]
Target = Annotated[
    str | None, Option(metavar="COL", help="The column to predict.  [default: the last]")
]
Encoding = Annotated[str, Option(metavar="NAME", help="The file's text encoding.")]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help="A CSV file's decimal mark, if its numbers leave doubt.")
]
HeaderLine = Annotated[
    int | None,
    Option(min=1, metavar="N", help="The line of a CSV file's header, if it is not found."),
]


def _settings(**flags: Any) -> Settings:
    for warning in misspelt_variables():
        warn(warning)
    return load_settings(**flags)


@cli.command()
def demo() -> None:
    """Run the whole pipeline on real data, with no broker."""
    from topologies.commands.demo import run_demo

    run_demo(_settings())


@cli.command()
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
    """Predict and then learn each row of a file, and print the scores.

    The predictions are those that a worker would make for the same rows in the same order.
    Settings that no option gives come from RIPARIAN_* variables or riparian.toml, as a worker's do.
    """
    settings = _settings(preset=preset, slices=slices, split_lag=split_lag, seed=seed)
    from streams.sources.reading import Reading
    from topologies.commands.evaluate import evaluate_file

    reading = Reading(file, target, True, encoding, decimal, header_line)
    report = evaluate_file(reading, settings, batch_size, predictions)
    print(report.to_json() if as_json else report.for_people())


@cli.command()
def produce(
    file: File,
    target: Target = None,
    rate: Annotated[
        float | None, Option(metavar="N", help="Rows per second.  [default: no limit]")
    ] = None,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="The file has no labels: send every column as a feature.")
    ] = False,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    header_line: HeaderLine = None,
) -> None:
    """Send a file's rows to <model>.instances.

    A row with no id of its own gets its number, from 0.
    RIPARIAN_BROKER and RIPARIAN_MODEL say where.
    """
    if rate is not None and not rate > 0:
        raise RiparianError("--rate must be above 0.")
    if unlabelled and target is not None:
        raise RiparianError("--unlabelled and --target cannot go together.")
    from streams.sources.reading import Reading
    from topologies.commands.produce import produce_file

    reading = Reading(file, target, not unlabelled, encoding, decimal, header_line, keep_ids=True)
    produce_file(reading, _settings(), rate or float("inf"))


@cli.command()
def tail(
    new: Annotated[bool, Option("--new", help="Skip the events that are already there.")] = False,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Stop after N events.")] = None,
    dead_letters: Annotated[
        bool, Option("--dead-letters", help="Print dead letters instead.")
    ] = False,
) -> None:
    """Print a model's predictions as JSON lines, and wait for more.

    RIPARIAN_BROKER and RIPARIAN_MODEL say where. Ctrl-C stops it.
    """
    from topologies.commands.tail import print_events

    print_events(_settings(), dead_letters, new, limit)
