"""The arguments and help of `riparian model`."""

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from topologies.commands.options import AsJson
from topologies.commands.terminal import settings_for_command

model = Typer(
    help="Operate a model that runs over Kafka. RIPARIAN_BROKER and RIPARIAN_MODEL say which.\n\n"
    "Each command is written to the model's log, and returns once it has taken effect.",
    rich_markup_mode=None,
)


@model.command()
def versions(as_json: AsJson = False) -> None:
    """List the states that the model has kept, oldest first."""
    from topologies.commands.model.versions import print_versions

    asyncio.run(print_versions(settings_for_command(), as_json))


@model.command()
def tag(
    name: Annotated[str, Argument(metavar="NAME", help="It starts with a letter.")],
    delete: Annotated[bool, Option("--delete", help="Take the tag off instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Keep the present state under a name, until the tag is deleted or used again."""
    from topologies.commands.model.sending import run_command
    from topologies.commands.model.versions import checked_tag

    command = "untag" if delete else "tag"
    run_command(settings_for_command(), command, {"name": checked_tag(name)}, as_json)


@model.command()
def rollback(
    version: Annotated[
        str,
        Argument(
            metavar="VERSION",
            help="A tag, a version's number, a time such as 2026-03-01T12:00 (UTC unless it names "
            "a zone), or an age such as 3h.",
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Go back to a kept version, with what history knew of labels then, and learn on from there."""
    from topologies.commands.model.sending import run_command
    from topologies.commands.model.versions import wanted_version

    run_command(settings_for_command(), "rollback", wanted_version(version), as_json)


@model.command()
def freeze(as_json: AsJson = False) -> None:
    """Stop learning. Predictions, scores and the history of rows go on."""
    from topologies.commands.model.sending import run_command

    run_command(settings_for_command(), "freeze", {}, as_json)


@model.command()
def resume(as_json: AsJson = False) -> None:
    """Learn again, from the labels that come from now on."""
    from topologies.commands.model.sending import run_command

    run_command(settings_for_command(), "resume", {}, as_json)


@model.command()
def configure(
    changes: Annotated[
        list[str],
        Argument(metavar="KEY=VALUE...", help="Such as alert_rate=1%, or ignore=email,phone."),
    ],
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be lost.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change settings. It first says what the model cannot keep of its learning."""
    from topologies.commands.model.configure import configure_model, values_of

    asyncio.run(configure_model(settings_for_command(), values_of(changes), dry_run, as_json))


@model.command()
def load(
    file: Annotated[Path, Argument(metavar="FILE", help="A model file.")], as_json: AsJson = False
) -> None:
    """Swap in a model file, with its settings and its history."""
    from topologies.commands.model.swap import load_file

    asyncio.run(load_file(settings_for_command(), file, as_json))


@model.command()
def promote(
    challenger: Annotated[str, Argument(metavar="CHALLENGER", help="Another model's name.")],
    as_json: AsJson = False,
) -> None:
    """Let another model's state and settings take over this model's output."""
    from topologies.commands.model.swap import promote_challenger

    asyncio.run(promote_challenger(settings_for_command(), challenger, as_json))


@model.command()
def forget(
    entities: Annotated[list[str], Argument(metavar="COLUMN=VALUE...", help="Such as card=4711.")],
    as_json: AsJson = False,
) -> None:
    """Remove an entity's rows, history and categories from the model, its versions and its
    internal topics. It cannot be undone."""
    from topologies.commands.model.configure import forgotten_values
    from topologies.commands.model.sending import run_command

    run_command(settings_for_command(), "forget", {"values": forgotten_values(entities)}, as_json)


@model.command()
def delete(yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False) -> None:
    """Remove the model's own topics and its consumer group. It shows them and asks first."""
    from topologies.commands.model.delete import delete_model

    delete_model(settings_for_command(), yes)
