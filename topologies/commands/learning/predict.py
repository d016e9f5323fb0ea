"""`riparian predict`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from streams.base.errors import RiparianError, Warnings, listed
from streams.base.options import advice
from streams.base.output_file import replacing
from streams.events.reordering import sorted_by_time
from streams.events.rows import NO_LABEL, RowBlock
from streams.files.reading import Reading
from streams.files.row_file import RowFile
from streams.model.aggregator import PROBABILITIES_HELD
from streams.model.encoder import FeatureEncoder
from streams.model.implicit_zeros import ImplicitZeros
from streams.model.predictor import Predictor
from streams.model.saved_model import SavedModel, SavedShards
from streams.model.shards.merging import in_row_order
from streams.model.unknown_values import UnknownValues, no_known_column
from streams.records.routing import Router
from topologies.commands.terminal import warn

_BATCH_SIZE, _MOST_ROWS_PER_BLOCK = 4_096, 65_536
_WARNINGS_SHOWN = 5


class _Shard:
    """Its rows are one stream, so what earlier ones settle about values holds for later ones."""

    def __init__(self, saved: SavedModel, number: int | None, explain: int) -> None:
        self.predictor, self.rows = Predictor(saved), 0
        self.unknown_values = UnknownValues(self.predictor.vocabulary)
        self.encoder = FeatureEncoder(saved.settings, Warnings())
        self.encoder.load(saved.arrays)
        self._zeros = ImplicitZeros(saved.settings, self.predictor.vocabulary, saved.arrays)
        self._number, self._explain = number, explain

    def take(self, block: RowBlock) -> tuple[RowBlock, list[str]]:
        """The rows as the trees take them, and the columns that they have."""
        encoded = self.encoder.take(in_learned_form := self._zeros.table_to_predict(block))
        with_zeros = encoded if in_learned_form is block else self.encoder.read(block)
        self.unknown_values.check(with_zeros)
        unlabelled = encoded._replace(row_label=np.full_like(block.row_label, NO_LABEL))
        return self.predictor.history.take(unlabelled), with_zeros.names

    def events_of(self, rows: RowBlock) -> list[bytes]:
        predictions = self.predictor.predict_encoded(rows, self._explain, self.rows, is_stream=True)
        self.rows += rows.rows
        return predictions._replace(shard=self._number).to_json()


def predict_file(
    saved: SavedShards, reading: Reading, explain: int, output: Path | None, sorts: bool = False
) -> None:
    router, count = Router(saved.layout), saved.layout.count
    shards = [
        _Shard(each, at if count > 1 else None, explain) for at, each in enumerate(saved.models)
    ]
    predictors = [each.predictor for each in shards]
    known = dict.fromkeys(name for each in predictors for name in each.given_columns)
    unseen, settings = dict(known), saved.first.settings
    date_order = reading.values.date_order or settings.date_order
    values = settings.model_copy(update={"date_order": date_order})
    learned_order = shards[0].encoder.date_orders.of_all_columns
    if sorts and not values.time_field:
        raise RiparianError(
            advice("{sort} puts rows in order of time, and the model has no time field.")
        )
    is_in_order = any(each.history.feature_names for each in predictors) and not sorts
    file = RowFile(
        replace(reading, values=values, learned_date_order=learned_order, is_in_order=is_in_order)
    )
    blocks = file.blocks(size := min(_BATCH_SIZE * count, _MOST_ROWS_PER_BLOCK))
    classes = max(1, *(len(each.vocabulary.labels) for each in predictors))
    rows_at_once = 1 + PROBABILITIES_HELD // classes
    with replacing(output or Path("/dev/stdout")) as lines:
        for block in sorted_by_time(blocks, size) if sorts else blocks:
            owners = router.owners(block) if count > 1 else np.zeros(block.rows, np.int64)
            parts, columns = [], set[str]()
            for number in np.unique(owners).tolist():
                places = np.flatnonzero(owners == number)
                encoded, names = shards[number].take(block.subset(places))
                parts.append((shards[number], places, encoded))
                columns.update(names)
            for name in columns:
                unseen.pop(name, None)
            if known and columns and len(unseen) == len(known):
                raise RiparianError(no_known_column(reading.name, list(known)))
            for start in range(0, block.rows, rows_at_once):
                stop, events = min(start + rows_at_once, block.rows), []
                for shard, places, encoded in parts:
                    first, end = places.searchsorted([start, stop]).tolist()
                    if first < end:
                        own = shard.events_of(encoded.cut(first, end))
                        events.append((places[first:end] - start, own))
                lines.write(b"\n".join([*in_row_order(events, stop - start), b""]))
    if unseen and not file.reader.is_sparse:
        warn(f"{reading.name} has no values for {listed(list(unseen))}, which count as missing.")
    if count > 1 and (by := saved.layout.by) and not router.rows_with_field:
        warn(f'The model\'s shards go by "{by}". Without that, rows are spread by their ids.')
    for warning in [*file.warnings, *_warnings_of(shards, file)]:
        warn(warning)


def _warnings_of(shards: list[_Shard], file: RowFile) -> list[str]:
    """Of values, the shard that has had the most rows speaks for all."""
    busiest = max(shards, key=lambda each: each.rows)
    predictor = busiest.predictor
    # The trees know few of an entity's values by name, and need none: its history counts.
    keys = [name for entity in predictor.history.entities for name in (entity, *entity.split("+"))]
    exempt = [*file.columns_with_stray_words, *keys, *predictor.free_text.columns]
    of_history = Warnings()
    for shard in shards:
        for message, subject, _ in shard.predictor.vocabulary.warnings.take():
            of_history.add(message, subject)
    return [
        *(each.message for each in of_history.take()),
        *busiest.unknown_values.warnings(but_for=exempt)[:_WARNINGS_SHOWN],
    ]
