"""The `riparian` command."""

import sys

import typer

from streams.errors import RiparianError
from topologies.commands.demo import demo
from topologies.commands.evaluate import evaluate
from topologies.commands.produce import produce
from topologies.commands.tail import tail
from topologies.commands.terminal import warn
from topologies.settings import misspelt_variables

cli = typer.Typer(
    help="Online machine learning on Kafka. "
    "To run a model there, start: faust -A topologies.boosted_vht worker",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, evaluate, produce, tail):
    cli.command()(command)


def main() -> None:
    for warning in misspelt_variables():
        warn(warning)
    try:
        sys.exit(cli(sys.argv[1:] or ["--help"], prog_name="riparian", standalone_mode=False))
    except RiparianError as error:
        warn(str(error))
        sys.exit(1)
    except typer.TyperException as error:
        warn(f"{error.format_message()} See --help.")
        sys.exit(2)
