"""The arguments and help of the commands that work on a model's topics."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streams.base.errors import RiparianError
from topologies.commands.options import (
    AsJson,
    DateOrder,
    File,
    FileOptions,
    OfKMeans,
    Target,
    Task,
    TimeOptions,
    Weight,
    joined,
    with_option_groups,
)
from topologies.commands.terminal import settings_for_command
from topologies.settings.environment import Settings

if TYPE_CHECKING:
    from topologies.topics.app import ServiceTopics
    from topologies.topics.jobs import JobTopics

_OfJobs = Annotated[bool, Option("--jobs", help="For the queue of training jobs, and no model.")]


def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="The model file to write.")],
) -> None:
    """Save a model that runs over Kafka as a model file. Its workers are not held up.

    RIPARIAN_BROKER and RIPARIAN_MODEL say which.
    """
    from topologies.commands.cluster.export import export_model

    export_model(settings_for_command(), model)


def tail(
    new: Annotated[bool, Option("--new", help="Skip the events that are already there.")] = False,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Stop after N events.")] = None,
    dead_letters: Annotated[
        bool, Option("--dead-letters", help="Print dead letters instead.")
    ] = False,
    metrics: Annotated[bool, Option("--metrics", help="Print metrics instead.")] = False,
    runs: Annotated[bool, Option("--runs", help="Print the k-means service's runs.")] = False,
    of_kmeans: OfKMeans = False,
) -> None:
    """Print a model's predictions or assignments as JSON lines, and wait for more.

    RIPARIAN_BROKER and RIPARIAN_MODEL say where. Ctrl-C stops it.
    """
    if dead_letters and (metrics or runs):
        raise RiparianError(
            f"--dead-letters and --{'runs' if runs else 'metrics'} cannot go together."
        )
    import asyncio

    from topologies.commands.cluster.tail import print_events

    kind = "dead_letters" if dead_letters else "metrics" if metrics or runs else "predictions"
    settings = settings_for_command()
    asyncio.run(print_events(settings, _topics_of(settings, of_kmeans or runs), kind, new, limit))


def dead_letters(
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]",
            help="With --replay, the dead letters to send, as `--kind KIND --json` prints them, "
            'with any mended record added as "value". - is standard input.',
        ),
    ] = None,
    kind: Annotated[
        str | None,
        Option("--kind", metavar="KIND", help="List, or replay, the dead letters of this kind."),
    ] = None,
    limit: Annotated[
        int | None, Option(min=1, metavar="N", help="With --kind or --replay, stop after N.")
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON object, or with --kind one for each.")
    ] = False,
    replays: Annotated[
        bool,
        Option("--replay", help="Send the records that are now usable to their topic again."),
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="With --replay, only say what would be sent.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="With --replay, do not ask first.")] = False,
    expired: Annotated[
        bool,
        Option(
            "--expired", help="With --replay, also send records that are gone from their topic."
        ),
    ] = False,
    of_kmeans: OfKMeans = False,
    of_jobs: _OfJobs = False,
) -> None:
    """Count a model's dead letters by their kind of reason, or send their records again.

    RIPARIAN_BROKER and RIPARIAN_MODEL say where. Give --replay the workers' settings too.
    """
    if replays:
        if of_kmeans or of_jobs:
            raise RiparianError("--replay cannot go with --kmeans or --jobs.")
        from topologies.commands.cluster.replay import Choice, replay

        replay(settings_for_command(), Choice(file, kind, limit, expired), dry_run, yes, as_json)
        return
    for name, given in {
        "FILE": file,
        "--dry-run": dry_run,
        "--yes": yes,
        "--expired": expired,
    }.items():
        if given:
            raise RiparianError(f"{name} goes with --replay.")
    if limit and kind is None:
        raise RiparianError("--limit goes with --kind or --replay.")
    from topologies.commands.cluster.dead_letters import print_kind, print_summary

    settings, topics = _owner(of_kmeans, of_jobs)
    if kind is None:
        print_summary(settings, topics, as_json)
    else:
        print_kind(settings, topics, kind, limit, as_json)


def topics(
    principal: Annotated[
        str | None,
        Option(metavar="NAME", help="Whom the ACLs are for.  [default: User:<sasl_username>]"),
    ] = None,
    as_json: AsJson = False,
    of_kmeans: OfKMeans = False,
    of_jobs: _OfJobs = False,
) -> None:
    """Print the topics and ACLs that a model needs, as a script for an administrator.

    Give it the workers' settings. It needs no broker.
    """
    from topologies.commands.cluster.topics import print_topics

    print_topics(*_owner(of_kmeans, of_jobs), principal, as_json)


def _owner(of_kmeans: bool, of_jobs: bool) -> tuple[Settings, "ServiceTopics | JobTopics"]:
    from topologies.topics.jobs import JobTopics

    if of_kmeans and of_jobs:
        raise RiparianError("--kmeans and --jobs cannot go together.")
    settings = settings_for_command()
    return settings, JobTopics(settings.job_queue) if of_jobs else _topics_of(settings, of_kmeans)


def _topics_of(settings: Settings, of_kmeans: bool) -> "ServiceTopics":
    from topologies.topics.kmeans import KMeansTopics
    from topologies.topics.model import ModelTopics

    return (KMeansTopics if of_kmeans else ModelTopics)(settings.model, settings)


def status(
    models: Annotated[
        list[str] | None, Argument(metavar="[MODEL]...", help="By default, all on the broker.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each model's scores, lag and workers, and compare those that share an input.

    RIPARIAN_BROKER says where. It needs no running worker, and changes nothing.
    """
    from topologies.commands.cluster.status import print_status

    print_status(settings_for_command(), models or [], as_json)


@with_option_groups
def produce(
    file: File,
    target: Target = None,
    task: Task = None,
    weight: Weight = None,
    rate: Annotated[
        float | None, Option(metavar="N", help="Rows per second.  [default: no limit]")
    ] = None,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="The file has no labels: send every column as a feature.")
    ] = False,
    of_kmeans: OfKMeans = False,
    columns: Annotated[
        list[str] | None, Option(metavar="COLS", help="With --kmeans, the coordinates.")
    ] = None,
    date_order: DateOrder = None,
    *,
    times: TimeOptions,
    options: FileOptions,
) -> None:
    """Send a file's rows to <model>.instances, or with --kmeans its points to <model>.points.

    A row with no id of its own gets its number, from 0. Labels that come late go to <model>.labels.
    RIPARIAN_BROKER and RIPARIAN_MODEL say where.
    """
    if rate is not None and not rate > 0:
        raise RiparianError("--rate must be above 0.")
    if unlabelled and target is not None:
        raise RiparianError("--unlabelled and --target cannot go together.")
    if columns and not of_kmeans:
        raise RiparianError("--columns goes with --kmeans. To leave columns out, pass --ignore.")
    if of_kmeans and times != TimeOptions():
        raise RiparianError("--kmeans sends points, which have no times and no labels.")
    if unlabelled and (times.label_delay or times.label_time or times.labels):
        raise RiparianError("--unlabelled cannot go with --label-delay, --label-time or --labels.")
    if (timing := times.timing()).delay_rows:
        raise RiparianError("For produce, --label-delay needs a unit, as in 90s, 12h or 7d.")
    from streams.files.file_bytes import repeatable
    from topologies.commands.cluster.produce import produce_file, produce_points

    settings = settings_for_command(
        task=task, date_order=date_order, columns=joined(columns), time_field=times.time
    )
    reading = replace(options.labelled_reading(file, settings, target, weight), keep_ids=True)
    if unlabelled:
        reading = replace(reading, target=None, labelled=False)
    with repeatable(reading) as again:
        topics, rate = _topics_of(settings, of_kmeans), rate or float("inf")
        if of_kmeans:
            produce_points(again, settings, topics, rate)
        else:
            produce_file(again, timing, settings, topics, rate)
