"""Rows with the same features are scaled and watched in runs, which must change nothing."""

import numpy as np
import pytest

from streams.events.rows import ARRIVAL
from streams.metrics.input_drift.monitor import InputMonitor
from streams.model.embedded import EmbeddedModel
from streams.trees.settings import LearnerSettings
from tests.support.runs import blocks_of, lines_of


def awkward_stream(rows=1_200, columns=19):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, columns))
    values[:, 0], values[:, 1] = 7.0, rng.random(rows) < 0.1
    values[:, 2] = values[:, 2].round()
    values[400:, 3] *= 1e6  # out of reach, until its scale is given up
    values[700, 4], values[500, 5] = 1e300, 0.0
    stream = []
    for at, row in enumerate(values.tolist()):
        cells = [(f"a{column}", value) for column, value in enumerate(row)]
        cells = cells[::-1] if at % 97 == 0 else cells[:-1] if at == 1_100 else cells
        stream.append((dict(cells), None if at % 7 == 3 else int(row[6] + row[2] > 0)))
    return stream


@pytest.mark.parametrize("constant", [True, False])
def test_runs_are_scaled_as_single_rows_are(constant):
    stream, outcomes = awkward_stream(), []
    if not constant:  # With no term of zero, the terms are not packed again.
        stream = [({k: v for k, v in row.items() if k != "a0"}, label) for row, label in stream]
    for rows_per_block in (3, 500):
        model = EmbeddedModel(LearnerSettings(members=2), 1)
        lines = lines_of(model.run(blocks_of(stream, rows_per_block)))
        arrays = model.aggregator.learner.saved()
        outcomes.append([lines, arrays["scales.scalers"].tolist(), arrays["scales.fill"].tolist()])
    assert outcomes[0] == outcomes[1]


def test_runs_are_watched_as_single_rows_are():
    stream, states = awkward_stream(), []
    stream[:900] = [(row, 0) for row, _ in stream[:900]]
    for rows_per_block in (3, 700):
        monitor = InputMonitor()
        for block in blocks_of(stream, rows_per_block):
            monitor.take_rows(block._replace(arrivals=np.zeros(block.rows, ARRIVAL)), block.ids[0])
        states.append({name: each.tobytes() for name, each in monitor.snapshot().arrays.items()})
    assert states[0] == states[1]
