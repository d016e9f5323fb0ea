"""The arguments and help of the commands that read only Kafka."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streams.errors import RiparianError
from topologies.commands.terminal import settings_for_command


def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="The model file to write.")],
) -> None:
    """Save a model that runs over Kafka as a model file. Its workers are not held up.

    RIPARIAN_BROKER and RIPARIAN_MODEL say which.
    """
    from topologies.commands.export import export_model

    export_model(settings_for_command(), model)


def tail(
    new: Annotated[bool, Option("--new", help="Skip the events that are already there.")] = False,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Stop after N events.")] = None,
    dead_letters: Annotated[
        bool, Option("--dead-letters", help="Print dead letters instead.")
    ] = False,
    metrics: Annotated[bool, Option("--metrics", help="Print metrics instead.")] = False,
) -> None:
    """Print a model's predictions as JSON lines, and wait for more.

    RIPARIAN_BROKER and RIPARIAN_MODEL say where. Ctrl-C stops it.
    """
    if dead_letters and metrics:
        raise RiparianError("--dead-letters and --metrics cannot go together.")
    from topologies.commands.tail import print_events

    kind = "dead_letters" if dead_letters else "metrics" if metrics else "predictions"
    print_events(settings_for_command(), kind, new, limit)
