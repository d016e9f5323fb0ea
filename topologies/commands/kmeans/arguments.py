"""The arguments and help of `riparian kmeans` and `riparian kmeans-run`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from streams.base.errors import RiparianError
from topologies.commands.options import File, FileOptions, Weight, joined, with_option_groups
from topologies.commands.output_files import refuse_other_format, refuse_overwriting
from topologies.commands.terminal import settings_for_command

_K = Annotated[int | None, Option("-k", "--k", metavar="K", help="The number of clusters.")]
_Seed = Annotated[int | None, Option(metavar="N", help="Seeds the choice of a start.")]
_AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


@with_option_groups
def kmeans(
    file: File,
    k: _K = None,
    partitions: Annotated[
        int | None, Option(metavar="P", help="Workers that share the points. Changes speed only.")
    ] = None,
    seed: _Seed = None,
    assignments: Annotated[
        Path | None,
        Option(metavar="OUT", help="Write each point's cluster here: JSON Lines, or CSV if .csv."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="OUT.png", help="Draw the clusters here. Also .svg or .pdf.")
    ] = None,
    as_json: _AsJson = False,
    restarts: Annotated[
        int | None, Option(metavar="N", help="Run from N starts, and keep the best.")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(metavar="X", help="Stop when the loss falls by less than this share of it."),
    ] = None,
    max_rounds: Annotated[
        int | None, Option(metavar="N", help="The most rounds from one start.")
    ] = None,
    standardize: Annotated[
        bool | None,
        Option("--standardize/--no-standardize", help="Give every column the same spread."),
    ] = None,
    cache_mb: Annotated[
        int | None, Option(metavar="N", help="Memory for the points. The rest go to disk.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(metavar="COLS", help="The coordinates.  [default: all columns of numbers]"),
    ] = None,
    weight: Weight = None,
    target: Annotated[
        str | None, Option(metavar="COL", help="A column of labels, which is then no coordinate.")
    ] = None,
    *,
    options: FileOptions,
) -> None:
    """Find K clusters among the rows of a file, and print their centroids.

    CSV needs no header here, and a row may end in a label, as in 1.5,2;0.
    Settings that no option gives come from RIPARIAN_* variables or riparian.toml, as a worker's do.
    """
    settings = settings_for_command(
        k=k,
        partitions=partitions,
        seed=seed,
        restarts=restarts,
        tolerance=tolerance,
        max_rounds=max_rounds,
        standardize=standardize,
        cache_mb=cache_mb,
        columns=joined(columns),
    )
    if settings.k is None:
        raise RiparianError("Say how many clusters to find, as in -k 3.")
    refuse_overwriting("--assignments", assignments, file, plot)
    refuse_other_format("--assignments", assignments, "JSON Lines or CSV")
    refuse_overwriting("--plot", plot, file)
    from topologies.commands.kmeans.local import cluster_file
    from topologies.commands.kmeans.report import for_people, to_json

    reading = options.labelled_reading(file, settings, target, weight)
    reading = replace(reading, target=reading.target or None, is_regression=False)
    clustering, names = cluster_file(reading, settings, assignments, plot)
    print((to_json if as_json else for_people)(clustering, names))


def kmeans_run(
    k: _K = None,
    window: Annotated[
        int | None, Option(metavar="N", help="Cluster the last N points.  [default: all kept]")
    ] = None,
    afresh: Annotated[
        bool, Option("--afresh", help="Seed anew, and do not start from the current centroids.")
    ] = False,
    seed: _Seed = None,
    cancel: Annotated[
        str | None, Option(metavar="RUN", help="Cancel the run with this id, and start none.")
    ] = None,
    as_json: _AsJson = False,
) -> None:
    """Ask a k-means service for a run, wait for it, and print the centroids.

    RIPARIAN_BROKER and RIPARIAN_MODEL say where.
    What no option gives comes from the settings of the service's workers.
    """
    from topologies.commands.kmeans.remote import cancel_run, run_and_report

    options = {"k": k, "window": window, "seed": seed, "warm_start": False if afresh else None}
    given = {name: value for name, value in options.items() if value is not None}
    if cancel is None:
        run_and_report(settings_for_command(), given, as_json)
    elif given or as_json:
        raise RiparianError("--cancel goes with no other option.")
    else:
        cancel_run(settings_for_command(), cancel)
