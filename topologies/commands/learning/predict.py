"""`riparian predict`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from streams.base.errors import RiparianError, Warnings, listed
from streams.base.options import advice
from streams.base.output_file import replacing
from streams.events.reordering import sorted_by_time
from streams.events.rows import NO_LABEL
from streams.files.reading import Reading
from streams.files.row_file import RowFile
from streams.model.aggregator import PROBABILITIES_HELD
from streams.model.encoder import FeatureEncoder
from streams.model.implicit_zeros import ImplicitZeros
from streams.model.predictor import Predictor
from streams.model.saved_model import SavedModel
from streams.model.unknown_values import UnknownValues, no_known_column
from topologies.commands.terminal import warn

_BATCH_SIZE = 4_096
_WARNINGS_SHOWN = 5


def predict_file(
    saved: SavedModel, reading: Reading, explain: int, output: Path | None, sorts: bool = False
) -> None:
    predictor = Predictor(saved)
    vocabulary = predictor.vocabulary
    history = predictor.history
    known = dict.fromkeys(predictor.given_columns)
    unseen, unknown_values = dict(known), UnknownValues(vocabulary)
    zeros = ImplicitZeros(saved.settings, vocabulary, saved.arrays)
    # The file is one stream, so what its earlier rows settle about values holds for its later ones.
    encoder = FeatureEncoder(saved.settings, Warnings())
    encoder.load(saved.arrays)
    date_order = reading.values.date_order or saved.settings.date_order
    values = saved.settings.model_copy(update={"date_order": date_order})
    learned_order = encoder.date_orders.of_all_columns
    if sorts and not values.time_field:
        raise RiparianError(
            advice("{sort} puts rows in order of time, and the model has no time field.")
        )
    is_in_order = bool(history.feature_names) and not sorts
    file = RowFile(
        replace(reading, values=values, learned_date_order=learned_order, is_in_order=is_in_order)
    )
    blocks = file.blocks(_BATCH_SIZE)
    rows_at_once, seq = 1 + PROBABILITIES_HELD // max(1, len(vocabulary.labels)), 0
    with replacing(output or Path("/dev/stdout")) as lines:
        for block in sorted_by_time(blocks, _BATCH_SIZE) if sorts else blocks:
            encoded = encoder.take(in_learned_form := zeros.table_to_predict(block))
            with_zeros = encoded if in_learned_form is block else encoder.read(block)
            for name in with_zeros.names:
                unseen.pop(name, None)
            if known and with_zeros.names and len(unseen) == len(known):
                raise RiparianError(no_known_column(reading.name, list(known)))
            unknown_values.check(with_zeros)
            encoded = history.take(
                encoded._replace(row_label=np.full_like(block.row_label, NO_LABEL))
            )
            for start in range(0, block.rows, rows_at_once):
                rows = encoded.cut(start, start + rows_at_once)
                predictions = predictor.predict_encoded(rows, explain, seq, is_stream=True)
                lines.write(predictions.to_json_lines())
                seq += rows.rows
    if unseen and not file.reader.is_sparse:
        warn(f"{reading.name} has no values for {listed(list(unseen))}, which count as missing.")
    # The trees know few of an entity's values by name, and need none: its history counts.
    keys = [column for entity in history.entities for column in (entity, *entity.split("+"))]
    exempt = [*file.columns_with_stray_words, *keys, *predictor.free_text.columns]
    of_values = unknown_values.warnings(but_for=exempt)
    of_history = [each.message for each in vocabulary.warnings.take()]
    for warning in [*file.warnings, *of_history, *of_values[:_WARNINGS_SHOWN]]:
        warn(warning)
