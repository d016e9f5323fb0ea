"""Which shards an evaluation has, and whether its file can be divided among them."""

from streams.base.errors import RiparianError
from streams.base.names import matcher_of
from streams.base.options import advice, option
from streams.events.shards import Layout
from streams.files.reading import Reading
from streams.files.row_file import RowFile
from streams.model.saved_model import SavedShards
from streams.model.shards.totals import Totals
from topologies.settings.environment import Settings


def layout_of(settings: Settings, reading: Reading, start: SavedShards | None) -> Layout:
    """A file that has shards brings its own, and they can be raised as on a running model."""
    own, given = settings.layout, settings.model_fields_set
    by = None if own.by == reading.id else own.by
    if not start or start.layout.count == 1:
        return Layout(counts=own.counts, by=by)
    layout = start.layout.model_copy(update={"by": by} if "shard_by" in given else {})
    if "shards" not in given or own.count in layout.counts:
        return layout
    if own.count < layout.count:
        raise RiparianError(
            f"{_shards_of(settings, start)}. " + advice("{shards} can only raise that.")
        )
    return layout.raised_to(own.count)


def check_shard_by(by: str, reading: Reading, file: object, *other_roles: str | None) -> None:
    """A file with no header may have the field in any row, so only its end can tell."""
    if by in (reading.id, reading.weight, *other_roles) or matcher_of(reading.ignore)(by):
        raise RiparianError(
            option("shard_by") + f' names "{by}", which is no feature: it is the target, has '
            "another role, or is ignored."
        )
    if isinstance(file, RowFile) and file.reader.has_header:
        within = tuple(f"{column}." for column in file.reader.nested_columns)
        if by not in file.columns and not by.startswith(within):
            raise reading.no_such_column("shard_by", by, file.columns)


def unfit_for_loaded_shards(
    settings: Settings, start: SavedShards, reading: Reading
) -> RiparianError:
    return RiparianError(
        f"{_shards_of(settings, start)}, so that must be a feature of {reading.name}, with values."
    )


def no_values_to_shard_by(by: str, reading: Reading) -> RiparianError:
    return RiparianError(
        f'No row of {reading.name} has a value for "{by}", which '
        + option("shard_by")
        + " names. Letter case counts."
    )


def warnings_of_shards(layout: Layout, totals: Totals) -> list[str]:
    if not 0 < totals.untrained_shards < layout.count:
        return []
    return [
        f"{totals.untrained_shards} of the {layout.count} shards "
        f"{'has' if totals.untrained_shards == 1 else 'have'} learned nothing, and cannot predict. "
        + advice("Use fewer, or give {shard_by} a column with many values.")
    ]


def _shards_of(settings: Settings, start: SavedShards) -> str:
    return f"{settings.start_from or 'The file'} has {start.layout.description}"
