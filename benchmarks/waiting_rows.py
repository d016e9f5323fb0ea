"""Blocks of rows that wait long for their labels, as ingest would write them."""

import time

import numpy as np

from streams.events.rows import ARRIVAL, INSTANCE, LABEL, NO_LABEL, RowBlock, source_of

ROWS_PER_BLOCK, ROWS_PER_ENTITY = 2_000, 2
NUMBERS, CHANNELS = ["amount", "items", "distance"], ["web", "shop", "app"]
MS_PER_ROW = 10  # so that no wait ends
# Multiplying by a large prime takes rows through all entities, and labels through all rows.
PRIME, KEY_FACTOR = 2_654_435_761, np.uint64(0x9E3779B97F4A7C15)


class WaitingRows:
    """The rows first pile up. Then each new one comes with a label for one that waits.

    At first that is the oldest, as with a fixed delay. After `shuffle` it is any, which is hardest
    for a disk.
    """

    def __init__(self, waiting_rows, later_rows):
        self.sent, self._waiting_rows, self._shuffled_from = 0, waiting_rows, None
        self._start_ms = int(1_000 * time.time()) - MS_PER_ROW * (waiting_rows + later_rows)

    def shuffle(self):
        self._shuffled_from = self.sent - self._waiting_rows

    def next_block(self):
        waiting, count = self._waiting_rows, ROWS_PER_BLOCK
        rows = np.arange(self.sent, self.sent + count)
        self.sent += count
        labelled = turns = rows[rows >= waiting] - waiting
        if self._shuffled_from is not None:
            places = (turns - self._shuffled_from) % waiting
            labelled = turns - places + places * PRIME % waiting
        ids, is_label = np.append(rows, labelled), np.arange(count + len(turns)) >= count
        arrivals = np.zeros(len(ids), ARRIVAL)
        arrivals["key"], arrivals["kind"] = _hashes(ids), np.where(is_label, LABEL, INSTANCE)
        arrivals["source"] = np.where(is_label, source_of(0, True), source_of(0, False))
        arrivals["time_ms"] = self._start_ms + MS_PER_ROW * np.where(is_label, rows[-1], ids)

        customers = [f"c{each}" for each in (rows * PRIME % (waiting // ROWS_PER_ENTITY)).tolist()]
        features = np.empty((count, len(NUMBERS) + 2), np.int32)
        features[:, :-2] = np.arange(len(NUMBERS))
        features[:, -2] = len(NUMBERS) + rows % len(CHANNELS)
        features[:, -1] = len(NUMBERS) + len(CHANNELS) + np.arange(count)
        numbers = np.zeros(features.shape)
        numbers[:, :-2] = _numbers_of(rows)
        is_fraud = _numbers_of(labelled)[:, :2].sum(axis=1) > 170
        return RowBlock(
            np.append(rows, turns),
            ids.tolist(),
            ["ok", "fraud"],
            np.append(np.full(count, NO_LABEL), is_fraud).astype(np.int32),
            [*NUMBERS, *["channel"] * len(CHANNELS), *["customer"] * count],
            [*[None] * len(NUMBERS), *CHANNELS, *customers],
            np.arange(len(ids) + 1).clip(max=count) * features.shape[1],
            features.ravel(),
            numbers.ravel(),
            arrivals=arrivals,
            read_at_ms=int(1_000 * time.time()),
        )


def _hashes(numbers):
    spread = (numbers + 1).astype(np.uint64) * KEY_FACTOR
    spread = (spread ^ spread >> np.uint64(32)) * KEY_FACTOR
    return spread ^ spread >> np.uint64(32)


def _numbers_of(rows):
    return _hashes(rows[:, None] * len(NUMBERS) + np.arange(len(NUMBERS))) % 10_000 / 100
